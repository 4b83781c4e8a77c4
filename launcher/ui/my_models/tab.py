"""The list of models on this machine."""

from functools import partial
from typing import TYPE_CHECKING

from PySide6.QtCore import QEvent, QObject, Qt, QTimer, Signal
from PySide6.QtGui import QHideEvent, QKeyEvent, QShowEvent
from PySide6.QtWidgets import QFileDialog, QWidget

from launcher.app import Preheat
from launcher.common.units import counted
from launcher.models.model import Model, search_words
from launcher.residency.status import Status
from launcher.storage.settings import Settings
from launcher.ui.background import Background
from launcher.ui.my_models.actions import ModelActions
from launcher.ui.my_models.rows import ModelRows, marked
from launcher.ui.parts.crowd import on_change_of_crowd
from launcher.ui.parts.mover import Mover
from launcher.ui.parts.what_if import WhatIfBar
from launcher.ui.widgets.basics import Label, button, column, field, quiet_button, row
from launcher.ui.widgets.callout import Callout
from launcher.ui.widgets.table import Row, Table

if TYPE_CHECKING:
    from launcher.app.tasks.model_files import Holdings

_RESCAN_MILLISECONDS = 4000
_SHOWN_NOTICES = 3
_COLUMNS = {"Model": None, "Size": "888.8 GiB", "Cold load": "8 min 88 s ", "Fit": "Too large   "}


def _shares_the_load(model: Model, status: Status) -> bool:
    """Tags on one file do, unless their adapters differ."""
    target = status.resident.target if status.resident else status.target
    return not model.needs_another_file and (not target or target.model.adapters == model.adapters)


