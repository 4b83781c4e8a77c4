"""Reads the engine's own account of its buffers.

`llama_get_memory_breakdown` is the only source that is right per device in a dry run. It is C++
and returns a `std::map`, so this walks the tree as libstdc++ and Microsoft's library lay it out.
"""

import ctypes
from collections.abc import Iterator
from ctypes import c_bool, c_char_p, c_size_t, c_void_p
from typing import Any

from llama_cpp import llama_cpp as llama

from launcher.common.errors import PreheatError
from launcher.models.layout import Buffers, Usage
from launcher.worker.insides import native
from launcher.worker.insides.structures import llama_memory_breakdown_data

_LOWEST_ADDRESS = 65_536
_FLOAT_BYTES = 4
_GNU_NAME = "_Z26llama_get_memory_breakdownPK13llama_context"
_MICROSOFT_NAME = (
    "?llama_get_memory_breakdown@@YA?AV?$map@PEAUggml_backend_buffer_type@@"
    "Ullama_memory_breakdown_data@@U?$less@PEAUggml_backend_buffer_type@@@std@@V?$allocator@"
    "U?$pair@QEAUggml_backend_buffer_type@@Ullama_memory_breakdown_data@@@std@@@4@@std@@"
    "PEBUllama_context@@@Z"
)


class Map(ctypes.Structure):
    """Stands for a `std::map`, with room for the few fields that may follow it in a result."""

    _fields_ = (("words", c_size_t * 8),)


def unreadable() -> PreheatError:
    return PreheatError(
        "This build of the engine does not report its memory. Use one built with GCC or MSVC.",
        "engine",
    )


def _walk(node: int, leaf: int, children: tuple[int, int], size: int) -> Iterator[list[int]]:
    if node != leaf:  # four words of links come first
        words = (c_size_t * (5 + size)).from_address(node)
        yield words[4:]
        for child in children:
            yield from _walk(words[child], leaf, children, size)


def entries(found: Map, size: int, *, microsoft: bool) -> Iterator[list[int]]:
    """Returns each key, followed by the `size` words of its value."""
    if not microsoft:
        if 0 < found.words[2] < _LOWEST_ADDRESS:  # libc++ has the same name, and its size here
            raise unreadable()
        return _walk(found.words[2], 0, (2, 3), size)
    head = found.words[0]
    return _walk((c_size_t * 2).from_address(head)[1], head, (0, 2), size)


def _usages(context: Any) -> Iterator[tuple[int, Usage]]:
    for name in (_GNU_NAME, _MICROSOFT_NAME):
        if hasattr(llama._lib, name):
            found = native.function(name, Map, c_void_p)(context)
            words = len(llama_memory_breakdown_data._fields_)
            listed = entries(found, words, microsoft=name == _MICROSOFT_NAME)
            return ((kind, Usage(*sizes)) for kind, *sizes in listed)
    raise unreadable()


def _outputs(context: Any) -> int:
    """Returns the RAM in which an embedding model keeps a vector for each token of a batch. The
    engine's account leaves it out."""
    if llama.llama_pooling_type(context) <= llama.LLAMA_POOLING_TYPE_NONE:
        return 0
    model: Any = llama.llama_get_model(context)
    return int(_FLOAT_BYTES * llama.llama_n_ubatch(context) * llama.llama_model_n_embd_out(model))


def buffers_of(context: Any, gpus: dict[str, int]) -> Buffers:
    names = {handle: name for name, handle in gpus.items()}
    ram = Usage(compute=_outputs(context))
    devices: dict[str, Usage] = {}
    repacked = pinned = 0
    for buffer_type, usage in _usages(context):
        is_host = native.function("ggml_backend_buft_is_host", c_bool, c_void_p)(buffer_type)
        device = native.function("ggml_backend_buft_get_device", c_void_p, c_void_p)(buffer_type)
        label = native.function("ggml_backend_buft_name", c_char_p, c_void_p)(buffer_type)
        if device in names and not is_host:
            devices[names[device]] = devices.get(names[device], Usage()) + usage
            continue
        ram += usage
        pinned += usage.total if label.endswith(b"_Host") else 0
        repacked += 0 if is_host else usage.weights
    return Buffers(llama.llama_n_ctx(context), ram, devices, repacked, pinned)
