import csv
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from launcher.storage.export import write_csv
from launcher.storage.history import SCHEMA_VERSION, History
from launcher.storage.settings import SettingsFile
from launcher.telemetry.timeline import Scope
from launcher.waits.records import RequestRecord
from tests.support.records import request

_WRITE_FOREVER = """
import itertools, pathlib, sys
from launcher.waits.records import RequestRecord
from launcher.storage.history import History
from launcher.storage.settings import SettingsFile
folder = pathlib.Path(sys.argv[1])
history, settings = History(folder / "h", print), SettingsFile(folder / "s", print)
for number in itertools.count(1):
    history.add(RequestRecord(at=number, model="m", client="c", outcome="stop"))
    settings.update(port=number)
    print(number, flush=True)
"""


def record(at=1.0, **fields):
    return RequestRecord(**{"at": at, "model": "m", "client": "c", "outcome": "stop", **fields})


def test_rows_come_back_in_order_by_model(home):
    with closing(History(home / "h", pytest.fail)) as history:
        for at in range(6):
            history.add(record(at), "ab"[at % 2])
    with (
        closing(History(home / "h", pytest.fail)) as history,
        closing(sqlite3.connect(home / "h")) as raw,
    ):
        assert [row.at for row in history.latest(RequestRecord, 2, "a")] == [2, 4]
        assert raw.execute("PRAGMA user_version").fetchone() == (SCHEMA_VERSION,)


@pytest.mark.parametrize("intact_bytes", [0, 4096], ids=["header", "pages"])
def test_a_damaged_history_is_set_aside_whole(home, intact_bytes):
    with closing(History(home / "h", pytest.fail)) as history:
        history.add(record())
    good = (home / "h").read_bytes()
    damaged = good[:intact_bytes] + b"x" * (len(good) - intact_bytes)
    (home / "h").write_bytes(damaged)
    notices = []
    with closing(History(home / "h", notices.append)) as history:
        history.add(record(2))
        assert history.latest(RequestRecord, None) == [record(2)]
    (kept,) = home.glob("h.damaged-*")
    assert (kept.read_bytes(), kept.name in notices[0]) == (damaged, True)


def test_a_newer_history_is_left_untouched(home):
    with closing(sqlite3.connect(home / "h")) as raw:
        raw.execute("PRAGMA user_version = 99")
    before, notices = (home / "h").read_bytes(), []
    with closing(History(home / "h", notices.append)) as history:
        history.add(record())
        assert history.latest(RequestRecord, 5) == [record()]
    assert ((home / "h").read_bytes(), "newer" in notices[0]) == (before, True)


def test_rows_that_could_not_be_written_go_in_later(home):
    (home / "data").write_text("in the way")
    notices = []
    with closing(History(home / "data/h", notices.append)) as history:
        history.add(record(1))
        (home / "data").unlink()
        history.add(record(2))
    with closing(History(home / "data/h", pytest.fail)) as history:
        assert [row.at for row in history.latest(RequestRecord, None)] == [1, 2]
    assert "kept in memory" in notices[0]


@pytest.mark.parametrize("writes", [3, 11, 29])
def test_a_kill_during_a_write_loses_nothing_that_was_written(home, writes):
    with subprocess.Popen(
        [sys.executable, "-c", _WRITE_FOREVER, home], stdout=subprocess.PIPE
    ) as writer:
        for _ in range(writes):
            done = int(writer.stdout.readline())
        writer.kill()
    with closing(History(home / "h", pytest.fail)) as history:
        assert len(history.latest(RequestRecord, None)) >= done
    assert SettingsFile(home / "s", pytest.fail).now.port >= done


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("client", ["a;=1+1", 'a;"=1+1', "a\t@x", "a\n-1", " =1"])
def test_no_locale_finds_a_formula_in_the_csv(home, client, delimiter):
    write_csv(home / "out.csv", [request(0, client=client)])
    with (home / "out.csv").open(encoding="utf-8-sig", newline="") as stream:
        cells = [cell for line in csv.reader(stream, delimiter=delimiter) for cell in line]
    assert not any(cell.strip('" ').startswith(tuple("=+-@")) for cell in cells)


def test_csv_has_no_formulas_and_no_zero_for_unknown(home):
    write_csv(
        home / "out.csv",
        [
            record(model="=cmd|' /C calc'!A0", client='a,"b"\n'),
            record(ttft=2.0, phases={"disk": 2.0}),
        ],
    )
    with (home / "out.csv").open(encoding="utf-8-sig", newline="") as stream:
        failed, answered = csv.DictReader(stream)
    assert (
        failed["model"][0],
        failed["client"],
        failed["ttft_seconds"],
        failed["disk_seconds"],
    ) == ("'", 'a,"b"\n', "", "")
    assert answered["disk_seconds"] == "2.0"


def test_the_timeline_follows_new_rows_and_a_history_that_began_anew(app):
    def numbers():
        return [(n, record.model) for n, record in app.telemetry.timeline(Scope()).requests]

    for count, name in enumerate("ab", 1):
        app._history.add(request(0, name), name)
        assert numbers() == [(1, "a"), (2, "b")][:count]
    app._history.close()
    app.profile.history.write_bytes(b"damaged" * 1000)
    app._history.add(request(0, "c"), "c")
    assert numbers() == [(1, "c")]
