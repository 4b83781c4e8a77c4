"""Prompt and generation speed. A generated token reads every active weight and the KV cache once,
so bandwidth sets its speed. A prompt's tokens share that read, so arithmetic sets theirs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import geometric_mean, median_high
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from launcher.common.units import speed_text
from launcher.forecast.machine.rates import (
    FITTED,
    FITTED_RAM,
    Constants,
    RamConstants,
    Rates,
    gpu_bandwidth,
)
from launcher.forecast.memory.footprint import Footprint
from launcher.forecast.time.prompt_pace import PromptPace, PromptSample
from launcher.models.layout import BATCH_TOKENS, KV_BITS, KvType, Placement
from launcher.models.model import Facts

_LEAST_TELLING_BYTES = {"ram": 50e6, "gpu": 1e9}  # below this, overheads hide the bandwidth
_ENOUGH_REPLIES = 3  # so that one that met a busy machine is outvoted
_USUAL_LAYERS = 32
_LEAST_UPLOADED_BATCH = 32  # the engine computes a shorter one where the weights are
_PROBED_DEPTH = 8192
_OWN_SPREAD = 1.1
_NEARLY_AS_DEEP, _SHALLOW_TOKENS = 0.9, 512
_DEPTHS = 8  # at which a prompt's attention is summed


class Traffic(Struct, frozen=True):
    """The work of one token, early in a conversation."""

    ram: int = 0  # bytes of weights that it reads
    gpu: int = 0
    gpu_layers: int = _USUAL_LAYERS  # one with experts counts twice
    operations: tuple[float, float] = (0.0, 0.0)  # in dense layers, and in experts


class SpeedRange(Struct, frozen=True):
    low: float
    high: float
    measured: bool  # rests on this machine's own figures, not on assumed or rated ones

    @property
    def expected(self) -> float:
        return math.sqrt(self.low * self.high)

    @property
    def figures(self) -> str:
        low, high = speed_text(self.low), speed_text(self.high)
        return low if low == high else f"{low}\u2013{high}"

    def __str__(self) -> str:
        return f"{self.figures} tokens/s"


class ReplySample(NamedTuple):
    traffic: Traffic
    generation_speed: float | None
    prompt_speed: float | None = None
    prompt: PromptSample | None = None
    per_image_token: float | None = None  # seconds
    depth: int = 0  # the tokens of conversation, in the middle of the reply

    @property
    def has_timed_prompt(self) -> bool:
        return self.prompt is not None and self.prompt.is_telling


class Learned(Struct, frozen=True):
    """Holds what past replies reached, in bytes/s and in operations/s."""

    ram: float | None = None
    gpu: float | None = None
    cpu_compute: float | None = None
    gpu_compute: float | None = None
    replies: tuple[ReplySample, ...] = ()

    def own_replies(self, traffic: Traffic) -> list[ReplySample]:
        """Models with the same work for each token, on the same devices, run at the same pace."""
        return [reply for reply in self.replies if reply.traffic == traffic]

    def lacks(self, reply: ReplySample) -> bool:
        """Returns whether the reply measured a speed that is still assumed for its model."""
        own = self.own_replies(reply.traffic)
        timed = [one for one in own if one.generation_speed]
        if reply.generation_speed and len(timed) < _ENOUGH_REPLIES:
            return True
        return reply.has_timed_prompt and not any(one.has_timed_prompt for one in own)


def traffic_of(facts: Facts, placement: Placement) -> Traffic:
    weights = facts.weights
    first_on_gpu = max(0, len(weights.dense) + 1 - placement.gpu_layers)
    experts = [size * facts.active_expert_share for size in weights.experts]
    dense = [*weights.dense, weights.output + weights.tied]
    in_ram = placement.layers_with_experts_in_ram(len(weights.dense))
    gpu = sum(dense[first_on_gpu:]) + sum(experts[in_ram:])
    # Each weight is multiplied and added. Only a prompt's last token reaches the output layer.
    looked_up = facts.lookup_table.parameters if facts.lookup_table else 0
    per_byte = 2 * ((facts.parameters or 0) - looked_up) / max(1, weights.total)
    return Traffic(
        ram=round(sum(dense) + sum(experts) - gpu),
        gpu=round(gpu),
        gpu_layers=len(weights.dense[first_on_gpu:]) + sum(map(bool, experts[first_on_gpu:])),
        operations=(sum(weights.dense) * per_byte, sum(experts) * per_byte),
    )


def _operations(traffic: Traffic, constants: Constants = FITTED) -> float:
    """A GPU gives each expert a small batch of its own, which it computes less well."""
    dense, experts = traffic.operations
    return dense + experts * (constants.expert_cost if traffic.gpu else 1)


def _upper_middle(speeds: Sequence[float]) -> float | None:
    """Returns a typical one of the faster half, if there are enough. A busy machine only ever slows
    a reply down, and not every rival is seen."""
    if len(speeds) < _ENOUGH_REPLIES:
        return None
    return median_high(sorted(speeds)[len(speeds) // 2 :])


def learn_speeds(replies: Sequence[ReplySample]) -> Learned:
    """Learns from the replies that ran wholly in RAM or wholly on GPUs."""
    in_ram = [
        r for r in replies if not r.traffic.gpu and r.traffic.ram > _LEAST_TELLING_BYTES["ram"]
    ]
    on_gpu = [
        r for r in replies if not r.traffic.ram and r.traffic.gpu > _LEAST_TELLING_BYTES["gpu"]
    ]
    figures = (
        [traffic.ram * speed for traffic, speed, *_ in in_ram if speed],
        [gpu_bandwidth(t.gpu, t.gpu_layers, speed) for t, speed, *_ in on_gpu if speed],
        *(
            [_operations(t) * speed for t, _, speed, *_ in some if speed and any(t.operations)]
            for some in (in_ram, on_gpu)
        ),
    )
    ram, gpu, cpu_compute, gpu_compute = map(_upper_middle, figures)
    return Learned(ram, gpu, cpu_compute, gpu_compute, tuple(replies))


def speed_record(replies: Sequence[ReplySample], depth: int) -> float | None:
    """Returns the best tokens/s among replies that were about as deep, or deeper. A shallower one
    says nothing, because speed falls with depth by more on some cards than on others."""
    least = depth * _NEARLY_AS_DEEP - _SHALLOW_TOKENS
    deep = (reply.generation_speed or 0.0 for reply in replies if reply.depth >= least)
    return max(deep, default=None) or None


def learn_prompt_pace(rated: PromptPace, own_replies: Sequence[ReplySample]) -> PromptPace:
    images = [reply.per_image_token for reply in own_replies if reply.per_image_token]
    rated = replace(rated, per_image_token=images[-1] if images else None)
    return rated.with_samples(reply.prompt for reply in own_replies if reply.prompt)


@dataclass(frozen=True, kw_only=True)
class Pace:
    """One model, placed in one way."""

    traffic: Traffic
    footprint: Footprint | None = None  # for the size of the KV cache, which a token reads too
    ram: Rates
    gpu: Rates | None = None
    kv_on_gpu: float = 0.0  # a share
    kv_type: KvType = "f16"
    is_low_bit: bool = False
    upload_seconds: float = 0.0  # a prompt runs on the GPU, so each batch sends it what is in RAM
    streamed: float = 0.0  # the share of the weights in RAM that has to be read from disk
    batch_disk_seconds: float = 0.0  # to read that share
    reads_ahead: bool = False  # of the computing, so that only the longer of the two counts
    disk_rate: float = math.inf
    batch: int = BATCH_TOKENS
    constants: Constants = FITTED
    ram_constants: RamConstants = FITTED_RAM
    own_replies: Sequence[ReplySample] = ()  # earlier ones of this model, placed in this way

    def _kv_bytes(self, depth: int) -> float:
        """Returns the cache's size in f16. A quantized one is smaller, but no quicker to read."""
        stored = self.footprint.kv(depth) if self.footprint else 0
        return stored * KV_BITS["f16"] / KV_BITS[self.kv_type]

    def _token_seconds(self, depth: int, end: int) -> float:
        traffic, kv = self.traffic, self._kv_bytes(depth) if depth else 0
        if self.kv_type != "f16":
            kv *= self.constants.quantized_kv_cost
        weights = traffic.ram * (self.ram_constants.low_bit_cost if self.is_low_bit else 1)
        seconds = (weights + kv * (1 - self.kv_on_gpu)) / self.ram.bandwidth[end]
        if self.gpu:
            # The best PCs lose nothing by taking turns, and others twice as much as is usual.
            seconds *= (self.ram_constants.split_cost**2, 1.0)[end]
            on_gpu = traffic.gpu + kv * self.kv_on_gpu * self.constants.kv_cost
            seconds += on_gpu / self.gpu.bandwidth[end]
            seconds += traffic.gpu_layers * self.constants.layer_seconds
        return seconds

    @cached_property
    def _own_correction(self) -> float | None:
        """Returns how much faster than rated this model's own replies were."""
        return _upper_middle(
            [
                reply.generation_speed / self._rated_generation(reply.depth).expected
                for reply in self.own_replies
                if reply.generation_speed
            ]
        )

    def generation(self, depth: int) -> SpeedRange:
        """Returns the speed of a reply behind `depth` tokens of conversation."""
        rated = self._rated_generation(depth)
        if self._own_correction is None:
            return rated
        speed = rated.expected * self._own_correction
        return SpeedRange(speed / _OWN_SPREAD, speed * _OWN_SPREAD, measured=True)

    def _rated_generation(self, depth: int) -> SpeedRange:
        # The system may keep a steady part in RAM, or cycle through all of it.
        cycles = bool(self.streamed) and not self.reads_ahead
        from_disk = (1.0 if cycles else self.streamed, self.streamed)
        low, high = (
            1 / (self._token_seconds(depth, end) + self.traffic.ram * share / self.disk_rate)
            for end, share in enumerate(from_disk)
        )
        measured = (self.ram.bandwidth_measured or not self.traffic.ram) and (
            not self.gpu or self.gpu.bandwidth_measured
        )
        return SpeedRange(low, high, measured and not self.streamed)

    def _rated_prompt_seconds(self, tokens: int, depth: int) -> tuple[float, float]:
        """Returns the longest and the shortest time that the devices' rates give."""
        depths = (depth + round(tokens * (step + 0.5) / _DEPTHS) for step in range(_DEPTHS))
        attention = self.constants.attention * sum(map(self._kv_bytes, depths)) / _DEPTHS
        operations = tokens * (_operations(self.traffic, self.constants) + attention)
        batches, rates = -(-tokens // self.batch), self.gpu or self.ram
        uploads = batches * self.upload_seconds
        if self.upload_seconds and tokens < _LEAST_UPLOADED_BATCH:
            rates, uploads = self.ram, 0.0

        def seconds(end: int) -> float:
            work = max(operations / rates.compute[end] + uploads, self._token_seconds(depth, end))
            disk = batches * self.batch_disk_seconds
            return max(work, disk) if self.reads_ahead else work + disk

        return seconds(0), seconds(1)

    @cached_property
    def prompt_pace(self) -> PromptPace:
        """Returns the rated pace, corrected by the prompts that this model has read."""
        shallow, deep = (
            geometric_mean(self._rated_prompt_seconds(self.batch, depth)) / self.batch
            for depth in (0, _PROBED_DEPTH)
        )
        slope = max(0.0, deep - shallow) / _PROBED_DEPTH
        rated = PromptPace(
            per_token=shallow - slope * self.batch / 2,
            per_attended_token=slope,
            one_token=1 / self.generation(0).expected,
            basis="assumed",
        )
        return learn_prompt_pace(rated, self.own_replies)

    def prompt(self, tokens: int, depth: int = 0) -> SpeedRange:
        """Returns the speed of reading so many new tokens, behind `depth` that are cached."""
        if self.own_replies and self.prompt_pace.basis == "measured":
            speed = tokens / self.prompt_pace.seconds(depth, depth + tokens)
            return SpeedRange(speed / _OWN_SPREAD, speed * _OWN_SPREAD, measured=True)
        longest, shortest = self._rated_prompt_seconds(tokens, depth)
        measured = (self.gpu or self.ram).compute_measured and not self.streamed
        return SpeedRange(tokens / longest, tokens / shortest, measured)

    def prompt_seconds(self, tokens: int) -> float:
        return tokens / self.prompt(tokens).expected

    def first_token_seconds(self, tokens: int) -> float:
        """Returns the wait for a prompt of which nothing is cached, on a warm model."""
        return self.prompt_seconds(tokens) + 1 / self.generation(tokens).expected
