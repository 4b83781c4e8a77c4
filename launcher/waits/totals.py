"""Where the waiting of many requests went, and how much of it was avoided."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from launcher.common.phases import LOAD_PHASES
from launcher.common.units import about_text, counted, seconds_text
from launcher.waits.records import RequestRecord

SOURCES = {  # its label, how a sentence names it, and what counts
    "loading": ("Loading", "for models to load", "Loading a model, and growing its context"),
    "prefill": ("Prompts", "for prompts to be read", "Reading prompts, and restoring saved ones"),
    "queue": ("Queue", "behind other requests", "Waiting for other requests and other loads"),
    "busy": ("Busy CPU", "on a busy CPU", "Reading prompts while another program had the CPU"),
    "off_card": (
        "Off the card",
        "on memory that was off the card",
        "Reading prompts while the model was spilled, paged out or on disk",
    ),
}
_BY_CAUSE = {
    **dict.fromkeys(("gpu-unused", "other-program", "paged-out", "spilled"), "off_card"),
    "busy-cpu": "busy",
}
_TELLING_TOKENS = 16  # a shorter prompt's time is mostly overhead
_TELLING_AT_FIRST = 256  # a load that a request waits for leaves it the warm-up


class Waits(NamedTuple):
    requests: int
    by_source: dict[str, float]
    avoided_loading: float | None  # None if no load of those models was measured
    avoided_reading: float | None

    @property
    def sentence(self) -> str:
        total = sum(self.by_source.values())
        words = f"{counted(self.requests, 'request')} waited {seconds_text(total)} in all"
        if not total:
            return f"{counted(self.requests, 'request')}, and no wait."
        source = max(self.by_source, key=self.by_source.__getitem__)
        return f"{words}, {self.by_source[source] / total:.0%} of it {SOURCES[source][1]}."

    @property
    def avoided_sentence(self) -> str:
        avoided = {"warm models": self.avoided_loading, "saved prompts": self.avoided_reading}
        return " ".join(
            f"What {what} avoided is unknown."
            if seconds is None
            else f"{what.capitalize()} avoided about {about_text(seconds)}."
            for what, seconds in avoided.items()
            if seconds != 0
        )


def usual_loads(records: Sequence[RequestRecord]) -> dict[str, float]:
    """Returns the median of each model's measured loads."""
    loads = defaultdict(list)
    for record in records:
        if record.start == "first":
            loads[record.model].append(sum(record.unaided_phases[p] for p in LOAD_PHASES))
    return {model: median(seconds) for model, seconds in loads.items()}


def _seconds_per_token(records: Sequence[RequestRecord]) -> dict[str, float]:
    tokens: Counter[str] = Counter()
    seconds: dict[str, float] = defaultdict(float)
    for record in records:
        read = (record.prompt_tokens or 0) - (record.reused_tokens or 0)
        enough = _TELLING_TOKENS if record.start == "steady" else _TELLING_AT_FIRST
        if read >= enough and not record.disturbed:
            tokens[record.model] += read
            seconds[record.model] += record.phases.get("prefill", 0.0)
    return {model: seconds[model] / count for model, count in tokens.items()}


def _total(parts: Sequence[float | None]) -> float | None:
    known = [part for part in parts if part is not None]
    return sum(known) if known or not parts else None


def waits_of(records: Sequence[RequestRecord], around: Sequence[RequestRecord]) -> Waits:
    """What was avoided is priced from the loads and prompts `around` them: a whole load for each
    request that found its model warm, and the model's own pace for each token that was reused."""
    by_source = dict.fromkeys(SOURCES, 0.0)
    loads, paces = usual_loads(around), _seconds_per_token(around)
    loading: list[float | None] = []
    reading: list[float | None] = []
    for record in records:
        phases, pace = record.phases, paces.get(record.model)
        slowed = (_BY_CAUSE[cause.code] for cause in record.causes if cause.code in _BY_CAUSE)
        by_source["loading"] += record.load_seconds + phases.get("grow", 0.0)
        by_source["queue"] += phases.get("queue", 0.0)
        by_source["off_card"] += phases.get("prefill_disk", 0.0)
        by_source["prefill"] += phases.get("restore", 0.0)
        by_source[next(slowed, "prefill")] += phases.get("prefill", 0.0)
        if record.was_loaded_ahead:
            loading.append(sum(record.paid_ahead.values()))
        elif record.ttft is not None and record.start == "steady" and not record.load_seconds:
            loading.append(loads.get(record.model))
        if record.reused_tokens:
            reading.append(pace and max(0, record.reused_tokens * pace - phases.get("restore", 0)))
    return Waits(len(records), by_source, _total(loading), _total(reading))
