"""The chats of the window, one file each, which only their owner can open."""

import re
import secrets
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct, field

from launcher.common.errors import PreheatError, os_reason
from launcher.common.files import write_atomically

FORMAT_VERSION = 1
_TITLE_LENGTH = 80
_LONGEST_HEAD = 4096
_NAME = re.compile(r"\.?[0-9a-f]{16}\.jsonl(\.\w+\.tmp)?")


class Turn(Struct, frozen=True, omit_defaults=True):
    role: Literal["user", "assistant"]
    text: str
    images: tuple[bytes, ...] = ()
    thinking: str = ""
    model: str = ""
    timings: str = ""  # one line
    reason: str = ""  # for those
    tokens: int | None = None  # of the conversation up to its end


class Head(Struct, frozen=True):
    """A file's first line, so that a list of chats reads little."""

    id: str = field(default_factory=lambda: secrets.token_hex(8))
    title: str = ""
    at: float = 0.0
    version: int = FORMAT_VERSION


def title_of(turns: list[Turn]) -> str:
    words = " ".join(turns[0].text[: 4 * _TITLE_LENGTH].split()) if turns else ""
    return words[:_TITLE_LENGTH] or "An image"


class ChatFiles:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def _path(self, head: Head) -> Path:
        return self._folder / f"{head.id}.jsonl"

    def heads(self) -> list[Head]:
        """The latest first. A damaged file is left out, and left alone."""
        found = []
        for path in self._folder.glob("*.jsonl"):
            with suppress(OSError, ValueError, msgspec.DecodeError), path.open("rb") as stream:
                head = msgspec.json.decode(stream.readline(_LONGEST_HEAD), type=Head)
                found += [head] if head.id == path.stem else []
        return sorted(found, key=lambda head: -head.at)

    def turns(self, head: Head) -> list[Turn]:
        path = self._path(head)
        if head.version > FORMAT_VERSION:
            raise PreheatError("This chat is from a newer Preheat. Update Preheat to open it.")
        try:
            return [
                msgspec.json.decode(one, type=Turn) for one in path.read_bytes().splitlines()[1:]
            ]
        except OSError as error:
            raise PreheatError(
                f"Cannot read {path}: {os_reason(error)}. Check its drive."
            ) from error
        except (ValueError, msgspec.DecodeError) as error:
            raise PreheatError(f"{path} is damaged. Delete that chat.") from error

    def save(self, head: Head, turns: list[Turn]) -> None:
        data = b"".join(msgspec.json.encode(line) + b"\n" for line in (head, *turns))
        write_atomically(self._path(head), data, private=True)

    def delete(self, head: Head | None) -> None:
        """None is all of them. The drafts that a crash may have left go too."""
        for path in self._folder.glob("*"):
            if _NAME.fullmatch(path.name) and (head is None or head.id in path.name):
                try:
                    path.unlink(missing_ok=True)
                except OSError as error:
                    raise PreheatError(
                        f"Cannot delete {path}: {os_reason(error)}. Delete it yourself."
                    ) from error
