"""Things that the user should know and that belong to no single action."""

import logging

from launcher.common.signal import Signal

_log = logging.getLogger(__name__)


class Notices:
    def __init__(self) -> None:
        self.all: list[str] = []
        self.added: Signal[[str]] = Signal()

    def add(self, text: str) -> None:
        """Says each thing once."""
        if text not in self.all:
            self.repeat(text)

    def repeat(self, text: str) -> None:
        """Says it even if it was said before, for an action that has failed again."""
        if text not in self.all:
            self.all.append(text)
        _log.warning("%s", text)
        self.added.emit(text)
