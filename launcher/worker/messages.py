"""What a worker is told and what it answers. Importing this does not load the engine.

The types of a request can be imported from here too, as callers of `Preheat.submit` do.
"""

from msgspec import Struct

from launcher.chat.events import Finished, Piece
from launcher.chat.requests import Work
from launcher.common.errors import ContextError, PreheatError
from launcher.common.phases import Fetch, LoadTimes
from launcher.models.layout import Buffers, EngineDevice, EngineOptions, Usage

FILE_CHANGED = "file-changed"


class Message(Struct, frozen=True, tag=True):
    pass


class Saving(Struct, frozen=True):
    """Says where this model's conversations are kept between loads."""

    folder: str
    key: str  # of everything that a state depends on
    disk_rate: float  # bytes/s


class Load(Message, frozen=True):
    options: EngineOptions
    saving: Saving
    warm_up: bool = True
    uncached_bytes: int = 0
    read_ahead: bool = True
    filled_bytes: int = 0  # the RAM that the load is expected to write to
    identity: str | None = None  # of the files; once that changes, requests fail as FILE_CHANGED
    positions: int | None = None  # the most that the model can take
    grows_to: int | None = None  # the longest context to ask for; None keeps it as it is
    chunk_tokens: int = 512  # of a prompt, before other requests get a turn
    cpus: tuple[int, ...] = ()  # to keep to
    computes_on_cpu: bool = True
    projector_identity: str = ""  # a cached image is only good for the projector that encoded it
    compiles: bool = False  # the warm-up also reaches every kernel that a request may need
    fetches_kernels: bool = False  # those that a prompt needs, from the driver's cache
    expert_room: int = 0  # the RAM for experts, where they do not all fit
    expert_usage: str | None = None  # the file that says which were used most


class Limit(Struct, frozen=True):
    """The most tokens that a request may have, and the code for what sets that."""

    tokens: int
    bound: str


class Run(Message, frozen=True):
    """Every reply to it carries its `id`: any number of `Token`, then `Done` or `Failed`."""

    id: int
    work: Work
    limit: Limit | None = None  # the user's or the client's, whatever context is loaded


class Abort(Message, frozen=True):
    """Ends a request, if it still runs."""

    id: int


class Ping(Message, frozen=True):
    touch: bool = False  # also run one token, leaving the cached conversation as it is


class Quit(Message, frozen=True):
    """Saves the conversations first. In a `hurry`, only those that take little time."""

    hurry: bool = False


class Grow(Message, frozen=True):
    """Answers `NeedRoom`. A context that is no larger than the present one refuses it."""

    context: int
    kv_in_ram: bool = False
    largest: int = 0  # that could fit
    bound: str = "ram"


class Shrink(Message, frozen=True):
    """Has an idle worker give a grown context's memory back."""

    context: int


class Allow(Message, frozen=True):
    """Sets the RAM for the prompt store, and has it look whether it has been cleared."""

    budget: int


class DryRun(Message, frozen=True):
    options: EngineOptions
    contexts: tuple[int, ...]


class DryRunProjector(Message, frozen=True):
    path: str
    devices: tuple[str, ...]


class Inspect(Message, frozen=True):
    path: str
    go_template: str | None = None  # as in `Generate`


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
    runtime_bytes: int = 0  # the RAM that the process takes beside the engine's buffers


class Token(Message, frozen=True):
    """The first comes with the first token, even if its text is still held back."""

    id: int
    piece: Piece


class Done(Message, frozen=True):
    id: int
    finished: Finished


class Failed(Message, frozen=True):
    code: str
    message: str
    id: int | None = None
    lasting: bool = False
    bound: str | None = None

    @classmethod
    def of(cls, error: PreheatError, id: int | None = None) -> "Failed":
        return cls(error.code, error.message, id, error.lasting, getattr(error, "bound", None))

    @property
    def error(self) -> PreheatError:
        if self.bound:
            return ContextError(self.message, self.bound)
        return PreheatError(self.message, self.code, lasting=self.lasting)


class NeedRoom(Message, frozen=True):
    required: int  # tokens of context
    wanted: int


class Resized(Message, frozen=True):
    """Answers `Grow` and `Shrink`, whether the context changed or not."""

    buffers: Buffers
    kv_in_ram: bool


class Stored(Message, frozen=True):
    size: int  # of the prompt store in RAM


class Pong(Message, frozen=True):
    pass


class Planned(Message, frozen=True):
    buffers: tuple[Buffers, ...]


class Projected(Message, frozen=True):
    usage: Usage


class Inspected(Message, frozen=True):
    tools: bool
    thinking: bool
    fills_in: bool


class Devices(Message, frozen=True):
    version: str
    features: str
    devices: tuple[EngineDevice, ...]


Command = (
    Load
    | Run
    | Abort
    | Ping
    | Quit
    | Grow
    | Shrink
    | Allow
    | DryRun
    | DryRunProjector
    | Inspect
    | ListDevices
)
Reply = (
    Hello
    | Progress
    | Loaded
    | Token
    | Done
    | Failed
    | NeedRoom
    | Resized
    | Stored
    | Pong
    | Planned
    | Projected
    | Inspected
    | Devices
)
