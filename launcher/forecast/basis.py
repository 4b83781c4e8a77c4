"""Turns the readings of one model and one machine into load options and estimates."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from msgspec import defstruct
from msgspec.structs import astuple, replace

from launcher.common.cache import digest
from launcher.common.errors import PreheatError
from launcher.common.units import rate_text
from launcher.forecast.advice import Adviser, about_failure
from launcher.forecast.calibration import Calibration
from launcher.forecast.checks import Check
from launcher.forecast.estimate import Estimate, warm_seconds
from launcher.forecast.fit import Fit, fit, fit_at, in_ram
from launcher.forecast.footprint import Footprint, longest_context
from launcher.forecast.load import (
    DiskSpeed,
    LoadForecast,
    first_use_of,
    forecast_load,
    link_basis,
    link_rate,
    workload_of,
)
from launcher.forecast.machine import Machine
from launcher.forecast.rates import card_rates, ram_rates
from launcher.forecast.room import Demand, Neighbours
from launcher.forecast.samples import Workload, repack_setting
from launcher.forecast.speed import Learned, Pace, traffic_of
from launcher.forecast.streaming import Streaming, experts_in_ram, plan_streaming
from launcher.hardware.types import Drive
from launcher.models.layout import (
    BATCH_TOKENS,
    EngineOptions,
    Placement,
    ProjectorPlan,
)
from launcher.models.model import Model
from launcher.models.tuning import CONTEXT_STEP, Tuning

_MOSTLY = 0.8
_CURVE_FROM, _CURVE_STEPS_PER_DOUBLING = 512, 3
# The history's keys are made from the first fields alone, under this name, and must stay valid.
_KEYED_FIELDS = 10
_Keyed = defstruct("EngineOptions", EngineOptions.__struct_fields__[:_KEYED_FIELDS])


def load_key(model: Model, options: EngineOptions) -> str:
    """The same for loads that do the same work."""
    keyed = _Keyed(*astuple(replace(options, files=()))[:_KEYED_FIELDS])
    return digest(model.identity, keyed, *options.files_to_read[len(options.files) :])


class Point(NamedTuple):
    """A context, filled by one prompt."""

    context: int
    first_token_seconds: float  # with the model warm
    tokens_per_second: float


@dataclass(frozen=True, kw_only=True)
class Basis:
    """The readings that an estimate rests on. With them, any context is answered at once."""

    model: Model
    machine: Machine
    drive: Drive
    disk: DiskSpeed
    footprint: Footprint
    q8_footprint: Footprint | None = None
    one_slot_footprint: Footprint | None = None
    failure: PreheatError | None = None  # why the engine could not size the model
    cached_bytes: int | None = None
    calibration: Calibration
    learned: Learned
    cpu_check: Check | None = None
    engine: str = ""  # changes when the engine does
    has_compiled: Callable[[str], bool] = lambda _: True
    cores: int
    rpc_hosts: tuple[str, ...] = ()
    standby: bool
    warm_up: bool
    text_only: bool = False  # the load leaves the projector for later
    neighbours: Callable[[Demand], Neighbours] = lambda _: Neighbours()

    def demand(self, tuning: Tuning) -> Demand:
        return Demand(self.footprint, tuning.context_for(self.model.facts), self.machine, tuning)

    def fit(self, tuning: Tuning) -> Fit:
        found = fit(self.footprint, tuning.context_for(self.model.facts), self.machine, tuning)
        return replace(found, verdict="unknown", max_context=None) if self.failure else found

    def options(self, tuning: Tuning, found: Fit) -> EngineOptions:
        # A copy of the weights cannot be read back from the file when RAM is short.
        streaming = self.streaming(found)
        streams = found.verdict in ("streams", "too-large") or streaming is not None
        repack = tuning.repack
        if repack is None:
            repack = not streams and self.calibration.favours(
                repack_setting(self.model.facts), on_gpu=False
            )
        mmap = tuning.mmap
        if mmap is None:
            buffers = found.buffers
            copied = buffers.offloaded.weights + (buffers.repacked_bytes if repack else 0)
            used_in_place = streams or copied < _MOSTLY * buffers.whole.weights
            mmap = used_in_place or self.calibration.favours("mmap", on_gpu=bool(buffers.devices))
        if repack or tuning.mlock or not mmap:
            streaming = None
        return EngineOptions(
            files=self.model.files,
            context=found.buffers.context,
            kv_type=tuning.kv_type,
            placement=found.placement,
            threads=tuning.threads or self.cores,
            mmap=mmap,
            mlock=tuning.mlock,
            repack=repack,
            embeddings=self.model.facts.kind == "embedding",
            rpc_hosts=self.rpc_hosts,
            slots=tuning.slots_for(self.model.facts),
            reranks=self.model.facts.reranks,
            projector=ProjectorPlan(projector.path, usage, not self.text_only)
            if (projector := self.model.projector) and (usage := self.footprint.projector)
            else None,
            batch_tokens=streaming.batch_tokens if streaming else BATCH_TOKENS,
            streams_experts=streaming is not None,
            adapters=self.model.adapters,
            pre_tokenizer=self.model.facts.pre_tokenizer,
        )

    def streaming(self, found: Fit) -> Streaming | None:
        chat = self.model.facts.kind == "chat"
        return plan_streaming(self.footprint, found, self.machine.ram) if chat else None

    def bytes_to_read(self, options: EngineOptions) -> int:
        projector = None if self.text_only else self.model.projector
        later = (
            experts_in_ram(self.model.facts.weights, options.placement)
            if options.streams_experts
            else 0
        )
        companions = sum(one.size for one in (*self.model.adapters, projector) if one)
        return (self.model.size_bytes or 0) + companions - later

    def kernels(self, found: Fit) -> str | None:
        """A driver compiles what an architecture and a quantization need, once for each version."""
        cards = [
            (c.label, c.driver) for c in found.cards_among(found.placement.devices) if not c.remote
        ]
        facts = self.model.facts
        if not cards or self.machine.imagined:
            return None
        return digest(self.engine, cards, facts.architecture, facts.quantization)

    def workload(self, options: EngineOptions, found: Fit) -> Workload:
        buffers = found.buffers if options.repack else replace(found.buffers, repacked_bytes=0)
        return workload_of(self.model.facts, options, buffers, found.cards, standby=self.standby)

    def filled_bytes(self, options: EngineOptions, found: Fit) -> int:
        """An earlier load knows it exactly, with or without a dry run."""
        earlier = self.calibration.loads_of(load_key(self.model, options))
        return (earlier[-1].workload if earlier else self.workload(options, found)).filled

    def load(self, options: EngineOptions, found: Fit) -> LoadForecast:
        cards, workload = found.cards_among(found.placement.devices), self.workload(options, found)
        key, link, copy_seconds = load_key(self.model, options), link_basis(cards), None
        rates = [card.check.copy_rate for card in cards if card.check and card.check.copy_rate]
        if self.machine.imagined:
            copy_seconds = workload.link_seconds
        elif rates and not self.calibration.loads_of(key):
            copy_seconds = found.buffers.offloaded.weights / min(rates)
            link = f"measured: {rate_text(min(rates))} in the card's check"
        forecast = forecast_load(
            self.bytes_to_read(options),
            workload,
            self.disk,
            self.calibration,
            link=link,
            key=key,
            cached_bytes=None if options.streams_experts else self.cached_bytes,
            free_ram=0 if options.streams_experts else self.machine.ram.available_bytes,
            warm_up=self.warm_up and not options.streams_experts,
            copy_seconds=copy_seconds,
        )
        if (kernels := self.kernels(found)) and not self.has_compiled(kernels):
            return replace(forecast, first_use=first_use_of(cards, self.calibration))
        return forecast

    def pace(self, found: Fit, options: EngineOptions) -> Pace | None:
        facts, placement = self.model.facts, options.placement
        cards, traffic = found.cards_among(placement.devices), traffic_of(facts, placement)
        unknown = any(card.remote for card in cards)
        if self.failure or facts.kind != "chat" or found.verdict == "too-large" or unknown:
            return None
        if not traffic.ram + traffic.gpu:
            return None
        learned, buffers = self.learned, self.footprint.buffers(found.buffers.context, placement)
        ram = ram_rates(self.cores, self.cpu_check).knowing(learned.ram, learned.cpu_compute)
        gpu = min((card_rates(card, ram) for card in cards), default=None)
        if gpu and not self.machine.imagined:
            gpu = gpu.knowing(learned.gpu, learned.gpu_compute)
        short = max(0, in_ram(buffers, cards) - self.machine.ram.available_bytes)
        short = min(short, buffers.ram.weights)
        sent = buffers.ram.weights - facts.weights.input if traffic.ram else 0
        links = [link_rate(card) for card in cards if not card.unified]
        return Pace(
            traffic=traffic,
            kv=self.footprint.kv,
            ram=ram,
            gpu=gpu,
            kv_on_gpu=min(1.0, placement.gpu_layers / max(1, len(facts.weights.dense))),
            upload_seconds=sent / min(links) if links else 0.0,
            streamed=short / max(1, buffers.ram.weights),
            batch_disk_seconds=short / self.disk.rate,
            reads_ahead=options.streams_experts,
            disk_rate=self.disk.rate,
            batch=options.batch_tokens,
        )

    def curve(self, tuning: Tuning) -> list[Point]:
        """At each context the model is placed as it would be loaded for that context."""
        longest, contexts = longest_context(self.model.facts), list[int]()
        while (step := _CURVE_FROM * 2 ** (len(contexts) / _CURVE_STEPS_PER_DOUBLING)) < longest:
            contexts.append(round(step))
        place = partial(fit_at, self.footprint, machine=self.machine, tuning=tuning)
        edge = self.fit(tuning).max_context or longest
        points = []
        for context in sorted({*contexts, edge, min(longest, edge + CONTEXT_STEP), longest}):
            found = place(context)
            if pace := self.pace(found, self.options(tuning, found)):
                speed = pace.generation(context).expected
                points.append(Point(context, warm_seconds(pace, context)[1], speed))
        return points

    def estimate(self, tuning: Tuning, found: Fit | None = None) -> Estimate:
        found = found or self.fit(tuning)
        options = self.options(tuning, found)
        pace, context = self.pace(found, options), found.buffers.context
        whole = Placement(
            tuple(c.name for c in found.cards[:1]), (len(self.model.facts.weights.dense) + 1,)
        )
        unspilled = self.pace(found, replace(options, placement=whole)) if found.cards else None
        adviser = Adviser(
            facts=self.model.facts,
            size=self.model.size_bytes or 0,
            tuning=tuning,
            machine=self.machine,
            fit=found,
            footprint=self.footprint,
            q8_footprint=self.q8_footprint,
            one_slot_footprint=self.one_slot_footprint,
            streams_experts=options.streams_experts,
            speed=pace.generation(context) if pace else None,
            full_speed=unspilled.generation(context) if unspilled else None,
        )
        return Estimate(
            model=self.model,
            tuning=tuning,
            machine=self.machine,
            drive=self.drive,
            options=options,
            load=self.load(options, found),
            fit=found,
            pace=pace,
            warnings=(about_failure(self.failure, tuning),)
            if self.failure
            else tuple(adviser.warnings()),
            rough=self.footprint.rough,
            neighbours=Neighbours() if self.failure else self.neighbours(self.demand(tuning)),
        )
