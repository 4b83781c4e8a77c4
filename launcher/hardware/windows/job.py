"""Ties child processes to this one, so that Windows ends them when it ends."""

from contextlib import suppress
from ctypes import byref, c_void_p, sizeof
from functools import cache

from launcher.hardware.windows import api
from launcher.hardware.windows.structures import JOBOBJECT_EXTENDED_LIMIT_INFORMATION

_KILL_ON_CLOSE = 0x2000
_EXTENDED_LIMITS = 9
_SET_QUOTA_AND_TERMINATE = 0x101


@cache
def _job() -> c_void_p:
    """Makes the job object. It is never closed, because its end is what ends the children."""
    job = c_void_p(api.call("kernel32", "CreateJobObjectW", None, None))
    limits = JOBOBJECT_EXTENDED_LIMIT_INFORMATION()
    limits.BasicLimitInformation.LimitFlags = _KILL_ON_CLOSE
    api.call(
        "kernel32", "SetInformationJobObject", job, _EXTENDED_LIMITS, byref(limits), sizeof(limits)
    )
    return job


def adopt(pid: int) -> bool:
    with (
        suppress(OSError),
        api.handle("OpenProcess", _SET_QUOTA_AND_TERMINATE, False, pid) as process,
    ):
        return bool(api.call("kernel32", "AssignProcessToJobObject", _job(), process))
    return False
