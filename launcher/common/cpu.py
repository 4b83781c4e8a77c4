"""How much the processors have computed."""

from collections.abc import Iterable

import psutil


def busy_seconds(cpus: Iterable[int]) -> float:
    """Returns how long these CPUs have worked since the system started. Linux counts a lowered
    priority apart, but such a program still gets its full share against another session or app."""
    times = psutil.cpu_times(percpu=True)
    own = (times[cpu] for cpu in cpus if cpu < len(times))
    return sum(one.user + one.system + getattr(one, "nice", 0.0) for one in own)
