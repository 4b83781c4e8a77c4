"""Runs generated models through the scheduler, beside the user's own."""

import shutil
import threading
import time
from pathlib import Path

from launcher.chat.requests import Generate
from launcher.common.errors import PreheatError
from launcher.library.scanning.candidate import candidate_at
from launcher.library.scanning.describe import Describer
from launcher.models.model import Model
from launcher.models.synthetic import Shape, write_model
from launcher.models.tuning import Tuning
from launcher.residency.policy.events import Unload
from launcher.residency.policy.target import Target
from launcher.residency.process.job import Job, Outcome
from launcher.residency.process.standby import BACK_TO_BACK_SECONDS
from launcher.residency.process.supervisor import Supervisor
from launcher.residency.status import Resident
from launcher.waits.reasons import Reason, Why

_CLIENT = "A measurement"
_REST_SECONDS = 7.0  # a virtual machine takes about 5 s to hand freed memory back to its host
_STANDBY_PATIENCE_SECONDS = 10.0
_KEEP_ALIVE_SECONDS = 600.0  # whatever the user's idle time is


def _described(path: Path) -> Model:
    return Describer().describe(candidate_at(str(path)))


def end_trials(supervisor: Supervisor) -> None:
    for holding in supervisor.snapshot.trials:
        supervisor.post(Unload(holding.path, Reason(Why.BENCHMARK)))


class Trials:
    """Any method may block."""

    def __init__(self, supervisor: Supervisor, folder: Path, stop: threading.Event) -> None:
        self._supervisor = supervisor
        self._folder = folder
        self._stop = stop
        self.models: list[Model] = []
        self._shapes: list[Shape] = []  # theirs

    def rest(self) -> None:
        """Leaves the machine alone until it is as a real load finds it. Memory that was freed a
        moment ago can be many times quicker to fill, and a drive that has just worked, to read."""
        self._stop.wait(_REST_SECONDS)
        self._stop_if_asked()

    def _stop_if_asked(self) -> None:
        if self._stop.is_set():
            raise PreheatError("The measurement was stopped.", "cancelled")

    def model(self, shape: Shape) -> Model:
        self._stop_if_asked()
        if shape not in self._shapes:
            path = self._folder / f"generated-{len(self.models) + 1}.gguf"
            self.models.append(_described(write_model(path, shape)))
            self._shapes.append(shape)
        return self.models[self._shapes.index(shape)]

    def copy_of(self, model: Model) -> Model:
        """The scheduler loads a file only once, so a second load beside it needs a copy."""
        copy = Path(model.path).with_stem(f"{model.name}-copy")
        return _described(copy if copy.exists() else Path(shutil.copyfile(model.path, copy)))

    def load(self, model: Model, tuning: Tuning, *, warm_up: bool = True) -> Resident:
        """The load waits for the next standby worker, whose start would disturb it. After loads in
        quick succession, the one after that would start at once too."""
        if self._supervisor.keeps_standby:
            self._stop.wait(min(_REST_SECONDS, BACK_TO_BACK_SECONDS))
        deadline = time.monotonic() + _STANDBY_PATIENCE_SECONDS
        while self._supervisor.keeps_standby and not self._supervisor.standby_pid:
            if self._stop.wait(0.02) or time.monotonic() > deadline:
                break
        resident = self._run(Target(model, exactly=tuning, is_trial=True), None, warm_up).resident
        assert resident
        return resident

    def ask(self, resident: Resident, work: Generate) -> Outcome:
        return self._run(resident.target, work, warm_up=True)

    def _run(self, target: Target, work: Generate | None, warm_up: bool) -> Outcome:
        self._stop_if_asked()
        job = Job(target, work, _CLIENT)
        self._supervisor.submit(job, Reason(Why.ASKED, _CLIENT), _KEEP_ALIVE_SECONDS, warm_up)
        outcome = job.wait()
        self._stop_if_asked()
        return outcome

    def unload_all(self) -> None:
        """Returns when their memory is free."""
        self._supervisor.settle()
        end_trials(self._supervisor)
        self._supervisor.wait_until(lambda snapshot: not snapshot.trials)
