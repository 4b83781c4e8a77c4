"""The colours, light and dark, for `resources/style.qss`. A phase has one colour everywhere."""

from string import Template
from typing import Literal, NamedTuple

from PySide6.QtCore import Qt
from PySide6.QtGui import QColor, QIcon, QPalette
from PySide6.QtWidgets import QApplication

from launcher.common.files import resource

Tone = Literal["good", "warn", "bad", "accent", "muted"]

SERIES = {
    "queue": "#8b94a3",
    "disk": "#e9a319",
    "pcie": "#d672b0",
    "runtime": "#4a9de8",
    "prepare": "#27ae84",
    "warmup": "#e8603c",
    "grow": "#2fb3c7",
    "restore": "#a9b52c",
    "prefill_disk": "#b07a3c",
    "prefill": "#8673f0",
    "images": "#d9b53c",
    "loading": "#c8702a",
    "busy": "#c9485b",
    "off_card": "#3f8fa8",
    "weights": "#4f68c9",
    "context": "#2fb3c7",
    "compute": "#b693e3",
    "driver": "#a89a86",
    "models": "#d9824b",
    "others": "#8b94a3",
}


class Colours(NamedTuple):
    window: str
    card: str
    raised: str
    border: str
    text: str
    muted: str
    accent: str
    selected: str
    good: str
    warn: str
    caution: str  # behind a warning; `warn` is dark enough to read, and would look muddy
    bad: str
    focus: str


LIGHT = Colours(
    window="#f4f5f7",
    card="#ffffff",
    raised="#eceef1",
    border="#d9dce2",
    text="#1b1e24",
    muted="#5d6572",
    accent="#c8450a",
    selected="#fdece1",
    good="#17794a",
    warn="#946000",
    caution="#ffb300",
    bad="#c02c2c",
    focus="#9aa1ad",
)
DARK = Colours(
    window="#15171b",
    card="#1e2127",
    raised="#2b2f37",
    border="#383d47",
    text="#e9ebef",
    muted="#a0a7b4",
    accent="#ff8a4a",
    selected="#3b2a20",
    good="#55cf8f",
    warn="#efbb4c",
    caution="#efbb4c",
    bad="#ff7d7d",
    focus="#6b7380",
)

_Role = QPalette.ColorRole
_ROLES = {
    "window": (_Role.Window,),
    "card": (_Role.Base, _Role.Button, _Role.AlternateBase, _Role.HighlightedText),
    "text": (_Role.WindowText, _Role.Text, _Role.ButtonText),
    "muted": (_Role.PlaceholderText,),
    "accent": (_Role.Highlight, _Role.Accent, _Role.Link),
}


_applied: list[Colours] = []  # asking Qt's palette for every stroke would slow painting down


def colours() -> Colours:
    return _applied[0] if _applied else LIGHT


def colour(name: str, alpha: int = 255) -> QColor:
    """Returns the colour of a series, a tone or any other field of `Colours`."""
    found = QColor(SERIES.get(name) or getattr(colours(), name))
    found.setAlpha(alpha)
    return found


def apply(choice: str) -> None:
    application = QApplication.instance()
    assert isinstance(application, QApplication)
    system_dark = application.styleHints().colorScheme() == Qt.ColorScheme.Dark
    chosen = DARK if choice == "dark" or (choice == "system" and system_dark) else LIGHT
    if not application.styleSheet():
        application.setStyle("Fusion")
    elif chosen is colours():
        return
    _applied[:] = [chosen]
    palette = QPalette(QColor(chosen.window))
    for name, roles in _ROLES.items():
        for role in roles:
            palette.setColor(role, QColor(getattr(chosen, name)))
    for role in _ROLES["text"]:
        palette.setColor(QPalette.ColorGroup.Disabled, role, QColor(chosen.muted))
    application.setPalette(palette)
    sheet = Template(resource("style.qss").read_text("utf-8"))
    chevron = resource("chevron.svg").as_posix()
    application.setStyleSheet(sheet.substitute(chosen._asdict(), chevron=chevron))


def icon() -> QIcon:
    return QIcon(str(resource("icon.svg")))
