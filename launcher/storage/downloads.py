"""The unfinished downloads, as one JSON file. A change touches only its own entry, because
several Preheats may be downloading."""

from collections.abc import Callable
from pathlib import Path

import msgspec

from launcher.common.errors import PreheatError
from launcher.common.files import locked, write_atomically
from launcher.hub.offer import STARTER_FILE, STARTER_REPOSITORY, Offer
from launcher.storage.json_file import JsonFile


class DownloadOrder(msgspec.Struct, frozen=True):
    folder: str
    offer: Offer | None  # None is the starter

    @property
    def path(self) -> Path:
        if self.offer:
            return self.offer.destinations(Path(self.folder))[0]
        return Path(self.folder, STARTER_REPOSITORY, STARTER_FILE)


class StoredDownloads(msgspec.Struct):
    version: int = 1
    unfinished: tuple[DownloadOrder, ...] = ()
    rate: float | None = None  # bytes/s of the last download


class DownloadFile:
    """If it cannot be read or written, the partial files are still there."""

    def __init__(self, path: Path, notify: Callable[[str], None]) -> None:
        self._file = JsonFile.of(path, StoredDownloads)
        self._notify = notify

    def read(self) -> StoredDownloads:
        try:
            return self._file.read() or StoredDownloads()
        except PreheatError as error:
            self._failed(error)
            return StoredDownloads()

    def note(self, order: DownloadOrder, *, unfinished: bool, rate: float | None = None) -> None:
        try:
            with locked(self._file.path):
                stored = self._file.read() or StoredDownloads()
                others = tuple(other for other in stored.unfinished if other.path != order.path)
                orders = (*others, order) if unfinished else others
                stored = StoredDownloads(unfinished=orders, rate=rate or stored.rate)
                write_atomically(self._file.path, msgspec.json.encode(stored), private=True)
        except PreheatError as error:
            self._failed(error)

    def _failed(self, error: PreheatError) -> None:
        self._notify(f"{error.message} Until then, the list of downloads is not kept.")
