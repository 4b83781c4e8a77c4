"""The sampling values that a model may bring with it, and those that its file recommends."""

import re
from contextlib import suppress
from typing import Literal, NamedTuple, get_args

from launcher.models.header import Header


class Range(NamedTuple):
    kind: type[int] | type[float]
    low: float
    high: float


_LARGEST = 2**31 - 1
RANGES = {  # by Preheat's names, which are also Ollama's
    **dict.fromkeys(("top_k", "repeat_last_n", "dry_penalty_last_n"), Range(int, -1, _LARGEST)),
    **dict.fromkeys(("min_keep", "dry_allowed_length"), Range(int, 0, _LARGEST)),
    **dict.fromkeys(("top_p", "min_p", "typical_p"), Range(float, 0, 1)),
    **dict.fromkeys(("xtc_probability", "xtc_threshold"), Range(float, 0, 1)),
    **dict.fromkeys(("temperature", "dynatemp_range", "dynatemp_exponent"), Range(float, 0, 100)),
    **dict.fromkeys(("dry_multiplier", "dry_base"), Range(float, 0, 100)),
    **dict.fromkeys(("mirostat_tau", "mirostat_eta"), Range(float, 0, 100)),
    **dict.fromkeys(("frequency_penalty", "presence_penalty"), Range(float, -100, 100)),
    "repeat_penalty": Range(float, 0.01, 100),  # scores are divided by it
    "top_n_sigma": Range(float, -100, 100),
    "mirostat": Range(int, 0, 2),
    "adaptive_target": Range(float, -100, 1),
    "adaptive_decay": Range(float, 0, 0.99),
    "seed": Range(int, -1, 2**63 - 1),
}
SamplerName = Literal[  # in llama-server's default order, which leaves out the last
    "penalties",
    "dry",
    "top_n_sigma",
    "top_k",
    "typ_p",
    "top_p",
    "min_p",
    "xtc",
    "temperature",
    "adaptive_p",
]
SAMPLERS: tuple[SamplerName, ...] = get_args(SamplerName)
MOST_SAMPLERS = 32

_BY_FILE_KEY = {  # the keys after `general.sampling.` that llama-server reads
    **{name: name for name in ("top_k", "top_p", "min_p", "xtc_probability", "xtc_threshold")},
    **{name: name for name in ("mirostat", "mirostat_tau", "mirostat_eta")},
    "temp": "temperature",
    "penalty_repeat": "repeat_penalty",
    "penalty_last_n": "repeat_last_n",
}
_BY_SPELLING = {  # without hyphens and underscores
    **{name.replace("_", ""): name for name in SAMPLERS},
    "nucleus": "top_p",
    "temp": "temperature",
    "typ": "typ_p",
}


def recommended_sampling(header: Header) -> dict[str, int | float | tuple[str, ...]]:
    """A value that is out of range, and a sampler that is unknown, are left out."""
    found: dict[str, int | float | tuple[str, ...]] = {}
    for key, name in _BY_FILE_KEY.items():
        kind, low, high = RANGES[name]
        value = header.metadata.get(f"general.sampling.{key}")
        with suppress(ValueError):
            if isinstance(value, int | float | str) and low <= round(float(value), 6) <= high:
                found[name] = kind(round(float(value), 6))
    sequence = re.sub("[-_]", "", header.text("general.sampling.sequence") or "").lower()
    if samplers := [_BY_SPELLING[name] for name in sequence.split(";") if name in _BY_SPELLING]:
        found["samplers"] = tuple(samplers[:MOST_SAMPLERS])
    return found
