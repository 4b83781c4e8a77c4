"""A model's system prompt and sampling, for the chat and for every client that sends none."""

from msgspec.structs import replace
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QDialog, QGridLayout, QPlainTextEdit, QWidget

from launcher.app import Preheat
from launcher.chat.requests import Sampling
from launcher.common.errors import PreheatError
from launcher.common.parsing import parse_number
from launcher.models.model import Model
from launcher.ui.widgets.basics import ElidedLabel, Label, button, card, column, field, row, tip
from launcher.ui.widgets.callout import Callout

_LONGEST_PROMPT = 200_000
_FIELDS = {  # its label, its range, and what it does
    "temperature": (
        "Temperature",
        0,
        100,
        "Lower is more predictable; 0 takes the likeliest token.",
    ),
    "top_p": ("Top P", 0, 1, "Picks among the likeliest tokens that add up to this share."),
    "top_k": ("Top K", 0, 1_000_000, "Picks among this many of the likeliest tokens; 0 is all."),
    "min_p": ("Min P", 0, 1, "Leaves out tokens below this share of the likeliest one."),
    "repeat_penalty": ("Repeat penalty", 0.01, 100, "Above 1 discourages repetition."),
    "presence_penalty": ("Presence penalty", -2, 2, "Above 0 encourages new words."),
}


def _text(value: float | None) -> str:
    return "" if value is None else f"{value:.10g}"


class DefaultsDialog(QDialog):
    def __init__(self, app: Preheat, model: Model, parent: QWidget) -> None:
        super().__init__(parent)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.setWindowTitle("System prompt and sampling")
        self._app = app
        self._model = model
        self._own = app.settings.now.sampling.get(model.key, Sampling())
        self.prompt = QPlainTextEdit(app.selection.system_prompt_of(model), tabChangesFocus=True)
        self.prompt.setAccessibleName("System prompt")
        self.prompt.setPlaceholderText("None. For example: Answer briefly, in British English.")
        grid, usual = QGridLayout(), app.selection.recommended_sampling(model)
        self._fields = {}
        for number, (name, (title, _, _, hint)) in enumerate(_FIELDS.items()):
            recommended = _text(getattr(usual, name))
            made = field(title, f"{recommended} (its makers')" if recommended else "Automatic")
            made.setText(_text(getattr(self._own, name)))
            made.setToolTip(tip(hint))
            label = Label(title, muted=True)
            label.setIndent(number % 2 * 12)
            grid.addWidget(label, number // 2, number % 2 * 2)
            grid.addWidget(made, number // 2, number % 2 * 2 + 1)
            self._fields[name] = made
        self._problem = Callout()
        save = button("Save", self._save, primary=True)
        note = Label("They also serve every app that sends none of its own.", muted=True, wrap=True)
        body = card(Label("System prompt", muted=True), self.prompt, grid, grow=self.prompt)
        heading = ElidedLabel(model.name, scale=1.15)
        foot = row(note, button("Cancel", self.reject), save, grow=note)
        self.setLayout(column(heading, body, self._problem, foot, spacing=10, grow=body))
        self.setContentsMargins(16, 12, 16, 14)
        save.setDefault(True)
        self.resize(620, 440)

    def _sampling(self) -> Sampling:
        values: dict[str, float | None] = {}
        for name, (title, low, high, _) in _FIELDS.items():
            text, whole = self._fields[name].text().strip(), name == "top_k"
            if not text:
                values[name] = None
            elif text != _text(getattr(self._own, name)):
                self._fields[name].setFocus()
                number = parse_number(text, f"a {title.lower()}", low, high, whole=whole)
                values[name] = int(number) if whole else number
        return replace(self._own, **values)

    def _save(self) -> None:
        prompt = self.prompt.toPlainText()
        try:
            if len(prompt) > _LONGEST_PROMPT:
                raise PreheatError(
                    f"The prompt has over {_LONGEST_PROMPT:,} characters. Shorten it."
                )
            self._app.selection.set_defaults(
                self._model, prompt if prompt.strip() else "", self._sampling()
            )
        except PreheatError as error:
            self._problem.display(error.message, "bad")
        else:
            self.accept()
