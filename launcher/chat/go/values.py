"""Go's values as Python's, and how Go prints them and writes them as JSON."""

import json
from dataclasses import dataclass
from typing import Any

_HTML_ESCAPES = {ord(character): f"\\u{ord(character):04x}" for character in "<>&\u2028\u2029"}


@dataclass(frozen=True)
class Record:
    """Stands for a struct. `as_json` has the fields that JSON shows, under their JSON names."""

    fields: dict[str, Any]
    as_json: dict[str, Any]
    prints_as_json: bool = False


class JsonMap(dict[str, Any]):
    """This map prints as JSON."""


class JsonList(list[Any]):
    """This slice prints as JSON, and as `null` if it is empty."""


class TypeNames(list[str]):
    """Lists the types of a tool's parameter. A single one is written without brackets."""


def _plain(value: Any) -> Any:
    match value:
        case Record():
            return {key: _plain(item) for key, item in value.as_json.items()}
        case dict():
            return {key: _plain(value[key]) for key in sorted(value)}
        case TypeNames() if len(value) == 1:
            return value[0]
        case JsonList() if not value:
            return None
        case list():
            return list(map(_plain, value))
        case float() if value.is_integer():
            return int(value)
    return value


def to_json(value: Any) -> str:
    text = json.dumps(_plain(value), ensure_ascii=False, separators=(",", ":"))
    return text.translate(_HTML_ESCAPES)


def to_text(value: Any) -> str:
    """Formats a value as Go's `%v` does."""
    match value:
        case str():
            return value
        case Record(prints_as_json=False):
            return "{" + " ".join(map(to_text, value.fields.values())) + "}"
        case TypeNames() if len(value) <= 1:
            return "".join(map(to_text, value))
        case list() if not isinstance(value, JsonList):
            return "[" + " ".join(map(to_text, value)) + "]"
        case dict() if not isinstance(value, JsonMap):
            return "map[" + " ".join(f"{k}:{to_text(value[k])}" for k in sorted(value)) + "]"
    return "<nil>" if value is None else to_json(value)
