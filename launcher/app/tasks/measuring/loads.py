"""Times loads of small generated models, and compares the ways to load them."""

import dataclasses
from collections.abc import Callable

from msgspec.structs import replace

from launcher.app.tasks.measuring.trials import Trials
from launcher.chat.requests import Generate
from launcher.common.reading import read_through
from launcher.common.units import GIB
from launcher.forecast.time.samples import Trial, repack_setting
from launcher.hardware.probe import Hardware
from launcher.hardware.timing import touch
from launcher.models.model import Model
from launcher.models.synthetic import Shape
from launcher.models.tuning import Tuning
from launcher.planning.forecaster import Forecaster
from launcher.residency.status import Resident
from launcher.telemetry.learning import Learning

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
# One is large: in a small model's load the fixed costs would pass for the price of each byte.
_MODELS = (
    (Shape(layers=32, width=256, heads=4, head_size=64, feed_forward=512, vocabulary=100_000), 512),
    (dataclasses.replace(_BASE, quantization="Q8_0", layers=16), 2048),
    (dataclasses.replace(_BASE, quantization="Q4_0"), 4096),
    (dataclasses.replace(_BASE, quantization="Q4_K"), 2048),
)


@dataclasses.dataclass
class LoadTimer:
    _trials: Trials
    _hardware: Hardware
    _learning: Learning
    _forecaster: Forecaster

    def prepare(self) -> None:
        """Makes and sizes the models, so that none of that comes between the timed loads."""
        for shape, context in _MODELS:
            model = self._trials.model(shape)
            self._forecaster.inputs(model, Tuning(context=context), detailed=False)

    def run(self, report: Callable[[str], None]) -> None:
        for number, (shape, context) in enumerate(_MODELS, 1):
            report(f"Timing load {number} of {len(_MODELS)}")
            model = self._trials.model(shape)
            sum(read_through(model.files))  # it may have served to time its drive
            touch(model.files[0])
            self._time_load(model, context)
        report("Comparing ways to load")
        self._try_mapping(model)
        self._trials.unload_all()

    def _load(self, model: Model, tuning: Tuning) -> Resident:
        self._forecaster.inputs(model, tuning, detailed=False)  # sized first, as a listed model is
        return self._trials.load(model, tuning)

    def _seconds_of_use(self, resident: Resident) -> float:
        """Returns the time of the load and of a short chat."""
        request = self._trials.ask(resident, _REQUEST).seconds
        return resident.times.total - resident.times.runtime + _REQUESTS_PER_LOAD * request

    def _time_load(self, model: Model, context: int) -> None:
        """If the engine repacks the model, this also tries it without."""
        tuning = Tuning(context=context, mmap=True, repack=True)
        on = self._load(model, tuning)
        self._learning.add_load(on)
        if on.buffers.repacked_bytes:
            off = self._load(self._trials.copy_of(model), replace(tuning, repack=False))
            self._learning.add_load(off)
            turns = [(self._seconds_of_use(on), self._seconds_of_use(off)) for _ in range(_TURNS)]
            best = map(min, zip(*turns, strict=True))
            self._learning.add(Trial(repack_setting(model.facts), False, *best))
        # They stay while there is room, which spares the next one a rest.
        if on.buffers.devices or self._hardware.ram().available_bytes < _SPARE_RAM:
            self._trials.unload_all()
            self._trials.rest()

    def _try_mapping(self, model: Model) -> None:
        loads = [
            self._load(model, Tuning(context=512, mmap=on, repack=True)) for on in (True, False)
        ]
        seconds = (load.times.weights + load.times.pcie for load in loads)
        self._learning.add(Trial("mmap", bool(loads[0].buffers.devices), *seconds))
