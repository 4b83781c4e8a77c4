"""Made-up rows of the history."""

from msgspec.structs import replace

from launcher.waits.account import Evidence, causes_of
from launcher.waits.records import RequestRecord


def request(at, model="m", *, load=0.0, prefill=0.05, **fields):
    """It began at `at`."""
    phases = {"prefill": prefill} | ({"disk": load} if load else {})
    usual = {"client": "c", "outcome": "stop", "ttft": load + prefill, "phases": phases}
    start = "first" if load else "steady"
    record = RequestRecord(at=at + load + prefill, model=model, start=start, **usual | fields)
    return record if record.causes else replace(record, causes=causes_of(Evidence(record=record)))
