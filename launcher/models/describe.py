"""Turns a candidate's files into a `Model`, reading each header at most once."""

import errno
import hashlib
import os
import stat
from collections.abc import Callable, Iterable

from msgspec import Struct
from msgspec.structs import replace

from launcher.common.cache import digest
from launcher.common.errors import PreheatError, os_reason
from launcher.models import names
from launcher.models.candidate import Candidate
from launcher.models.facts import combine, facts_of
from launcher.models.header import read_header
from launcher.models.identity import stamp_of
from launcher.models.model import Caveat, Facts, Model, Preset, Projector
from launcher.models.projectors import Suitor

# Windows attributes of a cloud placeholder, which reading would download.
_NOT_ON_THIS_DISK = 0x400000 | 0x40000 | 0x1000
_SPARE_READINGS = 2000
_SAMPLES, _SAMPLE_BYTES = 5, 4096


class Reading(Struct, frozen=True):
    """What a file's header said, or what is wrong with it."""

    facts: Facts | None = None
    problem: str | None = None
    fingerprint: str = ""


def read_file(path: str) -> Reading:
    """Raises only `OSError`: that may pass, so unlike a `Reading` it must not be remembered."""
    with open(path, "rb") as stream:
        size = os.fstat(stream.fileno()).st_size
        try:
            facts = facts_of(read_header(stream, size), size)
        except PreheatError as error:
            return Reading(problem=error.message)
        samples = hashlib.sha256()
        for number in range(_SAMPLES):
            stream.seek(max(0, size - _SAMPLE_BYTES) * number // (_SAMPLES - 1))
            samples.update(stream.read(_SAMPLE_BYTES))
        return Reading(facts, fingerprint=digest(size, samples.digest()))


def _unreadable(path: str, error: OSError) -> str:
    if error.errno == errno.ELOOP:
        return "The file is a link loop: it leads back to itself. Delete the link."
    if isinstance(error, FileNotFoundError):
        if os.path.islink(path):
            return "The link leads to a file that is gone. Connect its drive, or delete the link."
        return "The file is gone. Connect its drive, or download it again."
    return f"The file cannot be read: {os_reason(error)}. Check its permissions and its drive."


def _unusable(path: str, status: os.stat_result) -> str | None:
    if not stat.S_ISREG(status.st_mode):
        return "This is not a regular file. Choose a GGUF file."
    if getattr(status, "st_file_attributes", 0) & _NOT_ON_THIS_DISK:
        return "The file is in the cloud, not on this disk. Mark it “Always keep on this device”."
    if whole := names.joined_name(os.path.basename(path)):
        return f"The file is in pieces. Join them, in order, into one file named {whole}."
    if any("\ud800" <= character <= "\udfff" for character in path):
        return "The file's path is not valid Unicode. Rename the file or its folder."
    return None


class Describer:
    """Remembers readings by file, size and time of change."""

    def __init__(self, remembered: Callable[[], dict[str, Reading]] = dict) -> None:
        self._remembered = remembered
        self._used: dict[str, Reading] = {}
        self.headers_read = 0

    def worth_keeping(self) -> dict[str, Reading]:
        """All that were used, and the latest of the rest: their drive may only be unplugged."""
        used = dict(self._used)
        spare = [item for item in self._remembered().items() if item[0] not in used]
        return dict(spare[-_SPARE_READINGS:]) | used

    def describe(self, candidate: Candidate) -> Model:
        present: dict[str, os.stat_result] = {}
        problem = None
        for path in candidate.files:
            try:
                present[path] = os.stat(path)
            except OSError as error:
                problem = problem or _unreadable(path, error)
        missing = [os.path.basename(f) for f in candidate.files if not os.path.lexists(f)]
        if missing and present:
            more = f" and {len(missing) - 3} more" if len(missing) > 3 else ""
            problem = (
                f"{len(missing)} of {len(candidate.files)} shards missing: "
                f"{', '.join(missing[:3])}{more}. Download the rest into the same folder."
            )
        stamps = [stamp_of(path, status) for path, status in present.items()]
        shards, fingerprints = [], []
        for (path, status), stamp in zip(present.items(), stamps, strict=True):
            reading = self._reading(path, status, stamp)
            if reading.facts:
                shards.append(reading.facts)
                fingerprints.append(reading.fingerprint)
            elif problem is None:
                where = f"{os.path.basename(path)}: " if len(candidate.files) > 1 else ""
                problem = f"{where}{reading.problem}"
        facts = combine(shards) if shards else Facts()
        problem = problem or _incomplete(facts, len(candidate.files))
        projector = self.projector(candidate.projectors, facts)
        return Model(
            name=candidate.name,
            files=candidate.files,
            size_bytes=sum(s.st_size for s in present.values()) if present else None,
            source=candidate.source,
            identity=digest(*stamps) if stamps else digest(candidate.files),
            facts=facts,
            problem=problem and names.printable(problem),
            modified=max((s.st_mtime for s in present.values()), default=None),
            projector=projector,
            fingerprint=digest(*fingerprints),
            origin=candidate.origin,
            tag=candidate.tag,
            preset=_preset(candidate, facts, projector) if candidate.tag else candidate.preset,
        )

    def projector(self, suitors: Iterable[Suitor], model: Facts) -> Projector | None:
        for path, by_name in suitors if model.kind == "chat" else ():
            try:
                status = os.stat(path)
            except OSError:
                continue
            stamp = stamp_of(path, status)
            facts = self._reading(path, status, stamp).facts
            if not (facts and facts.kind == "projector" and set(model.widths) & set(facts.widths)):
                continue
            if by_name or (facts.title and facts.title == model.title):
                return Projector(path, status.st_size, stamp)
        return None

    def _reading(self, path: str, status: os.stat_result, stamp: str) -> Reading:
        if problem := _unusable(path, status):
            return Reading(problem=problem)
        reading = self._used.get(stamp) or self._remembered().get(stamp)
        if reading is None:
            try:
                reading = read_file(path)
            except OSError as error:
                return Reading(problem=_unreadable(path, error))
            self.headers_read += 1
        self._used[stamp] = reading
        return reading


def _preset(candidate: Candidate, facts: Facts, projector: Projector | None) -> Preset:
    """With the caveats that only the files can show."""
    caveats = list(candidate.preset.caveats)
    if candidate.projectors and not projector:
        caveats.append(Caveat("Its projector is missing or does not fit, so it takes no images."))
    if candidate.go_template and facts.kind == "chat" and facts.has_template:
        caveats.append(Caveat("The file's chat template is used, not Ollama's.", grave=False))
    elif candidate.go_template and facts.kind == "chat":
        caveats.append(Caveat("Its only template is in Ollama's Go format, so ChatML stands in."))
    return replace(candidate.preset, caveats=tuple(caveats))


def _incomplete(facts: Facts, files: int) -> str | None:
    if facts.shard_count != files:
        return (
            f"The header says that the model has {facts.shard_count} shards, but the file name "
            f"says {files}. Restore the names it was published with (…-00001-of-0000N.gguf)."
        )
    if facts.architecture is None and facts.kind == "chat":
        return "The header names no architecture, so this is not a model. Download another file."
    return None
