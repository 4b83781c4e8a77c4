"""Files as each release wrote them. They must open whole in every later one."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import msgspec
import pytest

from launcher.app import Preheat
from launcher.forecast.time.load_key import load_key
from launcher.forecast.time.samples import LoadSample, ReadSample, Trial
from launcher.models.layout import EngineOptions
from launcher.models.model import Model
from launcher.models.tuning import Tuning
from launcher.storage.chats import ChatFiles, renamed
from launcher.storage.checks import CheckFile
from launcher.storage.downloads import DownloadFile
from launcher.storage.history import History
from launcher.storage.migrations.history import EARLIER_KEY, earlier_load_key, reason_from
from launcher.storage.moves import Moves
from launcher.storage.names import NameFile
from launcher.storage.settings import SettingsFile
from launcher.waits.reasons import Why
from launcher.waits.records import BenchRun, RequestRecord, Transition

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
    kept = list(filter(None, [*stored.pop("also_pinned", []), stored.pop("pinned")]))
    assert {key: opened[key] for key in stored} == stored
    assert opened["kept"] == kept


@pytest.mark.parametrize("name", ["settings-1.json", "0.2.0/settings.json"])
def test_settings_are_saved_in_the_new_format_with_nothing_lost(home, name):
    path = Path(shutil.copy(FIXTURES / name, home))
    settings = SettingsFile(path, pytest.fail)
    settings.update(list_width=123)
    saved = json.loads(path.read_bytes())
    assert (saved["version"], saved.keys() & {"pinned", "also_pinned"}) == (2, set())
    assert SettingsFile(path, pytest.fail).now == settings.now


@pytest.mark.parametrize(
    ("idle", "seconds"), [("1,500 s", 1.5), ("1.500 h", 5400), ("1 0 min", 600), ("5 min", 300)]
)
def test_an_idle_time_of_format_1_keeps_its_meaning(home, idle, seconds):
    (path := home / "settings.json").write_text(json.dumps({"version": 1, "idle": idle}))
    assert SettingsFile(path, pytest.fail).now.idle_seconds == seconds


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
    assert all(stored.values())
    for table, rows in stored.items():
        for row, before in zip(opened[table], rows, strict=True):
            now = as_json(row)
            now |= {key: str(getattr(row, key)) for key in ("reason", "load_reason") if key in now}
            now |= {"key": row.key.removeprefix(EARLIER_KEY)} if table == "loads" else {}
            if cause := before.pop("cause", None):
                for one in (cause, *cause.get("also", ())):
                    assert f"{one['sentence']} {one['fix']}".strip() in row.earlier_words
            assert holds(now, before)
    assert opened["transitions"][0].reason.code == Why.REQUEST
    first = opened["requests"][0]
    assert (first.start, sum(first.phases.values())) == ("first", pytest.approx(first.ttft))
    assert sum(cause.seconds for cause in first.causes) == pytest.approx(first.ttft)


def test_the_history_of_0_3_0(home):
    path = Path(shutil.copy(FIXTURES / "0.3.0/history.sqlite3", home))
    with closing(sqlite3.connect(path)) as database, closing(History(path, pytest.fail)) as history:
        for table, kind in (TABLES | {"benchmarks": BenchRun}).items():
            stored = [json.loads(row[0]) for row in database.execute(f"SELECT data FROM {table}")]
            assert stored and holds(as_json(history.latest(kind, None)), stored)


@pytest.mark.parametrize(
    ("name", "read"),
    [
        (
            "settings.json",
            lambda path: {"version": 2} | as_json(SettingsFile(path, pytest.fail).now),
        ),
        ("checks.json", lambda path: CheckFile(path, pytest.fail).all()),
        ("downloads.json", lambda path: DownloadFile(path, pytest.fail).read()),
        ("move.json", lambda path: Moves(path, pytest.fail).journal()),
    ],
)
def test_the_other_files_of_0_3_0(home, name, read):
    path = Path(shutil.copy(FIXTURES / "0.3.0" / name, home))
    stored = json.loads(path.read_bytes())
    assert holds(as_json(read(path)), stored)


@pytest.mark.parametrize("release", ["0.2.0", "0.3.0"])
def test_names_and_chats(home, release):
    folder = Path(shutil.copytree(FIXTURES / release, home / "data"))
    stored = json.loads((folder / "names.json").read_bytes())["models"]
    assert holds(as_json(NameFile(folder / "names.json", pytest.fail).entries), stored)
    chats = ChatFiles(folder / "chats", pytest.fail)
    (head,), (path,) = chats.heads(), (folder / "chats").iterdir()
    lines = list(map(json.loads, path.read_bytes().splitlines()))
    assert len(lines) == 3 and holds(as_json([head, *chats.turns(head)]), lines)


def test_a_chat_of_format_1_is_searched_untouched_and_renamed_whole(home):
    folder = Path(shutil.copytree(FIXTURES / "0.2.0" / "chats", home / "chats"))
    chats = ChatFiles(folder, pytest.fail)
    (head,), (path,) = chats.heads(), folder.iterdir()
    before, turns = path.read_bytes(), chats.turns(head)
    assert chats.mentions(head, turns[-1].text.split()) and path.read_bytes() == before
    chats.save(renamed(head, "Mine"), turns)
    (after,) = chats.heads()
    assert (head.version, after.version, after.title, after.at) == (1, 2, "Mine", head.at)
    assert chats.turns(after) == turns


@pytest.mark.parametrize(
    ("words", "code"),
    [
        ("it was idle for 1 min 30 s", Why.IDLE),
        ("a client's keep_alive of 0 s ran out", Why.KEEP_ALIVE),
        ("b took its place", Why.REPLACED),
        ("b, which is kept warm, took its place", Why.KEPT_RETURNED),
        ("another model was asked for", Why.ABANDONED),
        ("b needed its room for a longer context", Why.NEIGHBOUR_GREW),
        ("a request came from {x}; it was unloaded because it was idle for 5 min", Why.REQUEST),
        ("you deleted it", Why.OTHER),
    ],
)
def test_a_reason_in_words_gets_its_code_and_keeps_its_words(words, code):
    assert (reason_from(words).code, str(reason_from(words))) == (code, words)


def test_a_reason_that_has_been_reworded_still_gets_its_code():
    assert reason_from("a client unloaded it").code == Why.CLIENT_UNLOADED


def test_the_key_of_a_load_is_spelled_as_both_releases_did():
    model, options = (
        Model("m", ("m",), 1, "", "id"),
        EngineOptions(("m",), 4096, threads=2, slots=4),
    )
    assert earlier_load_key(model, options) == EARLIER_KEY + "d91f3e72dd4bf4b98a8ba927"


@pytest.mark.engine
@pytest.mark.parametrize("name", ["history-1.sqlite3", "0.2.0/history.sqlite3"])
def test_a_model_keeps_the_load_times_that_a_release_learned(app, tiny, name):
    """A key holds the file's identity, so the fixture's last load is given to a file of today."""
    estimate = app.forecasts.estimate(tiny, Tuning())
    key = earlier_load_key(tiny, estimate.options).removeprefix(EARLIER_KEY)
    app._history.close()
    shutil.copy(FIXTURES / name, app.profile.history)
    with closing(sqlite3.connect(app.profile.history)) as database, database:
        id, data = database.execute("SELECT id, data FROM loads ORDER BY id DESC").fetchone()
        load = json.loads(data) | {"key": key}
        text = msgspec.json.encode(load).decode()
        database.execute("UPDATE loads SET data = ? WHERE id = ?", (text, id))
    with Preheat(hardware=app.hardware) as upgraded:
        basis = upgraded.forecasts.estimate(tiny, Tuning()).load.basis["prepare"]
    assert basis.startswith("measured") and "other models" not in basis
    with closing(History(app.profile.history, pytest.fail)) as history:
        (sample,) = history.latest(LoadSample, 1)
    assert sample.key == load_key(tiny, estimate.options)
    assert holds(as_json(sample.times), load["times"])
