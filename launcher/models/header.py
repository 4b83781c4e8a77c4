"""Reads a GGUF header from any byte source, in bounded time and memory.

Token arrays are stepped over, not decoded: they are nearly all of a header, and a list of models
needs only their length.
"""

import math
import os
import struct
from functools import cache
from typing import NamedTuple, Protocol

from launcher.common.errors import PreheatError
from launcher.common.units import KIB, MIB

MAX_HEADER_BYTES = 256 * MIB
MAX_KEYS = 65_536
MAX_TENSORS = 131_072
MAX_STRINGS = 4_000_000  # in all arrays together; the largest tokenizers have under a million
MAX_NESTING = 4
_MAX_NAME_BYTES = 1024
_MAX_KEPT_BYTES = 4 * MIB  # string values beyond this total are stepped over
_CHUNK = 256 * KIB

_STRING, _ARRAY = 8, 9
_SCALARS = {
    kind: struct.Struct("<" + code)
    for kind, code in zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True)
}
_U32, _U64 = _SCALARS[4], _SCALARS[10]
_GGML_MAGICS = (b"lmgg", b"fmgg", b"tjgg", b"algg")


class ByteSource(Protocol):
    def read(self, size: int, /) -> bytes:
        """Returns the next bytes, none at the end. `size` is only a hint."""


class Array(NamedTuple):
    """Stands for an array that was stepped over."""

    length: int
    of_strings: bool = False


Value = int | float | bool | str | Array


class Tensor(NamedTuple):
    name: str
    shape: tuple[int, ...]
    type_name: str
    offset: int
    size: int


class Header(NamedTuple):
    metadata: dict[str, Value]
    tensors: tuple[Tensor, ...]
    data_offset: int

    @property
    def file_size(self) -> int:
        """Returns the least size of a file that holds every tensor."""
        return max((self.data_offset + t.offset + t.size for t in self.tensors), default=0)

    def number(self, key: str) -> int | None:
        value = self.metadata.get(key)
        return value if type(value) is int and 0 <= value < 2**32 else None

    def text(self, key: str) -> str | None:
        value = self.metadata.get(key)
        return value if isinstance(value, str) else None

    def length(self, key: str) -> int:
        value = self.metadata.get(key)
        return value.length if isinstance(value, Array) else 0


@cache
def tensor_types() -> dict[int, tuple[str, int, int]]:
    """Maps each type's number to its name, and to the elements and bytes of a block."""
    from gguf import GGML_QUANT_SIZES  # brings NumPy, which start-up does without

    newer_than_gguf = {
        40: ("NVFP4", 64, 36),
        41: ("Q1_0", 128, 18),
        42: ("Q2_0", 64, 18),
        43: ("F8_E4M3", 1, 1),
    }
    return {int(k): (k.name, *sizes) for k, sizes in GGML_QUANT_SIZES.items()} | newer_than_gguf


def _damaged(detail: str) -> PreheatError:
    return PreheatError(f"The header is damaged: {detail}. Download the file again.", "bad-file")


def _cut() -> PreheatError:
    return PreheatError("The file is cut off inside its header. Download it again.", "bad-file")


