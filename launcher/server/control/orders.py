"""Carries out a terminal's orders. Each blocks until it is done."""

import os
from typing import Any

from launcher.app.residents import Residents
from launcher.app.selection import Selection
from launcher.app.watches.aside import AsideWatch
from launcher.common.errors import PreheatError
from launcher.library.library import Library
from launcher.models.model import Model
from launcher.server.control.protocol import Order
from launcher.server.control.report import model_report, status_report
from launcher.storage.settings import SettingsFile

CLIENT = "the command line"
_HINT = "“preheat list” shows the names"


class Orders:
    def __init__(
        self,
        settings: SettingsFile,
        library: Library,
        selection: Selection,
        residents: Residents,
        aside: AsideWatch,
    ) -> None:
        self._settings = settings
        self._library = library
        self._selection = selection
        self._residents = residents
        self._aside = aside

    def carry_out(self, order: Order) -> Any:
        residents = self._residents
        if order.verb == "status":
            return status_report(residents)
        if order.verb == "holdings":
            return residents.holdings
        if order.verb == "aside":
            if order.program:
                self._aside.hold(*order.program)
            return None
        self._settings.reload()
        if order.verb in ("load", "keep"):
            self._settings.require_readable()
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
            residents.unload(model, "you unloaded it from the command line")
            residents.await_unloads()
        if any(report["keep_warm"] for report in before):
            self._save("Keep warm is off")
        return before

    def _save(self, outcome: str) -> None:
        try:
            self._settings.flush()
        except PreheatError as error:
            message = f"{outcome}, but that is not saved. {error.message}"
            raise PreheatError(message, error.code) from error

    def _usable(self, text: str) -> Model:
        if not os.path.isabs(text):
            return self._selection.require(text, _HINT)
        self._library.resolve(text)
        self._library.rescan()  # so that clients and the window find it too
        return self._library.resolve(text)

    def _known(self, text: str) -> Model:
        """A model can be unloaded even if its file is gone."""
        targets = [s.target for s in self._residents.snapshot.present.values() if s.target]
        wanted = text.casefold()
        present = (t.model for t in targets if text == t.path or wanted == t.model.name.casefold())
        return next(present, None) or self._selection.named(text) or self._usable(text)

    def _load(self, model: Model, *, keep: bool) -> dict[str, Any]:
        residents = self._residents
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
