import json
import math

import openai
import pytest

from tests.support import shapes

# The client calls its own text completions deprecated.
pytestmark = [
    pytest.mark.engine,
    pytest.mark.filterwarnings("ignore:deprecated$:DeprecationWarning"),
]
FRANCE = [{"role": "user", "content": [{"type": "text", "text": "What is the capital of France?"}]}]
HELLO = [{"role": "user", "content": "Hello"}]
WEATHER = {
    "type": "function",
    "function": {
        "name": "weather",
        "parameters": {
            "type": "object",
            "properties": {"city": {"enum": ["Oslo", "東京"]}},
            "required": ["city"],
        },
    },
}


def test_chat_streaming_and_not(app, starter, openai_client):
    request = {
        "model": starter.name,
        "messages": FRANCE,
        "temperature": 0,
        "max_completion_tokens": 12,
    }
    assert [model.id for model in openai_client.models.list()] == [starter.name]
    whole = openai_client.chat.completions.create(**request)
    assert "Paris" in whole.choices[0].message.content
    assert (whole.choices[0].finish_reason, whole.usage.completion_tokens) == ("length", 12)
    assert sum(whole.timings["phases"].values()) == pytest.approx(whole.timings["ttft_seconds"])

    *chunks, last = openai_client.chat.completions.create(
        **request, stream=True, stop=["aris"], stream_options={"include_usage": True}
    )
    assert (
        "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
        == "The capital of France is P"
    )
    assert (chunks[0].choices[0].delta.role, chunks[-1].choices[0].finish_reason) == (
        "assistant",
        "stop",
    )
    assert last.usage.prompt_tokens_details.cached_tokens == whole.usage.prompt_tokens - 1
    app.telemetry.flush()
    assert [record.client for record in app.telemetry.requests()] == ["Python (openai)"] * 2


def test_multi_byte_text_arrives_intact(starter, openai_client):
    request = {
        "model": starter.name,
        "prompt": "東京 🗼 é " * 8,
        "temperature": 0,
        "max_tokens": 24,
    }
    pieces = [
        chunk.choices[0].text for chunk in openai_client.completions.create(**request, stream=True)
    ]
    assert "".join(pieces) == openai_client.completions.create(**request).choices[0].text
    assert "京 🗼 é" in "".join(pieces)
    assert "\ufffd" not in "".join(pieces)


def test_json_output_follows_its_schema(starter, openai_client):
    properties = {
        "city": {"type": "string", "maxLength": 20},
        "rank": {"type": "integer", "minimum": 3, "maximum": 5},
    }
    schema = {
        "type": "object",
        "properties": properties,
        "required": ["city", "rank"],
        "additionalProperties": False,
    }
    wanted = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
    reply = openai_client.chat.completions.create(
        model=starter.name, messages=FRANCE, temperature=0, response_format=wanted
    )
    answer = json.loads(reply.choices[0].message.content)
    assert (list(answer), answer["rank"] in (3, 4, 5)) == (["city", "rank"], True)


def test_a_seed_repeats_a_reply_and_a_bias_steers_it(tiny, openai_client):
    def reply(**options):
        return (
            openai_client.completions.create(
                model="tiny", prompt="Hi", max_tokens=12, temperature=2, **options
            )
            .choices[0]
            .text
        )

    assert reply(seed=1) == reply(seed=1) != reply(seed=2)
    assert reply(logit_bias={"3": 100}, frequency_penalty=0.1) == "!" * 12


