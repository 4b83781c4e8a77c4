"""Several models, with real workers."""

import json
import os
import shutil
import sys
import time
from dataclasses import replace

import psutil
import pytest
from msgspec import structs

from launcher.app import Preheat
from launcher.chat.events import Piece
from launcher.chat.requests import Embed, Generate
from launcher.common.errors import PreheatError
from launcher.common.units import GIB, MIB
from launcher.forecast.advice.wording import fit_headline, unload_sentence
from launcher.hardware.types import Ram
from launcher.models.tuning import Tuning
from launcher.planning import loads
from launcher.residency.policy import instance, kept
from launcher.residency.process import supervisor
from launcher.residency.process.job import Outcome
from launcher.residency.process.query_worker import QueryWorker
from launcher.waits.reasons import Reason, Why
from launcher.worker.messages import DryRun
from tests.support import shapes
from tests.support.fake_nvml import rtx_3060
from tests.support.rpc import MARGIN
from tests.support.status import last_status
from tests.support.talk import ask, endless, generate
from tests.support.waiting import wait_for
from tests.support.wine import unless_wine

pytestmark = pytest.mark.engine
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="Windows locks a mapped file")


@pytest.fixture
def models(app, add_model):
    def add(names, shape=shapes.TINY):
        for seed, name in enumerate(names):
            add_model(name, shape, seed=seed)
        return [app.library.resolve(name) for name in names]

    return add


def loaded(app):
    return "".join(sorted(one.target.model.name for one in app.residents.snapshot.residents))


def status(app, model):
    return app.residents.snapshot.of(model.path)


def test_an_embedder_and_a_chat_model_take_turns_without_a_reload(app, tiny, models):
    (embedder,) = models("e", shapes.EMBEDDING)
    pids = set()
    for _ in range(4):
        pids.add(app.residents.submit(embedder, Embed(["Hi"]), "test").wait(60).resident.pid)
        pids.add(ask(app, tiny).resident.pid)
    assert len(pids) == 2


def test_two_that_fit_the_devices_stay_and_a_third_evicts_the_least_recently_used(rpc, app, models):
    a, b, c = models("abc", shapes.DENSE)
    on_cpu = [ask(app, model).finished.tokens for model in (a, b, c)]
    app.settings.update(rpc_hosts=rpc(*[MARGIN + 40 * MIB] * 2))
    outcomes = [ask(app, model) for model in (a, b, a)]
    assert (loaded(app), outcomes[2].resident) == ("ab", outcomes[0].resident)

    estimate = app.forecasts.estimate(c, Tuning())
    assert (estimate.fit.verdict, estimate.as_json()["fit"]["unloads"]) == ("fits", ("b",))
    assert "in place of b" in fit_headline(estimate)
    assert app.doctor.examine().engine.version  # neither asked a host that has a model

    outcomes.append(ask(app, c))
    assert loaded(app) == "ac"
    assert [o.resident.plan.fit.placement.gpu_layers for o in outcomes] == [7] * 4
    assert (
        outcomes[3].resident.buffers.devices.keys() == outcomes[1].resident.buffers.devices.keys()
    )
    assert [o.finished.tokens for o in outcomes] == [on_cpu[at] for at in (0, 1, 0, 2)]


def test_a_kept_model_yields_its_device_with_a_warning_and_returns(rpc, app, models, monkeypatch):
    monkeypatch.setattr(kept, "RETURN_SECONDS", 0.5)
    a, b = models("ab", shapes.DENSE)
    app.settings.update(rpc_hosts=rpc(MARGIN + 40 * MIB))
    app.start()
    app.residents.keep(a)
    wait_for(lambda: loaded(app) == "a")
    warning = unload_sentence(app.forecasts.neighbours(b, Tuning()))
    assert warning.startswith("Loading it unloads a. It is kept warm, and returns")
    assert ask(app, b).resident.plan.fit.placement.gpu_layers == 7  # not spilled for an idle model
    wait_for(lambda: loaded(app) == "a")
    assert str(status(app, b).reason) == "a, which is kept warm, took its place"


@pytest.mark.parametrize("returns", [True, False])
def test_a_load_waits_for_the_card_to_show_the_memory_free_but_not_for_ever(
    rpc, app, models, nvml, monkeypatch, returns
):
    monkeypatch.setattr(loads, "MEMORY_PATIENCE_SECONDS", 60 if returns else 0.2)
    a, b = models("ab", shapes.DENSE)
    (host,) = rpc(12 * GIB)
    nvml.cards = [card := rtx_3060(Name=host)]
    app.settings.update(rpc_hosts=(host,))
    pid = ask(app, a).resident.pid
    card["MemoryInfo"] = {"total": 12 * GIB, "free": MARGIN + 512 * MIB}
    job = app.residents.submit(b, generate(), "test")
    if returns:
        wait_for(lambda: not psutil.pid_exists(pid))
        time.sleep(0.5)
        assert (status(app, a).stage, status(app, b).pid) == ("stopping", None)
        card["MemoryInfo"] = {"total": 12 * GIB, "free": 11 * GIB}
    assert job.wait(60).resident.buffers.devices


