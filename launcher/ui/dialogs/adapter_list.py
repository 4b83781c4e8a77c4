"""The LoRA adapters that the user lays over a model."""

import os
from collections.abc import Callable, Sequence
from functools import partial

from PySide6.QtWidgets import QFileDialog, QLineEdit, QWidget

from launcher.common.parsing import parse_number, parse_path
from launcher.models.adapters import chosen_adapter
from launcher.models.model import Model
from launcher.models.tuning import MOST_STRENGTH, ChosenAdapter
from launcher.ui.background import Background, while_alive
from launcher.ui.widgets.basics import (
    ElidedLabel,
    Label,
    button,
    column,
    field,
    panel,
    quiet_button,
    row,
    tip,
)

_ABOUT = (
    "A LoRA adapter is a small GGUF file that changes a model's style or skills. "
    "It must have been made for this model. A strength of 1 applies it as it was trained."
)


class AdapterList(QWidget):
    def __init__(
        self,
        background: Background,
        model: Model,
        chosen: Sequence[ChosenAdapter],
        complain: Callable[[str], None],
    ) -> None:
        super().__init__()
        self._background = background
        self._model = model
        self._complain = complain
        self._strengths: dict[str, QLineEdit] = {}  # by path
        self._lines = column()
        about = _ABOUT + (" Those from Ollama apply too." if model.adapters else "")
        add = button("Add adapter…", self._browse)
        self.setLayout(
            column(Label(about, muted=True, wrap=True), self._lines, row(add, None), None)
        )
        for adapter in chosen:
            self._show(adapter)

    def _browse(self) -> None:
        folder = os.path.dirname(self._model.path)
        path, _ = QFileDialog.getOpenFileName(self, "Add an adapter", folder, "GGUF (*.gguf)")
        if path:
            self._background.run(
                "check-adapter",
                partial(self._checked, path),
                while_alive(self, self._add),
                while_alive(self, lambda error: self._complain(error.message)),
            )

    def _checked(self, path: str) -> ChosenAdapter:
        """Reads the file, and raises unless it suits the model."""
        adapter = ChosenAdapter(str(parse_path(path)))
        chosen_adapter(self._model, adapter)
        return adapter

    def _add(self, adapter: ChosenAdapter) -> None:
        self._complain("")
        if adapter.path not in self._strengths:
            self._show(adapter)

    def _show(self, adapter: ChosenAdapter) -> None:
        name = ElidedLabel(os.path.basename(adapter.path))
        self._strengths[adapter.path] = strength = field("Strength", "1")
        strength.setText(f"{adapter.strength:.10g}")
        strength.setFixedWidth(70)
        strength.setToolTip(tip(adapter.path))
        controls = row(name, Label("Strength", muted=True), strength, grow=name)
        line = panel(controls)
        controls.addWidget(quiet_button("Remove", partial(self._remove, adapter.path, line)))
        self._lines.addWidget(line)

    def _remove(self, path: str, line: QWidget) -> None:
        del self._strengths[path]
        line.hide()
        line.deleteLater()

    def values(self) -> tuple[ChosenAdapter, ...]:
        most = MOST_STRENGTH
        return tuple(
            ChosenAdapter(path, parse_number(edit.text().strip() or "1", "a strength", -most, most))
            for path, edit in self._strengths.items()
        )
