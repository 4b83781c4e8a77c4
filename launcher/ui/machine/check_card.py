"""Shows what was measured of each card and of the CPU."""

import json

import msgspec
from PySide6.QtWidgets import QApplication, QGridLayout, QWidget

from launcher.app import Preheat
from launcher.forecast.machine.checks import Check
from launcher.forecast.time.check_report import Line
from launcher.ui.background import Background
from launcher.ui.parts.measure_button import PURPOSE, MeasureButton
from launcher.ui.widgets.basics import Label, button, card, clear, column, row


class CheckCard(QWidget):
    def __init__(self, app: Preheat, background: Background) -> None:
        super().__init__()
        self._background = background
        self._checks: tuple[Check, ...] = ()
        self._tables: dict[str, list[Line]] = {}
        self._state = Label(PURPOSE, muted=True, wrap=True)
        self._grid = QGridLayout()
        self._grid.setHorizontalSpacing(16)
        self._grid.setVerticalSpacing(4)
        self._grid.setColumnStretch(1, 3)
        self._grid.setColumnStretch(2, 2)
        self._start = MeasureButton(app, background)
        self._start.progressed.connect(lambda words: self._state.setText(f"{words}…"))
        self._start.finished.connect(self._rest)
        self._copy = button(
            "Copy record", self._copy_record, hint="The figures, without any name or path."
        )
        self._copy.hide()
        buttons = row(self._start, self._copy, self._state, grow=self._state)
        self.setLayout(column(card(Label("Check", scale=1.1), self._grid, buttons)))

    def display(self, checks: tuple[Check, ...], tables: dict[str, list[Line]]) -> None:
        self._checks = checks
        if tables == self._tables:
            return
        self._tables = tables
        clear(self._grid)
        rows = []
        for device, lines in tables.items():
            heads = (device, "Measured", "Forecast without it")
            rows.append([Label(head, scale=1.0, wrap=True) for head in heads])
            for what, measured, forecast in lines:
                without = Label(forecast, muted=True, wrap=True)
                rows.append([Label(what, muted=True), Label(measured, wrap=True), without])
        for number, labels in enumerate(rows):
            for place, label in enumerate(labels):
                self._grid.addWidget(label, number, place)
        self._copy.setVisible(bool(tables))
        if self._start.isEnabled():
            self._rest()

    def _rest(self) -> None:
        self._state.setText("Forecasts use these figures." if self._tables else PURPOSE)

    def _copy_record(self) -> None:
        QApplication.clipboard().setText(json.dumps(msgspec.to_builtins(self._checks), indent=2))
        self._background.said.emit("Record copied.")
