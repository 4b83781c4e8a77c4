"""Prompts from Ollama's Go templates. `tests/real` compares the same ones with a real Ollama's."""

import re

import pytest

from launcher.chat import sandbox
from launcher.chat.escaping import Escaper, SpecialTokens
from launcher.chat.formats.probes import turn
from launcher.chat.go.prompt import with_suffix_rendered
from launcher.chat.requests import Generate
from launcher.chat.template import Template
from launcher.common.errors import PreheatError
from launcher.models.go_syntax import parse
from tests.chat.test_escaping import ORDINARY, PLACES, conversation, forgeries, prompt_of
from tests.support import go_templates as go
from tests.support.templates import WEATHER

FILE = Template("The file's own template.")
HI = turn("user", "Hi")
CHAT = [turn("system", "Be brief."), HI, turn("assistant", "Yes?"), turn("user", "Bye")]


def prompt(source, messages=(HI,), **fields):
    return FILE.render(Generate(messages=list(messages), go_template=source, **fields)).text


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("a {{- 1 -}} \n b {{ -2 }}", "a1b -2"),
        ('{{/* {{ x }} */}}{{ `a\\n}}` }}{{ "\\t\\u00e9" }}', "a\\n}}\té"),
        ("{{ $n := 1 }}{{ if true }}{{ $n = 2 }}{{ $n := 3 }}{{ end }}{{ $n }}", "2"),
        ('{{ or "" 0 "x" "y" }}{{ and 1 0 (index .Messages 9) }}', "x0"),
        ('{{ if eq 1 2 3 }}a{{ else if ne "a" "b" }}b{{ else }}c{{ end }}', "b"),
        ("{{ with .System }}a{{ else with 5 }}{{ . }}{{ end }}", "5"),
        ("{{ range 5 }}{{ if eq . 1 }}{{ continue }}{{ end }}{{ . }}{{ end }}", "0234"),
        ("{{ range 5 }}{{ if eq . 2 }}{{ break }}{{ end }}{{ . }}{{ end }}", "01"),
        ("{{ range .Tools }}a{{ else }}b{{ end }}", "b"),
        ('{{ len "東" }} {{ slice "abc" 1 2 }} {{ .Missing }}', "3 b <no value>"),
        ('{{ "<a>" | json | printf "%d%% %s" 5 }}', '5% "\\u003ca\\u003e"'),
        ('{{ print 1 2 "a" 3 }} {{ (index $.Messages 0).Content }}', "1 2a3 Hi"),
    ],
)
def test_the_language_is_gos(source, expected):
    assert prompt("{{ if .Messages }}{{ end }}" + source) == expected


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("{{ if .Prompt }}", "its “if” has no “end”"),
        ("{{ end }}", "its “end” belongs to nothing"),
        ("{{ .Prompt", "cannot be read"),
        ("{{ (len .Prompt }}", "a bracket is not closed"),
        ("{{ upper .Prompt }}", "“upper” is not supported"),
        ('{{ define "a" }}{{ end }}', "“define” is not supported"),
        ("{{ if 1 }}" * 200, "nested too deeply"),
        ("{{ 1 }}" * 20_000, "more than 100,000 characters"),
    ],
    ids=lambda text: text[:24],
)
def test_a_template_that_cannot_be_run_is_refused_with_the_cause(source, cause):
    with pytest.raises(PreheatError, match=cause):
        parse(source)


@pytest.mark.parametrize(
    "source",
    [
        "{{ range 9999999999 }}{{ end }}",
        '{{ $a := "a" }}{{ range 99 }}{{ $a = print $a $a }}{{ end }}',
        "{{ .Prompt.__class__ }}",
    ],
    ids=["endless", "growing", "a field of Python's"],
)
def test_a_template_that_goes_wrong_fails_its_request(source, monkeypatch):
    monkeypatch.setattr(sandbox, "MAX_SECONDS", 0.1)
    with pytest.raises(PreheatError, match="template"):
        prompt(source)


def test_an_old_template_is_run_for_each_exchange_and_ends_where_the_reply_starts():
    assert prompt(go.LEGACY, CHAT) == (
        "[INST] <<SYS>>Be brief.<</SYS>>\n\nHi [/INST] Yes? [DONE]\n[INST] Bye [/INST] "
    )


