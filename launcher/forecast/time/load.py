"""How long a load takes, by phase."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from launcher.common.units import counted, rate_text
from launcher.forecast.machine.machine import Card
from launcher.forecast.machine.rates import Bounds
from launcher.forecast.time.calibration import Calibration
from launcher.forecast.time.card_costs import ASSUMED_LINK, link_rate, upload_rate
from launcher.forecast.time.record import Record
from launcher.forecast.time.samples import Workload
from launcher.forecast.time.speed import traffic_of
from launcher.hardware.types import DRIVE_CLASSES, Drive, System
from launcher.models.layout import WORTH_REPACKING_TOKENS, Buffers, EngineOptions, Usage
from launcher.models.model import Facts

_READ_SPREAD = 1.25  # at least, around a measured rate
_ASSUMED_FIRST_USE = {"Vulkan": 8.0, "CUDA": 1.0}  # seconds
_ASSUMED_CUDA_COMPILE_SECONDS = 120.0  # the CUDA builds have no machine code for RTX 50 cards


class FirstUse(Struct, frozen=True):
    """Holds what the very first load on a card takes longer, while its driver compiles."""

    seconds: float
    measured: bool


class DiskSpeed(Struct, frozen=True):
    rate: float
    bounds: Bounds
    measured: bool
    basis: str
    touch_price: float = 0.0  # seconds for each byte, at its first use after the read

    def touch_seconds(self, size: int, helpers: int) -> float:
        return size * self.touch_price / (helpers + 1)


class LoadForecast(Struct, frozen=True):
    phases: dict[str, float]  # of a cold load
    always_cold: bool  # the file is larger than the RAM that could cache it
    cached_share: float | None  # of the file, now
    disk_now: float | None
    cold_range: Bounds
    cached_range: Bounds
    basis: dict[str, str]  # by phase: what the figure rests on
    record: Record | None = None
    first_use: FirstUse | None = None  # not among the phases; None once it is behind
    repack_seconds: float = 0.0  # not among them either: only a long first prompt waits for it

    def repack_wait(self, prompt_tokens: int) -> float:
        return self.repack_seconds if prompt_tokens >= WORTH_REPACKING_TOKENS else 0.0

    @property
    def cold_seconds(self) -> float:
        return sum(self.phases.values())

    @property
    def cached_phases(self) -> dict[str, float]:
        return self.phases if self.always_cold else {**self.phases, "disk": 0.0}

    @property
    def cached_seconds(self) -> float:
        return sum(self.cached_phases.values())

    @property
    def phases_now(self) -> dict[str, float]:
        """Cold, if it is not known how much is cached."""
        return self.phases if self.disk_now is None else {**self.phases, "disk": self.disk_now}


def disk_speed(drive: Drive, calibration: Calibration, stated: str | None = None) -> DiskSpeed:
    """A class that the user states wins over measurements, and those over the detected class."""
    rates = [] if stated else calibration.read_rates(drive.mount)
    if rates:
        rate = calibration.read_rate(drive.mount)
        basis = f"measured: {rate_text(rate)} over {counted(len(rates), 'read')}"
        bounds = (min(*rates, rate / _READ_SPREAD), max(*rates, rate * _READ_SPREAD))
        return DiskSpeed(rate, bounds, True, basis, calibration.touch_price(drive.mount))
    label, rate = DRIVE_CLASSES[stated or drive.kind]
    return DiskSpeed(rate, (rate / 2, rate), False, f"assumed: {rate_text(rate)} ({label})")


def first_use_of(cards: Sequence[Card], calibration: Calibration) -> FirstUse | None:
    if (seen := calibration.first_use_seconds()) is not None:
        return FirstUse(seen, measured=True)
    assumed = [
        _ASSUMED_CUDA_COMPILE_SECONDS
        if card.backend == "CUDA" and card.spec and card.spec.family == "blackwell"
        else _ASSUMED_FIRST_USE[card.backend]
        for card in cards
        if card.backend in _ASSUMED_FIRST_USE
    ]
    return FirstUse(max(assumed), measured=False) if assumed else None


def workload_of(
    facts: Facts, options: EngineOptions, buffers: Buffers, cards: Sequence[Card], *, standby: bool
) -> Workload:
    projector = options.projector
    if projector and not projector.at_once:
        buffers = buffers.with_projector(Usage(-projector.usage.weights), options.placement)
    used = [card for card in cards if card.name in buffers.devices]
    linked = [card for card in used if not card.unified]
    uploaded = sum(buffers.devices[card.name].weights for card in linked)
    repacked = 0 if options.repacks_later else buffers.repacked_bytes
    copied = repacked if options.mmap else buffers.ram.weights
    copied += buffers.offloaded.weights - uploaded
    if projector and projector.at_once and options.mmap and not used:  # it is never mapped
        copied += projector.usage.weights
    k_quants = facts.k_quants and repacked > 0
    return Workload(
        fresh_process=0 if standby else 1,
        gpus=len(used),
        helpers=options.helpers,
        layers=len(facts.weights.dense),
        vocabulary_entries=facts.vocabulary_entries,
        mapped=facts.weights.total if options.mmap else 0,
        copied=0 if k_quants else copied,
        copied_k_quants=copied if k_quants else 0,
        link_seconds=uploaded / min(map(link_rate, linked)) if linked else 0.0,
        cache_in_ram=buffers.cleared_bytes,
        cache_on_card=buffers.offloaded.kv,
        read_per_token=traffic_of(facts, options.placement).ram,
    )


def link_basis(cards: Sequence[Card], system: System, *, mapped: bool) -> str:
    linked = [card for card in cards if not card.unified]
    if not linked:
        return "nothing to copy: the model stays in RAM"
    card = min(linked, key=link_rate)
    link = "network" if card.remote else card.link or f"link unknown, taken as {ASSUMED_LINK}"
    if (rate := upload_rate(card, system, mapped=mapped)) < link_rate(card):
        return f"assumed: {rate_text(rate)}, as such drivers reach on other PCs ({link})"
    return f"assumed: {rate_text(rate)} ({link})"


def forecast_load(
    size: int,
    workload: Workload,
    disk: DiskSpeed,
    calibration: Calibration,
    *,
    link: str,
    key: str = "",
    cached_bytes: int | None = None,
    free_ram: int | None = None,
    warm_up: bool = True,
    copy_seconds: float | None = None,
    is_card_here: bool = True,
) -> LoadForecast:
    """`copy_seconds` stands in for what the history says about the link."""
    times = calibration.predict(workload, key)
    if copy_seconds is not None:
        times = replace(times, pcie=copy_seconds)
    if not warm_up:
        times = replace(times, warmup=0.0)
    always_cold = free_ram is not None and size > free_ram
    # The file is read while the engine starts. A rated speed is too hopeful to earn that credit.
    overlaps = disk.measured and not always_cold
    faults = calibration.fault_seconds(workload)

    def waited(count: int, rate: float = disk.rate) -> float:
        touching = disk.touch_seconds(count, workload.helpers)
        if not overlaps:
            return count / rate + touching
        hidden = times.runtime + times.vocabulary + (faults if workload.helpers else 0.0)
        crowded = calibration.fault_seconds(workload, count, rate) - faults
        return max(count / rate - hidden, crowded) + touching  # a fast read is bound by the cores

    low, high = (times.total * factor for factor in calibration.spread)
    cold_range = (low + waited(size, disk.bounds[1]), high + waited(size, disk.bounds[0]))
    knows_card = is_card_here and any(load.workload.gpus for load in calibration.loads)
    own = len(calibration.loads_of(key))
    basis = "assumed: no load has been timed on this machine"
    if calibration.loads:
        count = own or len(calibration.loads)
        whose = "this model" if own else "another model" if count == 1 else "other models"
        basis = f"measured: {counted(count, 'load')} of {whose}"
        if calibration.loads[0].is_disturbed:
            basis += ", while other programs used the CPU"
        elif calibration.disturbed_loads:
            basis += f" ({calibration.disturbed_loads} more on a busy PC left out)"
        if workload.gpus and not knows_card:
            basis += "; the GPU's part is assumed"
    timed_link = copy_seconds is None and workload.link_seconds and knows_card
    return LoadForecast(
        phases=replace(times, disk=waited(size)).phases,
        always_cold=always_cold,
        cached_share=None if cached_bytes is None else min(1.0, cached_bytes / max(1, size)),
        disk_now=None
        if cached_bytes is None or always_cold
        else waited(max(0, size - cached_bytes)),
        cold_range=cold_range,
        cached_range=cold_range if always_cold else (low, high),
        record=calibration.record,
        basis={
            "disk": disk.basis + (", read while the engine starts" if overlaps else ""),
            "pcie": basis if timed_link else link,
            "runtime": basis,
            "prepare": basis,
            "warmup": basis if warm_up else "turned off",
        },
    )
