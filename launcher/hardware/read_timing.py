"""What timing reads can tell about a file and its drive."""

import os
import random
import time
from collections.abc import Sequence

from launcher.common.reading import read_through

_SAMPLES = 24
_PAGE = 4096
_CACHED_SECONDS = 45e-6  # a cached page takes a few microseconds; the fastest drives, about 70
_PATIENCE_SECONDS = 0.05


def sampled_cached_bytes(path: str) -> int:
    """Returns an estimate, for systems that do not say what is cached."""
    quick = tried = 0
    page = bytearray(_PAGE)
    with open(path, "rb", buffering=0) as file:
        size = os.fstat(file.fileno()).st_size
        deadline = time.perf_counter() + _PATIENCE_SECONDS
        while tried < _SAMPLES and (not tried or time.perf_counter() < deadline):
            file.seek(random.randrange(size // _PAGE + 1) * _PAGE)
            started = time.perf_counter()
            file.readinto(page)
            quick += time.perf_counter() - started < _CACHED_SECONDS
            tried += 1
    # An interruption can slow any one read down.
    return size if quick >= tried - 2 and quick > 2 else size * quick // tried


def timed_read(paths: Sequence[str], limit_seconds: float) -> tuple[int, float]:
    """Reads from the start until the time is up. Returns bytes and seconds."""
    started, count = time.perf_counter(), 0
    for block in read_through(paths):
        count += block
        if time.perf_counter() - started > limit_seconds:
            break
    return count, time.perf_counter() - started
