"""Which of a repository's quantizations to take."""

from collections.abc import Sequence

from launcher.forecast.estimate import Estimate

_FULL_PRECISION = ("F16", "BF16", "FP16", "F32")
_READING_PACE = 8.0  # tokens/s


def _is_lossy(label: str) -> bool:
    """Below four bits, quality falls quickly."""
    return any(f"Q{bits}" in label for bits in "123")


def _is_brisk(estimate: Estimate) -> bool:
    speed = estimate.speed
    return speed is None or (speed.low + speed.high) / 2 >= _READING_PACE


def is_pleasant(estimate: Estimate) -> bool:
    return estimate.fit.verdict in ("fits", "tight") and _is_brisk(estimate)


def recommend(choices: Sequence[tuple[str, Estimate]]) -> tuple[int | None, str]:
    """Returns the index of the best estimate, and why. They come smallest first."""
    usable = [
        i for i, (_, e) in enumerate(choices) if not e.model.problem and e.fit.verdict != "unknown"
    ]
    if not usable:
        return None, "None of these files could be sized, so there is no recommendation."
    compact = [i for i in usable if not choices[i][0].endswith(_FULL_PRECISION)] or usable

    def having(*verdicts: str) -> list[int]:
        return [i for i in compact if choices[i][1].fit.verdict in verdicts]

    estimate = choices[usable[0]][1]
    where = "on the GPU" if estimate.fit.cards else "in RAM"
    context = f"at a context of {estimate.fit.buffers.context:,}"
    fitting = having("fits") or having("tight")
    if not fitting:
        if not having("spills"):
            return None, f"None of these fits this machine {context}. Look for a smaller model."
        sound = [i for i in having("spills") if not _is_lossy(choices[i][0])]
        best = (sound or having("spills")[::-1])[0]
        return (
            best,
            f"None fits {where} {context}. {choices[best][0]} spills least for its quality, "
            "and will be slow.",
        )
    sound = [i for i in fitting if not _is_lossy(choices[i][0])] or fitting[-1:]
    best = ([i for i in sound if _is_brisk(choices[i][1])] or sound[:1])[-1]
    label = choices[best][0]
    if not _is_brisk(choices[best][1]):
        return best, (
            f"{label} fits {where} {context}, but would answer slower than you read. "
            "A smaller model would be quicker."
        )
    if len(usable) == 1:
        return best, f"{label} fits {where} {context}."
    if best != fitting[-1]:
        return (
            best,
            f"{label} fits {where} {context}. Larger ones fit too, "
            "but would answer slower than you read.",
        )
    if best != usable[-1] and best == compact[-1]:
        return (
            best,
            f"{label} fits {where} {context}. Full precision is larger and slower, "
            "for a difference few can see.",
        )
    caveat = (
        " Below four bits it loses quality, so a smaller model may serve you better."
        if _is_lossy(label)
        else ""
    )
    return (
        best,
        f"{label} is the largest that fits {where} {context}, "
        f"and larger keeps more quality.{caveat}",
    )
