"""What a walk finds: files that claim to be a model, and things that were in the way."""

import os
from typing import NamedTuple

from launcher.models import names
from launcher.models.model import FOLDER, Preset
from launcher.models.ollama_prompting import Prompting
from launcher.models.projectors import ProjectorCandidate


class Candidate(NamedTuple):
    name: str
    files: tuple[str, ...]
    source: str
    projectors: tuple[ProjectorCandidate, ...] = ()
    origin: str = ""
    tag: str | None = None
    preset: Preset = Preset()
    adapters: tuple[str, ...] = ()
    prompting: Prompting = Prompting()


class Notice(NamedTuple):
    """Says what kept part of a root from being read."""

    text: str


def candidate_at(path: str, source: str = FOLDER) -> Candidate:
    files = names.shard_set(path)
    name = names.stem(os.path.basename(path))
    if name.lower() in ("model", ""):
        name = os.path.basename(os.path.dirname(path)) or name
    return Candidate(names.printable(name), files, source)
