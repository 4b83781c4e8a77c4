"""Made-up rows of the history."""

from launcher.waits.records import RequestRecord


def request(at, model="m", *, load=0.0, prefill=0.05, **fields):
    """It began at `at`."""
    phases = {"prefill": prefill} | ({"disk": load} if load else {})
    usual = {"client": "c", "outcome": "stop", "ttft": load + prefill, "phases": phases}
    start = "first" if load else "steady"
    return RequestRecord(at=at + load + prefill, model=model, start=start, **usual | fields)
