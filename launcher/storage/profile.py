"""Where one user's files are."""

import os
from pathlib import Path
from typing import NamedTuple

import platformdirs

from launcher import ENGINE_VERSION
from launcher.common.parsing import parse_path

BUNDLED = "bundled"
ENGINE_LIBRARIES = (
    "llama_cpp/lib"  # as in the wheel, because they find their dependencies from there
)


class Profile(NamedTuple):
    config: Path
    data: Path
    cache: Path  # safe to delete

    @classmethod
    def under(cls, home: Path) -> "Profile":
        return cls(home, home, home / "cache")

    @classmethod
    def current(cls) -> "Profile":
        if home := os.environ.get("PREHEAT_HOME", "").strip():
            return cls.under(parse_path(home))
        usual = platformdirs.PlatformDirs("preheat", appauthor=False)
        return cls(usual.user_config_path, usual.user_data_path, usual.user_cache_path)

    @property
    def settings(self) -> Path:
        return self.config / "settings.json"

    @property
    def history(self) -> Path:
        return self.data / "history.sqlite3"

    @property
    def checks(self) -> Path:
        return self.data / "checks.json"

    @property
    def names(self) -> Path:
        return self.data / "names.json"

    @property
    def chats(self) -> Path:
        return self.data / "chats"

    @property
    def models(self) -> Path:
        return self.data / "models"

    @property
    def conversations(self) -> Path:
        return self.data / "conversations"

    @property
    def engines(self) -> Path:
        return self.data / "engines" / ENGINE_VERSION

    def engine(self, name: str | None) -> Path | None:
        """Returns the libraries of an installed engine, or None for the one that came with
        Preheat."""
        folder = self.engines / str(name) / ENGINE_LIBRARIES
        return folder if name and os.path.isdir(folder) else None

    def build(self, name: str | None) -> str:
        """Returns the engine that a setting comes to."""
        return name if name and self.engine(name) else BUNDLED

    @property
    def log(self) -> Path:
        return self.data / "logs" / "preheat.log"
