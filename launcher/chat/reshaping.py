"""Rewrites a conversation for a template that would refuse it, or lose some of it."""

import hashlib
import json
from collections.abc import Callable
from itertools import count
from typing import Any

from launcher.chat.requests import Messages, Tools


def _joined(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))


def _calls(message: dict[str, Any]) -> list[dict[str, Any]]:
    return list(message.get("tool_calls") or ())


def with_linked_results(messages: Messages) -> Messages:
    """Gives each call an id, and each result the id and the name of its call."""
    linked, numbers = [], count()
    waiting: dict[str, str] = {}
    for message in messages:
        if calls := _calls(message):
            calls = [{**call, "id": call.get("id") or f"call{next(numbers):05}"} for call in calls]
            waiting = {call["id"]: call["function"]["name"] for call in calls}
            linked.append({**message, "tool_calls": calls})
        elif message["role"] == "tool":
            named = (id for id, name in waiting.items() if name == message.get("name"))
            id = message.get("tool_call_id")
            id = id if id in waiting else next(named, next(iter(waiting), id or "call99999"))
            name = waiting.pop(id, None) or message.get("name") or "tool"
            linked.append({**message, "tool_call_id": id, "name": name})
        else:
            linked.append(message)
    return linked


def short_id(id: str, _name: str, _number: int) -> str:
    return id if len(id) == 9 and id.isalnum() else hashlib.sha256(id.encode()).hexdigest()[:9]


def named_id(_id: str, name: str, number: int) -> str:
    return f"functions.{name}:{number}"


def with_ids(messages: Messages, new_id: Callable[[str, str, int], str]) -> Messages:
    changed, numbers, ids = [], count(), {}
    for message in messages:
        calls = _calls(message)
        for call in calls:
            ids[call["id"]] = new_id(call["id"], call["function"]["name"], next(numbers))
        new: dict[str, Any] = {}
        if calls:
            new["tool_calls"] = [{**call, "id": ids[call["id"]]} for call in calls]
        elif id := message.get("tool_call_id"):
            new["tool_call_id"] = ids.get(id) or short_id(id, "", 0)
        changed.append(message | new)
    return changed


def with_one_call_a_turn(messages: Messages) -> Messages:
    """Each call is followed by its own result."""
    changed: Messages = []
    later: dict[str, dict[str, Any]] = {}
    for message in messages:
        if message["role"] == "tool" and (call := later.pop(message["tool_call_id"], None)):
            changed.append({"role": "assistant", "content": "", "tool_calls": [call]})
        calls = _calls(message)
        later = {call["id"]: call for call in calls[1:]} if calls else later
        changed.append({**message, "tool_calls": calls[:1]} if calls else message)
    return changed


def with_calls_as_text(
    messages: Messages, write: Callable[[list[dict[str, Any]]], str]
) -> Messages:
    return [
        {**m, "content": _joined(m["content"], write(calls)), "tool_calls": None}
        if (calls := _calls(m))
        else m
        for m in messages
    ]


def with_results_as_text(messages: Messages) -> Messages:
    return [
        {"role": "user", "content": f"Result of {m['name']}:\n{m['content']}"}
        if m["role"] == "tool"
        else m
        for m in messages
    ]


def with_one_system_message(messages: Messages, *, keep: bool) -> Messages:
    """Joins the system messages at the start into one. Later ones, and without `keep` that too,
    join a question."""
    first = next((at for at, m in enumerate(messages) if m["role"] != "system"), len(messages))
    top = _joined(*(m["content"] for m in messages[:first]))
    changed = [{"role": "system", "content": top}] if keep and first else []
    held = "" if keep else top
    for message in messages[first:]:
        if message["role"] == "system":
            held = _joined(held, message["content"])
        elif message["role"] == "user":
            changed.append({**message, "content": _joined(held, message["content"])})
            held = ""
        else:
            if held and message["role"] == "assistant":
                changed.append({"role": "user", "content": held})
                held = ""
            changed.append(message)
    return [*changed, {"role": "user", "content": held}] if held else changed


def alternating(messages: Messages) -> Messages:
    """The user and the assistant take turns, the user first."""
    changed: Messages = []
    for message in messages:
        role, last = message["role"], changed[-1] if changed else {"role": "system"}
        if role == last["role"] and role in ("user", "assistant") and not _calls(last):
            changed[-1] = {**message, "content": _joined(last["content"], message["content"])}
            continue
        if role == "assistant" and last["role"] == "system":
            changed.append({"role": "user", "content": ""})
        elif role == "user" and (last["role"] == "tool" or _calls(last)):
            changed.append({"role": "assistant", "content": "."})  # some refuse an empty one
        changed.append(message)
    return changed


def without_reasoning(messages: Messages) -> Messages:
    """Leaves out the reasoning, and the assistant's turns that are then empty."""
    said = (m for m in messages if m["role"] != "assistant" or m["content"] or _calls(m))
    return [{**message, "reasoning_content": ""} for message in said]


def with_tools_in_words(messages: Messages, tools: Tools, example: str) -> Messages:
    listed = "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in tools)
    offer = f"You can call these tools:\n{listed}\n\nWrite a call like this:\n{example.strip()}"
    if messages and messages[0]["role"] == "system":
        return [{**messages[0], "content": _joined(messages[0]["content"], offer)}, *messages[1:]]
    return [{"role": "system", "content": offer}, *messages]


def completed(tools: Tools, *, thoroughly: bool = False) -> Tools:
    """Adds the fields that templates take for granted."""

    def whole(function: dict[str, Any]) -> dict[str, Any]:
        parameters = function.get("parameters") or {"type": "object"}
        properties = parameters.get("properties") or {}
        if thoroughly:
            usual = {"type": "string", "description": ""}
            properties = {
                k: usual | (v if isinstance(v, dict) else {}) for k, v in properties.items()
            }
            parameters = {"required": [], **parameters}
        return function | {
            "description": function.get("description") or "",
            "parameters": {**parameters, "properties": properties},
        }

    return [{"type": "function", "function": whole(tool["function"])} for tool in tools]