def test_ram_is_in_the_ledger_too(app, models, monkeypatch):
    a, b, c = models("abc", replace(shapes.SLOW, kv_heads=8))
    for model in (a, b, c):
        app.selection.tune(model, Tuning(context=16384))
    size = app.forecasts.estimate(a, app.selection.tuning_of(a)).fit.buffers.ram.total

    def ram():
        workers = (psutil.Process(h.pid).memory_info() for h in app.residents.holdings if h.pid)
        used = sum(info.rss - getattr(info, "shared", 0) for info in workers)
        return Ram(4 * size, int(2.5 * size) - used)

    monkeypatch.setattr(app.hardware, "ram", ram)
    for model in (a, b, a, c):
        ask(app, model)
    assert loaded(app) == "ac"


def test_a_warm_model_answers_while_another_s_load_hangs(app, models):
    a, b = models("ab")
    app.start()
    ask(app, a)
    frozen = psutil.Process(wait_for(lambda: app.residents.standby_pid))
    frozen.suspend()
    loading = app.residents.submit(b, generate(), "test")
    wait_for(lambda: status(app, b).pid)
    assert ask(app, a).record.start == "steady"
    assert loading.outcome is None
    frozen.resume()
    assert loading.wait(60).finished.output_tokens


def test_a_standby_starts_after_a_first_reply_or_for_a_swap_that_waits(app, models):
    a, b = models("ab", shapes.SLOW)
    app.settings.update(max_loaded_models=1)
    app.start()
    first = wait_for(lambda: app.residents.standby_pid)
    running = endless(app, a)
    wait_for(lambda: running.output_tokens > 3)
    assert app._supervisor.pids == {first}  # another would take a core from the reply
    swap = app.residents.submit(b, generate(), "test")
    second = wait_for(lambda: app.residents.standby_pid)
    app.residents.cancel(running)
    resident = swap.wait(60).resident
    assert (resident.pid, resident.from_standby, loaded(app)) == (second, True, "b")
    wait_for(lambda: app.residents.standby_pid not in (None, second))


def test_what_is_kept_is_stored_and_comes_back_at_the_next_start(app, hardware, models):
    a, b, c = models("abc")
    for model in (a, b, c):
        app.residents.keep(model)
    app.residents.unkeep(b)
    with Preheat(hardware=hardware) as again:
        again.start()
        wait_for(lambda: loaded(again) == "ac")
        assert again.selection.default_model == c


def test_keep_warm_outlasts_a_lower_limit_of_loaded_models(app, models):
    for model in (kept := models("ab")):
        app.residents.keep(model)
    app.start()
    app.settings.update(max_loaded_models=1)
    wait_for(lambda: loaded(app) == "b" and status(app, kept[0]).stage == "cold")
    assert app.settings.now.kept == tuple(model.key for model in kept)
    app.settings.update(max_loaded_models=4)
    wait_for(lambda: loaded(app) == "ab")


def test_the_kept_model_of_the_first_release_s_settings_loads(hardware, add_model, home):
    path = add_model()
    (home / "preheat/settings.json").write_text(json.dumps({"version": 1, "pinned": path}))
    with Preheat(hardware=hardware) as app:
        app.start()
        app.library.rescan()
        wait_for(lambda: loaded(app) == "tiny")
        assert app.notices.all == []


@pytest.mark.parametrize("listed", [True, False], ids=["at a load", "at the start"])
def test_a_kept_model_whose_drive_was_away_comes_back_by_itself(app, tiny, home, listed):
    app.residents.keep(tiny)
    os.rename(app.profile.models, home / "away")
    if not listed:
        app.library.rescan()
    app.start()
    assert wait_for(lambda: status(app, tiny).failure).code == "bad-file"
    os.rename(home / "away", app.profile.models)
    wait_for(lambda: loaded(app) == "tiny")


