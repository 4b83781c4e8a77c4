"""Writes the grammar, in llguidance's Lark, for a reply that must fit a schema or call a tool.

It is over plain text, control tokens included, so it allows only what the splitter reads back.
"""

import json
import re
from itertools import count
from typing import Any

from launcher.chat.formats.markers import TAG
from launcher.chat.formats.probes import CALL_ID
from launcher.chat.formats.schemas import steerable, steerable_pattern
from launcher.chat.formats.values import choices, types_of
from launcher.chat.layout import ID, KEY, NAME, Calls, Reading
from launcher.chat.requests import Generate

_NOTHING = '""'
_ANYTHING = "/(?s:.*)/"
_SPACE = r"/[ \n]{1,4}/?"


def _text(text: str) -> str:
    return json.dumps(text.replace(ID, CALL_ID), ensure_ascii=False) if text else ""


def _regex(pattern: str) -> str:
    escaped = re.sub(r"\\.|/|\n", lambda m: {"/": r"\/", "\n": r"\n"}.get(m[0], m[0]), pattern)
    return f"/{escaped}/"


def _string_rules(schema: dict[str, Any]) -> list[str]:
    rules, least, most = [], schema.get("minLength", 0), schema.get("maxLength", "")
    if least or most != "":
        rules.append(f"/(?s:.{{{int(least)},{most if most == '' else int(most)}}})/")
    if isinstance(pattern := schema.get("pattern"), str):
        pattern = steerable_pattern(pattern)
        before = "" if pattern.startswith("^") else "(?s:.*)"
        after = "" if pattern.endswith("$") else "(?s:.*)"
        pattern = pattern.removeprefix("^").removesuffix("$").replace(r"\d", "[0-9]")
        rules.append(_regex(f"{before}(?:{pattern}){after}"))
    return rules


class _Grammar:
    def __init__(self) -> None:
        self.rules: list[str] = []
        self._numbers = count()

    def rule(self, body: str, name: str = "rule", attribute: str = "") -> str:
        """An upper-case name makes a terminal."""
        name = f"{name}_{next(self._numbers)}"
        self.rules.append(f"{name}{attribute}: {body or _NOTHING}")
        return name

    def json(self, schema: Any, root: dict[str, Any] | None = None) -> str:
        definitions = {key: root[key] for key in ("$defs", "definitions") if root and key in root}
        whole = steerable(definitions | (schema if isinstance(schema, dict) else {}))
        return self.rule(f"%json {json.dumps(whole, ensure_ascii=False)}")

    def thought(self, opener: str, closer: str) -> str:
        return self.rule(f"{_text(opener)} {_ANYTHING} {_text(closer)}", attribute="[lazy]")

    def _raw_string(self, schema: Any, root: dict[str, Any], closer: str) -> str:
        plain = choices(schema, root)
        listed: list[Any] = []
        for one in plain:
            listed += [one["const"]] if "const" in one else one.get("enum", ())
        if listed:
            return self.rule(" | ".join(_text(f"{value}{closer}") for value in listed))
        unclosed = f"~({_ANYTHING} {_text(closer.strip())} {_ANYTHING})"
        rules = [_ANYTHING, unclosed, *(rule for one in plain for rule in _string_rules(one))]
        return self.rule(f"({' & '.join(rules)}) {_text(closer)}", "VALUE")

    def _argument(self, form: Calls, key: str, schema: Any, root: dict[str, Any]) -> str:
        marks = form.arguments
        if types_of(schema, root) == {"string"} and len(marks.string_close) > 1:
            opener, closer = marks.string_open, marks.string_close.replace(KEY, key)
            value = self._raw_string(schema, root, closer)
        else:
            opener, closer = marks.other_open, marks.other_close.replace(KEY, key)
            value = f"{self.json(schema, root)} {_text(closer)}"
        return self.rule(f"{_text(marks.key_open + key + opener)} {value}")

    def _arguments(self, form: Calls, schema: dict[str, Any]) -> str:
        """Lists the arguments in the schema's order. `first` is the rest where none has been
        written yet."""
        plain = choices(schema, schema)
        properties = {k: v for one in plain for k, v in one.get("properties", {}).items()}
        required = {key for one in plain for key in one.get("required", ())}
        first = later = ""
        for key in reversed(properties):
            own = self._argument(form, key, properties[key], schema)
            separator = form.arguments.separator
            optional = "" if key in required else "?"
            first = self.rule(f"{own} {later}" + (f" | {first or _NOTHING}" if optional else ""))
            later = self.rule(f"({_text(separator)} {own}){optional} {later}")
        return first

    def call(self, form: Calls, header: str, function: dict[str, Any]) -> str:
        name, schema = function["name"], {"type": "object", **(function.get("parameters") or {})}
        if schema.get("properties") == {} or not function.get("parameters"):
            schema.setdefault("additionalProperties", False)
        if form.shape == "json":
            escaped_name = json.dumps(name, ensure_ascii=False)[1:-1]
            before = form.object_open.replace(NAME, escaped_name)
            after = form.object_close.replace(NAME, escaped_name)
        else:
            before = "" if form.shape == "bare" else name + form.after_name
            after = form.arguments.end
        written = form.shape in ("tagged", "literal")
        arguments = self._arguments(form, schema) if written else self.json(schema)
        start = header.replace(NAME, name) + before
        return self.rule(f"{_text(start)} {arguments} {_text(after + form.closer)}")

    def calls(self, reading: Reading, request: Generate) -> str:
        form, blocks = reading.layout.calls, reading.layout.blocks
        assert form
        header = blocks.call_header + form.opener if blocks else ""
        tools = request.callable_tools
        one = self.rule(" | ".join(self.call(form, header, tool["function"]) for tool in tools))
        if blocks:
            return one
        several = form.parallel and request.parallel_calls
        more = f"({_text(form.separator + form.opener)} {one})*" if several else ""
        # The last tag may be the one that ends the turn, which is no text.
        tag = TAG.search(form.section_close)
        closer = form.section_close[: tag.end()] if tag else form.section_close
        start = _text((form.section_open + form.opener).lstrip())
        end = f"{_text(closer)}?" if closer else ""
        return self.rule(f"{start} {one} {more} {end}")


def grammar(reading: Reading, request: Generate) -> str:
    """The model may think first, as it would without one."""
    rules, layout, answers = _Grammar(), reading.layout, []
    if request.json_schema is not None and request.tool_choice != "required":
        lead = "" if reading.starts_in == "text" else _text(layout.lead)
        answers.append(f"{lead} {rules.json(request.json_schema)}")
    if layout.calls and request.callable_tools and (reading.starts_in != "text" or not answers):
        answers.append(rules.calls(reading, request))
    closer = layout.think_close.strip()
    space = "" if layout.blocks else _SPACE
    thought = ""
    if reading.starts_in == "thought":
        thought = f"{rules.thought('', closer)} {space}"
    elif reading.starts_in == "nothing" and reading.may_think:
        opener = layout.think_open if layout.blocks else layout.think_open.strip()
        thought = f"{space} ({rules.thought(opener, closer)} {space})?"
    start = f"start: {thought} ({' | '.join(answers)})"
    # Forced text would be cut into tokens in one fixed way, which may not be the model's.
    return "\n".join(['%llguidance {"no_forcing": true}', start, *rules.rules])
