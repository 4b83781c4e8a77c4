"""The queue of downloads. Unfinished ones are remembered, and wait paused after a restart."""

import logging
import shutil
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import msgspec

from launcher.common.errors import PreheatError, own_fault
from launcher.common.files import locked, try_to_delete
from launcher.common.signal import Signal
from launcher.hub.offer import Offer
from launcher.library.library import Library
from launcher.storage.downloads import DownloadFile, DownloadOrder
from launcher.storage.profile import Profile

_log = logging.getLogger(__name__)
_REPORT_EVERY_SECONDS = 0.1
_RATE_WINDOW = 50  # reports
_TELLING_SECONDS = 2.0
_VERSIONS = 3  # of a file that keeps changing, before the download gives up


@dataclass(frozen=True)
class Transfer:
    order: DownloadOrder
    state: Literal["running", "paused", "failed", "done"] = "paused"
    activity: str = "connecting"
    done: int = 0
    total: int | None = None
    rate: float | None = None
    error: PreheatError | None = None

    @property
    def seconds_left(self) -> float | None:
        return (self.total - self.done) / self.rate if self.rate and self.total else None


class Downloads:
    def __init__(self, profile: Profile, library: Library, notify: Callable[[str], None]) -> None:
        self._file = DownloadFile(profile.data / "downloads.json", notify)
        self._library = library
        self._latest: dict[DownloadOrder, DownloadOrder] = {}  # as the server last had its files
        self._runs: dict[DownloadOrder, tuple[threading.Thread, threading.Event]] = {}
        stored = self._file.read()
        self.rate = stored.rate  # bytes/s of the last download
        self.transfers = {order: Transfer(order) for order in stored.unfinished}
        self.changed: Signal[[Transfer]] = Signal()

    def order(self, offer: Offer | None) -> DownloadOrder:
        if offer and offer.problem:
            raise PreheatError(offer.problem)
        order = DownloadOrder(str(self._library.download_folder), offer)
        running = (t.order for t in tuple(self.transfers.values()) if t.state == "running")
        return next((one for one in running if one.path == order.path), order)

    def start(self, order: DownloadOrder) -> None:
        """Begins a download, or resumes one."""
        earlier = self._runs.get(order)
        if earlier and earlier[0].is_alive() and not earlier[1].is_set():
            return
        for other, transfer in tuple(self.transfers.items()):
            if transfer.state != "running" and other != order and other.path == order.path:
                self._latest[order] = self._latest.pop(other, other)
                del self.transfers[other]
        stop = threading.Event()
        thread = threading.Thread(
            target=self._run,
            args=(order, stop, earlier and earlier[0]),
            name="download",
            daemon=True,
        )
        self._runs[order] = (thread, stop)
        self._update(order, state="running", activity="connecting", error=None, rate=None)
        thread.start()

    def pause(self, order: DownloadOrder) -> None:
        if order in self._runs:
            self._runs[order][1].set()
        if self.transfers[order].state == "running":
            self._update(order, state="paused", rate=None)

    def wait(self, order: DownloadOrder) -> Path:
        thread = self._runs[order][0]
        while thread.is_alive():
            thread.join(0.2)
        if error := self.transfers[order].error:
            raise error
        return order.path

    def discard(self, order: DownloadOrder) -> None:
        """Forgets a download, and deletes what it has fetched unless it is finished. May block."""
        self.pause(order)
        if order in self._runs:
            self._runs.pop(order)[0].join(5)
        try:
            with locked(order.path, 0, transient=True):
                if order.offer:
                    for part in _parts(self._latest.pop(order, order)):
                        try_to_delete(part)
                else:
                    shutil.rmtree(order.path.parent / ".starter", ignore_errors=True)
        except PreheatError as error:
            if error.code == "busy":
                raise
        transfer = self.transfers.pop(order)
        self._file.note(order, unfinished=False)
        self.changed.emit(transfer)

    def close(self) -> None:
        for thread, stop in self._runs.values():
            stop.set()
            thread.join(2)

    def _update(self, order: DownloadOrder, **changes: object) -> None:
        transfer = replace(self.transfers.get(order, Transfer(order)), **changes)  # type: ignore[arg-type]
        self.transfers[order] = transfer
        self.changed.emit(transfer)

    def _run(
        self, order: DownloadOrder, stop: threading.Event, earlier: threading.Thread | None
    ) -> None:
        if earlier:
            earlier.join()
        if all(one.path != order.path for one in self._file.read().unfinished):
            self._file.note(order, unfinished=True)
        try:
            self._fetch(order, stop)
        except Exception as error:
            if not isinstance(error, PreheatError):
                _log.exception("A download failed")
                error = own_fault(error)
            if not stop.is_set():
                self._update(order, state="failed", error=error, rate=None)
            return
        self._file.note(order, unfinished=False, rate=self.rate)
        self._library.rescan()
        self._update(order, state="done", rate=None)

    def _fetch(self, order: DownloadOrder, stop: threading.Event) -> None:
        # These bring HTTP and NumPy, which start-up does without.
        from launcher.hub.client import HubClient
        from launcher.hub.download import download, remeasured
        from launcher.hub.starter import fetch_starter

        recent: deque[tuple[float, int]] = deque(maxlen=_RATE_WINDOW)

        def report(activity: str, done: int, total: int) -> None:
            now = time.monotonic()
            if stop.is_set():
                return
            if activity != self.transfers[order].activity:
                recent.clear()
            elif recent and now - recent[-1][0] < _REPORT_EVERY_SECONDS:
                return
            recent.append((now, done))
            span = now - recent[0][0]
            rate = (done - recent[0][1]) / span if span else None
            if activity == "downloading" and span >= _TELLING_SECONDS:
                self.rate = rate
            self._update(order, activity=activity, done=done, total=total, rate=rate)

        with HubClient() as client, locked(order.path, 0, transient=True), ExitStack() as locks:
            if not (offer := order.offer):
                if not order.path.exists():
                    fetch_starter(client, order.path, report, stop)
                return
            folder = Path(order.folder)
            try:
                if offer.projector:
                    locks.enter_context(locked(offer.destinations(folder)[-1], 0, transient=True))
            except PreheatError:  # it is coming with another quantization
                offer = msgspec.structs.replace(offer, projector=None)
            for attempts_left in reversed(range(_VERSIONS)):
                files = tuple(remeasured(client, file) for file in offer.files)
                offer = msgspec.structs.replace(offer, files=files)
                self._renew(order, offer)
                try:
                    download(client, offer.all_files, offer.destinations(folder), report, stop)
                    return
                except PreheatError as error:
                    if error.code != "changed" or not attempts_left:
                        raise

    def _renew(self, order: DownloadOrder, offer: Offer) -> None:
        """A direct link may lead to another version than before. What came of the old one goes."""
        assert order.offer
        now = DownloadOrder(order.folder, msgspec.structs.replace(order.offer, files=offer.files))
        stored = [one for one in self._file.read().unfinished if one.path == order.path]
        for earlier in (order, self._latest.get(order, order), *stored):
            for part in _parts(earlier) - _parts(now):
                try_to_delete(part)
        self._latest[order] = now
        self._file.note(now, unfinished=True)


def _parts(order: DownloadOrder) -> set[Path]:
    from launcher.hub.download import partial_path

    assert order.offer
    places = order.offer.destinations(Path(order.folder))
    return set(map(partial_path, order.offer.all_files, places))
