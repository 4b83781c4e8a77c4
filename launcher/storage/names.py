"""The names that models have been given, as one JSON file that every Preheat shares."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from launcher.common.errors import PreheatError, os_reason
from launcher.common.files import locked, set_aside, write_atomically
from launcher.models.naming import Entry

FORMAT_VERSION = 1
Entries = list[Entry] | None  # None until the first name is given


class _Version(msgspec.Struct):
    version: int


class _Stored(_Version):
    models: list[Entry]


class NameFile:
    """Names that cannot be written hold until Preheat quits."""

    def __init__(self, path: Path, notify: Callable[[str], None]) -> None:
        self.path = path
        self._notify = notify
        self._seen = b""
        self.entries: Entries = None
        with suppress(PreheatError):
            self._read()

    def change(self, change: Callable[[Entries], list[Entry]]) -> None:
        """`change` may be called twice. It gets the entries as the file has them."""
        with suppress(PreheatError):
            self._read()
        changed = change(before := self.entries)
        if changed == (before or []):
            return
        try:
            with locked(self.path):
                self._read()
                changed = changed if self.entries is before else change(self.entries)
                data = msgspec.json.encode(_Stored(FORMAT_VERSION, changed))
                write_atomically(self.path, data)
                self._seen = data
        except PreheatError as error:
            self._notify(f"{error.message} Until then, new names last only for this run.")
        self.entries = changed

    def _read(self) -> None:
        try:
            if (data := self.path.read_bytes()) == self._seen:
                return
            if msgspec.json.decode(data, type=_Version).version > FORMAT_VERSION:
                raise PreheatError(f"{self.path} is from a newer Preheat. Update Preheat.")
            self._seen, self.entries = data, msgspec.json.decode(data, type=_Stored).models
        except (FileNotFoundError, NotADirectoryError):
            pass
        except OSError as error:
            raise PreheatError(f"Cannot read {self.path}: {os_reason(error)}.") from error
        except (msgspec.DecodeError, ValueError):
            with suppress(OSError):
                self._notify(f"The list of names is damaged. It is kept as {set_aside(self.path)}.")
