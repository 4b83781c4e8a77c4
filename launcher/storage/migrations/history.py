"""Brings a history of schema 1 up to date.

That schema had reasons and causes in words, and other keys for loads. A key is a hash, so the
migration can only mark it. It is replaced when that model is next forecast or loaded with those
options.
"""

import json
import re
import sqlite3
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec

from launcher.common.cache import digest
from launcher.common.errors import PreheatError
from launcher.common.parsing import parse_duration
from launcher.models.layout import EngineOptions
from launcher.models.model import Model
from launcher.waits.reasons import Reason, Why
from launcher.waits.records import Cause

EARLIER_KEY = "schema-1:"
# The sentences that made a difference to anything. The others are kept as they are.
_SENTENCES = {
    r"a request came from (?P<subject>.*)": Why.REQUEST,
    r"it was idle for (?P<duration>.*)": Why.IDLE,
    r"a client's keep_alive of (?P<duration>.*) ran out": Why.KEEP_ALIVE,
    r"a client unloaded it": Why.CLIENT_UNLOADED,
    r"(?P<subject>.*), which is kept warm, took its place": Why.KEPT_RETURNED,
    r"(?P<subject>.*) took its place": Why.REPLACED,
    r"another model was asked for": Why.ABANDONED,
    r"(?P<subject>.*) needed its room for a longer context": Why.NEIGHBOUR_GREW,
}
_WORDS = ("sentence", "fix")
_CAUSE_OF_PHASE = {  # the other phases are those of a load
    "queue": "queue",
    "grow": "grew",
    "restore": "restore",
    "prefill_disk": "disk",
    "prefill": "long-prompt",
}


def reason_from(words: str) -> Reason:
    sentence, _, earlier = words.partition("; it was unloaded because ")
    unloaded_for = reason_from(earlier) if earlier else None
    for pattern, why in _SENTENCES.items():
        if match := re.fullmatch(pattern, sentence):
            found = match.groupdict()
            with suppress(PreheatError):
                seconds = parse_duration(found["duration"]) if "duration" in found else None
                return Reason(why, found.get("subject", ""), seconds, unloaded_for=unloaded_for)
    return Reason(Why.OTHER, sentence, unloaded_for=unloaded_for)


def _with_codes(row: dict[str, Any]) -> dict[str, Any]:
    """Divides a request's wait by its phases. The explanation that it had is kept in its words."""
    if first := row.pop("cause", None):
        said = (cause[key] for cause in (first, *first.get("also", ())) for key in _WORDS)
        row["earlier_words"] = " ".join(filter(None, said))
    seconds: dict[str, float] = defaultdict(float)
    for phase, part in row.get("phases", {}).items():
        seconds[_CAUSE_OF_PHASE.get(phase, "reloaded")] += part
    ranked = sorted(seconds.items(), key=lambda item: -item[1])
    row["causes"] = [Cause(code, part) for code, part in ranked if part]
    if row.get("load_reason"):
        row["load_reason"] = reason_from(row["load_reason"])
    return row


def from_schema_1(connection: sqlite3.Connection) -> None:
    """A row that is damaged is left as it is."""
    conversions: dict[str, Callable[[dict[str, Any]], dict[str, Any]]] = {
        "transitions": lambda row: row | {"reason": reason_from(row["reason"])},
        "requests": _with_codes,
        "loads": lambda row: row | {"key": EARLIER_KEY + row["key"]},
    }
    for table, convert in conversions.items():
        for id, data in connection.execute(f"SELECT id, data FROM {table}").fetchall():
            with suppress(ValueError, TypeError, KeyError, AttributeError):
                text = msgspec.json.encode(convert(json.loads(data))).decode()
                connection.execute(f"UPDATE {table} SET data = ? WHERE id = ?", (text, id))


def earlier_load_key(model: Model, options: EngineOptions) -> str:
    """Returns the marked key of schema 1: a hash of the options as Python printed them then."""
    placement = msgspec.structs.asdict(options.placement)
    printed = (
        "EngineOptions(files=(), context={context!r}, kv_type={kv_type!r}, placement=Placement("
        "devices={devices!r}, layers={layers!r}, expert_layers_in_ram={expert_layers_in_ram!r}, "
        "expert_cache_bytes={expert_cache_bytes!r}), threads={threads!r}, mmap={mmap!r}, "
        "mlock={mlock!r}, repack={repack!r}, embeddings={embeddings!r}, rpc_hosts={rpc_hosts!r})"
    ).format(**msgspec.structs.asdict(options), **placement)
    companions = options.files_to_read[len(options.files) :]
    return EARLIER_KEY + digest(model.identity, _Printed(printed), *companions)


class _Printed(str):
    """This text prints without quotes."""

    __repr__ = str.__str__
