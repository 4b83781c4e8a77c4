"""Where one user's files are."""

import os
from pathlib import Path

import platformdirs

from launcher import ENGINE_VERSION
from launcher.common.parsing import parse_path

BUNDLED = "bundled"
# As in the wheel, because they find their dependencies from there.
ENGINE_LIBRARIES = "llama_cpp/lib"


class Profile:
    def __init__(self, config: Path, data: Path, cache: Path) -> None:
        self.data = data
        self.cache = cache  # safe to delete
        self.settings = config / "settings.json"
        self.history = data / "history.sqlite3"
        self.checks = data / "checks.json"
        self.names = data / "names.json"
        self.chats = data / "chats"
        self.models = data / "models"
        self.conversations = data / "conversations"
        self.engines = data / "engines" / ENGINE_VERSION
        self.log = data / "logs" / "preheat.log"

    @classmethod
    def under(cls, home: Path) -> "Profile":
        return cls(home, home, home / "cache")

    @classmethod
    def current(cls) -> "Profile":
        if home := os.environ.get("PREHEAT_HOME", "").strip():
            return cls.under(parse_path(home))
        usual = platformdirs.PlatformDirs("preheat", appauthor=False)
        return cls(usual.user_config_path, usual.user_data_path, usual.user_cache_path)

    def engine(self, name: str | None) -> Path | None:
        """Returns the libraries of an installed engine, or None for the one that came with
        Preheat."""
        folder = self.engines / str(name) / ENGINE_LIBRARIES
        return folder if name and os.path.isdir(folder) else None

    def build(self, name: str | None) -> str:
        """Returns the engine that a setting comes to."""
        return name if name and self.engine(name) else BUNDLED
