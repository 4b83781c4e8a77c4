import csv
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import replace
from itertools import product
from pathlib import Path

import psutil
import pytest
from PySide6.QtCore import QMimeData, QPoint, Qt, QUrl
from PySide6.QtGui import QImage
from PySide6.QtWidgets import (
    QAbstractButton,
    QComboBox,
    QFileDialog,
    QLabel,
    QLineEdit,
    QScrollArea,
    QWidget,
)

from launcher.app import Preheat
from launcher.models.synthetic import write_model
from launcher.models.tuning import Tuning
from launcher.residency.process import job
from launcher.storage.profile import Profile
from launcher.ui import theme
from launcher.ui.shell.single_instance import claim_window
from tests.support import shapes
from tests.support.disks import full_disk
from tests.support.fake_nvml import rtx_3060
from tests.support.prompts import from_scratch
from tests.support.status import last_status
from tests.support.widgets import named

pytestmark = pytest.mark.engine


def column(table, number=0):
    return [row.cells[number].text for row in table.rows]


def test_the_main_job(app, starter, launch, tmp_path, monkeypatch):
    user = launch()
    user.sees("A short question waits about")
    user.sees("A long document of 4,000 tokens")
    user.sees("Ready in about")
    user.sees("Fits in RAM")
    user.clicks("Keep warm")
    user.sees("because Keep warm is on")
    worker = psutil.Process(last_status(app).pid)

    chat = user.opens("Try it")
    for turn, question in enumerate(("What is the capital of France? One word.", "Thank you."), 1):
        user.enters(chat.input, question)
        user.waits(lambda turn=turn: chat.transcript.toPlainText().count("First token in") == turn)
    assert "Paris" in chat.transcript.toPlainText()
    assert "prompt tokens reused" in chat.turns[-1].reason

    latency = user.opens("Latency")
    user.sees("On a warm model the same request takes")
    assert [
        len(latency.charts.marks.data),
        len(latency.charts.waits.bars["prefill"].opts["y1"]),
    ] == [1, 2]
    for label, name in (("Export CSV", "out.csv"), ("Save chart", "out.png")):
        monkeypatch.setattr(
            QFileDialog, "getSaveFileName", lambda *_, name=name: (str(tmp_path / name), "")
        )
        user.clicks(label)
        user.sees(name)
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as stream:
        assert [row["start"] for row in csv.DictReader(stream)] == ["first", "steady"]
    assert QImage(str(tmp_path / "out.png")).width() > 400

    user.clicks("Keep warm")
    user.sees("unloads in")
    user.enters(user.window.header.idle.lineEdit(), "1 sec")
    user.sees("Unloaded because it was idle for 1 s")
    user.waits(lambda: not worker.is_running())


def test_the_first_run_offers_the_starter_and_says_why_it_failed(launch):
    user = launch()
    user.clicks("Get the starter model")
    user.sees("HF_HUB_OFFLINE is set")
    user.clicks("Discard")
    user.waits(lambda: not user.window.app.downloads.transfers)


def test_the_list_sorts_filters_and_notices_new_and_dropped_files(app, add_model, launch, home):
    add_model("b-large", shapes.DENSE)
    Path(add_model("a-cut")).write_bytes(b"GGUF")
    user = launch()
    table = user.window.my_models.table
    user.waits(lambda: column(table, 3) == ["Problem", "Fits"])
    add_model("c-small")
    write_model(home / "dropped/d.gguf", shapes.SLOW)
    data = QMimeData()
    user.waits(lambda: len(table.rows) == 3)
    data.setUrls([QUrl.fromLocalFile(home / "dropped")])
    user.drops(user.window, data)
    user.waits(lambda: len(table.rows) == 4)
    header = table.horizontalHeader()
    size = QPoint(header.sectionViewportPosition(1) + 15, 10)
    for heading in ("Size ↑", "Size ↓"):
        user.qtbot.mouseClick(header.viewport(), Qt.MouseButton.LeftButton, pos=size)
        assert table.model().headerData(1, Qt.Orientation.Horizontal) == heading
    assert column(table) == ["d", "b-large", "c-small", "a-cut"]
    user.qtbot.mouseClick(
        table.viewport(),
        Qt.MouseButton.LeftButton,
        pos=table.visualRect(table.model().index(3, 0)).center(),
    )
    user.sees("cut off")
    user.qtbot.keyClick(table, Qt.Key.Key_Up)
    app.settings.close()
    with Preheat() as restarted:
        assert restarted.selection.chosen.name == "c-small"
    user.qtbot.keyClicks(user.window.my_models.filter, "q8 folder")
    assert column(table) == ["d"]


