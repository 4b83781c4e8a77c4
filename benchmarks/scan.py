"""The header reader against `gguf.GGUFReader`, and a library and a history as they grow."""

import shutil
import sqlite3
import tempfile
import time
import timeit
import tracemalloc
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import median

import gguf
import httpx

from benchmarks.common import generated, spread, verdict
from launcher.app import Preheat
from launcher.common.units import MIB
from launcher.models.reading import read_file
from launcher.models.synthetic import Shape
from launcher.server.endpoint import Endpoint
from launcher.storage.profile import Profile
from launcher.telemetry.timeline import Scope
from launcher.waits.records import RequestRecord


def fill(profile: Profile, models: int, rows: int) -> None:
    """A profile with so many distinct model files and rows of history."""
    source = generated("tiny", Shape())
    profile.models.mkdir(parents=True)
    for number in range(models):
        shutil.copy(source, profile.models / f"model-{number:04}.gguf")
    record = RequestRecord(
        at=time.time(),
        model="model-0000",
        client="c",
        outcome="stop",
        ttft=0.1,
        phases={"prefill": 0.1},
        tokens_per_second=50.0,
    )
    with Preheat(profile) as app:
        app._history.add(record, record.model)
    with closing(sqlite3.connect(profile.history)) as database, database:
        copy = (
            "INSERT INTO requests (at, model, data) SELECT at, model, "
            "data FROM requests WHERE id = 1"
        )
        database.executemany(copy, [()] * rows)


def _costs(models: int, rows: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as home:
        profile = Profile.under(Path(home))
        fill(profile, models, rows)
        with Preheat(profile) as app:
            costs = {"first scan": timeit.timeit(app.library.rescan, number=1)}
        with Preheat(profile) as app:
            costs["rescan"] = min(timeit.repeat(app.library.rescan, number=1, repeat=3))
            verdict(
                f"Headers read by a rescan of {models:,} models after a restart",
                app.library.describer.headers_read,
                at_most=0,
            )
            costs["chart query"] = min(
                timeit.repeat(
                    lambda: app.telemetry.timeline(Scope("model-0000")), number=1, repeat=3
                )
            )
            costs["CSV export"] = timeit.timeit(
                lambda: app.telemetry.export_csv(Path(home, "out.csv")), number=1
            )
        tracemalloc.start()
        with Preheat(profile) as app:
            app.library.rescan()
            app.telemetry.timeline(Scope("model-0000"))
        costs["peak memory"] = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return costs


def _large(models: int, rows: int) -> None:
    with tempfile.TemporaryDirectory() as home:
        fill(profile := Profile.under(Path(home)), models, rows)
        with Preheat(profile) as app:
            app.settings.update(port=0)
            app.library.rescan()
            with closing(Endpoint(app)) as endpoint, httpx.Client(trust_env=False) as http:
                get = partial(http.get, f"{endpoint.url}/v1/models", timeout=60)
                assert len(get().json()["data"]) == models
                waits = [1000 * seconds for seconds in timeit.repeat(get, number=1, repeat=50)]
            print(f"/v1/models with {models:,} models, ms: {spread(waits)}")
            verdict("The median of those", median(waits), at_most=50)
            tracemalloc.start()
            app.telemetry.export_csv(Path(home, "out.csv"))
            peak = tracemalloc.get_traced_memory()[1] / MIB
            tracemalloc.stop()
            verdict(f"MiB at the peak of exporting {rows:,} rows", peak, at_most=50)


def main() -> None:
    _large(5000, 500_000)
    path = str(generated("vocabulary", Shape(vocabulary=128_256)))
    ours = min(timeit.repeat(lambda: read_file(path), number=1, repeat=5))
    theirs = timeit.timeit(lambda: gguf.GGUFReader(path), number=1)
    verdict(
        f"Times faster than GGUFReader ({ours:.3f} s against {theirs:.1f} s)",
        theirs / ours,
        at_least=50,
    )
    usual, tenfold = _costs(100, 10_000), _costs(1000, 100_000)
    for name, cost in tenfold.items():
        verdict(
            f"Growth of the {name} at ten times the size (to {cost:.3g})",
            cost / usual[name],
            at_most=15,
        )


if __name__ == "__main__":
    main()
