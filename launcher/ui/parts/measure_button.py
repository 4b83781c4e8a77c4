"""The button that measures this machine."""

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QPushButton

from launcher.app import Preheat
from launcher.common.errors import PreheatError
from launcher.ui.background import Background
from launcher.ui.widgets.basics import tip

_LABEL = "Measure this machine"
PURPOSE = (
    "Measures the drives, the loads, the card and the CPU. "
    "It takes about a minute, and sharpens every forecast."
)


class MeasureButton(QPushButton):
    progressed = Signal(str)
    finished = Signal()

    def __init__(self, app: Preheat, background: Background) -> None:
        super().__init__(_LABEL)
        self._app = app
        self._background = background
        self.setToolTip(tip(PURPOSE))
        self.clicked.connect(self._start)

    def _start(self) -> None:
        if self._background.is_busy("measure"):
            self._background.said.emit("This machine is being measured already.")
            return
        self.setEnabled(False)
        self.setText("Measuring…")
        report = self._background.on_gui(self.progressed.emit)
        self._background.run(
            "measure", lambda: self._app.measurement.run(report).refusal, self._finish, self._finish
        )

    def _finish(self, error: PreheatError | None) -> None:
        self.setEnabled(True)
        self.setText(_LABEL)
        self.finished.emit()
        if error:
            self._background.failed.emit(error.message)
