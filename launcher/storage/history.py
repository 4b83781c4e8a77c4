"""Everything that was measured, in SQLite. Rows are JSON, so a later version can add fields."""

import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec

from launcher.common.files import set_aside
from launcher.forecast.latency import RequestRecord
from launcher.forecast.samples import LoadSample, ReadSample, Trial

SCHEMA_VERSION = 1


class Transition(msgspec.Struct, frozen=True):
    at: float
    model: str
    kind: Literal["load", "unload"]
    reason: str


Row = RequestRecord | Transition | LoadSample | ReadSample | Trial
R = TypeVar("R", bound=Row)
_TABLES: dict[type, str] = {
    RequestRecord: "requests",
    Transition: "transitions",
    LoadSample: "loads",
    ReadSample: "reads",
    Trial: "trials",
}
_SCHEMA = "".join(
    f"CREATE TABLE IF NOT EXISTS {table} "
    "(id INTEGER PRIMARY KEY, at REAL NOT NULL, model TEXT NOT NULL, data TEXT NOT NULL);"
    f"CREATE INDEX IF NOT EXISTS {table}_by_model ON {table} (model, id);"
    for table in _TABLES.values()
)
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


class _TooNewError(Exception):
    pass


def _connect(path: Path | str) -> sqlite3.Connection:
    connection = sqlite3.connect(path, timeout=5, check_same_thread=False)
    connection.text_factory = bytes
    try:
        version = connection.execute("PRAGMA user_version").fetchone()[0]
        if version > SCHEMA_VERSION:
            raise _TooNewError("it is from a newer Preheat")
        if version < SCHEMA_VERSION:
            connection.executescript(
                f"BEGIN IMMEDIATE; {_SCHEMA} PRAGMA user_version = {SCHEMA_VERSION}; COMMIT;"
            )
    except Exception:
        connection.close()
        raise
    return connection


class History:
    """Never raises: a row that cannot be written waits in memory and goes in with the next."""

    def __init__(self, path: Path, notify: Callable[[str], None]) -> None:
        self._path = path
        self._notify = notify
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None
        self._unsaved: list[tuple[str, Row]] = []

    def add(self, row: Row, model: str = "") -> None:
        with self._lock:
            self._unsaved.append((model, row))
            self._attempt(self._flush)

    def latest(self, kind: type[R], limit: int | None, model: str | None = None) -> list[R]:
        """Oldest first."""
        where, values = ("", []) if model is None else ("WHERE model = ?", [model])
        query = f"SELECT data FROM {_TABLES[kind]} {where} ORDER BY id DESC LIMIT ?"
        with self._lock:
            stored = self._attempt(lambda db: db.execute(query, [*values, limit or -1]).fetchall())
            waiting = [
                row for of, row in self._unsaved if isinstance(row, kind) and model in (None, of)
            ]
        decoder, rows = msgspec.json.Decoder(kind), []
        for (data,) in reversed(stored or []):
            with suppress(msgspec.DecodeError, ValueError, TypeError):
                rows.append(decoder.decode(data))
        return (rows + waiting)[-(limit or 0) :]

    def close(self) -> None:
        with self._lock:
            if self._unsaved:
                self._attempt(self._flush)
            self._disconnect()

    def _flush(self, connection: sqlite3.Connection) -> None:
        with connection:
            for model, row in self._unsaved:
                connection.execute(
                    f"INSERT INTO {_TABLES[type(row)]} (at, model, data) VALUES (?, ?, ?)",
                    (getattr(row, "at", time.time()), model, msgspec.json.encode(row).decode()),
                )
        self._unsaved.clear()

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def _attempt(self, action: Callable[[sqlite3.Connection], Any], *, again: bool = True) -> Any:
        try:
            if self._connection is None:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                self._connection = _connect(self._path)
            return action(self._connection)
        except (sqlite3.Error, OSError, _TooNewError) as error:
            self._disconnect()
            if again and getattr(error, "sqlite_errorcode", None) in _DAMAGE:
                with suppress(OSError):
                    kept = set_aside(self._path)
                    self._notify(
                        f"The history is damaged ({error}). It is kept as {kept}, "
                        "and a new one begins."
                    )
                    return self._attempt(action, again=False)
            self._notify(
                f"Cannot use {self._path}: {error}. New requests are kept in memory until it can "
                "be written."
            )
            return None
