"""Which models are loaded and which request runs next, as a pure function:
`step(state, event, now)` gives the next state and its effects."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from msgspec import structs

from launcher.common.errors import PreheatError
from launcher.forecast.memory import ledger
from launcher.forecast.memory.room import Room
from launcher.residency.policy import events as e
from launcher.residency.policy import growth, kept
from launcher.residency.policy import instance as life
from launcher.residency.policy.instance import Instance
from launcher.residency.policy.kept import Kept
from launcher.residency.policy.state import Admission, Departure, State
from launcher.residency.policy.target import Target

MAX_QUEUE = 64  # for each model
_REMEMBERED_DEPARTURES = 32


def step(state: State, event: e.Event, now: float) -> tuple[State, list[e.Effect]]:
    change = _Step(state, now)
    change.handle(event)
    change.advance()
    return change.state, change.effects


class _Step:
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

    # Events.

    def handle(self, event: e.Event) -> None:
        match event:
            case e.Submit(ticket):
                self.submit(ticket)
            case e.Cancel(id):
                self.cancel(id)
            case e.Unload(path, reason):
                self.unload(path, reason)
            case e.Close(reason):
                self.set(closed=True)
                self.unload(None, reason)
            case e.Release(path, reason):
                self.release(path, reason)
            case e.Vacate(path, reason, seconds):
                for instance in self.named(path):
                    self.put(life.vacate(instance, reason, self.now + seconds))
            case e.Keep() | e.Unkeep() | e.Pause() | e.SetLimit():
                self.change_kept(event)
            case e.Refresh(target):
                self.refresh(target)
            case e.SetIdle(seconds):
                self.set(idle_seconds=seconds)
                self.restart_timers(self.named(None))
            case e.MemoryRead(capacity):
                self.memory_read(capacity)
            case e.Sized():
                self.sized(event)
            case e.FromWorker():
                self.hear(event)
            case _:
                self.look_at_workers(event)

    def submit(self, ticket: e.Ticket) -> None:
        if self.state.closed:
            self.effects.append(e.Resolve(ticket.id, life.cancelled("Preheat is quitting.")))
        elif len(self.state.waiting_for(ticket.target.path)) >= MAX_QUEUE:
            message = f"{MAX_QUEUE} requests are already waiting. Try again shortly."
            self.effects.append(e.Resolve(ticket.id, PreheatError(message, "queue-full")))
        else:
            self.enqueue(ticket)

    def enqueue(self, ticket: e.Ticket) -> None:
        self.set(queue=tuple(sorted((*self.state.queue, ticket), key=lambda one: one.id)))

    def cancel(self, id: int) -> None:
        self.drop(lambda ticket: ticket.id == id, life.cancelled())
        for instance in self.named(None):
            if any(ticket.id == id for ticket in instance.active):
                self.apply(life.abort(instance, id, self.now))

    def unload(self, path: str | None, reason: str) -> None:
        error = life.cancelled(f"The model was unloaded ({reason}). Send the request again.")
        self.drop(lambda ticket: path in (None, ticket.target.path), error)
        if self.state.admission and path in (None, self.state.admission.target.path):
            self.set(admission=None)
        departures = {
            at: past._replace(failure=None) if path in (None, at) else past
            for at, past in self.state.departures.items()
        }
        self.set(departures=departures)
        for at, entry in self.state.kept.items():
            if path in (None, at):
                self.put_kept(Kept(entry.target))
        for instance in self.named(path):
            self.apply(life.stop(instance, reason, self.now, error))

    def release(self, path: str | None, reason: str) -> None:
        for instance in self.named(path):
            if instance.target.path not in self.state.in_force and not instance.closed:
                self.put(replace(instance, release_reason=reason))

    def restart_timers(self, instances: list[Instance]) -> None:
        for instance in instances:
            self.put(replace(instance, keep_alive=None, idle_since=self.now))

    def change_kept(self, event: e.Keep | e.Unkeep | e.Pause | e.SetLimit) -> None:
        before, entries = self.state.in_force, self.state.kept
        match event:
            case e.Keep(target):
                entries = {at: entry for at, entry in entries.items() if at != target.path}
                entries[target.path] = Kept(target)
            case e.Unkeep(path):
                entries = {at: entry for at, entry in entries.items() if path not in (None, at)}
            case e.Pause(path, paused):
                others = self.state.paused - {path}
                self.set(paused=others | {path} if paused else others)
            case e.SetLimit(models):
                self.set(limit=models)
        self.set(kept=entries)
        self.room_changed()
        for path in before.keys() ^ self.state.in_force.keys():
            self.restart_timers(self.named(path))
        for instance in self.named(None):
            entry = self.state.in_force.get(instance.target.path)
            if entry and instance.live and not instance.closed:
                self.put(replace(instance, release_reason=None))
                self.follow_settings(entry.target)
        self.shed()

    def shed(self) -> None:
        """Marks the models beyond the limit. A kept one among them stays kept, and waits."""
        state = self.state
        live = [holding for holding in state.holdings if state.instances[holding.path].live]
        order = [holding.path for holding in ledger.eviction_order(live) if not holding.kept]
        order += [path for path in state.in_force if any(h.path == path for h in live)]
        for path in order[: -state.limit]:
            if not (instance := state.instances[path]).closed:
                self.put(replace(instance, release_reason="fewer models are now allowed at once"))

    def follow_settings(self, target: Target) -> None:
        for instance in self.named(target.path):
            if instance.target.settings != target.settings and not instance.closed:
                self.put(replace(instance, release_reason="its settings changed"))

    def refresh(self, target: Target) -> None:
        """An idle model follows new settings at once only if it is kept."""
        entry, past = self.state.kept.get(target.path), self.state.departures.get(target.path)
        if entry is None:
            return
        changed = (entry.target.settings, entry.target.identity) != (
            target.settings,
            target.identity,
        )
        changed |= entry.target.model.adapters != target.model.adapters
        was_away = past and past.failure and past.failure.code == "bad-file" and entry.failures
        if changed or (was_away and not target.model.problem):
            self.put_kept(Kept(target, returning=entry.returning))
        if target.path in self.state.in_force:
            self.follow_settings(target)

    def memory_read(self, capacity: Room) -> None:
        """Grown contexts give way to other programs, one at a time, the longest idle first."""
        if not self.state.can_admit or self.state.admission:
            return
        self.set(capacity={**self.state.capacity, **capacity})
        held = ledger.held(self.state.holdings)
        for instance in sorted(self.named(None), key=lambda one: one.last_used):
            grown, idle = instance.grown, not self.state.is_busy(instance)
            if grown and idle and growth.is_pressed(grown, instance.claim, capacity, held):
                self.apply(life.shrink(instance, self.now))
                return

    def look_at_workers(
        self, event: e.Heartbeat | e.Resumed | e.Tick | e.Outdate | e.Forget
    ) -> None:
        for instance in self.named(getattr(event, "path", None)):
            match event:
                case e.Forget() if instance.stage == "ready":
                    self.effects.append(e.Allow(instance.generation, instance.budget))
                case e.Heartbeat():
                    self.apply(life.check(instance, self.now))
                case e.Resumed():
                    self.apply(life.resume(instance, self.now))
                case e.Tick():
                    self.apply(life.tick(instance, self.now))
                case e.Outdate(identity=identity) if instance.target.identity == identity:
                    self.put(life.outdate(instance))

    def hear(self, event: e.FromWorker) -> None:
        for instance in self.named(None):
            if instance.generation != event.generation:
                continue
            if isinstance(event, e.Outdated):
                self.retry(instance, event.id)
            self.apply(life.hear(instance, event, self.now))
            if isinstance(event, e.NeedsRoom) and instance.live:
                self.effects.append(
                    e.SizeGrowth(event.generation, event.wanted, self.state.holdings)
                )
            elif isinstance(event, e.GrowthSized):
                self.growth_sized(self.state.instances[instance.target.path], event.result)
            entry = self.state.kept.get(instance.target.path)
            if entry and isinstance(event, e.Answered) and instance.live:
                self.put_kept(replace(entry, failures=0, due_at=-math.inf))

    def retry(self, instance: Instance, id: int) -> None:
        for ticket in (ticket for ticket in instance.active if ticket.id == id):
            if id in instance.aborts:
                self.effects.append(e.Resolve(id, life.cancelled()))
            elif ticket.retried:
                message = "The model's file keeps changing. Wait until it is written, then retry."
                self.effects.append(e.Resolve(id, PreheatError(message, "bad-file")))
            else:
                self.enqueue(structs.replace(ticket, retried=True))

    def growth_sized(self, instance: Instance, sizing: growth.GrowthSizing | PreheatError) -> None:
        if not instance.wish:
            return
        if isinstance(sizing, PreheatError):
            self.put(replace(instance, wish=replace(instance.wish, granted=True)))
            self.effects.append(e.Grow(instance.generation, 0))
            return
        self.put(replace(instance, wish=replace(instance.wish, sizing=sizing)))
        if all(one.stage == "ready" for one in self.named(None)):  # or the reading is not true
            self.set(capacity=sizing.capacity)

    # What follows from a change in one worker's life.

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
        if after.stage == "freeing" != before.stage:
            others = [holding for holding in self.state.holdings if holding.path != path]
            expected = ledger.room_beside(self.state.capacity, others)
            self.effects.append(e.AwaitMemory(after.generation, after.claim, expected))
        if before.grown and not after.grown and after.live:
            self.room_changed()
        if after.stage == "gone":
            self.set(instances={at: one for at, one in self.state.instances.items() if at != path})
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

    # What can be done now.

    def advance(self) -> None:
        self.review_admission()
        self.grow()
        self.share_out_ram()
        self.dispatch()
        self.retire()
        self.review_admission()
        if self.state.can_admit and not self.state.admission:
            self.admit()

    def grow(self) -> None:
        """It waits for no load: only for idle models to shrink or leave."""
        for path in list(self.state.instances):
            state, instance = self.state, self.state.instances[path]
            wish = instance.wish
            if not wish or not wish.sizing or wish.granted:
                continue
            if any(one.shrinking for one in state.instances.values()):
                return  # that room is about to be free, even if its model is busy again
            others = [self.as_obstacle(one) for one in state.holdings if one.path != path]
            grant = growth.decide(wish, wish.sizing, state.capacity, others)
            reason = f"{instance.target.model.name} needed its room for a longer context"
            for holding in grant.leaving:
                self.apply(life.stop(state.instances[holding.path], reason, self.now, hurry=True))
            for holding in grant.shrinking:
                self.apply(life.shrink(self.state.instances[holding.path], self.now))
            if not (grant.leaving or grant.shrinking):
                self.grant(replace(instance, wish=replace(wish, granted=True)), wish.sizing, grant)

    def grant(self, instance: Instance, sizing: growth.GrowthSizing, grant: growth.Grant) -> None:
        if grant.claim:
            grown = growth.after_grant(instance.grown, instance.claim, sizing, grant)
            instance = replace(instance, claim=grant.claim, grown=grown)
        self.put(instance)
        self.share_out_ram()  # first, because the copies that growing makes keep to the budget
        self.effects.append(
            e.Grow(instance.generation, grant.context, grant.kv_in_ram, grant.largest, grant.bound)
        )

    def as_obstacle(self, holding: ledger.Holding) -> ledger.Holding:
        instance = self.state.instances[holding.path]
        if not instance.live:  # its room is the first to count on
            return structs.replace(holding, kept=False, busy=False, last_used=-math.inf)
        occupied = instance.stage == "loading" or instance.wish is not None
        return structs.replace(holding, busy=holding.busy or occupied)

    def share_out_ram(self) -> None:
        budget = self.state.prompt_budget
        for instance in self.named(None):
            chat = instance.target.model.facts.kind == "chat"
            if chat and instance.stage == "ready" and instance.budget != budget:
                self.put(replace(instance, budget=budget))
                self.effects.append(e.Allow(instance.generation, budget))

    def is_held_back(self, ticket: e.Ticket) -> bool:
        """A model that has to make room takes no request that came after the one that needs it.
        Otherwise a busy model could keep its place for ever."""
        admission = self.state.admission
        if self.state.limit == 1:
            earlier = (other for other in self.state.queue if other.id < ticket.id)
            return not all(map(self.is_servable, earlier))
        instance = self.state.instances.get(ticket.target.path)
        if instance and instance.shrank_for is not None and instance.shrank_for < ticket.id:
            first = (one for one in self.state.queue if one.id == instance.shrank_for)
            if not all(map(self.is_servable, first)):
                return True
        if not admission or not admission.ticket:
            return False
        return ticket.id > admission.ticket.id and ticket.target.path in (admission.leaving or ())

    def is_servable(self, ticket: e.Ticket) -> bool:
        instance = self.state.instances.get(ticket.target.path)
        return instance is not None and instance.live and instance.serves(ticket.target)

    def dispatch(self) -> None:
        for ticket in self.state.queue:
            if not self.is_servable(ticket) or self.is_held_back(ticket):
                continue
            instance = self.state.instances[ticket.target.path]
            if instance.has_free_slot or (instance.stage == "ready" and not ticket.has_work):
                self.set(queue=tuple(other for other in self.state.queue if other is not ticket))
                self.apply(life.accept(instance, ticket, self.now))

    def retire(self) -> None:
        state, admission = self.state, self.state.admission
        for path, instance in state.instances.items():
            wanted = any(
                self.is_servable(ticket) and not self.is_held_back(ticket)
                for ticket in state.waiting_for(path)
            )
            if not instance.live or instance.active or instance.checking or wanted:
                continue
            if admission and path in (admission.leaving or ()):
                own = path == admission.target.path
                reason = _reload_reason(instance, admission.target) if own else None
                reason = reason or f"{admission.target.model.name} took its place"
                self.apply(life.stop(instance, reason, self.now, hurry=True))
            elif admission and path in admission.shrinking:
                self.apply(life.shrink(instance, self.now))
            elif instance.stage == "loading" and instance.release_reason:
                self.apply(life.stop(instance, instance.release_reason, self.now))
            elif instance.stage == "loading" and state.queue and self.is_abandoned(instance):
                self.apply(life.stop(instance, "another model was asked for", self.now))
            elif self.now >= state.unloads_at(instance):
                self.apply(life.stop(instance, state.timer(instance).reason, self.now))

    def is_abandoned(self, instance: Instance) -> bool:
        """Whether a load that nobody waits for holds up one that somebody does."""
        if all(map(self.is_servable, self.state.queue)):
            return False
        return instance.target.path not in self.state.in_force or self.state.limit == 1

    def review_admission(self) -> None:
        """Ends one that nobody needs any more, or whose room has been cleared: free memory is
        then read again."""
        state, admission = self.state, self.state.admission
        if admission is None:
            return
        ticket = admission.ticket
        wanted = ticket in state.queue if ticket else admission.target.path in state.in_force
        cleared = admission.leaving is not None and not admission.leaving & state.instances.keys()
        shrunk = not any(one.grown for at in admission.shrinking for one in self.named(at))
        if (cleared and shrunk) or not wanted:
            self.set(admission=None)

    def admit(self) -> None:
        """Requests go before kept models, in the order in which they came."""
        state = self.state
        ticket = next((one for one in state.queue if not self.is_servable(one)), None)
        due = next((entry for entry in state.absent if entry.due_at <= self.now), None)
        if ticket:
            earlier = state.instances.get(ticket.target.path) or state.kept.get(ticket.target.path)
            target = ticket.target.joined(earlier.target if earlier else None)
        elif due:
            target = due.target
        else:
            return
        number, beside = state.counter + 1, self.generations()
        self.set(counter=number, admission=Admission(number, target, ticket, beside))
        urgent = ticket is not None or not (due and due.returning)
        self.effects.append(e.Size(number, target, state.holdings, urgent))

    def generations(self) -> frozenset[int]:
        return frozenset(one.generation for one in self.state.instances.values() if one.live)

    def sized(self, event: e.Sized) -> None:
        admission = self.state.admission
        if admission is None or admission.number != event.number:
            return
        self.set(admission=None)
        if isinstance(event.result, PreheatError):
            self.depart(Departure(admission.target, "it failed to load", event.result, self.now))
            self.fail_load(admission.target, event.result)
        elif self.state.can_admit and admission.beside == self.generations():  # or it is stale
            self.set(capacity=event.result.demand.capacity)
            self.place(admission, event.result)

    def place(self, admission: Admission, sizing: e.Sizing) -> None:
        state, path, ticket = self.state, admission.target.path, admission.ticket
        others = [holding for holding in state.holdings if holding.path != path]
        movable = [h for h in others if ticket or state.outranks(path, h.path)]
        fixed = [holding for holding in others if holding not in movable]
        opening = ledger.find_opening(sizing.demand, movable, state.limit, fixed)
        leaving = frozenset(holding.path for holding in opening.leaving) if opening else frozenset()
        shrinking = frozenset(one.path for one in opening.shrinking) if opening else frozenset()
        if not ticket and (leaving or shrinking or not opening):
            # Those that have to leave go by their timers: see `State.timer`.
            due_at = self.now + kept.LOOK_AGAIN_SECONDS
            self.put_kept(replace(state.kept[path], waits_for=leaving, due_at=due_at))
            for at in shrinking:
                self.apply(life.shrink(state.instances[at], self.now))
        elif leaving or shrinking or path in state.instances:
            for at in shrinking:
                self.put(replace(state.instances[at], shrank_for=ticket.id if ticket else None))
            own = {path} & state.instances.keys()
            # The ticket remembers what the departing worker's clients needed.
            ticket = ticket and structs.replace(ticket, target=sizing.target)
            queue = (ticket if ticket and one.id == ticket.id else one for one in state.queue)
            admission = replace(
                admission, ticket=ticket, leaving=leaving | own, shrinking=shrinking
            )
            self.set(queue=tuple(queue), admission=admission)
        elif opening:
            self.start(admission, sizing, opening)

    def start(self, admission: Admission, sizing: e.Sizing, opening: ledger.Opening) -> None:
        ticket, number = admission.ticket, admission.number
        reason = ticket.reason if ticket else "Keep warm is on"
        warm_up = ticket.warm_up if ticket else None
        if ticket and ticket.has_work and warm_up is None:
            warm_up = False  # the waiting request does the warm-up's work itself
        self.put(Instance(number, sizing.target, opening.claim, reason, silent_since=self.now))
        if entry := self.state.kept.get(admission.target.path):
            self.put_kept(replace(entry, waits_for=None))
        past = self.state.departures.get(admission.target.path)
        if past and past.generation:
            reason += f"; it was unloaded because {past.reason}"
        self.effects.append(e.Start(number, sizing, opening.room, reason, warm_up))


def _reload_reason(instance: Instance, target: Target) -> str:
    if instance.closed and instance.release_reason:
        return instance.release_reason
    if instance.target.model.adapters != target.model.adapters:
        return f"{target.model.name} took its place"
    if target.exactly or instance.target.settings != target.settings:
        return "its settings changed"
    facts = instance.target.model.facts
    if (context := target.tuning.context_for(facts)) > instance.target.tuning.context_for(facts):
        return f"a client needed a context of {context:,}"
    return "a client needed other settings"
