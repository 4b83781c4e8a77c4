"""Results that are slow to compute and safe to lose."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from launcher.common.errors import PreheatError
from launcher.common.files import write_atomically

T = TypeVar("T")


def digest(*parts: object) -> str:
    """Returns a short name that changes whenever one of `parts` does."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:24]


class DiskCache(Generic[T]):
    """Keeps one file per key. An entry that cannot be read or written is simply a miss."""

    def __init__(self, folder: Path, kind: type[T]) -> None:
        self._folder = folder
        self._decoder = msgspec.msgpack.Decoder(kind)
        self._known: dict[str, T] = {}

    def get(self, key: str) -> T | None:
        if key not in self._known:
            with suppress(OSError, ValueError, msgspec.DecodeError):
                self._known[key] = self._decoder.decode((self._folder / key).read_bytes())
        return self._known.get(key)

    def keys(self) -> frozenset[str]:
        with suppress(OSError):
            return frozenset((*self._known, *os.listdir(self._folder)))
        return frozenset(self._known)

    def put(self, key: str, value: T) -> None:
        self._known[key] = value
        with suppress(PreheatError, UnicodeError):
            write_atomically(self._folder / key, msgspec.msgpack.encode(value))
