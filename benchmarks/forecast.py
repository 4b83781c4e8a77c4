"""The load forecast's error on models that it has never loaded. It needs Linux and FUSE."""

import shutil
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from benchmarks.common import WORK, generated, starter, verdict
from launcher.app import Preheat
from launcher.common.reading import read_through
from launcher.common.units import rate_text
from launcher.hardware.types import DRIVE_CLASSES
from launcher.models.model import Model
from launcher.storage.profile import Profile
from launcher.waits.reasons import Reason, Why

# A real load follows an idle spell. Straight after an unload, a virtual machine still has the last
# worker's memory at hand, and fills it several times faster.
_REST_SECONDS = 4.0
_SETTLE_SECONDS = 20.0
_CACHED_LOADS = 3


@contextmanager
def _throttled(kind: str) -> Iterator[Path]:
    mount = WORK / "mounts" / kind
    mount.mkdir(parents=True, exist_ok=True)
    command = [
        sys.executable,
        "-m",
        "benchmarks.slow_drive",
        str(WORK / "generated"),
        str(mount),
        str(DRIVE_CLASSES[kind].rate),
    ]
    with subprocess.Popen(command) as process:
        try:
            while not mount.is_mount() and process.poll() is None:
                time.sleep(0.05)
            yield mount
        finally:
            process.terminate()


def _load(app: Preheat, model: Model, *, cached: bool) -> float:
    while not app.residents.standby_pid:
        time.sleep(0.02)
    if cached:
        sum(read_through(model.files))
    time.sleep(_REST_SECONDS)
    seconds = app.residents.submit(model, None, "benchmark").wait().seconds
    app.residents.unload(None, Reason(Why.USER_UNLOADED))
    while app.residents.snapshot.foremost.stage != "cold":
        time.sleep(0.02)
    app.telemetry.flush()
    return seconds


def _measure(folder: Path, names: list[str], rated: str | None) -> dict[str, list[float]]:
    """Each source starts from a fresh profile and one calibration."""
    shutil.rmtree(WORK / "forecast", ignore_errors=True)
    errors: dict[str, list[float]] = defaultdict(list)
    with Preheat(Profile.under(WORK / "forecast")) as app:
        app.library.add_folder(str(folder / "calibration.gguf"))
        for path in (WORK / "generated").glob("*.gguf"):  # so that each source starts alike
            app.hardware.evict([str(path)])
        time.sleep(_SETTLE_SECONDS)
        app.measurement.run(lambda _: None)
        app.start()
        for name in names:
            model = app.library.resolve(str(folder / name))
            estimate = app.forecasts.estimate(model, app.selection.tuning_of(model))
            if not app.hardware.evict(model.files):
                raise SystemExit(f"{name} cannot be made cold.")
            cold = _load(app, model, cached=False)
            cached = [_load(app, model, cached=True) for _ in range(_CACHED_LOADS)]
            naive = (model.size_bytes or 0) / DRIVE_CLASSES[rated or estimate.drive.kind].rate
            load = estimate.load
            pairs = {
                "forecast, cold": (load.cold_seconds, cold),
                "forecast, cached": (load.cached_seconds, cached[0]),
                "forecast, typical cached": (load.cached_seconds, median(cached)),
                "size / rated speed, cold": (naive, cold),
                "one cached load as the forecast of the next": (cached[0], cached[1]),
            }
            for case, (said, real) in pairs.items():
                errors[case].append(100 * abs(said - real) / real)
            print(
                f"  {name:16}{(model.size_bytes or 0) / 1e9:5.2f} GB",
                f"{load.cold_seconds:6.2f} s for {cold:5.2f} {load.cached_seconds:6.2f} s for",
                *(f"{seconds:.2f}" for seconds in cached),
                flush=True,
            )
        print(f"  It read {rate_text(app._learning.calibration.read_rate(estimate.drive.mount))}.")
    return errors


def main() -> None:
    generated("calibration", layers=8, vocabulary=512)
    shutil.copy(starter(), WORK / "generated/starter.gguf")
    names = [
        "starter.gguf",
        generated(
            "small",
            layers=24,
            width=1024,
            heads=16,
            feed_forward=2816,
            vocabulary=32_000,
            quantization="Q8_0",
        ).name,
        generated("one-b").name,
        generated(
            "three-b", layers=24, width=3072, heads=24, head_size=128, quantization="Q4_K"
        ).name,
        generated(
            "four-gb",
            layers=17,
            width=4096,
            head_size=128,
            feed_forward=14336,
            vocabulary=32_000,
            quantization="Q8_0",
        ).name,
    ]
    print("This drive: forecast for measured, cold and cached")
    results = [_measure(WORK / "generated", names, None)]
    for kind in ("sata-ssd", "hdd"):
        print(f"Throttled to {DRIVE_CLASSES[kind].rate / 1e6:.0f} MB/s")
        with _throttled(kind) as mount:
            results.append(_measure(mount, names, kind))
    for case in results[0]:
        by_source = ", ".join(f"{median(errors[case]):.0f}" for errors in results)
        title = f"Median % error, {case} (by source: {by_source})"
        overall = median(e for errors in results for e in errors[case])
        if case.startswith("forecast"):
            verdict(title, overall, at_most=15)
        else:
            print(f"{title}: {overall:.3g}")


if __name__ == "__main__":
    main()
