"""Ollama's options, as a request or a model's parameters give them."""

from contextlib import suppress
from typing import Any

_WHOLE = ("top_k", "repeat_last_n", "seed", "num_predict", "num_ctx", "num_gpu", "num_thread")
_RANGES = {
    **dict.fromkeys(_WHOLE, (-1, 2**31 - 1)),
    **dict.fromkeys(("top_p", "min_p", "typical_p"), (0, 1)),
    **dict.fromkeys(("frequency_penalty", "presence_penalty"), (-100, 100)),
    "seed": (-1, 2**63 - 1),
    "temperature": (0, 100),
    "repeat_penalty": (0, 100),
    "num_thread": (0, 512),
}


def within_range(options: dict[str, Any]) -> dict[str, Any]:
    """Ollama takes any number for an option, and a fraction for a whole number."""
    taken = dict(options)
    for key, (low, high) in _RANGES.items():
        with suppress(KeyError, TypeError, ValueError):
            given = taken[key] if type(taken[key]) is int else float(taken[key])
            number = min(high, max(low, given))
            taken[key] = int(number) if key in _WHOLE else number
    return taken | ({"repeat_penalty": 1} if taken.get("repeat_penalty") == 0 else {})


def usable(options: dict[str, Any]) -> dict[str, Any]:
    """Those that Preheat can apply."""

    def is_usable(key: str, value: Any) -> bool:
        if key == "stop":
            return isinstance(value, list) and all(isinstance(one, str) and one for one in value)
        if key in ("use_mmap", "use_mlock"):
            return isinstance(value, bool)
        return key in _RANGES and isinstance(value, int | float)

    return {key: value for key, value in within_range(options).items() if is_usable(key, value)}
