import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from launcher.chat import sandbox
from launcher.chat.formats.splitting import splitter
from launcher.chat.requests import Generate
from launcher.chat.template import Template
from launcher.common.errors import PreheatError
from tests.support import templates
from tests.support.replies import split
from tests.support.templates import JSON, OPENING, OSLO, SHAPES, TOKYO, WEATHER, thought

ASK = {"role": "user", "content": "Hi"}
REQUEST = Generate(messages=[ASK], tools=[WEATHER])


def _reading(template, request=REQUEST):
    return Template(template).render(request).reading


def _prompt(template, *messages, **options):
    return Template(template).render(Generate(messages=list(messages), **options)).text


@pytest.mark.parametrize("shape", SHAPES)
@given(st.lists(st.integers(0, 400), max_size=30))
def test_a_reply_splits_the_same_however_it_is_cut(shape, cuts):
    template, calls = SHAPES[shape]
    reply = thought(shape, "Not <b>yet</b>. ") + calls
    cuts = [min(cut, len(reply)) for cut in cuts]
    assert split(_reading(template), REQUEST, reply, cuts=cuts) == (
        "Not <b>yet</b>.",
        "",
        [OSLO, TOKYO],
    )


_SCRAPS = [*'{}[]()",:=\\ \n', "<ponder>", "</ponder>", "weather", "<|end|>", "<|start|>assistant"]


@st.composite
def _garbled(draw):
    shape = draw(st.sampled_from(list(SHAPES)))
    calls = SHAPES[shape].two_calls
    ends = st.integers(0, len(calls))
    stretch = st.tuples(ends, ends).map(lambda pair: calls[min(pair) : max(pair)])
    scraps = st.lists(
        stretch | st.just(calls) | st.sampled_from(_SCRAPS) | st.text(max_size=3), max_size=12
    )
    return shape, "".join(draw(scraps))


@given(_garbled(), st.booleans())
def test_any_reply_splits_without_a_fault_and_the_same_by_characters(garbled, stopped):
    shape, reply = garbled
    reading = _reading(SHAPES[shape].template)
    whole = split(reading, REQUEST, reply, stopped=stopped)
    assert split(reading, REQUEST, reply, stopped=stopped, cuts=range(len(reply))) == whole


