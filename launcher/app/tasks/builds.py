"""Which engine builds can run on this machine, the likeliest to serve well first."""

import ctypes.util
import sys
from collections.abc import Collection, Sequence
from typing import NamedTuple

from launcher.common.errors import PreheatError
from launcher.hardware.types import Gpu

VULKAN = "vulkan"
BUILDS = {
    VULKAN: "Any NVIDIA, AMD or Intel GPU; needs only its driver",
    "cu130": "NVIDIA, with CUDA 13 installed",
    "cu125": "NVIDIA, with CUDA 12 installed",
    "cpu": "No GPU",
}


class _Cuda(NamedTuple):
    major: int
    oldest_card: tuple[int, int]  # as a compute capability


_CUDA = {"cu130": _Cuda(13, (7, 5)), "cu125": _Cuda(12, (6, 0))}
_NEWEST_COMPILED = (9, 0)  # for a later card the driver compiles the whole build, for minutes


def cuda_installed() -> set[int]:
    """Returns the major versions whose libraries are here: no published build brings them."""

    def has(name: str, major: int) -> bool:
        if sys.platform == "win32":
            return bool(ctypes.util.find_library(f"{name}64_{major}"))
        return (ctypes.util.find_library(name) or "").endswith(f".so.{major}")

    majors = (cuda.major for cuda in _CUDA.values())
    return {major for major in majors if has("cudart", major) and has("cublas", major)}


def candidates(
    gpus: Sequence[Gpu], cuda: Collection[int], cpu: Collection[str] | None
) -> list[str]:
    """`cpu` is its instruction sets. What is unknown is left to the self-test."""
    if not gpus:
        raise PreheatError(
            "No GPU was found, so no other engine is needed. Name a build to install it anyway."
        )
    if cpu is not None and "avx2" not in cpu:
        raise PreheatError(
            "The published GPU engines need a CPU with AVX2, which this one lacks. "
            "Build one from source instead, as the manual's packaging page shows."
        )
    cards = [gpu for gpu in gpus if gpu.vendor == "NVIDIA"]
    capabilities = [gpu.compute_capability for gpu in cards if gpu.compute_capability]
    runnable = [
        name
        for name, needs in _CUDA.items()
        if cards
        and needs.major in cuda
        and all(gpu.cuda is None or gpu.cuda[0] >= needs.major for gpu in cards)
        and all(capability >= needs.oldest_card for capability in capabilities)
    ]
    # The CUDA builds use whatever their builder's CPU had, and drive no other maker's card.
    doubtful = (
        (cpu is not None and "avx512f" not in cpu)
        or any(capability > _NEWEST_COMPILED for capability in capabilities)
        or any(gpu.vendor != "NVIDIA" and not gpu.unified for gpu in gpus)
    )
    return [VULKAN, *runnable] if doubtful else [*runnable, VULKAN]
