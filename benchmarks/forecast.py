"""The load forecast's error on models that it has never loaded. It needs Linux and FUSE.

For each source, every model is forecast in a fresh profile of its own, and in one profile that has
been calibrated. Only then is it loaded, three times cold and three times cached.
"""

import os
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.common import WORK, generated, small, starter, throttled, verdict
from launcher.app import Preheat
from launcher.common.reading import read_through
from launcher.forecast.machine.rates import Bounds
from launcher.forecast.time.load import LoadForecast
from launcher.hardware.probe import Hardware
from launcher.hardware.types import DRIVE_CLASSES
from launcher.models.model import Model
from launcher.models.tuning import Tuning
from launcher.storage.profile import Profile
from tests.support.prompts import unload

# A real load follows an idle spell. For some seconds after an unload, a virtual machine still has
# the last worker's memory at hand, and fills it many times faster.
_REST_SECONDS = 7.0
_LOADS = 3
_TUNING = Tuning(mmap=True, repack=True)  # so that both forecasts are of the same load


class Case(NamedTuple):
    """One model from one source, cold or cached."""

    source: str
    state: str
    loads: list[float]
    forecasts: dict[str, float]
    ranges: dict[str, Bounds]

    def error(self, forecast: str) -> float:
        return 100 * abs(self.forecasts[forecast] / median(self.loads) - 1)

    @property
    def spread(self) -> float:
        return 100 * (max(self.loads) - min(self.loads)) / median(self.loads)


@contextmanager
def _fresh_preheat() -> Iterator[Preheat]:
    shutil.rmtree(WORK / "forecast", ignore_errors=True)
    with Preheat(Profile.under(WORK / "forecast")) as app:
        app.settings.update(measure_when_idle=False)
        app.start()
        _await_standby(app)
        yield app


def _await_standby(app: Preheat) -> None:
    while not app.residents.standby_pid:
        time.sleep(0.02)


def _evict(*paths: Path) -> None:
    if not Hardware().evict([str(path) for path in paths]):
        raise SystemExit("The models cannot be made cold.")


def _forecast(app: Preheat, path: Path) -> LoadForecast:
    return app.forecasts.estimate(app.library.resolve(str(path)), _TUNING).load


def _fresh_forecast(path: Path) -> LoadForecast:
    _evict(path)
    with _fresh_preheat() as app:
        time.sleep(_REST_SECONDS)
        return _forecast(app, path)


def _load(app: Preheat, model: Model, *, cached: bool) -> float:
    _await_standby(app)
    if cached:
        sum(read_through(model.files))
    else:
        _evict(Path(model.path))
    time.sleep(_REST_SECONDS)
    seconds = app.residents.submit(model, None, "benchmark", exactly=_TUNING).wait().seconds
    unload(app)
    return seconds


def _measure(source: str, folder: Path, names: list[str]) -> Iterator[Case]:
    paths = [folder / name for name in names]
    said = {"fresh": [_fresh_forecast(path) for path in paths]}
    with _fresh_preheat() as app:
        app.library.add_folder(str(folder / "calibration.gguf"))
        app.measurement.run(lambda _: None)
        said["calibrated"] = [_forecast(app, path) for path in paths]
        for number, path in enumerate(paths):
            model = app.library.resolve(str(path))
            kind = app.forecasts.drive_of(model.path).kind if source == "disk" else source
            loads = {name: forecasts[number] for name, forecasts in said.items()}
            for state in ("cold", "cached"):
                times = [_load(app, model, cached=state == "cached") for _ in range(_LOADS)]
                seconds = {name: getattr(one, f"{state}_seconds") for name, one in loads.items()}
                seconds["size / rated speed"] = path.stat().st_size / DRIVE_CLASSES[kind].rate
                ranges = {name: getattr(one, f"{state}_range") for name, one in loads.items()}
                print(
                    f"  {path.stem:8} {state:7}",
                    *(f"{one:.2f}" for one in times),
                    *(
                        f"| {n} {seconds[n]:.2f} ({a:.2f} to {b:.2f})"
                        for n, (a, b) in ranges.items()
                    ),
                    flush=True,
                )
                yield Case(source, state, times, seconds, ranges)
            _evict(path)


def _report(cases: list[Case]) -> None:
    def error(name: str, some: list[Case]) -> float:
        return median(case.error(name) for case in some)

    for source, state in dict.fromkeys((case.source, case.state) for case in cases):
        some = [case for case in cases if (case.source, case.state) == (source, state)]
        spread = median(case.spread for case in some)
        naive = error("size / rated speed", some)
        print(f"{source}, {state}: the loads' own spread {spread:.0f}%, size / rated {naive:.0f}%")
        for name in ("fresh", "calibrated"):
            verdict(f"  Median % error, {name}", error(name, some), at_most=round(max(15, spread)))
    for title, some in (("all", cases), ("cold", [case for case in cases if case.state == "cold"])):
        fresh, naive = error("fresh", some), error("size / rated speed", some)
        verdict(f"Over {title} loads, fresh against size / rated", fresh, at_most=round(naive, 1))
        calibrated = error("calibrated", some)
        verdict(
            f"Over {title} loads, calibrated against fresh", calibrated, at_most=round(fresh, 1)
        )
    for name in ("fresh", "calibrated"):
        inside = [c.ranges[name][0] <= one <= c.ranges[name][1] for c in cases for one in c.loads]
        print(
            f"The range holds {sum(inside) / len(inside):.0%} of loads, {name} (70 to 90% is right)"
        )


def main() -> None:
    """Takes the sources to measure: `disk`, or classes of drive to throttle to."""
    generated("calibration", layers=16, width=3072, heads=24, head_size=128, vocabulary=512)
    shutil.copy(starter(), WORK / "generated/starter.gguf")
    wide = {"head_size": 128, "feed_forward": 14336, "vocabulary": 32_000}
    names = [
        "starter.gguf",
        small().name,
        generated("one-b").name,
        generated(
            "three-b", layers=24, width=3072, heads=24, head_size=128, quantization="Q4_K"
        ).name,
        generated("four-gb", layers=17, width=4096, quantization="Q8_0", **wide).name,
    ]
    os.sync()
    _evict(*(WORK / "generated").glob("*.gguf"))
    cases: list[Case] = []
    for source in sys.argv[1:] or ("disk", "sata-ssd", "hdd"):
        print(source, flush=True)
        with nullcontext(WORK / "generated") if source == "disk" else throttled(source) as folder:
            cases += _measure(source, folder, names)
    _report(cases)


if __name__ == "__main__":
    main()