@pytest.mark.parametrize("fault", ["gone", "cut", "noise"])
def test_a_file_that_could_not_be_read_during_one_dry_run_loads_later(
    app, tiny, home, hardware, monkeypatch, fault
):
    """The engine meets the fault, while the file's size and time of change stay as they are."""
    broken, ask_worker = home / "broken.gguf", QueryWorker.ask
    if fault != "gone":
        with open(tiny.path, "rb") as whole:
            broken.write_bytes(whole.read(300) if fault == "cut" else bytes(4096))

    def misdirected(worker, command, expected):
        if isinstance(command, DryRun):
            command = DryRun(
                structs.replace(command.options, files=(str(broken),)), command.contexts
            )
        return ask_worker(worker, command, expected)

    with monkeypatch.context() as patch:
        patch.setattr(QueryWorker, "ask", misdirected)
        assert app.forecasts.estimate(tiny, Tuning()).fit.verdict == "unknown"
    with Preheat(hardware=hardware) as again:
        for program in (again, app):
            assert ask(program, tiny).finished.output_tokens
            assert program.forecasts.estimate(tiny, Tuning()).fit.verdict == "fits"


def test_a_fault_in_what_the_file_says_is_remembered(app, models):
    (model,) = models("m", replace(shapes.TINY, without=("blk.1.ffn_up",)))
    assert app.forecasts.inputs(model, Tuning()).failure.code == "refused"
    assert app.forecasts.inputs(model, Tuning(), ask=False).failure.lasting


@posix_only
@pytest.mark.parametrize("put", [shutil.copyfile, shutil.move])
def test_a_request_after_the_file_was_overwritten_gets_the_new_model_s_answer(app, models, put):
    a, b = models("ab")
    old, new = (ask(app, model).finished.tokens for model in (a, b))
    put(b.path, a.path)
    assert ask(app, a).finished.tokens == new != old


@posix_only
def test_a_file_overwritten_during_a_reply_is_an_error(app, models):
    (model,) = models("m", shapes.SLOW)
    job = app.residents.submit(model, generate(tokens=None, measuring=True), "test")
    wait_for(lambda: job.clock.first_token)
    with open(model.path, "r+b") as stream:
        stream.write(b"GGUF")
    app.residents.cancel(job)
    with pytest.raises(PreheatError, match="replaced during this request"):
        job.wait(60)


@pytest.mark.parametrize("positions", [512, 300])
def test_no_model_gets_more_positions_than_it_can_take(app, models, positions):
    table = {"position_embd.weight": (64, positions)}
    shape = replace(shapes.EMBEDDING, context=positions, tensors=shapes.EMBEDDING.tensors | table)
    (embedder,) = models("e", shape)
    app.selection.context_for_all = 8192
    with pytest.raises(PreheatError, match=f"600 tokens.*context of {positions}"):
        app.residents.submit(embedder, Embed(["!" * 600]), "test").wait(60)
    cut = app.residents.submit(embedder, Embed(["!" * 600], truncate=True), "test").wait(60)
    assert cut.finished.prompt_tokens == positions


def test_a_listener_that_raises_disturbs_nothing(app, tiny):
    heard = []

    def fail(*event):
        heard.append(event)
        raise RuntimeError

    for name in ("changed", "loaded", "unloaded", "answered"):
        signal = getattr(app._supervisor, name)
        signal._listeners.insert(0, fail)
    outcome = app.residents.submit(tiny, generate(), "test", fail).wait(60)
    assert outcome.finished.output_tokens == 8
    assert sum(isinstance(event[0], Piece | Outcome) for event in heard) == 9
    app.residents.unload(None, Reason(Why.USER_UNLOADED))
    app.residents.await_unloads()
    app.telemetry.flush()
    assert (psutil.pid_exists(outcome.resident.pid), len(app.telemetry.requests())) == (False, 1)


@unless_wine("Wine does not count the CPU time of other processes")
def test_a_model_that_works_in_silence_is_not_taken_for_stalled_while_requests_arrive(
    app, models, monkeypatch
):
    (model,) = models("m", replace(shapes.TINY, template=_BUSY_TEMPLATE))
    app.selection.tune(model, Tuning(slots=1))
    ask(app, model)
    monkeypatch.setattr(instance, "STALL_SECONDS", 2.5)
    monkeypatch.setattr(supervisor, "WATCH_SECONDS", 0.2)
    app._supervisor._watch_at = 0
    job = app.residents.submit(
        model, Generate(messages=[{"role": "user", "content": "Hi"}]), "test"
    )
    pid, end = (
        wait_for(lambda: last_status(app).busy and last_status(app).pid),
        time.monotonic() + 3.5,
    )
    while time.monotonic() < end:
        app.residents.cancel(app.residents.submit(model, generate(), "test"))
        time.sleep(0.02)
    assert (last_status(app).pid, job.outcome) == (pid, None)
    psutil.Process(pid).suspend()
    with pytest.raises(PreheatError, match="no sign of life"):
        job.wait(30)


_BUSY_TEMPLATE = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"
