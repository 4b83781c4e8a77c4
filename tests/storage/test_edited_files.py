"""Stored files after an editor has saved them, well or badly."""

import json
import shutil
from pathlib import Path

import pytest

from launcher.common.errors import PreheatError
from launcher.forecast.machine.checks import Check
from launcher.storage.chats import ChatFiles, Head, Turn
from launcher.storage.checks import CheckFile
from launcher.storage.conversations import Conversations
from launcher.storage.downloads import DownloadFile, DownloadOrder
from launcher.storage.moves import FileMove, Journal, Moves
from launcher.storage.names import NameFile

CHECK = Check(
    device="CPU",
    build="bundled",
    engine_version="1",
    system="Linux",
    at=1.0,
    layers=2,
    bytes_per_token=3,
    operations_per_token=4.0,
    prompt_speed=5.0,
    generation_speed=6.0,
)


def names(path):
    shutil.copy(Path(__file__).parent.parent / "fixtures/0.2.0/names.json", path)
    return lambda: NameFile(path, pytest.fail).entries


def checks(path):
    CheckFile(path, pytest.fail).add(CHECK)
    return lambda: CheckFile(path, pytest.fail).all()


def downloads(path):
    DownloadFile(path, pytest.fail).note(DownloadOrder("/модели", None), unfinished=True)
    return lambda: DownloadFile(path, pytest.fail).read().unfinished


def journal(path):
    Moves(path, len)._write(Journal("verified", (FileMove("/a", "/b", stamp=(1, 2**62 + 1)),)))
    return lambda: Moves(path, len).journal().steps


def rules(path):
    Conversations(path.with_suffix("")).set_limit(1000)
    return lambda: Conversations(path.with_suffix("")).rules().limit


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("store", [names, checks, downloads, journal, rules])
def test_a_json_file_survives_an_editor(home, store, encoding):
    read = store(path := home / "file.json")
    before = read()
    text = json.dumps(json.loads(path.read_bytes()), indent=2, ensure_ascii=False)
    path.write_text(f"// mine\n{text[:-2]},{text[-2:]}\n", encoding, newline="\r\n")
    assert before
    assert read() == before


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_chat_survives_an_editor(home, encoding):
    chats, head = ChatFiles(home / "chats", pytest.fail), Head(title="Привет")
    turns = [Turn("user", "one\u2028line", images=(b"\x89PNG",)), Turn("assistant", "🙂")]
    chats.save(head, turns)
    (path,) = (home / "chats").iterdir()
    path.write_text(
        "// mine\n" + path.read_text("utf-8").replace("}\n", ",},\n\n"), encoding, newline="\r\n"
    )
    assert chats.heads() == [head]
    assert chats.turns(head) == turns


def test_a_chat_that_cannot_be_listed_is_reported(home):
    (home / "0123456789abcdef.jsonl").write_text('\n{"title": 3}')
    notices = []
    assert ChatFiles(home, notices.append).heads() == []
    assert notices[0].startswith("Line 2 of")


@pytest.fixture
def damaged(home):
    (path := home / "file.json").write_text("[\n?")
    yield path
    assert path.read_text() == "[\n?"


def test_damaged_checks_are_not_replaced_by_the_next(damaged):
    with pytest.raises(PreheatError, match="line 2"):
        CheckFile(damaged, pytest.fail).add(CHECK)


def test_a_damaged_list_of_downloads_is_not_replaced_by_the_next(damaged):
    notices = []
    DownloadFile(damaged, notices.append).note(DownloadOrder("/m", None), unfinished=True)
    assert "line 2" in notices[0]


def test_a_damaged_journal_stops_the_next_move(damaged):
    with pytest.raises(PreheatError, match="line 2"):
        Moves(damaged, len).move([FileMove("a", "b")], pytest.fail, None, pytest.fail)
