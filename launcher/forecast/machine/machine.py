"""A machine as a forecast sees it: how much room there is, and how fast it is to reach."""

from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from launcher.common.units import GIB, MIB, size_text
from launcher.forecast.machine.cards import Spec, identify
from launcher.forecast.machine.checks import Check
from launcher.hardware.types import Gpu, Link, Ram, System, Vendor
from launcher.models.layout import EngineDevice

DRIVER_ALLOWANCE = 512 * MIB  # for each worker: the driver's context, kernels and scratch space
# Left free once on each card. Until a check has measured the allowance, the two together give
# llama.cpp's margin of 1 GiB beyond a context of 256 MiB. A remote card has its context already.
RESERVE, REMOTE_RESERVE, CHECKED_RESERVE = 768 * MIB, 512 * MIB, 256 * MIB
# What real desktops hold of an idle card, with what the driver reserves.
DESKTOP_USE: dict[System, int] = {"linux": 620 * MIB, "windows": 1000 * MIB}
_STRONG_TFLOPS = 3.0


class Card(Struct, frozen=True, kw_only=True):
    """A device that the engine can put layers on."""

    name: str  # the engine's
    label: str
    gpu: str | None = None  # the id of the hardware behind it
    vendor: Vendor | None = None
    total: int | None = None
    free: int | None = None  # as if Preheat's own models were unloaded
    link: Link | None = None
    link_measured: bool = False
    bandwidth: float | None = None
    unified: bool = False
    remote: bool = False
    carve_out: int = 0  # free in an integrated GPU's own memory, which the system's RAM lacks
    desktop: int = DESKTOP_USE["linux"]  # assumed, if what is free cannot be read
    driver: str | None = None
    spec: Spec | None = None
    check: Check | None = None

    @property
    def overhead(self) -> int:
        """Returns what each worker takes beyond its buffers."""
        return (self.check and self.check.allowance) or DRIVER_ALLOWANCE

    @property
    def reserve(self) -> int:
        if self.unified:
            return 0
        if self.check and self.check.allowance:
            return CHECKED_RESERVE
        return REMOTE_RESERVE if self.remote else RESERVE

    @property
    def others(self) -> int | None:
        if self.total is None:
            return None
        return min(self.total, self.desktop) if self.free is None else self.total - self.free

    @property
    def budget(self) -> int | None:
        if self.total is None or self.others is None:
            return None
        return max(0, self.total - self.others - self.overhead - self.reserve)


class Machine(Struct, frozen=True):
    system: System
    ram: Ram
    cards: tuple[Card, ...] = ()
    unused_gpus: tuple[str, ...] = ()  # present, but beyond this engine
    imagined: bool = False  # the cards are not this machine's

    @property
    def rpc_hosts(self) -> tuple[str, ...]:
        """The host of each remote card, in the engine's order."""
        return tuple(card.label for card in self.cards if card.remote)


class WhatIf(Struct, frozen=True):
    """Parts of another machine. None keeps what this one has."""

    disk: str | None = None
    link: Link | None = None
    vram: int | None = None  # 0 is no card at all
    system: System | None = None
    gpu: Spec | None = None  # `vram` and `link` then change that card

    def _named_card(self, spec: Spec, ram: Ram) -> Card:
        card = Card(name="GPU", label=spec.label, vendor=spec.vendor, spec=spec)
        if spec.integrated:
            total = self.vram or ram.total_bytes
            return replace(card, unified=True, total=total, free=min(total, ram.available_bytes))
        return replace(card, total=self.vram or spec.memory, link=spec.link)

    def apply(self, machine: Machine) -> Machine:
        cards, system = machine.cards, self.system or machine.system
        if system != machine.system:
            cards = tuple(_under(system, card) for card in cards)
            machine = replace(machine, system=system, cards=cards)
        if self.vram == 0:
            cards = ()
        elif self.gpu:
            cards = (self._named_card(self.gpu, machine.ram),)
        elif self.vram:
            link = next((card.link for card in cards), None)
            label = f"{size_text(self.vram)} card"
            cards = (Card(name="GPU", label=label, total=self.vram, link=link),)
        elif not self.link:
            return machine
        elif not cards:
            cards = (Card(name="GPU", label="card"),)
        if self.link:
            cards = tuple(
                c if c.unified else replace(c, link=self.link, link_measured=True) for c in cards
            )
        cards = tuple(replace(card, desktop=DESKTOP_USE[system]) for card in cards)
        return replace(machine, cards=cards, unused_gpus=(), imagined=True)


