"""How a model replies, in the chat and to every client that does not say otherwise."""

from msgspec.structs import replace
from PySide6.QtCore import Qt
from PySide6.QtGui import QFontDatabase
from PySide6.QtWidgets import QDialog, QPlainTextEdit, QTabWidget, QWidget

from launcher.app import Preheat
from launcher.chat.requests import Sampling
from launcher.chat.sandbox import check_syntax
from launcher.common.errors import PreheatError, os_reason
from launcher.models.facts import CHATML
from launcher.models.header import header_of_file
from launcher.models.model import Model
from launcher.models.tuning import Tuning
from launcher.ui.background import Background, while_alive
from launcher.ui.dialogs.adapter_list import AdapterList
from launcher.ui.dialogs.fields import labelled_grid
from launcher.ui.dialogs.reply_fields import COMMON, RARE, ReplyFields
from launcher.ui.widgets.basics import ElidedLabel, Label, button, card, column, row
from launcher.ui.widgets.callout import Callout

_LONGEST_TEXT = 200_000


def _editor(name: str, text: str, placeholder: str) -> QPlainTextEdit:
    made = QPlainTextEdit(tabChangesFocus=True)
    made.setPlainText(text)
    made.setAccessibleName(name)
    made.setPlaceholderText(placeholder)
    return made


def _text_of(editor: QPlainTextEdit) -> str:
    if len(text := editor.toPlainText()) > _LONGEST_TEXT:
        name = editor.accessibleName().lower()
        raise PreheatError(f"The {name} has over {_LONGEST_TEXT:,} characters. Shorten it.")
    return text if text.strip() else ""


def _automatic_template(model: Model) -> str:
    if model.preset.go_template:
        return "Automatic (the model's Go template in Ollama)"
    if model.facts.template:
        return "Automatic (the template in the model's file)"
    return "Automatic (ChatML, as the model's file has no template)"


def _template_in(model: Model) -> str:
    try:
        return header_of_file(model.path).text("tokenizer.chat_template") or CHATML
    except OSError as error:
        raise PreheatError(
            f"The model's file cannot be read: {os_reason(error)}. Check its drive."
        ) from error


class DefaultsDialog(QDialog):
    def __init__(self, app: Preheat, background: Background, model: Model, parent: QWidget) -> None:
        super().__init__(parent)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.setWindowTitle("Model settings")
        self._app = app
        self._background = background
        self._model = model
        selection, tuning = app.selection, self._stored_tuning()
        self._fields = ReplyFields(
            (app.settings.now.sampling.get(model.key, Sampling()), selection.ending_of(model)),
            (
                selection.recommended_sampling(model),
                selection.recommended_ending(model),
            ),
        )
        example = "None. For example: Answer briefly, in British English."
        self.prompt = _editor("System prompt", selection.system_prompt_of(model), example)
        self._template = _editor(
            "Chat template", tuning.chat_template or "", _automatic_template(model)
        )
        self._template.setFont(QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont))
        self._adapters = AdapterList(background, model, tuning.adapters, self._complain)
        self._problem = Callout()
        save = button("Save", self._save, primary=True)
        note = Label("They also serve every app that sends none of its own.", muted=True, wrap=True)
        heading, tabs = ElidedLabel(model.name, scale=1.15), self._pages()
        foot = row(note, button("Cancel", self.reject), save, grow=note)
        self.setLayout(column(heading, tabs, self._problem, foot, spacing=10, grow=tabs))
        self.setContentsMargins(16, 12, 16, 14)
        save.setDefault(True)
        self.prompt.setFocus()
        self.resize(760, 540)

    def _pages(self) -> QTabWidget:
        tabs, edits = QTabWidget(), self._fields.edits
        tabs.tabBar().setAccessibleName("Model settings pages")
        common, rare = (labelled_grid(edits[name] for name in names) for names in (COMMON, RARE))
        title = Label("System prompt", muted=True)
        tabs.addTab(card(title, self.prompt, common, grow=self.prompt), "Replies")
        tabs.addTab(card(rare, None), "More samplers")
        about = Label(
            "A chat template, written in Jinja, turns a conversation into the text that the model "
            "reads. Leave it empty unless the model's own is faulty.",
            muted=True,
            wrap=True,
        )
        start = button("Start from the file's", self._copy_template)
        actions = row(start, button("Use Automatic", self._template.clear), None)
        tabs.addTab(card(about, self._template, actions, grow=self._template), "Chat template")
        tabs.addTab(card(self._adapters), "Adapters")
        return tabs

    def _stored_tuning(self) -> Tuning:
        """Leaves out a context that was given only for this run."""
        return self._app.settings.now.tuning.get(self._model.path, Tuning())

    def _complain(self, message: str) -> None:
        self._problem.display(message, "bad")

    def _copy_template(self) -> None:
        self._background.run(
            "read-template",
            lambda: _template_in(self._model),
            while_alive(self, self._replace_template),
            while_alive(self, lambda error: self._complain(error.message)),
        )

    def _replace_template(self, source: str) -> None:
        self._template.selectAll()
        self._template.insertPlainText(source)  # so that it can be undone

    def _save(self) -> None:
        selection, model = self._app.selection, self._model
        try:
            prompt, template = _text_of(self.prompt), _text_of(self._template)
            if template:
                check_syntax(template)
            (sampling, ending), adapters = self._fields.values(), self._adapters.values()
            selection.set_defaults(model, prompt, sampling)
            selection.set_ending(model, ending)
            tuning = replace(
                self._stored_tuning(), chat_template=template or None, adapters=adapters
            )
            selection.tune(model, tuning)
        except PreheatError as error:
            self._complain(error.message)
        else:
            self.accept()
