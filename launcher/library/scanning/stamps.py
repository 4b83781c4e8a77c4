"""Tells whether a scan would find anything new, in a fraction of its time."""

import os
import time
from collections.abc import Iterator

from launcher.common.turns import give_way

_CLOCK_GRAIN_NS = 30_000_000  # two changes within this may get the same time
_State = tuple[int, int, int, int] | None


def _state(path: str) -> _State:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class Stamps:
    """The state of each folder and file that a scan rested on, from before it was read."""

    def __init__(self) -> None:
        self._states: dict[str, _State] = {}
        self._unsure = False

    def take(self, path: str) -> None:
        if path not in self._states:
            self._states[path] = state = _state(path)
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
                    yield self._unsure or _state(path) != state
