"""Thoughts, calls and structured output through the real engine and the official clients."""

import json
import math
from typing import Annotated

import openai
import pydantic
import pytest

from launcher.chat.requests import CheckedSampling
from tests.support import shapes
from tests.support.clients import ANTHROPIC_TOOL, ASK
from tests.support.templates import JSON, OPENING, OSLO, SHAPES, TOKYO, WEATHER, thought

pytestmark = pytest.mark.engine


def _calls(reply):
    calls = reply.choices[0].message.tool_calls or ()
    return [(call.function.name, json.loads(call.function.arguments)) for call in calls]


def _schema(schema):
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}


@pytest.mark.parametrize("shape", SHAPES)
def test_parallel_calls_make_the_round_trip(shape, script, tool_loops):
    template, calls = SHAPES[shape]
    model = script(thought(shape, "Two cities.") + calls, "Both are fine.", template=template)
    assert tool_loops(model) == [("Two cities.", [OSLO, TOKYO], "Both are fine.")] * 8


def test_a_setting_ignores_unusable_tools_unless_a_call_is_demanded(app, script, openai_client):
    def ask(model, **options):
        create = openai_client.chat.completions.create
        return create(model=model, messages=[ASK], tools=[WEATHER], **options)

    plain, able = script("{}"), script(JSON.two_calls, name="able", template=JSON.template)
    with pytest.raises(openai.BadRequestError, match="Ignore tools that"):
        ask(plain)
    app.settings.update(ignore_unusable_tools=True)
    for options in ({}, {"response_format": {"type": "json_object"}}):
        assert ask(plain, **options).choices[0].message.content == "{}"
    assert _calls(ask(able)) == [OSLO, TOKYO]
    with pytest.raises(openai.BadRequestError, match="cannot take tools"):
        ask(plain, tool_choice="required")


@pytest.mark.parametrize("shape", SHAPES)
def test_a_forced_call_fits_the_tool_s_schema(shape, add_model, openai_client):
    add_model("noise", shapes.replace(shapes.TINY, template=SHAPES[shape].template))
    properties = {
        "code": {"type": "string", "pattern": r"^\d{3}$"},
        "note": {"type": "string", "maxLength": 6},
        "tags": {"type": "array", "items": {"$ref": "#/$defs/tag"}, "maxItems": 2},
    }
    schema = {
        "properties": properties,
        "required": ["code", "tags"],
        "$defs": {"tag": {"enum": [1, "b"]}},
    }
    other = {"type": "function", "function": {"name": "file", "parameters": schema}}
    for seed in range(4):
        reply = openai_client.chat.completions.create(
            model="noise",
            messages=[ASK],
            tools=[WEATHER, other],
            tool_choice={"type": "function", "function": {"name": "file"}},
            seed=seed,
        )
        ((name, given),) = _calls(reply)
        assert (name, len(given["code"]), given["code"].isdigit()) == ("file", 3, True)
        assert len(given.get("note", "")) <= 6 and set(given["tags"]) <= {1, "b"}


def test_tool_choice_and_parallel_calls_are_followed(script, openai_client, anthropic_client):
    calls = JSON.two_calls.split("\n")[0]
    model = script(
        f"<ponder>Hm.</ponder>{calls}{calls.replace('Oslo', '東京').replace('2', '3')}",
        template=JSON.template,
    )

    def ask(**options):
        return openai_client.chat.completions.create(
            model=model, messages=[ASK], tools=[WEATHER], **options
        )

    assert _calls(ask(tool_choice="required")) == [OSLO, TOKYO]
    assert ask(tool_choice="required").choices[0].message.reasoning_content == "Hm."
    assert _calls(ask(parallel_tool_calls=False)) == [OSLO]
    assert _calls(ask(tool_choice="none")) == []
    assert _calls(ask(max_tokens=13)) == []
    with pytest.raises(openai.BadRequestError, match="not in “tools”"):
        ask(tool_choice={"type": "function", "function": {"name": "other"}})
    one = anthropic_client.messages.create(
        model=model,
        max_tokens=200,
        messages=[ASK],
        tools=[ANTHROPIC_TOOL],
        tool_choice={"type": "tool", "name": "weather"},
    )
    assert [block.type for block in one.content] == ["thinking", "tool_use"]


def test_a_call_that_is_quoted_in_a_thought_is_no_call(script, openai_client):
    quoted = 'I could <tool_call>{"name":"weather"}</tool_call> but no.'
    model = script(f"<think>{quoted}</think>", template=shapes.TOOLS.template)
    reply = openai_client.chat.completions.create(model=model, messages=[ASK], tools=[WEATHER])
    message = reply.choices[0].message
    assert (message.reasoning_content, message.content, message.tool_calls) == (quoted, "", None)


