"""Follows the settings, the names and the measurements, whichever process changed them."""

from launcher.library.library import Library
from launcher.storage.settings import SettingsFile
from launcher.telemetry.learning import Learning


class ProfileWatch:
    interval = 2.0

    def __init__(self, settings: SettingsFile, library: Library, learning: Learning) -> None:
        self._settings = settings
        self._library = library
        self._learning = learning

    @property
    def is_stale(self) -> bool:
        """Says whether a request must wait for `catch_up`. This opens no file."""
        return self._settings.is_stale or self._library.is_stale

    def catch_up(self) -> None:
        if self._settings.is_stale:
            self._settings.reload()
        if self._library.is_stale:
            self._library.rescan()

    def look(self) -> None:
        self.catch_up()
        self._learning.follow()
