import json
import math
from datetime import UTC, datetime

import ollama
import pytest

from launcher.models.facts import CHATML
from launcher.residency.policy import kept
from tests.support import shapes
from tests.support.status import last_status
from tests.support.templates import JSON
from tests.support.waiting import wait_for

pytestmark = pytest.mark.engine
SHORT = {"temperature": 0, "num_predict": 12}


def test_chat_and_generate_streaming_and_not(starter, ollama_client):
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    whole = ollama_client.chat(starter.name + ":latest", messages, options=SHORT)
    assert "Paris" in whole.message.content
    assert (whole.done_reason, whole.eval_count) == ("length", 12)
    assert (
        whole.total_duration
        >= whole.load_duration + whole.prompt_eval_duration + whole.eval_duration
        > 10**7
    )
    parts = list(ollama_client.chat(starter.name, messages, options=SHORT, stream=True))
    assert "".join(part.message.content for part in parts) == whole.message.content
    assert [part.done for part in parts] == [False] * (len(parts) - 1) + [True]

    options = {**SHORT, "num_predict": 24, "repeat_penalty": 1}
    streamed = ollama_client.generate(
        starter.name, "東京 🗼 é " * 8, raw=True, stream=True, options=options
    )
    assert "京 🗼 é" in "".join(part.response for part in streamed)
    steady = {"temperature": 0, "repeat_penalty": 1.1}  # or this small model repeats itself
    first = ollama_client.generate(
        starter.name, "Name a city as JSON.", format="json", options=steady
    )
    assert isinstance(json.loads(first.response), dict)
    second = ollama_client.generate(starter.name, "Another.", context=first.context, options=SHORT)
    assert second.context[: len(first.context)] == first.context


def test_preload_keep_alive_and_unload(app, tiny, ollama_client):
    def seconds_left():
        return (ollama_client.ps().models[0].expires_at - datetime.now(UTC)).total_seconds()

    assert (
        ollama_client.ps().models,
        ollama_client.generate("tiny", keep_alive="1h30m").done_reason,
    ) == ([], "load")
    ollama_client.generate("tiny", "Hi", options=SHORT)
    assert seconds_left() == pytest.approx(5400, abs=60)
    ollama_client.chat("tiny", keep_alive=-1)
    assert seconds_left() > 10**9
    assert ollama_client.chat("tiny", keep_alive=0).done_reason == "unload"
    wait_for(lambda: last_status(app).stage == "cold")
    ollama_client.generate("tiny", "Hi", options={**SHORT, "num_ctx": 512}, keep_alive=60)
    assert ollama_client.ps().models[0].context_length == 512
    assert ollama_client.generate("tiny", "Hi", options=SHORT, keep_alive=0).done
    wait_for(lambda: last_status(app).stage == "cold")


def test_keep_warm_wins_over_a_client(app, tiny, ollama_client, http):
    app.library.rescan()
    app.start()
    app.residents.keep(tiny)
    resident = wait_for(lambda: last_status(app).resident)
    ollama_client.generate("tiny", "Hi", options={**SHORT, "num_ctx": 512}, keep_alive=0)
    reply = http.post("/api/generate", json={"model": "tiny", "keep_alive": 0}).json()
    app._supervisor.settle()
    assert last_status(app).resident is resident
    assert (reply["done_reason"], "stays loaded" in reply["notice"]) == ("keep_warm", True)


@pytest.mark.parametrize("option", [{"num_ctx": 8192}, {"num_thread": 1}, {"num_gpu": 99}])
def test_a_kept_model_reloads_once_at_most_for_a_client_s_options(
    app, add_model, ollama_client, monkeypatch, option
):
    monkeypatch.setattr(kept, "RETURN_SECONDS", 0)
    add_model("m", shapes.DENSE)
    app.start()
    app.residents.keep(app.library.resolve("m"))
    wait_for(lambda: last_status(app).resident)
    pids = set()
    for options in (option, {}) * 3:
        ollama_client.chat("m", [{"role": "user", "content": "Hi"}], options=SHORT | options)
        app._supervisor.settle()
        pids.add(last_status(app).resident.pid)
    assert len(pids) == 1


