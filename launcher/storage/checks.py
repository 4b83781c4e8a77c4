"""The latest check of each device under each engine build, as one JSON file."""

from contextlib import suppress
from pathlib import Path

import msgspec

from launcher.common.files import locked, write_atomically
from launcher.forecast.checks import Check


class CheckFile:
    """It follows the file, because the command line may check while the window runs."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._seen: tuple[bytes, list[Check]] = (b"", [])

    def all(self) -> list[Check]:
        """A file that cannot be read holds none, and the next check replaces it."""
        with suppress(OSError, msgspec.DecodeError):
            if (data := self._path.read_bytes()) != self._seen[0]:
                self._seen = (data, msgspec.json.decode(data, type=list[Check]))
            return self._seen[1]
        return []

    def add(self, check: Check) -> None:
        with locked(self._path):
            others = [c for c in self.all() if (c.device, c.build) != (check.device, check.build)]
            data = msgspec.json.format(msgspec.json.encode([*others, check]))
            write_atomically(self._path, data)
