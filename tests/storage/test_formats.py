"""Files as each release wrote them. They must open whole in every later one."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import msgspec
import pytest

from launcher.forecast.time.load_key import load_key
from launcher.forecast.time.samples import LoadSample, ReadSample, Trial
from launcher.models.layout import EngineOptions
from launcher.models.model import Model
from launcher.storage.chats import ChatFiles
from launcher.storage.history import History
from launcher.storage.names import NameFile
from launcher.storage.settings import SettingsFile
from launcher.waits.records import RequestRecord, Transition

FIXTURES = Path(__file__).parent.parent / "fixtures"
TABLES = {
    "requests": RequestRecord,
    "transitions": Transition,
    "loads": LoadSample,
    "reads": ReadSample,
    "trials": Trial,
}


def holds(opened, stored):
    """A later release may add keys."""
    if isinstance(stored, dict):
        return all(key in opened and holds(opened[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(opened) == len(stored) and all(map(holds, opened, stored))
    return opened == stored


def as_json(value):
    return json.loads(msgspec.json.encode(value))


@pytest.mark.parametrize("name", ["settings-1.json", "0.2.0/settings.json"])
def test_settings(home, name):
    path = Path(shutil.copy(FIXTURES / name, home))
    stored = json.loads(path.read_text("utf-8"))
    opened = as_json(SettingsFile(path, pytest.fail).now)
    assert stored.pop("version") == 1
    assert {key: opened[key] for key in stored} == stored


@pytest.mark.parametrize("name", ["history-1.sqlite3", "0.2.0/history.sqlite3"])
def test_history(home, name):
    path = Path(shutil.copy(FIXTURES / name, home))
    with closing(sqlite3.connect(path)) as database:
        stored = {
            table: [json.loads(row[0]) for row in database.execute(f"SELECT data FROM {table}")]
            for table in TABLES
        }
    with closing(History(path, pytest.fail)) as history:
        opened = {table: history.latest(kind, None) for table, kind in TABLES.items()}
    assert all(stored.values()) and holds(as_json(opened), stored)
    first = opened["requests"][0]
    assert (first.start, sum(first.phases.values())) == ("first", pytest.approx(first.ttft))


def test_names_and_chats(home):
    folder = Path(shutil.copytree(FIXTURES / "0.2.0", home / "data"))
    stored = json.loads((folder / "names.json").read_bytes())["models"]
    assert holds(as_json(NameFile(folder / "names.json", pytest.fail).entries), stored)
    chats = ChatFiles(folder / "chats", pytest.fail)
    (head,), (path,) = chats.heads(), (folder / "chats").iterdir()
    lines = list(map(json.loads, path.read_bytes().splitlines()))
    assert len(lines) == 3 and holds(as_json([head, *chats.turns(head)]), lines)


def test_the_loads_in_a_history_of_version_1_still_belong_to_their_model():
    options = EngineOptions(("m",), 4096, threads=2, slots=4)
    assert load_key(Model("m", ("m",), 1, "", "id"), options) == "d91f3e72dd4bf4b98a8ba927"
