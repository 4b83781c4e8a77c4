"""Calls for templates that offer tools but cannot write a call. A sign in the template names the
convention that its model was trained on."""

import json
from typing import Any

from launcher.chat.formats.derive_calls import Writer


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _tagged_json(calls: list[dict[str, Any]]) -> str:
    return "\n".join(f"<tool_call>\n{_json(call['function'])}\n</tool_call>" for call in calls)


def _json_list(calls: list[dict[str, Any]]) -> str:
    return f"<|tool_call|>{_json([call['function'] for call in calls])}"


def _python(calls: list[dict[str, Any]]) -> str:
    def written(name: str, arguments: dict[str, Any]) -> str:
        return f"{name}({', '.join(f'{key}={_json(value)}' for key, value in arguments.items())})"

    listed = ", ".join(written(**call["function"]) for call in calls)
    return f"<|tool_call_start|>[{listed}]<|tool_call_end|>"


_BY_SIGN = {"<tool_call>": _tagged_json, "<|tool_call|>": _json_list, "List of tools": _python}


def convention_of(source: str) -> Writer | None:
    if "<function=" in source or "<arg_key>" in source:  # it has XML within <tool_call>
        return None
    return next((write for sign, write in _BY_SIGN.items() if sign in source), None)


def in_words(calls: list[dict[str, Any]]) -> str:
    """Writes earlier calls as words, for a model that has no way of its own."""
    return "\n".join(_json(call["function"]) for call in calls)
