"""Gathers what forecasts rest on, and turns a forecast into a load. Any method here may block."""

import dataclasses
import threading
from collections.abc import Callable
from contextlib import suppress

import psutil
from msgspec.structs import replace

from launcher.app.engine_oracle import EngineOracle
from launcher.app.learning import Learning
from launcher.app.library import Library
from launcher.common.cache import digest
from launcher.common.errors import PreheatError
from launcher.forecast.advice import Advice, Fix
from launcher.forecast.estimate import Basis, Estimate
from launcher.forecast.fit import Fit, fit
from launcher.forecast.footprint import Footprint, rough_footprint, sample_contexts
from launcher.forecast.load import disk_speed
from launcher.forecast.machine import Machine, WhatIf, describe_machine
from launcher.forecast.placement import excess, usable_cards
from launcher.hardware.probe import Hardware
from launcher.hardware.types import Drive
from launcher.models.layout import EngineDevice, EngineOptions, KvType, Placement
from launcher.models.model import Model
from launcher.models.tuning import Tuning
from launcher.residency.state import Target
from launcher.residency.status import LoadPlan, Resident
from launcher.storage.profile import Profile
from launcher.storage.settings import SettingsFile
from launcher.worker.messages import Load, Snapshot

_REPLANS = 4
_ROOMY = ("fits", "spills")  # RAM to spare, in case a guess at the size is too high
_NOT_WORTH_READING_AHEAD = 0.02  # of the file


