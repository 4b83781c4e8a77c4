"""The two pictures of a forecast: load time by phase, and memory against each device."""

from PySide6.QtWidgets import QWidget

from launcher.common.phases import LOAD_PHASES, PHASE_LABELS, PHASE_MEANINGS
from launcher.common.units import about_text, size_text
from launcher.forecast.advice import wording
from launcher.forecast.estimate import Estimate
from launcher.forecast.memory.room import RAM
from launcher.forecast.time.load import LoadForecast
from launcher.models.layout import Usage
from launcher.ui.parts.cells import phases_text
from launcher.ui.widgets.bars import BarRows, Legend
from launcher.ui.widgets.basics import column

_MEMORY = {
    "weights": ("Weights", "The model itself."),
    "context": ("Context", "The conversation so far (the KV cache). It grows with the context."),
    "compute": ("Compute", "Scratch space for the arithmetic."),
    "driver": (
        "Margin",
        "Left for the driver on each card. A check on the Machine tab measures how much it needs.",
    ),
    "models": ("Other models", "Held by the loaded models that stay beside this one."),
    "others": ("Other apps", "In use by the system and other programs."),
}


class LoadBars(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self._rows, self._legend = BarRows(), Legend(LOAD_PHASES)
        self.setLayout(column(self._rows, self._legend, spacing=6))

    def display(self, load: LoadForecast) -> None:
        cases = (
            ("Cold", load.phases, "The file is read from its drive, as after a restart."),
            ("Cached", load.cached_phases, "The file is still in RAM from an earlier load."),
        )
        self._rows.display(
            [
                (
                    name,
                    phases,
                    load.cold_seconds,
                    about_text(sum(phases.values())),
                    f"{meaning}\n{phases_text(phases)}",
                )
                for name, phases, meaning in cases[: 1 if load.always_cold else 2]
            ]
        )
        self._legend.display(
            {
                phase: (
                    f"{PHASE_LABELS[phase]} {about_text(seconds) if seconds else 'none'}",
                    f"{PHASE_MEANINGS[phase]}.\n{load.basis[phase][0].upper()}{load.basis[phase][1:]}.",
                )
                for phase, seconds in load.phases.items()
            }
        )


def _parts(use: Usage) -> dict[str, float]:
    return {"weights": use.weights, "context": use.kv, "compute": use.compute}


class MemoryBars(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self._rows, self._legend = BarRows(), Legend(_MEMORY)
        self.setLayout(column(self._rows, self._legend, spacing=6))

    def display(self, estimate: Estimate) -> None:
        buffers, ram = estimate.fit.buffers, estimate.machine.ram
        words = "\n".join(wording.memory_lines(estimate))
        held = estimate.neighbours.held
        places = [
            (
                card.label,
                buffers.devices.get(card.name, Usage()),
                card.total,
                {
                    "driver": card.overhead + card.reserve,
                    "models": 0 if card.remote else held.get(card.name, 0),
                    "others": card.others or 0,
                },
            )
            for card in estimate.fit.cards
        ]
        in_use = {"models": held.get(RAM, 0), "others": ram.total_bytes - ram.available_bytes}
        places.append(("RAM", buffers.ram, ram.total_bytes, in_use))
        self._rows.display(
            [
                (
                    name,
                    _parts(use) | taken,
                    total or 0,
                    f"{size_text(use.total)} of {size_text(total)}",
                    words,
                )
                for name, use, total, taken in places
            ]
        )
        sizes = _parts(buffers.whole)
        self._legend.display(
            {
                name: (f"{label} {size_text(sizes[name])}" if name in sizes else label, hint)
                for name, (label, hint) in _MEMORY.items()
                if (name != "driver" or estimate.fit.cards) and (name != "models" or held)
            }
        )
