"""One request, from its submission to its outcome."""

import itertools
import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from launcher.chat.events import Finished, Piece
from launcher.chat.requests import Generate, Work
from launcher.common.errors import PreheatError
from launcher.common.phases import LOAD_ORDER
from launcher.residency.policy.target import Target
from launcher.residency.status import Resident
from launcher.waits.records import RequestRecord

_log = logging.getLogger(__name__)
_NOTABLE_SHARE = 0.25  # of a request's time
_ids = itertools.count(1)


@dataclass(frozen=True)
class Outcome:
    record: RequestRecord
    seconds: float  # from submission to the end
    finished: Finished | None = None
    error: PreheatError | None = None
    resident: Resident | None = None


@dataclass(eq=False)
class Job:
    """`listener` gets each `Piece` of text, then one `Outcome`, on the supervisor's thread."""

    target: Target
    work: Work | None  # None only loads the model
    client: str
    listener: Callable[[Piece | Outcome], None] = lambda _: None
    id: int = field(default_factory=lambda: next(_ids))
    submitted: float = field(default_factory=time.perf_counter)
    dispatched: float | None = None
    first_token: float | None = None
    is_first: bool = False  # since the model was loaded
    outcome: Outcome | None = None
    _done: threading.Event = field(default_factory=threading.Event)

    @property
    def is_timed(self) -> bool:
        """Says whether it runs the model, as loading it or counting tokens does not."""
        return self.work is not None and not (
            isinstance(self.work, Generate) and self.work.counting
        )

    def wait(self, timeout: float | None = None) -> Outcome:
        """Raises the request's error, if it had one."""
        deadline = None if timeout is None else time.monotonic() + timeout
        while not self._done.wait(0.2):  # in steps, or Ctrl+C would not get through on Windows
            if deadline and time.monotonic() > deadline:
                raise TimeoutError
        assert self.outcome
        if self.outcome.error:
            raise self.outcome.error
        return self.outcome

    def end(self, result: Finished | PreheatError | None, resident: Resident | None) -> Outcome:
        now = time.perf_counter()
        finished = result if isinstance(result, Finished) else None
        error = result if isinstance(result, PreheatError) else None
        if finished and (finished.embeddings or finished.scores):
            self.first_token = now
        record = self._record(finished, error, resident)
        self.outcome = Outcome(record, now - self.submitted, finished, error, resident)
        return self.outcome

    def tell(self, event: Piece | Outcome) -> None:
        try:
            self.listener(event)
        except Exception:
            _log.exception("A request's listener met an error")

    def announce(self) -> None:
        assert self.outcome
        self.tell(self.outcome)
        self._done.set()

    def _load_split(self, resident: Resident) -> tuple[dict[str, float], dict[str, float]]:
        """Splits the load's phases into those that this request waited for, and the rest."""
        left = max(0.0, resident.ready_at - self.submitted)
        waited, ahead = {}, {}
        for phase in reversed(LOAD_ORDER):
            seconds = resident.times.phases[phase]
            waited[phase] = min(left, seconds)
            ahead[phase] = seconds - waited[phase]
            left -= waited[phase]
        return waited, ahead

    def _record(
        self, finished: Finished | None, error: PreheatError | None, resident: Resident | None
    ) -> RequestRecord:
        phases: dict[str, float] = {}
        ahead: dict[str, float] = {}
        if resident:
            phases, ahead = self._load_split(resident)
        if self.first_token and self.dispatched:
            inside = finished or Finished("cancelled")
            before = max(0.0, self.dispatched - self.submitted - sum(phases.values()))
            timed = inside.queue_seconds + inside.grow_seconds + inside.restore_seconds
            phases["queue"] = before + inside.queue_seconds
            phases["grow"], phases["restore"] = inside.grow_seconds, inside.restore_seconds
            prompt = max(0.0, self.first_token - self.dispatched - timed)
            phases["prefill_disk"] = min(prompt, inside.prefill_disk_seconds)
            phases["prefill"] = prompt - phases["prefill_disk"]
        counted = finished if finished and finished.prompt_tokens else None
        first = resident if self.is_first else None
        return RequestRecord(
            at=time.time(),
            model=self.target.model.name,
            client=self.client,
            outcome=error.code if error else finished.reason if finished else "stop",
            start="first" if first else "steady",
            ttft=self.first_token - self.submitted if self.first_token else None,
            phases={phase: seconds for phase, seconds in phases.items() if seconds},
            paid_ahead={
                phase: seconds for phase, seconds in ahead.items() if seconds > 1e-6 and first
            },
            forecast=first.plan.expected if first else {},
            load_reason=resident.reason
            if resident and (first or self.submitted < resident.ready_at)
            else None,
            prompt_tokens=counted.prompt_tokens if counted else None,
            reused_tokens=counted.reused_tokens if counted else None,
            output_tokens=counted.output_tokens if counted else None,
            tokens_per_second=counted.tokens_per_second if counted else None,
            matched_tokens=counted.matched_tokens if counted and counted.output_tokens else None,
            cached_tokens=counted.cached_tokens if counted and counted.output_tokens else None,
            dropped_tokens=counted.dropped_tokens if counted else None,
            shared=bool(counted and counted.shared),
            short_of_cores=bool(counted and counted.short_of_cores >= _NOTABLE_SHARE),
        )
