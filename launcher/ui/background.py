"""Moves slow work off the GUI thread, and its results back onto it."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from PySide6.QtCore import QObject, Qt
from PySide6.QtCore import Signal as QtSignal
from shiboken6 import isValid

from launcher.common.errors import PreheatError, own_fault
from launcher.common.signal import Signal
from launcher.common.turns import right_of_way

_log = logging.getLogger(__name__)
T = TypeVar("T")
_Task = tuple[Callable[[], Any], Callable[[Any], object], Callable[[PreheatError], object]]


def _ignore(_: object) -> None:
    pass


def while_alive(owner: QObject, slot: Callable[..., object]) -> Callable[..., object]:
    """Guards a slot whose result may arrive after its dialog or its row has been deleted."""
    return lambda *arguments: slot(*arguments) if isValid(owner) else None


class Background(QObject):
    """Its threads are daemons, because one may be stuck in a dead drive when the user quits."""

    failed = QtSignal(str)  # words for the user, here and in `said`
    said = QtSignal(str)
    closing = QtSignal()
    _deliver = QtSignal(object)

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.closed = False
        self._lock = threading.Lock()
        self._threads: dict[str, threading.Thread] = {}
        self._waiting: dict[str, _Task] = {}
        self._newest: dict[str, _Task] = {}
        self._deliver.connect(self._call, Qt.ConnectionType.QueuedConnection)

    def _call(self, action: Callable[[], object]) -> None:
        if not self.closed:
            with right_of_way():
                action()

    def on_gui(self, slot: Callable[..., object]) -> Callable[..., None]:
        """Returns a function that any thread may call, and that runs `slot` on the GUI thread."""

        def post(*arguments: object) -> None:
            with suppress(RuntimeError):  # the window is gone
                self._deliver.emit(lambda: slot(*arguments))

        return post

    def batched(self, slot: Callable[[list[T]], object]) -> Callable[[T], None]:
        """Works like `on_gui` for what comes in floods: `slot` gets all since its last turn."""
        waiting: list[T] = []
        lock = threading.Lock()

        def hand_over() -> None:
            with lock:
                items, waiting[:] = list(waiting), []
            slot(items)

        post = self.on_gui(hand_over)

        def add(item: T) -> None:
            with lock:
                waiting.append(item)
                if len(waiting) > 1:
                    return
            post()

        return add

    def relay(
        self, signal: Signal[...], slot: Callable[..., object], owner: QObject | None = None
    ) -> None:
        """Relays a signal to the GUI thread, for as long as the `owner` lives if there is one."""
        listener = self.on_gui(slot if owner is None else while_alive(owner, slot))
        signal.connect(listener)
        if owner is not None:
            owner.destroyed.connect(lambda: signal.disconnect(listener))

    def run(
        self,
        lane: str,
        work: Callable[[], T],
        done: Callable[[T], object] = _ignore,
        failed: Callable[[PreheatError], object] | None = None,
    ) -> None:
        """A lane runs one task at a time, and only its newest task's result is delivered."""
        task = (work, done, failed or (lambda error: self.failed.emit(error.message)))
        with self._lock:
            if self.closed:
                return
            self._waiting[lane] = self._newest[lane] = task
            if lane not in self._threads:
                self._threads[lane] = threading.Thread(
                    target=self._drain, args=(lane,), name=f"ui-{lane}", daemon=True
                )
                self._threads[lane].start()

    def is_busy(self, lane: str) -> bool:
        return lane in self._threads

    def superseded(self, lane: str) -> bool:
        """Says whether newer work has been asked for, so that long work can give up."""
        return self.closed or lane in self._waiting

    def _drain(self, lane: str) -> None:
        while True:
            with self._lock:
                task = self._waiting.pop(lane, None)
                if task is None or self.closed:
                    del self._threads[lane]
                    return
            work, done, failed = task
            try:
                receiver, result = done, work()
            except PreheatError as error:
                receiver, result = failed, error
            except Exception as error:
                _log.exception("A background task failed")
                receiver, result = failed, own_fault(error)
            self.on_gui(self._finish)(lane, task, receiver, result)

    def _finish(
        self, lane: str, task: _Task, receiver: Callable[[Any], object], result: object
    ) -> None:
        if self._newest.get(lane) is task:
            receiver(result)

    def close(self) -> None:
        if not self.closed:
            self.closing.emit()
        self.closed = True

    def join(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        for thread in tuple(self._threads.values()):
            thread.join(max(0, deadline - time.monotonic()))
