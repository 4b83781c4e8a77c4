"""How much each expert has been used lately. It lasts from one load to the next."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from launcher.common.errors import PreheatError
from launcher.common.files import replacing
from launcher.worker.experts.table import Key

# A long prompt reads all experts whatever is kept, so it counts no more than a few tokens.
_HEAVIEST_BATCH = 32
_HALF_LIFE_TOKENS = 2048


class ExpertUsage:
    def __init__(self, path: str | None) -> None:
        self._path = Path(path) if path else None
        self.scores: dict[Key, float] = {}
        self._age = 0
        self.unsaved = False
        if self._path:
            with suppress(OSError, msgspec.DecodeError):
                self.scores = msgspec.msgpack.decode(self._path.read_bytes(), type=dict[Key, float])

    def add(self, chosen: Mapping[int, Counter[int]], used: int) -> None:
        """Adds one batch's counts: by layer, how many tokens took each expert. A token takes
        `used`."""
        weight, scores = 0, self.scores
        for layer, counts in chosen.items():
            tokens = max(1, counts.total() // used)
            weight = max(weight, min(tokens, _HEAVIEST_BATCH))
            share = min(tokens, _HEAVIEST_BATCH) / tokens
            for expert, count in counts.items():
                scores[layer, expert] = scores.get((layer, expert), 0.0) + count * share
        self._age, self.unsaved = self._age + weight, True
        if self._age >= _HALF_LIFE_TOKENS:
            self._age, self.scores = 0, {key: score / 2 for key, score in scores.items()}

    def save(self) -> None:
        self.unsaved, data = False, msgspec.msgpack.encode(dict(self.scores))
        if self._path:
            with (
                suppress(PreheatError),
                replacing(self._path, private=True, durable=False) as draft,
            ):
                draft.write_bytes(data)
