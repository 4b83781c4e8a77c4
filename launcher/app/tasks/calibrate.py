"""A few seconds of measuring: each drive's read rate, and loads of small generated models."""

import dataclasses
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from msgspec.structs import replace

from launcher.chat.requests import Generate
from launcher.common.errors import write_error
from launcher.common.units import GIB
from launcher.forecast.time.samples import ReadSample, Trial, repack_setting
from launcher.hardware.probe import Hardware
from launcher.hardware.read_timing import timed_read
from launcher.library.library import Library
from launcher.library.scanning.candidate import candidate_at
from launcher.library.scanning.describe import Describer
from launcher.models.model import Model
from launcher.models.synthetic import Shape, write_model
from launcher.models.tuning import Tuning
from launcher.planning.dry_runs import DryRunner
from launcher.planning.forecaster import Forecaster
from launcher.planning.loads import LoadPlanner
from launcher.residency.policy.target import Target
from launcher.residency.process.job import Job, Outcome
from launcher.residency.process.supervisor import Supervisor
from launcher.telemetry.learning import Learning

_READ_SECONDS = 1.5
_REQUEST = Generate(prompt=list(range(3, 67)), max_tokens=8, measuring=True)
_REQUESTS_PER_LOAD = 16  # together, a prompt of 1,000 tokens and a reply of 125
_TURNS = 3
_SPARE_RAM = 3 * GIB
_BASE = Shape(
    layers=4,
    width=2048,
    heads=16,
    kv_heads=8,
    head_size=128,
    feed_forward=6144,
    context=8192,
    vocabulary=32_000,
)
# Between them they vary each term of a load, so that its price can be told from the others'.
_MODELS = (
    (Shape(layers=32, width=256, heads=4, head_size=64, feed_forward=512, vocabulary=100_000), 512),
    (dataclasses.replace(_BASE, quantization="Q8_0"), 8192),
    (dataclasses.replace(_BASE, quantization="Q4_0"), 4096),
    (dataclasses.replace(_BASE, quantization="Q4_K"), 2048),
)


class _Loaded:
    """A model in a worker of its own, so that the user's model stays loaded."""

    def __init__(self, supervisor: Supervisor, target: Target) -> None:
        self._supervisor = supervisor
        self._target = target
        resident = self._run(None).resident
        assert resident
        self.resident = resident

    def _run(self, work: Generate | None) -> Outcome:
        job = Job(self._target, work, "Calibration")
        self._supervisor.submit(job, "calibration", warm_up=True)
        return job.wait()

    def seconds_of_use(self) -> float:
        """The load and a short chat."""
        times = self.resident.times
        return times.total - times.runtime + _REQUESTS_PER_LOAD * self._run(_REQUEST).seconds


@dataclasses.dataclass
class Calibrator:
    _cache: Path
    _hardware: Hardware
    _library: Library
    _learning: Learning
    _dry_runs: DryRunner
    _forecaster: Forecaster
    _planner: LoadPlanner

    def _time_load(self, workers: ExitStack, model: Model, context: int) -> None:
        """If the engine repacks the model, this also tries it without."""
        tuning = Tuning(context=context, mmap=True, repack=True)
        on = self._load(workers, model, tuning)
        self._learning.add_load(on.resident)
        if on.resident.buffers.repacked_bytes:
            off = self._load(workers, model, replace(tuning, repack=False))
            self._learning.add_load(off.resident)
            turns = [(on.seconds_of_use(), off.seconds_of_use()) for _ in range(_TURNS)]
            best = map(min, zip(*turns, strict=True))
            self._learning.add(Trial(repack_setting(model.facts), False, *best))
        # They stay while there is room. Memory that was freed a moment ago can be quicker to fill
        # than any that a real load gets.
        if on.resident.buffers.devices or self._hardware.ram().available_bytes < _SPARE_RAM:
            workers.close()

    def _try_mapping(self, model: Model) -> None:
        with ExitStack() as stack:
            loads = []
            for on in (True, False):
                tuning = Tuning(context=512, mmap=on, repack=True)
                loads.append(self._load(stack, model, tuning).resident)
                if loads[-1].buffers.devices:  # an RPC host takes one worker at a time
                    stack.close()
        seconds = (load.times.weights + load.times.pcie for load in loads)
        self._learning.add(Trial("mmap", bool(loads[0].buffers.devices), *seconds))

    def run(self, report: Callable[[str], None]) -> int:
        """Returns the number of loads that forecasts now rest on."""
        try:
            self._cache.mkdir(parents=True, exist_ok=True)
            with (
                tempfile.TemporaryDirectory(dir=self._cache, ignore_cleanup_errors=True) as folder,
                ExitStack() as workers,
            ):
                generated = []
                for number, (shape, context) in enumerate(_MODELS, 1):
                    report(f"Timing load {number} of {len(_MODELS)}")
                    path = write_model(Path(folder, f"calibration-{number}.gguf"), shape)
                    generated.append(Describer().describe(candidate_at(str(path))))
                    self._time_load(workers, generated[-1], context)
                report("Comparing ways to load")
                self._try_mapping(generated[-1])
                workers.close()  # a mapped file cannot be made cold
                self._measure_drives([*self._library.rescan().models, *generated], report)
        except OSError as error:
            raise write_error(self._cache, error) from error
        self._learning.flush()
        return len(self._learning.calibration.loads)

    def _measure_drives(self, models: list[Model], report: Callable[[str], None]) -> None:
        measured = set()
        for model in sorted(models, key=lambda found: -(found.size_bytes or 0)):
            mount = self._hardware.drive_of(model.path).mount
            if mount not in measured and not model.problem and self._hardware.evict(model.files):
                report(f"Reading from {mount}")
                measured.add(mount)
                self._learning.add(ReadSample(mount, *timed_read(model.files, _READ_SECONDS)))

    def _load(self, stack: ExitStack, model: Model, tuning: Tuning) -> _Loaded:
        self._forecaster.inputs(model, tuning, detailed=False)  # sized first, as a listed model is
        supervisor = Supervisor(self._planner)
        stack.callback(supervisor.close)
        supervisor.configure(self._dry_runs.libraries, standby=False)
        return _Loaded(supervisor, Target(model, tuning))
