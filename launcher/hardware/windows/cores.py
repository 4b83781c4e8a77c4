"""Tells performance cores from efficiency cores."""

from ctypes import byref, c_uint32, create_string_buffer, sizeof

from launcher.hardware.windows import api
from launcher.hardware.windows.structures import SYSTEM_CPU_SET_INFORMATION

_CPU_SET = 0  # CpuSetInformation
_MOST_PROCESSORS = 1024


def fast_cores() -> list[tuple[int, ...]]:
    """Returns the fast cores of the first processor group. A higher efficiency class is a faster
    core."""
    record = SYSTEM_CPU_SET_INFORMATION
    buffer, length = create_string_buffer(_MOST_PROCESSORS * sizeof(record)), c_uint32()
    try:
        api.call(
            "kernel32", "GetSystemCpuSetInformation", buffer, len(buffer), byref(length), None, 0
        )
    except OSError:
        return []
    processors, at = [], 0
    while at + sizeof(record) <= min(length.value, len(buffer)):
        entry = record.from_buffer(buffer, at)
        if entry.Type == _CPU_SET and entry.CpuSet.Group == 0:
            processors.append(entry.CpuSet)
        at += max(entry.Size, sizeof(record))
    classes = {one.EfficiencyClass for one in processors}
    cores: dict[int, tuple[int, ...]] = {}
    for one in processors:
        if len(classes) > 1 and one.EfficiencyClass == max(classes):
            cores[one.CoreIndex] = (*cores.get(one.CoreIndex, ()), one.LogicalProcessorIndex)
    return list(cores.values())


def features() -> set[str] | None:
    """Older versions of Windows 10 deny even AVX, which says nothing about the CPU."""
    found = {
        name
        for name, number in {"avx": 39, "avx2": 40, "avx512f": 41}.items()
        if api.call("kernel32", "IsProcessorFeaturePresent", number)
    }
    return found or None
