"""Small readers for sysfs."""

import re
from pathlib import Path

from launcher.hardware.types import Link

_GENERATIONS = {"2.5": 1, "5": 2, "8": 3, "16": 4, "32": 5, "64": 6}


def text(path: Path) -> str | None:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return None


def number(path: Path) -> int | None:
    try:
        return int(text(path) or "", 0)
    except ValueError:
        return None


def link(device: Path, which: str) -> Link | None:
    """`which` is "max" or "current"."""
    speed = re.match(r"2\.5|\d+", text(device / f"{which}_link_speed") or "")
    width = number(device / f"{which}_link_width")
    if not speed or speed[0] not in _GENERATIONS or not width or width > 32:
        return None
    return Link(_GENERATIONS[speed[0]], width)


def narrowest_link(device: Path, which: str) -> Link | None:
    """Returns the slowest step between a device and the CPU. A card's own files may describe only a
    bridge inside it."""
    links = [found for step in (device, *device.parents) if (found := link(step, which))]
    if not links:
        return None
    return Link(min(found.generation for found in links), min(found.width for found in links))
