"""Turns a candidate's files into a `Model`, reading each header at most once."""

import errno
import os
import stat
from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import replace

from launcher.common.cache import digest
from launcher.common.errors import PreheatError, os_reason
from launcher.library.scanning.candidate import Candidate
from launcher.models import names
from launcher.models.adapters import read_adapter
from launcher.models.facts import combine
from launcher.models.identity import stamp_of
from launcher.models.model import (
    Adapter,
    Caveat,
    Facts,
    Model,
    Projector,
    ollama_only,
    search_words,
)
from launcher.models.projectors import ProjectorCandidate, belongs
from launcher.models.reading import FileReading, read_file

# Windows attributes of a cloud placeholder, which reading would download.
_NOT_ON_THIS_DISK = 0x400000 | 0x40000 | 0x1000
_SPARE_READINGS = 2000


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

    def __init__(self, remembered: Callable[[], dict[str, FileReading]] = dict) -> None:
        self._remembered = remembered
        self._used: dict[str, FileReading] = {}
        self.headers_read = 0

    def worth_keeping(self) -> dict[str, FileReading]:
        """Returns all that were used, and the latest of the rest: their drive may only be
        unplugged."""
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
        problem = problem or _incomplete(facts, len(candidate.files)) or _mixed(shards, facts)
        problem = problem or (ollama_only(candidate.name) if facts.ollama_only else None)
        model = Model(
            name=candidate.name,
            files=candidate.files,
            size_bytes=sum(s.st_size for s in present.values()) if present else None,
            source=candidate.source,
            identity=digest(*stamps) if stamps else digest(candidate.files),
            facts=facts,
            problem=problem and names.printable(problem),
            modified=max((s.st_mtime for s in present.values()), default=None),
            projector=self.projector(candidate.projectors, facts),
            fingerprint=digest(*fingerprints),
            origin=candidate.origin,
            tag=candidate.tag,
            preset=candidate.preset,
        )
        return self._with_layers(model, candidate) if candidate.tag and not problem else model

    def _with_layers(self, model: Model, candidate: Candidate) -> Model:
        """Adds what an Ollama manifest lays over the file, or else the reason for refusing it."""
        preset = model.preset
        advice = f"Use it in Ollama, or search Get models for “{search_words(model.name)}”."
        if candidate.projectors and not model.projector:
            text = f"Its projector is missing or cannot be used, so images are refused. {advice}"
            preset = replace(preset, caveats=(*preset.caveats, Caveat(text)))
        try:
            adapters = tuple(self._adapter(path, model) for path in candidate.adapters)
            model = replace(model, adapters=adapters)
            if model.facts.kind == "chat":
                chosen = candidate.prompting.chosen_template(model.facts.template)
                preset = replace(preset, go_template=chosen)
        except PreheatError as error:
            refusal = names.printable(f"{error.message} {advice}")
            preset = replace(preset, refusal=preset.refusal or refusal)
        return replace(model, preset=preset, problem=preset.refusal)

    def _adapter(self, path: str, base: Model) -> Adapter:
        try:
            status = os.stat(path)
            key = digest(path, stamp_of(path, status), base.identity)
            reading = self._used.get(key) or self._remembered().get(key)
            if problem := _unusable(path, status):
                reading = FileReading(problem=problem)
            elif reading is None:
                reading = _adapter_reading(path, base.files)
                self.headers_read += 1
            self._used[key] = reading
        except OSError as error:
            reading = FileReading(problem=_unreadable(path, error))
        if reading.adapter is None:
            raise PreheatError(f"Its adapter cannot be applied. {reading.problem}", "bad-file")
        return reading.adapter

    def projector(self, candidates: Iterable[ProjectorCandidate], model: Facts) -> Projector | None:
        for path, match in candidates if model.kind == "chat" else ():
            try:
                status = os.stat(path)
            except OSError:
                continue
            stamp = stamp_of(path, status)
            facts = self._reading(path, status, stamp).facts
            if facts and belongs(facts, model, match):
                return Projector(path, status.st_size, stamp)
        return None

    def _reading(self, path: str, status: os.stat_result, stamp: str) -> FileReading:
        if problem := _unusable(path, status):
            return FileReading(problem=problem)
        reading = self._used.get(stamp) or self._remembered().get(stamp)
        if reading is None:
            try:
                reading = read_file(path)
            except OSError as error:
                return FileReading(problem=_unreadable(path, error))
            self.headers_read += 1
        self._used[stamp] = reading
        return reading


def _adapter_reading(path: str, base_files: Sequence[str]) -> FileReading:
    try:
        return FileReading(adapter=read_adapter(path, base_files))
    except PreheatError as error:
        return FileReading(problem=error.message)


def _mixed(shards: Sequence[Facts], whole: Facts) -> str | None:
    """Finds shards that have the right names, but are out of order or from another set."""
    for number, shard in enumerate(shards):
        is_in_place = shard.shard_number in (None, number) and shard.shard_count == len(shards)
        if not is_in_place or shard.tensors_in_set not in (None, whole.tensors):
            return (
                "The shards do not belong together, or their numbers were changed. "
                "Download all of them again from one place."
            )
    return None


def _incomplete(facts: Facts, files: int) -> str | None:
    if facts.shard_count != files:
        return (
            f"The header says that the model has {facts.shard_count} shards, but the file name "
            f"says {files}. Restore the names it was published with (…-00001-of-0000N.gguf)."
        )
    if facts.architecture is None and facts.kind == "chat":
        return "The header names no architecture, so this is not a model. Download another file."
    return None
