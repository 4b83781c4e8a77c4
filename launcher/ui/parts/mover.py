"""Moves one model at a time, and shows how far that has come."""

import threading
from pathlib import Path

from PySide6.QtCore import Signal

from launcher.app import Preheat
from launcher.common.errors import PreheatError
from launcher.models.model import Model
from launcher.ui.background import Background
from launcher.ui.widgets.callout import Callout


class Mover(Callout):
    changed = Signal()

    def __init__(self, app: Preheat, background: Background) -> None:
        super().__init__(floats=True)
        self._app = app
        self._background = background
        self.is_moving = False

    def take(self, model: Model, folder: Path) -> None:
        background, stop, shown = self._background, threading.Event(), ""
        if self.is_moving:
            background.failed.emit("Another model is being moved. Let that finish.")
            return
        show = background.on_gui(self.label.setText)

        def report(activity: str, done: int, total: int) -> None:
            nonlocal shown
            share = f", {done / total:.0%}" if total else ""
            words = f"Moving {model.name}: {activity}{share}"
            if background.closed:
                stop.set()
            elif words != shown:
                show(shown := words)

        self.is_moving = True
        self.display(f"Moving {model.name}…", "muted", [("Stop", stop.set)], beside=True)
        background.run(
            "move",
            lambda: self._app.model_files.move(model, folder, report, stop),
            self._end,
            self._end,
        )
        self.changed.emit()

    def _end(self, result: Model | PreheatError) -> None:
        self.is_moving = False
        self.display("")
        if isinstance(result, Model):
            self._background.said.emit(f"{result.name} is now in {Path(result.path).parent}.")
        elif result.code == "cancelled":
            self._background.said.emit(result.message)
        else:
            self._background.failed.emit(result.message)
        self.changed.emit()
