"""Follows whether each resident is still on its cards, and brings a kept one back."""

import threading
import time

from launcher.common.signal import Signal
from launcher.forecast.memory.paging import Paging, observe, wants_heartbeat
from launcher.hardware.probe import Hardware
from launcher.residency.policy.events import Heartbeat
from launcher.residency.process.supervisor import Supervisor
from launcher.residency.status import Resident

_SEVERITY = ("resident", "spilled", "paged-out")
_INTERVAL_SECONDS = 2.0  # some cards evict an idle model within seconds
_SLOW_INTERVAL_SECONDS = 10.0  # where the system has reported no counters

Key = tuple[int, float, int]


def _key(resident: Resident) -> Key:
    return resident.pid, resident.ready_at, resident.buffers.context  # growing moves memory


class PagingWatch:
    def __init__(self, supervisor: Supervisor, hardware: Hardware) -> None:
        self._supervisor = supervisor
        self._hardware = hardware
        self._lock = threading.Lock()
        self._seen: dict[Key, dict[str, Paging]] = {}  # and then by card
        self.changed: Signal[[Resident]] = Signal()

    @property
    def interval(self) -> float | None:
        offloaded = [one for one in self._supervisor.snapshot.residents if one.buffers.devices]
        # The counters of a new process may take a moment to appear.
        since = time.perf_counter() - _SLOW_INTERVAL_SECONDS
        if any(self.worst(one) or one.ready_at > since for one in offloaded):
            return _INTERVAL_SECONDS
        return _SLOW_INTERVAL_SECONDS if offloaded else None

    def worst(self, resident: Resident | None) -> Paging | None:
        """Returns None where the system does not page GPU memory, or does not say."""
        cards = self._seen.get(_key(resident), {}) if resident else {}
        return max(
            cards.values(), key=lambda p: (_SEVERITY.index(p.residence), p.displaced), default=None
        )

    def look(self) -> None:
        """A model that is answering is left alone."""
        for status in self._supervisor.snapshot.models.values():
            if status.resident and not status.busy:
                self.look_at(status.resident)

    def look_at(self, resident: Resident) -> None:
        snapshot = self._supervisor.snapshot
        status = snapshot.of(resident.target.path)
        if status.resident is not resident or not resident.buffers.devices:
            return
        with self._lock:
            before = self.worst(resident)
            seen = {key: self._seen.get(key, {}) for key in map(_key, snapshot.residents)}
            cards = self._observe(resident, dict(seen[_key(resident)]))
            self._seen = seen | {_key(resident): cards}
            after = self.worst(resident)
        was, now = (found.residence if found else "resident" for found in (before, after))
        if was != now:
            self.changed.emit(resident)
        watched = cards.values()
        if (
            status.pinned
            and any(map(wants_heartbeat, watched))
            and all(p.has_room for p in watched)
        ):
            self._supervisor.post(Heartbeat(resident.target.path))

    def _observe(self, resident: Resident, cards: dict[str, Paging]) -> dict[str, Paging]:
        planned = {
            card.gpu: resident.buffers.devices[card.name].total
            for card in resident.cards
            if not card.unified
        }
        shares = [share for share in self._hardware.shares(resident.pid) if share.gpu in planned]
        gpus = {gpu.id: gpu for gpu in self._hardware.gpus(0)} if shares else {}
        for share in shares:
            if share.gpu in gpus:
                earlier = cards.get(
                    share.gpu, Paging(planned[share.gpu], resident.buffers.pinned_bytes)
                )
                cards[share.gpu] = observe(earlier, share, gpus[share.gpu])
        return cards
