"""`status`, `load`, `keep` and `unload`, against a real `serve`."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Client
from pathlib import Path

import httpx
import psutil
import pytest

from launcher.storage.profile import Profile
from tests.support import shapes
from tests.support.commands import COMMAND, preheat, serving
from tests.support.waiting import wait_for


@pytest.mark.parametrize(
    "arguments",
    [["status"], ["status", "--json"], ["load", "m"], ["keep", "m", "--off"], ["unload", "--all"]],
)
def test_with_nothing_running_they_say_so(arguments):
    assert "not running" in preheat(*arguments, status=1)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["stop"], "No such command"),
        (["staus", "--json"], "No such command"),
        (["unload"], "--all"),
        (["unload", "m", "--all"], "--all"),
        (["load", " "], "empty"),
        (["keep"], "Missing argument"),
    ],
)
def test_a_mistyped_command_is_a_usage_error(arguments, cause):
    assert cause in preheat(*arguments, status=2)


@pytest.mark.skipif(sys.platform != "linux", reason="it would open the window")
def test_a_listed_name_or_a_file_still_goes_to_the_window(add_model, monkeypatch):
    add_model()
    for name in ("QT_QPA_PLATFORM", "DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    for word in ("TINY", "missing.gguf"):
        assert "no display" in preheat(word, status=1)


@pytest.mark.engine
def test_models_are_loaded_kept_listed_and_unloaded(add_model, home, monkeypatch):
    add_model("a")
    add_model("e", shapes.EMBEDDING)
    Path(add_model("b")).rename(home / "b 模型.gguf")
    monkeypatch.chdir(home)
    with serving() as (_, url):
        assert "No model is loaded" in preheat("status")
        assert "a is loaded and kept warm" in preheat("keep", "A")
        assert "e is loaded and unloads in" in preheat("load", "e")
        assert "Did you mean" in preheat("load", "ee", status=1)
        assert preheat("estimate", "b 模型.gguf", "--json")["fit"]["beside"] == ["a", "e"]
        preheat("load", "b 模型.gguf")
        report = preheat("status", "--json")
        states = [(m["name"], m["state"], m["keep_warm"]) for m in report["models"]]
        assert states == [("a", "warm", True), ("e", "warm", False), ("b 模型", "warm", False)]
        assert report.keys() == httpx.get(f"{url}/status").json().keys()
        assert {m["name"] for m in httpx.get(f"{url}/api/ps").json()["models"]} == {
            "a",
            "e",
            "b 模型",
        }
        assert "kept warm" in preheat("status")

        assert "Unloaded a." in preheat("unload", "a")
        assert not psutil.pid_exists(report["models"][0]["worker_pid"])
        assert "a was not loaded" in preheat("unload", "a")
        preheat("keep", "e")
        assert "Keep warm is off for e" in preheat("keep", "e", "--off")
        assert [m["keep_warm"] for m in preheat("status", "--json")["models"]] == [False, False]
        preheat("unload", "--all")
        assert preheat("status", "--json")["models"] == []
    assert not Profile.current().settings.exists()


def test_only_the_profile_s_owner_gives_orders_and_a_killed_preheat_is_forgotten(home, monkeypatch):
    with serving() as (server, _):
        (record,) = (Profile.current().data / "running").iterdir()
        assert sys.platform == "win32" or record.stat().st_mode & 0o077 == 0
        address = json.loads(record.read_text())
        for words in (b'{"key": "guess", "verb": "status"}', b"\xff"):
            with Client(address["address"]) as connection, pytest.raises((EOFError, OSError)):
                connection.send_bytes(words)
                connection.recv_bytes()
        with monkeypatch.context() as patch:
            patch.setenv("PREHEAT_HOME", str(home / "other"))
            assert "not running" in preheat("status", status=1)
        assert "is running" in preheat("status")
        killed = psutil.Process(address["pid"])
        killed.kill()
        server.wait()
        assert "not running" in preheat("status", status=1)
        assert not record.exists()


@pytest.mark.parametrize(("code", "status"), [("pass", 0), ("raise SystemExit(7)", 7)])
def test_aside_runs_its_command_even_with_nothing_running(code, status):
    script = f"import sys; print(sys.argv[1:]); {code}"
    said = preheat("aside", "--", sys.executable, "-c", script, "--help", "a b", status=status)
    assert said.strip() == "['--help', 'a b']"


def test_aside_names_a_command_that_it_cannot_run():
    assert "no program “no-such-game”" in preheat("aside", "--", "no-such-game", status=127)
    assert "Missing argument" in preheat("aside", status=2)


@pytest.mark.engine
def test_aside_frees_the_memory_first_and_the_model_returns_even_after_a_kill(add_model):
    add_model()
    with serving() as (_, url):

        def status():
            return httpx.get(f"{url}/status", trust_env=False).json()

        preheat("keep", "tiny")
        worker = status()["worker_pid"]
        script = f"import psutil, sys; print(psutil.pid_exists({worker}), flush=True); input()"
        command = [*COMMAND, "aside", "--", sys.executable, "-c", script]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as game:
            assert game.stdout.readline().strip() == b"False"
            assert (status()["state"], "python" in status()["aside_for"]) == ("cold", True)
            assert "stepped aside for python" in preheat("status")
            game.kill()
            wait_for(lambda: (status()["state"], status()["aside_for"]) == ("warm", None))


@pytest.mark.engine
@pytest.mark.skipif(sys.platform == "win32", reason="there it ends a process at once")
def test_sigterm_ends_running_requests_with_their_protocols_error(add_model):
    add_model("slow", shapes.SLOW)
    endless = {"model": "slow", "prompt": "Hi", "logit_bias": {"3": 100}}
    with serving() as (server, url), ThreadPoolExecutor() as pool:
        whole = pool.submit(httpx.post, f"{url}/v1/completions", json=endless, timeout=60)
        wait_for(lambda: httpx.get(f"{url}/status").json()["busy"])
        streamed = endless | {"stream": True}
        with httpx.stream("POST", f"{url}/v1/completions", json=streamed, timeout=60) as reply:
            server.terminate()
            *_, last, _ = filter(None, reply.iter_lines())
        assert "quitting" in json.loads(last.removeprefix("data: "))["error"]["message"]
        assert whole.result().status_code == 503
        assert "quitting" in whole.result().json()["error"]["message"]
