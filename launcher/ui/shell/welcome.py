"""What the window offers while there is no model."""

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QWidget

from launcher.app import Preheat
from launcher.ui import theme
from launcher.ui.background import Background
from launcher.ui.widgets.basics import Label, button, card, column, panel, row


class Welcome(QWidget):
    browse_wanted = Signal()

    def __init__(self, app: Preheat, background: Background) -> None:
        super().__init__()
        self._app = app
        logo = Label()
        logo.setPixmap(theme.icon().pixmap(64, 64))
        lines = [
            logo,
            Label("Start with a small model", scale=1.6),
            Label(
                "SmolLM2 135M is a 259 MiB download from its publisher, and runs on any computer. "
                "It is no genius, but it shows everything that Preheat does.",
                wrap=True,
            ),
        ]
        footnote = Label(
            "Have models already? Drop their folder on this window. Those of LM Studio, Ollama, "
            "Jan, GPT4All, llama.cpp and Hugging Face appear by themselves.",
            muted=True,
            wrap=True,
        )
        for line in (*lines, footnote):
            line.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.starter = button(
            "Get the starter model",
            lambda: app.downloads.start(app.downloads.order(None)),
            primary=True,
        )
        buttons = row(None, self.starter, button("Browse models", self.browse_wanted.emit), None)
        content = panel(column(*lines, buttons, footnote, spacing=16))
        content.setFixedWidth(460)
        self.setLayout(column(card(None, row(None, content, None), None)))
        background.relay(app.downloads.changed, self._refresh)

    def _refresh(self, *_: object) -> None:
        transfer = self._app.downloads.transfers.get(self._app.downloads.order(None))
        running = transfer is not None and transfer.state == "running"
        self.starter.setEnabled(not running)
        self.starter.setText("Getting the starter…" if running else "Get the starter model")
