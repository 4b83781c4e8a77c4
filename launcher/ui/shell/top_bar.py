"""The top of the window: every loaded or kept model at a glance, and the memory that they hold."""

from PySide6.QtCore import QRectF, QSize, Qt, QTimer, Signal
from PySide6.QtGui import QHideEvent, QPainter, QPaintEvent, QPen, QResizeEvent, QShowEvent
from PySide6.QtWidgets import QAbstractButton, QFrame, QGridLayout, QSizePolicy, QWidget

from launcher.app import Preheat
from launcher.common.units import size_text
from launcher.models.model import Model, split_key
from launcher.residency.status import Resident
from launcher.ui.background import Background
from launcher.ui.shell.state_words import StateWords, describe_state
from launcher.ui.theme import colour
from launcher.ui.widgets.bars import StackedBar, paint_stack
from launcher.ui.widgets.basics import Label, button, column, panel, row, scaled, tip
from launcher.ui.widgets.table import paint_dot, paint_text

_TICK_MILLISECONDS = 500
_LONG_STATE = 22  # characters; beside a countdown there is no room for the size
_NARROWEST_CHIP, _WIDEST_CHIP = 170, 270  # four of the narrowest fit a laptop's window


def _memory(residents: list[Resident]) -> tuple[int, int | None, str]:
    """Returns what they hold, out of how much, and where: on the cards if any of them uses one."""
    cards = {
        card.name: card.total
        for one in residents
        for card in one.plan.machine.cards
        if card.name in one.buffers.devices
    }
    if cards:
        total = None if None in cards.values() else sum(filter(None, cards.values()))
        return sum(one.buffers.offloaded.total for one in residents), total, "GPU memory"
    total = residents[0].plan.machine.ram.total_bytes
    return sum(one.buffers.ram.total for one in residents), total, "RAM"


class _Chip(QAbstractButton):
    def __init__(self) -> None:
        super().__init__()
        self.setCursor(Qt.CursorShape.PointingHandCursor)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.setMaximumWidth(_WIDEST_CHIP)
        self.setAttribute(Qt.WidgetAttribute.WA_Hover)
        self.model: Model | None = None
        self._words = StateWords("", "muted", "")
        self._share = 0.0
        self._chosen = False

    def sizeHint(self) -> QSize:
        return QSize(_WIDEST_CHIP, 2 * self.fontMetrics().height() + 12)

    def display(
        self, model: Model, words: StateWords, resident: Resident | None, chosen: bool
    ) -> None:
        size, total, where = _memory([resident]) if resident else (0, None, "")
        self.model, self._share, self._chosen = model, size / total if total else 0.0, chosen
        state = words.state.replace(" · unloads in ", " for ")
        has_room = resident and len(state) < _LONG_STATE
        self._words = words._replace(state=f"{state} · {size_text(size)}" if has_room else state)
        share = f"\n{self._share:.0%} of the {where}" if self._share >= 0.005 else ""
        self.setAccessibleName(f"{model.name}: {self._words.state}")
        self.setToolTip(tip(f"{model.name}\n{words.detail}{share}"))
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        area, line = self.rect().adjusted(25, 3, -8, -7), self.fontMetrics().height()
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setPen(QPen(colour("accent" if self.hasFocus() else "border")))
            fill = "raised" if self.underMouse() else "card"
            painter.setBrush(colour("selected" if self._chosen else fill))
            painter.drawRoundedRect(QRectF(self.rect()).adjusted(0.5, 0.5, -0.5, -0.5), 7, 7)
            paint_dot(painter, 13, area.top() + line / 2, self._words.tone)
            painter.setFont(scaled(self.font(), bold=True))
            name = self.model.name if self.model else ""
            paint_text(painter, area.adjusted(0, 0, 0, line - area.height()), name, "text")
            painter.setFont(scaled(self.font(), 0.92))
            paint_text(painter, area.adjusted(0, line - 2, 0, 0), self._words.state, "muted")
            if self._share:
                gauge = QRectF(area.left(), self.height() - 7, area.width(), 3)
                paint_stack(painter, gauge, {"weights": self._share}, 1)


