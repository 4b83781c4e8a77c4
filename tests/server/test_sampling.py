"""Samplers, grammars, stops and budgets. tests/real compares each sampler with llama-server's."""

import json
import re

import pytest

from tests.support.templates import JSON, OPENING

pytestmark = pytest.mark.engine
HELLO = [{"role": "user", "content": "Hello"}]
PLUMS = " ".join(["plum"] * 13)


def complete(http, **fields):
    body = {"prompt": PLUMS, "temperature": 0, "max_tokens": 4, **fields}
    response = http.post("/v1/completions", json=body)
    assert "x-preheat-ignored" not in response.headers
    return response.json()["choices"][0]["text"]


def chat(http, **fields):
    body = {"messages": HELLO, "max_tokens": 200, **fields}
    return http.post("/v1/chat/completions", json=body).json()["choices"][0]


def test_every_penalty_sees_the_prompt_and_none_is_on_unasked(starter, http, ollama_client):
    assert complete(http) == " plum" * 4
    for penalty in (
        {"repeat_penalty": 3},
        {"repetition_penalty": 3},
        {"frequency_penalty": 2},
        {"dry_multiplier": 3},
    ):
        assert complete(http, **penalty) != " plum" * 4, penalty
    assert complete(http, repeat_penalty=3, repeat_last_n=0) == " plum" * 4

    def ollama_reply(**options):
        options |= {"temperature": 0, "num_predict": 40}
        return ollama_client.generate(starter.name, "One, two, one, two,", options=options).response

    assert ollama_reply() == ollama_reply(repeat_penalty=1.0) != ollama_reply(repeat_penalty=1.3)


def test_each_further_sampler_changes_a_seeded_reply(tiny, http):
    usual = {"temperature": 1, "seed": 7, "max_tokens": 24, "ignore_eos": True}
    for sampler in (
        {"xtc_probability": 1, "xtc_threshold": 0.001},
        {"mirostat": 1},
        {"mirostat": 2},
        {"top_n_sigma": 0.1},
        {"samplers": ["temperature"]},
    ):
        reply = complete(http, **usual, **sampler)
        assert reply == complete(http, **usual, **sampler) != complete(http, **usual), sampler


def test_a_top_level_grammar_or_schema_is_obeyed(tiny, http):
    grammar = 'root ::= ("yes" | "no") "-" [0-9]{3}'
    assert re.fullmatch(r"(yes|no)-\d{3}", complete(http, grammar=grammar, max_tokens=20))
    assert re.fullmatch(r"(yes|no)-\d{3}", chat(http, grammar=grammar)["message"]["content"])
    assert json.loads(chat(http, json_schema={"enum": [41, 42]})["message"]["content"]) in (41, 42)


@pytest.mark.parametrize(
    ("path", "fields", "words"),
    [
        ("/v1/chat/completions", {"grammar": "root ::= missing"}, "GBNF"),
        ("/v1/chat/completions", {"grammar": 'root ::= "a"', "json_schema": {}}, "only one"),
        ("/v1/chat/completions", {"stop_token_ids": [3]}, "stop_token_ids"),
        ("/v1/messages", {"grammar": 'root ::= "a"', "max_tokens": 4}, "grammar"),
    ],
)
def test_a_rule_that_cannot_be_applied_is_refused(tiny, http, path, fields, words):
    response = http.post(path, json={"model": "tiny", "messages": HELLO, **fields})
    assert response.status_code == 400
    assert words in response.text


@pytest.mark.parametrize(
    ("template", "opening"), [(JSON.template, "<ponder>"), (OPENING, "")], ids=["model", "prompt"]
)
def test_a_stop_applies_to_the_answer_alone(script, http, template, opening):
    script(f"{opening}First.\n\nSecond.</ponder>\n\nThe answer.\n\nMore.", template=template)
    message = chat(http, stop=["\n\n"])["message"]
    assert message["reasoning_content"] == "First.\n\nSecond."
    assert message["content"] == "The answer."


def test_a_grammar_leaves_the_thought_free(script, http):
    script("Free words here.</ponder>", template=OPENING)
    message = chat(http, grammar='root ::= "yes"')["message"]
    assert message["reasoning_content"] == "Free words here."
    assert message["content"] == "yes"


def test_a_thought_is_closed_when_its_budget_is_spent(script, anthropic_client):
    thought = " ".join(f"step{number}" for number in range(40))
    name = script(f"{thought}</ponder>Done.", template=OPENING)
    reply = anthropic_client.messages.create(
        model=name, messages=HELLO, max_tokens=20, thinking={"type": "enabled", "budget_tokens": 3}
    )
    assert [block.type for block in reply.content] == ["thinking", "text"]
    assert reply.content[0].thinking == thought[:15]


@pytest.mark.parametrize(
    ("last", "fields", "status"),
    [
        ("user", {"add_generation_prompt": True, "continue_final_message": False}, 200),
        ("assistant", {"add_generation_prompt": False, "continue_final_message": True}, 200),
        ("assistant", {"add_generation_prompt": True}, 400),
        ("assistant", {"continue_final_message": False}, 400),
        ("user", {"add_generation_prompt": False}, 400),
        ("user", {"continue_final_message": True}, 400),
    ],
)
def test_a_wish_about_the_last_turn_is_honoured_or_refused(tiny, http, last, fields, status):
    body = {"messages": [*HELLO, {"role": last, "content": "Hi"}], "max_tokens": 1, **fields}
    reply = http.post("/v1/chat/completions", json=body)
    assert (reply.status_code, reply.headers.get("x-preheat-ignored")) == (status, None)


def test_the_schema_within_json_schema_goes_before_one_beside_it(tiny, http):
    wanted = {
        "type": "json_schema",
        "json_schema": {"schema": {"const": 1}},
        "schema": {"const": 2},
    }
    body = {"messages": HELLO, "response_format": wanted}
    reply = http.post("/v1/chat/completions", json=body).json()
    assert reply["choices"][0]["message"]["content"] == "1"


def test_template_options_reach_the_template_on_anthropic_s_route(script, http):
    script("Hi", template="{{ extra }}{% for one in messages %}{{ one.content }}{% endfor %}")

    def count(**fields):
        body = {"messages": HELLO, **fields}
        return http.post("/v1/messages/count_tokens", json=body).json()["input_tokens"]

    assert count(chat_template_kwargs={"extra": "!!!"}) == count() + 3
