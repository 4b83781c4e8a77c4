"""Learns this machine's cost for each step of a load from the loads that it has seen.

A step's time is a sum of terms, each an amount of work at some price. Prices start as assumptions
and move to the middle of what the loads say, so one disturbed load does not spoil them.
Where other cores fetch memory for a load, page faults have a price of their own, and the steps
are priced without them.
"""

import math
from collections.abc import Sequence
from statistics import median
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from launcher.common.phases import Fetch, LoadTimes
from launcher.models.model import Facts

Setting = Literal["mmap", "repack", "repack_k_quants"]

# Step → term → assumed seconds per unit.
_ASSUMED = {
    "runtime": {"loads": 0.003, "fresh_process": 0.5, "gpus": 0.4},
    "vocabulary": {"loads": 0.008, "vocabulary_entries": 0.7e-6},
    "weights": {
        "layers": 0.2e-3,
        "mapped": 1 / 25e9,
        "copied": 1 / 1.5e9,
        "copied_k_quants": 1 / 1e9,
    },
    "pcie": {"link_seconds": 1.0},
    "context": {"layers": 0.6e-3, "cache_in_ram": 1 / 3e9, "gpus": 0.02},
    "warmup": {"loads": 0.01, "layers": 0.1e-3, "read_per_token": 1 / 15e9, "gpus": 0.1},
}
_ROUNDS = 12
_RECENT = 5
_ENOUGH_LOADS = 3
_LEAST_WEIGHT = 0.05  # a term that was never a real part of its step keeps its price
_CLEAR_GAIN = 0.8  # mapping is timed on one short step, so a smaller gain may be noise
_LEAST_TELLING_BYTES = 32e6
_COLD_WEIGHT = 0.1  # a read from disk disturbs the other steps
_LEAST_OWN_WORK = 0.1  # the share of a step that is never taken for page faults
_BYTES_PER_VOCABULARY_ENTRY = 175


