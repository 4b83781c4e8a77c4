"""What each running request is doing at this moment, and how long it still has to wait."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial

from launcher.chat.requests import Generate
from launcher.models.tuning import DEFAULT_SLOTS
from launcher.residency.process.job import Job
from launcher.residency.status import RunningRequest, Snapshot, Status
from launcher.waits import countdown

_TELLING_TOKENS = 4  # of a reply, before it goes by its own speed
_LEAST_SHARE_LEFT = 0.1  # of what was left at the last report, however long ago that was


def _total(parts: Iterable[float | None]) -> float | None:
    """Adds the parts up. The sum is unknown if any of them is."""
    parts = list(parts)
    return None if None in parts else sum(filter(None, parts))


@dataclass(frozen=True)
class Countdowns:
    jobs: Sequence[Job]  # the oldest first
    snapshot: Snapshot
    now: float  # on `time.perf_counter`
    _ends: dict[int, float | None] = field(default_factory=dict)  # by job, as they are worked out

    def all(self) -> list[RunningRequest]:
        return [
            self._describe(job) for job in self.jobs if job.is_timed and not job.target.is_trial
        ]

    def queue_seconds(self, job: Job) -> float | None:
        """Returns the time until the requests that are in this one's way have made room."""
        status = self._status(job)
        earlier = [other for other in self.jobs if other.id < job.id and other.is_timed]
        if status.waits_for:
            leaving = (one for one in earlier if one.target.model.name in status.waits_for)
            ends = [self._seconds_to_its_end(one) for one in leaving]
            return None if None in ends else max(filter(None, ends), default=0.0)
        own = [other for other in earlier if other.target.path == job.target.path]
        slots = job.target.tuning.slots or DEFAULT_SLOTS
        if len(own) < slots and not job.clock.dispatched:
            return 0.0
        running = [self._seconds_to_its_end(one) for one in own if one.clock.dispatched]
        waiting = _total(self._seconds_to_its_end(one) for one in own if not one.clock.dispatched)
        if waiting is None or None in running:
            return None
        return min(filter(None, running), default=0.0) + waiting / slots

    def _status(self, job: Job) -> Status:
        return self.snapshot.of(job.target.path)

    def _prompt_seconds_left(self, job: Job) -> float | None:
        prompt = job.clock.prompt or job.rough_prompt
        left = countdown.seconds_left(prompt, self._status(job).prompt_pace) if prompt else None
        if left is None or job.clock.phase in (None, "queue"):
            return left
        passed = self.now - job.clock.reported
        if job.clock.phase == "grow":
            return left + max(0.0, job.clock.expected_growth - passed)
        return max(left - passed, left * _LEAST_SHARE_LEFT)

    def _seconds_to_its_end(self, job: Job) -> float | None:
        if job.id not in self._ends:
            self._ends[job.id] = self._work_left(job)
        return self._ends[job.id]

    def _work_left(self, job: Job) -> float | None:
        """Returns the work that is left of a request, with its reply."""
        first_token, written = job.clock.first_token, job.output_tokens
        reading = 0.0 if first_token else self._prompt_seconds_left(job)
        if not isinstance(job.work, Generate):
            return reading
        per_token = self._status(job).prompt_pace.one_token
        if first_token and written >= _TELLING_TOKENS:
            per_token = (self.now - first_token) / written
        writing = per_token * countdown.reply_tokens_left(written, job.work.max_tokens)
        return _total([reading, writing if per_token else None])

    def _describe(self, job: Job) -> RunningRequest:
        clock, status, prompt = job.clock, self._status(job), job.clock.prompt
        described = partial(
            RunningRequest,
            id=job.id,
            model=job.target.model.name,
            path=job.target.path,
            client=job.client,
            waited_seconds=clock.waited(self.now),
        )
        if clock.first_token:
            return described(phase="decode")
        reading = self._prompt_seconds_left(job)
        if not clock.dispatched and status.progress and not status.waits_for:
            load = status.progress
            left = _total([load.seconds_left(self.now), self.queue_seconds(job), reading])
            return described(
                phase=load.phase, progress=load.share_done(self.now), seconds_left=left
            )
        if not clock.dispatched or clock.phase == "queue":
            return described(phase="queue", seconds_left=_total([self.queue_seconds(job), reading]))
        if prompt is None:
            has_images = isinstance(job.work, Generate) and job.work.images
            phase = "images" if has_images else "prefill"
            return described(phase=phase, progress=0.0, seconds_left=reading)
        new = prompt.tokens - prompt.reused
        return described(
            phase=prompt.phase,
            progress=max(0, prompt.read - prompt.reused) / max(1, new),
            seconds_left=reading,
        )
