"""Markers as sequences of whole tags, words and signs."""

import re
from collections.abc import Sequence
from itertools import takewhile

from launcher.chat.layout import ID

TAG = re.compile(r"<\|(?:open|close)\|>\w+<\|sep\|>|<[^<>\n]{1,60}>|\[/?[A-Z][A-Z_ ]{1,40}\]")
_TOKEN = re.compile(rf"{TAG.pattern}|\w+|.", re.DOTALL)


def tokens(text: str) -> list[str]:
    return _TOKEN.findall(text)


def _shared(first: Sequence[str], second: Sequence[str]) -> list[str]:
    pairs = takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False))
    return [token for token, _ in pairs]


def common_start(first: str, second: str) -> str:
    return "".join(_shared(tokens(first), tokens(second)))


def common_end(first: str, second: str) -> str:
    return "".join(_shared(tokens(first)[::-1], tokens(second)[::-1])[::-1])


def is_special(marker: str) -> bool:
    """Says whether it looks like a control token, which no answer would quote."""
    return "|" in marker or "\uff5c" in marker


def _part(token: str) -> str:
    return r"[\w.:-]*" if token == ID else r"\d+" if token.isdigit() else re.escape(token)


def _parts(marker: str) -> list[str]:
    """Models are careless about white space, so any may stand where the template has some, and
    around a tag or a bracket."""
    parts, loose = [], True
    for token in tokens(marker):
        apart = token.isspace() or token in "[]" or bool(TAG.fullmatch(token))
        if not token.isspace():
            parts.append((r"\s*+" if loose or apart else "") + _part(token))
        loose = apart
    return parts


def pattern(marker: str) -> str:
    """Matches it after any white space, with any id and counter."""
    return "".join(_parts(marker))


def start_pattern(marker: str) -> str:
    """Matches as much of its start as there is."""
    parts = _parts(marker)
    return "".join(f"(?:{part}" for part in parts) + ")?" * len(parts)


def trigger(marker: str) -> str:
    """Returns the start that is the same however a model writes it."""
    first, *rest = tokens(marker.strip()) or [""]
    if TAG.fullmatch(first) and first != "<|open|>":
        return first
    fixed = takewhile(lambda t: not (t.isspace() or t.isdigit() or t in ("[", ID)), rest)
    return first + "".join(fixed)