class Workload(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The amounts of work in one load. Sizes are bytes."""

    loads: int = 1
    fresh_process: int = 0  # 1 without a standby worker
    gpus: int = 0
    helpers: int = 0  # cores that fetch memory
    layers: int = 0
    vocabulary_entries: int = 0
    mapped: int = 0
    copied: int = 0
    copied_k_quants: int = 0  # they repack at another speed
    link_seconds: float = 0.0  # at the link's nominal rate
    cache_in_ram: int = 0
    read_per_token: int = 0

    @property
    def buffers(self) -> int:
        return self.copied + self.copied_k_quants + self.cache_in_ram

    @property
    def filled(self) -> int:
        """All the RAM that the load writes to."""
        return self.buffers + self.vocabulary_entries * _BYTES_PER_VOCABULARY_ENTRY


class LoadSample(Struct, frozen=True):
    key: str  # the same for loads of one model with the same options
    workload: Workload
    times: LoadTimes
    fetch: Fetch = Fetch()

    @property
    def weight(self) -> float:
        return _COLD_WEIGHT if self.times.disk else 1.0

    @property
    def fault_price(self) -> float | None:
        """Seconds per byte of fresh memory."""
        fetch = self.fetch
        return fetch.seconds / fetch.size if fetch.size >= _LEAST_TELLING_BYTES else None

    def without_faults(self, usual_price: float) -> LoadTimes:
        """Helpers fetch the cache first, then the weights."""
        price, work, times = self.fault_price or usual_price, self.workload, self.times
        cache = max(0, work.cache_in_ram - self.fetch.size)
        weights = max(0, work.buffers - self.fetch.size) - cache
        return replace(
            times,
            weights=max(times.weights - weights * price, times.weights * _LEAST_OWN_WORK),
            context=max(times.context - cache * price, times.context * _LEAST_OWN_WORK),
        )


class ReadSample(Struct, frozen=True):
    """An uncached, sequential read."""

    drive: str
    size: int
    seconds: float


class Trial(Struct, frozen=True):
    """The same work, timed with a setting on and off."""

    setting: Setting
    on_gpu: bool
    on_seconds: float
    off_seconds: float


def repack_setting(facts: Facts) -> Setting:
    """What repacking gains depends on the kind of quantization."""
    return "repack_k_quants" if facts.k_quants else "repack"


def _typical(pairs: Sequence[tuple[float, float]]) -> float:
    """Of values and weights: the geometric mean of the middle third, which ignores outliers."""
    third = sum(weight for _, weight in pairs) / 3
    below = logarithm = 0.0
    for value, weight in sorted(pairs):
        inside = min(below + weight, 2 * third) - max(below, third)
        logarithm += math.log(value) * max(0.0, inside) / third
        below += weight
    return math.exp(logarithm)


def _cost(prices: dict[str, float], workload: Workload) -> float:
    return sum(price * float(getattr(workload, term)) for term, price in prices.items())


def _learn(assumed: dict[str, float], seen: list[tuple[LoadSample, float]]) -> dict[str, float]:
    prices = dict(assumed)
    seen = [(s, seconds) for s, seconds in seen if seconds > 0 and _cost(prices, s.workload) > 0]
    for _ in range(_ROUNDS):
        factors = {}
        costs = [(_cost(prices, sample.workload), sample, seconds) for sample, seconds in seen]
        for term, price in prices.items():
            votes = [
                (seconds / cost, s.weight * (price * getattr(s.workload, term) / cost) ** 2)
                for cost, s, seconds in costs
            ]
            if sum(weight for _, weight in votes) > _LEAST_WEIGHT:
                factors[term] = _typical(votes)
        prices = {term: price * factors.get(term, 1.0) ** 0.6 for term, price in prices.items()}
    if len(seen) >= _ENOUGH_LOADS:
        return prices
    # With so few, a load that was disturbed cannot be outvoted.
    return {term: min(max(prices[term], price / 2), price * 2) for term, price in assumed.items()}


class Calibration:
    def __init__(
        self,
        loads: Sequence[LoadSample] = (),
        reads: Sequence[ReadSample] = (),
        trials: Sequence[Trial] = (),
    ) -> None:
        """All are oldest first."""
        self._trials = tuple(trials)
        self.loads = tuple(loads)
        faults = [(s.fault_price, s.weight) for s in loads if s.fault_price]
        self._fault_price = _typical(faults) if faults else 0.0
        net = [(sample, sample.without_faults(self._fault_price)) for sample in loads]
        self._prices = {
            step: _learn(assumed, [(sample, getattr(times, step)) for sample, times in net])
            for step, assumed in _ASSUMED.items()
        }
        self._reads: dict[str, list[ReadSample]] = {}
        for read in reads:
            if read.size >= _LEAST_TELLING_BYTES and read.seconds > 0:
                self._reads.setdefault(read.drive, []).append(read)
        self.spread = self._spread()

    def read_rates(self, drive: str) -> list[float]:
        return [read.size / read.seconds for read in self._reads.get(drive, [])[-_RECENT:]]

    def read_rate(self, drive: str) -> float:
        """A long read counts for more: a short one may come from the drive's own cache."""
        return _typical([(r.size / r.seconds, r.size) for r in self._reads[drive][-_RECENT:]])

    def favours(self, setting: Setting, *, on_gpu: bool) -> bool:
        """Whether to leave a setting on. It is on until trials show that off is faster."""
        ratios = [
            t.off_seconds / t.on_seconds
            for t in self._trials
            if (t.setting, t.on_gpu) == (setting, on_gpu)
        ]
        return not ratios or median(ratios[-_RECENT:]) > (_CLEAR_GAIN if setting == "mmap" else 1)

    def loads_of(self, key: str) -> list[LoadSample]:
        return [sample for sample in self.loads if sample.key == key][-_RECENT:]

    def fault_seconds(
        self, workload: Workload, read_bytes: int = 0, read_rate: float = math.inf
    ) -> float:
        """What fresh memory adds to a load, beyond what the helpers get done beside it.

        A read fills fresh memory too, but cannot spend longer on that than it takes.
        """
        busy = sum(_cost(self._prices[s], workload) for s in ("vocabulary", "weights", "context"))
        faults = workload.buffers * self._fault_price
        faults += read_bytes * min(self._fault_price, 1 / read_rate)
        return max(0.0, (faults - workload.helpers * busy) / (workload.helpers + 1))

    def predict(self, workload: Workload, key: str = "") -> LoadTimes:
        """Everything but the disk. Earlier loads of the same model count for more than prices."""
        steps = {step: _cost(prices, workload) for step, prices in self._prices.items()}
        slowed = "weights" if workload.buffers > workload.cache_in_ram else "context"
        steps[slowed] += self.fault_seconds(workload)
        own = self.loads_of(key)
        for step in steps.keys() - {"runtime"}:
            if seen := [(spent, s.weight) for s in own if (spent := getattr(s.times, step)) > 0]:
                steps[step] = _typical(seen)
        return LoadTimes(**steps)

    def _spread(self) -> tuple[float, float]:
        """Factors that bracket a real load around its prediction."""
        if len(self.loads) < _ENOUGH_LOADS:
            return (0.6, 1.8)
        ratios = sorted(
            (s.times.total - s.times.disk) / self.predict(s.workload).total for s in self.loads
        )
        tenth = len(ratios) // 10
        return (min(0.85, ratios[tenth]), max(1.2, ratios[-1 - tenth]))
