"""Several requests on one model."""

import subprocess
import sys
from dataclasses import replace

import psutil
import pytest
from msgspec import structs

from launcher.chat.requests import Embed, Generate, Sampling
from launcher.common.cpu import busy_seconds
from launcher.common.errors import PreheatError
from launcher.models.tuning import Tuning
from tests.support import shapes
from tests.support.prompts import from_scratch, say, tokens
from tests.support.status import last_status
from tests.support.talk import ask, endless, generate
from tests.support.waiting import wait_for
from tests.support.wine import unless_wine

pytestmark = pytest.mark.engine
each_kind = pytest.mark.parametrize("kind", shapes.EXACT_KINDS)


@pytest.fixture
def slow(app, add_model):
    return app.library.resolve(add_model("slow", shapes.SLOW))


@each_kind
def test_parallel_replies_never_cross(app, add_model, kind):
    model = app.library.resolve(add_model("m", shapes.EXACT_KINDS[kind]))
    prompts = [tokens(20 + 7 * seed, seed) for seed in range(6)]
    alone = [ask(app, model, prompt, 30).finished.tokens for prompt in prompts]
    app.conversations.clear()
    jobs = [app.residents.submit(model, generate(prompt, 30), "test") for prompt in prompts]
    together = [job.wait(60).finished for job in jobs]
    assert [finished.tokens for finished in together] == alone
    assert len({tuple(reply[-30:]) for reply in alone}) == len(prompts)
    assert all(finished.shared for finished in together[:4])


def test_a_short_request_gets_in_beside_a_long_reply_and_a_long_prompt(app, slow):
    reply = endless(app, slow)
    reading = app.residents.submit(slow, generate(tokens(3500)), "test")
    short = ask(app, slow, "Hi", 4)
    assert (reply.outcome, reading.clock.first_token) == (None, None)
    assert sum(short.record.phases.values()) == pytest.approx(short.record.ttft)
    for job in (reply, reading):
        app.residents.cancel(job)
        assert job.wait(60).finished.reason == "cancelled"


def test_only_one_of_the_requests_that_waited_for_a_load_is_the_first(app, tiny):
    jobs = [app.residents.submit(tiny, generate(), "test") for _ in range(3)]
    assert [job.wait(60).record.start for job in jobs] == ["first", "steady", "steady"]


@pytest.mark.parametrize(
    ("work", "cause"),
    [
        (Generate(prompt=[10**6]), "vocabulary"),
        (Generate(prompt="Hi", sampling=Sampling(logit_bias={10**6: 1.0})), "vocabulary"),
        (Generate(prompt="Hi", json_schema={"type": "nonsense"}), "schema"),
        (Generate(prompt=tokens(40_000)), "at most a context of 32,768"),
        (Generate(messages=[say("user", "Hi")]), "still running after"),
        (Embed(["Hi"]), "not an embedding model"),
    ],
    ids=range(6),
)
def test_a_bad_request_or_a_cancel_costs_only_itself(app, add_model, work, cause):
    loops = "{% set r = range(99999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}"
    model = app.library.resolve(add_model("m", replace(shapes.EXACT, template=loops)))
    expected = from_scratch(app, model, tokens(20), 150)
    good = app.residents.submit(model, generate(tokens(20), 150, measuring=True), "test")
    bad, dropped = app.residents.submit(model, work, "test"), endless(app, model)
    app.residents.cancel(dropped)
    with pytest.raises(PreheatError, match=cause):
        bad.wait(60)
    assert good.wait(60).finished.tokens == expected


@each_kind
def test_where_the_cache_is_full_requests_wait_and_end_as_they_would_alone(app, add_model, kind):
    model = app.library.resolve(add_model("m", shapes.EXACT_KINDS[kind]))
    app.selection.tune(model, Tuning(context=512))
    never_ends = Sampling(temperature=0, logit_bias=dict.fromkeys(range(3), -100))
    asks = [
        structs.replace(generate(tokens(length, length), count), sampling=never_ends)
        for length, count in ((60, 300), (61, 300), (450, 20), (10, 5))
    ]
    alone = [app.residents.submit(model, one, "test").wait(60).finished.tokens for one in asks]
    assert [len(reply) for reply in alone] == [360, 361, 470, 15]
    app.conversations.clear()
    asks[0] = structs.replace(asks[0], measuring=True)
    jobs = [app.residents.submit(model, one, "test") for one in asks]
    outcomes = [job.wait(60) for job in jobs]
    assert [outcome.finished.tokens for outcome in outcomes] == alone
    assert outcomes[2].record.phases["queue"] > outcomes[2].record.phases["prefill"]
    assert jobs[3].clock.first_token < jobs[2].clock.first_token


