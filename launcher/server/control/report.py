"""What `/status` and `preheat status --json` say."""

from typing import Any

from launcher.app.residents import Residents
from launcher.residency.status import RunningRequest, Status


def _state(residents: Residents, status: Status) -> dict[str, Any]:
    return {
        "state": residents.condition(status),
        "busy": status.busy,
        "queue_depth": status.queue_depth,
        "unloads_in_seconds": status.seconds_to_unload,
        "reason": str(status.reason) if status.reason else None,
        "error": status.failure.message if status.failure else None,
        "worker_pid": status.pid,
    }


def model_report(residents: Residents, status: Status) -> dict[str, Any]:
    resident, stored = status.resident, status.stored_bytes
    buffers = resident.buffers if resident else None
    own_ram = resident.buffers.ram.total + resident.runtime_bytes if resident else 0
    return {
        "name": status.target.model.name if status.target else None,
        "keep_warm": status.kept,
        **_state(residents, status),
        "context": buffers.context if buffers else None,
        "ram_bytes": own_ram + stored if buffers else None,
        "ram_limit_bytes": own_ram + max(stored, status.prompt_budget) if buffers else None,
        "vram_bytes": buffers.offloaded.total if buffers else None,
        "stored_prompts_bytes": stored if buffers else None,
        "waits_for": status.waits_for,
        "makes_way_for": status.makes_way_for,
    }


def _request_report(request: RunningRequest) -> dict[str, Any]:
    keys = ("id", "model", "client", "phase", "progress", "waited_seconds", "seconds_left")
    return {key: getattr(request, key) for key in keys}


def status_report(residents: Residents) -> dict[str, Any]:
    """The keys beside `models` and `requests` speak of the model that was used last."""
    snapshot = residents.snapshot
    last = snapshot.foremost
    return {
        "model": last.target.model.name if last.target and last.stage != "cold" else None,
        "keep_warm": last.pinned.model.name if last.pinned else None,
        **_state(residents, last),
        "aside_for": residents.snapshot.aside_for,
        "models": [model_report(residents, status) for status in snapshot.present.values()],
        "requests": [_request_report(request) for request in residents.running()],
    }
