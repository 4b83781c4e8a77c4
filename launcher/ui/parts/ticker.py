"""A timer for the countdowns of running requests."""

from collections.abc import Callable

from PySide6.QtCore import QObject, QTimer

from launcher.app import Preheat
from launcher.residency.status import RunningRequest
from launcher.ui.background import Background

_TICK_MILLISECONDS = 500


class Ticker(QTimer):
    """Shows the running requests whenever they change, and twice a second while there are any."""

    def __init__(
        self,
        app: Preheat,
        background: Background,
        parent: QObject,
        show: Callable[[list[RunningRequest]], object],
    ) -> None:
        super().__init__(parent, singleShot=True, interval=_TICK_MILLISECONDS)
        self._app = app
        self._show = show
        self.timeout.connect(self.tick)
        background.relay(app.residents.changed, self.tick)

    def tick(self, *_: object) -> None:
        running = self._app.residents.running()
        self._show(running)
        if running:
            self.start()
