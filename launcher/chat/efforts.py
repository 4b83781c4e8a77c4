"""Tells a template whether the model is to think, and how hard, in words that it knows."""

from collections.abc import Sequence
from typing import Any

from launcher.chat.requests import Generate

_SCALE = ("max", "xhigh", "high", "medium", "low", "minimal")
_OFF = ("none", "no_think", "low")  # a model that always thinks does so briefly
_USUAL = ("low", "medium", "high")  # a template may pass these on without naming them
_THINKING_NAMES = ("enable_thinking", "thinking")
_EFFORT_NAMES = ("reasoning_effort", "thinking_effort", "reasoning_strength")


def switches(thinking: bool | None, effort: object) -> dict[str, Any]:
    """Sets both under each name that templates have for them."""
    values = dict.fromkeys(_THINKING_NAMES, thinking) | dict.fromkeys(_EFFORT_NAMES, effort)
    return {name: value for name, value in values.items() if value is not None}


def _by_nearness(wanted: str) -> list[str]:
    """Sorts the scale by nearness. The higher of two that are equally near comes first."""
    if wanted not in _SCALE:
        return [wanted]
    return sorted(_SCALE, key=lambda effort: abs(_SCALE.index(effort) - _SCALE.index(wanted)))


def efforts_to_try(request: Generate, source: str) -> list[object]:
    """Lists the efforts that the template may know, the best first.

    One that the client gave as a template variable is tried as it is, before any other.
    """
    given = request.template_options.get("reasoning_effort")
    wanted = given or request.effort
    efforts: Sequence[str] = ()
    if wanted:
        efforts = _by_nearness(str(wanted))
    elif request.thinking is False:
        efforts = _OFF
    known = [
        effort
        for effort in efforts
        if effort in _USUAL or f"'{effort}'" in source or f'"{effort}"' in source
    ]
    return [*known] if given is None else [given, *known]
