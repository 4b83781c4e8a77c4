"""A table whose cells can hold two lines, a stacked bar or a badge."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from PySide6.QtCore import (
    QAbstractTableModel,
    QModelIndex,
    QPersistentModelIndex,
    QPoint,
    QPointF,
    QRect,
    QRectF,
    Qt,
    Signal,
)
from PySide6.QtGui import QFontMetrics, QPainter, QPixmap, QResizeEvent
from PySide6.QtWidgets import (
    QHeaderView,
    QStyle,
    QStyledItemDelegate,
    QStyleOptionViewItem,
    QTableView,
)

from launcher.ui.theme import Tone, colour, colours
from launcher.ui.widgets.bars import paint_stack
from launcher.ui.widgets.basics import scaled, tip

Index = QModelIndex | QPersistentModelIndex
_ROOT = QModelIndex()
_LEAST_FOR_WORDS = 190
_MOST_DRAWN = 200  # cells that are kept as pictures
_SELECTED = QStyle.StateFlag.State_Selected
_LEFT = Qt.AlignmentFlag.AlignLeft | Qt.AlignmentFlag.AlignVCenter
# Looked up once: the view asks for every role of every cell, and Qt's enums are slow to reach.
_DISPLAY = int(Qt.ItemDataRole.DisplayRole)
_TOOLTIP = int(Qt.ItemDataRole.ToolTipRole)
_ACCESSIBLE = int(Qt.ItemDataRole.AccessibleTextRole)


class Cell(NamedTuple):
    text: str = ""
    below: str = ""
    bar: Mapping[str, float] | None = None  # shares of the full width, drawn under the text
    badge: Tone | None = None
    hint: str = ""
    order: Any = None  # sorts by this; None comes last either way
    strong: bool = False
    dot: Tone | None = None  # before the text
    alarm: bool = False  # the lower line is a warning


class Row(NamedTuple):
    key: Any
    cells: tuple[Cell, ...]


class _Rows(QAbstractTableModel):
    def __init__(self, parent: QTableView, heads: Sequence[str]) -> None:
        super().__init__(parent)
        self.heads = heads
        self.rows: list[Row] = []
        self.sorted_by = (-1, "")  # a column and its arrow; Qt's own stands far from the words

    def rowCount(self, parent: Index = _ROOT) -> int:
        return len(self.rows)

    def columnCount(self, parent: Index = _ROOT) -> int:
        return len(self.heads)

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = _DISPLAY) -> Any:
        if role != _DISPLAY or orientation != Qt.Orientation.Horizontal:
            return None
        by, arrow = self.sorted_by
        return self.heads[section] + (arrow if section == by else "")

    def data(self, index: Index, role: int = _DISPLAY) -> Any:
        if role not in (_DISPLAY, _TOOLTIP, _ACCESSIBLE):
            return None
        cell = self.rows[index.row()].cells[index.column()]
        if role == _DISPLAY:
            return cell.text
        words = f"{cell.text}\n{cell.below}".strip()
        return tip(cell.hint or words) if role == _TOOLTIP else words


def paint_text(painter: QPainter, area: QRect, text: str, tone: str) -> None:
    """Bold text is a name. That is cut in the middle, because its end tells similar files apart."""
    cut = Qt.TextElideMode.ElideMiddle if painter.font().bold() else Qt.TextElideMode.ElideRight
    shown = painter.fontMetrics().elidedText(text, cut, area.width())
    painter.setPen(colour(tone))
    painter.drawText(area, _LEFT, shown)


def paint_dot(painter: QPainter, x: float, y: float, tone: Tone) -> None:
    painter.setRenderHint(QPainter.RenderHint.Antialiasing)
    painter.setPen(Qt.PenStyle.NoPen)
    painter.setBrush(colour(tone))
    painter.drawEllipse(QPointF(x, y), 4, 4)


def paint_badge(painter: QPainter, area: QRect, text: str, tone: Tone) -> None:
    metrics = QFontMetrics(painter.font())
    width = min(area.width(), metrics.horizontalAdvance(text) + 18)
    pill = QRectF(area.left(), 0, width, metrics.height() + 5)
    pill.moveTop(area.center().y() - pill.height() / 2 + 1)
    painter.setRenderHint(QPainter.RenderHint.Antialiasing)
    painter.setPen(Qt.PenStyle.NoPen)
    painter.setBrush(colour(tone, 34))
    painter.drawRoundedRect(pill, pill.height() / 2, pill.height() / 2)
    painter.setPen(colour(tone))
    painter.drawText(pill, Qt.AlignmentFlag.AlignCenter, text)


class _Painter(QStyledItemDelegate):
    def __init__(self, parent: QTableView, rows: _Rows) -> None:
        super().__init__(parent)
        self._rows = rows
        self._plain, self._small = parent.font(), scaled(parent.font(), 0.92)
        self._strong = scaled(parent.font(), bold=True)
        self._badge = scaled(parent.font(), 0.92, bold=True)
        self._drawn: dict[tuple[int, int], tuple[object, QPixmap]] = {}

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: Index) -> None:
        """Most cells look as they did, and drawing one takes dozens of calls into Qt."""
        row, column = place = index.row(), index.column()
        cell, rect = self._rows.rows[row].cells[column], option.rect
        selected, ratio = _SELECTED in option.state, painter.device().devicePixelRatioF()
        look = (cell, rect.size(), selected, ratio, colours())
        if (drawn := self._drawn.get(place)) is None or drawn[0] != look:
            if len(self._drawn) > _MOST_DRAWN:
                self._drawn.clear()
            picture = QPixmap(rect.size() * ratio)
            picture.setDevicePixelRatio(ratio)
            picture.fill(colour("selected" if selected else "card"))
            with QPainter(picture) as own:
                self._draw(own, cell, QRect(QPoint(), rect.size()).adjusted(8, 4, -6, -4))
            drawn = self._drawn[place] = (look, picture)
        painter.drawPixmap(rect, drawn[1])

    def _draw(self, painter: QPainter, cell: Cell, area: QRect) -> None:
        upper = area.adjusted(0, 0, 0, -area.height() // 2)
        lower = area.adjusted(0, area.height() // 2, 0, 0)
        painter.setFont(self._strong if cell.strong else self._plain)
        if cell.dot:
            paint_dot(painter, upper.left() + 4, upper.center().y() + 1, cell.dot)
            upper.adjust(14, 0, 0, 0)
        if cell.badge:
            painter.setFont(self._badge)
            paint_badge(painter, area, cell.text, cell.badge)
        else:
            paint_text(painter, upper if cell.below or cell.bar else area, cell.text, "text")
        if cell.bar:
            gauge = QRectF(lower.left(), lower.center().y() - 3, lower.width(), 7)
            paint_stack(painter, gauge, cell.bar, 1)
        elif cell.below and not cell.badge:
            painter.setFont(self._small)
            paint_text(painter, lower, cell.below, "warn" if cell.alarm else "muted")


class Table(QTableView):
    picked = Signal(object)  # by the user: the row's key

    def __init__(
        self,
        name: str,
        columns: Mapping[str, str | None],
        *,
        sortable: bool = False,
        expendable: Sequence[int] = (),
    ) -> None:
        """`columns` gives each heading the widest text under it, or None to take what is left.
        The `expendable` ones are hidden, in that order, where the table is too narrow."""
        super().__init__()
        self._expendable = expendable
        self._rows = _Rows(self, list(columns))
        self._filling = False
        self.setAccessibleName(name)
        self.setModel(self._rows)
        self.setItemDelegate(_Painter(self, self._rows))
        self.setShowGrid(False)
        self.setTabKeyNavigation(False)
        self.setSelectionBehavior(QTableView.SelectionBehavior.SelectRows)
        self.setSelectionMode(QTableView.SelectionMode.SingleSelection)
        self.setVerticalScrollMode(QTableView.ScrollMode.ScrollPerPixel)
        self.verticalHeader().hide()
        self.verticalHeader().setDefaultSectionSize(2 * self.fontMetrics().height() + 15)
        header = self.horizontalHeader()
        header.setDefaultAlignment(_LEFT)
        header.setHighlightSections(False)
        header.setSectionsClickable(sortable)
        header.setSortIndicator(-1, Qt.SortOrder.AscendingOrder)
        header.sortIndicatorChanged.connect(self._sort)
        if sortable:
            header.setSortIndicator(0, Qt.SortOrder.AscendingOrder)
        for section, (head, widest) in enumerate(columns.items()):
            if widest:
                width = max(map(self.fontMetrics().horizontalAdvance, (head, widest)))
                header.setSectionResizeMode(section, QHeaderView.ResizeMode.Fixed)
                header.resizeSection(section, width + 22)
            else:
                header.setSectionResizeMode(section, QHeaderView.ResizeMode.Stretch)
        self._widths = [header.sectionSize(n) if w else 0 for n, w in enumerate(columns.values())]
        self.selectionModel().currentRowChanged.connect(self._moved)

    def resizeEvent(self, event: QResizeEvent) -> None:
        left = self.width() - sum(self._widths)
        for section in self._expendable:
            hidden = left < _LEAST_FOR_WORDS
            self.setColumnHidden(section, hidden)
            if hidden:
                left += self._widths[section]
        super().resizeEvent(event)

    def fit_rows(self) -> None:
        """Makes the table just tall enough for its rows."""
        rows = len(self.rows) * self.verticalHeader().defaultSectionSize()
        self.ensurePolished()
        margins = self.contentsMargins()
        heading = self.horizontalHeader().sizeHint().height()
        self.setFixedHeight(rows + heading + margins.top() + margins.bottom() + 2)

    @property
    def rows(self) -> list[Row]:
        return self._rows.rows

    @property
    def selected(self) -> Any:
        index = self.currentIndex()
        return self.rows[index.row()].key if index.isValid() else None

    def _moved(self) -> None:
        # Taking the focus also moves the current row, when there was none.
        if not self._filling and self.selected is not None:
            self.picked.emit(self.selected)

    def _sort(self, section: int, order: Qt.SortOrder) -> None:
        self._rows.sorted_by = (section, " ↑" if order == Qt.SortOrder.AscendingOrder else " ↓")
        self.horizontalHeader().viewport().update()
        self.display(self.rows, self.selected)

    def _sorted(self, rows: Sequence[Row]) -> list[Row]:
        header = self.horizontalHeader()
        by = header.sortIndicatorSection()
        if by < 0:
            return list(rows)
        known = [row for row in rows if row.cells[by].order is not None]
        known.sort(
            key=lambda row: row.cells[by].order,
            reverse=header.sortIndicatorOrder() == Qt.SortOrder.DescendingOrder,
        )
        return known + [row for row in rows if row.cells[by].order is None]

    def display(self, rows: Sequence[Row], selected: Any) -> None:
        rows, before = self._sorted(rows), self.selected
        self._filling = True
        if len(rows) == len(self.rows):
            self._rows.rows = rows
            self.viewport().update()
        else:
            self._rows.beginResetModel()
            self._rows.rows = rows
            self._rows.endResetModel()
        at = next((number for number, row in enumerate(rows) if row.key == selected), None)
        self.setAutoScroll(selected != before)  # a refresh leaves the list where the user put it
        if at is None:
            self.selectionModel().clear()
        else:
            self.setCurrentIndex(self._rows.index(at, 0))
        self.setAutoScroll(True)
        self._filling = False
