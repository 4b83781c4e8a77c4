"""How much the processors have computed."""

import time
from collections.abc import Iterable, Sequence

import psutil

_LEAST_RIVALRY_SECONDS = 0.08  # the system counts in steps of 10 to 16 ms


def busy_seconds(cpus: Iterable[int]) -> float:
    """Returns how long these CPUs have worked since the system started. Linux counts a lowered
    priority apart, but such a program still gets its full share against another session or app."""
    times = psutil.cpu_times(percpu=True)
    own = (times[cpu] for cpu in cpus if cpu < len(times))
    return sum(one.user + one.system + getattr(one, "nice", 0.0) for one in own)


class Rivalry:
    """Measures whether other programs want the cores of the thread that makes it, from then on."""

    def __init__(self, cpus: Sequence[int], threads: int) -> None:
        self._cpus = cpus or range(psutil.cpu_count() or 1)
        self._spare_cores = max(0, len(self._cpus) - threads)
        self._start = self._read()

    def _read(self) -> tuple[float, float, float]:
        others = busy_seconds(self._cpus) - time.process_time()
        return time.perf_counter(), time.thread_time(), others

    def starved_seconds(self, *, also_waited: bool) -> float | None:
        """Returns for how long the thread was kept off the CPU, or None if it had no rival. If it
        also waited for a drive or a card, then no time can be laid at the rival's door."""
        now = self._read()
        passed, ran, others = (
            after - before for before, after in zip(self._start, now, strict=True)
        )
        taken = others - self._spare_cores * passed
        if taken < max(passed / 2, _LEAST_RIVALRY_SECONDS):
            return None
        return 0.0 if also_waited else min(taken, max(0.0, passed - ran))
