"""Quantities as people read them. Sizes are always binary, and unknown is never shown as 0."""

KIB = 1024
MIB = 1024**2
GIB = 1024**3
IDLE_PRESETS = ("30 s", "1 min", "5 min", "15 min", "30 min", "1 h", "4 h", "never")
UNKNOWN = "unknown"


def size_text(size: float | None) -> str:
    if size is None:
        return UNKNOWN
    if size >= 1000 * MIB:
        return f"{size / GIB:,.1f} GiB"
    if size >= 1000 * KIB:
        return f"{size / MIB:.0f} MiB"
    return f"{size / KIB:.0f} KiB" if size >= KIB else f"{size:.0f} B"


def rate_text(bytes_per_second: float | None) -> str:
    return UNKNOWN if bytes_per_second is None else f"{size_text(bytes_per_second)}/s"


def seconds_text(seconds: float | None) -> str:
    """Words a measurement. The same one differs in the third digit from run to run."""
    if seconds is None:
        return UNKNOWN
    if 0 < seconds < 0.0005:
        return "<1 ms"
    if seconds < 0.995:
        return f"{round(seconds * 1000, 0 if seconds < 0.1 else -1):.0f} ms"
    if seconds < 9.95:
        return f"{seconds:.1f} s"
    if seconds < 99.5:
        return f"{seconds:.0f} s"
    return duration_text(round(seconds, -1) if seconds < 600 else round(seconds / 60) * 60)


def about_text(seconds: float | None) -> str:
    """Words a forecast, which is good to a fifth or so."""
    if seconds is None or seconds < 0.095:
        return seconds_text(seconds and float(f"{seconds:.1g}"))
    if seconds < 2.95:
        return f"{round(seconds, 1):g} s"
    if seconds < 97.5:
        return f"{round(seconds) if seconds < 20 else 5 * round(seconds / 5)} s"
    if seconds < 300:
        return duration_text(30 * round(seconds / 30))
    step = 60 if seconds < 1800 else 300
    return duration_text(step * round(seconds / step))


def duration_text(seconds: float) -> str:
    """Words a set length of time so that `parse_duration` reads it back: `1 h 30 min`."""
    if seconds < 60:
        return f"{seconds:g} s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return " ".join(f"{n} {unit}" for n, unit in ((hours, "h"), (minutes, "min"), (rest, "s")) if n)


def countdown_text(seconds: float) -> str:
    minutes, rest = divmod(max(0, round(seconds)), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{rest:02}" if hours else f"{minutes}:{rest:02}"


def parameters_text(count: int | None) -> str:
    if count is None:
        return UNKNOWN
    for scale, suffix in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "K")):
        if count >= scale * 0.9995:
            value = count / scale
            return f"{value:.1f}{suffix}" if value < 9.95 else f"{value:.0f}{suffix}"
    return str(count)


def speed_text(tokens_per_second: float | None) -> str:
    if tokens_per_second is None:
        return UNKNOWN
    if tokens_per_second < 9.95:
        return f"{tokens_per_second:.1f}"
    if tokens_per_second < 99.5:
        return f"{tokens_per_second:.0f}"
    return f"{float(f'{tokens_per_second:.2g}'):,.0f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
