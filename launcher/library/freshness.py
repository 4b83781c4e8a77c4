"""Keeps a list current without making its readers wait for a scan that would find nothing."""

import threading
from collections.abc import Callable, Iterator
from itertools import islice

_AT_ONCE = 1000  # files and folders that a reader waits for; the rest are looked at afterwards
_PATIENCE_SECONDS = 2.0


class _Look(threading.Thread):
    """It has a thread of its own, because it may hang in a dead drive."""

    def __init__(self, changes: Callable[[], Iterator[bool]], later: Callable[[], object]) -> None:
        super().__init__(name="scan", daemon=True)
        self._changes = changes
        self._later = later
        self.answered = threading.Event()
        self.changed = False

    def run(self) -> None:
        try:
            seen = list(islice(self._changes(), _AT_ONCE + 1))
            self.changed = any(seen)
        finally:
            self.answered.set()
        if len(seen) > _AT_ONCE and not self.changed:
            self._later()


class Freshness:
    def __init__(self, changes: Callable[[], Iterator[bool]], rescan: Callable[[], object]) -> None:
        self._changes = changes
        self._rescan = rescan
        self._hung: _Look | None = None
        self._thorough = threading.Lock()

    def rescan_if_changed(self) -> None:
        if self._hung and not self._hung.answered.is_set():
            return
        look = _Look(self._changes, self._look_at_all)
        look.start()
        if not look.answered.wait(_PATIENCE_SECONDS):
            self._hung = look
        elif look.changed:
            self._rescan()

    def _look_at_all(self) -> None:
        if self._thorough.acquire(blocking=False):
            try:
                if any(self._changes()):
                    self._rescan()
            finally:
                self._thorough.release()
