"""Reads the stored JSON files, which people also open and save in their editors."""

import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec

from launcher.common.errors import PreheatError, os_reason

T = TypeVar("T")
_COMMENT_OR_STRING = re.compile(r'//.*|/\*[\s\S]*?\*/|(?P<string>"(?:\\.|[^"\\])*")')


class BadKeyError(Exception):
    """Reports a fault in well-formed JSON. The key leads to its line."""

    def __init__(self, key: str, cause: str) -> None:
        super().__init__(f"“{key}” {cause}")
        self.key = key


def _without_repeats(members: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Refuses a repeated key, because its last value would silently replace the others."""
    pairs = list(members)
    table = dict(pairs)
    if len(table) < len(pairs):
        key, _ = Counter(key for key, _ in pairs).most_common(1)[0]
        raise BadKeyError(key, "is there more than once")
    return table


def _parse_json5(text: str) -> Any:
    import json5

    value, fault, position = json5.parse(text or " ", object_pairs_hook=_without_repeats)
    if fault:
        found = f"“{text[position]}”" if position < len(text) else "the end of the file"
        raise json.JSONDecodeError(f"{found} is unexpected", text, position)
    # JSON5 would read "C:\models" as C:models, so strings keep to the rules of JSON.
    for token in _COMMENT_OR_STRING.finditer(text):
        if token["string"]:
            try:
                json.JSONDecoder(strict=False).raw_decode(text, token.start())
            except json.JSONDecodeError as error:
                raise json.JSONDecodeError("a backslash must be doubled", text, error.pos) from None
    return json.loads(json.dumps(value))  # joins the two escapes of an emoji, as json5 does not


def parse(text: str) -> Any:
    """Takes comments and trailing commas. The parser for those is too slow for every file."""
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError:
        return _parse_json5(text)


def _line_of(key: str, text: str) -> int | None:
    tokens = _COMMENT_OR_STRING.finditer(text)
    start = next((token.start() for token in tokens if token[0][1:-1] == key), None)
    return None if start is None else text.count("\n", 0, start) + 1


class JsonFile(Generic[T]):
    """Parses a file again only when it has changed. The file is never moved or replaced here."""

    def __init__(self, path: Path, convert: Callable[[Any], T]) -> None:
        self.path = path
        self._convert = convert
        self._last: tuple[bytes, T | PreheatError] | None = None

    @classmethod
    def of(cls, path: Path, kind: type[T]) -> "JsonFile[T]":
        return cls(path, lambda value: msgspec.convert(value, kind, strict=False))

    def read(self) -> T | None:
        """Returns None if there is no file, and raises if there is one that cannot be used."""
        try:
            data = self.path.read_bytes()
        except OSError as error:
            absent = isinstance(error, FileNotFoundError | NotADirectoryError)
            if absent and not os.path.islink(self.path):
                return None
            raise self._error(os_reason(error), step="Make it readable") from error
        last = self._last
        if last is None or last[0] != data:
            self._last = last = (data, self._decode(data))
        if isinstance(last[1], PreheatError):
            raise PreheatError(last[1].message)
        return last[1]

    def _decode(self, data: bytes) -> T | PreheatError:
        text = ""
        try:
            text = data.decode(json.detect_encoding(data))
            return self._convert(parse(text))
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start) + 1
            return self._error("it is not UTF-8", line, step="Save it as UTF-8")
        except json.JSONDecodeError as error:
            return self._error(error.msg, error.lineno)
        except BadKeyError as error:
            return self._error(str(error), _line_of(error.key, text))
        except (ValueError, RecursionError, msgspec.ValidationError) as error:
            return self._error(str(error))
        except PreheatError as error:
            return error

    def _error(self, cause: str, line: int | None = None, step: str = "Correct it") -> PreheatError:
        place = f"line {line} of {self.path}" if line else self.path
        return PreheatError(
            f"Cannot read {place}: {cause}. {step}, or delete the file to start afresh."
        )


def require_version(path: Path, stored: Any, newest: int) -> int:
    """Returns the file's format. One that names none is of the first."""
    named = stored.get("version", 1) if isinstance(stored, dict) else 1
    if (version := msgspec.convert(named, int, strict=False)) > newest:
        raise PreheatError(f"{path} is from a newer Preheat. Update Preheat to use it.")
    return version
