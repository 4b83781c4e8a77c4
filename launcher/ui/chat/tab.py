"""Try it: a chat with the chosen model."""

from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace
from PySide6.QtCore import Qt
from PySide6.QtGui import QDragEnterEvent, QDropEvent, QKeySequence, QResizeEvent, QShortcut
from PySide6.QtWidgets import QWidget

from launcher.app import Preheat
from launcher.app.chats import request_for
from launcher.app.tasks.remedies import Explanation
from launcher.chat.events import Piece
from launcher.chat.requests import Generate
from launcher.models.model import Model
from launcher.residency.process.job import Job, Outcome
from launcher.residency.status import RunningRequest
from launcher.storage.chats import Head, Turn
from launcher.ui.background import Background
from launcher.ui.chat import attachments
from launcher.ui.chat.answer import RunningReply
from launcher.ui.chat.chat_list import ChatList
from launcher.ui.chat.composer import Composer
from launcher.ui.chat.gauge import CLIENT, Gauge
from launcher.ui.chat.transcript import ReplyView, Transcript
from launcher.ui.dialogs.defaults import DefaultsDialog
from launcher.ui.parts.ticker import Ticker
from launcher.ui.widgets.basics import (
    button,
    card,
    column,
    copy_button,
    quiet_button,
    row,
)
from launcher.ui.widgets.callout import Callout
from launcher.waits.records import RequestRecord
from launcher.waits.wording import countdown_words

_GAUGE_TOKENS = 16  # between two updates of it
_WIDE = 960  # from here on the earlier chats are shown without asking


@dataclass
class _Sending:
    job: Job
    answer: RunningReply
    before: list[Turn]  # the conversation to go back to, if no reply comes
    question: Turn | None  # None when a reply is regenerated
    tokens: int | None  # of its prompt
    record: RequestRecord | None = None  # if it was diagnosed before its end was heard


