"""Ollama's options, as a request or a model's parameters give them."""

from contextlib import suppress
from typing import Annotated, Any

import msgspec

from launcher.models.sampling import MOST_SAMPLERS, RANGES, Range, SamplerName

_RANGES = {
    **RANGES,
    **dict.fromkeys(("num_predict", "num_ctx", "num_gpu"), Range(int, -1, 2**31 - 1)),
    "num_thread": Range(int, 0, 512),
}
_TYPES: dict[str, Any] = {
    **{name: limits.kind for name, limits in _RANGES.items()},
    **dict.fromkeys(("use_mmap", "use_mlock"), bool),
    "stop": list[str],
    "dry_sequence_breakers": Annotated[list[str], msgspec.Meta(max_length=64)],
    "samplers": Annotated[list[SamplerName], msgspec.Meta(max_length=MOST_SAMPLERS)],
}


def within_range(options: dict[str, Any]) -> dict[str, Any]:
    """Ollama takes any number for an option, and a fraction for a whole number."""
    taken = dict(options)
    for key, (kind, low, high) in _RANGES.items():
        with suppress(KeyError, TypeError, ValueError):
            given = taken[key] if type(taken[key]) is int else float(taken[key])
            means_no_penalty = key == "repeat_penalty" and given < low
            taken[key] = 1 if means_no_penalty else kind(min(high, max(low, given)))
    return taken


def read_parameters(given: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Returns a model's known parameters within range, and the names of those of a wrong type."""
    options, malformed = {}, []
    for key, value in within_range(given).items():
        if key in _TYPES and value is not None:
            try:
                options[key] = msgspec.convert(value, _TYPES[key])
            except msgspec.ValidationError:
                malformed.append(key)
    if "stop" in options:
        options["stop"] = list(filter(None, options["stop"]))
    return options, sorted(malformed)
