"""A reply that ends with `stop` fits its schema, as a validator of another make judges it."""

import json
import random
from decimal import Decimal

import jsonschema
import pydantic
import pytest

from launcher.chat.formats.schemas import steerable_pattern
from tests.support.templates import JSON

pytestmark = pytest.mark.engine

ASK = {"role": "user", "content": "Answer."}
LARGE = 1234567890123456789
INT64 = {"type": "integer", "minimum": -(2**63), "maximum": 2**63 - 1}
ZOD_EMAIL = (
    r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]"
    r"@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$"
)
EITHER_KEY = {
    "type": "object",
    "properties": {"a": {"type": "boolean"}, "b": {"type": "boolean"}},
    "additionalProperties": False,
    "oneOf": [{"required": ["a"]}, {"required": ["b"]}],
}
UNIQUE = {"type": "array", "items": {"type": "integer"}, "uniqueItems": True}


def _ask(http, model, schema, **fields):
    wanted = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
    body = {"model": model, "messages": [ASK], "response_format": wanted, **fields}
    return http.post("/v1/chat/completions", json=body)


def _text(response):
    assert response.status_code == 200, response.text
    return response.json()["choices"][0]["message"]["content"]


def _leaf(dice):
    low = dice.choice([-3, -0.5, 0, 0.25, 1, 10])
    high = low + dice.choice([0.001, 0.5, 1, 7])
    lower, upper = (
        dice.choice(["minimum", "exclusiveMinimum"]),
        dice.choice(["maximum", "exclusiveMaximum"]),
    )
    return dice.choice(
        [
            {"type": "number", lower: low, upper: high},
            {"type": "integer", lower: low, upper: low + 5},
            {"type": "integer", "minimum": 0, "maximum": 99, "multipleOf": dice.choice([2, 7])},
            {"enum": dice.sample([None, True, "a", 1, 2.5, LARGE], 2)},
            {"type": "string", "minLength": 1, "maxLength": dice.randint(1, 4)},
            {"type": "string", "pattern": dice.choice(["^[a-c]{2}$", "^(?!a)[ab]{1,3}$"])},
            {"type": "boolean"},
            EITHER_KEY,
        ]
    )


def _generated(dice, depth=2):
    kind = dice.choice(["leaf", "array", "object", "anyOf", "oneOf"]) if depth else "leaf"
    if kind == "leaf":
        return _leaf(dice)
    first, second = _generated(dice, depth - 1), _generated(dice, depth - 1)
    if kind == "array":
        sizes = {"minItems": dice.randint(0, 2), "maxItems": 3}
        return {"type": "array", "items": first, "uniqueItems": dice.random() < 0.5, **sizes}
    if kind == "object":
        return {"type": "object", "properties": {"x": first, "y": second}, "required": ["x"]}
    return {kind: [first, second]}


def test_a_reply_that_ends_by_itself_is_valid_under_generated_schemas(tiny, http):
    valid = 0
    for seed in range(120):
        schema = _generated(random.Random(seed))
        response = _ask(http, "tiny", schema, seed=seed, max_tokens=150)
        if response.status_code != 200:
            assert response.json()["error"]["code"] == "invalid_reply", (schema, response.text)
        elif response.json()["choices"][0]["finish_reason"] == "stop":
            jsonschema.validate(json.loads(_text(response)), schema)
            valid += 1
    assert valid >= 70


@pytest.mark.parametrize(
    ("schema", "written"),
    [
        ({"enum": [LARGE]}, str(LARGE)),
        (INT64, str(-(2**63))),
        (INT64, str(2**63 - 1)),
        ({"type": "integer", "minimum": 0, "maximum": 2**64 - 1}, str(2**64 - 1)),
        ({"type": "number", "minimum": -1.797e308, "maximum": 1.797e308}, "2.5"),
        (pydantic.TypeAdapter(Decimal).json_schema(), '"12.50"'),
        ({"type": "string", "pattern": ZOD_EMAIL}, '"a.b@example.org"'),
        ({"type": "string", "pattern": r"^[\w-.]+$", "description": None}, '"a-b"'),
        ({"type": "object", "propertyNames": {"type": "string"}}, '{"a": 1}'),
        ({"type": "array", "items": [{"type": "string"}]}, '["a"]'),
        (UNIQUE, "[1, 2]"),
    ],
)
def test_a_valid_answer_passes_unchanged(schema, written, script, http):
    assert _text(_ask(http, script(written), schema)) == written


def test_a_model_that_would_stop_at_an_exclusive_minimum_goes_on(script, http):
    schema = {"properties": {"share": {"type": "number", "exclusiveMinimum": 0, "maximum": 0.5}}}
    text = _text(_ask(http, script('{"share": 0}'), schema | {"required": ["share"]}, seed=1))
    assert 0 < json.loads(text)["share"] <= 0.5


def test_a_model_that_would_write_both_alternatives_writes_one(script, http):
    text = _text(_ask(http, script('{"a": true, "b": true}'), EITHER_KEY, seed=1))
    assert list(json.loads(text)) == ["a"]


@pytest.mark.parametrize(
    ("schema", "written", "cause"),
    [
        ({"enum": [LARGE]}, "1234567890123456768", str(LARGE)),
        (UNIQUE, "[1, 1]", "unique"),
        ({"type": "string", "pattern": ZOD_EMAIL}, '"a..b@example.org"', "does not match"),
        ({"properties": {"day": {"format": "date"}}}, '{"day": "2021-02-29"}', "at /day"),
    ],
)
def test_an_invalid_answer_fails_with_the_rule_that_it_broke(schema, written, cause, script, http):
    response = _ask(http, script(written), schema)
    assert response.status_code == 422
    assert cause in response.json()["error"]["message"]


def test_a_stream_with_an_invalid_answer_ends_with_an_error(script, http):
    text = _ask(http, script("[1, 1]"), UNIQUE, stream=True).text
    assert "invalid_reply" in text
    assert '"stop"' not in text


def test_an_answer_that_is_continued_is_validated_with_its_start(script, http):
    messages = [ASK, {"role": "assistant", "content": "[1,"}]
    schema = {"const": [1, 2]}
    assert json.loads("[1," + _text(_ask(http, script("anything"), schema, messages=messages))) == [
        1,
        2,
    ]


def test_only_a_strict_tool_s_call_is_held_to_its_schema_unasked(script, http):
    model = script(JSON.two_calls, template=JSON.template)

    def status(**fields):
        function = {"name": "weather", "parameters": {"required": ["country"]}, **fields}
        tools = [{"type": "function", "function": function}]
        body = {"model": model, "messages": [ASK], "tools": tools}
        return http.post("/v1/chat/completions", json=body).status_code

    assert status() == 200
    assert status(strict=True) == 422


@pytest.mark.parametrize(
    ("pattern", "loosened"),
    [
        (r"^(?=.*(\d|[)]))(?<!a)\w+\b$", r"^\w+$"),
        (r"^[(?=]\(?=a$", r"^[(?=]\(?=a$"),
        (r"^(a)\1$", ""),
    ],
)
def test_a_pattern_loses_only_what_cannot_be_steered(pattern, loosened):
    assert steerable_pattern(pattern) == loosened