class ChatTab(QWidget):
    def __init__(self, app: Preheat, background: Background) -> None:
        super().__init__()
        self._app = app
        self._background = background
        self._head, self.turns = Head(), list[Turn]()
        self._sending: _Sending | None = None
        self._unexplained: dict[Job, Turn] = {}
        self._editing: tuple[int, Turn | None] | None = None  # a place, and the draft set aside
        self._preloaded: str | None = None
        self._wide: bool | None = None
        self.transcript, self.problem = Transcript(background), Callout()
        self.chats, self.composer = ChatList(app, background), Composer(background)
        self.input = self.composer.input
        self.send = button(
            "Send", lambda: self._stop() if self._sending else self._send(), primary=True
        )
        self.gauge = Gauge(app, background, self._draft_request)
        Ticker(app, background, self, self._count_down)
        self._arrange()
        self.input.submitted.connect(self._send)
        self.input.textChanged.connect(self._preload)
        self.composer.changed.connect(self.gauge.draft_changed)
        self.transcript.edit_wanted.connect(self._edit)
        self.transcript.regenerate_wanted.connect(partial(self._ask, question=None))
        self.chats.picked.connect(self._open)
        self.chats.renamed.connect(self._rename)
        self.chats.deleted.connect(self._delete)
        actions = {
            "Esc": self._stop,
            "Ctrl+N": self._start_anew,
            "Ctrl+O": self.composer.choose_files,
        }
        for keys, action in actions.items():
            QShortcut(QKeySequence(keys), self, action)
        background.closing.connect(self._abandon)
        background.relay(app.telemetry.recorded, self._diagnosed)
        for signal in (app.settings.changed, app.library.changed):
            background.relay(signal, self._measure)
        self._measure()

    def _arrange(self) -> None:
        attach = button("Attach…", self.composer.choose_files, hint="Images or text files (Ctrl+O)")
        copy = copy_button(self.transcript.toPlainText, "the whole chat")
        copy.setToolTip("The whole chat")
        tools = row(
            quiet_button("Chats", lambda: self.chats.setVisible(self.chats.isHidden())),
            quiet_button("New chat", self._start_anew, "Ctrl+N"),
            quiet_button("Model settings…", self._open_defaults),
            copy,
            None,
            self.gauge,
            spacing=2,
        )
        writing = row(self.composer, attach, self.send, grow=self.composer)
        for one in (attach, self.send):
            one.setMinimumSize(72, self.input.height())
            writing.setAlignment(one, Qt.AlignmentFlag.AlignBottom)
        page = card(self.transcript)
        page.setContentsMargins(2, 8, 2, 8)
        main = column(page, self.problem, writing, spacing=6, grow=page)
        both = row(self.chats, main, spacing=10, grow=main)
        self.setLayout(column(both, tools, spacing=6, grow=both))
        self.chats.hide()
        self.setFocusProxy(self.input)
        self.setAcceptDrops(True)

    def resizeEvent(self, event: QResizeEvent) -> None:
        if (wide := self.width() >= _WIDE) != self._wide:
            self._wide = wide
            self.chats.setVisible(wide)

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        if attachments.are_in(event.mimeData()):
            event.acceptProposedAction()

    def dropEvent(self, event: QDropEvent) -> None:
        self.composer.take(event.mimeData())

    def _model(self) -> Model | None:
        model = self._app.selection.chosen
        return model if model and not model.problem and model.facts.kind == "chat" else None

    def _model_or_problem(self) -> Model | None:
        model = self._model()
        self.problem.display("" if model else "Choose a chat model in the list first.")
        return model

    def _open_defaults(self) -> None:
        if model := self._model_or_problem():
            DefaultsDialog(self._app, self._background, model, self).open()

    def _measure(self, *_: object) -> None:
        live = self._sending and (self._sending.answer.tokens or self._sending.tokens)
        used = live or next((turn.tokens for turn in reversed(self.turns) if turn.tokens), 0)
        self.gauge.display(self._model(), used)

    def _sees_images(self, model: Model) -> bool:
        return bool(model.projector and self._app.selection.tuning_of(model).images)

    def _draft_request(self) -> tuple[Model, Generate] | None:
        model, draft = self._model(), self.composer.draft
        if not (model and draft) or self._sending:
            return None
        turns = [*self.turns[: self._editing[0] if self._editing else None], draft]
        return model, request_for(turns, with_images=self._sees_images(model))

    def _count_down(self, running: list[RunningRequest]) -> None:
        sending = self._sending
        for one in running:
            if sending and one.id == sending.job.id and one.phase != "decode":
                words = countdown_words(one.phase, one.progress, one.seconds_left)
                sending.answer.view.timings.setText(words)
                prompt = sending.job.clock.prompt
                sending.tokens = prompt.tokens if prompt else sending.tokens
                self._measure()

    def _preload(self) -> None:
        """Loads once for each message, so that a load that fails or is cancelled is not tried
        again."""
        model = self._model()
        if self.input.document().isEmpty():
            self._preloaded = None
        elif model and self._preloaded != model.key and self.isVisible():
            self._preloaded = model.key
            self._background.run("preload", partial(self._load_if_harmless, model))

    def _load_if_harmless(self, model: Model) -> None:
        app, crowd = self._app, self._app.residents.snapshot
        loading = any(status.stage == "loading" for status in crowd.models.values())
        if loading or crowd.aside_for or crowd.of(model.path).stage != "cold":
            return
        if not app.forecasts.neighbours(model, app.selection.tuning_of(model)).leaving:
            app.residents.submit(model, None, CLIENT)

    # The list of chats.

    def _show(self, head: Head, turns: list[Turn]) -> None:
        self._abandon()
        self._cancel_edit()
        self._head, self.turns = head, turns
        self.transcript.display(turns)
        self.chats.mark(head.id)
        self.problem.display("")
        self._measure()

    def _start_anew(self) -> None:
        self._show(Head(), [])
        self.input.setFocus()

    def _open(self, head: Head) -> None:
        read = partial(self._app.chats.turns, head)
        self._background.run("chat", read, partial(self._reopen, head))

    def _reopen(self, head: Head, turns: list[Turn]) -> None:
        """Shows the chat, and chooses the model that gave its last reply."""
        self._show(head, turns)
        if name := next((turn.model for turn in reversed(turns) if turn.model), None):
            if model := self._app.selection.named(name):
                self._app.selection.choose(model)
            else:
                words = f"{name} is no longer in My models. The chosen model will answer instead."
                self.problem.display(words, "muted")

    def _rename(self, head: Head) -> None:
        if head.id == self._head.id:
            self._head = head
        self._app.chats.rename(head)

    def _delete(self, head: Head) -> None:
        if head.id == self._head.id:
            self._start_anew()
        self._app.chats.delete(head)

    def _abandon(self) -> None:
        """What has come of a reply is kept."""
        if sending := self._sending:
            self._app.residents.cancel(sending.job)
            self._end(sending, None)

    # A question and its answer.

    def _edit(self, place: int) -> None:
        self._editing = (place, self._editing[1] if self._editing else self.composer.draft)
        self.composer.fill(self.turns[place])
        self.input.setFocus()
        words = "Sending replaces that message, and all after it."
        self.problem.display(words, "muted", [("Cancel", self._cancel_edit)], beside=True)

    def _cancel_edit(self) -> None:
        if self._editing:
            self.composer.fill(self._editing[1])
            self.problem.display("")
        self._editing = None

    def _stop(self) -> None:
        if self._sending:
            self._app.residents.cancel(self._sending.job)
        else:
            self._cancel_edit()

    def _send(self) -> None:
        if (draft := self.composer.draft) and not self._sending:
            self._ask(self._editing[0] if self._editing else len(self.turns), draft)

    def _ask(self, keeping: int, question: Turn | None) -> None:
        if self._sending or not (model := self._model_or_problem()):
            return
        sees = self._sees_images(model)
        if question and question.images and not sees:
            words = f"{model.name} reads no images. Choose a model whose row says “images”."
            self.problem.display(words)
            return
        if question:
            self.composer.fill(self._editing[1] if self._editing else None)
            self._editing = None
        self._cancel_edit()
        before, self.turns = self.turns, [*self.turns[:keeping], *filter(None, [question])]
        self.transcript.set_busy(True)
        self.transcript.display(self.turns, keeping=keeping)
        answer = RunningReply(self.transcript.begin_reply(model.name), model.name)
        hear = self._background.batched(partial(self._hear, answer))
        request = request_for(self.turns, with_images=sees)
        job = self._app.residents.submit(model, request, CLIENT, hear)
        self._sending = _Sending(job, answer, before, question, self.gauge.sent())
        self._measure()
        self.send.setText("Stop")
        self.input.setFocus()

    def _hear(self, answer: RunningReply, events: list[Piece | Outcome]) -> None:
        sending = self._sending
        if not sending or sending.answer is not answer:
            return
        before = answer.tokens or 0
        answer.hear([event for event in events if isinstance(event, Piece)])
        if isinstance(last := events[-1], Outcome):
            self._end(sending, last)
            return
        self.transcript.draw_soon(at_once=not before)
        if not before or (answer.tokens or 0) // _GAUGE_TOKENS != before // _GAUGE_TOKENS:
            self._measure()

    def _end(self, sending: _Sending, outcome: Outcome | None) -> None:
        self._sending = None
        self.send.setText("Send")
        self.transcript.set_busy(False)
        if turn := sending.answer.end(outcome):
            self.turns.append(turn)
            self._app.chats.save(self._head, self.turns)
            self.chats.mark(self._head.id)
            self.transcript.draw_soon(at_once=True)
            self._unexplained = {sending.job: turn}
            if sending.record:
                self._diagnosed(sending.job, sending.record)
        else:  # nothing is lost: the question goes back, and so do the turns that it replaced
            kept = len(self.turns) - bool(sending.question)
            self.turns = sending.before
            self.transcript.display(self.turns, keeping=kept)
            if sending.question:
                self._take_back(sending.question, kept)
        if outcome and outcome.error and outcome.error.code != "cancelled":
            self.problem.display(outcome.error.message, "bad")
        self._measure()
        self.gauge.draft_changed()

    def _take_back(self, question: Turn, place: int) -> None:
        if place < len(self.turns):
            self._edit(place)
        elif draft := self.composer.draft:
            text = f"{question.text}\n\n{draft.text}".strip()
            images, files = question.images + draft.images, question.files + draft.files
            question = replace(question, text=text, images=images, files=files)
        self._preloaded = self._app.selection.chosen.key if self._app.selection.chosen else None
        self.input.blockSignals(True)
        self.composer.fill(question)
        self.input.blockSignals(False)

    def _diagnosed(self, job: Job, record: RequestRecord) -> None:
        if self._sending and self._sending.job is job:
            self._sending.record = record
        elif (turn := self._unexplained.pop(job, None)) and record.is_slow:
            explain = partial(self._app.remedies.explain, record)
            self._background.run("why", explain, partial(self._explain, turn))

    def _explain(self, turn: Turn, why: Explanation) -> None:
        for place, (shown, view) in enumerate(zip(self.turns, self.transcript.views, strict=False)):
            if shown is turn and isinstance(view, ReplyView):
                self.turns[place] = turn = replace(turn, reason=f"{why.text} {turn.reason}")
                view.explain(turn.reason, why.actions)
                if not self._sending:
                    self._app.chats.save(self._head, self.turns)
