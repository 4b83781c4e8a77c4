"""The conventions of GGUF file names."""

import re

_SHARD = re.compile(r"(.*)-(\d{5})-of-(\d{5})(\.gguf)", re.IGNORECASE | re.DOTALL)
_RAW_PART = re.compile(r"(.*\.gguf)(?:\.part\d+of\d+|-split-[a-z])", re.IGNORECASE | re.DOTALL)
QUANTIZATION = re.compile(
    r"(?<![a-z0-9])((?:UD-)?(?:[IT]?Q\d_[a-z0-9]{1,3}|(?:MX|NV)FP4|B?F16|F32|FP16)"
    r"(?:_[a-z0-9]+)*(?:[-_]\d+(?:\.\d+)?bpw)?)(?![a-z0-9])",
    re.IGNORECASE,
)


def is_gguf(name: str) -> bool:
    return name.lower().endswith(".gguf")


def joined_name(name: str) -> str | None:
    """Returns the whole's name for a piece of a file that was cut up (`x.gguf.part1of2`)."""
    match = _RAW_PART.fullmatch(name)
    return match[1] if match else None


def shard_set(name: str) -> tuple[str, ...]:
    """Returns every file that belongs with `name`, in order. `name` may include folders."""
    match = _SHARD.fullmatch(name)
    if not match or not 1 <= int(match[2]) <= int(match[3]) <= 2000:
        return (name,)
    return tuple(
        f"{match[1]}-{index:05}-of-{match[3]}{match[4]}" for index in range(1, int(match[3]) + 1)
    )


def stem(name: str) -> str:
    """Returns a file name without its shard number and extension."""
    name = joined_name(name) or name
    if match := _SHARD.fullmatch(name):
        return match[1]
    return name[:-5] if is_gguf(name) else name


def printable(text: str) -> str:
    """Replaces control characters and undecodable bytes, which would garble a terminal."""
    return "".join(c if c.isprintable() else "\ufffd" for c in text)