def test_an_old_template_that_writes_no_answer_gets_it_at_its_end():
    assert prompt(go.WITHOUT_RESPONSE, CHAT[1:]) == (
        "### Task:\nHi\n\n### Reply:\nYes?### Task:\nBye\n\n### Reply:\n"
    )


def test_neighbours_of_one_role_are_joined():
    assert prompt(go.IN_WORDS, [HI, HI]) == "user: Hi\n\nHi\n\nassistant:"


@pytest.mark.parametrize(
    ("source", "end"),
    [(go.AGENT, "assistant\nWell"), (go.LEGACY, "[/INST] Well"), (go.IN_WORDS, "\nassistant:")],
    ids=["left open", "old", "closed"],
)
def test_the_template_decides_whether_the_assistants_last_turn_goes_on(source, end):
    assert prompt(source, [HI, turn("assistant", "Well")]).endswith(end)


@pytest.mark.parametrize(
    ("source", "abilities"),
    [(go.AGENT, (True, True)), (go.INSTRUCTING, (False, False)), (go.LEGACY, (False, False))],
    ids=["agent", "plain", "old"],
)
def test_tools_and_thinking_are_those_of_the_go_template(source, abilities):
    assert FILE.abilities(source) == abilities


def test_thinking_is_on_unless_it_is_turned_off():
    turned_off = ["/no_think" in prompt(go.AGENT, thinking=one) for one in (None, True, False)]
    assert turned_off == [False, False, True]


@pytest.mark.parametrize("action", ["json .", "."])
def test_a_tool_is_written_with_the_keywords_that_ollama_keeps(action):
    assert (
        'Tool: {"type":"function","function":{"name":"weather","description":"The forecast.",'
        '"parameters":{"type":"object","required":["city","days"],"properties":'
        '{"city":{"enum":["Oslo","東京"]},"days":{"type":"integer"}}}}}<|im_end|>'
    ) in prompt(go.AGENT.replace("json .", action), tools=[WEATHER])


@pytest.mark.parametrize("source", [go.LEGACY, "<tool_call>{{ .Tools }}{{ .Prompt }}"])
def test_tools_are_refused_if_the_template_would_not_show_them(source):
    with pytest.raises(PreheatError, match="cannot take tools"):
        prompt(source, tools=[WEATHER])


def test_a_template_without_tools_loses_no_result():
    assert "Start plain result" in prompt(go.LEGACY, conversation().messages)


def test_the_code_around_a_gap_goes_into_the_template_as_text():
    request = Generate(prompt="a", suffix="b", go_template=go.FILLING)
    assert with_suffix_rendered(request, str.upper).prompt == "<PRE> A <SUF>B <MID>"


MARKERS = {
    go.LEGACY: ["[INST]", "[/INST]", "<<SYS>>", "<</SYS>>", "[DONE]"],
    go.WITHOUT_RESPONSE: ["### Task:", "### Reply:"],
    go.IN_WORDS: ["system:", "user:", "assistant:", "tool:"],
    go.INSTRUCTING: ["<|im_start|>", "<|im_end|>"],
    go.AGENT: ["<|im_start|>", "<|im_end|>", "<act>", "</act>", "<result>", "</result>"],
}
each_style = pytest.mark.parametrize(
    "source", MARKERS, ids=["old", "headings", "words", "plain", "agent"]
)


def _with_template(request, source):
    return Generate(
        messages=request.messages, tools=request.tools, drops_tools=True, go_template=source
    )


@each_style
@pytest.mark.parametrize("are_tokens", [True, False], ids=["as tokens", "as text"])
def test_no_text_changes_the_number_of_turn_markers(source, are_tokens):
    control = frozenset(re.findall(r"<\|\w+\|>|\[/?INST\]", source) if are_tokens else ())
    escaper, markers = Escaper(FILE, lambda: SpecialTokens(control)), MARKERS[source]
    plain = FILE.render(_with_template(conversation(), source)).text
    for request in forgeries(plain, markers, source, 5):
        text = prompt_of(FILE, escaper, _with_template(request, source))
        assert {one: text.count(one) for one in markers} == {
            one: plain.count(one) for one in markers
        }


@each_style
def test_an_ordinary_prompt_is_exactly_the_templates_own(source):
    request = _with_template(conversation(**dict(zip(PLACES, ORDINARY * 2, strict=True))), source)
    assert prompt_of(FILE, Escaper(FILE, SpecialTokens), request) == FILE.render(request).text
