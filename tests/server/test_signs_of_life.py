import asyncio
import json
import threading
from contextlib import contextmanager

import anthropic
import ollama
import openai
import psutil
import pytest

from launcher.common.errors import PreheatError
from launcher.models.tuning import Tuning
from launcher.server import wire
from launcher.server.anthropic import routes as anthropic_routes
from launcher.server.submission import Submission
from tests.support.clients import ASK
from tests.support.prompts import say
from tests.support.status import last_status
from tests.support.templates import OSLO, SHAPES, TOKYO

INTERVAL = 0.001
# For each route, a request, and a check that an item of its stream is a sign of life.
ROUTES = {
    "/v1/chat/completions": ({"messages": [ASK]}, lambda one: one["choices"][0]["delta"] == {}),
    "/v1/completions": ({"prompt": "Hi"}, lambda one: one["choices"][0]["text"] == ""),
    "/v1/responses": ({"input": "Hi"}, lambda one: one["type"] == "response.in_progress"),
    "/v1/messages": (
        {"messages": [ASK], "max_tokens": 50},
        lambda one: one["type"] == "ping" or one["delta"]["stop_reason"] is None,
    ),
    "/api/chat": ({"messages": [ASK]}, lambda one: not (one["message"]["content"] or one["done"])),
    "/api/generate": ({"prompt": "Hi"}, lambda one: not (one["response"] or one["done"])),
}


@pytest.fixture
def impatient(monkeypatch):
    """Streams begin at once, and give a sign of life in the shortest of pauses."""
    monkeypatch.setattr(wire, "FIRST_MOMENTS_SECONDS", 0)
    monkeypatch.setattr(wire, "SIGN_OF_LIFE_SECONDS", INTERVAL)
    monkeypatch.setattr(anthropic_routes, "PINGS_PER_EVENT", 2)


@pytest.fixture
def slow_tokens(impatient, monkeypatch):
    """Each token waits out several intervals on the endpoint's own loop, however busy that is."""
    next_event = Submission._event

    async def slowly(submission):
        for _ in range(3):
            await asyncio.sleep(INTERVAL)
        return await next_event(submission)

    monkeypatch.setattr(Submission, "_event", slowly)


@contextmanager
def streamed(http, route, **body):
    with http.stream("POST", route, json={"model": "scripted", "stream": True, **body}) as reply:
        assert reply.status_code == 200
        lines = (line.removeprefix("data: ") for line in reply.iter_lines())
        yield reply.headers, (json.loads(line) for line in lines if line.startswith("{"))


@pytest.mark.engine
def test_every_stream_shows_life_while_the_worker_says_nothing(app, http, script, impatient):
    http.post("/api/generate", json={"model": script("Hello")})
    worker = psutil.Process(last_status(app).pid)
    for route, (body, is_sign) in ROUTES.items():
        worker.suspend()
        with streamed(http, route, **body, colour="red") as (headers, items):
            _opening, *signs = (next(items) for _ in range(5))
            worker.resume()
            rest = list(items)
        assert all(map(is_sign, signs)), route
        assert ("Hello" in str(rest), headers["X-Preheat-Ignored"]) == (True, "colour")


@pytest.mark.engine
def test_signs_of_life_change_no_client_s_reply(script, tool_loops, slow_tokens):
    shape = SHAPES["json"]
    model = script(
        f"<ponder>Look it up.</ponder>{shape.two_calls}", "It is fine.", template=shape.template
    )
    assert tool_loops(model) == [("Look it up.", [OSLO, TOKYO], "It is fine.")] * 8


@pytest.mark.engine
def test_an_open_block_gets_empty_deltas_and_the_counts_come_at_the_end(
    http, anthropic_client, script, slow_tokens
):
    request = {"model": script("Hello there"), "messages": [ASK], "max_tokens": 50}
    with anthropic_client.messages.stream(**request) as stream:
        texts, message = list(stream.text_stream), stream.get_final_message()
    assert ("" in texts, [block.text for block in message.content]) == (True, ["Hello there"])
    counted = anthropic_client.messages.count_tokens(model="scripted", messages=[ASK])
    assert message.usage.input_tokens == counted.input_tokens
    with streamed(http, "/v1/responses", input="Hi") as (_, items):
        events = list(items)
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    kinds = [event["type"] for event in events]
    assert "response.in_progress" not in kinds[kinds.index("response.output_item.added") :]
    assert "" in [event.get("delta") for event in events]


@pytest.mark.engine
def test_an_error_has_its_status_at_first_and_is_in_the_stream_later(
    app, http, script, openai_client, anthropic_client, ollama_client, slow_tokens, monkeypatch
):
    app.selection.tune(app.library.resolve(script("Hello")), Tuning(context=256))
    long = {"model": "scripted", "messages": [say("user", "word " * 200)], "stream": True}
    asks = {
        openai.APIError: lambda: openai_client.chat.completions.create(**long),
        anthropic.APIError: lambda: anthropic_client.messages.create(**long, max_tokens=9),
        ollama.ResponseError: lambda: ollama_client.chat(**long),
    }
    for first_moments in (60, 0):
        monkeypatch.setattr(wire, "FIRST_MOMENTS_SECONDS", first_moments)
        for error, ask in asks.items():
            with pytest.raises(error, match="context of 256") as raised:
                list(ask())
            assert (getattr(raised.value, "status_code", None) == 400) == bool(first_moments)
    with streamed(http, "/v1/responses", input=long["messages"]) as (_, items):
        assert list(items)[-1]["response"]["error"]["code"] == "context_length_exceeded"


def test_a_pull_shows_life_while_the_hub_says_nothing(app, http, impatient, monkeypatch):
    seen = threading.Event()

    def choose(*_, **__):
        seen.wait(60)
        raise PreheatError("The Hub does not answer.", "connection")

    app.settings.update(clients_may_download=True)
    monkeypatch.setattr(app.remote, "choose", choose)
    with streamed(http, "/api/pull", model="hf.co/owner/repository") as (_, items):
        signs = [next(items) for _ in range(3)]
        seen.set()
        assert list(items)[-1] == {"error": "The Hub does not answer."}
    assert signs == [{"status": "pulling manifest"}] * 3
