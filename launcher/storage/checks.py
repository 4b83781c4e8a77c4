"""The latest check of each device under each engine build, as one JSON file."""

from collections.abc import Callable
from pathlib import Path

import msgspec

from launcher.common.errors import PreheatError
from launcher.common.files import locked, write_atomically
from launcher.forecast.machine.checks import Check
from launcher.storage.json_file import JsonFile


class CheckFile:
    """It follows the file, because the command line may check while the window runs."""

    def __init__(self, path: Path, notify: Callable[[str], None]) -> None:
        self._file = JsonFile.of(path, list[Check])
        self._notify = notify

    def all(self) -> list[Check]:
        try:
            return self._file.read() or []
        except PreheatError as error:
            self._notify(f"{error.message} Until then, forecasts do without the checks.")
            return []

    def add(self, check: Check) -> None:
        with locked(self._file.path):
            stored = self._file.read() or []
            others = [c for c in stored if (c.device, c.build) != (check.device, check.build)]
            data = msgspec.json.format(msgspec.json.encode([*others, check]))
            write_atomically(self._file.path, data)
