"""What the endpoint says about a wait, during it and after it."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from launcher.models.tuning import Tuning
from tests.support import shapes
from tests.support.prompts import tokens
from tests.support.talk import endless, generate
from tests.support.waiting import wait_for

pytestmark = pytest.mark.engine


@pytest.fixture
def slow(app, add_model):
    model = app.library.resolve(add_model("slow", shapes.SLOW))
    app.library.rescan()
    app.selection.tune(model, Tuning(slots=1))
    return model


def complete(http, prompt, **options):
    body = {"model": "slow", "prompt": prompt, "max_tokens": 1}
    return http.post("/v1/completions", json=body, headers={"X-Title": "Editor"}, **options)


def running(http):
    return http.get("/status").json()["requests"]


def last_record(app):
    app.telemetry.flush()
    return app.telemetry.requests(1)[0]


def test_the_timings_hold_the_history_s_own_account(app, http, slow):
    timings = complete(http, tokens(200)).json()["timings"]
    record = last_record(app)
    assert timings["causes"] == [{"code": c.code, "seconds": c.seconds} for c in record.causes]
    assert {"reloaded", "long-prompt"} <= {cause["code"] for cause in timings["causes"]}
    assert sum(c["seconds"] for c in timings["causes"]) == pytest.approx(timings["ttft_seconds"])
    assert timings["forecast_seconds"] == record.forecast_seconds > 0


def test_a_prompt_is_counted_down_and_one_that_is_given_up_gets_its_account(app, http, slow):
    job = app.residents.submit(slow, generate(tokens(30_000)), "Editor")
    seen = wait_for(lambda: [r for r in running(http) if r["phase"] == "prefill" and r["progress"]])
    (request,) = seen
    assert (request["id"], request["model"], request["client"]) == (job.id, "slow", "Editor")
    assert request["seconds_left"] > 0
    wait_for(lambda: running(http)[0]["progress"] > request["progress"])
    app.residents.cancel(job)
    job.wait(60)
    assert running(http) == []
    record = last_record(app)
    assert (record.outcome, record.ttft, record.prompt_tokens) == ("cancelled", None, 30_000)
    assert record.wait > request["waited_seconds"]
    assert record.seconds_of("long-prompt") > 0
    assert sum(cause.seconds for cause in record.causes) == pytest.approx(record.wait)


def test_a_queue_names_the_request_that_was_ahead(app, http, slow):
    ahead = endless(app, slow)
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(complete, http, "Hi")
        wait_for(lambda: [r for r in running(http) if r["phase"] == "queue"])
        first, second = wait_for(lambda: (r := running(http))[1]["waited_seconds"] > 0.3 and r)
        app.residents.cancel(ahead)
        codes = [cause["code"] for cause in reply.result().json()["timings"]["causes"]]
    assert (first["phase"], first["seconds_left"]) == ("decode", None)
    assert second["seconds_left"] > 0
    (queue,) = (cause for cause in last_record(app).causes if cause.code == "queue")
    assert (queue.subject, queue.model, "queue" in codes) == ("test", "slow", True)
    assert queue.seconds >= 0.3


def test_the_forecast_counts_the_growing_of_the_context(app, slow):
    def wait(**options):
        job = app.residents.submit(slow, generate("Hi", 1, measuring=True, **options), "Editor")
        return job.wait(60).record

    _, plain, grown = wait(), wait(), wait(context=32_768)
    assert grown.seconds_of("grew") > 0
    assert grown.forecast_seconds > plain.forecast_seconds


def test_a_request_that_is_cancelled_during_the_load_has_waited_for_the_load(app, slow):
    job = app.residents.submit(slow, generate(), "Editor")
    wait_for(lambda: app.residents.snapshot.of(slow.path).pid)
    app.residents.cancel(job)
    wait_for(lambda: job.outcome)
    assert last_record(app).causes[0].code == "reloaded"


def test_a_renamed_client_has_its_new_name_in_earlier_and_later_requests(app, http, slow):
    def rename(before, after):
        app.settings.update(client_names=app.settings.now.with_client_renamed(before, after))
        complete(http, "Hi")
        app.telemetry.flush()
        return [record.client for record in app.telemetry.events(0)[0]]

    complete(http, "Hi")
    assert rename("Editor", "Notes") == ["Notes"] * 2
    assert rename("Notes", "Diary") == ["Diary"] * 3
    assert rename("Diary", "Editor") == ["Editor"] * 4
