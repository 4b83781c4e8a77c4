"""Divides a request's wait among its causes, so that their seconds add up to it.

Each part of a wait is its own cause: the queue, the load, growing, restoring, images and the
prompt. Only what a part took beyond its time on a quiet machine goes to something else, such as a
busy CPU or a spill, and only where a reading points there.
"""

from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from launcher.chat.events import PromptProgress
from launcher.common.units import MIB
from launcher.forecast.time.prompt_pace import LEAST_TELLING_TOKENS, PromptPace
from launcher.waits.countdown import text_seconds
from launcher.waits.records import Cause, RequestRecord

_LEAST_EXCESS_SECONDS, _LEAST_EXCESS_SHARE = 0.05, 0.05  # less is the noise of a timing
_LEAST_UNEXPLAINED_SECONDS = 1.0
_NOTABLE_DISK_BYTES = 32 * MIB
_NOTABLE_TOKENS = 64
_SLOW_REPLY_SPEED = 5.0  # tokens/s; people read faster
_SLOW_REPLY_SHARE, _SLOW_REPLY_SECONDS = 0.6, 1.0
LONG_CONTEXT_TOKENS = 4096


class Suspects(NamedTuple):
    """Holds what the readings of the cards point to. These causes have no seconds yet."""

    off_card: Cause | None = None
    thermal: Cause | None = None
    narrow_link: Cause | None = None
    link_share: float = 1.0  # the rate of that narrow link, as a share of a full one's


class Evidence(Struct, frozen=True, kw_only=True):
    record: RequestRecord
    prompt: PromptProgress = PromptProgress()
    pace: PromptPace = PromptPace()  # as it was known before this request
    ahead: Cause | None = None  # a request that ran meanwhile, with the seconds until it ended
    suspects: Suspects = Suspects()
    is_cpu_only: bool = True
    on_card_seconds: float | None = None  # of the prompt's text, were the model wholly on the card
    starved_load_seconds: float = 0.0  # for which the load was kept off the CPU
    deferred_load_seconds: float = 0.0  # the most that the load can have left to its first prompt
    disk_bytes: int | None = None  # that the worker read during the request


def _parts(found: Evidence) -> dict[str, float]:
    """Returns the measured parts of the wait, by the code of each part's own cause."""
    phases, load = found.record.phases, found.record.load_seconds
    waiting, prefill = phases.get("queue", 0.0), phases.get("prefill", 0.0)
    queue = min(waiting, found.ahead.seconds) if found.ahead else 0.0
    images = min(prefill, found.prompt.image_seconds)
    parts = {
        "queue": queue,
        "reloaded": load,
        "grew": phases.get("grow", 0.0),
        "restore": phases.get("restore", 0.0),
        "disk": phases.get("prefill_disk", 0.0),
        "images": images,
        "long-prompt": prefill - images,
    }
    # With no request ahead, it waited for room to be made for its load, or for a mere moment.
    only_queued = not (load or prefill)
    parts["reloaded" if load else "queue" if only_queued else "long-prompt"] += waiting - queue
    return parts


class _Ledger:
    """Moves seconds from one cause to another, so that their sum stays the same."""

    def __init__(self, seconds: dict[str, float]) -> None:
        self.causes = {code: Cause(code, part) for code, part in seconds.items()}
        self._least = max(_LEAST_EXCESS_SECONDS, _LEAST_EXCESS_SHARE * sum(seconds.values()))

    def seconds(self, *codes: str) -> float:
        return sum(self.causes[code].seconds for code in codes if code in self.causes)

    def blame(self, culprit: Cause, excess: float, *parts: str) -> None:
        """Takes the excess from these parts, in proportion to their sizes."""
        whole = self.seconds(*parts)
        if (excess := min(excess, whole)) < self._least:
            return
        for code in parts:
            part = self.causes[code]
            self.causes[code] = replace(part, seconds=part.seconds * (1 - excess / whole))
        self.causes[culprit.code] = replace(culprit, seconds=self.seconds(culprit.code) + excess)


def _cpu_rival(found: Evidence) -> Cause:
    """To a worker, Preheat's other workers are programs like any other."""
    ahead, record = found.ahead, found.record
    if ahead and ahead.model != record.model and ahead.seconds > record.wait / 2:
        return replace(ahead, code="shared")
    return Cause("busy-cpu")


def _quiet_seconds(found: Evidence) -> float | None:
    """Returns what the prompt's text has taken this model on a quiet machine. The pace says
    too little about a very short one."""
    prompt = found.prompt
    if found.pace.basis != "measured" or prompt.read - prompt.reused < LEAST_TELLING_TOKENS:
        return None
    return text_seconds(found.pace, prompt.reused, prompt.read, prompt.image_tokens_read)


def _blame_for_the_load(ledger: _Ledger, found: Evidence) -> None:
    ledger.blame(_cpu_rival(found), found.starved_load_seconds, "reloaded")
    if link := found.suspects.narrow_link:
        copying = found.record.phases.get("pcie", 0.0)
        ledger.blame(link, copying * (1 - found.suspects.link_share), "reloaded")


