"""Installs and switches engine builds, one at a time, for every part of the window."""

from PySide6.QtCore import QObject, Signal

from launcher.app import Preheat
from launcher.common.errors import PreheatError
from launcher.common.units import size_text
from launcher.ui.background import Background


class EngineInstaller(QObject):
    changed = Signal()

    def __init__(self, app: Preheat, background: Background) -> None:
        super().__init__(background)
        self._app = app
        self._background = background
        self.activity = ""  # empty while it rests

    def _show(self, activity: str) -> None:
        self.activity = activity
        self.changed.emit()

    def take(self, name: str | None = None) -> None:
        """Installs a build, or without a name the best that works on this GPU."""
        show, last = self._background.on_gui(self._show), ""

        def report(activity: str, done: int, total: int) -> None:
            nonlocal last
            share = f" {done / total:.0%} of {size_text(total)}" if total else "…"
            if (words := activity.capitalize() + share) != last:
                show(last := words)

        def work() -> list[str]:
            engines = self._app.engines
            if name is None:
                return engines.install_best(report)
            if any(build.name == name and build.installed for build in engines.builds()):
                engines.use(name)
            else:
                engines.install(name, report)
            return []

        if not self.activity:
            self._show("Working…")
            self._background.run("engine", work, self._taken, self._failed)

    def _taken(self, faults: list[str]) -> None:
        self._show("")
        now = f"Preheat now uses the {self._app.engines.in_use} engine."
        self._background.said.emit(" ".join([now, *faults]))

    def _failed(self, error: PreheatError) -> None:
        self._show("")
        self._background.failed.emit(error.message)
