import json
import random
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import psutil
import pytest

from launcher.models.tuning import Tuning
from launcher.residency.policy import scheduler
from launcher.server import connections
from tests.support import shapes
from tests.support.status import last_status
from tests.support.talk import endless
from tests.support.waiting import wait_for

pytestmark = pytest.mark.engine
FOREVER = {"model": "slow", "prompt": "Hi", "logit_bias": {"3": 100}}


@pytest.fixture
def slow(app, add_model):
    add_model("slow", shapes.SLOW)
    return app.library.resolve("slow")


def send_and_leave_open(url, body):
    connection, data = (
        socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2]))),
        json.dumps(body).encode(),
    )
    connection.sendall(
        b"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%b"
        % (len(data), data)
    )
    return connection


@pytest.mark.parametrize(
    "body",
    [FOREVER, {**FOREVER, "stream": True}, {**FOREVER, "prompt": "! " * 2000}],
    ids=["whole", "stream", "prefill"],
)
def test_a_client_that_leaves_frees_the_engine_and_keeps_the_model(app, slow, url, body):
    with send_and_leave_open(url, body):
        resident = wait_for(lambda: last_status(app).busy and last_status(app).resident)
    (record,) = wait_for(lambda: app.telemetry.requests(1))
    assert (record.outcome, last_status(app).resident) == ("cancelled", resident)
    assert record.ttft is None or body["prompt"] == "Hi"


def test_the_wait_in_the_queue_is_a_phase_and_a_full_queue_says_429(
    app, slow, url, http, monkeypatch
):
    monkeypatch.setattr(scheduler, "MAX_QUEUE", 1)
    app.selection.tune(slow, Tuning(slots=1))
    running = endless(app, slow)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(
            httpx.post, f"{url}/v1/completions", json={**FOREVER, "max_tokens": 1}, timeout=60
        )
        wait_for(lambda: last_status(app).queue_depth)
        assert http.post("/v1/completions", json=FOREVER).status_code == 429
        app.residents.cancel(running)
    assert waiting.result().json()["timings"]["phases"]["queue"] > 0


def test_a_crash_in_mid_stream_is_an_error_in_the_stream_and_the_next_request_works(
    app, slow, http
):
    for path, body in (
        ("/v1/completions", {**FOREVER, "stream": True}),
        ("/api/generate", {"model": "slow", "prompt": "Hi"}),
    ):
        with http.stream("POST", path, json=body) as reply:
            psutil.Process(wait_for(lambda: last_status(app).pid)).kill()
            lines = [
                line.removeprefix("data: ")
                for line in reply.iter_lines()
                if line and "[DONE]" not in line
            ]
        assert "The engine" in str(json.loads(lines[-1])["error"])
    assert (
        http.post("/v1/completions", json={**FOREVER, "max_tokens": 2}).json()["choices"][0]["text"]
        == "!!"
    )


@pytest.mark.timeout(600)
def test_eight_clients_with_swaps_disconnects_and_kills_leave_none_hung_or_crossed(
    app, add_model, url
):
    for name in "ab":
        add_model(name)
    app.start()

    def client(number):
        chance, results = random.Random(number), []
        for turn in range(25):
            token, length = 3 + number, 5 + turn  # so that every reply is unlike any other
            model = "b" if chance.random() < 0.04 else "a"
            body = {
                "model": model,
                "prompt": "Hi",
                "logit_bias": {token: 100},
                "max_tokens": length,
            }
            mischief = chance.random()
            if mischief < 0.1:
                send_and_leave_open(url, {**body, "stream": True}).close()
                continue
            if mischief < 0.13 and (pid := last_status(app).pid):
                with suppress(psutil.Error):
                    psutil.Process(pid).kill()
            reply = httpx.post(f"{url}/v1/completions", json=body, timeout=120, verify=False).json()
            if "error" in reply:
                results.append(reply["error"]["code"])
            else:
                assert (reply["model"], reply["choices"][0]["text"]) == (
                    model,
                    chr(33 + number) * length,
                )
                results.append("ok")
        return results

    with ThreadPoolExecutor(8) as pool:
        results = [result for found in pool.map(client, range(8)) for result in found]
    assert set(results) <= {"ok", "crashed"}
    assert results.count("ok") > 120
    wait_for(lambda: not last_status(app).busy and not last_status(app).queue_depth)


def test_clients_that_stop_reading_are_dropped_and_the_next_is_answered(
    app, add_model, url, http, monkeypatch
):
    monkeypatch.setattr(connections, "UNREAD_SECONDS", 0.3)
    add_model("slow")
    app.selection.tune(app.library.resolve("slow"), Tuning(slots=2))
    wordy = {**FOREVER, "stream": True, "logprobs": 20}
    with send_and_leave_open(url, wordy), send_and_leave_open(url, wordy):
        wait_for(lambda: last_status(app).busy)
        assert http.post("/v1/completions", json={**FOREVER, "max_tokens": 2}).is_success
        wait_for(lambda: len(app.telemetry.requests()) == 3)
    assert [record.outcome for record in app.telemetry.requests()].count("cancelled") == 2
