"""Gives each request its account, and writes the history on a thread that no request waits for."""

import dataclasses
import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from statistics import median

from msgspec.structs import replace

from launcher.common.errors import PreheatError
from launcher.common.signal import Signal
from launcher.forecast.memory.paging import Paging
from launcher.forecast.time.speed import ReplySample, Traffic, speed_record, traffic_of
from launcher.hardware.probe import Hardware
from launcher.hardware.programs import program_behind
from launcher.models.names import printable
from launcher.residency.policy.target import Target
from launcher.residency.process.job import Job, Outcome
from launcher.residency.process.supervisor import Supervisor
from launcher.residency.status import Resident
from launcher.storage.history import History
from launcher.telemetry.cpu import CpuRivals
from launcher.telemetry.evidence import CardReader, evidence_of
from launcher.telemetry.learning import Learning
from launcher.telemetry.paging import PagingWatch
from launcher.waits.account import (
    LONG_CONTEXT_TOKENS,
    Evidence,
    causes_of,
    is_slow_reply,
    reply_cause_of,
)
from launcher.waits.reasons import Reason
from launcher.waits.records import Cause, RequestRecord, Transition

_log = logging.getLogger(__name__)
_USUAL_REQUESTS, _RECORD_REQUESTS = 30, 200
_JUDGED_TOKENS = 32  # a shorter reply is timed too roughly to be held against a record
_WORTH_READING_SECONDS = 1.0  # of a wait, for the cards to be read
_GRACE_SECONDS = 0.25  # a load is followed by a request, which should have the CPU to itself