class _Chips(QWidget):
    """They wrap, so that all are in view however many there are."""

    picked = Signal(object)

    def __init__(self) -> None:
        super().__init__()
        self.chips: list[_Chip] = []
        self._shown = self._columns = 0
        self._empty = Label("No model is loaded.", muted=True)
        self._empty.setMinimumHeight(2 * self.fontMetrics().height() + 12)
        self._grid = QGridLayout()
        self._grid.setSpacing(6)
        self.setLayout(row(self._empty, self._grid, spacing=0, grow=self._grid))
        self.setMinimumWidth(_NARROWEST_CHIP)

    def show_first(self, count: int) -> None:
        while len(self.chips) < count:
            self.chips.append(chip := _Chip())
            chip.clicked.connect(lambda _=False, chip=chip: self.picked.emit(chip.model))
        columns = max(1, self.width() // _NARROWEST_CHIP)
        if (count, columns) == (self._shown, self._columns):
            return
        self._shown, self._columns = count, columns
        for place, chip in enumerate(self.chips):
            self._grid.addWidget(chip, *divmod(place, columns))
            chip.setVisible(place < count)
        for place in range(max(columns + 1, self._grid.columnCount())):
            self._grid.setColumnStretch(place, 1000 if place < min(count, columns) else 0)
        self._grid.setColumnStretch(columns, 1)
        self._empty.setVisible(not count)

    def resizeEvent(self, event: QResizeEvent) -> None:
        self.show_first(self._shown)


class TopBar(QFrame):
    settings_wanted = Signal()
    list_toggled = Signal()
    picked = Signal(object)  # a model

    def __init__(self, app: Preheat, background: Background) -> None:
        super().__init__()
        self.setObjectName("top")
        self._app = app
        self._chips = _Chips()
        self._chips.picked.connect(self.picked)
        self._gauge, self._figure = StackedBar("Memory held by models"), Label(muted=True)
        self._gauge.setFixedHeight(14)
        self._memory = panel(column(None, self._figure, self._gauge, None, spacing=0))
        settings = button("Settings", self.settings_wanted.emit)
        name = Label("Preheat", scale=1.3)
        self.list_button = button("Hide list", self.list_toggled.emit, hint="Ctrl+B")
        buttons = row(self.list_button, settings)
        self.setLayout(row(name, self._chips, self._memory, buttons, spacing=16, grow=self._chips))
        self.setContentsMargins(16, 6, 16, 6)
        self._timer = QTimer(self, interval=_TICK_MILLISECONDS)
        self._timer.timeout.connect(self.refresh)
        for signal in (app.residents.changed, app.residents.paging_changed, app.settings.changed):
            background.relay(signal, self.refresh)

    def showEvent(self, event: QShowEvent) -> None:
        self.refresh()

    def hideEvent(self, event: QHideEvent) -> None:
        self._timer.stop()

    def refresh(self, *_: object) -> None:
        if not self.isVisible():
            return
        app, snapshot = self._app, self._app.residents.snapshot
        present = [(s.target.model, s) for s in snapshot.present.values() if s.target]
        present.sort(key=lambda entry: entry[0].name.casefold())
        self._chips.show_first(len(present))
        chosen = split_key(app.settings.now.chosen or "")[0] or (
            app.selection.chosen and app.selection.chosen.path
        )
        for chip, (model, status) in zip(self._chips.chips, present, strict=False):
            chip.display(model, describe_state(app, model), status.resident, model.path == chosen)
        self._memory.setVisible(bool(snapshot.residents))
        if snapshot.residents:
            size, total, where = _memory(snapshot.residents)
            figure = f"{size_text(size)} of {size_text(total)} {where}"
            self._figure.setText(figure)
            self._gauge.display({"weights": size}, total or 0, f"Models hold {figure}.")
        if any(s.progress or s.busy or s.seconds_to_unload is not None for _, s in present):
            self._timer.start()
        else:
            self._timer.stop()
