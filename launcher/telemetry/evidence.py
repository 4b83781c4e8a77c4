"""Gathers the readings that a request's account rests on."""

import math
from dataclasses import dataclass

from msgspec.structs import replace

from launcher.chat.events import PromptProgress
from launcher.common.units import MIB
from launcher.forecast.memory.paging import Paging
from launcher.forecast.time.card_costs import ASSUMED_LINK
from launcher.forecast.time.speed import traffic_of
from launcher.hardware.probe import Hardware
from launcher.hardware.types import Gpu
from launcher.residency.process.job import Job, Outcome
from launcher.residency.process.supervisor import Supervisor
from launcher.residency.status import Resident
from launcher.waits.account import Evidence, Suspects
from launcher.waits.records import Cause

_LEAST_RIVAL_BYTES, _LEAST_RIVAL_SHARE = 1024 * MIB, 0.1  # of the cards


def _share_in_ram(resident: Resident) -> float:
    """Returns the share of a prompt's work that the plan left to the CPU. The output layer is the
    first to go to a card, and a prompt hardly uses it."""
    facts = resident.target.model.facts
    traffic = traffic_of(facts, resident.plan.fit.placement)
    layers = traffic.ram + traffic.gpu - facts.weights.output - facts.weights.tied
    return min(1.0, traffic.ram / max(1, layers))


def _off_card(resident: Resident, paging: Paging | None) -> Cause | None:
    """Says why some of the model's work is not done on a card, if the machine has one."""
    machine, buffers = resident.plan.machine, resident.buffers
    if not resident.cards:
        if own := next((card.label for card in machine.cards if not card.unified), None):
            return Cause("gpu-unused", kind="settings", subject=own)
        unused = next(iter(machine.unused_gpus), None)
        return Cause("gpu-unused", kind="engine", subject=unused) if unused else None
    if paging and paging.residence == "paged-out":
        return Cause("paged-out", size=paging.displaced)
    if paging and paging.residence == "spilled":
        return Cause(
            "spilled", kind="driver" if paging.displaced else "speed", size=paging.displaced
        )
    if resident.kv_in_ram:
        return Cause("spilled", kind="context", size=buffers.ram.kv)
    if _share_in_ram(resident):
        size = buffers.ram.weights - resident.target.model.facts.weights.input
        return Cause("spilled", kind="plan", size=size)
    return None


def _on_card_seconds(job: Job, resident: Resident, prompt: PromptProgress) -> float | None:
    """Returns what the prompt's text would have taken with all of the model on a card."""
    plan, span = resident.plan, (prompt.reused, prompt.read)
    on_card = plan.pace_on_card.prompt_pace if plan.pace_on_card else None
    if not resident.cards:
        return on_card.seconds(*span) if on_card else None
    if not (in_ram := _share_in_ram(resident)):  # the plan had it all there
        pace = job.clock.pace if plan.prompt_pace.basis == "unknown" else plan.prompt_pace
        return None if pace.basis == "unknown" else pace.seconds(*span)
    if on_card:  # as a ratio, since both ratings share most of their error
        ratio = on_card.rated_seconds(*span) / plan.prompt_pace.rated_seconds(*span)
        return prompt.text_seconds * ratio
    # A remote card has no rating. The worker sleeps while that computes, which times its layers.
    card_seconds = max(0.0, prompt.text_seconds - prompt.computed_seconds)
    return card_seconds / (1 - in_ram) if in_ram < 1 else None


def _left_by_the_load(resident: Resident, prompt: PromptProgress) -> float:
    """Returns the most of a first prompt's time that its load can be blamed for. A prompt that
    ran before the repacking was short, so whatever it took too long is the load's doing."""
    had_to_repack = resident.options.repacks_later and resident.buffers.repacked_bytes
    return math.inf if had_to_repack and not prompt.repack_seconds else resident.deferred_seconds


def evidence_of(job: Job, outcome: Outcome, paging: Paging | None) -> Evidence:
    """Returns what is known without reading any device."""
    clock, resident, finished = job.clock, outcome.resident, outcome.finished
    prompt = clock.prompt or PromptProgress()
    found = Evidence(record=outcome.record, prompt=prompt, pace=clock.pace, ahead=clock.ahead)
    if resident is None:
        return found
    # What was read ahead of a prompt held nothing up, beyond the phase that says so.
    streams = resident.plan.command.options.streams_experts
    overlapped = streams and not outcome.record.sustained_speed
    load_share = outcome.record.load_seconds / resident.times.total
    return replace(
        found,
        suspects=Suspects(_off_card(resident, paging)),
        is_cpu_only=not resident.cards,
        on_card_seconds=_on_card_seconds(job, resident, prompt) if prompt.read else None,
        starved_load_seconds=(resident.starved_seconds or 0.0) * load_share,
        deferred_load_seconds=_left_by_the_load(resident, prompt),
        disk_bytes=finished.disk_bytes if finished and not overlapped else None,
    )


@dataclass
class CardReader:
    """Reading a card takes a moment, so it is done only for a request that was slow."""

    _supervisor: Supervisor
    _hardware: Hardware

    def with_readings(self, found: Evidence, resident: Resident) -> Evidence:
        in_use = {card.gpu for card in resident.cards}
        if not in_use:
            return found
        gpus = [gpu for gpu in self._hardware.gpus_with_holders() if gpu.id in in_use]
        hot = next((gpu for gpu in gpus if gpu.overheating), None)
        link = next((gpu.link_loaded for gpu in gpus if gpu.on_narrow_link), None)
        displaced = found.suspects.off_card
        suspects = Suspects(
            off_card=displaced and (self._rival(gpus, resident) or displaced),
            thermal=Cause("thermal", subject=hot.name) if hot else None,
            narrow_link=Cause("narrow-link", subject=str(link)) if link else None,
            link_share=link.rate / ASSUMED_LINK.rate if link else 1.0,
        )
        return replace(found, suspects=suspects)

    def _rival(self, gpus: list[Gpu], resident: Resident) -> Cause | None:
        ours = {resident.pid, *self._supervisor.pids}
        others = [one for gpu in gpus for one in gpu.holders or () if one.pid not in ours]
        rival = max(others, key=lambda holder: holder.size or 0, default=None)
        capacity = sum(gpu.total_bytes or 0 for gpu in gpus)
        if rival and (rival.size or 0) >= max(_LEAST_RIVAL_BYTES, capacity * _LEAST_RIVAL_SHARE):
            return Cause("other-program", subject=rival.name, size=rival.size)
        return None
