"""Cards by name, the check, and stepping aside, in the window."""

import json
import subprocess
import sys

import pytest
from PySide6.QtWidgets import QApplication, QComboBox, QLineEdit

from tests.support import shapes
from tests.support.widgets import named

pytestmark = pytest.mark.engine


def test_the_curves_follow_a_named_card_and_mark_its_spill_point(add_model, launch):
    add_model("14b", shapes.QWEN_14B, hollow=True)
    user = launch()
    tab = user.opens("Forecast")
    user.clicks("What if")
    user.picks(named(user, QComboBox, "What if: GPU"), "RTX 3060 12 GB")
    user.waits(lambda: tab.estimate and tab.estimate.machine.cards and tab.curves.isVisible())
    edge, words = tab.curves.speed.edge
    speeds, waits = dict(tab.curves.speed.points), dict(tab.curves.first_token.points)
    assert (edge, words) == (tab.estimate.fit.max_context, "spills")
    assert speeds[512] > speeds[edge] > 2 * speeds[32_768]
    assert list(waits.values()) == sorted(waits.values())


def test_my_models_follows_the_what_if(add_model, launch):
    add_model("14b", shapes.QWEN_14B, hollow=True)
    user = launch()
    table = user.window.my_models.table
    user.opens("Forecast")
    user.clicks("What if")
    for card, verdict in (("6 GiB card", "Spills"), ("24 GiB card", "Fits")):
        user.picks(named(user, QComboBox, "What if: GPU"), card)
        user.waits(lambda verdict=verdict: [row.cells[-1].text for row in table.rows] == [verdict])


def test_a_size_s_comparison_says_what_a_faster_drive_would_buy(launch):
    user = launch()
    tab = user.opens("Get models")
    user.enters(next(w for w in tab.findChildren(QLineEdit)), "5 GB")
    user.clicks("What if")
    user.picks(named(user, QComboBox, "What if: drive"), "Hard disk")
    assert user.sees("instead of 3").startswith("From an NVMe 3.0 drive")
    user.picks(named(user, QComboBox, "What if: drive"), "NVMe 5.0")
    user.sees("A faster drive would make little difference")


def test_the_check_runs_from_the_machine_tab(launch, quick_measurement):
    user = launch()
    user.opens("Machine")
    user.clicks("Measure this machine")
    user.sees("Forecast without it")
    user.clicks("Copy record")
    assert [one["device"] for one in json.loads(QApplication.clipboard().text())] == ["CPU"]


def test_the_header_and_the_tray_say_who_has_the_card(app, add_model, launch):
    add_model()
    user = launch()
    user.clicks("Keep warm")
    user.sees("Kept warm")
    tray = user.window.tray
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as game:
        app.aside.hold(game.pid, "<b>Quest")
        user.sees("<b>Quest has the card")
        user.waits(lambda: "Stepped aside for \u2039b\u203aQuest" in tray.toolTip())
        next(a for a in tray.menu.actions() if a.text().startswith("Take the card back")).trigger()
        user.sees("Kept warm")
        game.kill()

    user.window.open_settings()
    user.opens("Games")
    user.enters(named(user, QLineEdit, "Programs to step aside for"), 'a.exe, b; "C:\\My, Games"')
    assert app.settings.now.step_aside_for == ("a.exe", "b", "C:\\My, Games")
