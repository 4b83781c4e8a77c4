"""Writes the history and explains slow requests, on a thread that no request waits for."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from msgspec.structs import replace

from launcher.common.errors import PreheatError
from launcher.common.signal import Signal
from launcher.forecast.memory.paging import Paging
from launcher.forecast.time.speed import traffic_of
from launcher.hardware.probe import Hardware
from launcher.residency.policy.target import Target
from launcher.residency.process.job import Job, Outcome
from launcher.residency.process.supervisor import Supervisor
from launcher.residency.status import Resident
from launcher.storage.history import History
from launcher.telemetry.cpu import CpuReading, CpuRivals
from launcher.telemetry.learning import Learning
from launcher.telemetry.paging import PagingWatch
from launcher.waits.diagnosis import Evidence, diagnose, is_slow
from launcher.waits.reasons import Reason
from launcher.waits.records import RequestRecord, Transition, summarize

_log = logging.getLogger(__name__)
_USUAL_REQUESTS = 30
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
        self._rivals = CpuRivals(supervisor, hardware)
        self._at_start: CpuReading | None = None  # of the latest load
        self._thread = ThreadPoolExecutor(1, "recorder")
        self.recorded: Signal[[Job, RequestRecord]] = Signal()
        self._run = time.time()
        self.refused: Signal[[RequestRecord, PreheatError]] = Signal()
        self.transitioned: Signal[[Transition]] = Signal()
        supervisor.started.connect(self._started)
        supervisor.loaded.connect(
            lambda resident: self._later(self._loaded, resident, time.time(), self._at_start)
        )
        supervisor.unloaded.connect(
            lambda target, reason: self._later(self._unloaded, target, reason, time.time())
        )
        # The paging state is taken now: the watch does not look during a request, so it is from
        # before.
        supervisor.answered.connect(
            lambda job, outcome: self._later(
                self._answered,
                job,
                outcome,
                paging.worst(outcome.resident),
                supervisor.snapshot.of(job.target.path).own_timer,
            )
        )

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

    def _transition(self, transition: Transition) -> None:
        _log.info("%s: %s (%s)", transition.kind, transition.model, transition.reason)
        self._history.add(transition, transition.model)
        self.transitioned.emit(transition)

    def _started(self) -> None:
        """Reads the CPU at once, because the recorder's thread may get to this load much later."""
        self._at_start = self._rivals.read()

    def _loaded(self, resident: Resident, at: float, at_start: CpuReading | None) -> None:
        if resident.buffers.devices:
            self._hardware.gpus(0)  # the link is still awake, so its width can be believed
        self._paging.look_at(resident)
        self._learning.note_compiled(resident)
        threads = resident.plan.command.options.threads
        disturbed = at_start and self._rivals.took_a_core(at_start, threads)
        if time.time() - at < _GRACE_SECONDS:  # pausing for older loads would build a backlog
            time.sleep(_GRACE_SECONDS)
        self._transition(Transition(at, resident.target.model.name, "load", resident.reason))
        if not disturbed:
            self._learning.add_load(resident)

    def _unloaded(self, target: Target, reason: Reason, at: float) -> None:
        self._transition(Transition(at, target.model.name, "unload", reason))
        self._learning.learn_speeds()

    def _answered(self, job: Job, outcome: Outcome, before: Paging | None, own_timer: bool) -> None:
        record = replace(outcome.record, own_timer=own_timer, run=self._run)
        resident = outcome.resident
        if resident:
            self._paging.look_at(resident)  # it can still spill at its first request
            was_out = before is not None and before.residence == "paged-out"
            paging = before if was_out else self._paging.worst(resident)
            if was_out and record.start == "steady":
                record = replace(record, start="hidden")
            in_place = not resident.kv_in_ram and (not paging or paging.residence == "resident")
            streams = resident.plan.fit.verdict == "streams"
            if in_place and not (record.disturbed or streams):
                record = replace(
                    record, traffic=traffic_of(job.target.model.facts, resident.plan.fit.placement)
                )
            usual = summarize(self._history.latest(RequestRecord, _USUAL_REQUESTS, record.model))
            rival = self._rivals.busiest() if record.short_of_cores else None
            if is_slow(record, usual, cpu_rival=rival is not None):
                evidence = self._evidence(record, outcome, resident, paging)
                record = replace(record, cause=diagnose(replace(evidence, cpu_rival=rival)))
        self._history.add(record, record.model)
        traffic = record.traffic if record.sustained_speed else None
        if record.start == "first" or (traffic and not self._learning.speeds.knows(traffic)):
            self._learning.learn_speeds()
        self.recorded.emit(job, record)

    def _evidence(
        self, record: RequestRecord, outcome: Outcome, resident: Resident, paging: Paging | None
    ) -> Evidence:
        fit = resident.plan.fit
        in_use = {card.gpu for card in resident.cards}
        present = self._hardware.gpus_with_holders()
        gpus = tuple(gpu for gpu in present if gpu.id in in_use)
        ours = {resident.pid, *(holding.pid for holding in self._supervisor.snapshot.holdings)}
        rivals = [h for gpu in gpus for h in gpu.holders or () if h.pid not in ours]
        idle = [gpu.name for gpu in present if not gpu.unified and not in_use]
        partly = in_use and traffic_of(resident.target.model.facts, fit.placement).ram
        # What was read ahead of a prompt held nothing up, beyond the phase that says so.
        overlapped = resident.plan.command.options.streams_experts and not record.sustained_speed
        return Evidence(
            record=record,
            unused_gpu=idle[0] if idle else None,
            engine_sees_gpu=bool(fit.cards) or resident.target.tuning.device is not None,
            gpus=gpus,
            rival=max(rivals, key=lambda holder: holder.size or 0, default=None),
            paging=paging,
            in_ram_by_plan=resident.buffers.ram.weights - resident.target.model.facts.weights.input
            if partly
            else 0,
            disk_bytes=outcome.finished.disk_bytes if outcome.finished and not overlapped else None,
            kv_in_ram=resident.buffers.ram.kv if resident.kv_in_ram else 0,
        )
