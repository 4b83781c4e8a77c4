"""Forecasts every row of My models, off the GUI thread."""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from launcher.app import Preheat
from launcher.common.turns import give_way
from launcher.common.units import UNKNOWN, parameters_text, size_text
from launcher.forecast.estimating import estimate_of
from launcher.forecast.machine.machine import Machine
from launcher.forecast.machine.what_if import WhatIf
from launcher.models.model import Model
from launcher.residency.status import Stage, Status
from launcher.ui.parts.cells import fit_cell, load_cell, problem_cell
from launcher.ui.theme import Tone
from launcher.ui.widgets.table import Cell, Row

_PUBLISH_EVERY_SECONDS = 0.5
_CHECKING = Cell("Checking", badge="muted", hint="The engine is sizing this model.")
_MARKS: dict[Stage, tuple[str, Tone]] = {
    "ready": ("Warm", "good"),
    "loading": ("Loading", "accent"),
    "stopping": ("Unloading", "muted"),
    "cold": ("Cold", "warn"),
}


class Outlook(NamedTuple):
    drive: str
    phases: dict[str, float]
    fit: Cell
    abilities: Sequence[str]


def _row(model: Model, outlook: Outlook | None, longest: float) -> Row:
    facts = model.facts
    about = [parameters_text(facts.parameters), facts.quantization or UNKNOWN]
    about += [", ".join(outlook.abilities)] if outlook and outlook.abilities else []
    about += [model.source, *([outlook.drive] if outlook else [])]
    caveats = model.preset.caveats
    grave = [caveat.text for caveat in caveats if caveat.grave]
    about += [f"also {', '.join(model.aliases)}"] if model.aliases else []
    about += [caveat.text for caveat in caveats if not caveat.grave]
    below = model.problem or " · ".join([*grave, *about])
    name = Cell(
        model.name,
        below,
        hint=f"{model.name}\n{below}\n{model.path}",
        order=model.name.casefold(),
        strong=True,
        alarm=bool(grave),
    )
    size = Cell(size_text(model.size_bytes), order=model.size_bytes)
    if model.problem:
        return Row(model.key, (name, size, Cell(), problem_cell(model.problem)))
    if not outlook:
        return Row(model.key, (name, size, Cell("…"), _CHECKING))
    return Row(model.key, (name, size, load_cell(outlook.phases, longest), outlook.fit))


def marked(row: Row, status: Status) -> Row:
    """Returns the row of a model that is loaded or kept warm."""
    word, tone = _MARKS[status.stage]
    if status.kept and status.stage in ("ready", "cold"):
        word = "Kept warm" if status.resident else "Kept, not loaded"
    name = row.cells[0]
    name = name._replace(below=f"{word} · {name.below}", dot=tone)
    return row._replace(cells=(name, *row.cells[1:]))


class ModelRows:
    """Holds the rows for one PC: this one, or that of a what-if."""

    def __init__(self, app: Preheat, what_if: WhatIf) -> None:
        self._app = app
        self._what_if = what_if
        self._outlooks: dict[tuple[str, str], Outlook] = {}  # by the model's key and identity

    def rows(self, models: Sequence[Model]) -> list[Row]:
        outlooks = [self._outlooks.get((model.key, model.identity)) for model in models]
        loads = (sum(outlook.phases.values()) for outlook in outlooks if outlook)
        longest = max(loads, default=1.0)
        rows = []
        for model, outlook in zip(models, outlooks, strict=True):
            give_way()
            rows.append(_row(model, outlook, longest))
        return rows

    def _forecast(self, model: Model, machine: Machine, ask: bool) -> bool:
        """Forecasts one row, and says whether the engine has had its say."""
        give_way()
        tuning = self._app.selection.tuning_of(model)
        inputs = self._app.forecasts.inputs(
            model, tuning, self._what_if, machine=machine, ask=ask, detailed=False
        )
        estimate = estimate_of(inputs, tuning)
        settled = not estimate.rough or inputs.failure is not None
        abilities = self._app.abilities.of(model, ask=ask and not inputs.failure)
        self._outlooks[model.key, model.identity] = Outlook(
            estimate.drive.label,
            estimate.load.phases,
            fit_cell(estimate) if settled else _CHECKING,
            abilities or (),
        )
        return settled and (abilities is not None or inputs.failure is not None)

    def forecast(
        self, publish: Callable[[list[Row]], None], superseded: Callable[[], bool]
    ) -> None:
        """Forecasts from what is remembered, then with a dry run for each model that needs one."""
        app, models = self._app, self._app.library.listing.models
        publish(self.rows(models))
        machine, published = app.forecasts.machine(), time.monotonic()
        waiting = [model for model in models if not model.problem]
        for ask in (False, True):
            unsettled = []
            for model in waiting:
                # Only a first forecast is worth taking the CPU from a request that is being timed.
                can_wait = ask or (model.key, model.identity) in self._outlooks
                while can_wait and app.residents.snapshot.is_working and not superseded():
                    time.sleep(0.2)
                if superseded():
                    return
                if not self._forecast(model, machine, ask):
                    unsettled.append(model)
                if time.monotonic() - published > _PUBLISH_EVERY_SECONDS:
                    publish(self.rows(models))
                    published = time.monotonic()
            publish(self.rows(models))
            waiting = unsettled
