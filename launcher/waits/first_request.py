"""A model's first request after a load, beside the same request on a warm model."""

from typing import NamedTuple

from launcher.common.phases import LOAD_PHASES
from launcher.common.units import seconds_text
from launcher.waits.records import RequestRecord
from launcher.waits.totals import series_of

_NOTABLE_RATIO = 1.15


def first_request_sentence(cold: float, warm: float, verb: str = "waited") -> str:
    nearly = "nearly as long, " if cold < _NOTABLE_RATIO * warm else ""
    return (
        f"The first request {verb} {seconds_text(cold)}. "
        f"On a warm model the same request takes {nearly}{seconds_text(warm)}."
    )


class FirstRequest(NamedTuple):
    """Each wait is divided as the charts draw it."""

    record: RequestRecord

    @property
    def cold(self) -> dict[str, float]:
        """Returns the wait with the whole load, even if part of that was over beforehand."""
        ahead = self.record.paid_ahead
        return {name: part + ahead.get(name, 0.0) for name, part in series_of(self.record).items()}

    @property
    def warm(self) -> dict[str, float]:
        """A model that had stayed would also have held the conversation that was restored."""
        spared = (*LOAD_PHASES, "restore")
        return {name: part for name, part in series_of(self.record).items() if name not in spared}

    @property
    def sentence(self) -> str:
        record, cold, warm = self.record, sum(self.cold.values()), sum(self.warm.values())
        words = first_request_sentence(cold, warm, "costs" if record.paid_ahead else "waited")
        if record.was_loaded_ahead:
            words += f" Loading ahead cut your wait to {seconds_text(record.ttft)}."
        return words
