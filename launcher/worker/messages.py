"""What a worker is told and what it answers. Importing this does not load the engine."""

from typing import Any, Literal

from msgspec import Struct

from launcher.common.phases import Fetch, LoadTimes
from launcher.models.layout import Buffers, EngineDevice, EngineOptions


class Message(Struct, frozen=True, tag=True):
    pass


class Sampling(Struct, frozen=True):
    temperature: float = 0.8
    top_k: int = 40
    top_p: float = 0.95
    min_p: float = 0.0
    typical_p: float = 1.0
    repeat_penalty: float = 1.0
    repeat_last_n: int = 64
    frequency_penalty: float = 0.0
    presence_penalty: float = 0.0
    seed: int | None = None
    logit_bias: dict[int, float] = {}


class Snapshot(Struct, frozen=True):
    """Where this model's conversation is kept between loads."""

    path: str
    key: str  # of everything that the state depends on; a file with another key is stale
    max_bytes: int


class Load(Message, frozen=True):
    options: EngineOptions
    warm_up: bool = True
    uncached_bytes: int = 0
    read_ahead: bool = True
    filled_bytes: int = 0  # the RAM that the load is expected to write to
    snapshot: Snapshot | None = None


class Generate(Message, frozen=True):
    """Continues `prompt`, which is raw text, token ids, or messages for the chat template."""

    prompt: str | list[int] | None = None
    messages: list[dict[str, Any]] | None = None
    tools: list[dict[str, Any]] | None = None
    template_options: dict[str, Any] = {}
    sampling: Sampling = Sampling()
    max_tokens: int | None = None
    stop: tuple[str, ...] = ()
    json_schema: dict[str, Any] | None = None
    earlier_tokens: list[int] | None = None  # go before the prompt; `Finished.tokens` then has all
    measuring: bool = False  # reuse no prefix, ignore the end token, save no conversation


class Embed(Message, frozen=True):
    inputs: list[str | list[int]]
    truncate: bool = False


class Abort(Message, frozen=True):
    """Ends the request that was sent last, if it still runs."""


class Ping(Message, frozen=True):
    touch: bool = False  # also run one token, leaving the cached conversation as it is


class Quit(Message, frozen=True):
    save: bool = True


class DryRun(Message, frozen=True):
    options: EngineOptions
    contexts: tuple[int, ...]


class ListDevices(Message, frozen=True):
    rpc_hosts: tuple[str, ...] = ()


class Hello(Message, frozen=True):
    pid: int  # a Windows virtual environment starts Python through a launcher with another
    engine_imported: bool = False


class Progress(Message, frozen=True):
    phase: str
    fraction: float | None = None


class Loaded(Message, frozen=True):
    times: LoadTimes  # `runtime` counts from the `Load` message, not from the process's start
    buffers: Buffers
    read_seconds: float | None = None  # of the whole read-ahead, overlapped or not
    fetch: Fetch = Fetch()


class Token(Message, frozen=True):
    """The first comes with the first token, even if its text is still held back."""

    text: str


class Finished(Message, frozen=True):
    reason: Literal["stop", "length", "cancelled"]
    prompt_tokens: int = 0
    reused_tokens: int = 0
    output_tokens: int = 0
    restore_seconds: float = 0.0
    tokens_per_second: float | None = None  # after the first token
    disk_bytes: int | None = None
    tokens: list[int] = []
    embeddings: list[list[float]] = []


class Failed(Message, frozen=True):
    code: str
    message: str


class Pong(Message, frozen=True):
    pass


class Planned(Message, frozen=True):
    buffers: tuple[Buffers, ...]


class Devices(Message, frozen=True):
    version: str
    features: str
    devices: tuple[EngineDevice, ...]


Work = Generate | Embed
Command = Load | Generate | Embed | Abort | Ping | Quit | DryRun | ListDevices
Reply = Hello | Progress | Loaded | Token | Finished | Failed | Pong | Planned | Devices