def _under(system: System, card: Card) -> Card:
    """What this desktop leaves free says nothing about another's."""
    return (
        card
        if card.unified or card.remote
        else replace(card, free=None, desktop=DESKTOP_USE[system])
    )


def _card(device: EngineDevice, gpu: Gpu | None, ram: Ram, ours: int) -> Card:
    card = Card(
        name=device.name,
        label=device.description,
        total=device.total_bytes,
        unified=device.kind == "integrated",
        remote=device.kind == "remote",
        # An engine's figure for a local card is from when it was asked, and wrong on Windows.
        free=device.free_bytes if device.kind == "remote" else None,
    )
    if gpu:
        card = replace(
            card,
            gpu=gpu.id,
            vendor=gpu.vendor,
            link=gpu.link,
            link_measured=gpu.link_loaded is not None,
            bandwidth=gpu.bandwidth,
            driver=gpu.driver,
        )
    card = replace(card, spec=identify(card.label, card.total))
    if card.unified:
        total, carve_out = card.total or ram.total_bytes, 0
        if gpu and gpu.total_bytes and gpu.free_bytes is not None:
            carve_out = min(gpu.total_bytes, gpu.free_bytes + ours)
        free = min(total, ram.available_bytes + carve_out)
        return replace(card, link=None, total=total, free=free, carve_out=carve_out)
    if gpu and gpu.total_bytes and gpu.free_bytes is not None:
        return replace(
            card, total=gpu.total_bytes, free=min(gpu.total_bytes, gpu.free_bytes + ours)
        )
    return card


def _behind(device: EngineDevice, gpus: Sequence[Gpu]) -> Gpu | None:
    by_address = (gpu for gpu in gpus if gpu.id == device.pci_address)
    by_name = (gpu for gpu in gpus if gpu.name == device.description)
    return next(by_address, None) or next(by_name, None)


def _is_strong(gpu: Gpu) -> bool:
    spec = identify(gpu.name, None)
    return spec.fp32_tflops >= _STRONG_TFLOPS if spec else (gpu.total_bytes or 0) >= 4 * GIB


def describe_machine(
    system: System,
    ram: Ram,
    gpus: Sequence[Gpu],
    devices: Sequence[EngineDevice],
    held: Mapping[str, int] | None = None,
    private_ram: int = 0,
    checks: Mapping[str, Check] | None = None,
) -> Machine:
    """Describes the machine. What Preheat's own models hold counts as free: they can make room."""
    ram = Ram(ram.total_bytes, min(ram.total_bytes, ram.available_bytes + private_ram))
    has_discrete = any(device.kind == "discrete" for device in devices)
    left, cards = list(gpus), []
    for device in sorted(devices, key=lambda found: found.kind != "remote"):
        if device.kind == "integrated" and has_discrete:
            continue
        gpu = _behind(device, left)
        if gpu:
            left.remove(gpu)
        card = _card(device, gpu, ram, (held or {}).get(device.name, 0))
        check = (checks or {}).get(card.label)
        cards.append(replace(card, desktop=DESKTOP_USE[system], check=check))
    # An integrated one is worth an engine only if it is of those that outrun their CPU.
    worthy = (gpu for gpu in left if not gpu.unified or (not cards and _is_strong(gpu)))
    unused = () if has_discrete else tuple(gpu.name for gpu in worthy)
    return Machine(system, ram, tuple(cards), unused)