@pytest.mark.parametrize("stream", [False, True])
def test_a_tool_call_and_its_result_make_the_round_trip(add_model, openai_client, stream):
    add_model("tools", shapes.TOOLS)
    request = {"model": "tools", "tools": [WEATHER], "temperature": 0}
    reply = openai_client.chat.completions.create(
        **request, messages=HELLO, tool_choice="required", stream=stream
    )
    choices = [chunk.choices[0] for chunk in reply] if stream else reply.choices
    (call,) = (choices[1].delta if stream else choices[0].message).tool_calls  # after the role
    assert (call.function.name, choices[-1].finish_reason) == ("weather", "tool_calls")
    assert json.loads(call.function.arguments)["city"] in ("Oslo", "東京")
    history = [
        *HELLO,
        {"role": "assistant", "content": None, "tool_calls": [call.model_dump()]},
        {"role": "tool", "tool_call_id": call.id, "content": "sunny"},
    ]
    assert openai_client.chat.completions.create(
        **request, messages=history, max_tokens=2
    ).usage.completion_tokens


def test_embeddings(add_model, tiny, openai_client):
    add_model("embed", shapes.EMBEDDING)
    first, second, again = (
        item.embedding
        for item in openai_client.embeddings.create(
            model="embed", input=["one", "another", "one"]
        ).data
    )
    assert (len(first), math.hypot(*first)) == (64, pytest.approx(1))
    assert first == again != second
    short = (
        openai_client.embeddings.create(
            model="embed", input="one", dimensions=8, encoding_format="float"
        )
        .data[0]
        .embedding
    )
    assert (len(short), math.hypot(*short)) == (8, pytest.approx(1))
    with pytest.raises(openai.BadRequestError, match="embeddings from a chat model"):
        openai_client.embeddings.create(model="tiny", input="one")


def test_a_reranker_orders_documents(add_model, tiny, http):
    width = shapes.EMBEDDING.width
    keys = {key: value for key, value in shapes.EMBEDDING.keys.items() if key != "pooling_type"}
    scoring = {"cls.output.weight": (width, 1), "cls.output.bias": (1,)}
    add_model(
        "rank",
        shapes.replace(shapes.EMBEDDING, keys=keys, tensors=shapes.EMBEDDING.tensors | scoring),
    )
    documents = ["one", {"text": "another"}, "long " * 2000]
    body = {"model": "rank", "query": "Which?", "documents": documents, "return_documents": True}
    body["truncate"] = True
    results = http.post("/v1/rerank", json=body).json()["results"]
    scores = [result["relevance_score"] for result in results]
    assert (scores == sorted(scores, reverse=True), len(set(scores))) == (True, 3)
    assert {r["index"]: r["document"]["text"][:4] for r in results} == {
        0: "one",
        1: "anot",
        2: "long",
    }
    assert http.post("/v1/rerank", json=body | {"top_n": 1}).json()["results"] == results[:1]
    assert http.post("/api/show", json={"model": "rank"}).json()["capabilities"] == ["reranking"]
    assert "scores from a chat model" in http.post("/v1/rerank", json=body | {"model": "tiny"}).text
    assert (
        "from a reranking model"
        in http.post("/v1/embeddings", json={"model": "rank", "input": "a"}).text
    )


def test_what_is_unsupported_is_refused_by_name(tiny, openai_client):
    def schema(inner):
        return {
            "response_format": {
                "type": "json_schema",
                "json_schema": {"name": "x", "schema": inner},
            }
        }

    cases = {
        "images": {
            "messages": [
                {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}
            ]
        },
        "cannot take tools": {"tools": [WEATHER]},
        "one choice": {"n": 2},
        "not": schema({"not": {"type": "string"}}),
        "other.json": schema({"$ref": "other.json"}),
        "schema cannot be used": schema({"type": "nonsense"}),
        "vocabulary": {"logit_bias": {"999999": 1}},
        "temperature": {"temperature": -1},
        "context of 4,096": {
            "messages": [{"role": "user", "content": "! " * 5000}],
            "stream": True,
        },
    }
    for cause, fields in cases.items():
        with pytest.raises(openai.BadRequestError, match=cause):
            openai_client.chat.completions.create(**{"model": "tiny", "messages": HELLO, **fields})
    assert (
        openai_client.chat.completions.create(model="", messages=HELLO, max_tokens=1).model
        == "tiny"
    )
