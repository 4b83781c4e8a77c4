"""How long one model takes to read a prompt on a quiet machine, refined by the prompts it has read.

Every new token costs the same work in the weights, plus attention to each token before it. So the
time is a sum of two terms, and a few timed stretches of prompts are enough to price both.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

LEAST_TELLING_TOKENS = 32  # a shorter stretch is mostly overhead
_KEPT_AT_EACH_DEPTH = 8
_TOKENS_OF_ONE_VOTE, _MOST_VOTES = 128, 8
# How firmly the two prices keep their assumed proportion, in votes. A machine's speed wanders for
# seconds at a time, and in the first chunks of a prompt that would pass for the effect of depth.
_FIRMNESS = 0.5
_LEAST_FACTOR = 0.05


class PromptSample(NamedTuple):
    """Reading the tokens from `start` to `end` of a prompt took so long."""

    start: int
    end: int
    seconds: float

    @property
    def is_telling(self) -> bool:
        return self.end - self.start >= LEAST_TELLING_TOKENS and self.seconds > 0


def _attended(start: int, end: int) -> float:
    """Returns how many earlier tokens those from `start` to `end` look at, in all."""
    return (end - start) * (start + end) / 2


def _thinned(samples: Iterable[PromptSample]) -> tuple[PromptSample, ...]:
    """Keeps the latest few at each depth, so that short prompts do not crowd the long ones out."""
    by_depth = defaultdict(list)
    for sample in samples:
        if sample.is_telling:
            by_depth[((sample.start + sample.end) // 512).bit_length()].append(sample)
    return tuple(one for some in by_depth.values() for one in some[-_KEPT_AT_EACH_DEPTH:])


class PromptPace(Struct, frozen=True, kw_only=True):
    """While its basis is unknown, only the proportions between its figures mean anything."""

    per_token: float = 1.0  # seconds, before any sample
    per_attended_token: float = 1 / 4096
    one_token: float = 0.0  # a pass over the weights, which even the shortest prompt takes
    per_image_token: float | None = None
    basis: Literal["unknown", "assumed", "measured"] = "unknown"  # measured: with this very model
    samples: tuple[PromptSample, ...] = ()
    factors: tuple[float, float] = (1.0, 1.0)  # by which the samples correct the two prices

    def _terms(self, start: int, end: int) -> tuple[float, float]:
        return self.per_token * (end - start), self.per_attended_token * _attended(start, end)

    def _overhead(self, tokens: int) -> float:
        """A short batch waits for the weights to be read. In a long one, arithmetic hides that."""
        return self.one_token * max(0.0, 1 - tokens / LEAST_TELLING_TOKENS)

    def seconds(self, start: int, end: int) -> float:
        """Returns the time to read from `start` to `end`, with all before `start` cached."""
        weights, attention = self._terms(start, end)
        return self._overhead(end - start) + self.factors[0] * weights + self.factors[1] * attention

    def rated_seconds(self, start: int, end: int) -> float:
        """Returns that time by the devices' rates alone, whatever the samples say."""
        return self._overhead(end - start) + sum(self._terms(start, end))

    def with_samples(self, more: Iterable[PromptSample]) -> "PromptPace":
        samples = _thinned((*self.samples, *more))
        if not samples:
            return self
        return replace(self, samples=samples, factors=self._fit(samples), basis="measured")

    def with_attention_scaled(self, factor: float) -> "PromptPace":
        return replace(self, per_attended_token=self.per_attended_token * factor).with_samples(())

    def _fit(self, samples: tuple[PromptSample, ...]) -> tuple[float, float]:
        """Finds the factors by least squares of the relative errors, with a penalty on the
        difference between them. Samples from only one depth therefore move both alike."""
        rows = []
        for start, end, seconds in samples:
            weights, attention = self._terms(start, end)
            votes = min(_MOST_VOTES, (end - start) / _TOKENS_OF_ONE_VOTE)
            rows.append((weights / seconds, attention / seconds, votes))
        alike = sum(v for _, _, v in rows) / sum(v * (w + a) for w, a, v in rows)
        penalty = _FIRMNESS / alike**2
        ww = sum(v * w * w for w, _, v in rows) + penalty
        aa = sum(v * a * a for _, a, v in rows) + penalty
        wa = sum(v * w * a for w, a, v in rows) - penalty
        w_sum, a_sum = sum(v * w for w, _, v in rows), sum(v * a for _, a, v in rows)
        determinant = ww * aa - wa * wa
        factors = (w_sum * aa - a_sum * wa) / determinant, (a_sum * ww - w_sum * wa) / determinant
        return factors if min(factors) > alike * _LEAST_FACTOR else (alike, alike)
