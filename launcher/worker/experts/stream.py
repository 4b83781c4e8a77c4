"""Reads experts ahead of the computing, and keeps the most used ones in RAM.

Left to itself the system faults them in a few pages at a time, and a prompt that passes over more
than fits pushes out each part just before it is needed again.
"""

import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from launcher.common.reading import read_spans
from launcher.common.units import MIB
from launcher.worker.experts.mapping import Mapping
from launcher.worker.experts.table import ExpertTable, Key, runs
from launcher.worker.experts.usage import ExpertUsage

_READERS = 4  # for a token's scattered experts; a sweep takes one, as a hard disk likes it
_SWEEP_BYTES = 128 * MIB  # at a time
_SWEEP_FROM = 2  # picks for each expert, on average: then most are needed
_LAYERS_AHEAD = 2
_REST_SECONDS = 2.0  # before the usage is saved


class _Run(NamedTuple):
    layer: int
    first: int
    length: int

    @property
    def keys(self) -> list[Key]:
        return [(self.layer, self.first + step) for step in range(self.length)]


class ExpertStream:
    """`room` gives the bytes of RAM that experts may take now."""

    def __init__(self, table: ExpertTable, usage: ExpertUsage, room: Callable[[], int]) -> None:
        self._table = table
        self._usage = usage
        self._room = room
        self._mapping = Mapping(())
        self._changed = threading.Condition()
        self._held: dict[Key, None] = {}  # in the order of arrival, with those on their way
        self._held_bytes = 0
        self._coming: set[Key] = set()
        self._sweep: deque[_Run] = deque()
        self._urgent: deque[_Run] = deque()
        self._leaving: deque[_Run] = deque()
        self._chosen: dict[int, Counter[int]] = {}  # in this batch
        self._sweeping = self._closed = False
        self._cancelled: Callable[[], bool] | None = None
        self._budget = room()
        self._token_bytes = sum(table.sizes.values()) * table.used
        self.waited = 0.0  # seconds, in all

    def start(self, paths: Iterable[str]) -> None:
        """Brings back the experts that were used most. Call it once the model is loaded."""
        self._mapping, scores = Mapping(paths), self._usage.scores
        wanted, left = [], self._kept_bytes
        for key in sorted(self._all(), key=lambda key: -scores.get(key, 0.0)):
            if (left := left - self._table.sizes[key[0]]) < 0:
                break
            wanted.append(key)
        half = len(wanted) // 2 if scores else 0
        self._sweep.extend((*self._runs(wanted[:half]), *self._runs(wanted[half:])))
        for number in range(_READERS):
            threading.Thread(target=self._serve, args=(number == 0,), daemon=True).start()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
            if self._usage.unsaved:
                self._usage.save()

    @contextmanager
    def batch(self, tokens: int, cancelled: Callable[[], bool] | None) -> Iterator[None]:
        table = self._table
        with self._changed:
            self._budget, self._cancelled = self._room(), cancelled
            self._sweeping = tokens * table.used >= _SWEEP_FROM * table.count
            self._sweep.clear()
            if self._sweeping:  # the last layer computes only the tokens that are sampled from
                self._trim(self._kept_bytes, below=table.last_layer + 1)
                ahead = (key for key in self._all() if key[0] != table.last_layer)
                self._sweep.extend(self._runs(key for key in ahead if key not in self._held))
            self._changed.notify_all()
        try:
            yield
        finally:
            with self._changed:
                self._sweep.clear()
                self._usage.add(self._chosen, table.used)
                self._chosen, self._sweeping, self._cancelled = {}, False, None
                self._trim(self._budget - self._token_bytes, below=table.last_layer + 1)

    def routed(self, layer: int, counts: Counter[int]) -> None:
        """Returns when the chosen experts are in RAM."""
        if layer not in self._table.sizes:
            return
        started = time.perf_counter()
        needed = {(layer, expert) for expert in counts if 0 <= expert < self._table.count}
        with self._changed:
            self._chosen[layer] = counts
            if self._sweeping:
                self._trim(self._kept_bytes, below=layer)
            if self._has(needed):
                return
            while not (self._has(needed) or (self._cancelled and self._cancelled())):
                # Each time, because a sweep drops the layers that it takes to be done.
                swept = (run for run in self._sweep if self._sweeping and run.layer == layer)
                missing = needed - self._held.keys() - {key for run in swept for key in run.keys}
                self._urgent.extend(map(self._claim, self._runs(missing)))
                self._changed.notify_all()
                self._changed.wait(0.1)
        self.waited += time.perf_counter() - started

    def _has(self, keys: set[Key]) -> bool:
        return keys <= self._held.keys() and keys.isdisjoint(self._coming)

    def _all(self) -> Iterator[Key]:
        return ((layer, n) for layer in self._table.sizes for n in range(self._table.count))

    def _runs(self, keys: Iterable[Key]) -> list[_Run]:
        longest = max(1, _SWEEP_BYTES // max(self._table.sizes.values()))
        return [_Run(*run) for run in runs(keys, longest)]

    @property
    def _kept_bytes(self) -> int:
        """Returns what is kept during a sweep. The rest of the budget is for reading ahead."""
        ahead = _LAYERS_AHEAD * self._table.count * max(self._table.sizes.values())
        return max(self._budget // 2, self._budget - ahead)

    def _claim(self, run: _Run) -> _Run:
        new = [key for key in run.keys if key not in self._held]
        self._held |= dict.fromkeys(new)
        self._held_bytes += len(new) * self._table.sizes[run.layer]
        self._coming.update(new)
        return run

    def _trim(self, to: int, below: int) -> None:
        """Lets the least used go, and of equals the newest. Only layers that are done lose any."""
        if self._held_bytes <= to:
            return
        scores, leaving = self._usage.scores, []
        done = (key for key in reversed(self._held) if key[0] < below and key not in self._coming)
        for key in sorted(done, key=lambda key: scores.get(key, 0.0)):
            if self._held_bytes <= to:
                break
            del self._held[key]
            self._held_bytes -= self._table.sizes[key[0]]
            leaving.append(key)
        self._leaving.extend(self._runs(leaving))
        self._changed.notify_all()

    def _may_sweep(self) -> bool:
        """Whatever the budget, the layer that is being waited for is read."""
        while self._sweep and self._sweep[0].layer < max(self._chosen, default=0):
            self._sweep.popleft()
        if not self._sweep:
            return False
        run = self._sweep[0]
        size = run.length * self._table.sizes[run.layer]
        return run.layer in self._chosen or self._held_bytes + size <= self._budget

    def _serve(self, sweeps: bool) -> None:
        while True:
            with self._changed:
                if self._closed:
                    return
                if self._urgent:
                    run, carry_out = self._urgent.popleft(), self._read
                elif self._leaving and not sweeps:
                    run, carry_out = self._leaving.popleft(), self._drop
                elif sweeps and self._may_sweep():
                    run, carry_out = self._claim(self._sweep.popleft()), self._read
                else:
                    unsaved = sweeps and self._usage.unsaved
                    if not self._changed.wait(_REST_SECONDS if sweeps else None) and unsaved:
                        self._usage.save()
                    continue
            carry_out(run)

    def _drop(self, run: _Run) -> None:
        for span in self._table.spans(*run):
            self._mapping.drop(span)

    def _read(self, run: _Run) -> None:
        with suppress(OSError):  # the engine meets the same fault, and reports it
            deque(read_spans(self._table.spans(*run)), maxlen=0)
        with self._changed:
            self._coming.difference_update(run.keys)
            self._changed.notify_all()
