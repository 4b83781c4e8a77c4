"""The state between warm and cold: no process and no VRAM, but the file stays in the page cache."""

import math
import time
from collections.abc import Callable
from contextlib import suppress

from launcher.app.residents import Residents
from launcher.app.selection import Selection
from launcher.app.watches.loop import LEISURELY_SECONDS
from launcher.common.reading import read_through
from launcher.hardware.probe import Hardware
from launcher.models.model import Model
from launcher.storage.settings import SettingsFile

_CACHED_ENOUGH = 0.95
_LEFT_FOR_OTHERS = 0.15  # of all RAM
_FIRST_PAUSE_SECONDS = 60.0
_LONGEST_PAUSE_SECONDS = 3600.0


class CacheKeeper:
    def __init__(self, hardware: Hardware) -> None:
        self._hardware = hardware
        self._pause = _FIRST_PAUSE_SECONDS
        self._resume_at = -math.inf
        self.holding: str | None = None  # the path of a model that was cached at the last look

    def _has_room(self, size: int) -> bool:
        ram = self._hardware.ram()
        return ram.available_bytes - size > ram.total_bytes * _LEFT_FOR_OTHERS

    def tend(self, model: Model, now: float, wanted: Callable[[], bool]) -> None:
        """Reads the file back in if it has dropped out, waiting twice as long each time."""
        size = model.size_bytes or 0
        cached = self._hardware.cached(model.files)
        self.holding = model.path if cached and cached.size >= size * _CACHED_ENOUGH else None
        if self.holding and now > self._resume_at + self._pause:
            self._pause = _FIRST_PAUSE_SECONDS
        if self.holding or cached is None or now < self._resume_at or not self._has_room(size):
            return
        self._resume_at = now + self._pause
        self._pause = min(2 * self._pause, _LONGEST_PAUSE_SECONDS)
        with suppress(OSError):
            for _ in read_through(model.files):
                if not wanted() or not self._has_room(size):
                    return
            self.holding = model.path


class PageCacheWatch:
    """Has `CacheKeeper`s tend the model that was unloaded last, and any that stepped aside."""

    def __init__(
        self, residents: Residents, selection: Selection, settings: SettingsFile, hardware: Hardware
    ) -> None:
        self._residents = residents
        self._selection = selection
        self._settings = settings
        self._hardware = hardware
        self._keeper = CacheKeeper(hardware)
        self._keepers: dict[str, CacheKeeper] = {}
        self._closed = False

    @property
    def interval(self) -> float | None:
        return LEISURELY_SECONDS if self._settings.now.keep_cached or self._keepers else None

    def _may_read(self) -> bool:
        snapshot = self._residents.snapshot
        return not (self._closed or snapshot.on_battery or snapshot.is_working)

    def look(self) -> None:
        snapshot, wanted = self._residents.snapshot, self._settings.now.keep_cached
        cold = [status for status in snapshot.models.values() if status.stage == "cold"]
        target = max(cold, key=lambda status: status.last_used).target if cold else None
        model = target.model if target else self._selection.default_model
        if wanted and model and snapshot.of(model.path).stage == "cold" and self._may_read():
            self._keeper.tend(model, time.monotonic(), self._may_read)
        self._residents.cached = self._keeper.holding if wanted else None
        displaced = [target.model for target in snapshot.displaced]
        self._keepers = {
            one.path: self._keepers.get(one.path) or CacheKeeper(self._hardware)
            for one in displaced
        }
        for one in displaced:
            if snapshot.of(one.path).stage == "cold" and self._may_read():
                self._keepers[one.path].tend(one, time.monotonic(), self._may_read)

    def close(self) -> None:
        self._closed = True
