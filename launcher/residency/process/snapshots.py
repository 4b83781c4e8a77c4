"""Builds a `Snapshot` from the scheduler's state and the workers."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace

from msgspec import structs

from launcher.residency.policy.instance import Instance
from launcher.residency.policy.state import State
from launcher.residency.process.runner import Runner
from launcher.residency.status import LoadProgress, Snapshot, Status
from launcher.waits.reasons import Why


def _names(state: State, paths: Iterable[str]) -> tuple[str, ...]:
    loaded = state.instances
    return tuple(sorted(loaded[path].target.model.name for path in paths if path in loaded))


def _loaded(state: State, instance: Instance, runner: Runner) -> Status:
    timer, loading = state.timer(instance), instance.stage == "loading"
    return Status(
        stage="loading" if loading else "ready" if instance.live else "stopping",
        target=instance.target,
        reason=instance.reason,
        failure=instance.failure,
        busy=bool(instance.active),
        unloads_at=state.unloads_at(instance),
        idle_limit=timer.seconds,
        makes_way_for=timer.reason.subject if timer.reason.code == Why.KEPT_RETURNED else None,
        own_timer=instance.keep_alive is not None or instance.target.path in state.in_force,
        pid=runner.pid,
        plan=runner.plan,
        progress=runner.progress if loading else None,
        resident=runner.resident if instance.stage == "ready" else None,
        prompt_pace=runner.prompt_pace,
        claim=instance.claim,
        stored_bytes=runner.stored_bytes,
        prompt_budget=instance.budget,
        leaving=not instance.live or instance.deadline < math.inf,
        last_used=math.inf if loading else instance.last_used,
    )


def _absent(state: State, path: str, runners: Mapping[int, Runner], sizing: LoadProgress) -> Status:
    waiting, admission = state.waiting_for(path), state.admission
    entry, past = state.kept.get(path), state.departures.get(path)
    if waiting:
        own = admission if admission and admission.target.path == path else None
        loading = (at for at, other in state.instances.items() if other.stage == "loading")
        return Status(
            stage="loading",
            target=waiting[0].target,
            reason=waiting[0].reason,
            progress=sizing,
            waits_for=_names(state, (own.leaving or ()) if own else loading),
            last_used=math.inf,
        )
    status = Status(target=entry.target if entry else None)
    if past:
        runner = runners.get(past.generation or 0)
        status = Status(
            target=past.target,
            reason=past.reason,
            failure=past.failure,
            plan=runner.plan if runner else None,
            last_used=past.at,
        )
    if entry and entry.waits_for is not None:
        return replace(status, waits_for=_names(state, entry.waits_for or state.in_force))
    return status


def take_snapshot(state: State, runners: Mapping[int, Runner], sizing: LoadProgress) -> Snapshot:
    """`sizing` is the progress of a load that has no worker yet."""
    asked = (ticket.target.path for ticket in state.queue)
    models, in_force = dict[str, Status](), state.in_force
    for path in dict.fromkeys((*state.instances, *asked, *state.kept, *state.departures)):
        instance = state.instances.get(path)
        status = (
            _loaded(state, instance, runners[instance.generation])
            if instance
            else _absent(state, path, runners, sizing)
        )
        models[path] = replace(
            status,
            kept=path in state.kept,
            pinned=in_force[path].target if path in in_force else None,
            queue_depth=sum(ticket.has_work for ticket in state.waiting_for(path)),
        )
    return Snapshot(
        models={path: s for path, s in models.items() if not (s.target and s.target.is_trial)},
        kept=tuple(entry.target for entry in state.kept.values()),
        holdings=tuple(structs.replace(h, pid=models[h.path].pid) for h in state.holdings),
        on_battery=state.on_battery,
        aside_for=state.aside.program if state.aside else None,
        displaced=tuple(one.target for one in state.aside.displaced.values())
        if state.aside
        else (),
    )
