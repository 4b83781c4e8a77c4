"""The functions that a template can call: Go's own, and those that Ollama adds."""

import json
import operator
import re
from collections.abc import Callable
from datetime import date, timedelta
from typing import Any

from launcher.chat.go.values import Record, to_json, to_text

_TYPESCRIPT = {
    **{name: name for name in ("string", "number", "boolean", "null")},
    "integer": "number",
    "array": "any[]",
    "object": "Record<string, any>",
}


def _bytes_if_text(value: Any) -> Any:
    """Go measures and cuts a string by its UTF-8 bytes."""
    return value.encode() if isinstance(value, str) else value


def _index(value: Any, *keys: Any) -> Any:
    for key in keys:
        if isinstance(value, dict):
            value = value.get(key)
        elif 0 <= key < len(items := _bytes_if_text(value)):
            value = items[key]
        else:
            raise IndexError(f"the index {key} is out of range")
    return value


def _slice(value: Any, start: int = 0, end: int | None = None) -> Any:
    items = _bytes_if_text(value)
    end = len(items) if end is None else end
    if not 0 <= start <= end <= len(items):
        raise IndexError(f"the slice {start}:{end} is out of range")
    part = items[start:end]
    return part.decode(errors="replace") if isinstance(value, str) else type(value)(part)


def _print(*values: Any) -> str:
    """A space goes between two values only if neither is a string."""
    parts, after_string = [], True
    for value in values:
        is_string = isinstance(value, str)
        parts.append(("" if after_string or is_string else " ") + to_text(value))
        after_string = is_string
    return "".join(parts)


def _printf(pattern: str, *values: Any) -> str:
    left = list(values)

    def formatted(verb: re.Match[str]) -> str:
        if verb[1] == "%":
            return "%"
        if verb[1] == "q":
            return json.dumps(to_text(left.pop(0)), ensure_ascii=False)
        if verb[1] in "svdt":
            return to_text(left.pop(0))
        raise ValueError(f"printf's {verb[0]} is not supported")

    return re.sub("%(.)", formatted, pattern)


def _typescript_type(parameter: Any) -> str:
    fields = parameter.fields if isinstance(parameter, Record) else {}
    if choices := fields.get("AnyOf"):
        return " | ".join(map(_typescript_type, choices))
    return " | ".join(_TYPESCRIPT.get(name, "any") for name in fields.get("Type", ())) or "any"


# `and` and `or` are the interpreter's, because they do not evaluate all of their arguments.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("ne", "lt", "le", "gt", "ge")},
    "eq": lambda value, *others: value in others,
    "not": operator.not_,
    "len": lambda value: len(_bytes_if_text(value)),
    "index": _index,
    "slice": _slice,
    "print": _print,
    "printf": _printf,
    "println": lambda *values: " ".join(map(to_text, values)) + "\n",
    "json": to_json,
    "currentDate": lambda *_: date.today().isoformat(),
    "yesterdayDate": lambda *_: (date.today() - timedelta(days=1)).isoformat(),
    "toTypeScriptType": _typescript_type,
}
