"""The unfinished downloads, as one JSON file. A change touches only its own entry, because
several Preheats may be downloading."""

from contextlib import suppress
from pathlib import Path

import msgspec

from launcher.common.errors import PreheatError
from launcher.common.files import locked, write_atomically
from launcher.models.hub.offer import STARTER_FILE, STARTER_REPOSITORY, Offer


class Order(msgspec.Struct, frozen=True):
    folder: str
    offer: Offer | None  # None is the starter

    @property
    def path(self) -> Path:
        if self.offer:
            return self.offer.destinations(Path(self.folder))[0]
        return Path(self.folder, STARTER_REPOSITORY, STARTER_FILE)


class Stored(msgspec.Struct):
    version: int = 1
    unfinished: tuple[Order, ...] = ()
    rate: float | None = None  # bytes/s of the last download


class DownloadFile:
    """If it cannot be read or written, the partial files are still there."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def read(self) -> Stored:
        with suppress(OSError, ValueError, msgspec.DecodeError):
            return msgspec.json.decode(self._path.read_bytes(), type=Stored)
        return Stored()

    def note(self, order: Order, *, unfinished: bool, rate: float | None = None) -> None:
        with suppress(PreheatError), locked(self._path):
            stored = self.read()
            others = tuple(other for other in stored.unfinished if other.path != order.path)
            stored = Stored(1, (*others, order) if unfinished else others, rate or stored.rate)
            write_atomically(self._path, msgspec.json.encode(stored), private=True)