def test_a_spill_is_explained_and_fixed_with_one_click(app, add_model, launch):
    add_model("14B", shapes.QWEN_14B, hollow=True)
    user = launch()
    forecast = user.opens("Forecast")
    user.sees("Exact")
    user.clicks("What if")
    user.picks(named(user, QComboBox, "What if: GPU"), "12 GiB card")
    user.sees("Fits on the GPU")
    user.qtbot.keyClick(forecast.slider, Qt.Key.Key_End)
    assert (forecast.context.text(), forecast.estimate.fit.verdict) == ("32,768", "spills")
    roomy = user.sees("fits up to").split()[3]
    user.clicks(f"Use a context of {roomy}")
    user.sees("Fits on the GPU")
    user.enters(forecast.context, "lots")
    user.sees("not a context size")
    user.enters(forecast.context, "8k")
    user.waits(lambda: forecast.estimate.tuning.context == 8192)
    user.clicks("Model settings")
    user.picks(named(user, QComboBox, "Context cache"), "Half (q8_0)")
    user.sees("Context 820 MiB")  # 816 for the cache itself, and its rotation tables


def test_the_open_forecast_takes_up_the_speeds_of_replies(app, tiny, launch, monkeypatch):
    monkeypatch.setattr(job, "_NOTABLE_SHARE", 2)  # the other tests share this machine's cores

    def reply_to(prompt):
        from_scratch(app, tiny, list(prompt), 16)
        app.telemetry.flush()

    user = launch()
    user.opens("Forecast")
    reply_to([5])
    user.sees("1 load of this model")
    user.sees("Both speeds are assumed")
    reply_to([6])
    reply_to([7])
    user.sees("Prompt speed is assumed, reply speed measured")
    reply_to(range(10, 110))
    user.sees("Both speeds are measured")


def test_what_is_tried_in_a_what_if_is_not_saved(app, add_model, launch):
    add_model("14B", shapes.QWEN_14B, hollow=True)
    user = launch()
    forecast = user.opens("Forecast")
    user.sees("Exact")
    user.enters(forecast.context, "8k")  # for the real machine, and not yet saved
    user.clicks("What if")
    user.picks(named(user, QComboBox, "What if: GPU"), "20 GiB card")
    user.sees("What if:")
    user.enters(forecast.context, "64k")
    user.clicks("Use a q8_0 cache")
    user.waits(lambda: forecast.estimate.tuning == Tuning(context=65_536, kv_type="q8_0"))
    user.enters(forecast.context, "16k")  # it has not settled when the what-if ends
    user.clicks("Back to my PC")
    user.waits(lambda: forecast.estimate.tuning == Tuning(context=8192))
    assert app.selection.tuning_of(app.selection.chosen) == Tuning(context=8192)


def test_a_benchmark_stays_as_a_chart_apart_from_the_user_s_totals(add_model, launch):
    add_model()
    user = launch()
    latency = user.opens("Latency")
    user.sees("No requests yet")
    assert not latency.charts.canvas.isVisible()
    user.clicks("Run benchmark")
    user.sees("Benchmark of tiny")
    user = launch(restart=True)
    latency = user.opens("Latency")
    for words in ("Benchmark of tiny", "Cached", "No warm-up", "Warm", "No requests yet"):
        user.sees(words)
    assert [row.cells[2].text for row in latency.table.rows] == ["Unloaded tiny"]  # as it quit