class Planner:
    def __init__(
        self,
        profile: Profile,
        settings: SettingsFile,
        hardware: Hardware,
        library: Library,
        learning: Learning,
        resident: Callable[[], Resident | None],
    ) -> None:
        self._profile = profile
        self._settings = settings
        self._hardware = hardware
        self._library = library
        self._learning = learning
        self._resident = resident
        self._oracle: EngineOracle | None = None
        self._lock = threading.Lock()
        self.standby = False  # whether a load can count on a standby worker

    @property
    def oracle(self) -> EngineOracle:
        settings = self._settings.now
        wanted = (self._profile.engine(settings.engine), settings.rpc_hosts)
        with self._lock:
            if not self._oracle or (self._oracle.engine, self._oracle.rpc_hosts) != wanted:
                self.close()
                self._oracle = EngineOracle(self._profile.cache, self._hardware, *wanted)
            return self._oracle

    def close(self) -> None:
        if self._oracle:
            self._oracle.close()

    def drive_of(self, path: str) -> Drive:
        drive = self._hardware.drive_of(path)
        return replace(drive, kind=self._settings.now.drive_classes.get(drive.mount, drive.kind))

    def machine(self, *, max_age: float = 2.0) -> Machine:
        """A broken engine sees no devices; asking it anything else names the fault."""
        devices: tuple[EngineDevice, ...] = ()
        with suppress(PreheatError):
            devices = self.oracle.devices().devices
        resident, private = self._resident(), 0
        if resident:
            with suppress(psutil.Error):
                memory = psutil.Process(resident.pid).memory_info()
                # Mapped weights are page cache, which is counted as available already.
                private = memory.rss - getattr(memory, "shared", 0)
        hardware = self._hardware
        # A reading from before the resident model arrived would count its memory twice.
        gpus = hardware.gpus(0 if resident and resident.buffers.devices else max_age)
        return describe_machine(
            hardware.system,
            hardware.ram(),
            gpus,
            devices,
            resident.buffers if resident else None,
            private,
        )

    def _footprint(
        self, model: Model, tuning: Tuning, machine: Machine, kv_type: KvType, ask: bool
    ) -> Footprint | None:
        if not model.files:
            return None
        cards = sorted(usable_cards(machine, tuning), key=lambda card: card.remote)
        everything = (len(model.facts.weights.dense) + 1,)
        options = EngineOptions(
            files=model.files,
            context=0,
            kv_type=kv_type,
            placement=Placement((cards[0].name,), everything) if cards else Placement(),
            repack=tuning.repack is not False,
            embeddings=model.facts.kind == "embedding",
            rpc_hosts=self.oracle.rpc_hosts,
        )
        samples = self.oracle.dry_run(model, options, sample_contexts(model.facts), ask=ask)
        return Footprint(model.facts.weights, samples) if samples else None

    def basis(
        self,
        model: Model,
        tuning: Tuning,
        what_if: WhatIf | None = None,
        *,
        machine: Machine | None = None,
        ask: bool = True,
        detailed: bool = True,
        destination: str | None = None,
    ) -> Basis:
        """Without `ask` only remembered dry runs are used. `detailed` adds what no list shows.

        A model that is not here yet has the `destination` that it would be downloaded to.
        """
        what_if, settings = what_if or WhatIf(), self._settings.now
        machine = machine or self.machine()
        footprint = q8_footprint = obstacle = None
        try:
            footprint = self._footprint(model, tuning, machine, tuning.kv_type, ask)
        except PreheatError as error:
            fixes = (
                (Fix("Use an f16 cache", replace(tuning, kv_type="f16")),)
                if error.code == "kv-type"
                else ()
            )
            obstacle = Advice(error.code, error.message, fixes)
        if footprint and detailed and tuning.kv_type == "f16":
            with suppress(PreheatError):
                q8_footprint = self._footprint(model, tuning, machine, "q8_0", ask)
        drive = self.drive_of(destination or model.path)
        stated = what_if.disk or settings.drive_classes.get(drive.mount)
        cached = (
            self._hardware.cached(model.files)
            if detailed and not (destination or what_if.disk)
            else None
        )
        return Basis(
            model=model,
            machine=what_if.apply(machine),
            drive=replace(drive, kind=stated or drive.kind),
            disk=disk_speed(drive, self._learning.calibration, stated),
            footprint=footprint or rough_footprint(model.facts, tuning.kv_type),
            q8_footprint=q8_footprint,
            obstacle=obstacle,
            cached_bytes=cached and cached.size,
            calibration=self._learning.calibration,
            bandwidths=self._learning.bandwidths,
            cores=self._hardware.cores(),
            rpc_hosts=settings.rpc_hosts,
            standby=self.standby,
            warm_up=settings.warm_up,
        )

    def exact_fit(self, basis: Basis, tuning: Tuning) -> Fit:
        """Has the engine size this very placement, and moves layers off any overfull card."""
        found, machine = basis.fit(tuning), basis.machine
        context = found.buffers.context
        if basis.footprint.rough:
            return found
        if machine.imagined and found.cards:  # no engine has that card, but the totals can be exact
            options = basis.options(tuning, replace(found, placement=Placement()))
            footprint = basis.footprint
            if not footprint.samples[0].devices:
                footprint = replace(
                    footprint, samples=self.oracle.dry_run(basis.model, options, (context,))
                )
            return replace(found, buffers=footprint.buffers(context, found.placement))
        for attempt in range(_REPLANS, -1, -1):
            (buffers,) = self.oracle.dry_run(basis.model, basis.options(tuning, found), (context,))
            over = excess(buffers, found.cards)
            if not over or tuning.gpu_layers is not None or not attempt:
                break
            # Take from each overfull card what the estimate left unused, and what it got wrong.
            cards = tuple(
                replace(
                    c,
                    free=(c.total or 0)
                    - (c.others or 0)
                    - (c.budget or 0)
                    + found.buffers.devices[c.name].total
                    - over[c.name],
                )
                if c.name in over
                else c
                for c in machine.cards
            )
            machine = replace(machine, cards=cards)
            found = replace(fit(basis.footprint, context, machine, tuning), cards=found.cards)
        return replace(found, buffers=buffers, exact=True)

    def refine(self, basis: Basis, tuning: Tuning) -> Estimate:
        try:
            return basis.estimate(tuning, self.exact_fit(basis, tuning))
        except PreheatError as error:
            return dataclasses.replace(basis, obstacle=Advice(error.code, error.message)).estimate(
                tuning
            )

    def estimate(self, model: Model, tuning: Tuning, what_if: WhatIf | None = None) -> Estimate:
        return self.refine(self.basis(model, tuning, what_if), tuning)

    def load_plan(self, target: Target, warm_up: bool | None, standby: bool) -> LoadPlan:
        """Every wake-up waits for this, so it asks for a dry run only where one decides."""
        model, tuning, settings = (
            self._library.fresh(target.model),
            target.tuning,
            self._settings.now,
        )
        if model.problem:
            raise PreheatError(f"{model.name}: {model.problem}", "bad-file")
        if settings.rpc_hosts:
            self.oracle.devices()  # a host that is down must be named, not silently left out
        machine = self.machine(max_age=0)
        on_gpu = bool(usable_cards(machine, tuning))
        warm_up = settings.warm_up if warm_up is None else warm_up
        cached = self._hardware.cached(model.files)
        basis = self.basis(model, tuning, machine=machine, ask=on_gpu, detailed=False)
        if basis.obstacle:
            raise PreheatError(basis.obstacle.message, basis.obstacle.code)
        basis = dataclasses.replace(
            basis, standby=standby, warm_up=warm_up, cached_bytes=cached and cached.size
        )
        found = basis.fit(tuning)
        if on_gpu and (found.verdict != "fits" or len(found.placement.devices) > 1):
            found = self.exact_fit(basis, tuning)
        options = basis.options(tuning, found)
        forecast = basis.load(options, found)
        size = model.size_bytes or 0
        uncached = size - (cached.size if cached else 0)
        snapshot = Snapshot(
            path=str(self._profile.conversations / digest(model.path)),
            key=digest(model.identity, self.oracle.stamp, options.kv_type, options.context),
            max_bytes=settings.conversations_limit_bytes,
        )
        command = Load(
            options=options,
            warm_up=warm_up,
            uncached_bytes=uncached if uncached > size * _NOT_WORTH_READING_AHEAD else 0,
            read_ahead=not forecast.always_cold,
            filled_bytes=basis.filled_bytes(options, found) if found.verdict in _ROOMY else 0,
            snapshot=snapshot if settings.resume_conversations and not options.embeddings else None,
        )
        return LoadPlan(command, forecast.phases_now, found, basis.drive)
