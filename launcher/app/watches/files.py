"""Notices that a loaded model's file was replaced or moved, or that a kept model's is back."""

from launcher.app.residents import Residents
from launcher.app.watches.loop import LEISURELY_SECONDS
from launcher.library.library import Library
from launcher.residency.status import Status

_AWAY_SECONDS = 2.0


def _is_away(status: Status) -> bool:
    failure = status.failure
    return status.kept and status.stage == "cold" and bool(failure and failure.code == "bad-file")


class FileWatch:
    def __init__(self, residents: Residents, library: Library) -> None:
        self._residents = residents
        self._library = library

    @property
    def interval(self) -> float | None:
        snapshot = self._residents.snapshot
        if any(map(_is_away, snapshot.models.values())):
            return _AWAY_SECONDS
        return LEISURELY_SECONDS if snapshot.residents else None

    def look(self) -> None:
        for status in self._residents.snapshot.models.values():
            if status.target and (_is_away(status) or (status.resident and not status.busy)):
                before = status.target.model
                now = self._library.fresh(before)
                if now.problem:
                    self._library.current()
                elif _is_away(status) or now.identity != before.identity:
                    self._library.rescan()
                    self._residents.file_changed(before, self._library.fresh(before))