def test_a_repository_is_compared_and_downloaded_and_nothing_is_fetched_unasked(
    app, hub, launch, tmp_path
):
    for label, shape in (("Q4_0", shapes.TINY), ("Q8_0", shapes.DENSE)):
        hub.put(f"o/repo/m-{label}.gguf", write_model(tmp_path / "m.gguf", shape))
    user = launch()
    remote = user.opens("Get models")
    user.clicks("Compare its files")
    user.sees("marked rough")
    user.enters(remote.query, "9 GB")
    user.waits(lambda: column(remote.pane.table, 1) == ["8.4 GiB"])
    assert hub.requests == []
    user.enters(remote.query, "repo")
    user.sees("Most downloaded")
    remote.table.selectRow(0)
    user.waits(
        lambda: (
            [row.cells[0][:2] for row in remote.pane.table.rows]
            == [("Q4_0", ""), ("Q8_0", "★ best")]
        )
    )
    user.clicks("Download Q8_0")
    user.sees("m-Q8_0 is in My models")
    assert app.selection.chosen.name == "m-Q8_0"


def test_the_machine_tab_shows_the_card_and_overrides_a_drive(app, add_model, launch, nvml):
    nvml.cards = [rtx_3060()]
    add_model()
    user = launch()
    user.sees("To use your NVIDIA GeForce RTX 3060")
    user.clicks("Use my GPU")
    user.sees("still uses the bundled engine")
    user.clicks("No thanks")
    assert not (user.window.gpu_offer.isVisible() or app.settings.now.offer_gpu_engine)
    user.opens("Machine")
    user.sees("PCIe 4.0 x16 at most")
    user.sees("of 12.0 GiB free")
    switch = next(b for b in user.visible(QAbstractButton) if b.text() == "Switch")
    builds = named(user, QComboBox, "Engine build")
    assert not switch.isEnabled()
    user.picks(builds, builds.itemText(1))
    assert switch.isEnabled()
    mount = app.forecasts.drive_of(app.selection.chosen.path).mount
    user.picks(named(user, QComboBox, f"Class of drive {mount}"), "Hard disk")
    user.waits(lambda: "Hard disk" in user.window.my_models.table.rows[0].cells[0].below)


def test_settings_take_effect_at_once_or_name_the_cause(app, launch):
    user = launch()
    user.clicks("Settings")
    user.picks(named(user, QComboBox, "Theme"), "Dark")
    user.waits(lambda: theme.colours() is theme.DARK)
    user.opens("Endpoint")
    user.enters(named(user, QLineEdit, "Port"), "eleven")
    user.sees("not a port")
    user.opens("Conversations")
    user.enters(named(user, QLineEdit, "Size limit"), "2 GB")
    user.waits(lambda: app.settings.now.conversations_limit_bytes == 2 * 1024**3)
    user.opens("Advanced")
    user.sees("insecure")


def test_the_tray_keeps_a_model_warm_in_one_click(app, add_model, launch):
    add_model()
    user = launch()
    menu = user.window.tray.menu
    menu.aboutToShow.emit()
    next(action for action in menu.actions() if action.text() == "tiny (cold)").trigger()
    user.waits(lambda: last_status(app).resident and user.window.header.keep_warm.isChecked())


def test_qt_s_own_tray_notice_can_be_read_in_the_dark_theme(app, launch):
    app.settings.update(theme="dark")
    launch()
    notice = type("QBalloonTip", (QWidget,), {})()  # private to Qt, and matched by its name
    words = QLabel("Paged out", notice)
    words.ensurePolished()
    assert words.palette().color(words.foregroundRole()).lightness() < 64


def test_the_endpoint_opens_only_once_a_damaged_settings_file_is_mended(app, launch):
    path = Profile.current().settings
    path.parent.mkdir(exist_ok=True)
    path.write_text('{\n"api_key": k}')
    app.settings.reload()
    user = launch()
    user.sees("Cannot read line 2")
    user.waits(lambda: not user.window.footer.serve.isChecked())
    assert user.window.server.url is None
    path.write_text('{\n"api_key": "k"}')
    user.waits(lambda: user.window.server.url)
    assert app.settings.now.api_key == "k"
    user.waits(lambda: not user.window.messages.isVisible())


