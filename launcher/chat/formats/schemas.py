"""Rewrites a client's JSON schema for the two libraries that read it.

llguidance steers the reply, and cannot follow every rule. It is given a looser schema, and the
finished reply is validated against the whole one.
"""

import re
from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from launcher.common.errors import PreheatError

Schema = dict[str, Any]
MOST_CAUSE = 300  # characters of a library's message that are passed on

_BY_NAME = ("properties", "patternProperties", "$defs", "definitions")
_NESTED = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf")
_COMBINING = {"anyOf", "oneOf", "$ref"}
_NOTES = ("$schema", "$comment", "title", "description", "examples", "deprecated")
_CHECKED_AFTERWARDS = ("uniqueItems", "propertyNames", "dependentRequired")
_STEERED_FORMATS = {
    *("date-time", "time", "date", "duration", "email"),
    *("hostname", "ipv4", "ipv6", "uuid", "uri"),
}
_LARGEST_BOUND = 2**63 - 1
_LOOK_AROUND = ("(?=", "(?!", "(?<=", "(?<!")
_PATTERN_PART = re.compile(r"\\.|\[(?:\\.|[^\]\\])*\]|\(\?<?[=!]|.", re.DOTALL)
_BACK_REFERENCE = re.compile(r"\\[1-9k]")
_HYPHEN_AFTER_A_CLASS = re.compile(r"(?<=[^\\]\\[wds])-")
# Unbounded white space would let a small model write nothing else.
_OPTIONS = {"whitespace_pattern": r"[ \n\r\t]{1,40}", "coerce_one_of": True}


def unusable_schema(cause: str) -> PreheatError:
    message = f"The JSON schema cannot be used: {cause[:MOST_CAUSE].rstrip('.')}. Simplify it."
    return PreheatError(message, "bad-request")


def _nodes(schema: Any) -> Iterator[Schema]:
    if isinstance(schema, list):
        for item in schema:
            yield from _nodes(item)
    elif isinstance(schema, dict):
        yield schema
        for key, value in schema.items():
            if key in _BY_NAME and isinstance(value, dict):
                yield from _nodes(list(value.values()))
            elif key in _NESTED:
                yield from _nodes(value)


def tidied(schema: Schema) -> Schema:
    """Returns the same rules without the slips that clients make and a validator would refuse."""
    schema = deepcopy(schema)
    for node in _nodes(schema):
        for key in _NOTES:
            node.pop(key, None)
        if isinstance(node.get("required"), bool) or not node.get("required"):
            node.pop("required", None)
        if isinstance(node.get("pattern"), str):
            node["pattern"] = _HYPHEN_AFTER_A_CLASS.sub(r"\\x2d", node["pattern"])
    return schema


def steerable_pattern(pattern: str) -> str:
    """Returns a pattern that matches at least as much, without look-arounds and back-references."""
    kept = []
    depth = 0  # of brackets, within a look-around
    for part in _PATTERN_PART.findall(pattern):
        if part in _LOOK_AROUND or (depth and part == "("):
            depth += 1
        elif depth and part == ")":
            depth -= 1
        elif _BACK_REFERENCE.fullmatch(part):
            return ""
        elif not depth and part not in (r"\b", r"\B"):
            kept.append(part)
    return "".join(kept)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _loosen_numbers(node: Schema) -> None:
    """Leaves out what llguidance would round, because it holds every number as a float."""
    listed = [node["const"]] if "const" in node else node.get("enum")
    if isinstance(listed, list) and any(type(v) is int and abs(v) > 2**53 for v in listed):
        node.pop("const", None)
        node.pop("enum", None)
        node.setdefault("anyOf", [{"type": "integer"}, {"enum": listed}])
    for key in ("minimum", "exclusiveMinimum"):
        if _is_number(node.get(key)) and node[key] < -_LARGEST_BOUND:
            del node[key]
    for key in ("maximum", "exclusiveMaximum"):
        if _is_number(node.get(key)) and node[key] > _LARGEST_BOUND:
            del node[key]


def _close_narrow_range(node: Schema) -> None:
    """Moves an exclusive minimum up a little, where llguidance would take it for inclusive."""
    low: Any = node.get("exclusiveMinimum")
    high: Any = node.get("maximum", node.get("exclusiveMaximum"))
    if _is_number(low) and _is_number(high) and 0 < high - low <= 1:
        del node["exclusiveMinimum"]
        node["minimum"] = max(node.get("minimum", low), round(low + (high - low) / 1e9, 14))


def _separate_alternatives(node: Schema) -> None:
    """Has each alternative of a `oneOf` of `required` lists forbid the keys of the others."""
    options = node.get("oneOf")
    if not isinstance(options, list):
        return
    if not all(isinstance(one, dict) and one.keys() == {"required"} for one in options):
        return
    for option in options:
        own = set(option["required"])
        others = {key for other in options for key in other["required"]} - own
        option["properties"] = dict.fromkeys(sorted(others), False)


def steerable(schema: Schema) -> Schema:
    """Returns the schema for llguidance. An object that lists its properties gets no others,
    unless it says so or is only one part of a combination."""
    schema = tidied(schema)
    nodes = list(_nodes(schema))
    combined = any("allOf" in n or ("properties" in n and _COMBINING & n.keys()) for n in nodes)
    for node in nodes:
        listed, required = node.get("properties"), node.get("required", [])
        if listed and isinstance(listed, dict) and isinstance(required, list) and not combined:
            node.setdefault("additionalProperties", any(str(k) not in listed for k in required))
    for node in nodes:
        for key in _CHECKED_AFTERWARDS:
            node.pop(key, None)
        if str(node.get("format")) not in _STEERED_FORMATS:
            node.pop("format", None)
        if isinstance(node.get("pattern"), str):
            node["pattern"] = steerable_pattern(node["pattern"])
        _loosen_numbers(node)
        _close_narrow_range(node)
        _separate_alternatives(node)
    return {**schema, "x-guidance": _OPTIONS}
