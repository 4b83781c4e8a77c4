"""Ends a reply at a client's stop string. Thoughts and tool calls may hold one freely."""

from launcher.chat.formats.splitting import splitter
from launcher.chat.formats.stream import Place
from launcher.chat.layout import Reading
from launcher.chat.requests import Generate
from launcher.common.markers import split_at_marker


class StopFinder:
    """Follows a reply as the model writes it, and holds back what may become a stop string."""

    def __init__(self, reading: Reading | None, request: Generate) -> None:
        # A schema says by itself where its reply ends.
        self._stops = () if request.is_constrained else request.stop
        # Splitting costs the batch loop time, so it is done only for rules that need the place.
        needs_place = self._stops or request.grammar or request.thinking_budget is not None
        self._splitter = splitter(reading, request) if needs_place else None
        self.held = ""
        self.found: str | None = None

    @property
    def place(self) -> Place:
        return self._splitter.place if self._splitter else "answer"

    def feed(self, text: str) -> str:
        """Returns the text that is sure to come before any stop."""
        if not self._splitter:
            return text
        passed, rest = "", self.held + text
        while True:
            safe, rest, at_a_stop = split_at_marker(rest, self._stops)
            self._splitter.feed(safe)
            passed += safe
            if not at_a_stop:
                self.held = rest
                return passed
            for stop in self._stops:
                if rest.startswith(stop) and self._splitter.is_answer(stop):
                    self.held, self.found = "", stop
                    return passed
            self._splitter.feed(rest[0])
            passed, rest = passed + rest[0], rest[1:]
