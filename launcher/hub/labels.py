"""The label of each file of a repository: its whole quantization, and as much more of its name
as tells it from the others."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable

from launcher.models import names


def _quantization(stem: str) -> str:
    name = posixpath.basename(stem)
    found = names.QUANTIZATION.findall(name) or names.QUANTIZATION.findall(stem)
    return str(found[-1].upper()) if found else name


def _words(stem: str, label: str) -> list[str]:
    """The label counts as one word."""
    return re.findall(rf"{re.escape(label)}(?![^-./ ])|(?:\d\.\d|[^-./ ])+", stem, re.IGNORECASE)


def labels_of(stems: Iterable[str]) -> dict[str, str]:
    """`stems` are paths without shard numbers and extensions. No two labels differ only in case."""
    alike = defaultdict(list)
    for stem in sorted(stems):
        alike[_quantization(stem)].append(stem)
    found: dict[str, str] = {}
    taken: set[str] = set()
    for label, group in alike.items():
        words = [_words(stem, label) for stem in group]
        shared = set.intersection(*({word.upper() for word in own} for own in words))
        for stem, own in zip(group, words, strict=True):
            telling = [
                label if word.upper() == label.upper() else word
                for word in own
                if word.upper() == label.upper() or word.upper() not in shared
            ]
            whole = "-".join(dict.fromkeys(telling if label in telling else [*telling, label]))
            while whole.upper() in taken:
                whole += "_"
            taken.add(whole.upper())
            found[stem] = names.printable(whole)
    return found
