"""Where a message is written: its text and its images."""

from functools import partial

from PySide6.QtCore import QMimeData, Qt, Signal
from PySide6.QtGui import QKeyEvent
from PySide6.QtWidgets import QPlainTextEdit, QWidget

from launcher.storage.chats import Turn
from launcher.ui.background import Background
from launcher.ui.chat import pictures
from launcher.ui.widgets.basics import clear, column, quiet_button, row

_LEAST_LINES, _MOST_LINES = 2, 8
_MOST_IMAGES = 6


class _Input(QPlainTextEdit):
    submitted = Signal()
    images_given = Signal(QMimeData)

    def __init__(self) -> None:
        super().__init__(tabChangesFocus=True)
        self.setAccessibleName("Message")
        self.setPlaceholderText("Message. Enter sends; Shift+Enter starts a new line.")
        self.document().setDocumentMargin(7)
        self.document().documentLayout().documentSizeChanged.connect(self._fit)
        self._fit()

    def _fit(self, *_: object) -> None:
        lines = min(_MOST_LINES, max(_LEAST_LINES, self.document().lineCount()))
        self.setFixedHeight(self.fontMetrics().lineSpacing() * lines + 20)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        is_enter = event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter)
        if is_enter and not event.modifiers() & Qt.KeyboardModifier.ShiftModifier:
            self.submitted.emit()
        else:
            super().keyPressEvent(event)

    def canInsertFromMimeData(self, source: QMimeData) -> bool:
        return pictures.has_images(source) or super().canInsertFromMimeData(source)

    def insertFromMimeData(self, source: QMimeData) -> None:
        if pictures.has_images(source):
            self.images_given.emit(source)
        else:
            super().insertFromMimeData(source)


class Composer(QWidget):
    changed = Signal()

    def __init__(self, background: Background) -> None:
        super().__init__()
        self._background = background
        self.images: tuple[bytes, ...] = ()
        self.input, self._strip = _Input(), row(spacing=2)
        self.input.images_given.connect(self.attach)
        self.input.textChanged.connect(self.changed)
        self.setLayout(column(self._strip, self.input, spacing=4))

    @property
    def draft(self) -> Turn | None:
        text = self.input.toPlainText().strip()
        return Turn("user", text, self.images) if text or self.images else None

    def fill(self, turn: Turn | None) -> None:
        self.input.setPlainText(turn.text if turn else "")
        self.input.moveCursor(self.input.textCursor().MoveOperation.End)
        self._show(turn.images if turn else ())

    def attach(self, data: QMimeData) -> None:
        self._background.run(
            f"images {id(data)}",
            pictures.reader_of(data),
            lambda new: self._show((*self.images, *new)),
        )
        self.input.setFocus()

    def _show(self, images: tuple[bytes, ...]) -> None:
        if len(images) > _MOST_IMAGES:
            words = f"A message takes {_MOST_IMAGES} images. Send the rest after it."
            self._background.failed.emit(words)
        self.images = images = images[:_MOST_IMAGES]
        clear(self._strip)
        for place, image in enumerate(images):
            remove = quiet_button("✕", partial(self._show, images[:place] + images[place + 1 :]))
            remove.setAccessibleName("Remove the image")
            self._strip.addWidget(pictures.thumbnail(image, 40))
            self._strip.addWidget(remove)
        if images:
            self._strip.addStretch()
        self.changed.emit()
