"""A check box that looks like a switch."""

from collections.abc import Callable

from PySide6.QtCore import QPoint, QRectF, QSize, Qt
from PySide6.QtGui import QPainter, QPaintEvent, QPen
from PySide6.QtWidgets import QCheckBox

from launcher.ui.theme import colour
from launcher.ui.widgets.basics import tip

_TRACK = QSize(34, 20)
_GAP = 10


class Switch(QCheckBox):
    def __init__(self, text: str, switched: Callable[[bool], object], hint: str = "") -> None:
        super().__init__(text)
        self.setToolTip(tip(hint))
        self.setCursor(Qt.CursorShape.PointingHandCursor)
        self.clicked.connect(lambda: switched(self.isChecked()))

    def sizeHint(self) -> QSize:
        words = self.fontMetrics().horizontalAdvance(self.text())
        return QSize(_TRACK.width() + _GAP + words + 4, 26)

    def hitButton(self, position: QPoint) -> bool:
        return self.rect().contains(position)

    def paintEvent(self, event: QPaintEvent) -> None:
        track = QRectF(2, (self.height() - _TRACK.height()) / 2, _TRACK.width(), _TRACK.height())
        knob = QRectF(0, track.top() + 3, 14, 14)
        knob.moveLeft(track.right() - 17 if self.isChecked() else track.left() + 3)
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setOpacity(1 if self.isEnabled() else 0.45)
            painter.setPen(QPen(colour("text"), 1.5) if self.hasFocus() else Qt.PenStyle.NoPen)
            painter.setBrush(colour("accent") if self.isChecked() else colour("muted", 130))
            painter.drawRoundedRect(track, 10, 10)
            painter.setPen(Qt.PenStyle.NoPen)
            painter.setBrush(Qt.GlobalColor.white)
            painter.drawEllipse(knob)
            painter.setPen(colour("text"))
            words = self.rect().adjusted(_TRACK.width() + _GAP, 0, 0, 0)
            painter.drawText(words, Qt.AlignmentFlag.AlignVCenter, self.text())
