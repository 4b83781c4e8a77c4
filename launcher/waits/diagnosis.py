"""Why was that slow? Every large cause with evidence is named, in the order of `_CHECKS`."""

from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from launcher.common.phases import LOAD_PHASES, PHASE_MEANINGS
from launcher.common.units import MIB, counted, seconds_text, size_text, speed_text
from launcher.forecast.memory.paging import Paging
from launcher.hardware.types import Gpu, Holder
from launcher.waits.records import Cause, RequestRecord, Summary

_NOTICEABLE_SECONDS = 0.25
_LONG_SECONDS = 2.0
_READING_PACE = 5.0  # tokens/s
_LARGE_SHARE = 0.2  # of the wait
_LONG_PROMPT_TOKENS = 64
_LONG_CONTEXT_TOKENS = 4096


class Evidence(Struct, frozen=True, kw_only=True):
    record: RequestRecord
    unused_gpu: str | None = None  # a card that holds none of the model
    engine_sees_gpu: bool = False
    gpus: tuple[Gpu, ...] = ()  # those that hold the model, read just after the request
    rival: Holder | None = None  # the largest other program on them
    paging: Paging | None = None
    in_ram_by_plan: int = 0  # bytes of weights that did not fit the card
    disk_bytes: int | None = None
    kv_in_ram: int = 0  # bytes of a context that has outgrown the card
    cpu_rival: str | None = None  # what was using the CPU


def is_slow(record: RequestRecord, usual: Summary, *, cpu_rival: bool = False) -> bool:
    wait, speed = record.wait, record.sustained_speed
    if record.ttft is None:
        return record.load_seconds >= _NOTICEABLE_SECONDS
    if cpu_rival and speed is not None:
        return True
    if wait >= _LONG_SECONDS or record.start == "hidden":
        return True
    if wait >= _NOTICEABLE_SECONDS and (
        record.load_seconds or wait > 3 * (usual.steady_median or wait)
    ):
        return True
    if speed is None or speed < _READING_PACE:
        return speed is not None
    pace, tokens = usual.tokens_per_second or speed, record.output_tokens or 0
    return speed < 0.6 * pace and tokens / speed - tokens / pace >= _LONG_SECONDS / 2


def _is_large(seconds: float, record: RequestRecord) -> bool:
    share = min(_LONG_SECONDS, _LARGE_SHARE * record.wait)
    return seconds >= max(_NOTICEABLE_SECONDS / 2, share)


def _gpu_unused(found: Evidence) -> Cause | None:
    if not found.unused_gpu:
        return None
    if found.engine_sees_gpu:
        fix = "Set the device and GPU layers to automatic, or free memory on the card."
        return Cause(
            "gpu-unused", f"No layer was on the {found.unused_gpu}, so the CPU did it all.", fix
        )
    sentence = f"This engine cannot use the {found.unused_gpu}, so the CPU did it all."
    return Cause("gpu-unused", sentence, "Install a GPU engine on the Machine tab.")


def _other_program(found: Evidence) -> Cause | None:
    rival = found.rival
    displaced = found.in_ram_by_plan or (found.paging and found.paging.displaced)
    capacity = sum(gpu.total_bytes or 0 for gpu in found.gpus)
    if (
        not rival
        or not rival.size
        or rival.size < max(1024 * MIB, capacity * (0.1 if displaced else 0.3))
    ):
        return None
    if not displaced and _is_large(found.record.load_seconds, found.record):
        return None  # it held memory that the model did not need
    pushed = f", which pushed {size_text(displaced)} of the model into RAM" if displaced else ""
    sentence = f"{rival.name} held {size_text(rival.size)} of the card{pushed}."
    return Cause(
        "other-program", sentence, f"Close {rival.name}, or use a smaller model beside it."
    )


