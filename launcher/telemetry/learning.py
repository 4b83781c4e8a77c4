"""What this machine's history says about its speeds. Every load and reply refines it."""

import threading
import time
from collections.abc import Callable

from msgspec.structs import replace

from launcher import ENGINE_VERSION
from launcher.common.cache import DiskCache, digest
from launcher.common.phases import Fetch
from launcher.common.signal import Signal
from launcher.forecast.machine.checks import CPU, Check, Spill
from launcher.forecast.time.calibration import Calibration
from launcher.forecast.time.load import workload_of
from launcher.forecast.time.load_key import load_key
from launcher.forecast.time.prompt_pace import PromptSample
from launcher.forecast.time.samples import LoadSample, ReadSample, Trial
from launcher.forecast.time.speed import Learned, ReplySample, Traffic, learn_speeds
from launcher.models.layout import EngineOptions
from launcher.models.model import Model
from launcher.residency.status import Resident
from launcher.storage.checks import CheckFile
from launcher.storage.history import History
from launcher.storage.migrations.history import EARLIER_KEY, earlier_load_key
from launcher.storage.profile import Profile
from launcher.storage.settings import SettingsFile
from launcher.waits.records import RequestRecord

_LOADS = 40
_SPILL_SECONDS = 30 * 86_400  # after that, the whole card is tried again
_READS = 200
_REPLIES = 200
_TELLING_AFTER_A_LOAD = 256  # tokens
_TELLING_SHARE = 0.8  # a read that was partly cached says little about the drive


def _sample_of(record: RequestRecord, traffic: Traffic) -> ReplySample:
    sample = ReplySample(traffic, record.sustained_speed, depth=record.depth)
    if record.ttft is None:
        return sample
    if record.images:
        return sample._replace(per_image_token=record.seconds_of("images") / record.image_tokens)
    start, end = record.reused_tokens or 0, record.prompt_tokens or 0
    # A request that waits for a load also brings the weights in, which a short prompt cannot hide.
    is_telling = not record.load_seconds or end - start >= _TELLING_AFTER_A_LOAD
    prompt = PromptSample(start, end, record.phases.get("prefill", 0.0)) if is_telling else None
    return sample._replace(prompt_speed=record.prompt_speed, prompt=prompt)


