"""The names that models have been given, as one JSON file that every Preheat shares."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from launcher.common.errors import PreheatError
from launcher.common.files import file_stamp, locked, write_atomically
from launcher.storage.json_file import JsonFile, require_version

FORMAT_VERSION = 1


class NameEntry(msgspec.Struct, frozen=True, omit_defaults=True):
    """Holds a name, and the model as it was last seen."""

    name: str
    key: str
    base: str = ""  # the name of its file, or its tag
    identity: str = ""
    fingerprint: str = ""
    modified: float | None = None
    aliases: tuple[str, ...] = ()
    other_names: tuple[str, ...] = ()
    heir: str | None = None  # the key of a copy that has stood in for it
    left: str = ""  # its earlier key, until the settings have followed it from there

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name, *self.aliases, *self.other_names)


Entries = list[NameEntry] | None  # None until the first name is given


class _Stored(msgspec.Struct):
    version: int
    models: list[NameEntry]


class NameFile:
    """Names that a scan gives, but that cannot be written, hold until Preheat quits."""

    def __init__(self, path: Path, notify: Callable[[str], None]) -> None:
        self.path = path
        self._file = JsonFile(path, self._convert)
        self._notify = notify
        self._seen: Entries = None
        self.entries: Entries = None
        self.stamp = file_stamp(path)  # of the file that `entries` are from
        with suppress(PreheatError):
            self._read()

    def change(
        self, change: Callable[[Entries], list[NameEntry]], *, must_last: bool = False
    ) -> None:
        """`change` may be called twice. It gets the entries as the file has them.

        A change that `must_last` raises if it cannot be written, and is then not made.
        """
        try:
            self._read()
        except PreheatError as error:
            self._failed(error, must_last)
        changed = change(before := self.entries)
        if changed == (before or []):
            return
        try:
            with locked(self.path):
                self._read()
                changed = changed if self.entries is before else change(self.entries)
                write_atomically(self.path, msgspec.json.encode(_Stored(FORMAT_VERSION, changed)))
                self._seen, self.stamp = changed, file_stamp(self.path)
        except PreheatError as error:
            self._failed(error, must_last)
        self.entries = changed

    def _failed(self, error: PreheatError, must_last: bool) -> None:
        if must_last:
            raise error
        self._notify(f"{error.message} Until then, new names last only for this run.")

    def _read(self) -> None:
        self.stamp = file_stamp(self.path)
        stored = self._file.read()
        if stored is not None and stored != self._seen:
            self._seen = self.entries = stored

    def _convert(self, stored: Any) -> list[NameEntry]:
        require_version(self.path, stored, FORMAT_VERSION)
        return msgspec.convert(stored, _Stored, strict=False).models