def test_a_short_embedding_gets_in_beside_a_long_batch(app, add_model):
    model = app.library.resolve(add_model("e", shapes.MINI_LM))
    batch = app.residents.submit(model, Embed(["!" * 400] * 2000), "test")
    assert app.residents.submit(model, Embed(["Hi"]), "test").wait(60).finished.embeddings
    app.residents.cancel(batch)
    assert batch.wait(60).finished.reason == "cancelled"


def test_shared_replies_do_not_teach_the_speed_forecast(app, slow):
    ask(app, slow, tokens=16)
    running = endless(app, slow)
    ask(app, slow, tokens=16)
    app.residents.cancel(running)
    running.wait(60)
    app.telemetry.flush()
    alone, *shared = app.telemetry.requests()
    assert (alone.shared, bool(alone.traffic)) == (False, not alone.short_of_cores)
    assert [(record.shared, record.traffic) for record in shared] == [(True, None)] * 2


@pytest.fixture
def hogs(app):
    """Programs that take every core."""
    command = [sys.executable, "-c", "while True: pass"]
    running = [subprocess.Popen(command) for _ in app.hardware.cpus()]
    yield running
    for process in running:
        process.kill()
        process.wait()


@pytest.mark.alone
@unless_wine("Wine does not tell the name of another process.")
def test_a_busy_program_is_named_and_gets_only_its_share_of_the_wait(app, add_model, hogs):
    """The large vocabulary makes the load long enough for the system to count its rivals."""
    slow = app.library.resolve(add_model("slow", replace(shapes.SLOW, vocabulary=100_000)))
    app.selection.tune(slow, Tuning(threads=len(app.hardware.cpus()), mmap=False))
    ask(app, slow, tokens(2000), 30)
    app.telemetry.flush()
    (record,) = app.telemetry.requests()
    assert (record.short_of_cores, record.traffic) == (True, None)
    (busy,) = (cause for cause in record.causes if cause.code == "busy-cpu")
    assert busy.subject == psutil.Process(hogs[0].pid).name()
    assert record.seconds_of("long-prompt") > 0.1 * record.phases["prefill"]
    basis = app.forecasts.estimate(slow, app.selection.tuning_of(slow)).load.basis["prepare"]
    assert basis == "measured: 1 load of this model, while other programs used the CPU"


@pytest.mark.skipif(sys.platform == "win32", reason="it has no nice")
@pytest.mark.alone
def test_a_program_of_low_priority_counts_as_busy():
    work = "import os, time; os.nice(19)\nwhile time.process_time() < 0.6: sum(range(10**5))"
    before = busy_seconds(cpus := range(psutil.cpu_count()))
    subprocess.run([sys.executable, "-S", "-c", work], check=True)
    assert busy_seconds(cpus) - before > 0.4


@pytest.mark.alone
def test_the_threads_give_way_and_come_back_within_one_reply(app, slow):
    cpus = len(app.hardware.cpus())
    if cpus < 2:
        pytest.skip("one core cannot be shared")
    app.selection.tune(slow, Tuning(threads=cpus))
    job = endless(app, slow)
    worker = psutil.Process(last_status(app).pid)

    def working():
        """How many of its threads compute."""
        before = {thread.id: thread.user_time for thread in worker.threads()}
        worker.cpu_percent(0.4)
        return sum(t.user_time - before.get(t.id, 0) > 0.04 for t in worker.threads())

    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as hog:
        try:
            wait_for(lambda: working() == cpus - 1)
        finally:
            hog.kill()
    wait_for(lambda: working() == cpus)
    app.residents.cancel(job)


def test_the_worker_keeps_off_the_efficiency_cores(app, tiny, monkeypatch):
    first = psutil.Process().cpu_affinity()[0]
    monkeypatch.setattr(app.hardware, "_fast_cores", [(first,)])
    resident = ask(app, tiny).resident
    assert (resident.plan.command.options.threads, psutil.Process(resident.pid).cpu_affinity()) == (
        1,
        [first],
    )
