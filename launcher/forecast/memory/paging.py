"""Tells from a worker's GPU memory counters whether its model is still on the card.

The card's own figure cannot: it reads "full" whether 0.3 or 9 GiB have spilled. And shared memory
alone cannot, because it includes host buffers that are meant to be there.
"""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from launcher.common.units import MIB
from launcher.hardware.types import Gpu, GpuShare

Residence = Literal["resident", "spilled", "paged-out"]
_SLACK = 256 * MIB  # the driver's own staging memory, and noise
_NEARLY_FULL = 600 * MIB
_BUSY_PERCENT = 30


class Paging(Struct, frozen=True):
    """Holds what one card's counters have shown during one load."""

    planned: int  # bytes on the card
    pinned: int  # bytes of planned host buffers
    residence: Residence = "resident"
    displaced: int = 0  # bytes that should be on the card and are not
    peak: int = 0
    evicts_when_idle: bool = False
    has_room: bool = False  # to run the model without pushing another program out


def observe(paging: Paging, share: GpuShare, gpu: Gpu) -> Paging:
    peak = max(paging.peak, min(share.dedicated, paging.planned))  # counters can falsely grow
    lost = peak - share.dedicated
    overflow = share.shared - paging.pinned
    squeezed = (gpu.free_bytes is not None and gpu.free_bytes < _NEARLY_FULL) or (
        share.budget is not None and share.budget < paging.planned
    )
    residence: Residence = "resident"
    displaced = 0
    if lost > min(_SLACK, paging.planned // 2):
        residence, displaced = "paged-out", lost
    elif overflow > _SLACK and (squeezed or paging.residence == "spilled"):
        residence, displaced = "spilled", overflow
    newly_evicted = residence == "paged-out" and paging.residence != "paged-out"
    room = gpu.free_bytes is not None and gpu.free_bytes > displaced + _SLACK
    return replace(
        paging,
        residence=residence,
        displaced=displaced,
        peak=peak,
        evicts_when_idle=paging.evicts_when_idle or (newly_evicted and room and not squeezed),
        has_room=room and not squeezed and (gpu.busy_percent or 0) < _BUSY_PERCENT,
    )


def wants_heartbeat(paging: Paging) -> bool:
    """Says whether running a token now would bring a pinned model back, or keep it there."""
    return paging.has_room and (paging.residence == "paged-out" or paging.evicts_when_idle)
