"""How to run a mixture of experts whose dense part fits in RAM, and whose experts do not."""

from typing import NamedTuple

from launcher.forecast.memory.fit import Fit
from launcher.forecast.memory.footprint import Footprint
from launcher.hardware.types import Ram
from launcher.models.layout import BATCH_TOKENS, LARGEST_BATCH_TOKENS, Placement
from launcher.models.model import Weights

_BATCH_SHARE = 0.25  # of the experts' RAM, at most, goes to a larger batch


class Streaming(NamedTuple):
    batch_tokens: int  # as large as there is room for, since each reads nearly every expert
    room: int  # the RAM that is left for experts


def experts_in_ram(weights: Weights, placement: Placement) -> int:
    return sum(weights.experts[: placement.layers_with_experts_in_ram(len(weights.experts))])


def plan_streaming(footprint: Footprint, found: Fit, ram: Ram) -> Streaming | None:
    if not (experts := experts_in_ram(footprint.weights, found.placement)):
        return None
    # With the usual batch, which the buffers of an exact fit may not have.
    buffers = footprint.buffers(found.buffers.context, found.placement)
    room = ram.available_bytes - (buffers.ram.total - experts)
    if not 0 < room < experts:
        return None
    spares = [(int(room * _BATCH_SHARE), buffers.ram.compute)] + [
        ((card.budget or 0) - use.total, use.compute)
        for card in found.cards
        if (use := buffers.devices.get(card.name))
    ]
    times = min(1 + max(0, spare) // max(1, compute) for spare, compute in spares)
    batch = min(LARGEST_BATCH_TOKENS, BATCH_TOKENS << times.bit_length() - 1)
    return Streaming(batch, room - buffers.ram.compute * (batch // BATCH_TOKENS - 1))
