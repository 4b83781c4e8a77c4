"""Hears from the engine, in the middle of a batch, which experts each layer's router chose."""

from collections import Counter
from collections.abc import Callable
from ctypes import c_int32, c_size_t, c_void_p
from typing import Any

from llama_cpp import llama_cpp as llama

from launcher.worker.insides import native
from launcher.worker.insides.structures import ggml_tensor

_CHOICES = b"ffn_moe_topk-"  # and then the layer


def _counts(address: int) -> Counter[int]:
    """The tensor is a view of the first few columns of each token's ranking."""
    tensor, counts = ggml_tensor.from_address(address), Counter[int]()
    if size := native.function("ggml_nbytes", c_size_t, c_void_p)(address):
        data = (c_int32 * (size // 4))()
        read = native.function("ggml_backend_tensor_get", None, *[c_void_p] * 2, *[c_size_t] * 2)
        read(address, data, 0, size)
        for column in range(tensor.ne[0]):
            counts.update(data[column :: tensor.nb[1] // 4])
    return counts


def callback(routed: Callable[[int, Counter[int]], None]) -> Any:
    """The layer's experts are not computed until `routed` returns."""

    def hear(address: int, asking: bool, _: object) -> bool:
        name = ggml_tensor.from_address(address).name
        if asking:
            return bool(name.startswith(_CHOICES) and name[len(_CHOICES) :].isdigit())
        routed(int(name[len(_CHOICES) :]), _counts(address))
        return True

    return llama.ggml_backend_sched_eval_callback(hear)