class _Reader:
    def __init__(self, source: ByteSource, size: int) -> None:
        self._source = source
        self._size = size
        self._buffer = b""
        self._start = 0  # of the buffer, in the file
        self._at = 0  # in the buffer
        self._strings_left = MAX_STRINGS
        self._arrays_left = MAX_KEYS
        self._kept_left = _MAX_KEPT_BYTES

    @property
    def position(self) -> int:
        return self._start + self._at

    def expect(self, count: int) -> None:
        """Refuses a length before anything is read or allocated for it."""
        if self.position + count > MAX_HEADER_BYTES:
            raise _damaged(f"it claims to be larger than {MAX_HEADER_BYTES // MIB} MiB")
        if self.position + count > self._size:
            raise _cut()

    def _fill(self, count: int) -> None:
        """Makes `count` bytes available. The cursor may lie beyond the buffer, after a skip."""
        self.expect(count)
        while self._at + count > len(self._buffer):
            chunk = self._source.read(_CHUNK)
            if not chunk:
                raise _cut()
            used = min(self._at, len(self._buffer))
            self._buffer = self._buffer[used:] + chunk
            self._start += used
            self._at -= used

    def take(self, count: int) -> bytes:
        self._fill(count)
        self._at += count
        return self._buffer[self._at - count : self._at]

    def skip(self, count: int) -> None:
        self.expect(count)
        self._at += count

    def integer(self, layout: struct.Struct) -> int:
        return int(layout.unpack(self.take(layout.size))[0])

    def name(self) -> str:
        length = self.integer(_U64)
        if not 0 < length <= _MAX_NAME_BYTES:
            raise _damaged(f"a name claims to be {length:,} bytes long")
        return self.take(length).decode(errors="replace")

    def value(self) -> Value | None:
        kind = self.integer(_U32)
        if kind == _ARRAY:
            return self._skip_array(1)
        if kind == _STRING:
            length = self.integer(_U64)
            if length > self._kept_left:
                self.skip(length)
                return None
            self._kept_left -= length
            return self.take(length).decode(errors="replace")
        layout = self._layout(kind)
        scalar: Value = layout.unpack(self.take(layout.size))[0]
        return scalar

    @staticmethod
    def _layout(kind: int) -> struct.Struct:
        if kind not in _SCALARS:
            raise _damaged(f"a value has the unknown type {kind}")
        return _SCALARS[kind]

    def _skip_array(self, depth: int) -> Array:
        kind, count = self.integer(_U32), self.integer(_U64)
        if kind == _STRING:
            self._skip_strings(count)
        elif kind == _ARRAY:
            self._arrays_left -= count
            if depth >= MAX_NESTING or self._arrays_left < 0:
                raise _damaged("its arrays are nested beyond reason")
            for _ in range(count):
                self._skip_array(depth + 1)
        else:
            self.skip(count * self._layout(kind).size)
        return Array(count, kind == _STRING)

    def _skip_strings(self, count: int) -> None:
        self._strings_left -= count
        if self._strings_left < 0:
            raise _damaged(f"an array claims {count:,} entries")
        self.expect(8 * count)
        unpack = _U64.unpack_from
        while count:
            self._fill(8)
            buffer, at = self._buffer, self._at
            last = len(buffer) - 8
            while count and at <= last:  # the hot loop of a scan
                at += 8 + unpack(buffer, at)[0]
                count -= 1
            self.skip(at - self._at)

    def tensor(self) -> Tensor:
        name, rank = self.name(), self.integer(_U32)
        if rank > 4:
            raise _damaged(f"a tensor claims {rank:,} dimensions")
        *shape, kind, offset = struct.unpack(f"<{rank}QIQ", self.take(8 * rank + 12))
        if kind not in tensor_types():
            raise PreheatError(
                f"The file uses a quantization (type {kind}) that the engine does not know. "
                "Download a standard one, such as Q4_K_M.",
                "bad-file",
            )
        type_name, block, block_bytes = tensor_types()[kind]
        if max(math.prod(shape), offset, *shape) >= 2**44 or (shape or [1])[0] % block:
            raise _damaged("a tensor has an impossible shape or position")
        size = math.prod(shape) // block * block_bytes
        return Tensor(name, tuple(shape), type_name, offset, size)


def _check_format(reader: _Reader, size: int) -> None:
    if size == 0:
        raise PreheatError("The file is empty. Download it again.", "bad-file")
    magic = reader.take(min(4, size))
    if magic == b"vers":
        raise PreheatError(
            "This is a Git LFS pointer, not the model. Run “git lfs pull” or download the file.",
            "bad-file",
        )
    if magic not in (b"GGUF", *_GGML_MAGICS):
        raise PreheatError(
            "This is not a GGUF file. Check that you downloaded the model, not its web page.",
            "bad-file",
        )
    version = reader.integer(_U32)
    if magic != b"GGUF" or version == 1:
        found = "an old format (GGUF version 1)" if magic == b"GGUF" else "the old GGML format"
    elif version and not version & 0xFFFF:
        found = "big-endian byte order"
    elif version not in (2, 3):
        found = f"GGUF version {version}"
    else:
        return
    raise PreheatError(
        f"The file is in {found}, which the engine cannot load. Download a current GGUF file.",
        "bad-file",
    )


def read_header(source: ByteSource, size: int) -> Header:
    """Reads the header of a `size`-byte file, or raises `PreheatError` with what is wrong."""
    reader = _Reader(source, size)
    _check_format(reader, size)
    tensor_count, key_count = reader.integer(_U64), reader.integer(_U64)
    if tensor_count > MAX_TENSORS or key_count > MAX_KEYS:
        raise _damaged(f"it claims {tensor_count:,} tensors and {key_count:,} keys")
    metadata = {}
    for _ in range(key_count):
        key, value = reader.name(), reader.value()
        if value is not None:
            metadata[key] = value
    tensors = tuple(reader.tensor() for _ in range(tensor_count))
    alignment = metadata.get("general.alignment", 32)
    if type(alignment) is not int or not 0 < alignment <= MIB or alignment & (alignment - 1):
        raise _damaged("its alignment is not a power of two")
    return Header(metadata, tensors, -(-reader.position // alignment) * alignment)


def header_of_file(path: str) -> Header:
    with open(path, "rb") as stream:
        return read_header(stream, os.fstat(stream.fileno()).st_size)
