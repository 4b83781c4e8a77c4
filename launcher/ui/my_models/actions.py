"""What can be done with the chosen row: its context menu, and the keys for it."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from PySide6.QtCore import QFile, QPoint, Qt, QUrl
from PySide6.QtGui import QAction, QDesktopServices, QKeySequence
from PySide6.QtWidgets import QApplication, QFileDialog, QInputDialog, QMenu, QWidget

from launcher.app import Preheat
from launcher.common.errors import PreheatError
from launcher.common.units import counted, size_text
from launcher.models.model import Model
from launcher.ui import CLIENT
from launcher.ui.background import Background
from launcher.ui.parts.mover import Mover
from launcher.ui.widgets.basics import confirm
from launcher.ui.widgets.table import Table
from launcher.waits.reasons import Reason, Why

_SHOWN_FILES = 4


class ModelActions:
    def __init__(self, app: Preheat, background: Background, mover: Mover, table: Table) -> None:
        self._app = app
        self._background = background
        self._mover = mover
        self._table = table
        entries: tuple[tuple[str, str, Callable[[Model], object]] | None, ...] = (
            ("Load", "", self._load),
            ("Keep warm", "", self._keep),
            None,
            ("Details…", "Ctrl+I", self._details),
            ("Model settings…", "", self._settings),
            ("Rename…", "Shift+F2", self._rename),
            ("Alias…", "F2", partial(self._details, for_alias=True)),
            None,
            ("Copy name", "Ctrl+C", lambda model: self._copy(model.name)),
            ("Copy path", "Ctrl+Shift+C", lambda model: self._copy(model.path)),
            ("Show in folder", "Ctrl+E", self._show),
            None,
            ("Move to…", "Ctrl+M", self._move),
            ("Delete…", "Del", self._delete),
        )
        for entry in entries:
            table.addAction(action := QAction(table))
            action.setSeparator(entry is None)
            if entry:
                action.setText(entry[0])
                action.setShortcut(QKeySequence(entry[1]))
                action.setShortcutContext(Qt.ShortcutContext.WidgetShortcut)
                action.setShortcutVisibleInContextMenu(True)
                action.triggered.connect(partial(self._apply, entry[2]))
        self._load_action, self._keep_action = table.actions()[:2]
        self._keep_action.setCheckable(True)
        table.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
        table.customContextMenuRequested.connect(self._show_menu)
        table.doubleClicked.connect(self.show_details)

    @property
    def _window(self) -> QWidget:
        return self._table.window()

    def show_details(self, *_: object) -> None:
        self._apply(self._details)

    def _apply(self, act: Callable[[Model], object], *_: object) -> None:
        if model := self._app.library.at(self._table.selected):
            act(model)

    def _show_menu(self, place: QPoint) -> None:
        if not (model := self._app.library.at(self._table.selected)):
            return
        is_cold = self._app.residents.snapshot.of(model.path).stage == "cold"
        self._load_action.setText("Load" if is_cold else "Unload")
        self._load_action.setEnabled(not (is_cold and model.problem))
        self._keep_action.setChecked(self._is_kept(model))
        self._keep_action.setEnabled(self._is_kept(model) or not model.problem)
        menu = QMenu(self._table)
        menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        menu.addActions(self._table.actions())
        menu.popup(self._table.viewport().mapToGlobal(place))

    def _is_kept(self, model: Model) -> bool:
        return any(target.model.key == model.key for target in self._app.residents.snapshot.kept)

    def _load(self, model: Model) -> None:
        if self._load_action.text() == "Load":
            self._app.residents.submit(model, None, CLIENT)
        else:
            self._app.residents.unload(model, Reason(Why.USER_UNLOADED))

    def _keep(self, model: Model) -> None:
        residents = self._app.residents
        (residents.keep if self._keep_action.isChecked() else residents.unkeep)(model)

    def _settings(self, model: Model) -> None:
        from launcher.ui.dialogs.defaults import DefaultsDialog  # start-up does without

        DefaultsDialog(self._app, self._background, model, self._window).open()

    def _rename(self, model: Model) -> None:
        def rename(name: str) -> None:
            if name != model.name:
                self._background.run(
                    "rename",
                    lambda: self._app.selection.rename(model, name),
                    lambda _: self._background.said.emit(f"Renamed. “{model.name}” still works."),
                )

        dialog = QInputDialog(self._window)
        dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        dialog.setWindowTitle("Rename")
        dialog.setLabelText("New name. The old one stays as an alias, so apps go on working.")
        dialog.setTextValue(model.name)
        dialog.setOkButtonText("Rename")
        dialog.textValueSelected.connect(rename)
        dialog.open()

    def _details(self, model: Model, *, for_alias: bool = False) -> None:
        from launcher.ui.dialogs.details import DetailsDialog  # start-up does without

        dialog = DetailsDialog(self._app, self._background, model, self._window)
        if for_alias:  # first, or Enter would press the button that had the focus at the start
            dialog.alias.setFocus()
        dialog.open()

    def _copy(self, text: str) -> None:
        QApplication.clipboard().setText(text)
        self._background.said.emit(f"Copied {text}")

    def _show(self, model: Model) -> None:
        folder = os.path.dirname(model.path)
        if not QDesktopServices.openUrl(QUrl.fromLocalFile(folder)):
            self._background.failed.emit(f"No file manager would open {folder}. Use Copy path.")

    def _move(self, model: Model) -> None:
        def ask(_: object) -> None:
            if folder := QFileDialog.getExistingDirectory(self._window, "Move the model to"):
                self._mover.take(model, Path(folder))

        self._background.run(
            "own-files", lambda: self._app.model_files.require_ours(model, "move"), ask
        )

    def _delete(self, model: Model) -> None:
        app, background = self._app, self._background

        def ask(files: dict[str, int]) -> None:
            lines = list(files)[:_SHOWN_FILES]
            if len(files) > _SHOWN_FILES:
                lines.append(f"…and {len(files) - _SHOWN_FILES} more")
            lines += ["", "Its saved prompts are deleted for good."]
            what = f"{counted(len(files), 'file')}, {size_text(sum(files.values()))}"
            question = f"Move {model.name} to the trash? It has {what}."
            confirm(self._window, question, "\n".join(lines), "Move to trash", delete)

        def delete() -> None:
            background.run(
                f"delete {model.key}",
                lambda: app.model_files.delete(model, lambda path: QFile(path).moveToTrash()),
                lambda _: background.said.emit(f"{model.name} is in the trash."),
                offer_erasing,
            )

        def offer_erasing(error: PreheatError) -> None:
            if error.code != "no-trash":
                background.failed.emit(error.message)
                return
            question = f"Delete {model.name} permanently? This cannot be undone."
            confirm(self._window, question, error.message, "Delete permanently", erase)

        def erase() -> None:
            background.run(
                f"delete {model.key}",
                lambda: app.model_files.delete_for_good(model),
                lambda _: background.said.emit(f"{model.name} is deleted."),
            )

        background.run("own-files", lambda: app.model_files.own_files(model), ask)
