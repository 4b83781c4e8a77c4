"""A background thread that runs watches in turn."""

import logging
import threading
from collections.abc import Callable, Sequence
from typing import Protocol

_log = logging.getLogger(__name__)
LEISURELY_SECONDS = 10.0


class Watch(Protocol):
    def look(self) -> None: ...

    @property
    def interval(self) -> float | None:
        """Returns seconds until the next look, or None while there is nothing to see."""


class WatchLoop(threading.Thread):
    def __init__(self, watches: Sequence[Watch], first: Callable[[], None] = lambda: None) -> None:
        super().__init__(name="watches", daemon=True)
        self._watches = watches
        self._first = first
        self._wake = threading.Event()
        self.closed = False

    def wake(self, *_: object) -> None:
        self._wake.set()

    def run(self) -> None:
        self._first()
        while not self.closed:
            self._wake.clear()
            self.look()
            intervals = (watch.interval for watch in self._watches)
            if not self.closed:
                self._wake.wait(min(filter(None, intervals), default=None))

    def look(self) -> None:
        for watch in self._watches:
            try:
                watch.look()
            except Exception:
                _log.exception("A watch met an error")

    def close(self) -> None:
        self.closed = True
        self._wake.set()
        if self.is_alive():
            self.join(2)  # it may be stuck in a dead drive
