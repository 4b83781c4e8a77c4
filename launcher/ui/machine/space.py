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
    return [
        *(
            Place(g.name, held[g.id], g.total_bytes, g.free_bytes)
            for g in report.gpus
            if not g.unified
        ),
        # The system counts a mapped file as available.
        Place("RAM", in_ram, ram.total_bytes, min(ram.available_bytes, ram.total_bytes - in_ram)),
        *(
            Place(f"Drive {d.drive.mount}", d.size, d.total, d.free)
            for d in app.model_files.by_drive()
        ),
    ]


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
