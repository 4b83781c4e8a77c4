"""The values of a call's arguments, where they are not plain JSON. Faults raise `ValueError`."""

import json
import re
from typing import Any

_SPACE = re.compile(r"\s*")
_WORD = re.compile(r"[\w.+-]+")
_KEY = re.compile(r"""[^\s:=,(){}\[\]"'][^:=,(){}\[\]\n]*""")
_QUOTED = re.compile(r""""((?:[^"\\]|\\.)*+)"|'((?:[^'\\]|\\.)*+)'""", re.DOTALL)
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|.)", re.DOTALL)
_ESCAPED = dict(zip("nrtbf\\/'\"", "\n\r\t\b\f\\/'\"", strict=True))
_PYTHON = {"True": "true", "False": "false", "None": "null"}
JSON_TYPES = {
    bool: "boolean",
    int: "number",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
    type(None): "null",
}
_MOST_LINKS = 8
json_decoder = json.JSONDecoder(strict=False)  # models put raw line breaks into strings


def skip_space(text: str, at: int) -> int:
    match = _SPACE.match(text, at)
    return match.end() if match else at


def _unescape(escape: re.Match[str]) -> str:
    return chr(int(escape[1][1:], 16)) if len(escape[1]) > 1 else _ESCAPED.get(escape[1], escape[0])


class Literals:
    """Reads what JSON, Python and their likes have in common. `quote` is one more way to quote."""

    def __init__(self, text: str, at: int = 0, quote: str = "") -> None:
        self._text = text
        self._quote = quote
        self.at = at

    def _take(self, sign: str) -> bool:
        self.at = skip_space(self._text, self.at)
        found = self._text.startswith(sign, self.at)
        self.at += len(sign) if found else 0
        return found

    def _match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        match = pattern.match(self._text, skip_space(self._text, self.at))
        self.at = match.end() if match else self.at
        return match

    def _string(self) -> str | None:
        if self._quote and self._take(self._quote):
            start, end = self.at, self._text.index(self._quote, self.at)
            self.at = end + len(self._quote)
            return self._text[start:end]
        if not (quoted := self._match(_QUOTED)):
            return None
        halves = _ESCAPE.sub(_unescape, quoted[0][1:-1])
        return halves.encode("utf-16", "surrogatepass").decode("utf-16")

    def _goes_on(self, end: str, first: bool) -> bool:
        separated = first or self._take(",")
        if self._take(end):
            return False
        if not separated:
            raise ValueError("no comma")
        return True

    def pairs(self, end: str) -> dict[str, Any]:
        """Reads names and values up to and including the bracket `end`."""
        found: dict[str, Any] = {}
        while self._goes_on(end, not found):
            key = self._string()
            if key is None and (bare := self._match(_KEY)):
                key = bare[0].strip()
            if key is None or not (self._take(":") or self._take("=")):
                raise ValueError("no key")
            found[key] = self.value()
        return found

    def value(self) -> Any:
        if (text := self._string()) is not None:
            return text
        if self._take("{"):
            return self.pairs("}")
        if self._take("["):
            items: list[Any] = []
            while self._goes_on("]", not items):
                items.append(self.value())
            return items
        word = self._match(_WORD)
        return json.loads(_PYTHON.get(word[0], word[0]) if word else "")


def choices(schema: Any, root: Any, depth: int = 0) -> list[dict[str, Any]]:
    """Returns the plain schemas that one leads to, by references and alternatives."""
    if not isinstance(schema, dict) or depth > _MOST_LINKS:
        return []
    linked = [
        one
        for key in ("anyOf", "oneOf", "allOf")
        if isinstance(schema.get(key), list)
        for one in schema[key]
    ]
    found = [schema, *(one for link in linked for one in choices(link, root, depth + 1))]
    if isinstance(reference := schema.get("$ref"), str):
        target = root
        for step in reference.split("/")[1:]:
            target = target.get(step) if isinstance(target, dict) else None
        found += choices(target, None, depth + 1)  # only one reference, so that none can loop
    return found


def types_of(schema: Any, root: Any) -> set[str]:
    """Returns the types that a schema allows, or none if it does not say."""
    found: set[str] = set()
    for one in choices(schema, root):
        declared, listed = one.get("type", []), one.get("enum")
        found.update(map(str, declared if isinstance(declared, list) else [declared]))
        examples = [one["const"]] if "const" in one else listed if isinstance(listed, list) else []
        found.update(JSON_TYPES[type(example)] for example in examples)
    return {"number" if kind == "integer" else kind.lower() for kind in found}


def child_schema(schema: Any, root: Any, key: str) -> Any:
    for one in choices(schema, root):
        if isinstance(one.get("properties"), dict) and key in one["properties"]:
            return one["properties"][key]
    return next((one["items"] for one in choices(schema, root) if "items" in one), None)


def typed(text: str, types: set[str]) -> Any:
    """Returns a value that was written without quotes. It stays text unless it reads as one of
    `types`."""
    if types == {"string"}:
        return text
    try:
        reader = Literals(text)
        value = reader.value()
        json.dumps(value, allow_nan=False)
    except (ValueError, RecursionError):
        return text
    kind = JSON_TYPES[type(value)]
    if text[reader.at :].strip() or (kind == "string" and (not types or kind in types)):
        return text
    return text if "string" in types and kind not in types else value
