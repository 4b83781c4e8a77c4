"""Finds the files under a root that claim to be models, without opening them."""

import errno
import os
import re
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

from launcher.common.errors import os_reason
from launcher.library.scanning import ollama
from launcher.library.scanning.candidate import Candidate, Notice, candidate_at
from launcher.library.scanning.stamps import Stamps
from launcher.library.scanning.stores import Root
from launcher.models import names
from launcher.models.projectors import Neighbourhood, is_projector

_SKIPPED = re.compile(
    r"[/\\](\.git|node_modules|__pycache__|\$RECYCLE\.BIN|\$Recycle\.Bin|System Volume Information"
    r"|\.Trash(-\d+)?|share/Trash)$"
)


def _neighbourhood(folder: str) -> Neighbourhood:
    try:
        return Neighbourhood.by_names(os.path.join(folder, name) for name in os.listdir(folder))
    except OSError:
        return Neighbourhood((), ())


def with_projectors(
    candidate: Candidate, around: Callable[[str], Neighbourhood] = _neighbourhood
) -> Candidate:
    """Adds the projectors beside it, or beside its folder if that holds one set of shards."""
    path = candidate.files[0]
    folder = os.path.dirname(path)
    found = around(folder).candidates(path)
    if names.QUANTIZATION.fullmatch(os.path.basename(folder)):
        found += around(os.path.dirname(folder)).with_models_of(around(folder)).candidates(path)
    return candidate._replace(projectors=() if is_projector(path) else tuple(found))


def _files(top: str, stamps: Stamps) -> Iterator[str | Notice]:
    """Yields every file below `top`. Links are followed, and each folder is entered once."""
    seen = set()
    pending = [top]
    while pending:
        folder = pending.pop()
        try:
            real = os.path.realpath(folder)
            if real in seen:
                if Path(os.path.realpath(os.path.dirname(folder))).is_relative_to(real):
                    yield Notice(f"{folder} is a link loop: it leads to a folder that holds it.")
                continue
            seen.add(real)
            stamps.take(folder)
            with os.scandir(folder) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except OSError as error:
            yield Notice(f"Cannot read {folder}: {os_reason(error)}. Check its permissions.")
            continue
        for entry in entries:
            try:
                if entry.is_dir():
                    if not _SKIPPED.search(entry.path):
                        pending.append(entry.path)
                    continue
            except OSError as error:
                if error.errno == errno.ELOOP and not names.is_gguf(entry.name):
                    yield Notice(f"{entry.path} is a link loop: it leads back to itself.")
            yield entry.path


def _origin(path: str, top: str) -> str:
    """Stores file a model under owner/repository, and the Hub's cache under models--owner--…."""
    folders = path[len(top) :].strip(os.sep).split(os.sep)[:-1]
    cached = [name.split("--", 2)[1:] for name in folders if name.startswith("models--")]
    if cached:
        return names.printable("/".join(cached[0]))
    return names.printable("/".join(folders[:2])) if len(folders) > 1 else ""


def _ollama_models(store: Path, stamps: Stamps) -> Iterator[Candidate | Notice | None]:
    seen = set()
    for layout in (store / name for name in ollama.LAYOUTS):
        for found in _files(str(layout), stamps) if os.path.isdir(layout) else ():
            if isinstance(found, Notice):
                yield found
                continue
            tag = ollama.tag_of(Path(found).relative_to(layout).parts)
            if not os.path.basename(found).startswith(".") and tag.casefold() not in seen:
                seen.add(tag.casefold())
                stamps.take(found)
                yield ollama.model_of(store, Path(found), tag)


def walk(root: Root, stamps: Stamps) -> Iterator[Candidate | Notice | None]:
    """Yields what it finds, and None for any other file, as a sign of life."""
    top = str(root.path)
    stamps.take(top)
    if not os.path.isdir(top):
        if os.path.isfile(top):
            stamps.take(os.path.dirname(top))
            yield with_projectors(candidate_at(top, root.source))
        elif root.required:
            yield Notice(f"{top} is not there. Connect its drive, or remove it from the folders.")
        return
    if os.path.isdir(root.path / "blobs"):
        yield from _ollama_models(root.path, stamps)
    around = cache(_neighbourhood)
    for found in _files(top, stamps):
        if isinstance(found, Notice):
            yield found
        elif os.path.basename(found).startswith("._"):  # macOS metadata on shared drives
            yield None
        elif names.is_gguf(found) or names.joined_name(found):
            candidate = candidate_at(found, root.source)._replace(origin=_origin(found, top))
            yield with_projectors(candidate, around)
        else:
            yield None
