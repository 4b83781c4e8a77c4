"""Forecasts every row of My models, off the GUI thread."""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from launcher.app import Preheat
from launcher.common.turns import give_way
from launcher.common.units import UNKNOWN, parameters_text, size_text
from launcher.forecast.machine import Machine
from launcher.models.model import Model
from launcher.ui.cells import fit_cell, load_cell, problem_cell
from launcher.ui.widgets.table import Cell, Row

_PUBLISH_EVERY_SECONDS = 0.5
_CHECKING = Cell("Checking", badge="muted", hint="The engine is sizing this model.")


class Outlook(NamedTuple):
    drive: str
    phases: dict[str, float]
    fit: Cell


def _row(model: Model, outlook: Outlook | None, longest: float) -> Row:
    facts = model.facts
    about = [parameters_text(facts.parameters), facts.quantization or UNKNOWN, model.source]
    about += [
        *(["embeddings"] if facts.kind == "embedding" else []),
        *([outlook.drive] if outlook else []),
    ]
    below = model.problem or " · ".join(about)
    name = Cell(
        model.name,
        below,
        hint=f"{model.name}\n{below}\n{model.path}",
        order=model.name.casefold(),
        strong=True,
    )
    size = Cell(size_text(model.size_bytes), order=model.size_bytes)
    if model.problem:
        return Row(model.path, (name, size, Cell(), problem_cell(model.problem)))
    if not outlook:
        return Row(model.path, (name, size, Cell("…"), _CHECKING))
    return Row(model.path, (name, size, load_cell(outlook.phases, longest), outlook.fit))


class ModelRows:
    def __init__(self, app: Preheat) -> None:
        self._app = app
        self._outlooks: dict[str, Outlook] = {}  # by the model's identity

    def rows(self, models: Sequence[Model]) -> list[Row]:
        outlooks = [self._outlooks.get(model.identity) for model in models]
        longest = max(
            (sum(outlook.phases.values()) for outlook in outlooks if outlook), default=1.0
        )
        rows = []
        for model, outlook in zip(models, outlooks, strict=True):
            give_way()
            rows.append(_row(model, outlook, longest))
        return rows

    def _forecast(self, model: Model, machine: Machine, ask: bool) -> bool:
        """Whether the engine has had its say."""
        give_way()
        tuning = self._app.tuning_of(model)
        basis = self._app.planner.basis(model, tuning, machine=machine, ask=ask, detailed=False)
        estimate = basis.estimate(tuning)
        settled = not estimate.rough or basis.obstacle is not None
        self._outlooks[model.identity] = Outlook(
            estimate.drive.label, estimate.load.phases, fit_cell(estimate) if settled else _CHECKING
        )
        return settled

    def forecast(
        self, publish: Callable[[list[Row]], None], superseded: Callable[[], bool]
    ) -> None:
        """First from what is remembered, then with a dry run for each model that needs one."""
        app, models = self._app, self._app.library.listing.models
        publish(self.rows(models))
        machine, published = app.planner.machine(), time.monotonic()
        waiting = [model for model in models if not model.problem]
        for ask in (False, True):
            unsettled = []
            for model in waiting:
                # A dry run would take the CPU from a request that is being timed.
                while (
                    ask and (app.status.busy or app.status.stage == "loading") and not superseded()
                ):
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
