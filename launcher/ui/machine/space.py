"""How full each card, the RAM and each drive is, and how much of that is models."""

from typing import NamedTuple

from PySide6.QtWidgets import QWidget

from launcher.app import Preheat
from launcher.app.tasks.doctor import Report
from launcher.common.units import size_text
from launcher.ui.widgets.bars import BarRows, Legend
from launcher.ui.widgets.basics import Label, card, column

_PARTS = {
    "weights": ("Models", "Loaded by Preheat; on a drive, the files in the list."),
    "others": ("Other", "Taken by the system and other programs."),
}


class Place(NamedTuple):
    name: str
    models: int
    total: int | None
    free: int | None


def places_of(app: Preheat, report: Report) -> list[Place]:
    """This asks the drives."""
    residents, ram = app.residents.snapshot.residents, report.ram
    held = dict.fromkeys((gpu.id for gpu in report.gpus), 0)
    for resident in residents:
        for one in resident.cards:
            if one.gpu in held:
                held[one.gpu] += resident.buffers.devices[one.name].total
    in_ram = sum(resident.buffers.ram.total for resident in residents)
    cards = [gpu for gpu in report.gpus if not gpu.unified]
    places = [Place(gpu.name, held[gpu.id], gpu.total_bytes, gpu.free_bytes) for gpu in cards]
    # The system counts a mapped file as available.
    free_ram = min(ram.available_bytes, ram.total_bytes - in_ram)
    places.append(Place("RAM", in_ram, ram.total_bytes, free_ram))
    for stored in app.model_files.by_drive():
        places.append(Place(f"Drive {stored.drive.mount}", stored.size, stored.total, stored.free))
    return places


class Space(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self._rows, legend = BarRows(), Legend(_PARTS)
        self.setLayout(column(card(Label("Memory and drives", scale=1.1), self._rows, legend)))
        legend.display(_PARTS)

    def display(self, places: list[Place]) -> None:
        rows = []
        for name, models, total, free in places:
            others = 0 if total is None or free is None else max(0, total - free - models)
            parts = {"weights": float(models), "others": others} if total else {}
            figure = f"{size_text(free)} of {size_text(total)} free"
            rows.append((name, parts, float(total or 0), figure, f"Models: {size_text(models)}"))
        self._rows.display(rows)
