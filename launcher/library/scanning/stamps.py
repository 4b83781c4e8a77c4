"""Tells whether a scan would find anything new, in a fraction of its time."""

import time
from collections.abc import Iterator

from launcher.common.files import file_stamp
from launcher.common.turns import give_way

_CLOCK_GRAIN_NS = 30_000_000  # two changes within this may get the same time


class Stamps:
    """Keeps the state of each folder and file that a scan rested on, from before it was read."""

    def __init__(self) -> None:
        self._states: dict[str, tuple[int, ...] | None] = {}
        self._unsure = False

    def take(self, path: str) -> None:
        if path not in self._states:
            self._states[path] = state = file_stamp(path)
            if state and abs(time.time_ns() - max(state[2:])) < _CLOCK_GRAIN_NS:
                self._unsure = True

    def changes(self) -> Iterator[bool]:
        """Yields whether each file has changed. Those that are no model's file come first, as a new
        one shows in its folder."""
        states = tuple(self._states.items())
        for files in (False, True):
            for path, state in states:
                if path.endswith(".gguf") == files:
                    give_way()
                    yield self._unsure or file_stamp(path) != state
