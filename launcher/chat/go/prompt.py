"""Gives a conversation to a Go template in the shape in which Ollama does."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from msgspec import structs

from launcher.chat import sandbox
from launcher.chat.go.interpreter import execute
from launcher.chat.go.values import JsonList, JsonMap, Record, TypeNames
from launcher.chat.requests import Generate, Messages, Tools
from launcher.models.go_syntax import Block, Node, Nodes, accesses, field_names, parse

_LEADING_THOUGHT = re.compile(r"\A\s*<think>.*?</think>\s*", re.DOTALL)


def _schema_record(fields: dict[str, Any], always: tuple[str, ...] = (), **options: bool) -> Record:
    """Takes fields by their JSON names. Empty ones are left out of the JSON, but for `always`."""
    by_go_name = {re.sub(r"^\$?(.)", lambda m: m[1].upper(), k): v for k, v in fields.items()}
    as_json = {key: value for key, value in fields.items() if value or key in always}
    return Record(by_go_name, as_json, **options)


def _parameter(schema: Any) -> Record:
    """Ollama keeps only these keywords of a parameter's schema."""
    schema = schema if isinstance(schema, dict) else {}
    types = schema.get("type") or []
    nested = {name: _parameter(one) for name, one in (schema.get("properties") or {}).items()}
    fields = {
        "anyOf": list(map(_parameter, schema.get("anyOf") or ())),
        "type": TypeNames([types] if isinstance(types, str) else types),
        "items": schema.get("items"),
        "description": schema.get("description") or "",
        "enum": schema.get("enum") or [],
        "properties": Record(nested, nested) if "properties" in schema else None,  # in their order
        "required": schema.get("required") or [],
    }
    return _schema_record(fields)


def _tool(tool: dict[str, Any]) -> Record:
    function = tool["function"]
    schema = function.get("parameters") or {}
    parameters = {
        "type": schema.get("type") or "",
        "$defs": schema.get("$defs"),
        "items": schema.get("items"),
        "required": schema.get("required") or [],
        "properties": JsonMap(
            {name: _parameter(one) for name, one in (schema.get("properties") or {}).items()}
        ),
    }
    described = {
        "name": function["name"],
        "description": function.get("description") or "",
        "parameters": _schema_record(parameters, always=("type", "properties")),
    }
    fields = {
        "type": "function",
        "items": None,
        "function": _schema_record(described, always=tuple(described)),
    }
    return _schema_record(fields, prints_as_json=True)


def _record(**fields: Any) -> Record:
    return Record(fields, fields)


def _call(index: int, call: dict[str, Any]) -> Record:
    name, arguments = call["function"]["name"], JsonMap(call["function"]["arguments"])
    function = _record(Index=index, Name=name, Arguments=arguments)
    return _record(ID=call.get("id") or "", Function=function)


def _message(message: dict[str, Any]) -> Record:
    is_result = message["role"] == "tool"
    return _record(
        Role=message["role"],
        Content=message["content"],
        Thinking=message.get("reasoning_content") or "",
        Images=[],  # their marks are in the content
        ToolCalls=[_call(*numbered) for numbered in enumerate(message.get("tool_calls") or ())],
        ToolName=message.get("name", "") if is_result else "",
        ToolCallID=message.get("tool_call_id") or "",
    )


def _collated(messages: Messages) -> Messages:
    """Joins neighbours of one role, except tools' results. No call is lost by that."""
    collated: Messages = []
    for message in messages:
        if not collated or message["role"] != collated[-1]["role"] or message["role"] == "tool":
            collated.append(message)
            continue
        first = collated[-1]
        collated[-1] = first | {
            "content": f"{first['content']}\n\n{message['content']}",
            "tool_calls": [*(first.get("tool_calls") or ()), *(message.get("tool_calls") or ())],
        }
    return collated


def _without_earlier_thoughts(messages: Messages) -> Messages:
    """Some clients send a thought back as the start of its answer."""
    last = max((at for at, m in enumerate(messages) if m["role"] == "user"), default=0)
    return [
        message | {"content": _LEADING_THOUGHT.sub("", message["content"])}
        if message["role"] == "assistant" and at < last
        else message
        for at, message in enumerate(messages)
    ]


def _exchanges(messages: Messages) -> Iterator[dict[str, str]]:
    """Groups messages for a template that takes one question and its answer at a time."""
    empty = {"System": "", "Prompt": "", "Response": ""}
    exchange = dict(empty)
    for message in messages:
        field = {"system": "System", "user": "Prompt", "assistant": "Response"}.get(message["role"])
        is_answered = exchange["Response"] and field in ("System", "Prompt")
        if is_answered or (field == "System" and exchange["Prompt"]):
            yield exchange
            exchange = dict(empty)
        if field:
            exchange[field] = message["content"]
    yield exchange


def _up_to_response(nodes: Nodes) -> Nodes | None:
    """Cuts off what follows the first `.Response` that is written. None means there is none."""
    for at, node in enumerate(nodes):
        last: Node | None = None
        if not isinstance(node, Block):
            is_response = any(a.start == "." and "Response" in a.fields for a in accesses([node]))
            last = node if is_response else None
        elif body := _up_to_response(node.body):
            last = replace(node, body=body, otherwise=())
        elif otherwise := _up_to_response(node.otherwise):
            last = replace(node, otherwise=otherwise)
        if last:
            return (*nodes[:at], last)
    return None


class GoTemplate:
    def __init__(self, source: str, thinking: bool | None = None, effort: str = "") -> None:
        self._nodes = parse(source)
        self.fields = field_names(self._nodes)
        if not self.fields & {"Messages", "Response"}:
            self._nodes += parse("{{ .Response }}")
        if thinking is None and "Thinking" in self.fields:
            thinking = True
        self._switches = {
            "Think": bool(thinking),
            "ThinkLevel": (effort or "medium") if thinking else "",
            "IsThinkSet": thinking is not None,
        }

    def _chat_parts(self, messages: Messages, tools: Tools | None) -> Iterator[str]:
        if "Thinking" in self.fields:
            messages = _without_earlier_thoughts(messages)
        if "Messages" in self.fields:
            values = {
                "System": "\n\n".join(m["content"] for m in messages if m["role"] == "system"),
                "Messages": list(map(_message, _collated(messages))),
                "Tools": JsonList(map(_tool, tools or ())),
                "Response": "",
            }
            yield from execute(self._nodes, values | self._switches)
            return
        *earlier, last = _exchanges(_collated(messages))
        for exchange in earlier:
            yield from execute(self._nodes, exchange | self._switches)
        yield from execute(_up_to_response(self._nodes) or self._nodes, last | self._switches)

    def chat(self, messages: Messages, tools: Tools | None) -> str:
        return sandbox.collect(self._chat_parts(messages, tools))

    def fill_in(self, prefix: str, suffix: str) -> str:
        """Returns the prompt for a reply that goes between the two texts."""
        values = {"Prompt": prefix, "Suffix": suffix, "Response": ""}
        return sandbox.collect(execute(self._nodes, values | self._switches))


def with_suffix_rendered(request: Generate, as_text: Callable[[str], str]) -> Generate:
    """Turns a request to fill in a gap into a raw prompt, if its Go template has a way to.

    `as_text` keeps the code around the gap from being read as control tokens.
    """
    if not (request.go_template and request.suffix and isinstance(request.prompt, str)):
        return request
    template = GoTemplate(request.go_template, request.thinking)
    if "Suffix" not in template.fields:
        return request
    prompt = template.fill_in(as_text(request.prompt), as_text(request.suffix))
    return structs.replace(request, prompt=prompt, suffix=None)
