"""A model that can be downloaded, and where it would go."""

import re
from pathlib import Path

from msgspec import Struct

from launcher.common.cache import digest

STARTER_REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
STARTER_FILE = "SmolLM2-135M-Instruct-Q8_0.gguf"
_RESERVED = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)


def harmless(part: str) -> str:
    """Returns one path component that means the same on every system, and leads nowhere else."""
    part = re.sub(r'[<>:"/\\|?*\x00-\x1f]', "_", part).strip(". ") or "_"
    return f"_{part}" if _RESERVED.fullmatch(part) else part


class RemoteFile(Struct, frozen=True):
    path: str
    url: str
    size: int
    sha256: str | None
    version: str  # a commit, or what the server's validators say
    validator: str | None = None  # one of those, for If-Range

    @property
    def is_pinned(self) -> bool:
        """Says whether it cannot change unnoticed: it has a checksum, or its address names a
        commit."""
        return bool(self.sha256) or f"/{self.version}/" in self.url

    @property
    def identity(self) -> str:
        return digest(self.sha256 or (self.url, self.version), self.size)


class Offer(Struct, frozen=True):
    origin: str  # owner/repository, or a host
    name: str
    label: str
    files: tuple[RemoteFile, ...]
    problem: str | None = None
    projector: RemoteFile | None = None  # it comes with the model

    @property
    def all_files(self) -> tuple[RemoteFile, ...]:
        return (*self.files, self.projector) if self.projector else self.files

    @property
    def is_real(self) -> bool:
        """Says whether there is a file behind it, and not only a size."""
        return bool(self.origin)

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    @property
    def identity(self) -> str:
        return digest(*(file.identity for file in self.files))

    def destinations(self, folder: Path) -> list[Path]:
        return [
            folder.joinpath(*map(harmless, f"{self.origin}/{file.path}".split("/")))
            for file in self.all_files
        ]
