"""Table cells for forecasts, shared by the two lists of models."""

from collections.abc import Iterable, Mapping

from launcher.common.phases import PHASE_LABELS, PHASE_MEANINGS
from launcher.common.units import about_text, seconds_text
from launcher.forecast.advice import wording
from launcher.forecast.estimate import Estimate
from launcher.forecast.memory.fit import VERDICTS, Verdict
from launcher.ui.theme import Tone
from launcher.ui.widgets.table import Cell

_VISIBLE_SHARE = 0.01
VERDICT_TONES: dict[Verdict, Tone] = {
    "fits": "good",
    "tight": "warn",
    "spills": "warn",
    "streams": "bad",
    "too-large": "bad",
    "unknown": "muted",
}


def phases_text(phases: Mapping[str, float], *, measured: bool = False) -> str:
    words = seconds_text if measured else about_text
    return "\n".join(
        f"{PHASE_LABELS[phase]}: {words(seconds)}" for phase, seconds in phases.items() if seconds
    )


def legend_of(stacks: Iterable[Mapping[str, float]]) -> dict[str, tuple[str, str]]:
    """Returns a legend's entries for the phases that are large enough to see in some bar."""
    seen = {
        phase
        for stack in stacks
        for phase, seconds in stack.items()
        if seconds > _VISIBLE_SHARE * sum(stack.values())
    }
    return {phase: (PHASE_LABELS[phase], PHASE_MEANINGS[phase]) for phase in seen}


def load_cell(phases: Mapping[str, float], longest: float) -> Cell:
    total = sum(phases.values())
    shares = {phase: seconds / longest for phase, seconds in phases.items()}
    return Cell(about_text(total), bar=shares, hint=phases_text(phases), order=total)


def problem_cell(problem: str) -> Cell:
    return Cell("Problem", badge="bad", hint=problem)


def fit_cell(estimate: Estimate) -> Cell:
    verdict = estimate.fit.verdict
    lines = [wording.fit_headline(estimate), wording.unload_sentence(estimate.neighbours)]
    lines += [warning.message for warning in estimate.warnings[:1]]
    swaps = bool(estimate.neighbours.leaving) and verdict in ("fits", "tight")
    return Cell(
        "Swaps" if swaps else VERDICTS[verdict],
        badge="warn" if swaps else VERDICT_TONES[verdict],
        hint="\n".join(filter(None, lines)),
        order=list(VERDICTS).index(verdict) + (0.5 if swaps else 0),
    )
