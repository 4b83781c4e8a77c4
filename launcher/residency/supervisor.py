"""The one owner of the lifecycle: a thread that feeds it events and carries out its effects."""

import logging
import math
import queue
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import msgspec

from launcher.common.errors import PreheatError, own_fault
from launcher.common.signal import Signal
from launcher.residency import lifecycle
from launcher.residency import state as s
from launcher.residency.job import Job, Outcome
from launcher.residency.process import WorkerProcess
from launcher.residency.standby import Standby
from launcher.residency.status import LoadPlan, LoadProgress, Resident, Status
from launcher.worker import messages as m

_log = logging.getLogger(__name__)
_WATCH_SECONDS = 5.0  # the longest sleep while there is a worker
_SUSPEND_SECONDS = 10.0  # overslept by this much, the machine was probably suspended

Planner = Callable[[s.Target, bool | None, bool], LoadPlan]  # target, warm-up, from standby


@dataclass
class _Load:
    """The present generation's worker."""

    start: s.Start
    reason: str
    started: float
    from_standby: bool = False
    worker: WorkerProcess | None = None
    plan: LoadPlan | None = None
    progress: LoadProgress | None = None
    resident: Resident | None = None
    served: bool = False
    effort: float | None = None


class Supervisor:
    """Any thread may call the public methods. Signals come from the supervisor's own."""

    def __init__(self, planner: Planner, wall_clock: Callable[[], float] = time.time) -> None:
        self.status = Status()
        self.changed: Signal[[Status]] = Signal()
        self.loaded: Signal[[Resident]] = Signal()
        self.unloaded: Signal[[s.Target, str]] = Signal()
        self.answered: Signal[[Job, Outcome]] = Signal()
        self._planner = planner
        self._wall_clock = wall_clock
        self._state = s.State()
        self._jobs: dict[int, Job] = {}
        self._ended: list[Job] = []
        self._load: _Load | None = None
        self._unload_reasons: dict[str, str] = {}
        self._standby = Standby(self._hear)
        self._gate = threading.Lock()
        self._open = True
        self._tasks: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="supervisor", daemon=True)
        self._thread.start()

    def post(self, event: s.Event) -> None:
        self._tasks.put(partial(self._apply, event))

    def submit(
        self, job: Job, reason: str, keep_alive: float | None = None, warm_up: bool | None = None
    ) -> None:
        def accept() -> None:
            self._jobs[job.id] = job
            self._apply(
                s.Submit(s.Ticket(job.id, job.target, reason, bool(job.work), keep_alive, warm_up))
            )

        with self._gate:
            if self._open:
                self._tasks.put(accept)
                return
        job.end(PreheatError("Preheat is quitting.", "cancelled"), None)
        job.announce()

    def configure(self, engine: Path | None, *, standby: bool) -> None:
        self._tasks.put(partial(self._standby.configure, engine, standby))

    @property
    def standby_pid(self) -> int | None:
        """None until it is ready to load."""
        return self._standby.pid

    def settle(self) -> None:
        """Waits until `status` reflects everything posted so far."""
        done = threading.Event()
        self._tasks.put(done.set)
        while not done.wait(0.2) and self._thread.is_alive():
            pass

    def close(self) -> None:
        """Waits until the conversation is saved and every worker has ended."""
        with self._gate:
            self._open = False
            self.post(s.Unload("Preheat quit", close=True))
        self._thread.join()

    def _run(self) -> None:
        while not (self._state.closed and self._state.stage == "cold"):
            wait, before = self._patience(), self._wall_clock()
            try:
                task = self._tasks.get(timeout=wait)
            except queue.Empty:
                task = self._tick
            try:
                if wait is not None and self._wall_clock() - before > wait + _SUSPEND_SECONDS:
                    self._apply(s.Resumed())
                task()
                self._standby.keep(self._state, time.monotonic())
                self._publish()
            except Exception:  # a listener's fault must not leave every later request hanging
                _log.exception("The supervisor met an error")
        self._standby.dismiss()

    def _patience(self) -> float | None:
        now = time.monotonic()
        until = lifecycle.next_tick(self._state)
        if self._state.stage != "cold":
            until = min(until, now + _WATCH_SECONDS)
        until = min(until, self._standby.due_at(self._state))
        return None if math.isinf(until) else max(0.0, until - now)

    def _tick(self) -> None:
        load = self._load
        if load and load.worker and (self._state.stage == "loading" or self._state.active):
            effort, load.effort = load.effort, load.worker.effort()
            if effort != load.effort:
                self._apply(s.FromWorker(load.start.generation))
        self._apply(s.Tick())

    def _apply(self, event: s.Event) -> None:
        self._state, effects = lifecycle.step(self._state, event, time.monotonic())
        for effect in effects:
            self._perform(effect)

    def _perform(self, effect: s.Effect) -> None:
        load = self._load
        match effect:
            case s.Start():
                self._start(effect)
            case s.Resolve(id, error):
                self._end(id, error)
            case s.Unloaded(target, reason):
                self._unload_reasons[target.model.path] = reason
                self.unloaded.emit(target, reason)
            case s.Stop() if load and not load.worker:
                self.post(s.Exited(load.start.generation, PreheatError("It never started.")))
            case _ if load and load.worker:
                self._tell(load, load.worker, effect)

    def _tell(self, load: _Load, worker: WorkerProcess, effect: s.Effect) -> None:
        match effect:
            case s.Stop(save=True):
                worker.send(m.Quit())
            case s.Stop():
                worker.kill()
            case s.Interrupt():
                worker.send(m.Abort())
            case s.Check():
                worker.send(m.Ping(touch=True))
            case s.Run(id):
                job = self._jobs[id]
                job.dispatched, job.is_first = time.perf_counter(), not load.served
                assert job.work
                try:
                    worker.send(job.work)
                except PreheatError as error:
                    self._hear(worker, m.Failed(error.code, error.message))

    def _start(self, start: s.Start) -> None:
        earlier = self._unload_reasons.get(start.target.model.path)
        reason = f"{start.reason}; it was unloaded because {earlier}" if earlier else start.reason
        load = self._load = _Load(start, reason, time.perf_counter(), progress=LoadProgress())
        try:
            load.worker = self._standby.take()
        except PreheatError as error:
            self.post(s.Broke(start.generation, error))
            return
        load.from_standby = load.worker.engine_imported
        threading.Thread(target=self._plan, args=(load,), name="load-plan", daemon=True).start()

    def _plan(self, load: _Load) -> None:
        """On a thread of its own: it touches the drive and may wait for a dry run."""
        try:
            plan = self._planner(load.start.target, load.start.warm_up, load.from_standby)
        except PreheatError as error:
            self.post(s.Broke(load.start.generation, error))
            return
        except Exception as error:  # or its requests would wait for a load that never begins
            _log.exception("A load could not be planned")
            self.post(s.Broke(load.start.generation, own_fault(error)))
            return

        def begin() -> None:
            if load.worker and load.progress:
                load.plan, load.progress = plan, replace(load.progress, expected=plan.expected)
                load.worker.send(plan.command)

        self._tasks.put(begin)

    def _hear(self, worker: WorkerProcess, reply: m.Reply | PreheatError) -> None:
        self._tasks.put(partial(self._heard, worker, reply, time.perf_counter()))

    def _heard(self, worker: WorkerProcess, reply: m.Reply | PreheatError, at: float) -> None:
        load, active = self._load, self._state.active
        if isinstance(reply, PreheatError):
            self._standby.ended(worker)
        if not load or worker is not load.worker:
            return
        generation = load.start.generation
        event = s.FromWorker(generation)
        match reply:
            case PreheatError():
                event = s.Exited(generation, reply)
            case m.Progress(phase, fraction) if load.progress:
                since = (
                    load.progress.phase_started
                    if phase == load.progress.phase
                    else time.monotonic()
                )
                load.progress = replace(
                    load.progress, phase=phase, fraction=fraction, phase_started=since
                )
            case m.Loaded() if self._state.stage == "loading":
                self._arrive(load, worker, reply, at)
                event = s.Ready(generation)
            case m.Token(text) if active:
                job = self._jobs[active.id]
                job.first_token, load.served = job.first_token or at, True
                job.listener(text)
            case m.Finished() | m.Failed() if active:
                load.served = load.served or isinstance(reply, m.Finished)
                self._end(
                    active.id,
                    PreheatError(reply.message, reply.code)
                    if isinstance(reply, m.Failed)
                    else reply,
                )
                event = s.Answered(generation)
            case m.Failed(code, message):
                event = s.Broke(generation, PreheatError(message, code))
            case m.Pong():
                event = s.Ponged(generation)
        if isinstance(event, s.Broke):
            event = s.Broke(generation, load.start.target.model.explain(event.error))
        self._apply(event)

    def _arrive(self, load: _Load, worker: WorkerProcess, loaded: m.Loaded, at: float) -> None:
        assert load.plan
        # Whatever the worker did not time itself went on getting it started.
        runtime = max(0.0, at - load.started - loaded.times.total) + loaded.times.runtime
        load.progress = None
        load.resident = Resident(
            target=load.start.target,
            plan=load.plan,
            reason=load.reason,
            pid=worker.pid,
            times=msgspec.structs.replace(loaded.times, runtime=runtime),
            buffers=loaded.buffers,
            read_seconds=loaded.read_seconds,
            fetch=loaded.fetch,
            from_standby=load.from_standby,
            ready_at=at,
        )
        self.loaded.emit(load.resident)

    def _end(self, id: int, result: m.Finished | PreheatError | None) -> None:
        job = self._jobs.pop(id)
        reached = self._load and (job.dispatched or result is None)
        job.end(result, self._load.resident if self._load and reached else None)
        self._ended.append(job)

    def _publish(self) -> None:
        """Jobs hear of their end only now, so that the status they then read is up to date."""
        state, load = self._state, self._load if self._state.stage != "cold" else None
        status = Status(
            stage=state.stage,
            target=state.target,
            reason=state.reason,
            failure=state.failure,
            pinned=state.pinned,
            busy=state.active is not None,
            queue_depth=sum(ticket.has_work for ticket in state.queue),
            unloads_at=lifecycle.unloads_at(state),
            idle_limit=lifecycle.idle_limit(state),
            pid=load.worker.pid if load and load.worker else None,
            plan=self._load.plan if self._load else None,
            progress=load.progress if load and state.stage == "loading" else None,
            resident=load.resident if load and state.stage == "ready" else None,
        )
        changed, self.status = status != self.status, status
        while self._ended:
            job = self._ended.pop(0)
            if job.work and job.outcome:
                self.answered.emit(job, job.outcome)
            job.announce()
        if changed:
            self.changed.emit(status)
