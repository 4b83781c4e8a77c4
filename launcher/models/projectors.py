"""Which vision projector belongs to which model, by the files' names and their headers.

A wrong projector gives made-up answers about an image, so a model in doubt gets none.
"""

import os
import re
from collections.abc import Iterable
from functools import cached_property
from typing import Literal, NamedTuple, get_args

from launcher.models import names
from launcher.models.kinds import hinted_kind
from launcher.models.model import Facts

_PREFERRED = ("F16", "BF16", "Q8_0")
_NOT_OF_THE_NAME = re.compile(r"mmproj|(?<![^\W_])(model|i1|imat|imatrix)(?![^\W_])")
# What the names say: they are the same; they allow the pair; only the headers could show it.
Match = Literal["certain", "likely", "unknown"]
_Words = tuple[str, ...]


class ProjectorCandidate(NamedTuple):
    path: str
    match: Match


def is_projector(path: str) -> bool:
    return hinted_kind(os.path.basename(path)) == "projector" and names.is_gguf(path)


def _words(text: str) -> _Words:
    """Splits a name into runs of letters and numbers, so that `Qwen2.5` equals `qwen-2.5`."""
    plain = _NOT_OF_THE_NAME.sub("", names.QUANTIZATION.sub("", text).lower())
    return tuple(re.findall(r"[^\W\d_]+|\d+(?:\.\d+)*", plain))


def _family(path: str) -> _Words:
    return _words(names.stem(os.path.basename(path)))


def _named_family(projector: str) -> _Words:
    """A model may be called “Vision”. Without “mmproj” beside it, that word is the file's kind."""
    kinds = () if is_projector(projector) else ("projector", "vision")
    return tuple(word for word in _family(projector) if word not in kinds)


def _is_within(part: _Words, whole: _Words) -> bool:
    return any(whole[at : at + len(part)] == part for at in range(len(whole) + 1))


def belongs(projector: Facts, model: Facts, match: Match) -> bool:
    """Says whether the headers bear out what the names suggest."""
    if projector.kind != "projector" or not set(model.widths) & set(projector.widths):
        return False
    shorter, longer = sorted((_words(facts.title or "") for facts in (projector, model)), key=len)
    if match == "unknown":  # titles such as “Merged” are shared by models that are not related
        return len(shorter) > 1 and shorter == longer
    return match == "certain" or _is_within(shorter, longer)


def _rank(path: str) -> tuple[int, str]:
    label = (names.QUANTIZATION.findall(os.path.basename(path)) or [""])[-1].upper()
    return _PREFERRED.index(label) if label in _PREFERRED else len(_PREFERRED), path


class Neighbourhood:
    """Holds the files of a folder or a repository."""

    def __init__(self, models: Iterable[str], projectors: Iterable[str]) -> None:
        self._projectors = sorted(projectors, key=_rank)
        self.models = tuple(models)

    @cached_property
    def _families(self) -> set[_Words]:
        return set(map(_family, self.models))

    @classmethod
    def by_names(cls, paths: Iterable[str]) -> "Neighbourhood":
        files = [path for path in paths if names.is_gguf(path)]
        models = (path for path in files if hinted_kind(os.path.basename(path)) == "chat")
        return cls(models, filter(is_projector, files))

    def with_models_of(self, other: "Neighbourhood") -> "Neighbourhood":
        return Neighbourhood((*self.models, *other.models), self._projectors)

    def _match(self, own: _Words, family: _Words) -> Match | None:
        """`own` is what the projector's name says, and `family` what the model's does."""
        others = self._families - {family}
        if own and "".join(own) == "".join(family):
            return "certain"
        if own and own in others:
            return None
        has_rival = any(_is_within(own, other) for other in others)
        return "likely" if _is_within(own, family) and not has_rival else "unknown"

    def candidates(self, model: str) -> list[ProjectorCandidate]:
        """Lists the best first. A name such as `mmproj-F16` suits a model that has no rival."""
        family = _family(model) if self._projectors else ()
        matches = {path: self._match(_named_family(path), family) for path in self._projectors}
        found = [ProjectorCandidate(path, match) for path, match in matches.items() if match]
        return sorted(found, key=lambda candidate: get_args(Match).index(candidate.match))
