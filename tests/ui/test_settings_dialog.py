"""Settings can be changed without editing their file."""

from msgspec.structs import asdict
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QLineEdit

from launcher.ui.widgets.switch import Switch
from tests.support.widgets import named

SWITCHED_IN_THE_WINDOW = {"serve", "keep_chats"}


def test_each_setting_that_is_on_or_off_has_one_switch(app, launch, ollama_port):
    user = launch()
    before = asdict(app.settings.now)
    user.clicks("Settings")
    dialog = user.window._dialog
    for index in range(dialog.tabs.count()):
        dialog.tabs.setCurrentIndex(index)
        for switch in dialog.tabs.currentWidget().findChildren(Switch):
            if not switch.text().startswith("Start at login"):  # the system stores that one
                user.qtbot.mouseClick(switch, Qt.MouseButton.LeftButton)
    flipped = {
        key: not value
        for key, value in before.items()
        if isinstance(value, bool) and key not in SWITCHED_IN_THE_WINDOW
    }
    user.waits(lambda: asdict(app.settings.now) == before | flipped)


def test_the_address_is_checked_before_it_is_saved(app, launch):
    user = launch()
    user.clicks("Settings")
    user.opens("Endpoint")
    user.enters(named(user, QLineEdit, "Address"), "my pc")
    user.sees("“my pc” is not an address")
    assert app.settings.now.host == "127.0.0.1"
    user.enters(named(user, QLineEdit, "Address"), "[::1]")
    assert app.settings.now.host == "::1"
