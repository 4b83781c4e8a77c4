"""Generation speed. Each token reads every active weight once, so memory bandwidth sets it."""

from collections.abc import Sequence
from statistics import median

from msgspec import Struct

from launcher.common.units import speed_text
from launcher.forecast.machine import Card
from launcher.models.layout import Placement
from launcher.models.model import Facts

Bounds = tuple[float, float]

_ASSUMED_RAM: Bounds = (20e9, 55e9)  # bytes/s reached, from DDR4 to fast DDR5
_ASSUMED_PER_CORE: Bounds = (5e9, 14e9)  # few cores cannot keep the RAM busy
_ASSUMED_GPU: Bounds = (220e9, 450e9)  # a mid-range card
_REACHED_SHARE: Bounds = (0.55, 0.85)  # of a card's rated bandwidth
_GPU_SECONDS_PER_TOKEN = 0.0015  # launching kernels, however small the model
_LEAST_TELLING_BYTES = {"ram": 50e6, "gpu": 1e9}  # below this, overheads hide the bandwidth
_ENOUGH_REPLIES = 3  # so that one that met a busy machine is outvoted


class Traffic(Struct, frozen=True):
    """Bytes of weights that one token reads, early in a conversation."""

    ram: int = 0
    gpu: int = 0


class SpeedRange(Struct, frozen=True):
    low: float
    high: float
    measured: bool  # rests on this machine's history, not on assumed bandwidth

    @property
    def figures(self) -> str:
        low, high = speed_text(self.low), speed_text(self.high)
        return low if low == high else f"{low}\u2013{high}"

    def __str__(self) -> str:
        return f"{self.figures} tokens/s"


class Bandwidths(Struct, frozen=True):
    """What past replies reached."""

    ram: float | None = None
    gpu: float | None = None

    def knows(self, traffic: Traffic) -> bool:
        return bool((self.ram or not traffic.ram) and (self.gpu or not traffic.gpu))


def traffic_of(facts: Facts, placement: Placement) -> Traffic:
    weights = facts.weights
    first_on_gpu = len(weights.dense) + 1 - placement.gpu_layers
    experts = [size * facts.active_expert_share for size in weights.experts]
    dense = [*weights.dense, weights.output + weights.tied]
    gpu = sum(dense[first_on_gpu:]) + sum(
        experts[max(first_on_gpu, placement.expert_layers_in_ram) :]
    )
    return Traffic(ram=round(sum(dense) + sum(experts) - gpu), gpu=round(gpu))


def learn_bandwidths(replies: Sequence[tuple[Traffic, float]]) -> Bandwidths:
    """From (traffic, tokens/s) of replies that ran wholly in RAM or wholly on GPUs."""
    ram = [
        t.ram * speed for t, speed in replies if not t.gpu and t.ram > _LEAST_TELLING_BYTES["ram"]
    ]
    gpu = [
        t.gpu / max(1 / speed - _GPU_SECONDS_PER_TOKEN, 0.5 / speed)
        for t, speed in replies
        if not t.ram and t.gpu > _LEAST_TELLING_BYTES["gpu"]
    ]
    return Bandwidths(
        *(median(seen) if len(seen) >= _ENOUGH_REPLIES else None for seen in (ram, gpu))
    )


def _around(measured: float | None) -> Bounds | None:
    return (measured * 0.8, measured * 1.2) if measured else None


def forecast_speed(
    traffic: Traffic,
    cards: Sequence[Card],
    learned: Bandwidths,
    cores: int,
    streamed: float,
    disk_rate: float,
) -> SpeedRange | None:
    """`streamed` is the share of the weights in RAM that every token has to read from disk."""
    if not traffic.ram + traffic.gpu or (traffic.gpu and any(card.remote for card in cards)):
        return None
    ram = _around(learned.ram) or (
        min(_ASSUMED_RAM[0], cores * _ASSUMED_PER_CORE[0]),
        min(_ASSUMED_RAM[1], cores * _ASSUMED_PER_CORE[1]),
    )
    rated = min((card.bandwidth for card in cards if card.bandwidth), default=None)
    gpu = _around(learned.gpu)
    if gpu is None and any(card.unified for card in cards):
        gpu = ram
    elif gpu is None:
        gpu = (rated * _REACHED_SHARE[0], rated * _REACHED_SHARE[1]) if rated else _ASSUMED_GPU
    # The system may keep a steady part in RAM, or cycle through all of it.
    from_disk = (1.0 if streamed else 0.0, streamed)
    low, high = (
        1
        / (
            traffic.ram / ram[end]
            + traffic.ram * from_disk[end] / disk_rate
            + (traffic.gpu / gpu[end] + _GPU_SECONDS_PER_TOKEN if traffic.gpu else 0)
        )
        for end in (0, 1)
    )
    return SpeedRange(low, high, learned.knows(traffic) and not streamed)
