"""How a terminal or a second window finds a running Preheat, and what they say to each other.

Each running Preheat listens on a local socket or named pipe, and leaves its address and a key in
a file of the profile that only its owner can read. One connection carries one order.
"""

from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from launcher.storage.profile import Profile

MAX_ORDER_BYTES = 65_536


class Address(Struct, frozen=True):
    address: str
    key: str
    pid: int
    started: float


class Order(Struct, frozen=True):
    key: str
    verb: Literal["status", "holdings", "load", "keep", "unkeep", "unload", "aside", "show"]
    model: str | None = None  # a name or an absolute path; None is all
    program: tuple[int, str] | None = None  # the process to step aside for, and its name


class Answer(Struct, frozen=True):
    result: Any = None
    error: str | None = None
    code: str = "error"


def addresses_folder(profile: Profile) -> Path:
    return profile.data / "running"
