"""The saved conversations as the user sees them: a switch, a size limit and Clear."""

import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from launcher.common.errors import PreheatError
from launcher.common.notices import Notices
from launcher.common.signal import Signal
from launcher.storage.conversations import Conversations
from launcher.storage.settings import Settings, SettingsFile


class SavedConversations:
    """Any method may block, and so may a change to the switch or the limit."""

    def __init__(self, folder: Path, settings: SettingsFile, notices: Notices) -> None:
        self.folder = folder
        self._files = Conversations(folder)
        self._settings = settings
        self._notices = notices
        self._lock = threading.Lock()
        self._applied = False
        self.cleared: Signal[[]] = Signal()
        settings.changed.connect(self._settings_changed)
        settings.fault_changed.connect(self._apply)

    def size(self) -> int:
        return self._files.size()

    def clear(self) -> None:
        try:
            self._files.clear()
        finally:
            self.cleared.emit()

    def keep_only(self, identities: Iterable[str]) -> None:
        """Deletes all but the prompts of the models that have these identities."""
        self._files.delete_all_but(tuple(f"{identity}-" for identity in identities))

    def prepare(self) -> None:
        """Puts the settings in force, once. Later another Preheat may know them better."""
        with self._lock, suppress(PreheatError):  # then nothing is saved
            if not self._applied and not self._settings.fault:
                self._applied = True
                self._files.set_limit(self._settings.now.conversation_room)

    def tidy(self) -> None:
        if not self._settings.fault:  # or the limit is unknown
            self.prepare()
            self._files.tidy()

    def close(self) -> None:
        """A run that saved nothing leaves no file, but still deletes what it must."""
        if self._files.size():
            self.tidy()

    def _settings_changed(self, before: Settings, after: Settings) -> None:
        if before.conversation_room != after.conversation_room:
            self._apply()
            self.cleared.emit()

    def _apply(self) -> None:
        try:
            with self._lock:
                if self._settings.fault:
                    self._files.suspend()
                else:
                    self._applied = True
                    self._files.set_limit(self._settings.now.conversation_room)
        except PreheatError as error:
            self._notices.repeat(error.message)
