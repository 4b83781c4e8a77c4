"""A worker that waits with the engine imported, so that a load need not start one."""

import math
from contextlib import suppress
from pathlib import Path

from launcher.common.errors import PreheatError
from launcher.residency.process import Listener, WorkerProcess
from launcher.residency.state import State

_QUIET_SECONDS = 1.0  # it starts only when it takes no CPU from a request


class Standby:
    """Only the supervisor's thread may change it."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._engine: Path | None = None
        self._worker: WorkerProcess | None = None
        self._wanted = False
        self._not_before = math.inf

    @property
    def pid(self) -> int | None:
        """None until it is ready to load."""
        worker = self._worker
        return worker.pid if worker and worker.engine_imported else None

    def configure(self, engine: Path | None, wanted: bool) -> None:
        if not wanted or engine != self._engine:
            self.dismiss()
        self._engine, self._wanted, self._not_before = engine, wanted, 0.0

    def take(self) -> WorkerProcess:
        """The waiting worker, or else a new one."""
        worker, self._worker = self._worker, None
        return worker if worker and worker.alive else WorkerProcess(self._listener, self._engine)

    def due_at(self, state: State) -> float:
        quiet = state.stage in ("cold", "ready") and not (
            state.active or state.queue or state.closed
        )
        return self._not_before if self._wanted and self._worker is None and quiet else math.inf

    def keep(self, state: State, now: float) -> None:
        """One attempt per quiet spell, so that a broken engine does not start processes forever."""
        if state.stage == "stopping":
            self._not_before = now
        elif state.stage == "loading" or state.active:
            self._not_before = now + _QUIET_SECONDS
        elif now >= self.due_at(state):
            self._not_before = math.inf
            with suppress(PreheatError):
                self._worker = self.take()

    def ended(self, worker: WorkerProcess) -> None:
        if worker is self._worker:
            self._worker = None

    def dismiss(self) -> None:
        worker, self._worker = self._worker, None
        if worker:
            worker.kill()
            worker.join(2)
