"""What can be done with the chosen row: its context menu, and the keys for it."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from PySide6.QtCore import QFile, Qt, QUrl
from PySide6.QtGui import QAction, QDesktopServices, QKeySequence
from PySide6.QtWidgets import QApplication, QFileDialog, QWidget

from launcher.app import Preheat
from launcher.common.units import counted, size_text
from launcher.models.model import Model
from launcher.ui.background import Background
from launcher.ui.parts.mover import Mover
from launcher.ui.widgets.basics import confirm
from launcher.ui.widgets.table import Table

_SHOWN_FILES = 4


class ModelActions:
    def __init__(self, app: Preheat, background: Background, mover: Mover, table: Table) -> None:
        self._app = app
        self._background = background
        self._mover = mover
        self._table = table
        entries: tuple[tuple[str, str, Callable[[Model], object]] | None, ...] = (
            ("Details…", "Ctrl+I", self._details),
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
        table.setContextMenuPolicy(Qt.ContextMenuPolicy.ActionsContextMenu)
        table.doubleClicked.connect(self.show_details)

    @property
    def _window(self) -> QWidget:
        return self._table.window()

    def show_details(self, *_: object) -> None:
        self._apply(self._details)

    def _apply(self, act: Callable[[Model], object], *_: object) -> None:
        if model := self._app.library.at(self._table.selected):
            act(model)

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
            )

        background.run("own-files", lambda: app.model_files.own_files(model), ask)
