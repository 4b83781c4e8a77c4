"""Colours and the style sheet, light and dark. A phase has one colour everywhere."""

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

_SHEET = """
QFrame#card {{ background: {card}; border: 1px solid {border}; border-radius: 10px; }}
QFrame#top {{ background: {card}; border-bottom: 1px solid {border}; }}
QFrame#bottom {{ background: {card}; border-top: 1px solid {border}; }}
QLabel#muted {{ color: {muted}; }}
QPushButton {{ background: {card}; border: 1px solid {border}; border-radius: 7px;
    padding: 5px 13px; }}
QPushButton:hover, QPushButton:checked {{ background: {raised}; }}
QPushButton:focus {{ border-color: {accent}; outline: none; }}
QPushButton#primary {{ background: {accent}; border-color: {accent}; color: {card};
    font-weight: 600; }}
QPushButton#primary:focus, QPushButton#primary:hover {{ border-color: {text}; }}
QPushButton:disabled, QPushButton#primary:disabled {{
    color: {muted}; background: {raised}; border-color: {raised}; }}
QLineEdit, QComboBox, QPlainTextEdit, QTextEdit, QListWidget, QTableView {{
    background: {card}; border: 1px solid {border}; border-radius: 7px; outline: none; }}
QLineEdit, QComboBox {{ padding: 5px 8px; }}
QTableView {{ padding-bottom: 5px; }}
QLineEdit:focus, QComboBox:focus, QPlainTextEdit:focus {{ border-color: {accent}; }}
QTextEdit:focus, QListWidget:focus, QTableView:focus {{ border-color: {focus}; }}
QLineEdit:disabled, QComboBox:disabled {{ color: {muted}; background: {raised}; }}
QComboBox {{ combobox-popup: 0; }}
QComboBox QAbstractItemView {{ border: 1px solid {border}; background: {card}; outline: none;
    selection-background-color: {selected}; selection-color: {text}; }}
QComboBox QAbstractItemView::item {{ padding: 4px 6px; color: {text}; }}
QComboBox QAbstractItemView::item:selected {{ background: {selected}; }}
QMenu {{ background: {card}; border: 1px solid {border}; padding: 4px; }}
QMenu::item {{ padding: 5px 18px 5px 10px; border-radius: 4px; color: {text}; }}
QMenu::item:selected {{ background: {selected}; }}
QMenu::item:disabled {{ color: {muted}; }}
QMenu::indicator {{ width: 11px; height: 11px; left: 6px; border: 1px solid {muted};
    border-radius: 3px; }}
QMenu::indicator:checked {{ background: {accent}; border-color: {accent}; }}
QMenu::separator {{ height: 1px; background: {border}; margin: 4px 6px; }}
QListWidget::item {{ padding: 5px 6px; color: {text}; }}
QListWidget::item:selected {{ background: {selected}; }}
QPushButton#quiet {{ background: transparent; border-color: transparent; color: {muted};
    padding: 2px 6px; text-align: left; }}
QPushButton#quiet:hover {{ background: {raised}; color: {text}; }}
QPushButton#quiet:disabled {{ color: {border}; }}
QPushButton#quiet:focus {{ border-color: {accent}; }}
QTextEdit#flat {{ background: transparent; border: none; }}
QFrame#bubble {{ background: {raised}; border-radius: 10px; }}
QFrame#code {{ background: {window}; border: 1px solid {border}; border-radius: 8px; }}
QComboBox::drop-down {{ border: none; width: 22px; }}
QComboBox::down-arrow {{ image: url("{chevron}"); width: 12px; height: 12px; }}
QHeaderView {{ background: transparent; }}
QHeaderView::section {{ background: transparent; color: {muted}; border: none;
    border-bottom: 1px solid {border}; padding: 6px 8px; }}
QTabWidget::pane, QScrollArea {{ border: none; }}
QTabBar {{ outline: none; qproperty-drawBase: 0; }}
QTabBar::tab {{ background: transparent; color: {muted}; padding: 7px 12px; margin-bottom: 8px;
    border-bottom: 2px solid transparent; font-weight: 600; }}
QTabBar::tab:hover {{ color: {text}; }}
QTabBar::tab:selected {{ color: {text}; border-color: {accent}; }}
QTabBar::tab:selected:focus {{ background: {selected}; }}
QProgressBar {{ background: {raised}; border: none; border-radius: 2px; max-height: 4px; }}
QProgressBar::chunk {{ background: {accent}; border-radius: 2px; }}
QSlider {{ min-height: 24px; }}
QSlider::groove:horizontal {{ height: 4px; background: {border}; border-radius: 2px; }}
QSlider::sub-page:horizontal {{ background: {accent}; border-radius: 2px; }}
QSlider::handle:horizontal {{ background: {card}; border: 2px solid {accent}; width: 12px;
    margin: -6px 0; border-radius: 8px; }}
QSlider::handle:horizontal:focus {{ background: {accent}; }}
QScrollBar {{ background: transparent; width: 10px; height: 10px; }}
QScrollBar::handle {{ background: {border}; border-radius: 3px; margin: 2px; min-height: 28px; }}
QScrollBar::add-line, QScrollBar::sub-line {{ width: 0; height: 0; }}
QScrollBar::add-page, QScrollBar::sub-page {{ background: transparent; }}
QSplitter::handle {{ background: transparent; }}
QBalloonTip QLabel {{ color: black; }} /* Qt's own tray notice is pale in every theme */
QToolTip {{ background: {card}; color: {text}; border: 1px solid {border}; padding: 5px; }}
"""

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
    application.setStyleSheet(
        _SHEET.format(chevron=resource("chevron.svg").as_posix(), **chosen._asdict())
    )


def icon() -> QIcon:
    return QIcon(str(resource("icon.svg")))
