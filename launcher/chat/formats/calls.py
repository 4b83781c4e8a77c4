"""Reads one tool call in a derived format."""

import json
import re
import secrets
from typing import Any

from launcher.chat.events import ToolCall
from launcher.chat.formats import markers
from launcher.chat.formats.markers import pattern, start_pattern
from launcher.chat.formats.tagged import TaggedArguments
from launcher.chat.formats.values import Literals, json_decoder, skip_space
from launcher.chat.layout import Calls
from launcher.chat.requests import Tools

HEAD_LENGTH = 400  # the most from a call's first marker to its arguments
_NAME = r"""\s*+(?P<name>[^\s<>"'(){}\[\],]+)"""


def tool_call(name: Any, arguments: Any) -> ToolCall:
    """Raises `ValueError` unless every client can be sent it."""
    arguments = json_decoder.decode(arguments) if isinstance(arguments, str) else arguments
    if not (name and isinstance(name, str) and isinstance(arguments, dict)):
        raise ValueError("not a call")
    json.dumps([name, arguments], ensure_ascii=False, allow_nan=False).encode()
    return ToolCall(f"call_{secrets.token_hex(8)}", name, arguments)


def _openings(whole: str) -> list[str]:
    """Models leave out outer markers, so a call may start at any later tag that says enough."""
    later = [whole[found.start() :] for found in re.finditer(r"(?<=[>\s])<(?=[^/]{8})", whole)]
    return [whole.strip(), *later] if whole.strip() else []


class CallParser:
    def __init__(self, form: Calls, tools: Tools, *, announced: bool) -> None:
        """Unless a marker or a header has `announced` it, a call must name one of the tools."""
        self._form = form
        self._announced = announced
        self._schemas = {t["function"]["name"]: t["function"].get("parameters") for t in tools}
        openings = _openings(form.section_open + form.opener)
        self.triggers = tuple(dict.fromkeys(map(markers.trigger, openings)))
        # Without a marker, a call counts only at the start of the answer.
        unmarked_starts = ("{",) if form.shape == "json" else tuple(self._schemas)
        self.start_triggers = () if openings else unmarked_starts
        rest = r"\s*+(?=\{)" if form.shape == "json" else _NAME + pattern(form.after_name)
        whole, *partial = [*map(pattern, openings)] or [""]
        first = f"(?P<marked>{whole})" + "".join(f"|{one}" for one in partial)
        self._first = re.compile(f"(?:{first}){rest}")
        self._next = re.compile(f"(?P<marked>{pattern(form.separator + form.opener)}){rest}")
        self._closer = re.compile(pattern(form.closer))
        cut_short = start_pattern(form.closer + form.section_close) + r"\s*+\Z"
        self._cut_short = re.compile(cut_short)
        self._section_close = re.compile(start_pattern(form.section_close))
        if form.shape == "tagged":
            self._tagged = TaggedArguments(form.arguments, pattern(form.closer), cut_short)

    def head(self, text: str, at: int, *, following: bool = False) -> re.Match[str] | None:
        """Returns the start of a call. `following` another, it needs no section of its own."""
        end = at + HEAD_LENGTH
        return (following and self._next.match(text, at, end)) or self._first.match(text, at, end)

    def after_section(self, text: str, at: int) -> int:
        match = self._section_close.match(text, at, at + HEAD_LENGTH)
        return match.end() if match else at

    def call(self, head: re.Match[str], *, stopped: bool) -> tuple[ToolCall, int] | None:
        """Returns the call and its end, if it is whole. Only a model that `stopped` by itself, or
        went on to another call, may leave the closer out: a reply that was cut off looks the
        same."""
        text = head.string
        try:
            name, arguments, at = self._body(head, stopped)
            call = tool_call(name, arguments)
        except (ValueError, RecursionError):
            return None
        known = name in self._schemas
        if closer := self._closer.match(text, at):
            announced = self._announced or (head["marked"] or "").strip()
            return (call, closer.end()) if known or announced else None
        if known and stopped and self._cut_short.match(text, at):
            return call, len(text)
        return (call, at) if known and self.head(text, at, following=True) else None

    def _body(self, head: re.Match[str], stopped: bool) -> tuple[Any, Any, int]:
        form, text, at = self._form, head.string, head.end()
        if form.shape == "json":
            found, at = json_decoder.raw_decode(text, at)
            if not form.name_key:
                ((name, arguments),) = found.items()
                return name, arguments, at
            keys = [key for key in (form.arguments_key, "arguments", "parameters") if key in found]
            if not keys and found.keys() - {form.name_key, "id", "type"}:
                raise ValueError("its arguments are under another name")
            return found.get(form.name_key), found[keys[0]] if keys else {}, at
        name = head["name"]
        if form.shape == "named":
            return name, *json_decoder.raw_decode(text, skip_space(text, at))
        if form.shape == "tagged":
            return name, *self._tagged.read(text, at, self._schemas.get(name), stopped=stopped)
        quote = form.arguments.string_close
        reader = Literals(text, at, quote if len(quote) > 1 else "")
        return name, reader.pairs(form.arguments.end), reader.at
