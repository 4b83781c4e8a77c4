"""The earlier chats, Delete, and the switch that keeps none."""

import time
from functools import partial

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QKeySequence, QShortcut
from PySide6.QtWidgets import QListWidget, QListWidgetItem, QWidget

from launcher.app import Preheat
from launcher.common.units import counted
from launcher.storage.chats import Head
from launcher.ui.background import Background
from launcher.ui.widgets.basics import button, column, confirm, row, tip
from launcher.ui.widgets.switch import Switch

_WIDTH = 210


class ChatList(QWidget):
    picked = Signal(object)  # a `Head`, here and in `deleted`
    deleted = Signal(object)

    def __init__(self, app: Preheat, background: Background) -> None:
        super().__init__()
        self._app = app
        self._background = background
        self._heads: list[Head] = []
        self._current = ""
        self.list = QListWidget()
        self.list.setAccessibleName("Earlier chats")
        self.list.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.list.currentRowChanged.connect(self._moved)
        self._delete = button("Delete", self._ask_to_delete)
        key = QShortcut(QKeySequence.StandardKey.Delete, self.list, self._ask_to_delete)
        key.setContext(Qt.ShortcutContext.WidgetShortcut)
        self._keep = Switch(
            "Keep chats", self._switch, "On this computer, where only your account can open them."
        )
        self._keep.setChecked(app.settings.now.keep_chats)
        self.setLayout(column(self.list, row(self._keep, None, self._delete, spacing=0)))
        self.setFixedWidth(max(_WIDTH, self.minimumSizeHint().width()))
        background.relay(app.chats.changed, self._refresh)
        background.relay(
            app.settings.reloaded, lambda _, now: self._keep.setChecked(now.keep_chats)
        )
        self._refresh()

    def _refresh(self) -> None:
        self._background.run("chats", self._app.chats.heads, self._display)

    def _display(self, heads: list[Head]) -> None:
        self._heads = heads
        self.list.blockSignals(True)
        self.list.clear()
        for head in heads:
            item = QListWidgetItem(head.title, self.list)
            when = time.strftime("%Y-%m-%d %H:%M", time.localtime(head.at))
            item.setToolTip(tip(f"{head.title}\n{when}"))
        self.list.blockSignals(False)
        self.mark(self._current)

    def mark(self, current: str) -> None:
        self._current = current
        place = next((n for n, head in enumerate(self._heads) if head.id == current), -1)
        self.list.setCurrentRow(place)
        self._delete.setEnabled(place >= 0)

    def _moved(self, place: int) -> None:
        if place >= 0 and self._heads[place].id != self._current:
            self.picked.emit(self._heads[place])

    def _ask_to_delete(self) -> None:
        if (place := self.list.currentRow()) >= 0:
            head = self._heads[place]
            delete = partial(self.deleted.emit, head)
            confirm(self, "Delete this chat?", head.title, "Delete chat", delete)

    def _switch(self, on: bool) -> None:
        def change() -> None:
            self._app.settings.update(keep_chats=on)
            self._keep.setChecked(on)

        if on or not self._heads:
            change()
        else:
            self._keep.setChecked(True)
            detail = f"This deletes the {counted(len(self._heads), 'chat')} in the list."
            confirm(self, "Keep no chats?", detail, "Delete them", change)
