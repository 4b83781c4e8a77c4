"""Under the message: how much of the context the chat takes, and how long it would wait."""

from collections.abc import Callable

from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QWidget

from launcher.app import Preheat
from launcher.app.tasks.previews import Preview
from launcher.chat.requests import Generate
from launcher.common.units import about_text
from launcher.forecast.memory.footprint import longest_context
from launcher.models.model import Model
from launcher.ui.background import Background
from launcher.ui.widgets.bars import StackedBar
from launcher.ui.widgets.basics import ElidedLabel, row

CLIENT = "Try it"
_PAUSE_MILLISECONDS = 250  # in the typing, before the draft is counted
_HINT = "The context. When it is full, the oldest messages are left out."


class Gauge(QWidget):
    def __init__(
        self,
        app: Preheat,
        background: Background,
        draft: Callable[[], tuple[Model, Generate] | None],
    ) -> None:
        """`draft` gives the request that would be sent now, if there is one."""
        super().__init__()
        self._app = app
        self._background = background
        self._draft = draft
        self._model: Model | None = None
        self._used = 0
        self._preview: Preview | None = None
        self.bar, self.words = StackedBar("Context in use"), ElidedLabel(muted=True)
        self.bar.setFixedSize(64, 13)
        self.setLayout(row(self.words, self.bar))
        self._pause = QTimer(self, singleShot=True, interval=_PAUSE_MILLISECONDS)
        self._pause.timeout.connect(self._count)
        # A model that has just loaded can count the draft exactly, and no load is left to wait for.
        background.relay(app.telemetry.transitioned, self.draft_changed)

    def display(self, model: Model | None, used: int) -> None:
        """Shows the chat without the draft."""
        if model != self._model:
            self.draft_changed()
        self._model, self._used = model, used
        self._redraw()

    def draft_changed(self, *_: object) -> None:
        self._pause.start()

    def sent(self) -> int | None:
        """Forgets the draft, and returns the tokens that it was counted at."""
        preview, self._preview = self._preview, None
        self._background.run("preview", lambda: None)
        return preview.tokens if preview else None

    def _count(self) -> None:
        draft = self._draft()
        self._background.run(
            "preview",
            lambda: self._app.previews.of(*draft, CLIENT) if draft else None,
            self._show_preview,
        )

    def _show_preview(self, preview: Preview | None) -> None:
        self._preview = preview
        self._redraw()

    def _redraw(self) -> None:
        """The limit is the context that was set, or else the most that it can grow to."""
        model, preview = self._model, self._preview
        self.setVisible(model is not None)
        if model is None:
            return
        tuning = self._app.selection.tuning_of(model)
        limit = tuning.context_for(model.facts) if tuning.context else longest_context(model.facts)
        used = preview.tokens if preview else self._used
        words = f"{used:,} of {limit:,} tokens"
        if preview and not preview.is_exact:
            words = f"About {float(f'{used:.2g}'):,.0f} of {limit:,} tokens"
        if preview and preview.seconds is None:
            words += " · wait unknown"
        elif preview:
            assumed = " (assumed)" if preview.is_assumed else ""
            words += f" · about {about_text(max(0.1, preview.seconds or 0))} wait{assumed}"
        self.words.setText(words)
        self.bar.display({"context": min(used, limit)}, limit, _HINT)