def _reloaded(found: Evidence) -> Cause | None:
    record = found.record
    if not _is_large(record.load_seconds, record):
        return None
    longest = max(LOAD_PHASES, key=lambda phase: record.phases.get(phase, 0.0))
    doing = PHASE_MEANINGS[longest]
    why = f" ({record.load_reason})" if record.load_reason else ""
    sentence = (
        f"The model had to load first{why}, which took "
        f"{seconds_text(record.load_seconds)}, mostly {doing[0].lower()}{doing[1:]}."
    )
    return Cause("reloaded", sentence, "")


def _paged(found: Evidence) -> Cause | None:
    paging = found.paging
    smaller = "Lower the context, or use a q8_0 cache or a smaller quantization."
    if paging and paging.residence == "paged-out":
        sentence = (
            f"The system had paged {size_text(paging.displaced)} of the model out of the card."
        )
        return Cause("paged-out", sentence, "")
    if paging and paging.residence == "spilled":
        return Cause(
            "spilled", f"{size_text(paging.displaced)} spilled from the card into RAM.", smaller
        )
    if found.kv_in_ram:
        sentence = (
            f"The context outgrew the card, so all {size_text(found.kv_in_ram)} of it are in RAM."
        )
        return Cause(
            "spilled", sentence, "Use a q8_0 cache, or unload the model to start small again."
        )
    if found.in_ram_by_plan:
        sentence = (
            f"{size_text(found.in_ram_by_plan)} of the model is not on the card and runs from RAM, "
            f"at {speed_text(found.record.tokens_per_second)} tokens/s."
        )
        return Cause("spilled", sentence, smaller)
    return None


def _disk(found: Evidence) -> Cause | None:
    if _is_large(waited := found.record.phases.get("prefill_disk", 0.0), found.record):
        sentence = f"The prompt waited {seconds_text(waited)} for experts that did not fit in RAM."
        return Cause("disk", sentence, "Free some RAM, or use a faster drive or a smaller file.")
    if not found.disk_bytes or found.disk_bytes < 32 * MIB:
        return None
    sentence = f"The model read {size_text(found.disk_bytes)} from disk during the request."
    return Cause("disk", sentence, "Free some RAM, lock the model in RAM, or use a smaller one.")


def _busy_cpu(found: Evidence) -> Cause | None:
    if not found.cpu_rival:
        return None
    sentence = f"Another program is using the CPU: {found.cpu_rival}. The model had fewer cores."
    return Cause("busy-cpu", sentence, f"Close or pause {found.cpu_rival}.")


def _why_read(record: RequestRecord) -> tuple[str, str]:
    """Returns why the cache did not have more of a prompt, and what would help."""
    matched, cached, reused = record.matched_tokens, record.cached_tokens, record.reused_tokens or 0
    shorten = "Shorten the prompt, or keep its start the same so it is reused."
    if matched is None or cached is None:
        return "", shorten
    if record.dropped_tokens:
        return " Its oldest turns were dropped, so its start has changed.", "Raise the context."
    if not cached:
        return " No earlier prompt was cached.", "Shorten the prompt. The next turn will reuse it."
    if matched == cached and cached <= reused + 1:
        return " The rest was cached.", "Shorten what is added in each turn."
    where = (
        f" It first differs from the cached prompt at token {matched + 1:,} of {cached:,}"
        if matched < min(cached, record.prompt_tokens or 0)
        else f" Its first {matched:,} tokens were cached"
    )
    if matched - reused >= _LONG_PROMPT_TOKENS:
        return f"{where}, but the model could go on only from token {reused + 1:,}.", shorten
    return f"{where}.", "Move what changes, such as the time, to the end of the prompt."


def _long_prompt(found: Evidence) -> Cause | None:
    record = found.record
    read = (record.prompt_tokens or 0) - (record.reused_tokens or 0)
    seconds = record.phases.get("prefill", 0.0)
    if read < _LONG_PROMPT_TOKENS or not _is_large(seconds, record):
        return None
    why, fix = _why_read(record)
    return Cause(
        "long-prompt", f"Reading {read:,} new prompt tokens took {seconds_text(seconds)}.{why}", fix
    )


