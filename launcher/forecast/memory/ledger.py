"""Who holds how much of each device, and who has to leave for a newcomer. Pure."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

from msgspec import Struct
from msgspec.structs import replace

from launcher.forecast.memory.room import Room


class Holding(Struct, frozen=True):
    """One loaded model's entry."""

    path: str
    name: str
    claim: Room
    pid: int | None = None
    kept: bool = False
    busy: bool = False
    last_used: float = 0.0
    least: Room | None = None  # if its context has grown: its claim once that has shrunk again

    @property
    def shrunk(self) -> "Holding":
        return replace(self, claim=self.least or self.claim, least=None)


class MemoryDemand(Protocol):
    @property
    def capacity(self) -> Room:
        """Returns what there would be for models if none were loaded."""

    def claim_in(self, room: Room) -> Room | None:
        """Returns None if `room` is too little. It is never None for the whole capacity."""


class Opening(NamedTuple):
    """Says how a newcomer gets in."""

    leaving: tuple[Holding, ...]
    shrinking: tuple[Holding, ...]  # these stay, and give back what their contexts grew by
    room: Room  # after both
    claim: Room


class _Sacrifice(NamedTuple):
    holding: Holding
    leaves: bool  # or else it shrinks


def held(holdings: Iterable[Holding]) -> Room:
    total: dict[str, int] = {}
    for holding in holdings:
        for device, size in holding.claim.items():
            total[device] = total.get(device, 0) + size
    return total


def room_beside(capacity: Room, holdings: Iterable[Holding]) -> Room:
    taken = held(holdings)
    return {device: max(0, size - taken.get(device, 0)) for device, size in capacity.items()}


def eviction_order(holdings: Iterable[Holding]) -> list[Holding]:
    """Sorts unkept before kept, idle before busy, and the least recently used first."""
    return sorted(holdings, key=lambda holding: (holding.kept, holding.busy, holding.last_used))


def _sacrifices(movable: Sequence[Holding], fixed: Sequence[Holding]) -> list[_Sacrifice]:
    """Lists the ways to make room, the mildest first. Even a fixed model shrinks, if it is idle."""
    grown = [one for one in (*movable, *(one for one in fixed if not one.busy)) if one.least]
    ways = [
        *(_Sacrifice(one, leaves=False) for one in eviction_order(grown)),
        *(_Sacrifice(one, leaves=True) for one in eviction_order(movable)),
    ]
    return sorted(ways, key=lambda way: (way.leaves and way.holding.kept, way.holding.busy))


def find_opening(
    demand: MemoryDemand, movable: Sequence[Holding], limit: int, fixed: Sequence[Holding] = ()
) -> Opening | None:
    """Disturbs as few as will do. There is none only if `fixed` ones are in the way."""

    def opening(ways: Sequence[_Sacrifice]) -> Opening | None:
        leaving = tuple(way.holding for way in ways if way.leaves)
        shrinking = tuple(way.holding for way in ways if way.holding not in leaving)
        staying = [one for one in (*fixed, *movable) if one not in leaving]
        after = (one.shrunk if one in shrinking else one for one in staying)
        room = room_beside(demand.capacity, after)
        claim = demand.claim_in(room) if len(staying) < limit else None
        return None if claim is None else Opening(leaving, shrinking, room, claim)

    order = _sacrifices(movable, fixed)
    prefixes = (order[:count] for count in range(len(order) + 1))
    needed = next((ways for ways in prefixes if opening(ways)), order)
    for way in reversed(needed[:-1]):  # it may free nothing of the device that is short
        fewer = [other for other in needed if other is not way]
        needed = fewer if opening(fewer) else needed
    return opening(needed)
