"""A running Preheat follows what another process does to its profile and its files."""

import importlib.util
import shutil
import threading
from dataclasses import replace
from pathlib import Path

import httpx
import psutil
import pytest

from launcher.models.synthetic import write_model
from launcher.storage.profile import ENGINE_LIBRARIES
from tests.support import shapes
from tests.support.commands import QUICK, preheat, serving
from tests.support.waiting import wait_for
from tests.support.wine import IS_WINE

pytestmark = pytest.mark.engine
OTHER = replace(shapes.TINY, layers=3)


def reply(url, name):
    body = {"model": name, "prompt": "Hello", "max_tokens": 8, "temperature": 0, "ignore_eos": True}
    response = httpx.post(f"{url}/v1/completions", json=body, timeout=60)
    return response.json()["choices"][0]["text"] if response.is_success else response.status_code


def loaded(url):
    return httpx.get(f"{url}/status").json()["models"]


@pytest.mark.parametrize("before", ["cold", "load", "keep"])
def test_a_model_that_the_terminal_has_moved_still_answers(add_model, home, before):
    add_model("a")
    with serving() as (_, url):
        expected = reply(url, "a")
        preheat("unload", "a") if before == "cold" else preheat(before, "a")
        preheat("move", "a", home / "fast")
        assert reply(url, "a") == expected
        (model,) = loaded(url)
        files = {one.path for one in psutil.Process(model["worker_pid"]).memory_maps()}
        # Wine deletes a mapped file's name only once it is closed, so there the worker stays.
        assert IS_WINE or str(home / "fast/a/a.gguf") in files
        assert model["keep_warm"] == (before == "keep")


def test_an_engine_that_the_terminal_has_chosen_answers_the_next_request(app, add_model):
    add_model("a")
    copy = app.profile.engines / "cpu" / ENGINE_LIBRARIES
    shutil.copytree(Path(importlib.util.find_spec("llama_cpp").origin).with_name("lib"), copy)
    with serving() as (_, url):
        expected = reply(url, "a")
        preheat("engine", "use", "cpu")
        assert reply(url, "a") == expected
        files = psutil.Process(loaded(url)[0]["worker_pid"]).memory_maps()
        assert any(Path(one.path).parent == copy for one in files)


def test_what_the_terminal_has_measured_reaches_the_running_forecasts(app, tiny):
    def basis():
        return app.forecasts.estimate(tiny, app.selection.tuning_of(tiny)).load.basis["prepare"]

    app.start()
    assert basis().startswith("assumed")
    told = threading.Event()
    app.telemetry.learned.connect(told.set)
    assert "Forecasts now rest on" in preheat("calibrate", command=QUICK)
    assert told.wait(10)
    wait_for(lambda: basis().startswith("measured"), 10)  # the first news may be only of the drive


def test_an_alias_that_is_moved_or_removed_leaves_its_loaded_model(add_model):
    add_model("a")
    add_model("b", OTHER)
    preheat("alias", "a", "mine")
    with serving() as (_, url):
        of_b, of_a = reply(url, "b"), reply(url, "a")
        assert reply(url, "mine") == of_a != of_b
        preheat("alias", "b", "mine")
        assert reply(url, "mine") == of_b
        preheat("alias", "b", "mine", "--remove")
        assert reply(url, "mine") == 404


@pytest.mark.parametrize("before", ["load", "keep"])
def test_a_name_stays_with_its_renamed_file_when_another_takes_the_old_path(add_model, before):
    path = Path(add_model("a"))
    with serving() as (_, url):
        preheat(before, "a")
        expected = reply(url, "a")
        path.rename(path.with_stem("old"))
        write_model(path, OTHER)
        assert reply(url, "a") == expected
        names = {model["id"] for model in httpx.get(f"{url}/v1/models").json()["data"]}
        (newcomer,) = names - {"a"}
        assert reply(url, newcomer) not in (expected, 404)
        assert reply(url, "a") == expected
        assert [one["name"] for one in loaded(url) if one["keep_warm"]] == ["a"] * (
            before == "keep"
        )


def test_a_benchmark_that_ends_during_a_move_leaves_keep_warm_paused(app, tiny, home):
    app.residents.keep(tiny)
    app.start()
    wait_for(lambda: app.residents.snapshot.of(tiny.path).resident)
    in_force = []

    def report(*_):
        if not in_force:
            app.benchmark.run(tiny, lambda _: None)
            app._supervisor.settle()
            in_force.append(app.residents.snapshot.of(tiny.path).pinned)

    moved = app.model_files.move(tiny, home / "fast", report)
    assert in_force == [None]
    assert wait_for(lambda: app.residents.snapshot.of(moved.path).resident)
