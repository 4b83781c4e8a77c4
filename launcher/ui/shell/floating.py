"""Notices lie over the window, so that nothing moves when one comes or goes."""

from PySide6.QtCore import QEvent, QObject, QPoint
from PySide6.QtWidgets import QWidget

from launcher.ui.widgets.basics import column

_NARROWEST, _WIDEST, _MARGIN = 380, 560, 8
_LAYOUT_EVENTS = (QEvent.Type.Resize, QEvent.Type.Move, QEvent.Type.Show, QEvent.Type.Hide)


class Floating(QWidget):
    """Floats at the foot of the list of models, where it seldom hides a control. If that list is
    hidden, it floats at the top of the views."""

    def __init__(self, window: QWidget, lists: QWidget, views: QWidget, *notices: QWidget) -> None:
        super().__init__(window)
        self._window, self._lists, self._views = window, lists, views
        self._stack = column(*notices, spacing=6)
        self.setLayout(self._stack)
        for anchor in (lists, views):
            anchor.installEventFilter(self)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() in _LAYOUT_EVENTS:
            self._place()
        return False

    def event(self, event: QEvent) -> bool:
        if event.type() == QEvent.Type.LayoutRequest:
            self._place()
        return super().event(event)

    def _place(self) -> None:
        listed = self._lists.isVisible()
        anchor = self._lists if listed else self._views
        corner = anchor.mapTo(self._window, QPoint())
        width = min(_WIDEST, max(_NARROWEST, anchor.width() - 2 * _MARGIN))
        height = 0 if self._stack.isEmpty() else self._stack.totalHeightForWidth(width)
        if listed:
            foot = anchor.height() - 3 * self.fontMetrics().height()  # clear of its summary
            corner += QPoint(_MARGIN, foot - height)
        else:
            corner += QPoint(anchor.width() - width, 0)
        self.setGeometry(corner.x(), max(0, corner.y()), width, height)
        self.raise_()