class MyModels(QWidget):
    search_wanted = Signal(str)  # in Get models

    def __init__(
        self, app: Preheat, background: Background, mover: Mover, what_if: WhatIfBar
    ) -> None:
        super().__init__()
        self._app = app
        self._background = background
        self._what_if = what_if
        self._forecasts = ModelRows(app, what_if.value)
        self._rows: list[Row] = self._forecasts.rows(app.library.listing.models)
        self.filter = field("Filter models", "Filter by name, quantization, source, fit…")
        self.filter.textChanged.connect(self._display)
        self.table = Table("My models", _COLUMNS, sortable=True, expendable=(1, 2, 3))
        self.filter.installEventFilter(self)
        self._actions = ModelActions(app, background, mover, self.table)
        self._drives = ""
        self.table.picked.connect(lambda key: app.settings.update(chosen=key))
        self._notices, self._refusal = Callout(), Callout()
        self._refused: Model | None = None
        self._summary = Label(muted=True, wrap=True)
        add = button(
            "Add folder…",
            self._ask_for_folder,
            hint="You can also drop folders or GGUF files on the window.",
        )
        self._details = quiet_button(
            "Details…", self._actions.show_details, "A right click has more."
        )
        foot = row(self._summary, self._details, grow=self._summary)
        top = row(self.filter, add)
        self.setLayout(column(top, self.table, self._refusal, self._notices, foot, grow=self.table))
        self._timer = QTimer(self, interval=_RESCAN_MILLISECONDS)
        self._timer.timeout.connect(self._poll)
        background.relay(app.library.changed, self.refresh)
        background.relay(app.telemetry.learned, self.refresh)
        on_change_of_crowd(app, background, self._crowd_changed)
        background.relay(app.settings.changed, self._settings_changed)
        what_if.changed.connect(self._what_if_changed)
        self._display()

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        """In the filter box, Down and Enter choose the first match, and Esc clears the box."""
        if not (isinstance(event, QKeyEvent) and event.type() == QEvent.Type.KeyPress):
            return False
        if event.key() == Qt.Key.Key_Escape and self.filter.text():
            self.filter.clear()
            return True
        if (
            event.key() in (Qt.Key.Key_Down, Qt.Key.Key_Return, Qt.Key.Key_Enter)
            and self.table.rows
        ):
            self.table.setCurrentIndex(self.table.model().index(0, 0))
            self.table.setFocus()
            return True
        return False

    def showEvent(self, event: QShowEvent) -> None:
        self._timer.start()
        if self._app.library.scanned:  # the first scan waits for the first paint
            self.rescan()
            self.refresh()

    def hideEvent(self, event: QHideEvent) -> None:
        self._timer.stop()
        self._background.run("rows", lambda: None)  # ends any dry runs for rows that nobody sees

    def _poll(self) -> None:
        if not (self._background.is_busy("scan") or self._app.residents.snapshot.is_working):
            self._background.run("scan", self._app.library.current)

    def rescan(self) -> None:
        self._background.run("scan", self._app.library.rescan)

    def refresh(self, *_: object) -> None:
        if self.isVisible():
            self._background.run("drives", self._read_drives, self._show_drives)
            forecasts = self._forecasts
            publish = self._background.on_gui(partial(self._receive, forecasts))
            superseded = partial(self._background.superseded, "rows")
            self._background.run("rows", lambda: forecasts.forecast(publish, superseded))

    def _what_if_changed(self) -> None:
        self._forecasts = ModelRows(self._app, self._what_if.value)
        self.refresh()

    def _crowd_changed(self) -> None:
        if self.isVisible():
            self._display()
        if not self._app.residents.snapshot.is_working:  # a load is followed by a refresh anyway
            self.refresh()

    def _settings_changed(self, before: Settings, after: Settings) -> None:
        if (before.folders, before.download_folder) != (after.folders, after.download_folder):
            self.rescan()
        if before.differs_in_forecasts(after):
            self.refresh()
        if before.chosen != after.chosen:
            self._display()

    def _ask_for_folder(self) -> None:
        if folder := QFileDialog.getExistingDirectory(self, "Add a folder of models"):
            self._background.run("add-folder", lambda: self._app.library.add_folder(folder))

    def _read_drives(self) -> "list[Holdings]":
        """The service is slow to import, so even that is left to the background."""
        return self._app.model_files.by_drive()

    def _show_drives(self, drives: "list[Holdings]") -> None:
        self._drives = "".join(f" · {drive.sentence}" for drive in drives)
        self._display()

    def _receive(self, source: ModelRows, rows: list[Row]) -> None:
        if source is self._forecasts:  # or else they are for a PC that is no longer on show
            self._rows = rows
            self._display()

    def _offer_search(self, model: Model | None) -> None:
        if model == self._refused:
            return
        self._refused = model
        if model:
            search = partial(self.search_wanted.emit, search_words(model.name))
            offer = [("Find a file that works", search)]
            self._refusal.display(f"{model.name} works only in Ollama.", "warn", offer)
        else:
            self._refusal.display("")

    def _display(self) -> None:
        words, library = self.filter.text().casefold().split(), self._app.library

        def matches(entry: Row) -> bool:
            text = f"{entry.cells[0].text} {entry.cells[0].below} {entry.cells[-1].text}".casefold()
            return all(word in text for word in words)

        present = self._app.residents.snapshot.present
        warm = {
            model.key: status
            for model in library.listing.models
            if (status := present.get(model.path)) and _shares_the_load(model, status)
        }
        rows = [marked(r, warm[r.key]) if r.key in warm else r for r in self._rows]
        shown = list(filter(matches, rows)) if words else rows
        chosen = self._app.selection.chosen
        self.table.display(shown, chosen.key if chosen else None)
        self._offer_search(chosen if chosen and chosen.needs_another_file else None)
        notices = list(library.listing.notices[:_SHOWN_NOTICES])
        if more := len(library.listing.notices) - len(notices):
            notices.append(f"…and {more} more. “preheat list” shows them all.")
        self._notices.display("\n".join(notices))
        if not self._rows and library.scanned:
            summary = "No models yet. Add a folder, or drop one here."
        elif not self._rows:
            summary = "Looking for models…"
        elif words:
            advice = "" if shown else ". Try fewer words."
            summary = f"{len(shown):,} of {counted(len(self._rows), 'model')}{advice}"
        else:
            summary = counted(len(shown), "model") + self._drives
        self._summary.setText(summary)
        self._details.setEnabled(self.table.selected is not None)
