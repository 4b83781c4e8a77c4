"""The whole measurement: loads, then drives, then each card and the CPU."""

import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from launcher.app.tasks.measuring.devices import DeviceChecker
from launcher.app.tasks.measuring.loads import LoadTimer
from launcher.app.tasks.measuring.trials import Trials, end_trials
from launcher.common.errors import PreheatError, write_error
from launcher.forecast.machine.checks import Check
from launcher.forecast.time.samples import ReadSample
from launcher.hardware.probe import Hardware
from launcher.hardware.read_timing import timed_read
from launcher.library.library import Library
from launcher.models.model import Model
from launcher.planning.dry_runs import DryRunner
from launcher.planning.forecaster import Forecaster
from launcher.residency.process.supervisor import Supervisor
from launcher.telemetry.learning import Learning

_READ_SECONDS = 1.5


class Measured(NamedTuple):
    loads: int  # that forecasts now rest on
    checks: list[Check]
    refusal: PreheatError | None = None  # why a device could not be checked; the rest stands


@dataclass
class Measurement:
    _cache: Path
    _supervisor: Supervisor
    _hardware: Hardware
    _library: Library
    _learning: Learning
    _dry_runs: DryRunner
    _forecaster: Forecaster
    _running: threading.Lock = field(default_factory=threading.Lock)

    def run(self, report: Callable[[str], None], stop: threading.Event | None = None) -> Measured:
        """Loaded models stay, and it uses what they leave free. Forecasts follow at once. Once
        `stop` is set it raises at its next step, which `interrupt` brings on."""
        self._dry_runs.devices()  # an engine that cannot start must be named
        hardware, learning = self._hardware, self._learning
        with self._running, self._trials(stop or threading.Event()) as trials:
            LoadTimer(trials, hardware, learning, self._forecaster).run(report)
            self._measure_drives([*self._library.rescan().models, *trials.models], report)
            learning.flush()
            loads = len(learning.calibration.loads)
            checker = DeviceChecker(trials, hardware, learning, self._dry_runs, self._forecaster)
            try:
                return Measured(loads, checker.run(report))
            except PreheatError as error:
                if error.code != "busy":
                    raise
                return Measured(loads, [], error)

    def interrupt(self) -> None:
        end_trials(self._supervisor)

    @contextmanager
    def _trials(self, stop: threading.Event) -> Iterator[Trials]:
        try:
            self._cache.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self._cache, ignore_cleanup_errors=True) as folder:
                trials = Trials(self._supervisor, Path(folder), stop)
                try:
                    yield trials
                finally:
                    trials.unload_all()
        except OSError as error:
            raise write_error(self._cache, error) from error

    def _measure_drives(self, models: list[Model], report: Callable[[str], None]) -> None:
        measured = set()
        for model in sorted(models, key=lambda found: -(found.size_bytes or 0)):
            mount = self._hardware.drive_of(model.path).mount
            if mount not in measured and not model.problem and self._hardware.evict(model.files):
                report(f"Reading from {mount}")
                measured.add(mount)
                self._learning.add(ReadSample(mount, *timed_read(model.files, _READ_SECONDS)))
