"""Fetches the header of a remote file, and hardly more."""

import io
import os
from collections.abc import Generator
from contextlib import closing, suppress
from pathlib import Path

from launcher.common.errors import PreheatError
from launcher.common.files import write_atomically
from launcher.common.units import KIB, MIB
from launcher.hub.client import HubClient
from launcher.hub.offer import RemoteFile
from launcher.models.header import read_header
from launcher.models.kinds import kind_of
from launcher.models.model import Kind

_FIRST_RANGE = 512 * KIB
_CACHE_BYTES = 512 * MIB


def _ranges(client: HubClient, file: RemoteFile) -> Generator[bytes, None, None]:
    """Each range is as long as all before it, so at most twice the header is asked for."""
    start = 0
    while start < file.size:
        end = min(file.size, start + max(_FIRST_RANGE, start))
        with client.get(file.url, file.path, f"{start}-{end - 1}") as response:
            whole = response.status_code != 206  # it ignores Range; the reader cuts it off
            skip = start if whole else 0
            for chunk in client.chunks(response):
                if len(chunk) > skip:
                    yield chunk[skip:]
                skip = max(0, skip - len(chunk))
        start = file.size if whole else end


class _Source:
    def __init__(self, chunks: Generator[bytes, None, None]) -> None:
        self._chunks = chunks
        self.seen = io.BytesIO()

    def read(self, size: int, /) -> bytes:
        chunk = next(self._chunks, b"")
        self.seen.write(chunk)
        return chunk


def fetch_header(client: HubClient, file: RemoteFile) -> bytes:
    with closing(_ranges(client, file)) as chunks:
        source = _Source(chunks)
        header = read_header(source, file.size)
    return source.seen.getvalue()[: header.data_offset]


class HeaderCache:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def header(self, client: HubClient, file: RemoteFile) -> bytes:
        path = self._folder / file.identity
        with suppress(OSError, PreheatError):
            data = path.read_bytes()
            read_header(io.BytesIO(data), file.size)
            return data
        data = fetch_header(client, file)
        with suppress(OSError, PreheatError):
            write_atomically(path, data)
            kept = 0
            for entry in sorted(os.scandir(self._folder), key=lambda one: -one.stat().st_mtime):
                kept += entry.stat().st_size
                if kept > _CACHE_BYTES:
                    os.unlink(entry)
        return data

    def kind(self, client: HubClient, file: RemoteFile) -> Kind | None:
        """Returns None if its header cannot be had. Whatever is then done with the file says
        why."""
        with suppress(PreheatError):
            header = read_header(io.BytesIO(self.header(client, file)), file.size)
            return kind_of(header, header.text("general.architecture"))
        return None
