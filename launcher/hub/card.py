"""What a repository says about itself."""

import re
from contextlib import suppress
from itertools import pairwise
from typing import Any

from msgspec import Struct

from launcher.common.errors import PreheatError
from launcher.common.units import KIB
from launcher.hub.client import HubClient, take
from launcher.hub.offer import RemoteFile
from launcher.models.names import printable

_READ_BYTES = 48 * KIB
_LEAST_WORDS, _LONGEST = 8, 320
_ABOUT_THE_UPLOAD = re.compile(
    r"llama\.cpp|quantiz|quants|imatrix|discord|lm studio|download|colab|(see|read) our"
    r"|\bGGUFs?\b",
    re.IGNORECASE,
)


class ModelCard(Struct, frozen=True):
    license: str | None = None
    updated: str | None = None  # a date, as 2026-01-31
    readme: RemoteFile | None = None


def card_of(data: Any, tags: Any, modified: Any, readme: RemoteFile | None) -> ModelCard:
    """Publishers fill these fields freely, so any of them may be of any type."""
    data = data if isinstance(data, dict) else {}
    tags = tags if isinstance(tags, list) else []
    tagged = [tag.removeprefix("license:") for tag in tags if str(tag).startswith("license:")]
    stated = data.get("license") or tagged
    if stated in ("other", ["other"]):
        stated = data.get("license_name") or stated
    licence = ", ".join(map(str, stated)) if isinstance(stated, list) else str(stated)
    date = re.match(r"\d{4}-\d\d-\d\d", str(modified))
    return ModelCard(printable(licence[:100]) or None, date[0] if date else None, readme)


def _plain_text(token: Any) -> str:
    if token.type in ("text", "code_inline"):
        return str(token.content)
    return " " if "break" in token.type else ""


def summary_of(markdown: str) -> str | None:
    """Returns its first paragraph about the model, as plain text; failing that, one about the
    upload."""
    from markdown_it import MarkdownIt

    body = re.sub(r"\A\s*---\r?\n.*?\n---\s*?\n", "", markdown, count=1, flags=re.DOTALL)
    tokens = MarkdownIt().enable("table").parse(body)
    paragraphs = [
        "".join(map(_plain_text, inline.children or ())).split()
        for opening, inline in pairwise(tokens)
        if opening.type == "paragraph_open" and opening.level == 0
    ]
    texts = [" ".join(words) for words in paragraphs if len(words) >= _LEAST_WORDS]
    texts = texts or [" ".join(words) for words in paragraphs if words]
    if not texts:
        return None
    text = printable(min(texts, key=lambda one: bool(_ABOUT_THE_UPLOAD.search(one))))
    return text if len(text) <= _LONGEST else f"{text[:_LONGEST].rpartition(' ')[0]}…"


def fetch_summary(client: HubClient, card: ModelCard) -> str | None:
    if card.readme and card.readme.size:
        with (
            suppress(PreheatError),
            client.get(card.readme.url, "The model card", f"0-{_READ_BYTES - 1}") as response,
        ):
            data = take(client.chunks(response), _READ_BYTES)[:_READ_BYTES]
            return summary_of(data.decode("utf-8-sig", errors="replace"))
    return None
