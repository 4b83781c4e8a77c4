"""The engine's mapping of a model's files, of which parts can be let go."""

import ctypes
import mmap
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from ctypes import c_int, c_size_t, c_void_p
from pathlib import Path

from launcher.common.reading import Span


class Mapping:
    """Drops a mapped file's pages on Linux. Windows trims a process's memory by itself, the least
    used pages first."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._parts: list[tuple[Span, int]] = []  # with the address of each
        if sys.platform != "linux":
            return
        self._advise = ctypes.CDLL(None).madvise
        self._advise.argtypes = (c_void_p, c_size_t, c_int)
        given = {os.path.realpath(path): path for path in paths}
        for line in os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines():
            addresses, _, offset, _, _, *name = line.split(maxsplit=5)
            if path := given.get("".join(name)):
                low, high = (int(address, 16) for address in addresses.split("-"))
                self._parts.append((Span(path, int(offset, 16), high - low), low))
                self._advise(low, high - low, mmap.MADV_NORMAL)  # not a NUMA machine's

    def drop(self, span: Span) -> None:
        """Takes its pages out of RAM, so that the system need not choose others."""
        start = span.start + -span.start % mmap.PAGESIZE
        end = (span.start + span.size) // mmap.PAGESIZE * mmap.PAGESIZE
        if sys.platform != "linux" or end <= start:
            return
        for part, address in self._parts:
            if part.path == span.path and part.start <= start and end <= part.start + part.size:
                self._advise(address + start - part.start, end - start, mmap.MADV_DONTNEED)
        with suppress(OSError), open(span.path, "rb", buffering=0) as stream:
            os.posix_fadvise(stream.fileno(), start, end - start, os.POSIX_FADV_DONTNEED)