def test_a_setting_that_cannot_be_saved_is_announced_each_time(app, launch):
    user = launch()
    with full_disk():
        for look in ("dark", "light"):
            app.settings.update(theme=look)
            user.sees("disk is full")
            user.clicks("Dismiss")


def test_every_view_is_plain_named_and_fits_a_small_screen(add_model, launch):
    add_model("&amp; " + "長い名前" * 15, replace(shapes.TINY, architecture="<b>bold</b>"))
    user = launch()
    user.window.resize(1240, 660)
    user.sees("<b>bold</b>")
    for title in user.window.pages:
        user.opens(title)
        user.qtbot.wait(300)
        assert (
            user.window.minimumSizeHint().boundedTo(user.window.size())
            == user.window.minimumSizeHint()
        )
        assert user.window.size().toTuple() == (1240, 660)
        assert not any(area.horizontalScrollBar().maximum() for area in user.visible(QScrollArea))
        assert {label.textFormat() for label in user.visible(QLabel)} == {Qt.TextFormat.PlainText}
        for widget in user.visible(QWidget):
            if widget.focusPolicy() & Qt.FocusPolicy.TabFocus and not widget.focusProxy():
                assert widget.accessibleName() or (
                    isinstance(widget, QAbstractButton) and widget.text()
                ), widget


def test_a_second_start_hands_over_to_the_first_and_ends(app, launch, home):
    path = write_model(home / "elsewhere.gguf", shapes.TINY)
    with ExitStack() as running:
        assert claim_window(app.profile, "", running)
        user = launch()
        second = subprocess.Popen([sys.executable, "-m", "launcher", path.name], cwd=home)
        user.qtbot.waitUntil(lambda: second.poll() is not None, timeout=60_000)
    assert second.returncode == 0
    user.waits(lambda: app.settings.now.chosen == str(path))


def places(window):
    parts = (window.lists, window.tabs, window.header, window.footer)
    return [(part.mapTo(window, QPoint()), part.size()) for part in parts]


def test_a_notice_moves_nothing_and_fades_and_can_be_recalled(app, add_model, launch):
    add_model()
    user = launch()
    user.sees("Exact")
    before, messages = places(user.window), user.window.messages
    app.notices.add("Something is amiss. " * 12)
    user.sees("Something is amiss")
    user.qtbot.wait(50)
    assert places(user.window) == before
    assert user.window.rect().contains(messages.mapTo(user.window, messages.rect().bottomRight()))
    messages.expiry.start(0)
    user.waits(lambda: not messages.isVisible())
    user.clicks("1 earlier notice")
    user.sees("Something is amiss")


def test_the_list_can_be_hidden_and_stays_so(add_model, launch):
    add_model()
    user = launch()
    user.clicks("Hide list")
    user.waits(lambda: user.window.tabs.width() > user.window.width() - 40)
    user = launch(restart=True)
    assert not user.window.lists.isVisible()
    user.presses(user.window, Qt.Key.Key_F, Qt.KeyboardModifier.ControlModifier)
    assert user.window.my_models.filter.isVisible()


@pytest.mark.parametrize("shade", ["light", "dark"])
def test_the_highlighted_row_of_a_drop_down_can_be_read(app, add_model, launch, shade):
    add_model()
    app.settings.update(theme=shade)
    user = launch()
    user.opens("Latency")
    for choice in (named(user, QComboBox, "Period"), user.window.header.idle):
        choice.showPopup()
        view = choice.view()
        view.setCurrentIndex(index := view.model().index(1, 0))
        area = view.visualRect(index).adjusted(4, 3, -4, -3)
        image = view.viewport().grab(area).toImage()
        choice.hidePopup()
        points = product(range(image.width()), range(image.height()))
        shades = [image.pixelColor(*point).lightness() for point in points]
        assert max(shades) - min(shades) > 100
