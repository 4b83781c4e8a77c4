"""Asks mtmd how much memory a projector takes. As in `breakdown`, the answer is a `std::map`."""

import ctypes
from ctypes import c_char_p, c_int32
from typing import Any

from llama_cpp import mtmd_cpp

from launcher.common.errors import PreheatError
from launcher.models.layout import BATCH_TOKENS
from launcher.worker.insides import breakdown

_GNU_NAME = "_Z21mtmd_get_memory_usagePKc19mtmd_context_params"
_MICROSOFT_NAME = "?mtmd_get_memory_usage@@YA?AUmtmd_memory_usage@@PEBDUmtmd_context_params@@@Z"


def projector_bytes(path: str, params: Any) -> int:
    """Returns the size of its buffers. An image that is attended to both ways must fit one batch,
    so this may limit `params`."""
    library = mtmd_cpp._libmtmd
    name = next((name for name in (_GNU_NAME, _MICROSOFT_NAME) if hasattr(library, name)), None)
    if name is None:
        raise PreheatError(
            "This build of the engine cannot size a projector. Use another.", "engine"
        )
    ask = ctypes.CFUNCTYPE(breakdown.Map, c_char_p, type(params))((name, library))
    found, microsoft = ask(path.encode(), params), name == _MICROSOFT_NAME
    after_map = found.words[2 if microsoft else 6]
    most_tokens, both_ways = c_int32(after_map).value, after_map >> 32 & 0xFF
    if both_ways and most_tokens > BATCH_TOKENS:
        params.image_max_tokens = BATCH_TOKENS
        found = ask(path.encode(), params)
    return sum(size for _, size in breakdown.entries(found, 1, microsoft=microsoft))
