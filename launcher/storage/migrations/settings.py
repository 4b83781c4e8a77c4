"""Brings settings of format 1 up to date."""

import re
from contextlib import suppress
from typing import Any

from launcher.common.errors import PreheatError
from launcher.common.parsing import parse_duration


def _idle(text: str) -> str:
    """In format 1 spaces meant nothing, and a separator was always a decimal point."""
    unambiguous = re.sub(r"([.,]\d{3})(?!\d)", r"\g<1>0", "".join(text.split()))
    with suppress(PreheatError):
        if parse_duration(text) == parse_duration(unambiguous):
            return text
    return unambiguous


def from_format_1(stored: dict[str, Any]) -> dict[str, Any]:
    """`pinned` was the model that was kept warm last, and `also_pinned` were those before it."""
    current = dict(stored)
    last, earlier = current.pop("pinned", None), current.pop("also_pinned", [])
    if last or earlier:
        is_list = isinstance(earlier, list)  # anything else is refused as a value of `kept`
        current["kept"] = [*earlier, last] if last and is_list else earlier
    if isinstance(current.get("idle"), str):
        current["idle"] = _idle(current["idle"])
    return current
