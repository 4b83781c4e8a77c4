"""Immutable views of the supervisor's state. Reading one neither loads nor resets anything."""

import math
import time
from dataclasses import dataclass, field

from launcher.common.errors import PreheatError
from launcher.common.phases import LOAD_ORDER, Fetch, LoadTimes
from launcher.forecast.fit import Fit
from launcher.hardware.types import Drive
from launcher.models.layout import Buffers
from launcher.residency.state import Stage, Target
from launcher.worker.messages import Load


@dataclass(frozen=True)
class LoadPlan:
    command: Load
    expected: dict[str, float]  # seconds by phase
    fit: Fit
    drive: Drive


@dataclass(frozen=True)
class Resident:
    """A load that succeeded."""

    target: Target
    plan: LoadPlan
    reason: str
    pid: int
    times: LoadTimes
    buffers: Buffers
    read_seconds: float | None
    fetch: Fetch
    from_standby: bool
    ready_at: float  # on `time.perf_counter`


@dataclass(frozen=True)
class LoadProgress:
    phase: str = "runtime"
    fraction: float | None = None
    expected: dict[str, float] = field(default_factory=dict)
    started: float = field(default_factory=time.monotonic)
    phase_started: float = field(default_factory=time.monotonic)

    def seconds_left(self, now: float) -> float | None:
        """The present phase goes by its own pace so far, and later ones by the forecast."""
        if not self.expected:
            return None
        spent = now - self.phase_started
        later = set(LOAD_ORDER[LOAD_ORDER.index(self.phase) + 1 :])
        if (
            self.phase == "prepare" and self.fraction is None
        ):  # the vocabulary comes before the read
            later.add("disk")
        present = max(0.0, self.expected[self.phase] - spent)
        if self.fraction and spent > 0.5:
            present = spent * max(0.0, 1 - self.fraction) / self.fraction
        return present + sum(self.expected[phase] for phase in later)


@dataclass(frozen=True)
class Status:
    stage: Stage = "cold"
    target: Target | None = None  # loaded, loading, or the last that was
    reason: str | None = None
    failure: PreheatError | None = None
    pinned: Target | None = None
    busy: bool = False
    queue_depth: int = 0
    unloads_at: float = math.inf  # on `time.monotonic`
    idle_limit: float = math.inf  # the countdown that starts when the last request ends
    pid: int | None = None
    plan: LoadPlan | None = None  # of that load, even if it failed
    progress: LoadProgress | None = None
    resident: Resident | None = None

    @property
    def seconds_to_unload(self) -> float | None:
        return None if math.isinf(self.unloads_at) else max(0.0, self.unloads_at - time.monotonic())