def test_a_thought_that_the_prompt_opened_comes_apart_or_is_switched_off(script, ollama_client):
    model = script("Hm, well.</ponder>Hello there.", template=OPENING)
    reply = ollama_client.generate(model, "Hi")
    assert (reply.thinking, reply.response) == ("Hm, well.", "Hello there.")
    off = ollama_client.generate(model, "Hi", think=False)
    assert (off.thinking, off.prompt_eval_count - reply.prompt_eval_count) == (
        None,
        len("</ponder>"),
    )
    assert (
        ollama_client.generate(model, "Hi", raw=True).response == "Hm, well.</ponder>Hello there."
    )


def test_a_named_template_for_tools_is_used(script, openai_client):
    model = script(JSON.two_calls, keys={"tokenizer.chat_template.tool_use": JSON.template})
    reply = openai_client.chat.completions.create(model=model, messages=[ASK], tools=[WEATHER])
    assert _calls(reply) == [OSLO, TOKYO]


def test_an_unfinished_turn_is_continued(starter, openai_client, anthropic_client, ollama_client):
    messages = [
        {"role": "user", "content": "What is the capital of France?"},
        {"role": "assistant", "content": "Why, the capital of France is"},
    ]
    request = {"model": starter.name, "messages": messages}
    texts = [
        openai_client.chat.completions.create(**request, temperature=0, max_tokens=1)
        .choices[0]
        .message.content,
        anthropic_client.messages.create(**request, max_tokens=1, extra_body={"temperature": 0})
        .content[0]
        .text,
        ollama_client.chat(**request, options={"temperature": 0, "num_predict": 1}).message.content,
    ]
    assert texts == [" Paris"] * 3


def test_a_line_break_that_the_model_wants_does_not_break_the_json(script, openai_client):
    model = script('{"text": "one\ntwo <think> three"}')
    schema = {"type": "object", "properties": {"text": {"type": "string", "maxLength": 30}}}
    reply = openai_client.chat.completions.create(
        model=model, messages=[ASK], response_format=_schema(schema), stop=['"'], seed=1
    )
    assert json.loads(reply.choices[0].message.content)["text"].isprintable()
    assert reply.choices[0].finish_reason == "stop"


def test_a_thought_that_the_model_would_end_its_turn_in_is_closed(script, ollama_client):
    model = script("<ponder>I will never answer.", template=JSON.template)
    reply = ollama_client.chat(model, [ASK], format={"enum": ["yes"]}).message
    assert (reply.thinking, reply.content) == ("I will never answer.", '"yes"')


def test_a_model_thinks_before_its_structured_answer(script, ollama_client):
    model = script('<ponder>Easy: {1}.</ponder>{"a": "<ponder>b<|over|>"}', template=JSON.template)
    reply = ollama_client.chat(model, [ASK], format="json").message
    assert (reply.thinking, json.loads(reply.content)) == ("Easy: {1}.", {"a": "<ponder>b<|over|>"})


class _Tree(pydantic.BaseModel):
    count: Annotated[int, pydantic.Field(ge=0, le=99)]
    share: Annotated[float, pydantic.Field(ge=0, le=1)]
    code: Annotated[str, pydantic.Field(pattern=r"^\d{5}$")]
    about: Annotated[str, pydantic.Field(max_length=500)]
    many: Annotated[list[bool], pydantic.Field(max_length=1000)]
    names: set[str]
    child: "_Tree | None"


def test_ordinary_pydantic_models_are_enforced(script, openai_client, http):
    wanted = (
        '{"count": -4, "share": 7.5, "code": "12x", "about": "x", "many": [], '
        '"names": [], "child": null}'
    )
    model = script(wanted.replace("-4", "4").replace("7.5", "0.5").replace("12x", "12345"))
    reply = openai_client.chat.completions.with_raw_response.parse(
        model=model, messages=[ASK], response_format=_Tree
    )
    assert reply.parse().choices[0].message.parsed.code == "12345"
    assert "x-preheat-ignored" not in reply.headers
    for name in ("count", "share", "code"):
        schema = _Tree.model_json_schema()["$defs"]["_Tree"]["properties"][name]
        bad = script(json.dumps(json.loads(wanted)[name]), name=name)
        body = {"model": bad, "messages": [ASK], "response_format": _schema(schema), "seed": 1}
        text = http.post("/v1/chat/completions", json=body).json()["choices"][0]["message"][
            "content"
        ]
        field = _Tree.model_fields[name]
        assert (
            pydantic.TypeAdapter(Annotated[field.annotation, field]).validate_json(text) is not None
        )


