"""Derives the format of tool calls from how one call and two are written."""

import re
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from launcher.chat.formats import probes
from launcher.chat.formats.markers import common_end, common_start
from launcher.chat.formats.probes import FIRST, KEYS, NUMBER, SECOND, TEXT
from launcher.chat.formats.values import json_decoder
from launcher.chat.layout import ID, KEY, NAME, Arguments, Calls

Writer = Callable[[list[dict[str, Any]]], str]  # gives "" for calls that it does not take
_MARKUP = f"{TEXT} <a>\n& {TEXT}"
_IDS = re.compile(probes.CALL_ID[:-1] + r"\d")


def _object_around(text: str, at: int) -> tuple[Any, int, int] | None:
    """Returns the innermost JSON object that holds that place, with its start and end."""
    start = text.rfind("{", 0, at)
    while start >= 0:
        try:
            found, end = json_decoder.raw_decode(text, start)
        except ValueError:
            end = 0
        if end > at:
            return found, start, end
        start = text.rfind("{", 0, start)
    return None


def _json_call(text: str, name: str, key_at: int) -> tuple[Calls, int, int] | None:
    inner = _object_around(text, key_at)
    if not inner:
        return None
    arguments, start, end = inner
    outer = _object_around(text, start)
    if not outer:
        name_at = text.rindex(name, 0, start)
        return Calls("named", after_name=text[name_at + len(name) : start]), name_at, end
    whole, first, last = outer
    keys = {str(value): key for key, value in whole.items()}
    form = Calls(
        "json",
        name_key="" if name in whole else keys[name],
        arguments_key=keys[str(arguments)],
        object_open=text[first:start].replace(name, NAME),
        object_close=text[end:last].replace(name, NAME),
    )
    return form, first, last


def _written_call(text: str, name: str, key_at: int) -> tuple[Calls, int, int]:
    """Its arguments are a string, a number and a string."""
    name_at = text.rindex(name, 0, key_at)
    words = (KEYS[0], TEXT, KEYS[1], str(NUMBER), KEYS[2], TEXT)
    at, gaps = name_at + len(name), []
    for word in words:
        found = text.index(word, at)
        gaps.append(text[at:found])
        at = found + len(word)
    head, string_open, after_string, other_open, after_other, _ = gaps
    if after_other.strip() == ",":
        quote = after_string.removesuffix(after_other)
        end = {"(": ")", "{": "}"}[head.strip()[-1]]
        arguments = Arguments("", after_other, string_open, quote, other_open, end=end)
        form = Calls("literal", after_name=head, arguments=arguments)
        return form, name_at, text.index(end, at + len(quote)) + 1
    key_open = common_end(head, after_string)
    arguments = Arguments(
        key_open=key_open,
        string_open=string_open,
        string_close=after_string.removesuffix(key_open).replace(KEYS[0], KEY),
        other_open=other_open,
        other_close=after_other.removesuffix(key_open).replace(KEYS[1], KEY),
    )
    closer = arguments.string_close.replace(KEY, KEYS[2]).rstrip()
    if not (closer and key_open.strip()):
        raise ValueError("nothing marks its arguments")
    form = Calls("tagged", after_name=head.removesuffix(key_open), arguments=arguments)
    return form, name_at, text.index(closer, at) + len(closer)


def _call(text: str, name: str) -> tuple[Calls, int, int]:
    """Returns the format of the call of that name, and where it starts and ends without its
    markers."""
    key_at = text.index(KEYS[0], text.index(name))
    return _json_call(text, name, key_at) or _written_call(text, name, key_at)


def _with_raw_strings(form: Calls, write: Writer) -> Calls:
    marks = form.arguments
    around = re.search(
        f"{KEYS[0]}{re.escape(marks.string_open)}(.+){re.escape(_MARKUP)}(.+?)"
        + re.escape(marks.string_close),
        write([probes.call(FIRST, {KEYS[0]: _MARKUP})]),
    )
    if not around:
        return form
    return replace(form, arguments=replace(marks, raw_open=around[1], raw_close=around[2]))


def derive_calls(write: Writer) -> Calls | None:
    one = _IDS.sub(ID, write([probes.call()]))
    two = _IDS.sub(ID, write([probes.call(), probes.call(SECOND)]))
    try:
        form, start, end = _call(one, FIRST)
        between = two[_call(two, FIRST)[2] : _call(two, SECOND)[1]] if SECOND in two else None
    except (ValueError, LookupError):
        return None
    before, after = one[:start], one[end:].rstrip()
    if between is None:
        form = replace(form, opener=before, closer=after)
    else:
        opener = common_end(before, between)
        between = between.removesuffix(opener)
        closer = common_start(between, after)
        form = replace(
            form,
            section_open=before.removesuffix(opener),
            opener=opener,
            closer=closer,
            separator=between.removeprefix(closer),
            section_close=after.removeprefix(closer),
            parallel=True,
        )
    return _with_raw_strings(form, write) if form.shape == "tagged" else form
