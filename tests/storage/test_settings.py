import errno
import json
import os
import sys

import pytest

from launcher.common.errors import PreheatError
from launcher.models.tuning import Tuning
from launcher.storage.settings import Settings, SettingsFile
from tests.support.disks import full_disk


@pytest.fixture
def path(home):
    return home / "settings.json"


def opened(path):
    notices = []
    return SettingsFile(path, notices.append), notices


def test_settings_survive_a_restart(path):
    changes = {
        "chosen": "/модель.gguf",
        "idle": "1 h",
        "tuning": {"/m": Tuning(context=8192, mmap=False)},
    }
    opened(path)[0].update(**changes)
    assert opened(path)[0].now == Settings(**changes)
    assert sys.platform == "win32" or path.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    "text",
    [
        '{"api_key": "a//b", "resume_conversations": false,}',
        '// C:\\mine "quoted\r\n{"api_key": "a//b", /* off, */\r\n"resume_conversations": false}//',
        "{api_key: 'a//b', resume_conversations: 'false', folders: [],}",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_comments_and_trailing_commas_are_read_as_meant(path, text, encoding):
    path.write_bytes(text.encode(encoding))
    settings, _ = opened(path)
    assert settings.fault is None
    assert settings.now == Settings(api_key="a//b", resume_conversations=False)


@pytest.mark.parametrize("comment", ["", "// mine"])
def test_an_emoji_and_a_path_that_is_not_unicode_come_back_as_saved(path, comment):
    changes = {"system_prompts": {"/m\udcff": "Be 🙂"}, "folders": ("/f\udcff", "C:\\new")}
    opened(path)[0].update(**changes)
    path.write_text(comment + "\n" + path.read_text())
    assert opened(path)[0].now == Settings(**changes)


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        (b"", 1, "the end of the file"),
        (b'{\n"api_key": "k', 2, "the end of the file"),
        (b'/* a\nb */ {\r\n"port": 1 // c\r\n"api_key": "k"}', 4, "unexpected"),
        ('{\n"api_key": “k”}'.encode(), 2, "unexpected"),
        (b'{\n\n"folders": ["C:\\models"]}', 3, "backslash"),
        ('{\n"api_key": "clé"}'.encode("cp1252"), 2, "UTF-8"),
        (b'{\n"api_key": "k",\n"api_key": null}', 2, "more than once"),
        (b'{\n"api_key": "k",\n"api_key": null,}', 2, "more than once"),
        (b'{\n// "api_key": "old",\n"api_key": 1234}', 3, "Expected `str"),
        (b'{\n"resume_conversations": "no"}', 2, "Expected `bool`"),
        (b'{\n"keep_chats": null}', 2, "Expected `bool`"),
        (b'{\n"conversations_limit_bytes": "1 GB"}', 2, "Expected `int`"),
        (b'{\n"idle": "soon"}', 2, "soon"),
        (b'{\n"tuning": {"/b": {"context": "lots"}}}', 2, "tuning"),
        (b'{\n"apiKey": "k"}', 2, "spelt “api_key”"),
        (b'{\n"resume_conversation": false}', 2, "spelt “resume_conversations”"),
    ],
)
def test_a_fault_is_named_with_its_line(path, content, line, cause):
    path.write_bytes(content)
    fault = opened(path)[0].fault
    assert fault.code == "settings"
    assert f"line {line} of {path}" in fault.message
    assert cause in fault.message


@pytest.mark.parametrize(
    "content",
    [b"{", b"[]", b"null", b"\xff\xfe\xfd", b"[" * 100_000, b'{"version": 9}', b'{"version": "x"}'],
    ids=range(7),
)
def test_a_file_that_cannot_be_read_stays_as_it_is(path, content):
    path.write_bytes(content)
    settings, notices = opened(path)
    settings.update(idle="1 h")
    settings.close()
    assert path.read_bytes() == content
    assert "not saved" in notices[0]
    with pytest.raises(PreheatError) as refusal:
        settings.require_readable()
    assert refusal.value.code == "settings"


@pytest.mark.skipif(sys.platform == "win32", reason="links need a privilege there")
def test_a_link_to_a_drive_that_is_away_is_no_empty_file(path):
    path.symlink_to(path.parent / "away" / "settings.json")
    assert opened(path)[0].fault.code == "settings"


def test_a_mended_file_is_taken_up_with_the_changes_made_meanwhile(path):
    path.write_text('{"api_key": "k" "port": 1}')
    settings, _ = opened(path)
    settings.override(port=7)
    settings.update(idle="1 h")
    path.write_text('{"api_key": "k", "port": 1}')
    settings.reload()
    assert settings.fault is None
    assert settings.now == Settings(api_key="k", port=7, idle="1 h")
    assert opened(path)[0].now == Settings(api_key="k", port=1, idle="1 h")


def test_a_file_that_is_gone_for_a_moment_takes_no_key_along(path):
    settings, _ = opened(path)
    settings.update(api_key="k")
    path.unlink()
    settings.reload()
    assert settings.now.api_key == "k"


def test_a_value_that_could_not_be_read_back_is_never_written(path):
    settings, _ = opened(path)
    with pytest.raises(PreheatError, match="port"):
        settings.update(port=99_999)
    assert not path.exists()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_by_notepad_opens(path, encoding):
    path.write_text('{\r\n"idle": "1,5h"\r\n}', encoding)
    settings, notices = opened(path)
    assert (settings.now.idle_seconds, notices) == (5400, [])


def test_a_newer_format_asks_for_an_update(path):
    path.write_text('{"version": 99}')
    assert "Update Preheat" in opened(path)[0].fault.message


def test_two_programs_keep_each_other_s_changes_and_unknown_keys(path):
    path.write_text('{"from_the_future": 1}')
    (first, _), (second, _) = opened(path), opened(path)
    first.update(idle="1 h", tuning={"/a": Tuning(threads=2)})
    second.update(port=9, tuning={"/b": Tuning(threads=3)})
    merged = opened(path)[0].now
    assert (merged.idle, merged.port, list(merged.tuning)) == ("1 h", 9, ["/a", "/b"])
    assert json.loads(path.read_text())["from_the_future"] == 1


@pytest.mark.parametrize(
    ("number", "cause"), [(errno.ENOSPC, "disk is full"), (errno.EROFS, "may write")]
)
def test_a_failed_write_keeps_the_old_file_and_the_new_value(path, monkeypatch, number, cause):
    settings, notices = opened(path)
    settings.update(idle="1 h")

    def fail(_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(os, "fsync", fail)
    settings.update(idle="2 h")
    assert (settings.now.idle, opened(path)[0].now.idle) == ("2 h", "1 h")
    assert cause in notices[0]
    assert not list(path.parent.glob("*.tmp"))


def test_a_change_that_failed_is_saved_once_there_is_room(path):
    settings, _ = opened(path)
    with full_disk():
        settings.update(api_key="k")
        with pytest.raises(PreheatError, match="disk is full"):
            settings.flush()
    settings.close()
    assert opened(path)[0].now.api_key == "k"
