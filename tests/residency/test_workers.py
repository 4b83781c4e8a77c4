"""The supervisor with real worker processes."""

import os
import shutil
import subprocess
import sys
import time
from dataclasses import replace

import psutil
import pytest

from launcher.common.errors import PreheatError
from launcher.models.tuning import Tuning
from launcher.residency.policy import instance, scheduler
from launcher.residency.policy.target import Target
from launcher.residency.process.job import Job
from launcher.residency.process.supervisor import Supervisor
from launcher.residency.process.worker_process import describe_exit
from launcher.waits.reasons import Reason, Why
from launcher.waits.records import Transition
from tests.support import shapes
from tests.support.status import last_status
from tests.support.talk import ask, endless, generate
from tests.support.waiting import wait_for

pytestmark = pytest.mark.engine
posix_only = pytest.mark.skipif(
    sys.platform == "win32", reason="Windows locks a mapped file, and has no such signals"
)

_PARENT = """
import sys, time
from launcher.app import Preheat
from tests.support.talk import endless
app = Preheat()
endless(app, app.library.resolve("slow"))
print(app.residents.snapshot.holdings[0].pid, flush=True)
time.sleep(60)
"""


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture
def slow(app, add_model):
    add_model("slow", shapes.SLOW)
    return app.library.resolve("slow")


def test_the_first_request_pays_for_the_load_and_its_phases_add_up(app, tiny):
    first, second = (ask(app, tiny).record for _ in range(2))
    assert (first.start, second.start, second.load_seconds) == ("first", "steady", 0)
    assert {"runtime", "prepare", "prefill"} <= first.phases.keys()
    assert sum(first.phases.values()) == pytest.approx(first.ttft)
    assert first.forecast["runtime"] > 0
    assert "llama_cpp" not in sys.modules


@pytest.mark.parametrize("warm_up", [True, False])
def test_a_load_ahead_of_the_request_is_paid_ahead(app, tiny, warm_up):
    app.settings.update(warm_up=warm_up)
    app.residents.submit(tiny, None, "test").wait(60)
    record = ask(app, tiny).record
    assert (record.start, record.load_seconds) == ("first", 0)
    assert record.paid_ahead["runtime"] > 0
    assert ("warmup" in record.paid_ahead) == warm_up


def test_the_timer_ends_the_process_however_often_the_status_is_read(app, tiny):
    app.settings.update(idle="1 s")
    pid = ask(app, tiny, "my secret words").resident.pid
    wait_for(lambda: last_status(app).stage == "cold")
    assert is_gone(pid)
    assert "idle for 1 s" in str(ask(app, tiny).record.load_reason)
    app.telemetry.flush()
    assert [t.kind for t in app._history.latest(Transition, 3, "tiny")][:2] in (
        ["load", "unload"],
        ["unload", "load"],
    )
    assert b"secret" not in app.profile.history.read_bytes()


def test_a_standby_worker_takes_the_load_and_is_replaced(app, tiny):
    app.start()
    standby = wait_for(lambda: app.residents.standby_pid)
    resident = ask(app, tiny).resident
    assert (resident.pid, resident.from_standby) == (standby, True)
    second = wait_for(lambda: app.residents.standby_pid)
    psutil.Process(second).kill()
    wait_for(lambda: app.residents.standby_pid is None)
    app.residents.unload(None, Reason(Why.USER_UNLOADED))
    assert ask(app, tiny).resident.pid not in (standby, second)


def test_a_worker_killed_in_mid_load_costs_one_request(app, tiny):
    job = app.residents.submit(tiny, generate(), "test")
    psutil.Process(wait_for(lambda: last_status(app).pid)).kill()
    with pytest.raises(PreheatError, match="The engine"):
        job.wait(30)
    assert ask(app, tiny).finished.output_tokens


def test_a_worker_killed_in_mid_reply_costs_one_request_and_keep_warm_recovers(app, slow):
    app.selection.tune(slow, Tuning(slots=1))
    app.start()
    app.residents.keep(slow)
    job = endless(app, slow)
    waiting = app.residents.submit(slow, generate(), "test")
    psutil.Process(last_status(app).pid).kill()
    with pytest.raises(PreheatError) as caught:
        job.wait(30)
    assert caught.value.code == "crashed"
    assert waiting.wait(60).finished.output_tokens
    app.telemetry.flush()
    assert app.telemetry.requests(2)[0].outcome == "crashed"


def test_a_killed_parent_leaves_no_orphan(add_model, pytestconfig):
    add_model("slow", shapes.SLOW)
    with subprocess.Popen(
        [sys.executable, "-c", _PARENT], stdout=subprocess.PIPE, cwd=pytestconfig.rootpath
    ) as parent:
        worker = int(parent.stdout.readline())
        parent.kill()
    assert wait_for(lambda: is_gone(worker), 10)


