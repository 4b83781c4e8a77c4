"""What a reply consists of: any number of parts, then `Finished`."""

from typing import Any, Literal, NamedTuple

from msgspec import Struct

from launcher.chat.layout import Reading


class Text(NamedTuple):
    text: str


class Reasoning(NamedTuple):
    text: str


class ToolCall(NamedTuple):
    id: str
    name: str
    arguments: dict[str, Any]


Part = Text | Reasoning | ToolCall


class Logprob(Struct, frozen=True):
    piece: bytes
    logprob: float
    likeliest: list[tuple[bytes, float]] = []


class ReplyStart(Struct, frozen=True):
    """Holds what is known of a reply when its first token comes."""

    reading: Reading | None = None  # a raw prompt has none
    prompt_tokens: int = 0
    reused_tokens: int = 0


class Piece(Struct, frozen=True):
    """Holds the text of one token, as the model wrote it. A `Splitter` makes parts of these."""

    text: str
    opening: ReplyStart | None = None  # only the first has one
    logprob: Logprob | None = None


class Finished(Struct, frozen=True):
    reason: Literal["stop", "length", "cancelled"]
    prompt_tokens: int = 0
    reused_tokens: int = 0
    output_tokens: int = 0
    restore_seconds: float = 0.0
    tokens_per_second: float | None = None  # after the first token
    disk_bytes: int | None = None
    tokens: list[int] = []
    embeddings: list[list[float]] = []
    queue_seconds: float = 0.0  # of the wait for the first token, inside the worker
    grow_seconds: float = 0.0
    matched_tokens: int = 0  # that it shares with the cached prompt that is most like it
    cached_tokens: int = 0  # the length of that prompt
    dropped_messages: int = 0
    dropped_tokens: int = 0
    bound: str | None = None  # if the context cut the history or the reply: see `ContextError`
    shared: bool = False  # other requests ran at the same time
    short_of_cores: float = 0.0  # the share of its time in which other programs had some
    stop_sequence: str | None = None  # the client's, if that ended it
    prefill_disk_seconds: float = 0.0  # of reading the prompt: waiting for experts
    scores: list[float] = []  # of reranked documents

    @property
    def by_itself(self) -> bool:
        """Says whether the model ended its turn, rather than being cut off."""
        return self.reason == "stop" and self.stop_sequence is None
