import pytest
from PySide6.QtCore import QEvent, QPointF, Qt
from PySide6.QtGui import QDropEvent
from PySide6.QtWidgets import QAbstractButton, QApplication, QLabel, QTabWidget

from launcher.app import Preheat
from launcher.ui.shell.window import Window


class User:
    """Finds things by what they say, and acts with the mouse and the keyboard."""

    def __init__(self, qtbot, window):
        self.qtbot, self.window = qtbot, window

    def waits(self, condition):
        found = []
        self.qtbot.waitUntil(lambda: bool(found.append(condition()) or found[-1]), timeout=60_000)
        return found[-1]

    def visible(self, kind):
        return [widget for widget in self.window.findChildren(kind) if widget.isVisible()]

    def sees(self, words):
        return self.waits(
            lambda: next(
                (label.text() for label in self.visible(QLabel) if words in label.text()), None
            )
        )

    def clicks(self, words):
        def find():
            return next(
                (
                    b
                    for b in self.visible(QAbstractButton)
                    if b.text().startswith(words) and b.isEnabled() and not b.size().isEmpty()
                ),
                None,
            )

        self.qtbot.mouseClick(self.waits(find), Qt.MouseButton.LeftButton)

    def opens(self, title):
        for tabs in self.visible(QTabWidget):
            for index in range(tabs.count()):
                if tabs.tabText(index) == title:
                    self.qtbot.mouseClick(
                        tabs.tabBar(),
                        Qt.MouseButton.LeftButton,
                        pos=tabs.tabBar().tabRect(index).center(),
                    )
        page = self.window.pages.get(title)
        return page and self.waits(lambda: page.content)

    def enters(self, widget, text):
        widget.selectAll()
        self.qtbot.keyClicks(widget, text)
        self.qtbot.keyClick(widget, Qt.Key.Key_Return)

    def presses(self, widget, *key):
        """Shortcuts work only in the active window."""
        with self.qtbot.waitActive(widget.window()):
            widget.window().activateWindow()
        widget.setFocus()
        self.qtbot.keyClick(widget, *key)

    def drops(self, widget, data):
        how = Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier
        widget.dropEvent(QDropEvent(QPointF(), Qt.DropAction.CopyAction, data, *how))

    def picks(self, choice, label):
        choice.setCurrentIndex(choice.findText(label))
        choice.activated.emit(choice.currentIndex())


@pytest.fixture
def launch(qtbot, app, hardware):
    windows = []

    def close():
        while windows:
            (window := windows.pop()).shut_down()
            window.deleteLater()
            QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)

    def start(*, restart=False):
        nonlocal app
        if restart:
            close()
            app = Preheat(hardware=hardware)
        app.settings.update(port=0, standby=False)
        windows.append(Window(app))
        windows[-1].resize(1240, 680)  # the offscreen platform's screen is smaller
        windows[-1].show()
        user = User(qtbot, windows[-1])
        user.waits(lambda: app.library.scanned)
        return user

    yield start
    close()