def test_a_request_without_a_model_gets_a_kept_one_of_its_kind(app, tiny, add_model, http):
    add_model("embed", shapes.EMBEDDING)
    for name in ("tiny", "embed"):
        app.residents.keep(app.library.resolve(name))
    assert http.post("/api/generate", json={}).json()["model"] == "tiny"
    assert http.post("/api/embed", json={"input": "Hi"}).json()["model"] == "embed"


def test_reading_the_status_neither_loads_nor_resets_the_timer(app, tiny, ollama_client, http):
    def read():
        assert [model.model for model in ollama_client.list().models] == ["tiny"]
        assert ollama_client.show("tiny").modelinfo["llama.context_length"] == 4096
        assert http.get("/health").json() == {"status": "ok"}
        return http.get("/status").json()

    assert read()["state"] == "cold"
    ollama_client.generate("tiny")
    deadline, status = last_status(app).unloads_at, read()
    assert (status["state"], status["queue_depth"], last_status(app).unloads_at) == (
        "warm",
        0,
        deadline,
    )
    assert 0 < status["unloads_in_seconds"] <= 300


def test_embed_truncates_unless_told_not_to(add_model, ollama_client):
    add_model("embed", shapes.EMBEDDING)
    assert ollama_client.show("embed").capabilities == ["embedding"]
    assert len(ollama_client.embed("embed", ["a", "! " * 900]).embeddings) == 2
    with pytest.raises(ollama.ResponseError, match="context of 512"):
        ollama_client.embed("embed", "! " * 900, truncate=False)


def test_the_older_embedding_route_does_not_normalize(add_model, ollama_client):
    add_model("embed", shapes.EMBEDDING)
    raw = ollama_client.embeddings("embed", "Hello").embedding
    assert math.hypot(*raw) > 2
    assert [value / math.hypot(*raw) for value in raw] == pytest.approx(
        ollama_client.embed("embed", "Hello").embeddings[0]
    )
    assert ollama_client.embeddings("embed", "").embedding == []


def test_what_ollama_takes_is_taken(script, http):
    model = script("Hello there.", template=JSON.template)
    called = {"function": {"name": "f", "arguments": None}}
    messages = [
        {"role": "System", "content": None, "images": None},
        {"role": "critic", "content": "Hm."},
        {"role": "ASSISTANT", "tool_calls": [called], "thinking": None},
        {"role": "tool", "content": "42"},
    ]
    options = {
        "num_ctx": 2048.0,
        "top_k": 40.5,
        "top_p": 1.5,
        "temperature": -1,
        "seed": -7,
        "numa": True,
        "stop": None,
    }
    tools = [
        {
            "function": {
                "name": "f",
                "description": None,
                "parameters": {"type": "object", "required": None},
            }
        }
    ]
    body = {"Model": model, "messages": messages, "options": options, "tools": tools}
    reply = http.post("/api/chat", json=body | {"stream": False, "format": None, "think": "max"})
    assert (reply.json()["message"]["content"], reply.headers["x-preheat-ignored"]) == (
        "Hello there.",
        "numa",
    )


@pytest.mark.parametrize("template", [CHATML, "{{ bos_token }}" + CHATML], ids=["added", "written"])
def test_a_context_that_is_sent_back_has_one_start_token(script, ollama_client, template):
    model = script("Hello there.", template=template)
    first = ollama_client.generate(model, "Hi").context
    second = ollama_client.generate(model, "More", context=first).context
    cut = ollama_client.generate(
        model, "More " * 20, context=second, options={"num_ctx": 256}
    ).context
    assert second[: len(first)] == first
    assert [[at for at, token in enumerate(one) if token == 0] for one in (second, cut)] == [
        [0],
        [0],
    ]


def test_far_too_much_input_is_refused_before_it_is_all_read(tiny, add_model, http):
    add_model("embed", shapes.EMBEDDING)
    many = http.post("/api/embed", json={"model": "embed", "input": ["a"] * 1_500_000})
    assert (many.status_code, "2,048 inputs" in many.text) == (400, True)
    huge = "so many words " * 500_000
    for path, body in {
        "/api/generate": {"model": "tiny", "prompt": huge},
        "/v1/completions": {"model": "tiny", "prompt": huge},
        "/v1/embeddings": {"model": "embed", "input": huge},
    }.items():
        reply = http.post(path, json=body)
        assert (reply.status_code, "has about" in reply.text) == (400, True)
    assert (
        http.post("/api/embed", json={"model": "embed", "input": huge}).json()["prompt_eval_count"]
        == 512
    )
