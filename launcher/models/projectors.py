"""Which vision projector belongs to which model, as far as file names tell."""

import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from launcher.models import names
from launcher.models.kinds import hinted_kind

_PREFERRED = ("F16", "BF16", "Q8_0")
_NOT_OF_THE_NAME = re.compile(r"mmproj|\b(model|i1|imat|imatrix)\b|[\W_]")


class Suitor(NamedTuple):
    path: str
    by_name: bool  # otherwise only its header can show that it belongs


def is_projector(path: str) -> bool:
    return hinted_kind(os.path.basename(path)) == "projector" and names.is_gguf(path)


def _family(path: str) -> str:
    unlabelled = names.QUANTIZATION.sub("", names.stem(os.path.basename(path)))
    return _NOT_OF_THE_NAME.sub("", unlabelled.lower())


def _named_family(projector: str) -> str:
    """A model may be called “Vision”. Without “mmproj” beside it, that word is the file's kind."""
    family = _family(projector)
    return family if is_projector(projector) else re.sub("projector|vision", "", family)


def _rank(path: str) -> tuple[int, str]:
    label = (names.QUANTIZATION.findall(os.path.basename(path)) or [""])[-1].upper()
    return _PREFERRED.index(label) if label in _PREFERRED else len(_PREFERRED), path


class Neighbourhood:
    """The files of a folder or a repository."""

    def __init__(self, models: Iterable[str], projectors: Iterable[str]) -> None:
        self._projectors = sorted(projectors, key=_rank)
        self._families = set(map(_family, models)) if self._projectors else set()

    @classmethod
    def by_names(cls, paths: Iterable[str]) -> "Neighbourhood":
        files = [path for path in paths if names.is_gguf(path)]
        models = (path for path in files if hinted_kind(os.path.basename(path)) == "chat")
        return cls(models, filter(is_projector, files))

    def suitors(self, model: str) -> list[Suitor]:
        """Best first. One that names no model, as `mmproj-F16` does, is for the only one there."""
        if not self._projectors:
            return []
        family, alone = _family(model), len(self._families) <= 1
        found = [
            Suitor(path, own in family if (own := _named_family(path)) else alone)
            for path in self._projectors
        ]
        return sorted(found, key=lambda one: (not one.by_name, _family(one.path) != family))
