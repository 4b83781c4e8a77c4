"""Preheat's own record on this machine: how close its forecasts of recent loads came."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from launcher.forecast.time.samples import LoadSample

_JUDGED_LOADS, _FEWEST_LOADS = 20, 3
_MOST = 0.8


class Record(NamedTuple):
    """Says that `close` of the last `loads` came within `error` of their forecasts."""

    loads: int
    close: int
    error: float  # a share of the load's own time


def record_of(loads: Sequence[LoadSample]) -> Record | None:
    """Judges the forecasts as they were made before each load, whether it was disturbed or not."""
    errors = [
        abs(sample.forecast_seconds / sample.times.total - 1)
        for sample in loads
        if sample.forecast_seconds and sample.times.total
    ][-_JUDGED_LOADS:]
    if len(errors) < _FEWEST_LOADS:
        return None
    close = math.ceil(_MOST * len(errors))
    return Record(len(errors), close, sorted(errors)[close - 1])