def test_white_space_in_a_structured_reply_has_an_end(tiny, http):
    body = {"model": "tiny", "messages": [ASK], "temperature": 0, "max_tokens": 600}
    spaces = dict.fromkeys(("201", "223"), 100)
    schema = {"properties": {"a": {"type": "boolean"}}, "required": ["a"], "type": "object"}
    reply = http.post(
        "/v1/chat/completions",
        json=body | {"logit_bias": spaces, "response_format": _schema(schema)},
    )
    text = reply.json()["choices"][0]["message"]["content"]
    assert (list(json.loads(text)), len(text) > 40) == (["a"], True)


def test_monstrous_schemas_are_answered_or_refused(tiny, http):
    ranges = {f"n{n}": {"type": "integer", "minimum": n, "maximum": n + 999} for n in range(20_000)}
    statuses = [
        http.post(
            "/v1/chat/completions",
            json={
                "model": "tiny",
                "messages": [ASK],
                "max_tokens": 4,
                "response_format": _schema(schema),
            },
        ).status_code
        for schema in (
            {"type": "string", "pattern": "^a{1,100000000}$"},
            {"type": "object", "properties": ranges},
            {"type": "integer", "minimum": 10**30},
            {"type": "integer", "minimum": 5, "maximum": 4},
            {"$ref": "#"},
        )
    ]
    assert statuses[:4] == [400, 400, 400, 400] and statuses[4] in (200, 400)


def test_logprobs_are_the_model_s_own_on_every_route(starter, openai_client, ollama_client, http):
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    request = {"model": starter.name, "messages": messages, "logprobs": True, "top_logprobs": 3}
    choice = openai_client.chat.completions.create(**request, temperature=0, max_tokens=6).choices[
        0
    ]
    entries = choice.logprobs.content
    assert "".join(entry.token for entry in entries) == choice.message.content
    for entry in entries:
        first, *others = entry.top_logprobs
        assert (first.token, first.logprob) == (entry.token, entry.logprob)
        assert 0.3 < sum(math.exp(one.logprob) for one in (first, *others)) <= 1.0001
    parts = ollama_client.chat(**request, stream=True, options={"temperature": 0, "num_predict": 6})
    streamed = [entry.logprob for part in parts for entry in part.logprobs or ()]
    assert streamed == pytest.approx([entry.logprob for entry in entries], abs=0.1)
    body = {
        "model": starter.name,
        "prompt": "One, two,",
        "logprobs": 2,
        "max_tokens": 2,
        "temperature": 0,
    }
    found = http.post("/v1/completions", json=body).json()["choices"][0]["logprobs"]
    assert (found["tokens"], found["text_offset"]) == ([" three", ","], [9, 15])


def test_a_suffix_goes_between_the_model_s_own_marks(script, tiny, http):
    model = script("return 1", fills_in=True)
    body = {"model": model, "prompt": "def f():", "suffix": "# end", "stream": False}
    reply = http.post("/api/generate", json=body).json()
    assert (reply["response"], reply["prompt_eval_count"]) == ("return 1", 1 + 3 + 8 + 5)
    assert http.post("/v1/completions", json=body).json()["usage"]["prompt_tokens"] == 17
    assert "insert" in http.post("/api/show", json={"model": model}).json()["capabilities"]
    assert "fill in the middle" in http.post("/api/generate", json=body | {"model": "tiny"}).text


def test_sampling_comes_from_the_request_then_the_settings_then_the_file(app, script, http):
    keys = {
        "general.sampling.temp": 100.0,
        "general.sampling.top_k": 1,
        "general.sampling.top_p": 7.0,
    }
    model = app.library.resolve(script("", keys=keys))  # all its tokens are equally likely

    def different_replies(**options):
        body = {"model": model.name, "prompt": "Hi", "max_tokens": 3, **options}
        replies = (http.post("/v1/completions", json=body | {"seed": seed}) for seed in range(6))
        return len({reply.json()["choices"][0]["text"] for reply in replies})

    assert different_replies() == 1
    app.settings.update(sampling={model.path: CheckedSampling(top_k=200)})
    assert (different_replies() > 3, different_replies(top_k=1)) == (True, 1)
    shown = http.post("/api/show", json={"model": model.name}).json()["parameters"]
    assert shown == "temperature 100.0\ntop_k 200"
