"""Everything that was measured, in SQLite. Rows are JSON, so a later version can add fields."""

import sqlite3
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from itertools import takewhile
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from launcher.common.errors import PreheatError
from launcher.common.files import set_aside
from launcher.forecast.time.samples import LoadSample, ReadSample, Trial
from launcher.storage.migrations.history import from_schema_1
from launcher.waits.records import BenchRun, RequestRecord, Transition

SCHEMA_VERSION = 2
_PAGE = 250


Row = RequestRecord | Transition | LoadSample | ReadSample | Trial | BenchRun
R = TypeVar("R", bound=Row)
_TABLES: dict[type, str] = {
    RequestRecord: "requests",
    Transition: "transitions",
    LoadSample: "loads",
    ReadSample: "reads",
    Trial: "trials",
    BenchRun: "benchmarks",
}
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


def _version(connection: sqlite3.Connection) -> int:
    version: int = connection.execute("PRAGMA user_version").fetchone()[0]
    if version > SCHEMA_VERSION:
        raise sqlite3.DatabaseError("it is from a newer Preheat")
    return version


def _create_or_upgrade(connection: sqlite3.Connection) -> None:
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        if _version(connection) == 1:  # read again, as another Preheat may have been first
            from_schema_1(connection)
        for table in _TABLES.values():
            connection.execute(
                f"CREATE TABLE IF NOT EXISTS {table} (id INTEGER PRIMARY KEY, "
                "at REAL NOT NULL, model TEXT NOT NULL, data TEXT NOT NULL)"
            )
            connection.execute(
                f"CREATE INDEX IF NOT EXISTS {table}_by_model ON {table} (model, id)"
            )
        connection.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")


def _connect(path: Path | str) -> sqlite3.Connection:
    connection = sqlite3.connect(path, timeout=5, check_same_thread=False)
    connection.text_factory = bytes
    try:
        if _version(connection) < SCHEMA_VERSION:
            _create_or_upgrade(connection)
    except Exception:
        connection.close()
        raise
    return connection


def _is_after(at: object, since: float) -> bool:
    return not isinstance(at, float) or at >= since


def _decoded(kind: type[R], stored: Iterable[Any]) -> Iterator[tuple[int, R]]:
    decoder = msgspec.json.Decoder(kind)
    for number, data, *_ in stored:
        try:
            row = decoder.decode(data)
        except (msgspec.DecodeError, ValueError, TypeError):
            continue
        yield number, row


class History:
    """A row that cannot be written waits in memory and goes in with the next."""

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
        """Returns the latest rows, oldest first."""
        return [row for _, row in self.numbered(kind, limit, model)]

    def numbered(
        self, kind: type[R], limit: int | None, model: str | None = None, since: float = 0
    ) -> list[tuple[int, R]]:
        """Returns the latest rows, oldest first, each with its lasting number."""
        table = _TABLES[kind]
        where, values = ("", []) if model is None else ("WHERE model = ?", [model])
        query = f"SELECT id, data, at FROM {table} {where} ORDER BY id DESC LIMIT ?"

        def read(db: sqlite3.Connection) -> list[Any]:
            with closing(db.execute(query, [*values, limit or -1])) as rows:
                return list(takewhile(lambda row: not since or _is_after(row[2], since), rows))

        with self._lock:
            stored, waiting = self._attempt(read) or [], self._waiting(kind, model)
        return [*_decoded(kind, reversed(stored)), *waiting][-(limit or 0) :]

    def every(self, kind: type[R], after: int = 0) -> Iterator[tuple[int, R]]:
        """Yields numbered rows a page at a time, so that it takes little memory and holds up no
        one."""
        query = f"SELECT id, data FROM {_TABLES[kind]} WHERE id > ? ORDER BY id LIMIT ?"
        while True:
            with self._lock:
                page = self._query(query, after, _PAGE)
                waiting = [] if page else self._waiting(kind, None)
            yield from _decoded(kind, page)
            yield from (pair for pair in waiting if pair[0] > after)
            if not page:
                return
            after = page[-1][0]

    def _waiting(self, kind: type[R], model: str | None) -> list[tuple[int, R]]:
        rows = [(of, row) for of, row in self._unsaved if isinstance(row, kind)]
        if not rows:
            return []
        found = self._query(f"SELECT coalesce(max(id), 0) FROM {_TABLES[kind]}")
        first = found[0][0] + 1 if found else 1
        return [
            (number, row) for number, (of, row) in enumerate(rows, first) if model in (None, of)
        ]

    def outside_changes(self) -> int | None:
        """Returns a number that changes whenever another process writes."""
        with self._lock:
            rows = self._query("PRAGMA data_version")
        return rows[0][0] if rows else None

    def rekey_loads(self, before: str, after: str) -> None:
        def update(connection: sqlite3.Connection) -> None:
            with connection:
                query = "UPDATE loads SET data = replace(data, ?, ?) WHERE instr(data, ?)"
                connection.execute(query, (before, after, before))

        with self._lock:
            self._attempt(update)

    def flush(self) -> None:
        """Raises if rows are still waiting after another try."""
        with self._lock:
            self._attempt(self._flush)
            if self._unsaved:
                raise PreheatError(
                    f"The measurements could not be saved in {self._path}. "
                    "Check that its disk has room and that you may write to it.",
                    "write-failed",
                )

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

    def _query(self, query: str, *values: int) -> list[Any]:
        """Returns no rows if the history cannot be read."""
        return self._attempt(lambda db: db.execute(query, values).fetchall()) or []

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
        except (sqlite3.Error, OSError) as error:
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
