"""Measures each graphics card, and the CPU, with generated models."""

import dataclasses
import time
from collections.abc import Callable
from statistics import median

from msgspec.structs import replace

from launcher import ENGINE_VERSION
from launcher.app.tasks.measuring.trials import Trials
from launcher.chat.requests import Generate
from launcher.common.errors import PreheatError
from launcher.common.units import MIB, size_text
from launcher.forecast.machine.checks import CPU, Check
from launcher.forecast.machine.machine import Card
from launcher.forecast.time.speed import traffic_of
from launcher.hardware.probe import Hardware
from launcher.hardware.types import Gpu, Ram
from launcher.models import tuning
from launcher.models.layout import BATCH_TOKENS
from launcher.models.synthetic import Shape
from launcher.models.tuning import Tuning
from launcher.planning.dry_runs import DryRunner
from launcher.planning.forecaster import Forecaster
from launcher.residency.status import Resident
from launcher.telemetry.learning import Learning

_SMALL = Shape(layers=2, width=256, heads=4, head_size=64, feed_forward=768, quantization="Q4_K")
_WIDE = dataclasses.replace(_SMALL, head_size=128, layers=4, vocabulary=8192)
# The largest that runs in time is taken: only the last has the layers of a real 8B model, and is
# far larger than any cache.
_SHAPES = (
    _SMALL,
    dataclasses.replace(_WIDE, width=768, heads=6, kv_heads=2, feed_forward=2560),
    dataclasses.replace(_WIDE, width=2048, heads=16, kv_heads=4, feed_forward=7168),
    dataclasses.replace(_WIDE, width=4096, heads=32, kv_heads=8, feed_forward=14336, layers=8),
)
_LONGEST_PROMPT_SECONDS = 6.0
_REPLY_TOKENS = 32
_ROUNDS = 3  # after one that compiles
_BUFFERS = 256 * MIB  # beside the weights, at most
_LARGEST_SHARE = 0.35  # of a device's memory
_DISTURBED_SHARE = 0.5  # of a reply's time, short of a core
_LEAST_TIMED_BYTES = 32 * MIB


def _weights(shape: Shape) -> int:
    """Returns the bytes of its weights, at 4.5 bits each."""
    return sum(size[0] * size[-1] for size in shape.tensor_shapes().values() if size[1:]) * 9 // 16


def _fitting(card: Card | None, ram: Ram) -> list[Shape]:
    """A small model says little about a large one's margin, so a crowded card is not checked."""
    total, room = (card.total, card.budget) if card else (ram.total_bytes, ram.available_bytes)
    if total is None or room is None:
        return list(_SHAPES)
    shapes = [s for s in _SHAPES if s is _SMALL or _weights(s) + _BUFFERS <= total * _LARGEST_SHARE]
    if room < (needed := _weights(shapes[-1]) + _BUFFERS):
        raise PreheatError(
            f"A check needs {size_text(needed)} of the {card.label if card else 'RAM'}, and "
            f"{size_text(room)} is available. Unload the models or close other programs first.",
            "busy",
        )
    return shapes


def _copy_rate(resident: Resident) -> float | None:
    size, seconds = resident.buffers.offloaded.weights, resident.times.pcie
    return size / seconds if size >= _LEAST_TIMED_BYTES and seconds else None


