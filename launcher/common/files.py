"""Writes that leave either the old file or the new one, whenever they are interrupted."""

import hashlib
import os
import secrets
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from launcher.common.errors import PreheatError, write_error


@contextmanager
def replacing(path: Path, *, private: bool = False, durable: bool = True) -> Iterator[Path]:
    """Yields an empty file beside `path`, which takes its place if the block succeeds.

    Without `durable` this does not wait for the disk, so a power cut may leave the file damaged.
    """
    draft = path.with_name(f".{path.name[:100]}.{secrets.token_hex(4)}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700 if private else 0o777)
        draft.touch(0o600 if private else 0o666)
        yield draft
        if durable:
            with draft.open("rb+") as stream:
                os.fsync(stream.fileno())
        draft.replace(path)
    except OSError as error:
        raise write_error(path, error) from error
    finally:
        try_to_delete(draft)


def write_atomically(path: Path, data: bytes, *, private: bool = False) -> None:
    with replacing(path, private=private) as draft:
        draft.write_bytes(data)


def try_to_delete(path: Path) -> bool:
    """Says whether the file is gone now."""
    try:
        path.unlink(missing_ok=True)
    except OSError:
        return False
    return True


def set_aside(path: Path) -> Path:
    """Renames a damaged file to a name that nothing else has, and returns that name."""
    stamp = f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
    return path.rename(path.with_name(f"{path.name}.damaged-{stamp}"))


def file_stamp(path: Path | str) -> tuple[int, ...] | None:
    """Returns something that changes whenever the file does, without opening it."""
    with suppress(OSError):
        status = os.stat(path)
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return None


def resource(name: str) -> Path:
    """Returns a file of `resources/`: inside the package when installed, beside it in a
    checkout."""
    package = Path(__file__).parent.parent
    packaged = package / "resources" / name
    return packaged if packaged.exists() else package.parent / "resources" / name


@contextmanager
def locked(path: Path, seconds: float = 5, *, transient: bool = False) -> Iterator[None]:
    """Keeps other processes out while `path` is read, changed and written.

    A `transient` lock has a hidden file that goes with it, for folders that users look into.
    """
    from filelock import FileLock  # slow to import, and start-up does without

    name = f"{path.name}.lock"
    if transient:
        name = f".{hashlib.sha256(os.fsencode(path.name)).hexdigest()[:24]}.lock"
    lock = FileLock(path.with_name(name), timeout=seconds)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except TimeoutError as error:
        raise PreheatError(f"Another Preheat is using {path}. Let it finish.", "busy") from error
    except OSError as error:
        raise write_error(path, error) from error
    try:
        yield
    finally:
        if sys.platform == "win32":  # which deletes no file that is open, ours or another's
            lock.release()
        if transient:
            try_to_delete(Path(lock.lock_file))
        lock.release()
