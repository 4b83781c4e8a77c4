import os

import pytest
from PySide6.QtCore import QFile, QPoint, Qt
from PySide6.QtWidgets import QComboBox, QFileDialog, QInputDialog, QLineEdit, QMenu, QPlainTextEdit

from launcher.chat.requests import Ending, Sampling
from launcher.models.layout import RopeScaling
from launcher.models.tuning import ChosenAdapter
from tests.support import shapes
from tests.support.adapters import write_adapter
from tests.support.widgets import named

pytestmark = pytest.mark.engine


def from_the_menu(user, words):
    """Chooses the entry, and returns whether it was ticked."""
    table = user.window.my_models.table
    user.waits(lambda: table.selected)
    table.customContextMenuRequested.emit(QPoint(5, 5))
    (menu,) = user.visible(QMenu)
    action = next(action for action in menu.actions() if action.text() == words)
    ticked = action.isChecked()
    user.qtbot.mouseClick(menu, Qt.MouseButton.LeftButton, pos=menu.actionGeometry(action).center())
    return ticked


def test_every_setting_is_made_in_the_window(app, tiny, launch, tmp_path, monkeypatch):
    user = launch()
    user.clicks("Model settings")
    user.waits(
        lambda: named(user, QComboBox, "Batch size").currentText() == "Automatic (512 tokens)"
    )
    assert "Automatic" not in [choice.currentText() for choice in user.visible(QComboBox)]
    user.picks(named(user, QComboBox, "RoPE scaling"), "YaRN, 4 times")
    user.clicks("Replies, chat template")
    assert named(user, QLineEdit, "Top K").placeholderText() == "Automatic (40)"
    typed = {"Stop strings": r"\nUser:, a\,b\s", "Reply limit": "200", "Seed": "7"}
    for name, text in typed.items():
        named(user, QLineEdit, name).setText(text)
    user.opens("More samplers")
    named(user, QLineEdit, "Token bias").setText("5: -2.5")
    user.enters(order := named(user, QLineEdit, "Sampler order"), "top_k, best")
    user.sees("“best” is not a sampler")
    order.setText("top_k")
    user.opens("Chat template")
    named(user, QPlainTextEdit, "Chat template").setPlainText("\n{{ .Prompt }}")
    user.clicks("Save")
    user.sees("not valid Jinja at line 2")
    user.clicks("Start from the file's")
    user.waits(lambda: "messages" in named(user, QPlainTextEdit, "Chat template").toPlainText())
    user.opens("Adapters")
    adapter = str(write_adapter(tmp_path / "a.gguf", app.profile.models / "tiny.gguf"))
    paths = [adapter, tiny.path]
    monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: (paths.pop(), ""))
    user.clicks("Add adapter")
    user.sees("is not a LoRA adapter")
    user.clicks("Add adapter")
    user.sees("Strength")
    named(user, QLineEdit, "Strength").setText("0.5")
    user.clicks("Save")
    tuning = app.selection.tuning_of(tiny)
    assert tuning.adapters == (ChosenAdapter(adapter, 0.5),)
    assert tuning.rope_scaling == RopeScaling("yarn", 4) and "messages" in tuning.chat_template
    assert app.selection.ending_of(tiny) == Ending(("\nUser:", "a,b "), 200)
    assert app.selection.sampling_of(tiny) == Sampling(
        seed=7, logit_bias={5: -2.5}, samplers=("top_k",)
    )
    from_the_menu(user, "Model settings…")
    assert {name: named(user, QLineEdit, name).text() for name in typed} == typed


def test_the_menu_loads_keeps_warm_and_renames(app, tiny, launch):
    user = launch()
    from_the_menu(user, "Load")
    user.waits(lambda: app.residents.snapshot.residents)
    assert (from_the_menu(user, "Keep warm"), app.settings.now.kept) == (False, (tiny.key,))
    assert (from_the_menu(user, "Keep warm"), app.settings.now.kept) == (True, ())
    from_the_menu(user, "Rename…")
    user.enters(user.visible(QInputDialog)[0].findChild(QLineEdit), "Helper")
    user.waits(lambda: user.window.my_models.table.rows[0].cells[0].text == "Helper")
    from_the_menu(user, "Unload")
    user.waits(lambda: not app.residents.snapshot.residents)


def test_keys_in_the_filter_choose_a_model_that_can_be_deleted_without_a_trash(
    app, add_model, launch, monkeypatch
):
    monkeypatch.setattr(QFile, "moveToTrash", lambda _: False)
    first, second = add_model("first"), add_model("second", shapes.DENSE)
    user = launch()
    tab = user.window.my_models
    user.waits(lambda: len(tab.table.rows) == 2)
    for key, words, path in ((Qt.Key.Key_Return, "sec", second), (Qt.Key.Key_Down, "fir", first)):
        tab.filter.setText(words)
        user.presses(tab.filter, key)
        assert (app.selection.chosen.path, tab.table.hasFocus()) == (path, True)
    user.presses(tab.filter, Qt.Key.Key_Escape)
    assert (tab.filter.text(), len(tab.table.rows)) == ("", 2)
    user.presses(tab.table, Qt.Key.Key_Delete)
    user.clicks("Move to trash")
    user.sees("This cannot be undone")
    assert os.path.exists(first)
    user.clicks("Delete permanently")
    user.sees("first is deleted")
    assert (os.path.exists(first), os.path.exists(second)) == (False, True)