@dataclasses.dataclass
class DeviceChecker:
    _trials: Trials
    _hardware: Hardware
    _learning: Learning
    _dry_runs: DryRunner
    _forecaster: Forecaster

    def run(self, report: Callable[[str], None]) -> list[Check]:
        machine, checks = self._forecaster.machine((), max_age=0), []
        for card in (*(card for card in machine.cards if not card.remote), None):
            report(f"Checking the {card.label if card else CPU}")
            checks.append(self._climb(card, _fitting(card, machine.ram)))
            self._learning.add_check(checks[-1])
        return checks

    def _climb(self, card: Card | None, shapes: list[Shape]) -> Check:
        shape = shapes[0]
        while True:
            check = self._measure(card, shape)
            seconds_per_byte = BATCH_TOKENS / check.prompt_speed / _weights(shape)
            in_time = [
                s for s in shapes if _weights(s) * seconds_per_byte < _LONGEST_PROMPT_SECONDS
            ]
            if not in_time or _weights(in_time[-1]) <= _weights(shape):
                break
            shape = in_time[-1]
        timeable = next((s for s in shapes if _weights(s) >= _LEAST_TIMED_BYTES), None)
        if card is None or card.unified or check.copy_rate or not timeable:
            return check
        resident = self._load(card, timeable, warm_up=False)  # it need not run in time
        self._trials.unload_all()
        return replace(check, copy_rate=_copy_rate(resident))

    def _load(self, card: Card | None, shape: Shape, *, warm_up: bool = True) -> Resident:
        """Loads it wholly onto the card, or else into RAM."""
        settings = Tuning(
            context=2 * BATCH_TOKENS,
            device=card.name if card else tuning.CPU,
            gpu_layers=shape.layers + 1 if card else None,
            slots=1,
        )
        return self._trials.load(self._trials.model(shape), settings, warm_up=warm_up)

    def _gpu(self, card: Card | None) -> Gpu | None:
        behind = card and not card.unified and card.gpu
        return next((g for g in self._hardware.gpus(0) if g.id == behind), None) if behind else None

    def _taken(self, card: Card | None, before: Gpu | None, pid: int | None) -> int | None:
        """Returns the bytes that the worker has taken of the card."""
        if not (pid and before and (now := self._gpu(card))):
            return None
        if (own := self._hardware.held_by(pid, now)) is not None:
            return own
        known = before.free_bytes is not None and now.free_bytes is not None
        return (before.free_bytes or 0) - (now.free_bytes or 0) if known else None

    def _measure(self, card: Card | None, shape: Shape) -> Check:
        self._dry_runs.leave_cards()
        before, prompts, replies = self._gpu(card), [], []
        resident = self._load(card, shape)
        for turn in range(_ROUNDS + 1):
            prompt = [3 + (turn + at) % 256 for at in range(BATCH_TOKENS)]
            long = Generate(prompt=prompt, max_tokens=1, measuring=True)
            prompts.append(BATCH_TOKENS / self._trials.ask(resident, long).seconds)
            short = Generate(prompt=prompt[:2], max_tokens=_REPLY_TOKENS, measuring=True)
            finished = self._trials.ask(resident, short).finished
            assert finished
            replies.append(finished)
        taken = self._taken(card, before, resident.pid)
        self._trials.unload_all()
        if card is None and median(one.short_of_cores for one in replies) > _DISTURBED_SHARE:
            raise PreheatError(
                "Another program is using the CPU, so its check would mislead. "
                "Close that program, and check again.",
                "busy",
            )
        facts, planned = resident.target.model.facts, resident.buffers.offloaded
        traffic = traffic_of(facts, resident.plan.fit.placement)
        check = Check(
            device=card.label if card else CPU,
            build=self._learning.build,
            engine_version=ENGINE_VERSION,
            system=self._hardware.system,
            at=time.time(),
            layers=len(facts.weights.dense),
            bytes_per_token=traffic.ram + traffic.gpu,
            operations_per_token=sum(traffic.operations),
            prompt_speed=median(prompts[1:]),
            generation_speed=median(reply.tokens_per_second or 0 for reply in replies[1:]),
        )
        if card is None:
            return check
        return replace(
            check,
            driver=card.driver,
            total_bytes=card.total,
            planned_bytes=planned.total,
            # Less than the plan means that the reading missed some, or another program let go.
            overhead_bytes=taken - planned.total if taken and taken >= planned.total else None,
            copy_rate=None if card.unified else _copy_rate(resident),
        )
