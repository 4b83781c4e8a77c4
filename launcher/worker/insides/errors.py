"""Tells the cause of a failure from the words in the engine's log, which is its only account."""

import re

from launcher.common.errors import PreheatError
from launcher.worker.insides import native

_OUT_OF_MEMORY = re.compile(
    r"out of memory|(failed|unable) to allocate|OutOfDeviceMemory|bad_alloc"
)
# Faults in what a file says. A failed read can look like any other.
_BAD_CONTENT = re.compile(
    r"missing tensor|wrong (shape|type|array length|number of tensors)|key not found"
    r"|unknown (pre-)?tokenizer|tensor '[^']*' not found"
)
_UNREADABLE = re.compile(r"failed to open|read error|mmap failed|MapViewOfFile|CreateFileMapping")


def failure() -> PreheatError:
    """Words the errors that the engine has just logged."""
    lines = list(native.log.errors)
    native.log.errors.clear()
    text = "\n".join(lines)
    if match := re.search(r"unknown model architecture: '([^']*)'", text):
        return PreheatError(
            f"The engine does not know the architecture “{match[1]}”. "
            "Look for a newer Preheat, or choose another model.",
            "unknown-architecture",
            lasting=True,
        )
    if _OUT_OF_MEMORY.search(text):
        return PreheatError(
            "There is not enough memory for this model. Lower the context, "
            "or close other programs.",
            "out-of-memory",
        )
    if "MoE cache is too small" in text:
        return PreheatError(
            "The card has too little room left for a cache of experts. Set Experts to Automatic.",
            "expert-cache",
        )
    if _UNREADABLE.search(text):
        return PreheatError(
            "The engine cannot read the model's file. Check its drive and its permissions.",
            "unreadable",
        )
    first_line = lines[0] if lines else "no reason given"
    cause = re.sub(r"^(\w+: )+(error loading model: )?", "", first_line)
    if re.search(r"cache (type|quantization)|quantized V", text):
        return PreheatError(
            f"The cache type does not suit this model: {cause}. Use f16.", "kv-type", lasting=True
        )
    return PreheatError(
        f"The engine refused the model: {cause[:300]}. Download it again, or choose another.",
        "refused",
        lasting=bool(_BAD_CONTENT.search(text)),
    )
