"""Asks the engine questions in a process of its own, which ends soon after the last one.

Answering may create a GPU context or crash, and neither may happen to the parent.
"""

import queue
import threading
from pathlib import Path
from typing import TypeVar

from launcher.common.errors import PreheatError
from launcher.residency.process.worker_process import WorkerProcess
from launcher.worker.messages import Advanced, Command, Failed, Progress, Reply, Stored, Token

_LINGER_SECONDS = 3.0
_PATIENCE_SECONDS = 60.0  # without a message or any effort
_LONGEST_SECONDS = 1200.0  # without a message: a driver may compile for many minutes
R = TypeVar("R", bound=Reply)


class QueryWorker:
    def __init__(self, engine: Path | None = None) -> None:
        self._engine = engine
        self._lock = threading.Lock()
        self._worker: WorkerProcess | None = None
        self._replies: queue.SimpleQueue[Reply | PreheatError] = queue.SimpleQueue()
        self._timer: threading.Timer | None = None
        self._closed = False

    def ask(self, command: Command, expected: type[R]) -> R:
        with self._lock:
            if self._closed:
                raise PreheatError("Preheat is quitting.", "cancelled")
            if self._timer:
                self._timer.cancel()
            if not (self._worker and self._worker.alive):
                replies = self._replies = queue.SimpleQueue()
                self._worker = WorkerProcess(lambda _, reply: replies.put(reply), self._engine)
            self._worker.send(command)
            reply = self._answer(self._worker)
            self._timer = threading.Timer(_LINGER_SECONDS, self.rest)
            self._timer.daemon = True
            self._timer.start()
        if isinstance(reply, Failed):
            raise reply.error
        if isinstance(reply, PreheatError):
            raise reply
        assert isinstance(reply, expected)
        return reply

    def _answer(self, worker: WorkerProcess) -> Reply | PreheatError:
        effort, silence = worker.effort(), 0.0
        while True:
            try:
                reply, silence = self._replies.get(timeout=_PATIENCE_SECONDS), 0.0
            except queue.Empty:
                before, effort, silence = effort, worker.effort(), silence + _PATIENCE_SECONDS
                if effort == before or silence >= _LONGEST_SECONDS:
                    break
                continue
            if not isinstance(reply, Progress | Advanced | Token | Stored):
                return reply
        worker.kill()
        self._worker = None
        return PreheatError(
            "The engine does not answer. Check the drive and the GPU driver.", "stalled"
        )

    def rest(self) -> None:
        """Ends the process. The next question starts another."""
        with self._lock:
            worker, self._worker = self._worker, None
            if worker:
                worker.kill()
                worker.join(2)

    def close(self) -> None:
        self._closed = True
        if worker := self._worker:
            worker.kill()  # frees a thread that waits in `ask`
        self.rest()
        if self._timer:
            self._timer.cancel()
            self._timer.join()
