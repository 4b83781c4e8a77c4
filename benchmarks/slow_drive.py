"""Mounts a folder read-only at a limited speed: `slow_drive FOLDER MOUNT BYTES_PER_SECOND`."""

import mmap
import os
import sys
import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from fuse import FUSE, Operations

_CATCH_UP_SECONDS = 0.02  # so that oversleeping does not lower the rate
_BLOCK = 4 * 1024**2


class SlowDrive(Operations):  # type: ignore[misc]
    def __init__(self, folder: str, rate: float) -> None:
        self._folder = folder
        self._rate = rate
        self._free_at = 0.0
        self._buffer = mmap.mmap(-1, _BLOCK)
        self._reader = ThreadPoolExecutor(1)
        self._blocks: dict[tuple[str, int], Future[bytes]] = {}

    def getattr(self, path: str, _: Any = None) -> dict[str, float]:
        status = os.stat(self._folder + path)
        return {
            key: getattr(status, key)
            for key in ("st_mode", "st_size", "st_uid", "st_gid", "st_nlink", "st_mtime")
        }

    def _fetch(self, path: str, number: int) -> bytes:
        descriptor = os.open(self._folder + path, os.O_RDONLY | os.O_DIRECT)  # not cached twice
        try:
            return self._buffer[: os.preadv(descriptor, [self._buffer], number * _BLOCK)]
        finally:
            os.close(descriptor)

    def read(self, path: str, size: int, offset: int, _: int) -> bytes:
        number, within = divmod(offset, _BLOCK)
        self._blocks = {
            key: self._blocks.get(key) or self._reader.submit(self._fetch, *key)
            for key in ((path, number + ahead) for ahead in range(3))
        }
        data = self._blocks[path, number].result()[within : within + size]
        if within + size > _BLOCK:
            data += self._blocks[path, number + 1].result()[: within + size - _BLOCK]
        self._free_at = (
            max(self._free_at, time.perf_counter() - _CATCH_UP_SECONDS) + len(data) / self._rate
        )
        time.sleep(max(0.0, self._free_at - time.perf_counter()))
        return data


if __name__ == "__main__":
    FUSE(
        SlowDrive(sys.argv[1], float(sys.argv[3])),
        sys.argv[2],
        foreground=True,
        nothreads=True,
        ro=True,
        kernel_cache=True,
    )
