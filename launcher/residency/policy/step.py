"""One step of the scheduler while it is made: the state so far, and the effects so far."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from launcher.common.errors import PreheatError
from launcher.forecast.memory import ledger
from launcher.residency.policy import events as e
from launcher.residency.policy import instance as life
from launcher.residency.policy.instance import Instance
from launcher.residency.policy.kept import Kept
from launcher.residency.policy.state import Departure, State
from launcher.residency.policy.target import Target

_REMEMBERED_DEPARTURES = 32
T = TypeVar("T")


def without(by_path: dict[str, T], path: str | None) -> dict[str, T]:
    """Leaves out one path's entry, or every entry for None."""
    return {at: value for at, value in by_path.items() if path not in (None, at)}


class Step:
    def __init__(self, state: State, now: float) -> None:
        self.state = state
        self.now = now
        self.effects: list[e.Effect] = []

    def set(self, **changes: Any) -> None:
        self.state = replace(self.state, **changes)

    def named(self, path: str | None) -> list[Instance]:
        return [one for at, one in self.state.instances.items() if path in (None, at)]

    def put(self, instance: Instance) -> None:
        self.set(instances=self.state.instances | {instance.target.path: instance})

    def put_kept(self, entry: Kept) -> None:
        self.set(kept=self.state.kept | {entry.target.path: entry})

    def drop(self, matches: Callable[[e.Ticket], bool], error: PreheatError) -> None:
        self.effects += [e.Resolve(t.id, error) for t in self.state.queue if matches(t)]
        self.set(queue=tuple(ticket for ticket in self.state.queue if not matches(ticket)))

    def apply(self, change: life.Change) -> None:
        after, effects = change
        path = after.target.path
        before = self.state.instances[path]
        self.effects += effects
        self.put(after)
        entry = self.state.kept.get(path)
        if entry and (before.stage, after.stage) == ("loading", "ready"):
            grown = not after.target.exactly and after.target.settings == entry.target.settings
            grown &= after.target.model.adapters == entry.target.model.adapters
            self.put_kept(
                Kept(after.target if grown else entry.target, -math.inf, entry.failures, True)
            )
        if before.live and not after.live:
            self.depart(
                Departure(after.target, after.reason, after.failure, self.now, after.generation)
            )
            if after.failure and after.ready_at is None:
                self.fail_load(after.target, after.failure)
            elif after.failure and entry and after.ready_at is not None:
                self.put_kept(entry.after_crash(self.now - after.ready_at))
        if after.stage == "freeing" and before.stage != "freeing":
            others = [holding for holding in self.state.holdings if holding.path != path]
            expected = ledger.room_beside(self.state.capacity, others)
            self.effects.append(e.AwaitMemory(after.generation, after.claim, expected))
        if before.grown and not after.grown and after.live:
            self.room_changed()
        if after.stage == "gone":
            self.set(instances=without(self.state.instances, path))
            self.room_changed()

    def depart(self, departure: Departure) -> None:
        path = departure.target.path
        others = [item for item in self.state.departures.items() if item[0] != path]
        self.set(departures=dict([*others[1 - _REMEMBERED_DEPARTURES :], (path, departure)]))

    def room_changed(self) -> None:
        for entry in self.state.kept.values():
            self.put_kept(entry.after_change_of_room())

    def fail_load(self, target: Target, error: PreheatError) -> None:
        """Costs the requests that would need the same load, and no other."""
        entry, resident = self.state.kept.get(target.path), self.state.instances.get(target.path)
        fallback = entry and entry.target.tuning != target.tuning  # it failed for what it added

        def needs_it(ticket: e.Ticket) -> bool:
            wanted = ticket.target
            if wanted.path != target.path or not target.satisfies(wanted):
                return False
            if resident and resident.live:
                return not resident.serves(wanted)
            if not (entry and fallback and entry.target.satisfies(wanted)):
                return True
            return wanted.joined(entry.target).tuning == target.tuning

        self.drop(needs_it, error)
        if entry and not fallback:
            self.put_kept(entry.after_failed_load(error, self.now))

    def is_servable(self, ticket: e.Ticket) -> bool:
        instance = self.state.instances.get(ticket.target.path)
        return instance is not None and instance.live and instance.serves(ticket.target)