_FLOOD = """
import random, resource, sys
resource.setrlimit(resource.RLIMIT_AS, (400 << 20, 400 << 20))
from tests.chat.test_formats import REQUEST, SHAPES, _reading, split
for template, calls in SHAPES.values():
    reading, some = _reading(template), random.Random(1)
    for start in ("", "<ponder>"):
        units = [calls[:end] for end in range(1, len(calls), 23)]
        floods = [unit * (60_000 // len(unit)) for unit in units]
        floods += [units[2] + sign * 60_000 for sign in '[{" ']
        for reply in floods:
            cuts = some.sample(range(len(reply)), 500)
            split(reading, REQUEST, start + reply, cuts=cuts)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="The cap is Linux's.")
def test_floods_of_unclosed_calls_are_read_under_a_memory_cap(pytestconfig):
    done = subprocess.run(
        [sys.executable, "-c", _FLOOD], cwd=pytestconfig.rootpath, capture_output=True, check=False
    )
    assert (done.returncode, done.stderr) == (0, b"")


def test_a_file_without_a_template_gets_whole_chatml():
    assert _prompt(None, ASK) == "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"


def test_a_call_comes_out_as_soon_as_it_is_whole():
    reader = splitter(_reading(JSON.template), REQUEST)
    assert [part.text for part in reader.feed("Let me see. <ac")] == ["Let me see."]
    assert [part.name for part in reader.feed(JSON.two_calls.split("\n")[0][3:])] == ["weather"]


@pytest.mark.parametrize("shape", ["json", "named", "tagged"])
def test_only_a_model_that_stopped_by_itself_may_leave_the_closer_out(shape):
    template, calls = SHAPES[shape]
    reply = calls[
        : min(at for end in ("</act>", "<|done|>", "</run>") if (at := calls.find(end)) > 0)
    ]
    assert split(_reading(template), REQUEST, reply) == ("", "", [OSLO])
    assert split(_reading(template), REQUEST, reply, stopped=False) == ("", reply, [])


def test_what_does_not_parse_stays_text():
    reply = (
        'Use <act> or <ponder> so: <act>{"tool": NaN}</act> <act>{"tool": "a", "args": {}}</act>'
    )
    assert split(_reading(JSON.template), REQUEST, reply) == ("", reply, [])


def test_markers_within_a_value_belong_to_it():
    value = "a</act></set> </ponder><run=b>"
    written = json.dumps({"tool": "weather", "with": {"city": value}})
    for shape, reply in {
        "json": f"<act>{written}</act>",
        "tagged": f"<run=weather><set=city>{value}</set></run>",
    }.items():
        assert split(_reading(SHAPES[shape].template), REQUEST, reply)[2] == [
            ("weather", {"city": value})
        ]


@pytest.mark.parametrize(
    ("schema", "written", "value"),
    [
        ({"type": "string"}, "007", "007"),
        ({"type": "string"}, '{"a": 1}', '{"a": 1}'),
        ({"type": "boolean"}, "True", True),
        ({"type": ["string", "null"]}, "null", None),
        ({"anyOf": [{"type": "string"}, {"type": "null"}]}, "12", "12"),
        ({"$ref": "#/$defs/text"}, "12", "12"),
        ({"type": "array"}, "['a', None]", ["a", None]),
        ({"type": "integer"}, "many", "many"),
        ({"type": "number"}, "NaN", "NaN"),
    ],
)
def test_a_tagged_value_gets_its_type_from_the_schema(schema, written, value):
    parameters = {"properties": {"x": schema}, "$defs": {"text": {"type": "string"}}}
    request = Generate(
        messages=[ASK], tools=[{"function": {"name": "f", "parameters": parameters}}]
    )
    reading = _reading(SHAPES["tagged"].template, request)
    assert split(reading, request, f"<run=f><set=x>{written}</set></run>")[2] == [
        ("f", {"x": value})
    ]


def test_without_a_marker_only_a_known_tool_at_the_start_is_a_call():
    reading, call = (
        _reading(templates.template("{{ f | tojson }}")),
        '{"name": "%s", "arguments": {}}',
    )
    assert split(reading, REQUEST, call % "weather")[2] == [("weather", {})]
    for reply in (call % "Ada", "Like " + call % "weather"):
        assert split(reading, REQUEST, reply) == ("", reply, [])


def test_a_format_that_fails_its_own_trial_refuses_tools():
    escaping = SHAPES["tagged"].template.replace("v if v is string", "v | e if v is string")
    assert Template(escaping).abilities() == (False, True)
    with pytest.raises(PreheatError, match="cannot take tools"):
        _reading(escaping)


def test_a_template_that_refuses_a_system_message_or_two_questions_keeps_their_words():
    strict = (
        "{% for m in messages %}{% if (m.role == 'user') != loop.index is odd %}"
        "{{ raise_exception('take turns') }}{% endif %}[{{ m.role }}: {{ m.content }}]{% endfor %}"
    )
    roles = ("system", "user", "user", "assistant", "system", "user")
    messages = [{"role": role, "content": str(n)} for n, role in enumerate(roles)]
    assert _prompt(strict, *messages) == "[user: 0\n\n1\n\n2][assistant: 3][user: 4\n\n5]"


def test_a_template_that_would_drop_words_in_silence_does_not():
    deaf = (
        "{% for m in messages if m.role in ('user', 'assistant') %}"
        "{{ m.content[0].text }}|{% endfor %}"
    )
    called = {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": {}}}]}
    prompt = _prompt(
        deaf, {"role": "system", "content": "Rule"}, ASK, called, {"role": "tool", "content": "42"}
    )
    assert prompt == 'Rule\n\nHi|{"name": "f", "arguments": {}}|Result of f:\n42|'


def test_reasoning_goes_back_under_the_name_that_the_template_reads():
    said = {"role": "assistant", "content": "Yes", "reasoning_content": "Hm"}
    for key in ("reasoning_content", "thinking", "reasoning"):
        prompt = _prompt(JSON.template.replace("reasoning_content", key), ASK, said, ASK)
        assert "<ponder>Hm</ponder>Yes" in prompt


def test_switches_and_efforts_reach_the_template():
    source = (
        "{{ messages[0].content }} {{ enable_thinking }} {{ reasoning_effort }}"
        "{{ raise_exception('no') if reasoning_effort == 'max' }}"
    )
    assert _prompt(source, ASK, thinking=True, effort="high") == "Hi True high"
    assert _prompt(source, ASK, thinking=False) == "Hi False low"
    assert _prompt(source, ASK, thinking=True, effort="max") == "Hi True high"


@pytest.mark.parametrize(
    ("known", "asked", "expected"),
    [
        (["low", "high", "max"], {"effort": "medium"}, "high"),
        (["low", "high", "max"], {"effort": "xhigh"}, "max"),
        (["medium", "high"], {"effort": "low"}, "medium"),
        (["low", "medium"], {"template_options": {"reasoning_effort": "high"}}, "medium"),
        (["none", "high"], {"thinking": False}, "none"),
        (["high"], {"thinking": False}, ""),
        (["low", "high"], {"effort": "unheard-of"}, ""),
        ([0.5], {"template_options": {"reasoning_effort": 0.5}}, "0.5"),
    ],
)
def test_an_effort_that_the_template_lacks_becomes_the_nearest(known, asked, expected):
    source = (
        "{{ messages[0].content }} {{ reasoning_effort }}"
        f"{{{{ raise_exception('no') if reasoning_effort and reasoning_effort not in {known} }}}}"
    )
    assert _prompt(source, ASK, **asked) == f"Hi {expected}"


@pytest.mark.parametrize("template", [JSON.template, OPENING], ids=["closed", "opened"])
def test_an_unfinished_thought_or_answer_is_continued(template):
    for said, end, reply, parts in (
        ({"reasoning_content": "I"}, "<ponder>I", " see.</ponder>Yes", (" see.", "Yes", [])),
        ({"reasoning_content": "I", "content": "Ye"}, "<ponder>I</ponder>Ye", "s", ("", "s", [])),
    ):
        request = Generate(messages=[ASK, {"role": "assistant", **said}])
        rendered = Template(template).render(request)
        assert rendered.text.endswith(f"Hi<|over|><|turn|>assistant<|says|>{end}")
        assert split(rendered.reading, request, reply) == parts


def test_all_the_trials_of_a_template_share_one_time_limit(monkeypatch):
    monkeypatch.setattr(sandbox, "MAX_SECONDS", 0.2)
    endless = "{% for a in range(100000) %}{% for b in range(100000) %}{% endfor %}{% endfor %}"
    with pytest.raises(PreheatError, match="still running"):
        _reading(endless)
