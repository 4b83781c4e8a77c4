"""What was measured about each request, and first requests against the steady state."""

import math
from collections.abc import Sequence
from statistics import median
from typing import Literal

from msgspec import Struct

from launcher.common.phases import LOAD_PHASES, REQUEST_PHASES
from launcher.common.units import seconds_text
from launcher.forecast.time.speed import Traffic
from launcher.waits.reasons import Reason, Why

Start = Literal["first", "hidden", "steady"]  # hidden: loaded, but paged out
_ENOUGH_TOKENS = 8
_ENOUGH_PROMPT, _SHALLOW = 256, 2048


class Cause(Struct, frozen=True):
    code: str
    sentence: str
    fix: str  # advice in words; what helps against a load depends on the history around it
    also: tuple["Cause", ...] = ()  # the other large ones


class Transition(Struct, frozen=True):
    at: float
    model: str
    kind: Literal["load", "unload"]
    reason: Reason


class RequestRecord(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """Holds no text of a prompt or a reply."""

    at: float  # seconds since the epoch
    model: str
    client: str
    outcome: str  # stop, length, cancelled, or the code of an error
    start: Start = "steady"
    ttft: float | None = None
    phases: dict[str, float] = {}  # they add up to `ttft`
    paid_ahead: dict[str, float] = {}  # of a first request: the part of the load before it came
    forecast: dict[str, float] = {}  # of that load
    load_reason: Reason | None = None
    prompt_tokens: int | None = None
    reused_tokens: int | None = None
    output_tokens: int | None = None
    tokens_per_second: float | None = None
    traffic: Traffic | None = None
    cause: Cause | None = None
    matched_tokens: int | None = None  # that it shares with the cached prompt that is most like it
    cached_tokens: int | None = None  # the length of that prompt
    dropped_tokens: int | None = None  # of the oldest turns, to fit the context
    shared: bool = False  # other requests ran on the model at the same time
    short_of_cores: bool = False  # other programs had some of them
    own_timer: bool = False  # Keep warm or a keep_alive stood in for the idle time
    run: float | None = None  # when the Preheat that answered it had started

    @property
    def causes(self) -> tuple[Cause, ...]:
        return (self.cause, *self.cause.also) if self.cause else ()

    @property
    def wait(self) -> float:
        """A request can wait for a load, and then be refused."""
        return sum(self.phases.values()) if self.ttft is None else self.ttft

    @property
    def began(self) -> float:
        writing = (self.output_tokens or 0) / (self.tokens_per_second or math.inf)
        return self.at - self.wait - writing

    @property
    def was_loaded_ahead(self) -> bool:
        """Says whether the load came first and no other request had waited for it."""
        for_a_request = self.load_reason is not None and self.load_reason.code == Why.REQUEST
        return bool(self.paid_ahead) and not for_a_request

    @property
    def disturbed(self) -> bool:
        """Says whether other work ran, so that its speed says little about model or machine."""
        return self.shared or self.short_of_cores

    @property
    def load_seconds(self) -> float:
        return sum(self.phases.get(phase, 0.0) for phase in LOAD_PHASES)

    @property
    def sustained_speed(self) -> float | None:
        """Returns tokens/s, if the reply was long enough for that to mean something."""
        return self.tokens_per_second if (self.output_tokens or 0) >= _ENOUGH_TOKENS else None

    @property
    def prompt_speed(self) -> float | None:
        """Returns tokens/s, if the prompt was long enough. Behind a long conversation it would say
        more about attention."""
        tokens, seconds = self.prompt_tokens or 0, self.phases.get("prefill")
        new = tokens - (self.reused_tokens or 0)
        telling = new >= _ENOUGH_PROMPT and tokens <= _SHALLOW and self.start == "steady"
        return new / seconds if telling and seconds else None

    @property
    def unaided_phases(self) -> dict[str, float]:
        """The wait, had nothing loaded the model ahead of the request."""
        return {p: self.phases.get(p, 0.0) + self.paid_ahead.get(p, 0.0) for p in REQUEST_PHASES}


class Summary(Struct, frozen=True):
    first: RequestRecord | None  # the latest
    steady_count: int
    steady_median: float | None
    steady_p95: float | None
    tokens_per_second: float | None

    @property
    def sentence(self) -> str:
        steady = self.steady_median
        if self.first is None:
            if steady is None:
                return "No requests yet."
            return f"Requests get their first token in {seconds_text(steady)}."
        unaided = sum(self.first.unaided_phases.values())
        ahead = sum(self.first.paid_ahead.values())
        verb = "costs" if ahead else "waited"
        words = f"The first request {verb} {seconds_text(unaided)}"
        if steady:
            ratio = unaided / steady
            compared = (
                f"{ratio:.{0 if ratio > 9.95 else 1}f} times" if ratio >= 1.15 else "no more than"
            )
            words += f", {compared} the steady {seconds_text(steady)}"
        if self.first.was_loaded_ahead:
            words += f". Loading ahead cut your wait to {seconds_text(self.first.ttft)}"
        return words + ("." if steady else ". Send another to see the steady state.")


def summarize(records: Sequence[RequestRecord]) -> Summary:
    """Summarizes one model's requests, which come oldest first."""
    answered = [record for record in records if record.ttft is not None]
    steady = sorted(
        r.ttft for r in answered if r.ttft and r.start == "steady" and not r.load_seconds
    )
    speeds = [record.tokens_per_second for record in answered if record.tokens_per_second]
    speeds = [
        r.tokens_per_second for r in answered if r.tokens_per_second and not r.disturbed
    ] or speeds
    return Summary(
        first=next((record for record in reversed(answered) if record.start == "first"), None),
        steady_count=len(steady),
        steady_median=median(steady) if steady else None,
        steady_p95=steady[math.ceil(0.95 * len(steady)) - 1] if steady else None,
        tokens_per_second=median(speeds) if speeds else None,
    )
