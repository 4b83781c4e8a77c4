"""Reads the facts and the fingerprint of one model file."""

import hashlib
import os

from msgspec import Struct

from launcher.common.cache import digest
from launcher.common.errors import PreheatError
from launcher.models.facts import facts_of
from launcher.models.header import read_header
from launcher.models.model import Adapter, Facts

_SAMPLES, _SAMPLE_BYTES = 5, 4096


class FileReading(Struct, frozen=True):
    """Holds what a file's header said, or what is wrong with it."""

    facts: Facts | None = None
    problem: str | None = None
    fingerprint: str = ""
    adapter: Adapter | None = None  # if the file was read as one, against its base model


def read_file(path: str) -> FileReading:
    """Raises only `OSError`: that may pass, so unlike a `FileReading` it must not be remembered."""
    with open(path, "rb") as stream:
        size = os.fstat(stream.fileno()).st_size
        try:
            facts = facts_of(read_header(stream, size), size)
        except PreheatError as error:
            return FileReading(problem=error.message)
        samples = hashlib.sha256()
        for number in range(_SAMPLES):
            stream.seek(max(0, size - _SAMPLE_BYTES) * number // (_SAMPLES - 1))
            samples.update(stream.read(_SAMPLE_BYTES))
        return FileReading(facts, fingerprint=digest(size, samples.digest()))
