"""The requests that are running now, each with its countdown and a way to cancel it."""

import time
from functools import partial

from PySide6.QtWidgets import QFrame, QProgressBar, QWidget

from launcher.app import Preheat
from launcher.common.units import counted, seconds_text
from launcher.residency.status import RunningRequest
from launcher.ui.background import Background
from launcher.ui.parts.ticker import Ticker
from launcher.ui.widgets.basics import ElidedLabel, Label, button, column, row
from launcher.waits.wording import countdown_words

_MOST_SHOWN = 4
_BRIEF_SECONDS = 0.4  # a line for a shorter request would only make the page jump


class _Line(QWidget):
    def __init__(self, app: Preheat, request: RunningRequest) -> None:
        super().__init__()
        who = f"{request.client} → {request.model}"
        self._words = ElidedLabel()
        self._bar = QProgressBar(textVisible=False, maximum=1000)
        self._bar.setAccessibleName(f"Progress of {who}")
        self._bar.setFixedWidth(120)
        cancel = button("Cancel", partial(app.residents.cancel, request))
        cancel.setAccessibleName(f"Cancel the request of {who}")
        name = ElidedLabel(who, scale=1.0)
        self.setLayout(row(name, self._words, self._bar, cancel, spacing=12, grow=self._words))

    def display(self, request: RunningRequest) -> None:
        words = countdown_words(request.phase, request.progress, request.seconds_left)
        self._words.setText(f"{words} · waited {seconds_text(request.waited_seconds)}")
        self._bar.setVisible(request.progress is not None)
        self._bar.setValue(round(1000 * (request.progress or 0)))


class RunningRequests(QFrame):
    """It is hidden while there are none. A line stays in place, so that its button can be hit."""

    def __init__(self, app: Preheat, background: Background) -> None:
        super().__init__()
        self.setObjectName("card")
        self._app = app
        self._lines: dict[int, _Line] = {}
        self._first_seen: dict[int, float] = {}
        self._stack, self._more = column(spacing=4), Label(muted=True)
        self.setLayout(column(self._stack, self._more, spacing=4))
        self.setContentsMargins(16, 8, 16, 8)
        self.hide()
        Ticker(app, background, self, self._display).start()

    def _display(self, running: list[RunningRequest]) -> None:
        now = time.monotonic()
        self._first_seen = {one.id: self._first_seen.get(one.id, now) for one in running}
        running = [one for one in running if now - self._first_seen[one.id] >= _BRIEF_SECONDS]
        shown = {request.id: request for request in running[:_MOST_SHOWN]}
        for id in self._lines.keys() - shown.keys():
            line = self._lines.pop(id)
            line.hide()
            line.deleteLater()
        for id, request in shown.items():
            if id not in self._lines:
                self._lines[id] = _Line(self._app, request)
                self._stack.addWidget(self._lines[id])
            self._lines[id].display(request)
        self._more.setText(f"And {counted(len(running) - len(shown), 'more request')}")
        self._more.setVisible(len(running) > len(shown))
        self.setVisible(bool(running))
