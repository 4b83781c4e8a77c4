"""Markdown that grows at its end: a column of small documents, and a card for each code block."""

from PySide6.QtCore import QEvent, Qt, QUrl
from PySide6.QtGui import QDesktopServices, QFontDatabase, QResizeEvent, QTextOption
from PySide6.QtWidgets import QFrame, QSizePolicy, QTextBrowser, QWidget

from launcher.ui.background import Background, while_alive
from launcher.ui.chat import markup
from launcher.ui.chat.flow import Chunk, Flow
from launcher.ui.theme import Colours, colours
from launcher.ui.widgets.basics import ElidedLabel, column, copy_button, row, scaled, tip

_DRAWN_AT_ONCE = 400  # characters


class TextView(QTextBrowser):
    """Shows rich text, and is as high as that. It loads nothing, and shows where a link leads
    before it is clicked."""

    def __init__(self, name: str, scale: float = 1.05) -> None:
        super().__init__(openLinks=False)
        self.setObjectName("flat")
        self.setAccessibleName(name)
        self.setFont(scaled(self.font(), scale))
        self.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setWordWrapMode(QTextOption.WrapMode.WrapAtWordBoundaryOrAnywhere)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.document().setDocumentMargin(0)
        self.document().setIndentWidth(24)
        self.textChanged.connect(self._fit)
        self.anchorClicked.connect(self._open)
        self.highlighted.connect(lambda url: self.setToolTip(tip(url.toString())))

    def loadResource(self, kind: int, name: QUrl | str) -> None:
        return None

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self._fit()

    def _fit(self) -> None:
        self.setFixedHeight(round(self.document().size().height()) + 1)

    @staticmethod
    def _open(url: QUrl) -> None:
        if markup.is_web_link(url.toString()):
            QDesktopServices.openUrl(url)


class _ChunkView(TextView):
    def __init__(self, chunk: Chunk, muted: bool) -> None:
        is_prose = chunk.language is None
        super().__init__("Text" if is_prose else "Code", 1.05 if is_prose and not muted else 0.98)
        self._muted = muted
        self.chunk = chunk
        self._drawn: tuple[Chunk, Colours, bool] | None = None

    def display(self, chunk: Chunk) -> None:
        self.chunk, now = chunk, colours()
        if self._drawn == (drawn := (chunk, now, markup.knows(chunk.language or ""))):
            return
        if not self._drawn or self._drawn[1] is not now:
            fixed = QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont).family()
            self.document().setDefaultStyleSheet(markup.style_sheet(now, fixed))
        self._drawn = drawn
        if chunk.language is None:
            body = markup.prose_html(chunk.text, self.font().pointSizeF())
        else:
            body = markup.code_html(chunk.text, chunk.language, now)
        self.setHtml(f'<body style="color: {now.muted}">{body}</body>' if self._muted else body)

    def changeEvent(self, event: QEvent) -> None:
        super().changeEvent(event)
        if event.type() == QEvent.Type.PaletteChange and self._drawn:
            self.display(self.chunk)


class _CodeCard(QFrame):
    def __init__(self, language: str) -> None:
        super().__init__()
        self.setObjectName("code")
        self.views: list[_ChunkView] = []
        name = ElidedLabel(language or "code", muted=True)
        self.box = column(row(name, copy_button(self._code, "the code"), grow=name), spacing=0)
        self.setLayout(self.box)
        self.setContentsMargins(12, 3, 5, 10)

    def _code(self) -> str:
        return "".join(view.chunk.text for view in self.views).removesuffix("\n")


class MarkdownView(QWidget):
    """`add` only notes the text. Each `draw` then does a bounded amount of work."""

    def __init__(self, background: Background, *, muted: bool = False) -> None:
        super().__init__()
        self._background = background
        self._muted = muted
        self.text = ""
        self._fed = 0
        self._flow = Flow()
        self._views: list[_ChunkView] = []
        self._cards: dict[_ChunkView, _CodeCard] = {}
        self._box = column(spacing=8)
        self.setLayout(self._box)

    def add(self, text: str) -> None:
        self.text += text

    @property
    def is_behind(self) -> bool:
        return self._fed < len(self.text) or len(self._views) < len(self._flow.chunks)

    def draw(self) -> bool:
        """It adds one chunk at most, and says whether it did: Qt styles and shows that later."""
        if len(self._views) >= len(self._flow.chunks):
            new = self.text[self._fed : self._fed + _DRAWN_AT_ONCE]
            self._fed += len(new)
            self._flow.feed(new)
        chunks = self._flow.chunks
        same = 0
        for view, chunk in zip(self._views, chunks, strict=False):
            if view.chunk[1:] != chunk[1:]:
                break
            same += 1
        while len(self._views) > same:
            self._remove(self._views.pop())
        self._views += map(self._append, chunks[same : same + 1])
        for view, chunk in list(zip(self._views, chunks, strict=False))[max(0, same - 2) :]:
            view.display(chunk)
        return len(self._views) > same

    def shed(self) -> bool:
        """Deletes its last chunk, if it has one. Deleting hundreds at once takes too long."""
        if had := bool(self._views):
            self._remove(self._views.pop())
        return had

    def _remove(self, view: _ChunkView) -> None:
        unused: list[QWidget] = [view]
        if card := self._cards.pop(view, None):
            card.views.remove(view)
            if not card.views:
                unused.append(card)
        for widget in unused:
            widget.hide()
            widget.deleteLater()

    def _append(self, chunk: Chunk) -> _ChunkView:
        view, language = _ChunkView(chunk, self._muted), chunk.language
        view.resize(self.width(), 1)
        if language is None:
            self._box.addWidget(view)
            return view
        if chunk.continues:
            card = next(reversed(self._cards.values()))
        else:
            card = _CodeCard(language)
            self._box.addWidget(card)
        card.box.addWidget(view)
        card.views.append(view)
        self._cards[view] = card
        if not markup.knows(language):
            redraw = while_alive(view, lambda _: view.display(view.chunk))
            self._background.run(f"lexer {id(view)}", lambda: markup.learn(language), redraw)
        return view
