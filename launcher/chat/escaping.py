"""Keeps text in messages from being read as the markers that open and close turns and calls.

A prompt is rendered a second time, with a flag after each character of its messages that could
start a marker. The markers that are still whole are then the template's own. If the first rendering
has no others, it is used as it is, so an ordinary prompt keeps exactly its tokens.
"""

import re
import secrets
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from launcher.chat.requests import Generate
from launcher.chat.template import Rendered, Template
from launcher.chat.turn_markers import BRACKET, TurnMarkers

# The tokenizer takes the text on each side of this separately, so that no token spans it. Digits
# pass through any template's filters unchanged, and random ones cannot be typed.
TOKEN_BREAK = str(10**17 + secrets.randbelow(9 * 10**17))
# A marker that is no token of its own is only text to the model, so that text has to change.
_ZERO_WIDTH_SPACE = "\u200b"
# Models' makers tell people to type these: /nothink, <|think|>, <think>, <|grounding|>, <|ref|>.
_SWITCH = re.compile(
    r"^/\w+$|think|thought|grounding|fim|(?<![a-z])(ref|det|box|quad)(?![a-z])", re.IGNORECASE
)
_TYPING_ROLES = ("system", "user", "assistant")


def _any_of(texts: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)"


@dataclass(frozen=True)
class SpecialTokens:
    """Holds the texts that a tokenizer turns into one token wherever they stand."""

    control: frozenset[str] = frozenset()
    added: frozenset[str] = frozenset()  # some mark calls, and others are ordinary, as <table> is

    @cached_property
    def _control_pattern(self) -> re.Pattern[str]:
        return re.compile(f"(?=(?:{_any_of(text for text in self.control if text[1:])})).")

    def spelled_out(self, text: str) -> str:
        """Breaks up the control tokens in a text that no template renders."""
        return self._control_pattern.sub(lambda first: first[0] + TOKEN_BREAK, text)


def _flagged(value: Any, starts: re.Pattern[str]) -> Any:
    """Puts a flag after every match of `starts`, in all the strings of a JSON value."""
    if isinstance(value, str):
        return starts.sub(lambda start: start[0] + TOKEN_BREAK, value)
    if isinstance(value, dict):
        return {_flagged(key, starts): _flagged(item, starts) for key, item in value.items()}
    if isinstance(value, list):
        return [_flagged(item, starts) for item in value]
    return value


def _with_flags(
    request: Generate, starts: re.Pattern[str], typed_starts: re.Pattern[str]
) -> Generate:
    """`typed_starts` is for the words that a person may have typed."""
    messages = []
    for message in request.messages or ():
        flagged = _flagged(message, starts) | {"role": message["role"]}
        if message["role"] in _TYPING_ROLES and "content" in message:
            flagged["content"] = _flagged(message["content"], typed_starts)
        messages.append(flagged)
    return replace(
        request,
        messages=messages,
        tools=_flagged(request.tools, starts),
        template_options=_flagged(request.template_options, starts),
    )


class _Markers:
    """Finds everything that must not come out of a message, for one template and one vocabulary."""

    def __init__(self, turn_markers: TurnMarkers, special: SpecialTokens) -> None:
        self._tokens = special.control | special.added
        written = turn_markers.in_brackets(special.added) | turn_markers.in_words()
        markers = {
            marker
            for marker in written | special.control
            if len(marker.strip()) > 1 and (marker in self._tokens or not _SWITCH.search(marker))
        }
        self.pattern = re.compile(_any_of(markers))
        # A letter is flagged only within a whole marker, or the names of fields would be too.
        words = {marker for marker in markers if marker[0].isalnum()}
        signs = _any_of({marker[0] for marker in markers - words})
        first_characters = f"{signs}|(?={_any_of(words)})."
        switches = _any_of(filter(_SWITCH.search, markers))
        self.starts = re.compile(first_characters)
        self.typed_starts = re.compile(f"(?!{switches})(?:{first_characters})")

    def resolve_flags(self, flagged: str) -> str:
        """Keeps a break only where the flagged character really starts a marker."""
        *parts, last = flagged.split(TOKEN_BREAK)
        text, offset, resolved = "".join([*parts, last]), 0, []
        for part in parts:
            offset += len(part)
            resolved.append(part)
            if marker := self.pattern.match(text, offset - 1):
                resolved.append(TOKEN_BREAK if marker[0] in self._tokens else _ZERO_WIDTH_SPACE)
        return "".join([*resolved, last])


class Escaper:
    """`special_tokens` is slow, so it is called only once a message may hold a marker."""

    def __init__(self, template: Template, special_tokens: Callable[[], SpecialTokens]) -> None:
        self._template = template
        self._special_tokens = special_tokens
        self._turn_markers: dict[str | None, TurnMarkers] = {}  # by the request's Go template
        self._markers: dict[str | None, _Markers] = {}

    def escaped(self, request: Generate, plain: Rendered) -> Rendered:
        """Takes the template's own rendering of the request, and returns a safe one."""
        key = request.go_template
        if key not in self._turn_markers:
            self._turn_markers[key] = TurnMarkers(self._template, key)
        turn_markers = self._turn_markers[key]
        if not turn_markers.in_words() and _with_flags(request, BRACKET, BRACKET) == request:
            return plain
        if key not in self._markers:
            self._markers[key] = _Markers(turn_markers, self._special_tokens())
        markers = self._markers[key]
        flagged = self._template.render(_with_flags(request, markers.starts, markers.typed_starts))
        if markers.pattern.findall(flagged.text) == markers.pattern.findall(plain.text):
            return plain
        return flagged._replace(
            text=markers.resolve_flags(flagged.text), begun=flagged.begun.replace(TOKEN_BREAK, "")
        )
