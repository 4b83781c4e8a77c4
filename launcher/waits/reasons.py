"""Why a model was loaded or unloaded. The history stores the code, and `str` words it."""

from enum import StrEnum, auto

from msgspec import Struct

from launcher.common.units import duration_text


class Why(StrEnum):
    """The values are part of the history's format."""

    # These lead to a load.
    REQUEST = auto()
    ASKED = auto()
    KEEP_WARM = auto()
    CARD_FREE = auto()
    # These lead to an unload.
    IDLE = auto()
    KEEP_ALIVE = auto()
    CLIENT_UNLOADED = auto()
    USER_UNLOADED = auto()
    USER_CANCELLED = auto()
    TERMINAL_UNLOADED = auto()
    REPLACED = auto()
    KEPT_RETURNED = auto()
    ABANDONED = auto()
    NEIGHBOUR_GREW = auto()
    LOWER_LIMIT = auto()
    SETTINGS_CHANGED = auto()
    ENGINE_CHANGED = auto()
    LONGER_CONTEXT = auto()
    OTHER_SETTINGS = auto()
    FILE_CHANGED = auto()
    FILE_MOVED = auto()
    DELETED = auto()
    BENCHMARK = auto()
    BATTERY = auto()
    PROGRAM_STARTED = auto()
    CARD_NEEDED = auto()
    QUIT = auto()
    CRASHED = auto()
    LOAD_FAILED = auto()
    CHECK_FAILED = auto()
    STALLED = auto()
    CANCEL_FAILED = auto()
    OTHER = auto()  # the subject says it all


_WORDS = {
    Why.REQUEST: "a request came from {subject}",
    Why.ASKED: "{subject} asked for it",
    Why.KEEP_WARM: "Keep warm is on",
    Why.CARD_FREE: "the card is free again",
    Why.IDLE: "it was idle for {duration}",
    Why.KEEP_ALIVE: "a client's keep_alive of {duration} ran out",
    Why.CLIENT_UNLOADED: "a client unloaded it",
    Why.USER_UNLOADED: "you unloaded it",
    Why.USER_CANCELLED: "you cancelled the load",
    Why.TERMINAL_UNLOADED: "you unloaded it from the command line",
    Why.REPLACED: "{subject} took its place",
    Why.KEPT_RETURNED: "{subject}, which is kept warm, took its place",
    Why.ABANDONED: "another model was asked for",
    Why.NEIGHBOUR_GREW: "{subject} needed its room for a longer context",
    Why.LOWER_LIMIT: "fewer models are now allowed at once",
    Why.SETTINGS_CHANGED: "its settings changed",
    Why.ENGINE_CHANGED: "the engine's settings changed",
    Why.LONGER_CONTEXT: "a client needed a context of {tokens:,}",
    Why.OTHER_SETTINGS: "a client needed other settings",
    Why.FILE_CHANGED: "its file changed",
    Why.FILE_MOVED: "its file was moved",
    Why.DELETED: "you deleted it",
    Why.BENCHMARK: "a benchmark needed a fresh load",
    Why.BATTERY: "the computer went on battery",
    Why.PROGRAM_STARTED: "{subject} started",
    Why.CARD_NEEDED: "{subject} needed the card",
    Why.QUIT: "Preheat quit",
    Why.CRASHED: "its process ended unexpectedly",
    Why.LOAD_FAILED: "it failed to load",
    Why.CHECK_FAILED: "it failed a check",
    Why.STALLED: "it stopped responding",
    Why.CANCEL_FAILED: "a cancelled request did not end",
    Why.OTHER: "{subject}",
}


class Reason(Struct, frozen=True, omit_defaults=True):
    code: Why
    subject: str = ""  # the name of a client, a model or a program
    seconds: float | None = None
    tokens: int | None = None
    unloaded_for: "Reason | None" = None  # a load also says why the model had left

    def __str__(self) -> str:
        duration = None if self.seconds is None else duration_text(self.seconds)
        words = _WORDS[self.code].format(
            subject=self.subject, duration=duration, tokens=self.tokens
        )
        if self.unloaded_for:
            return f"{words}; it was unloaded because {self.unloaded_for}"
        return words

    @property
    def is_a_client_s_wish(self) -> bool:
        return self.code in (Why.KEEP_ALIVE, Why.CLIENT_UNLOADED)

    @property
    def is_a_swap(self) -> bool:
        """Says whether the model left to make room for another."""
        return self.code in (Why.REPLACED, Why.KEPT_RETURNED, Why.ABANDONED, Why.NEIGHBOUR_GREW)
