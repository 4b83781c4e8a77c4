"""Files as each format version wrote them. They must open whole in every later version."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import msgspec
import pytest

from launcher.forecast.basis import load_key
from launcher.forecast.latency import RequestRecord, Transition
from launcher.forecast.samples import LoadSample, ReadSample, Trial
from launcher.models.layout import EngineOptions
from launcher.models.model import Model
from launcher.storage.history import History
from launcher.storage.settings import SettingsFile

FIXTURES = Path(__file__).parent.parent / "fixtures"


def test_settings_of_version_1(home):
    path = Path(shutil.copy(FIXTURES / "settings-1.json", home))
    stored = json.loads(path.read_text("utf-8"))
    opened = json.loads(msgspec.json.encode(SettingsFile(path, pytest.fail).now))
    assert stored.pop("version") == 1
    assert {key: opened[key] for key in stored} == stored


def test_history_of_version_1(home):
    path = Path(shutil.copy(FIXTURES / "history-1.sqlite3", home))
    with closing(History(path, pytest.fail)) as history:
        counts = [
            len(history.latest(kind, None))
            for kind in (RequestRecord, Transition, LoadSample, ReadSample, Trial)
        ]
        first = history.latest(RequestRecord, None)[0]
    assert counts == [13, 6, 7, 2, 2]
    assert (first.start, sum(first.phases.values())) == ("first", pytest.approx(first.ttft))


def test_the_loads_in_a_history_of_version_1_still_belong_to_their_model():
    options = EngineOptions(("m",), 4096, threads=2, slots=4)
    assert load_key(Model("m", ("m",), 1, "", "id"), options) == "d91f3e72dd4bf4b98a8ba927"
