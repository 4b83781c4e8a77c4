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
        cases = [("Cold", load.phases, "The file is read from its drive, as after a restart.")]
        if not load.always_cold:
            meaning = "The file is still in RAM from an earlier load."
            cases.append(("Cached", load.cached_phases, meaning))
        rows = []
        for name, phases, meaning in cases:
            figure = about_text(sum(phases.values()))
            hint = f"{meaning}\n{phases_text(phases)}"
            rows.append((name, phases, load.cold_seconds, figure, hint))
        self._rows.display(rows)
        legend = {}
        for phase, seconds in load.phases.items():
            if seconds:
                words, basis = f"{PHASE_LABELS[phase]} {about_text(seconds)}", load.basis[phase]
                hint = f"{PHASE_MEANINGS[phase]}.\n{basis[0].upper()}{basis[1:]}."
                legend[phase] = (words, hint)
        self._legend.display(legend)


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
        rows = []

        def add(name: str, use: Usage, total: int | None, taken: dict[str, float]) -> None:
            figure = f"{size_text(use.total)} of {size_text(total)}"
            rows.append((name, _parts(use) | taken, total or 0.0, figure, words))

        for card in estimate.fit.cards:
            taken: dict[str, float] = {
                "driver": card.overhead + card.reserve,
                "models": 0 if card.remote else held.get(card.name, 0),
                "others": card.others or 0,
            }
            add(card.label, buffers.devices.get(card.name, Usage()), card.total, taken)
        taken = {"models": held.get(RAM, 0), "others": ram.total_bytes - ram.available_bytes}
        add("RAM", buffers.ram, ram.total_bytes, taken)
        self._rows.display(rows)
        sizes = _parts(buffers.whole)
        self._legend.display(
            {
                name: (f"{label} {size_text(sizes[name])}" if name in sizes else label, hint)
                for name, (label, hint) in _MEMORY.items()
                if (name != "driver" or estimate.fit.cards) and (name != "models" or held)
            }
        )
