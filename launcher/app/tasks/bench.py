"""Measures one model cold, cached, without warm-up and in the steady state."""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median
from typing import Any

from launcher.app.residents import Residents
from launcher.app.selection import Selection
from launcher.chat.requests import Embed, Generate, Rerank, Sampling, Work
from launcher.common.errors import PreheatError
from launcher.common.phases import REQUEST_PHASES
from launcher.common.units import seconds_text
from launcher.forecast.time.load import LoadForecast
from launcher.hardware.probe import Hardware
from launcher.models.model import Model
from launcher.planning.forecaster import Forecaster
from launcher.residency.process.job import Outcome
from launcher.telemetry.timeline import BENCHMARK, Telemetry
from launcher.waits.reasons import Reason, Why
from launcher.waits.records import BenchRun, RequestRecord

STEADY_REQUESTS = 10
PASS_LABELS = {"cold": "Cold", "cached": "Cached", "no_warmup": "No warm-up", "steady": "Warm"}
_QUESTION = "Explain in a few sentences why the first reply of a language model is the slowest."
_STANDBY_PATIENCE_SECONDS = 10.0


@dataclass(frozen=True)
class Bench:
    model: Model
    forecast: LoadForecast  # made before the first pass
    passes: dict[str, RequestRecord | None]  # cold, cached, no_warmup
    steady: tuple[RequestRecord, ...]  # the quickest first
    notes: tuple[str, ...]

    @property
    def steady_median(self) -> float:
        return median(record.wait for record in self.steady)

    @property
    def steady_p95(self) -> float:
        return self.steady[math.ceil(0.95 * len(self.steady)) - 1].wait

    @property
    def tokens_per_second(self) -> float | None:
        speeds = [record.tokens_per_second for record in self.steady if record.tokens_per_second]
        return median(speeds) if speeds else None

    def as_run(self) -> BenchRun:
        waits = {name: record.phases for name, record in self.passes.items() if record}
        waits["steady"] = {"prefill": self.steady_median}
        return BenchRun(time.time(), self.model.name, waits, self.tokens_per_second, self.notes)

    def as_json(self) -> dict[str, Any]:
        def measured(record: RequestRecord | None) -> dict[str, Any] | None:
            if record is None:
                return None
            return {
                "ttft_seconds": record.ttft,
                "load_seconds": record.load_seconds,
                "phases": {phase: record.phases.get(phase, 0.0) for phase in REQUEST_PHASES},
                "tokens_per_second": record.tokens_per_second,
            }

        return {
            "name": self.model.name,
            **{name: measured(record) for name, record in self.passes.items()},
            "steady": {
                "requests": len(self.steady),
                "ttft_median_seconds": self.steady_median,
                "ttft_p95_seconds": self.steady_p95,
                "tokens_per_second": self.tokens_per_second,
            },
            "forecast": {
                "cold_seconds": self.forecast.cold_seconds,
                "cached_seconds": self.forecast.cached_seconds,
                "phases": self.forecast.phases,
            },
            "notes": list(self.notes),
        }


def _pause(stop: threading.Event) -> None:
    if stop.wait(0.02):
        raise PreheatError("The benchmark was stopped.", "cancelled")


def _work_for(model: Model) -> Work:
    """Returns a request that reads its whole prompt, so that reuse cannot flatter the result."""
    if model.facts.kind == "embedding":
        return Rerank(_QUESTION, [_QUESTION]) if model.facts.reranks else Embed([_QUESTION])
    return Generate(
        messages=[{"role": "user", "content": _QUESTION}],
        sampling=Sampling(temperature=0),
        max_tokens=16,
        measuring=True,
    )


@dataclass
class Benchmark:
    _hardware: Hardware
    _selection: Selection
    _residents: Residents
    _forecaster: Forecaster
    _telemetry: Telemetry

    def run(
        self, model: Model, report: Callable[[str], None], stop: threading.Event | None = None
    ) -> Bench:
        stop = stop or threading.Event()
        forecast = self._forecaster.estimate(model, self._selection.tuning_of(model)).load
        with self._residents.keep_warm_paused(model):
            report("Cold pass…")
            cold, notes = self._cold_pass(model, stop)
            warm = {}
            for label, warm_up in (("No warm-up", False), ("Cached pass", True)):
                report(f"{label}…")
                self._unload(model, stop)
                warm[warm_up] = self._request(model, stop, warm_up).record
            steady = []
            for number in range(STEADY_REQUESTS):
                report(f"Steady {number + 1} of {STEADY_REQUESTS}…")
                steady.append(self._request(model, stop).record)
        if forecast.always_cold:
            notes.append(
                "The file is larger than the free RAM, so the cached passes are partly cold."
            )
        passes = {"cold": cold, "cached": warm[True], "no_warmup": warm[False]}
        steady.sort(key=lambda record: record.wait)
        result = Bench(model, forecast, passes, tuple(steady), tuple(notes))
        self._telemetry.add_benchmark(result.as_run())
        return result

    def _cold_pass(
        self, model: Model, stop: threading.Event
    ) -> tuple[RequestRecord | None, list[str]]:
        self._unload(model, stop)
        if not self._hardware.evict(model.all_files):
            self._request(model, stop)
            return None, [
                "There is no cold pass: the file could not be pushed out of the page cache. "
                "It may be on a RAM disk, or open in another program."
            ]
        outcome = self._request(model, stop, warm_up=True)
        resident = outcome.resident
        if resident and resident.read_seconds and resident.read_seconds > 2 * resident.times.disk:
            return outcome.record, [
                f"The cold read took {seconds_text(resident.read_seconds)}. It ran while the "
                f"engine started, so the load waited only {seconds_text(resident.times.disk)} "
                "for it."
            ]
        return outcome.record, []

    def _unload(self, model: Model, stop: threading.Event) -> None:
        residents = self._residents
        residents.restart(model, Reason(Why.BENCHMARK))
        residents.await_unloads()
        deadline = time.monotonic() + _STANDBY_PATIENCE_SECONDS
        while (
            self._forecaster.standby and not residents.standby_pid and time.monotonic() < deadline
        ):
            _pause(stop)

    def _request(self, model: Model, stop: threading.Event, warm_up: bool | None = None) -> Outcome:
        _pause(stop)
        outcome = self._residents.submit(model, _work_for(model), BENCHMARK, warm_up=warm_up).wait()
        self._telemetry.flush()
        return outcome