def _blame_for_the_warm_up(ledger: _Ledger, found: Evidence, quiet: float | None) -> None:
    """A prompt that waited for a load is the first to use the weights. Without a measured pace,
    that gets no more than the load can have left to it."""
    prompt, most = found.prompt, found.record.load_seconds
    if quiet is None:
        quiet = text_seconds(found.pace, prompt.reused, prompt.read, prompt.image_tokens_read)
        most = found.deferred_load_seconds
    ledger.blame(Cause("reloaded"), min(most, ledger.seconds("long-prompt") - quiet), "long-prompt")


def _blame_for_the_prompt(ledger: _Ledger, found: Evidence) -> None:
    prompt, suspects, quiet = found.prompt, found.suspects, _quiet_seconds(found)
    reading = ("images", "long-prompt")
    # The CPU time that the worker used says how long it would have taken with all its cores.
    computed = prompt.computed_seconds if found.is_cpu_only and prompt.computed_seconds else None
    if unhindered := (None if prompt.images else quiet) or computed:
        excess = min(prompt.short_seconds, ledger.seconds(*reading) - unhindered)
        ledger.blame(_cpu_rival(found), excess, *reading)
    if computed and (found.disk_bytes or 0) >= _NOTABLE_DISK_BYTES:
        waited = prompt.image_seconds + prompt.text_seconds - prompt.disk_seconds - computed
        disk = Cause("disk", size=found.disk_bytes)
        ledger.blame(disk, waited - ledger.seconds("busy-cpu", "shared"), *reading)
    if suspects.off_card and (on_card := found.on_card_seconds) is not None:
        ledger.blame(suspects.off_card, ledger.seconds("long-prompt") - on_card, "long-prompt")
    if found.record.start == "first" and found.record.load_seconds:
        _blame_for_the_warm_up(ledger, found, quiet)
    elif quiet is not None:
        excess = ledger.seconds("long-prompt") - quiet
        if suspects.thermal:
            ledger.blame(suspects.thermal, excess, "long-prompt")
        elif excess > max(quiet, _LEAST_UNEXPLAINED_SECONDS):
            ledger.blame(Cause("unexplained"), excess, "long-prompt")


def _with_reason(cause: Cause, prompt: PromptProgress, pace: PromptPace, *, dropped: bool) -> Cause:
    """Says why the cache did not hold more of the prompt, and what the fix for that saves."""

    def saving(start: int, end: int) -> float:
        if prompt.read < total:  # the client gave up, so its whole wait is unknown
            return 0.0
        return cause.seconds * (1 - pace.seconds(start, end) / pace.seconds(prompt.reused, total))

    total, new = prompt.tokens, prompt.tokens - prompt.reused
    if new < _NOTABLE_TOKENS:
        return cause
    if prompt.repeated >= max(_NOTABLE_TOKENS, new / 4):
        kept = min(total - 1, prompt.matched + prompt.repeated)
        return replace(cause, kind="dropped" if dropped else "changed", saving=saving(kept, total))
    if prompt.matched - prompt.reused >= _NOTABLE_TOKENS:
        return replace(cause, kind="no-checkpoint")
    kind = "added" if prompt.reused >= _NOTABLE_TOKENS else "new"
    text = new - prompt.image_tokens
    return replace(cause, kind=kind, saving=saving(prompt.reused, total - text // 2))


def causes_of(found: Evidence) -> tuple[Cause, ...]:
    """Returns the causes of the wait for the first token, the largest first."""
    ledger = _Ledger(_parts(found))
    _blame_for_the_load(ledger, found)
    _blame_for_the_prompt(ledger, found)
    causes, dropped = ledger.causes, bool(found.record.dropped_tokens)
    causes["long-prompt"] = _with_reason(
        causes["long-prompt"], found.prompt, found.pace, dropped=dropped
    )
    if found.ahead:
        causes["queue"] = replace(found.ahead, seconds=causes["queue"].seconds)
    real = (cause for cause in causes.values() if cause.seconds > 0)
    return tuple(sorted(real, key=lambda cause: -cause.seconds))


def is_slow_reply(record: RequestRecord, usual_speed: float | None) -> bool:
    speed = record.sustained_speed
    if speed is None:
        return False
    lags = bool(usual_speed and speed < _SLOW_REPLY_SHARE * usual_speed)
    lost = _seconds_lost(record, usual_speed)
    return (record.tokens_per_second or speed) < _SLOW_REPLY_SPEED or (
        lags and lost >= _SLOW_REPLY_SECONDS
    )


def _seconds_lost(record: RequestRecord, usual_speed: float | None) -> float:
    tokens, speed = record.output_tokens or 0, record.sustained_speed
    return max(0.0, tokens / speed - tokens / usual_speed) if speed and usual_speed else 0.0


def reply_cause_of(found: Evidence, usual_speed: float | None) -> Cause:
    """Names the likeliest cause of a slow reply, with the seconds lost against the usual speed."""
    record, suspects = found.record, found.suspects
    from_disk = (found.disk_bytes or 0) >= _NOTABLE_DISK_BYTES
    is_deep = (record.prompt_tokens or 0) >= LONG_CONTEXT_TOKENS
    candidates = (
        suspects.off_card,
        Cause("disk", size=found.disk_bytes) if from_disk else None,
        Cause("shared") if record.shared else None,
        Cause("busy-cpu") if record.short_of_cores else None,
        suspects.thermal,
        Cause("long-context") if is_deep else None,
    )
    cause = next(filter(None, candidates), Cause("unexplained"))
    return replace(cause, seconds=_seconds_lost(record, usual_speed))
