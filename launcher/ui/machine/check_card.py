"""Runs the check of the card, and shows what it measured."""

import json

import msgspec
from PySide6.QtWidgets import QApplication, QGridLayout, QWidget

from launcher.app import Preheat
from launcher.common.errors import PreheatError
from launcher.forecast.machine.checks import Check
from launcher.forecast.time.check_report import Line
from launcher.ui.background import Background
from launcher.ui.widgets.basics import Label, button, card, clear, column, row

_INVITATION = (
    "Measures the memory that the driver takes, and how fast the card and the CPU are. "
    "It takes about a minute, and sharpens every forecast."
)


class CheckCard(QWidget):
    def __init__(self, app: Preheat, background: Background) -> None:
        super().__init__()
        self._app = app
        self._background = background
        self._checks: tuple[Check, ...] = ()
        self._tables: dict[str, list[Line]] = {}
        self._state = Label(_INVITATION, muted=True, wrap=True)
        self._grid = QGridLayout()
        self._grid.setHorizontalSpacing(16)
        self._grid.setVerticalSpacing(4)
        self._grid.setColumnStretch(1, 3)
        self._grid.setColumnStretch(2, 2)
        self._start = button("Check this machine", self._run)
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
            heads = (
                Label(text, scale=1.0, wrap=True)
                for text in (device, "Measured", "Forecast without it")
            )
            rows.append(tuple(heads))
            rows += [
                (
                    Label(what, muted=True),
                    Label(measured, wrap=True),
                    Label(forecast, muted=True, wrap=True),
                )
                for what, measured, forecast in lines
            ]
        for number, labels in enumerate(rows):
            for place, label in enumerate(labels):
                self._grid.addWidget(label, number, place)
        self._copy.setVisible(bool(tables))
        if self._start.isEnabled():
            self._rest()

    def _rest(self) -> None:
        self._start.setEnabled(True)
        self._state.setText("Forecasts use these figures." if self._tables else _INVITATION)

    def _run(self) -> None:
        show = self._background.on_gui(self._state.setText)

        def work() -> tuple[tuple[Check, ...], dict[str, list[Line]]]:
            checks = self._app.checker.run(lambda words: show(f"{words}…"))
            return tuple(checks), self._app.doctor.check_tables()

        def done(found: tuple[tuple[Check, ...], dict[str, list[Line]]]) -> None:
            self.display(*found)
            self._rest()

        def failed(error: PreheatError) -> None:
            self._rest()
            self._background.failed.emit(error.message)

        self._start.setEnabled(False)
        self._background.run("check", work, done, failed)

    def _copy_record(self) -> None:
        QApplication.clipboard().setText(json.dumps(msgspec.to_builtins(self._checks), indent=2))
        self._background.said.emit("Record copied.")
