"""Where the waiting of many requests went, and how much of it was avoided."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from launcher.common.phases import LOAD_PHASES, PHASE_MEANINGS
from launcher.common.units import about_text, counted, seconds_text
from launcher.waits.records import RequestRecord

SOURCES = {  # its label, how a sentence names it, and what counts
    "loading": ("Loading", "for models to load", "Loading a model, and growing its context"),
    "prefill": ("Prompts", "for prompts to be read", "Reading prompts, and restoring saved ones"),
    "images": ("Images", "for images to be read", PHASE_MEANINGS["images"]),
    "queue": ("Queue", "behind other requests", "Waiting for other requests, or sharing with them"),
    "busy": ("Busy CPU", "on a busy CPU", PHASE_MEANINGS["busy"]),
    "off_card": ("Off the card", "on memory that was off the card", PHASE_MEANINGS["off_card"]),
}
# The charts draw a load by its phases, and every other cause as one of these series.
SERIES = (
    "queue",
    *LOAD_PHASES,
    "grow",
    "restore",
    "prefill_disk",
    "images",
    "prefill",
    "busy",
    "off_card",
)
_OFF_CARD = ("gpu-unused", "other-program", "paged-out", "spilled", "thermal", "narrow-link")
_SERIES_OF_CAUSE = {
    "queue": "queue",
    "shared": "queue",
    "grew": "grow",
    "restore": "restore",
    "disk": "prefill_disk",
    "images": "images",
    "busy-cpu": "busy",
    **dict.fromkeys(_OFF_CARD, "off_card"),
}
_SOURCE_OF_SERIES = {
    **dict.fromkeys((*LOAD_PHASES, "grow"), "loading"),
    "restore": "prefill",
    "prefill_disk": "off_card",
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


def series_of(record: RequestRecord) -> dict[str, float]:
    """Returns a request's causes as the charts draw them. The totals add up the same figures."""
    series = dict.fromkeys(SERIES, 0.0)
    for cause in record.causes:
        if cause.code == "reloaded":
            for phase in LOAD_PHASES:
                series[phase] += cause.seconds * record.phases.get(phase, 0.0) / record.load_seconds
        else:
            series[_SERIES_OF_CAUSE.get(cause.code, "prefill")] += cause.seconds
    return series


def usual_loads(records: Sequence[RequestRecord]) -> dict[str, float]:
    """Returns the median of each model's measured loads."""
    loads = defaultdict(list)
    for record in records:
        if record.start == "first":
            loads[record.model].append(record.whole_load_seconds)
    return {model: median(seconds) for model, seconds in loads.items()}


def _seconds_per_token(records: Sequence[RequestRecord]) -> dict[str, float]:
    tokens: Counter[str] = Counter()
    seconds: dict[str, float] = defaultdict(float)
    for record in records:
        read = (record.prompt_tokens or 0) - (record.reused_tokens or 0)
        enough = _TELLING_TOKENS if record.start == "steady" else _TELLING_AT_FIRST
        if read >= enough and record.ttft is not None and not (record.disturbed or record.images):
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
        for name, seconds in series_of(record).items():
            by_source[_SOURCE_OF_SERIES.get(name, name)] += seconds
        if record.was_loaded_ahead:
            loading.append(sum(record.paid_ahead.values()))
        elif record.ttft is not None and record.start == "steady" and not record.load_seconds:
            loading.append(loads.get(record.model))
        if record.reused_tokens and record.ttft is not None:
            reading.append(pace and max(0, record.reused_tokens * pace - phases.get("restore", 0)))
    return Waits(len(records), by_source, _total(loading), _total(reading))