def _growth(found: Evidence) -> Cause | None:
    seconds = found.record.phases.get("grow", 0.0)
    if not _is_large(seconds, found.record):
        return None
    sentence = f"The context had to grow first, which took {seconds_text(seconds)}."
    return Cause("grew", sentence, "Set a context that is large enough from the start.")


def _queue(found: Evidence) -> Cause | None:
    seconds = found.record.phases.get("queue", 0.0)
    if _is_large(seconds, found.record):
        sentence = f"It waited {seconds_text(seconds)} behind other requests."
        return Cause("queue", sentence, "Send fewer at once, or limit the length of replies.")
    return None


def _restore(found: Evidence) -> Cause | None:
    seconds = found.record.phases.get("restore", 0.0)
    if not _is_large(seconds, found.record):
        return None
    return Cause("restore", f"Restoring its saved conversation took {seconds_text(seconds)}.", "")


def _slow_prompt(found: Evidence) -> Cause | None:
    """Blames a short prompt, where nothing that slows the model down has been found."""
    record, seconds = found.record, found.record.phases.get("prefill", 0.0)
    if seconds < _LONG_SECONDS / 2 or not record.prompt_tokens or not _is_large(seconds, record):
        return None
    read = counted(record.prompt_tokens - (record.reused_tokens or 0), "new prompt token")
    return Cause("long-prompt", f"Reading {read} took {seconds_text(seconds)}.", "")


def _shared(found: Evidence) -> Cause | None:
    if found.record.shared:
        return Cause("shared", "It shared the model with other requests.", "Send fewer at once.")
    return None


def _thermal(found: Evidence) -> Cause | None:
    for gpu in found.gpus:
        if gpu.overheating:
            heat = "" if gpu.temperature is None else f" at {gpu.temperature} °C"
            return Cause("thermal", f"The {gpu.name} was throttling{heat}.", "Improve its cooling.")
    return None


def _narrow_link(found: Evidence) -> Cause | None:
    for gpu in found.gpus:
        if gpu.on_narrow_link:
            sentence = f"The {gpu.name} runs on a narrow link, {gpu.link_loaded}."
            return Cause("narrow-link", sentence, "Move it to a wider slot.")
    return None


def _long_context(found: Evidence) -> Cause | None:
    record = found.record
    if (record.prompt_tokens or 0) < _LONG_CONTEXT_TOKENS or not record.sustained_speed:
        return None
    sentence = (
        f"Each new token had to look back over {record.prompt_tokens:,} others, so the reply came "
        f"at {speed_text(record.sustained_speed)} tokens/s."
    )
    return Cause("long-context", sentence, "Start a new chat, or attach fewer tools.")


_CHECKS: tuple[Callable[[Evidence], Cause | None], ...] = (
    _gpu_unused,
    _other_program,
    _reloaded,
    _paged,
    _disk,
    _busy_cpu,
    _long_prompt,
    _growth,
    _restore,
    _queue,
    _thermal,
)
_LESSER_CHECKS = (_shared, _narrow_link, _long_context)  # only if there is no other cause
_OF_ONE_PHASE = {"reloaded", "grew", "restore", "queue"}


def diagnose(found: Evidence) -> Cause:
    causes = list(filter(None, (check(found) for check in _CHECKS)))
    if causes and all(cause.code in _OF_ONE_PHASE for cause in causes):
        causes += filter(None, [_slow_prompt(found)])
    if causes:
        return replace(causes[0], also=tuple(causes[1:]))
    for check in _LESSER_CHECKS:
        if cause := check(found):
            return cause
    speed = found.record.sustained_speed
    rest = f" and the rest came at {speed_text(speed)} tokens/s" if speed else ""
    return Cause(
        "unexplained",
        f"The first token took {seconds_text(found.record.ttft)}{rest}. No reading shows a cause.",
        "Look for other busy programs, or try a smaller model.",
    )
