"""What every splitter does: it finds markers in text that comes in pieces."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Literal

from launcher.chat.events import Part, Reasoning, Text, ToolCall

Place = Literal["header", "thought", "answer", "call"]  # the part of a reply that is being written


@lru_cache(maxsize=64)
def any_of(markers: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, sorted(markers, key=len, reverse=True))) or "(?!)")


class Splitter:
    """Separates reasoning, text and tool calls. However a reply is cut up, they are the same."""

    # The present state takes something from `_text` at `_at`, and says whether there may be more.
    _state: Callable[[], bool]

    def __init__(self, *, trims: bool, most_calls: int | None) -> None:
        self._text = ""
        self._at = 0
        self._final = self._stopped = False
        self._waiting: list[str] = []
        self._patience = 0  # characters to wait for before another look
        self._parts: list[Part] = []
        self._spaces = ""  # held back, because those before a marker are no part of the text
        self._trims = trims
        self._calls_left = most_calls

    def feed(self, text: str) -> list[Part]:
        self._waiting.append(text)
        self._patience -= len(text)
        return [] if self._patience > 0 else self._advance()

    def finish(self, *, stopped: bool) -> list[Part]:
        """`stopped` says that the model ended its turn, and was not cut off."""
        self._final, self._stopped = True, stopped
        return self._advance()

    @property
    def place(self) -> Place:
        raise NotImplementedError

    def is_answer(self, text: str) -> bool:
        """Says whether the text would be a part of the answer, if it came next."""
        return self.place == "answer"

    def _advance(self) -> list[Part]:
        self._text = "".join([self._text[self._at :], *self._waiting])
        self._at, self._waiting = 0, []
        while self._state():
            pass
        # An unfinished call is read from its start each time, so a long one is read less often.
        self._patience = (len(self._text) - self._at) // 64
        parts, self._parts = self._parts, []
        return parts

    def _until(self, markers: tuple[str, ...]) -> tuple[str, str | None]:
        """Takes the text that is sure to come before any of them. Gives it and the marker, if one
        is there whole. That is not taken."""
        text, start, unsure = self._text, self._at, len(self._text)
        match = any_of(markers).search(text, start)
        nearest = max(start, len(text) - max(map(len, markers), default=0) + 1)
        for at in () if self._final else range(nearest, match.start() + 1 if match else len(text)):
            if any(marker.startswith(text[at:]) and marker != text[at:] for marker in markers):
                unsure, match = at, None
                break
        self._at = match.start() if match else unsure
        return text[start : self._at], match[0] if match else None

    def _take(self, count: int) -> str:
        self._at += count
        return self._text[self._at - count : self._at]

    def _say(self, kind: type[Text] | type[Reasoning], text: str) -> None:
        text = text.lstrip() if self._trims else text
        is_last = self._final and self._at >= len(self._text)
        words = text if is_last else text.rstrip()
        if words or (self._spaces and is_last):
            self._parts.append(kind(self._spaces + words))
            self._spaces, self._trims = "", False
        self._spaces += text[len(words) :]

    def _break(self) -> None:
        """Ends the text at a marker, and drops the white space on both sides of that."""
        self._spaces, self._trims = "", True

    def _call(self, call: ToolCall) -> None:
        self._break()
        if self._calls_left != 0:
            self._parts.append(call)
        if self._calls_left:
            self._calls_left -= 1
