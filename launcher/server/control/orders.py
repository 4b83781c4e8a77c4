"""Carries out a terminal's orders. Each blocks until it is done."""

import os
from collections.abc import Callable
from typing import Any

from launcher.app import Preheat
from launcher.common.errors import PreheatError
from launcher.models.model import Model
from launcher.server.control.protocol import Order
from launcher.server.control.report import model_report, status_report
from launcher.waits.reasons import Reason, Why

CLIENT = "the command line"
_HINT = "“preheat list” shows the names"


class Orders:
    def __init__(self, app: Preheat, show: Callable[[str], None] | None) -> None:
        """`show` brings the window forward, if there is one, and opens the model that it names."""
        self._app = app
        self._show = show

    def carry_out(self, order: Order) -> Any:
        residents = self._app.residents
        if order.verb == "status":
            return status_report(residents)
        if order.verb == "holdings":
            return residents.holdings
        if order.verb == "show":
            if not self._show:
                raise PreheatError("This Preheat has no window.", "not-running")
            return self._show(order.model or "")
        if order.verb == "aside":
            if order.program:
                self._app.aside.hold(*order.program)
            return None
        self._app.profile_watch.catch_up()
        if order.verb in ("load", "keep"):
            self._app.settings.require_readable()
            return self._load(self._usable(order.model or ""), keep=order.verb == "keep")
        model = None if order.model is None else self._known(order.model)
        before = [
            model_report(residents, status)
            for path, status in residents.snapshot.present.items()
            if model is None or path == model.path
        ]
        if order.verb == "unkeep":
            residents.unkeep(model)
        else:
            residents.unload(model, Reason(Why.TERMINAL_UNLOADED))
            residents.await_unloads()
        if any(report["keep_warm"] for report in before):
            self._save("Keep warm is off")
        return before

    def _save(self, outcome: str) -> None:
        try:
            self._app.settings.flush()
        except PreheatError as error:
            message = f"{outcome}, but that is not saved. {error.message}"
            raise PreheatError(message, error.code) from error

    def _usable(self, text: str) -> Model:
        if not os.path.isabs(text):
            return self._app.selection.require(text, _HINT)
        self._app.library.resolve(text)
        self._app.library.rescan()  # so that clients and the window find it too
        return self._app.library.resolve(text)

    def _known(self, text: str) -> Model:
        """A model can be unloaded even if its file is gone."""
        targets = [s.target for s in self._app.residents.snapshot.present.values() if s.target]
        wanted = text.casefold()
        present = (t.model for t in targets if text == t.path or wanted == t.model.name.casefold())
        return next(present, None) or self._app.selection.named(text) or self._usable(text)

    def _load(self, model: Model, *, keep: bool) -> dict[str, Any]:
        residents = self._app.residents
        before = residents.snapshot.holdings
        if keep:
            residents.keep(model)
        residents.submit(model, None, CLIENT).wait()
        if keep:
            self._save(f"{model.name} is kept warm")
        snapshot = residents.snapshot
        unloaded = [h for h in before if h.path != model.path and not snapshot.of(h.path).resident]
        return {
            **model_report(residents, snapshot.of(model.path)),
            "unloaded": [holding.name for holding in unloaded],
            "returning": [h.name for h in unloaded if snapshot.of(h.path).kept and not keep],
        }