class Learning:
    def __init__(
        self,
        history: History,
        profile: Profile,
        settings: SettingsFile,
        notify: Callable[[str], None],
    ) -> None:
        self._profile = profile
        self._settings = settings
        self._checks = CheckFile(profile.checks, notify)
        self._compiled = DiskCache(profile.cache / "kernels", bool)
        self._spills = DiskCache(profile.cache / "spills", dict[str, Spill])
        self._history = history
        self._lock = threading.Lock()
        self._calibration: Calibration | None = None
        self._outside_changes: int | None = None  # of the history, as of that calibration
        self._speeds: tuple[Learned, dict[str, Check]] | None = None  # and the checks before them
        self._fresh_memory: Fetch | None = None
        self.changed: Signal[[]] = Signal()

    @property
    def calibration(self) -> Calibration:
        with self._lock:
            if self._calibration is None:
                self._calibration = self._calibrate()
            return self._calibration

    @property
    def speeds(self) -> Learned:
        if self._speeds is None or self._speeds[1] != self.checks:
            self.learn_speeds()
        return self._speeds[0] if self._speeds else Learned()

    @property
    def build(self) -> str:
        """The name of the engine build that is in use."""
        return self._profile.build(self._settings.now.engine)

    @property
    def checks(self) -> dict[str, Check]:
        """Returns the checks of the engine in use, by device."""
        engine = (self.build, ENGINE_VERSION)
        return {c.device: c for c in self._checks.all() if (c.build, c.engine_version) == engine}

    def add_check(self, check: Check) -> None:
        self._checks.add(check)
        self.changed.emit()

    @property
    def spills(self) -> dict[str, Spill]:
        """Returns the recent spills under the engine in use, by the id of each GPU."""
        known, since = self._spills.get(digest(self.build)) or {}, time.time() - _SPILL_SECONDS
        return {gpu: spill for gpu, spill in known.items() if spill.at > since}

    def add_spill(self, gpu: str, spill: Spill) -> None:
        self._spills.put(digest(self.build), self.spills | {gpu: spill})
        self.changed.emit()

    @property
    def compiled_kernels(self) -> frozenset[str]:
        return self._compiled.keys()

    def note_compiled(self, resident: Resident) -> None:
        if resident.plan.first_use_of:
            self._compiled.put(resident.plan.first_use_of, True)

    @property
    def has_earlier_loads(self) -> bool:
        return any(load.key.startswith(EARLIER_KEY) for load in self.calibration.loads)

    def adopt_earlier_loads(self, model: Model, options: EngineOptions) -> None:
        """Finishes the migration of this model's loads with these options."""
        if loads := self.calibration.loads_of(earlier := earlier_load_key(model, options)):
            if loads[-1].workload.copied or loads[-1].workload.copied_k_quants:
                options = replace(options, repacks_later=False)  # as it was then
            self._history.rekey_loads(earlier, load_key(model, options))
            self._calibration = self._calibrate()

    def follow(self) -> None:
        """Takes up what another process has measured since this one last looked."""
        if self._calibration is None:
            return
        if self._history.outside_changes() != self._outside_changes:
            self._refresh()
        elif self._speeds and self._speeds[1] != self.checks:
            self.learn_speeds()
            self.changed.emit()

    def _calibrate(self) -> Calibration:
        self._outside_changes = self._history.outside_changes()
        return Calibration(
            self._history.latest(LoadSample, _LOADS),
            self._history.latest(ReadSample, _READS),
            self._history.latest(Trial, _READS),
            self._fresh_memory,
        )

    def learn_speeds(self) -> None:
        """A check outdates the replies before it."""
        checks = self.checks
        since = {
            on_gpu: max((c.at for c in checks.values() if (c.device != CPU) == on_gpu), default=0)
            for on_gpu in (True, False)
        }
        replies = [
            _sample_of(record, record.traffic)
            for record in self._history.latest(RequestRecord, _REPLIES)
            if record.traffic and record.at > since[bool(record.traffic.gpu)]
        ]
        self._speeds = (learn_speeds(replies), checks)

    def add(self, sample: ReadSample | Trial) -> None:
        self._history.add(sample)
        self._refresh()

    def add_request(self, record: RequestRecord) -> None:
        """Learning takes time from the next request, so it waits while a reply holds no news."""
        is_news = record.traffic and self.speeds.lacks(_sample_of(record, record.traffic))
        self._history.add(record, record.model)
        if is_news or record.start == "first" or (record.traffic and record.waited_long):
            self.learn_speeds()
        if is_news:
            self.changed.emit()

    def add_fresh_memory(self, timing: Fetch) -> None:
        """It is not stored, since the first load times the same."""
        self._fresh_memory = timing
        self._refresh()

    def add_load(self, resident: Resident) -> None:
        model, plan = resident.target.model, resident.plan
        options, uncached = plan.command.options, plan.command.uncached_bytes
        workload = workload_of(
            model.facts, options, resident.buffers, plan.fit.cards, standby=resident.from_standby
        )
        key, first_use = load_key(model, options), plan.command.compiles
        expected = sum(plan.expected.values()) - resident.deferred_seconds
        sample = LoadSample(
            key,
            workload,
            resident.times,
            resident.fetch,
            first_use,
            is_disturbed=resident.starved_seconds is not None,
            forecast_seconds=None if resident.target.is_trial else expected,
        )
        self._history.add(sample, model.name)
        if resident.read_seconds and uncached >= _TELLING_SHARE * model.load_bytes:
            self._history.add(ReadSample(plan.drive.mount, uncached, resident.read_seconds))
        self._refresh()

    def flush(self) -> None:
        """Raises if what was learned cannot be saved."""
        self._history.flush()

    def _refresh(self) -> None:
        self._calibration = self._calibrate()
        self.changed.emit()
