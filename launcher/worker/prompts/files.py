"""A cached prompt as a file: the engine's state, then the checkpoints, then a header.

The state comes first, in the engine's own file format, so that the engine can write and read it
without a copy in RAM. Everything has a checksum, so a corrupt state never reaches the engine.
"""

import os
import struct
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, Any

import msgspec
from msgspec.structs import replace

from launcher.common.units import MIB
from launcher.worker.prompts.cached import Checkpoint

# A state starts differently in RAM and in a file. The file's start is llama.h's
# LLAMA_STATE_SEQ_MAGIC and LLAMA_STATE_SEQ_VERSION, and an empty list of tokens.
_START_IN_RAM_BYTES = 8
_START_IN_A_FILE = struct.pack("=III", 0x67677371, 4, 0)
_TAIL = struct.Struct("<II")  # the header's size and checksum
_MAX_HEADER_BYTES = 2**27


class Part(msgspec.Struct, frozen=True, array_like=True):
    length: int  # in tokens
    size: int
    checksum: int


class PromptHeader(msgspec.Struct, frozen=True):
    tokens: list[int]
    settled: int
    seconds_per_token: float
    parts: list[Part] = []  # the state, then each checkpoint


def encode(header: PromptHeader) -> bytes:
    body = msgspec.msgpack.encode(header)
    return body + _TAIL.pack(len(body), zlib.crc32(body))


def _after_the_state(
    header: PromptHeader, state: Part, checkpoints: Sequence[Checkpoint]
) -> list[Any]:
    parts = [Part(length, len(data), zlib.crc32(data)) for length, data in checkpoints]
    return [*(data for _, data in checkpoints), encode(replace(header, parts=[state, *parts]))]


def contents(
    header: PromptHeader, state: bytearray, checkpoints: Sequence[Checkpoint]
) -> list[Any]:
    """Returns the pieces of the file for a state that is in RAM."""
    body = memoryview(state)[_START_IN_RAM_BYTES:]
    checksum = zlib.crc32(body, zlib.crc32(_START_IN_A_FILE))
    part = Part(len(header.tokens), len(_START_IN_A_FILE) + len(body), checksum)
    return [_START_IN_A_FILE, body, *_after_the_state(header, part, checkpoints)]


def largest_size(header: PromptHeader, state_size: int, checkpoints: Sequence[Checkpoint]) -> int:
    """Returns the most bytes that the file can have, before its checksums are known."""
    widest = [Part(2**32, 2**63, 2**32)] * (1 + len(checkpoints))
    blobs = len(_START_IN_A_FILE) + state_size + sum(len(data) for _, data in checkpoints)
    return blobs + len(encode(replace(header, parts=widest)))


def complete(path: Path, header: PromptHeader, checkpoints: Sequence[Checkpoint]) -> None:
    """Appends the rest to a state that the engine has written."""
    size = path.stat().st_size
    with path.open("r+b") as stream:
        state = Part(len(header.tokens), size, _checksum(stream, size))
        stream.writelines(_after_the_state(header, state, checkpoints))


def _checksum(stream: IO[bytes], size: int) -> int:
    checksum = 0
    for start in range(0, size, MIB):
        checksum = zlib.crc32(stream.read(min(MIB, size - start)), checksum)
    return checksum


def _read_header(stream: IO[bytes]) -> PromptHeader:
    stream.seek(-_TAIL.size, os.SEEK_END)
    size, checksum = _TAIL.unpack(stream.read())
    stream.seek(-_TAIL.size - size, os.SEEK_END)
    body = stream.read(min(size, _MAX_HEADER_BYTES))
    if zlib.crc32(body) != checksum:
        raise ValueError("corrupt")
    return msgspec.msgpack.decode(body, type=PromptHeader)


def read_header(path: Path) -> PromptHeader:
    """Raises `OSError` or `ValueError`."""
    with path.open("rb") as stream:
        return _read_header(stream)


def check_and_read(path: Path, longest: int, fits: Callable[[int], bool]) -> list[Checkpoint]:
    """Checks the state, and returns the last checkpoint of up to `longest` tokens, with as many
    earlier ones as `fits` allows by their bytes. Raises `OSError` or `ValueError`."""
    with path.open("rb") as stream:
        state, *parts = _read_header(stream).parts
        stream.seek(0)
        if _checksum(stream, state.size) != state.checksum:
            raise ValueError("corrupt")
        parts = [part for part in parts if part.length <= longest]
        while parts and not fits(sum(part.size for part in parts)) and len(parts) > 1:
            stream.seek(parts.pop(0).size, os.SEEK_CUR)
        checkpoints = [Checkpoint(part.length, bytearray(part.size)) for part in parts]
        for part, (_, data) in zip(parts, checkpoints, strict=True):
            stream.readinto(data)
            if zlib.crc32(data) != part.checksum:
                raise ValueError("corrupt")
        return checkpoints
