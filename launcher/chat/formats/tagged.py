"""Reads arguments that stand as text between markers. Only the tool's schema gives their types."""

import re
from typing import Any

from launcher.chat.formats.markers import common_end, common_start, pattern
from launcher.chat.formats.values import child_schema, typed, types_of
from launcher.chat.layout import KEY, Arguments


class TaggedArguments:
    def __init__(self, form: Arguments, closer: str, cut_short: str) -> None:
        """`closer` and `cut_short` are patterns for the end of the call."""
        self._form = form
        before = common_start(form.string_open, form.other_open)
        after = common_end(form.string_open[len(before) :], form.other_open[len(before) :])
        self._string_type = form.string_open[len(before) : len(form.string_open) - len(after)]
        declared = r"(?P<type>[\w\[\]|, ]*)" if self._string_type else "(?P<type>)"
        self._key = re.compile(
            pattern(form.key_open)
            + r"""(?P<key>[^<>"\n/][^<>"\n]{0,200}?)"""
            + (pattern(before) + declared + pattern(after))
            + ("\n?" if form.string_open.endswith("\n") else "")
        )
        self._follows = f"{self._key.pattern}|{closer}"
        self._cut_short = cut_short

    def read(self, text: str, at: int, schema: Any, *, stopped: bool) -> tuple[dict[str, Any], int]:
        """Raises `ValueError`."""
        follows = re.compile(self._follows + (f"|{self._cut_short}" if stopped else ""))
        pairs, at = self._pairs(text, at, follows, schema, schema)
        return dict(pairs), at

    def _pairs(
        self, text: str, at: int, follows: re.Pattern[str], schema: Any, root: Any
    ) -> tuple[list[tuple[str, Any]], int]:
        form, pairs = self._form, []
        while key := self._key.match(text, at):
            name, start = key["key"].strip(), key.end()
            raw = bool(form.raw_open) and text.startswith(form.raw_open, start)
            closer = (form.raw_close if raw else "") + form.string_close.strip().replace(KEY, name)
            end = text.index(closer, start)
            while not follows.match(text, end + len(closer)):  # it is a part of the value
                end = text.index(closer, end + 1)
            value = text[start + (len(form.raw_open) if raw else 0) : end]
            value = value.removesuffix("\n") if form.string_close.startswith("\n") else value
            own = child_schema(schema, root, name)
            pairs.append((name, self._value(value, key["type"], own, root)))
            at = end + len(closer)
        return pairs, at

    def _value(self, text: str, declared: str, schema: Any, root: Any) -> Any:
        types = types_of(schema, root)
        if declared and declared == self._string_type:
            return text
        if KEY in self._form.string_close and "string" not in types:  # elements within elements
            if self._key.match(text):
                follows = re.compile(rf"{self._key.pattern}|\s*\Z")
                pairs, _ = self._pairs(text, 0, follows, schema, root)
                listed = "array" in types and all(name == "item" for name, _ in pairs)
                return [value for _, value in pairs] if listed else dict(pairs)
            if not text and types & {"array", "object"}:
                return [] if "array" in types else {}
        return typed(text, types - {"string"} if declared else types)