def test_stop_keeps_the_worker_and_cancel_ends_a_load(app, slow):
    job = endless(app, slow)
    app.residents.cancel(job)
    outcome = job.wait(30)
    assert outcome.finished.reason == "cancelled"
    assert ask(app, slow).resident is outcome.resident
    loading = app.residents.submit(slow, None, "test", exactly=Tuning(context=512))
    app.residents.unload(None, Reason(Why.USER_UNLOADED))
    with pytest.raises(PreheatError, match="unloaded"):
        loading.wait(30)
    wait_for(lambda: last_status(app).stage == "cold")


def test_a_frozen_worker_blocks_neither_an_abort_nor_the_next_request(app, slow, monkeypatch):
    monkeypatch.setattr(instance, "ABORT_SECONDS", 0.2)
    job = endless(app, slow)
    frozen = last_status(app).pid
    psutil.Process(frozen).suspend()
    app.residents.cancel(job)
    wait_for(lambda: job.outcome)
    assert ask(app, slow).resident.pid != frozen
    assert job.outcome.error.code == "cancelled"


@posix_only
def test_a_file_deleted_while_loaded_serves_until_the_unload(app, tiny):
    app.selection.choose(tiny)
    ask(app, tiny)
    os.unlink(tiny.path)
    app.library.rescan()
    app._watches.look()
    assert ask(app, app.selection.chosen).record.start == "steady"
    app.residents.unload(None, Reason(Why.USER_UNLOADED))
    with pytest.raises(PreheatError, match="file is gone"):
        ask(app, tiny)


@posix_only
def test_a_pinned_model_replaced_while_loaded_is_loaded_anew(app, tiny, add_model):
    app.start()
    app.residents.keep(tiny)
    before = ask(app, tiny).finished.tokens
    shutil.move(add_model("other", seed=5), tiny.path)
    app._watches.look()
    wait_for(
        lambda: last_status(app).resident and last_status(app).target.identity != tiny.identity
    )
    assert ask(app, app.library.resolve("tiny")).finished.tokens != before


@posix_only
def test_a_file_cut_under_a_loaded_model_is_a_named_error(app, tiny):
    ask(app, tiny)
    os.truncate(tiny.path, 100)
    with pytest.raises(PreheatError, match="cut off"):
        ask(app, tiny, "Other words")


def test_a_jump_of_the_clock_checks_the_worker_and_leaves_the_timer_alone(app, tiny, monkeypatch):
    offset, events, step = [0], [], scheduler.schedule
    monkeypatch.setattr(
        scheduler,
        "schedule",
        lambda state, event, now: events.append(type(event).__name__) or step(state, event, now),
    )
    supervisor = Supervisor(app._planner, lambda: time.time() + offset[0])
    try:
        outcomes = []
        for jump in (0, 86_400, -86_400):
            offset[0] = jump
            job = Job(Target(tiny, Tuning()), generate(), "test")
            supervisor.submit(job, Reason(Why.ASKED), keep_alive=3600)
            outcomes.append(job.wait(60))
            supervisor.settle()
    finally:
        supervisor.close()
    assert len({outcome.resident.pid for outcome in outcomes}) == 1
    assert events.count("Ponged") == 1
    assert outcomes[1].finished.reused_tokens > 0


def test_a_pinned_model_is_let_go_on_battery_and_returns_on_power(app, tiny, monkeypatch):
    battery = type("Battery", (), {"power_plugged": True})
    monkeypatch.setattr(psutil, "sensors_battery", lambda: battery)
    app.settings.update(release_on_battery=True, kept=(tiny.path,))
    app.start()
    for plugged, stage in ((True, "ready"), (False, "cold"), (True, "ready")):
        battery.power_plugged = plugged
        app._watches.look()
        wait_for(lambda stage=stage: last_status(app).stage == stage)
    assert "on battery" in str(last_status(app).resident.reason)


def test_an_unknown_architecture_is_named_and_in_ollama_s_store_is_ollama_only(app, add_model):
    add_model("new", replace(shapes.TINY, architecture="novel9"))
    model = app.library.resolve("new")
    with pytest.raises(PreheatError, match="architecture “novel9”"):
        ask(app, model)
    with pytest.raises(PreheatError, match="Ollama-only"):
        ask(
            app,
            type(model)(
                model.name, model.files, model.size_bytes, "Ollama", model.identity, model.facts
            ),
        )


def test_a_load_that_runs_out_of_memory_offers_a_smaller_plan(app, add_model):
    add_model(
        "big",
        replace(shapes.LLAMA_3_8B, layers=80, width=512, heads=64, kv_heads=64, feed_forward=256),
        hollow=True,
    )
    model = app.library.resolve("big")
    with pytest.raises(PreheatError, match="not enough memory"):
        ask(app, model, exactly=Tuning(context=2**22))  # 10 TiB of cache
    assert app.residents.smaller_plan(last_status(app)).tuning.context == 2**21


@pytest.mark.parametrize(
    ("code", "cause"),
    [(-4, "instruction"), (0xC000001D, "instruction"), (-9, "killed"), (0xC0000005, "0xc0000005")],
)
def test_an_exit_words_itself(code, cause):
    assert cause in describe_exit(code, "").message
