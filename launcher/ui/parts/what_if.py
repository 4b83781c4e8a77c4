"""The window's one what-if: the controls that describe another PC, and its banner."""

from collections.abc import Callable

from msgspec.structs import replace
from PySide6.QtCore import Qt, QTimer, Signal
from PySide6.QtGui import QFocusEvent
from PySide6.QtWidgets import QComboBox, QCompleter, QPushButton, QWidget

from launcher.common.errors import PreheatError
from launcher.common.units import GIB
from launcher.forecast.machine.cards import Spec, all_cards, find_card
from launcher.forecast.machine.ram_speed import RamSpeed
from launcher.forecast.machine.what_if import WhatIf
from launcher.hardware.types import DRIVE_CLASSES, Link
from launcher.ui.background import Background
from launcher.ui.widgets.basics import Choice, Label, button, column, field, panel, row
from launcher.ui.widgets.callout import Callout

DRIVE_OPTIONS = [(found.label, kind) for kind, found in DRIVE_CLASSES.items() if kind != "unknown"]
_LINKS = [Link(generation, width) for generation in (5, 4, 3) for width in (16, 8, 4, 1)]
_CARD_SIZES = (4, 6, 8, 10, 11, 12, 16, 20, 24, 32, 48, 96)
_RAM_SIZES = (8, 16, 24, 32, 48, 64, 96, 128, 192, 256)
_RAM_SPEEDS = (
    *(f"DDR4-{rate}" for rate in (2400, 2666, 3200, 3600)),
    *(f"DDR5-{rate}" for rate in (4800, 5600, 6000, 6400, 7200, 8000)),
    "DDR4-3200, 1 channel",
    "DDR5-5600, 1 channel",
    "DDR4-3200, 4 channels",
    "DDR5-5600, 4 channels",
    "DDR5-8000, 4 channels",
)
_CORES = (2, 4, 6, 8, 12, 16, 24, 32)


class _CardChoice(Choice):
    """Lists the cards whose names hold what is typed. Enter takes the likeliest of them."""

    def __init__(self, chosen: Callable[..., object], unknown: Callable[[str], object]) -> None:
        sizes = [(f"{size} GiB card", size * GIB) for size in _CARD_SIZES]
        named = [(spec.label, spec) for spec in all_cards()]
        super().__init__(
            "What if: GPU",
            [("My GPU", None), ("No GPU", 0), *sizes, *named],
            chosen,
            "What if: a card by its size or its name. Type any part of it, such as 3060.",
        )
        self._unknown = unknown
        self._field = field("What if: search the cards", "Type a card, such as 3060", self._take)
        self._field.setStyleSheet("padding: 0; border: none; background: transparent")
        self.setLineEdit(self._field)
        self.setInsertPolicy(QComboBox.InsertPolicy.NoInsert)
        search = QCompleter(self.model(), self)
        search.setFilterMode(Qt.MatchFlag.MatchContains)
        search.setCaseSensitivity(Qt.CaseSensitivity.CaseInsensitive)
        search.setMaxVisibleItems(self.maxVisibleItems())
        self.setCompleter(search)

    def focusInEvent(self, event: QFocusEvent) -> None:
        super().focusInEvent(event)
        if event.reason() == Qt.FocusReason.MouseFocusReason:  # so that typing replaces the text
            QTimer.singleShot(0, self, self._field.selectAll)

    def _take(self, text: str) -> None:
        index = self.findText(text.strip(), Qt.MatchFlag.MatchFixedString) if text.strip() else 0
        if index < 0:
            try:
                index = self.findText(find_card(text).label)
            except PreheatError:
                index = self.findText(text.strip(), Qt.MatchFlag.MatchContains)
        if index < 0:
            self._unknown(f"Preheat knows no card “{text}”. Choose one by its size instead.")
            index = self.currentIndex()
        self.setCurrentIndex(index)
        self.activated.emit(index)


class WhatIfBar(QWidget):
    """Holds the window's one what-if: the controls while they are open, and a banner while any
    other hardware is chosen."""

    changed = Signal()
    _opened = Signal(bool)

    def __init__(self, background: Background) -> None:
        super().__init__()
        self.value = WhatIf()
        self._background = background
        self._banner = Callout()
        self._choices: list[Choice] = []
        self._controls: QWidget | None = None  # made when first wanted, because styling is slow
        self._is_open = False
        self._stack = column(self._banner, spacing=6)
        self.setLayout(self._stack)
        self.hide()

    @property
    def is_on(self) -> bool:
        return self.value != WhatIf()

    def opener(self) -> QPushButton:
        """Makes a button that shows and hides the controls."""
        made = button("What if…", self.toggle, hint="Forecast for another PC (Ctrl+Shift+I)")
        made.setCheckable(True)
        made.setChecked(self._is_open)
        self._opened.connect(made.setChecked)
        return made

    def toggle(self) -> None:
        self._open(not self._is_open)

    def leave(self) -> None:
        for choice in self._choices:
            choice.select(None)
        self._open(False)
        self._set(WhatIf())

    def _open(self, wanted: bool) -> None:
        if self._controls is None:
            self._choices = self._make_choices()
            self._controls = panel(row(Label("What if", muted=True), *self._choices, None))
            self._stack.insertWidget(0, self._controls)
        self._is_open = wanted
        self._controls.setVisible(wanted)
        self.setVisible(wanted or self.is_on)
        self._opened.emit(wanted)
        if wanted:
            self._choices[0].setFocus(Qt.FocusReason.ShortcutFocusReason)

    def _make_choices(self) -> list[Choice]:
        sizes = [(f"{size} GiB RAM", size * GIB) for size in _RAM_SIZES]
        speeds = [(name, RamSpeed.parse(name)) for name in _RAM_SPEEDS]
        cores = [(f"{count} cores", count) for count in _CORES]
        links = [(str(link), link) for link in _LINKS]
        systems = [("Windows", "windows"), ("Linux", "linux")]
        return [
            _CardChoice(self._set_card, self._background.failed.emit),
            self._choice("ram", "RAM", [("My RAM", None), *sizes]),
            self._choice("ram_speed", "RAM speed", [("My RAM speed", None), *speeds]),
            self._choice("cores", "CPU cores", [("My CPU", None), *cores]),
            self._choice("disk", "drive", [("My drive", None), *DRIVE_OPTIONS]),
            self._choice("link", "PCIe link", [("My PCIe link", None), *links]),
            self._choice("system", "system", [("My system", None), *systems]),
        ]

    def _choice(self, part: str, title: str, options: list[tuple[str, object]]) -> Choice:
        name = f"What if: {title}"
        return Choice(
            name, options, lambda value: self._set(replace(self.value, **{part: value})), name
        )

    def _set_card(self, card: Spec | int | None) -> None:
        gpu, vram = (card, None) if isinstance(card, Spec) else (None, card)
        self._set(replace(self.value, gpu=gpu, vram=vram))

    def _set(self, value: WhatIf) -> None:
        if value == self.value:
            return
        self.value = value
        parts = [c.itemText(c.currentIndex()) for c in self._choices if c.value is not None]
        rest = " The rest is as on your PC." if len(parts) < len(self._choices) else ""
        words = (
            f"The forecasts are for another PC: {' · '.join(parts)}.{rest} "
            "Nothing that you try is saved."
        )
        actions = [("Back to my PC", self.leave)]
        self._banner.display(words if self.is_on else "", "accent", actions, beside=True)
        self.setVisible(self._is_open or self.is_on)
        self.changed.emit()
