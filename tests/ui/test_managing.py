import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from PySide6.QtCore import Qt
from PySide6.QtGui import QDesktopServices
from PySide6.QtWidgets import QApplication, QComboBox, QFileDialog, QLineEdit

from launcher.hardware.types import Drive
from launcher.models.synthetic import write_model
from tests.support import shapes
from tests.support.others import OllamaStore
from tests.support.status import last_status
from tests.support.widgets import named

pytestmark = pytest.mark.engine
CONTROL, SHIFT = Qt.KeyboardModifier.ControlModifier, Qt.KeyboardModifier.ShiftModifier


def listed(user):
    table = user.window.my_models.table
    user.waits(lambda: table.selected)
    return table


def test_a_model_that_works_only_in_ollama_leads_to_the_hub(app, home, hub, launch, tmp_path):
    blob = write_model(tmp_path / "m.gguf", replace(shapes.TINY, architecture="gptoss"))
    OllamaStore(home / ".ollama/models").put("gpt-oss:latest", model=blob)
    hub.put("owner/gpt-oss-GGUF/gpt-oss-Q8_0.gguf", b"")
    app.selection.choose(app.library.rescan().models[0])
    user = launch()
    user.clicks("Find a file that works")
    assert user.sees("Pick one to compare its files")


def test_keys_copy_show_and_alias_a_model(app, add_model, launch, monkeypatch):
    path, opened = add_model(), []
    monkeypatch.setattr(QDesktopServices, "openUrl", lambda url: not opened.append(url))
    user = launch()
    table = listed(user)
    user.sees("1 model · ")
    for modifiers, copied in ((CONTROL, "tiny"), (CONTROL | SHIFT, path)):
        user.presses(table, Qt.Key.Key_C, modifiers)
        assert QApplication.clipboard().text() == copied
    user.presses(table, Qt.Key.Key_E, CONTROL)
    assert [Path(url.toLocalFile()) for url in opened] == [Path(path).parent]
    user.presses(table, Qt.Key.Key_F2)
    for words in ("llama", "trained for", "not stated in the file", "never"):
        user.sees(words)
    user.enters(alias := named(user, QLineEdit, "New alias"), "TINY")
    user.sees("is the name of tiny already")
    user.enters(alias, "gpt-4o-mini")
    user.sees("Also answers to gpt-4o-mini")
    assert app.library.resolve("gpt-4o-mini").path == path
    user.clicks("Remove")
    user.waits(lambda: app.library.named("gpt-4o-mini") is None)


@pytest.mark.skipif(sys.platform != "linux", reason="looks into the freedesktop.org trash")
def test_delete_asks_first_and_uses_the_trash(app, add_model, launch, home):
    path, trash = add_model(), home / ".local/share/Trash/files"
    trash.parents[1].mkdir(parents=True)
    user = launch()
    user.clicks("Keep warm")
    user.waits(lambda: last_status(app).resident)
    user.presses(listed(user), Qt.Key.Key_Delete)
    assert "It has 1 file, " in user.sees("Move tiny to the trash?")
    user.clicks("Cancel")
    assert os.path.exists(path)
    user.presses(listed(user), Qt.Key.Key_Delete)
    user.clicks("Move to trash")
    user.sees("tiny is in the trash")
    assert (os.listdir(trash), last_status(app).resident) == (["tiny.gguf"], None)


def test_another_app_s_model_is_left_to_that_app(launch, home):
    path = write_model(home / ".lmstudio/models/o/r/theirs.gguf", shapes.TINY)
    user = launch()
    user.presses(listed(user), Qt.Key.Key_Delete)
    user.sees("is in the store of LM Studio. Use that app to delete it")
    assert path.exists()


def test_a_model_is_moved_from_the_menu_and_stays_chosen(app, add_model, launch, home, monkeypatch):
    add_model("a")
    add_model("b", shapes.DENSE)
    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(home / "elsewhere"))
    user = launch()
    (table := listed(user)).selectRow(1)
    next(action for action in table.actions() if action.text() == "Move to…").trigger()
    user.sees("b is now in")
    assert (app.selection.chosen.name, Path(app.selection.chosen.path).parents[1]) == (
        "b",
        home / "elsewhere",
    )
    user.waits(lambda: table.selected == app.selection.chosen.key)


def test_the_forecast_offers_a_faster_drive_and_one_click_moves_it(
    app, add_model, launch, home, monkeypatch
):
    add_model("big", replace(shapes.SLOW, layers=60), hollow=True)
    (fast := home / "fast").mkdir()
    usage = shutil.disk_usage(home)._replace(total=10**12, free=10**11)
    drives = {True: Drive(str(fast), "nvme4"), False: Drive(str(home), "usb2")}
    monkeypatch.setattr(app.hardware, "drive_of", lambda p: drives[Path(p).is_relative_to(fast)])
    monkeypatch.setattr(app.hardware, "mounts", lambda: [str(home), str(fast)])
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    user = launch()
    user.sees(" s there instead of ")
    user.clicks("Move it there")
    user.sees("big is now in")
    assert (app.selection.chosen.name, Path(app.selection.chosen.path).is_relative_to(fast)) == (
        "big",
        True,
    )


def test_get_models_carries_the_context_marks_what_is_here_and_forgets_a_table(
    app, hub, launch, tmp_path
):
    hub.put("o/repo/m-Q8_0.gguf", write_model(tmp_path / "m.gguf", shapes.TINY))
    user = launch()
    remote = user.opens("Get models")
    user.enters(remote.query, "o/repo")
    user.waits(lambda: remote.pane.table.rows)
    user.picks(named(user, QComboBox, "Context to compare at"), "Context 2,048")
    user.clicks("Download Q8_0")
    user.waits(lambda: remote.pane.table.rows[0].cells[1].below == "✓ here")
    assert app.selection.tuning_of(app.library.named("m-Q8_0")).context == 2048
    user.window.resize(1900, 1000)
    user.waits(lambda: remote.pane.curves.isVisible() and remote.pane.curves.speed.points)
    assert remote.pane.action.text() == "Show in My models"
    user.enters(remote.query, "o/missing")
    user.waits(lambda: remote.pane.advice._tone == "bad")
    assert remote.pane.table.rows == []
    user.enters(remote.query, "900 GB")
    user.waits(lambda: remote.pane.table.rows)
    assert remote.pane.advice._tone == "warn"