class Recorder:
    def __init__(
        self,
        supervisor: Supervisor,
        history: History,
        learning: Learning,
        hardware: Hardware,
        paging: PagingWatch,
    ) -> None:
        self._supervisor = supervisor
        self._history = history
        self._learning = learning
        self._hardware = hardware
        self._paging = paging
        self._rivals = CpuRivals(supervisor)
        self._cards = CardReader(supervisor, hardware)
        self._accounts = ThreadPoolExecutor(1, "accounts")  # apart, so that no disk holds it up
        self._thread = ThreadPoolExecutor(1, "recorder")
        self.recorded: Signal[[Job, RequestRecord]] = Signal()
        self._run = time.time()
        self.refused: Signal[[RequestRecord, PreheatError]] = Signal()
        self.transitioned: Signal[[Transition]] = Signal()
        supervisor.loaded.connect(lambda resident: self._later(self._loaded, resident, time.time()))
        supervisor.unloaded.connect(
            lambda target, reason: self._later(self._unloaded, target, reason, time.time())
        )
        supervisor.rewarmed.connect(
            lambda target, reason: self._later(
                self._transition, Transition(time.time(), target.model.name, "warm", reason)
            )
        )
        supervisor.answered.connect(self._answered)

    def _later(self, action: Callable[..., None], *arguments: object) -> None:
        def guarded() -> None:
            try:
                action(*arguments)
            except Exception:
                _log.exception("A measurement could not be recorded")

        self._thread.submit(guarded)

    def note_refusal(self, model: str, client: str, error: PreheatError) -> None:
        """Records a request that never reached a model. Its message may quote it, so is not
        stored."""
        record = RequestRecord(at=time.time(), model=model, client=client, outcome=error.code)

        def store() -> None:
            self._history.add(record, model)
            self.refused.emit(record, error)

        with suppress(RuntimeError):  # closed
            self._later(store)

    def flush(self) -> None:
        with suppress(RuntimeError):  # closed
            self._thread.submit(lambda: None).result()

    def close(self) -> None:
        self._thread.shutdown()
        self._accounts.shutdown()

    def _transition(self, transition: Transition) -> None:
        _log.info("%s: %s (%s)", transition.kind, transition.model, transition.reason)
        self._history.add(transition, transition.model)
        self.transitioned.emit(transition)

    def _loaded(self, resident: Resident, at: float) -> None:
        if resident.buffers.devices:
            self._hardware.gpus(0)  # the link is still awake, so its width can be believed
        self._paging.look_at(resident)
        self._learning.note_compiled(resident)
        if time.time() - at < _GRACE_SECONDS:  # pausing for older loads would build a backlog
            time.sleep(_GRACE_SECONDS)
        self._transition(Transition(at, resident.target.model.name, "load", resident.reason))
        self._learning.add_load(resident)

    def _unloaded(self, target: Target, reason: Reason, at: float) -> None:
        self._transition(Transition(at, target.model.name, "unload", reason))
        self._learning.learn_speeds()

    def _answered(self, job: Job, outcome: Outcome) -> None:
        """The paging state is taken at once. The watch does not look during a request, so it is
        from before."""
        before = self._paging.worst(outcome.resident)
        own_timer = self._supervisor.snapshot.of(job.target.path).own_timer
        record = replace(outcome.record, own_timer=own_timer, run=self._run)
        if before and before.residence == "paged-out" and record.start == "steady":
            record = replace(record, start="hidden")
        outcome = dataclasses.replace(outcome, record=record)
        job.account = self._accounts.submit(self._account, job, outcome, before)
        self._later(self._store, job, outcome, before)

    def _paging_during(self, resident: Resident, before: Paging | None) -> Paging | None:
        self._paging.look_at(resident, has_just_run=True)  # it can still spill at its first request
        was_out = before is not None and before.residence == "paged-out"
        return before if was_out else self._paging.worst(resident)

    def _account(self, job: Job, outcome: Outcome, before: Paging | None) -> RequestRecord:
        """Adds the causes of the wait, and after a load the program that asked. The end of a reply
        waits for this."""
        record, resident = outcome.record, outcome.resident
        if resident and (record.wait >= _WORTH_READING_SECONDS or record.start == "hidden"):
            found = evidence_of(job, outcome, self._paging_during(resident, before))
            found = self._cards.with_readings(found, resident)
        else:
            found = evidence_of(job, outcome, before)
        # The client still waits for the end of its reply, so its connection is still open.
        if job.ports and record.load_reason and (program := program_behind(*job.ports)):
            record = replace(
                record, program=printable(program.name), program_started=program.started
            )
        return replace(record, causes=causes_of(found))

    def _store(self, job: Job, outcome: Outcome, before: Paging | None) -> None:
        assert job.account
        record, resident = job.account.result(), outcome.resident
        if resident:
            traffic = traffic_of(job.target.model.facts, resident.plan.fit.placement)
            streams = resident.plan.fit.verdict == "streams"
            is_telling = not (resident.kv_in_ram or record.disturbed or streams)
            if is_telling and not (before and before.residence == "paged-out"):
                self._judge_speed(resident, record, traffic)
            paging = self._paging_during(resident, before)
            if is_telling and (not paging or paging.residence == "resident"):
                record = replace(record, traffic=traffic)
            found = evidence_of(job, outcome, paging)
            usual = self._usual_speed(found, resident)
            if is_slow_reply(record, usual):
                found = self._cards.with_readings(found, resident)
                record = replace(record, reply_cause=reply_cause_of(found, usual))
        record = self._with_rival_named(record)
        self._learning.add_request(record)
        self.recorded.emit(job, record)

    def _judge_speed(self, resident: Resident, record: RequestRecord, traffic: Traffic) -> None:
        """Holds a reply against the model's record on these cards. A battery slows a card too."""

        def speed_of(one: RequestRecord) -> float | None:
            return one.sustained_speed if (one.output_tokens or 0) >= _JUDGED_TOKENS else None

        can_page = any(map(resident.plan.machine.pages, resident.cards))
        if not (can_page and (speed := speed_of(record))) or self._hardware.on_battery():
            return
        earlier = [
            ReplySample(traffic, speed_of(one), depth=one.depth)
            for one in self._history.latest(RequestRecord, _RECORD_REQUESTS, record.model)
            if one.traffic == traffic
        ]
        if best := speed_record(earlier, record.depth):
            self._paging.judge_speed(resident, speed / best)

    def _usual_speed(self, found: Evidence, resident: Resident) -> float | None:
        """Returns the tokens/s of this model when nothing hinders it."""
        if not found.record.sustained_speed:
            return None
        if found.suspects.off_card and (on_card := resident.plan.pace_on_card):
            return on_card.generation(found.record.prompt_tokens or 0).expected
        speeds = [
            speed
            for one in self._history.latest(RequestRecord, _USUAL_REQUESTS, found.record.model)
            if (speed := one.sustained_speed)
            and one.traffic
            and (one.prompt_tokens or 0) < LONG_CONTEXT_TOKENS
        ]
        return median(speeds) if speeds else None

    def _with_rival_named(self, record: RequestRecord) -> RequestRecord:
        def named(cause: Cause) -> Cause:
            if cause.code != "busy-cpu" or not record.is_slow:
                return cause
            return replace(cause, subject=self._rivals.busiest() or "")

        reply_cause = named(record.reply_cause) if record.reply_cause else None
        return replace(record, causes=tuple(map(named, record.causes)), reply_cause=reply_cause)
