"""The background thread for everything that has to be looked at now and then."""

import logging
import threading
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from launcher.app.cache_keeper import CacheKeeper
from launcher.common.errors import PreheatError
from launcher.residency.state import Release
from launcher.residency.status import Status

if TYPE_CHECKING:
    from launcher.app.facade import Preheat

_log = logging.getLogger(__name__)
_PAGING_SECONDS = 2.0  # some cards evict an idle model within seconds
_LEISURELY_SECONDS = 10.0


class Caretaker(threading.Thread):
    def __init__(self, app: "Preheat") -> None:
        super().__init__(name="caretaker", daemon=True)
        self._app = app
        self._keeper = CacheKeeper(app.hardware)
        self._wake = threading.Event()
        self._closed = False
        self._stage = app.status.stage
        app.supervisor.changed.connect(self._status_changed)
        app.settings.changed.connect(lambda *_: self._wake.set())

    @property
    def cached(self) -> str | None:
        """The path of the model whose file is being kept in the page cache."""
        return self._keeper.holding if self._app.settings.now.keep_cached else None

    def _status_changed(self, status: Status) -> None:
        if status.stage != self._stage:
            self._stage = status.stage
            self._wake.set()

    def _prepare(self) -> None:
        """Asks now what the first load would otherwise wait for."""
        planner = self._app.planner
        if planner.machine().unused_gpus:  # the remembered answer may be from before a driver fix
            with suppress(PreheatError):
                planner.oracle.devices(refresh=True)
        self._app.learning.learn_speeds()

    def run(self) -> None:
        self._prepare()
        while not self._closed:
            try:
                self.tend()
            except Exception:
                _log.exception("The caretaker met an error")
            self._wake.wait(self._pause())
            self._wake.clear()

    def close(self) -> None:
        self._closed = True
        self._wake.set()
        if self.is_alive():
            self.join(2)  # it may be stuck in a dead drive

    def _pause(self) -> float | None:
        settings = self._app.settings.now
        resident = self._app.status.resident
        fresh = resident and time.perf_counter() - resident.ready_at < _LEISURELY_SECONDS
        # The counters of a new process may take a moment to appear.
        if self._app.paging.worst or (resident and resident.buffers.devices and fresh):
            return _PAGING_SECONDS
        needed = resident or settings.keep_cached or settings.release_on_battery
        return _LEISURELY_SECONDS if needed else None

    def tend(self) -> None:
        app = self._app
        settings, status = app.settings.now, app.status
        app.set_on_battery(settings.release_on_battery and app.hardware.on_battery())
        if status.resident and not status.busy:
            app.paging.look()
            model = status.resident.target.model
            now = app.library.fresh(model)
            if now.identity != model.identity and not now.problem:  # a deleted file goes on serving
                app.library.rescan()
                app.supervisor.post(Release(model.identity, "its file changed"))
        elif status.stage == "cold":
            app.conversations.trim(settings.conversation_room)
            last = status.target.model if status.target else app.default_model
            if last and settings.keep_cached and not app.on_battery:
                self._keeper.tend(
                    last, time.monotonic(), lambda: app.status.stage == "cold" and not self._closed
                )
