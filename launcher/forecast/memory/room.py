"""Memory by device: how much there is for models, and how much one model takes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from launcher.forecast.machine.machine import Card, Machine
from launcher.forecast.memory.fit import TIGHT_SHARE, in_ram, placement_for
from launcher.forecast.memory.footprint import Footprint
from launcher.forecast.memory.placement import usable_cards
from launcher.models.layout import Buffers
from launcher.models.tuning import Tuning

RAM = "RAM"
Room = Mapping[str, int]  # bytes in RAM, and on each card by the engine's name for it


class Neighbours(Struct, frozen=True):
    """Says what loading a model would mean for those that are loaded, by their names."""

    staying: tuple[str, ...] = ()
    leaving: tuple[str, ...] = ()
    returning: tuple[str, ...] = ()  # of those that leave: the ones that are kept warm
    held: Room = {}  # by those that stay
    limit: int | None = None  # of models at once, if only that makes them leave


def _capacity(card: Card) -> int:
    return 1 if card.total is None else max(0, card.total - (card.others or 0) - card.reserve)


def _is_exclusive(card: Card) -> bool:
    """An RPC server takes one client at a time, and a card of unknown size cannot be divided."""
    return card.remote or card.total is None


def capacity_of(machine: Machine) -> Room:
    return {RAM: machine.ram.available_bytes, **{c.name: _capacity(c) for c in machine.cards}}


def claim_of(
    buffers: Buffers, machine: Machine, *, found: Sequence[Card] = (), clipped: bool = True
) -> Room:
    """Each worker has a driver context of its own on every card that it uses. A card that cannot
    be shared is claimed whole, and unless `clipped` also for what exceeds it.

    `found` are the cards as the model found them, beside other models.
    """
    used = [card for card in machine.cards if card.name in buffers.devices]
    hosts = {card.label for card in used if card.remote}
    claim = {RAM: in_ram(buffers, found or used)}
    for card in machine.cards:
        need = buffers.devices[card.name].total + card.overhead if card in used else 0
        if (need and _is_exclusive(card)) or (card.remote and card.label in hosts):
            known = not clipped and card.total is not None
            claim[card.name] = max(_capacity(card), need if known else 0)
        elif need:
            claim[card.name] = need
    return claim


def with_runtime(claim: Room, runtime_bytes: int) -> Room:
    """Adds the RAM that a worker's process takes beside the engine's buffers."""
    return {**claim, RAM: claim[RAM] + runtime_bytes}


def within(machine: Machine, room: Room) -> Machine:
    """Returns the machine as a model finds it that may take only `room`."""

    def left(card: Card) -> Card:
        free = room[card.name]
        if card.unified:
            card = replace(card, carve_out=max(0, card.carve_out - max(0, _capacity(card) - free)))
            free = min(free, room[RAM] + card.carve_out)
        return card if free >= _capacity(card) else replace(card, free=free + card.reserve)

    cards = tuple(
        left(card)
        for card in machine.cards
        if not _is_exclusive(card) or room[card.name] >= _capacity(card)
    )
    return replace(machine, ram=replace(machine.ram, available_bytes=room[RAM]), cards=cards)


def _offloaded(buffers: Buffers, cards: Sequence[Card]) -> tuple[int, int]:
    """Returns bytes of weights on local cards, and on all."""
    local = (buffers.devices[c.name] for c in cards if c.name in buffers.devices and not c.remote)
    return sum(usage.weights for usage in local), buffers.offloaded.weights


@dataclass(frozen=True)
class Demand:
    """Says what one model needs of a machine on which no other is loaded."""

    footprint: Footprint
    context: int
    machine: Machine
    tuning: Tuning

    @cached_property
    def capacity(self) -> Room:
        return capacity_of(self.machine)

    @cached_property
    def _alone(self) -> Buffers:
        return self._buffers(self.machine)

    def _buffers(self, machine: Machine) -> Buffers:
        placement = placement_for(self.footprint, self.context, machine, self.tuning)
        return self.footprint.buffers(self.context, placement)

    def claim_in(self, room: Room) -> Room | None:
        """Returns what it would take of `room`, or None if it would run any worse there than alone.

        A model that is too large even alone takes all that there is.
        """
        cards = usable_cards(self.machine, self.tuning)
        shared = within(self.machine, room)
        names = {card.name for card in cards}
        buffers = self._buffers(
            replace(shared, cards=tuple(card for card in shared.cards if card.name in names))
        )
        pairs = zip(_offloaded(buffers, cards), _offloaded(self._alone, cards), strict=True)
        if any(here < alone for here, alone in pairs):
            return None
        claim = claim_of(buffers, self.machine, found=shared.cards)
        if all(self._admits(device, size, room[device]) for device, size in claim.items()):
            return {device: min(size, room[device]) for device, size in claim.items()}
        return None

    def _admits(self, device: str, size: int, free: int) -> bool:
        capacity = self.capacity[device]
        margin = capacity * (1 - TIGHT_SHARE) if device == RAM else 0
        if size > capacity:  # a model that streams gains little from the last few percent
            return free >= capacity - margin
        return free >= min(capacity, size + margin)
