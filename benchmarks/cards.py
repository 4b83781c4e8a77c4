"""Fits the speed forecast's constants to published llama.cpp results, and gives its error on cards
that were left out of the fit. It needs no GPU."""

import json
import math
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np

from benchmarks.common import verdict
from launcher.common.units import GIB, KIB
from launcher.forecast.machine.cards import Spec, identify
from launcher.forecast.machine.machine import Card
from launcher.forecast.machine.rates import FITTED, Constants, card_rates, ram_rates
from launcher.forecast.memory.footprint import Footprint
from launcher.forecast.time.speed import Pace, Traffic, traffic_of
from launcher.models.layout import Buffers, Placement, Usage
from launcher.models.model import Facts, Weights

_PUBLISHED = Path(__file__).parents[1] / "tests/fixtures/published-speeds.json"
_FOLDS = 7
_OUTLIER = 0.15  # beyond this error, in logarithms, a result pulls no harder


def _model(
    layers: int, parameters: float, kv: int, sizes_mb: Sequence[int], share: float = 1.0
) -> tuple[Traffic, int]:
    tables, output, dense, experts = (size * 10**6 for size in sizes_mb)
    weights = Weights(tables, output, (dense // layers,) * layers, (experts // layers,) * layers)
    facts = Facts(parameters=int(parameters), active_expert_share=share, weights=weights)
    return traffic_of(facts, Placement(("GPU",), (layers + 1,))), kv * KIB


# From each architecture's dimensions: the KV cache of a token, and the input table, the output
# layer, the dense layers and the experts.
_MODELS = {
    "Llama 2 7B Q4_0": _model(32, 6.74e9, 512, (74, 108, 3644, 0)),
    "Llama 3 8B Q4_K_M": _model(32, 8.03e9, 128, (296, 431, 4186, 0)),
    "Llama 3 8B F16": _model(32, 8.03e9, 128, (1051, 1051, 13_960, 0)),
    "gpt-oss-20b MXFP4": _model(24, 20.9e9, 24, (615, 615, 690, 10_180), 4 / 32),
    "TinyLlama 1.1B Q4_K_M": _model(22, 1.1e9, 22, (37, 54, 576, 0)),
}


class Result(NamedTuple):
    spec: Spec
    model: str
    depth: int
    prompt_tokens: int
    prompt_speed: float
    generated_tokens: int
    generation_speed: float


@cache
def results() -> list[Result]:
    found = []
    for row in json.loads(_PUBLISHED.read_text("utf-8"))["results"]:
        spec = identify(row["card"], row["memory_gib"] and row["memory_gib"] * GIB)
        assert spec, row
        figures = (row[name] for name in Result._fields[3:])
        found.append(Result(spec, row["model"], row.get("depth", 0), *figures))
    return found


def ratios(result: Result, constants: Constants) -> tuple[float, float]:
    """Forecast over published, for generation and for the prompt."""
    (traffic, kv), ram = _MODELS[result.model], ram_rates(8, None)
    gpu = card_rates(Card(name="GPU", label="", spec=result.spec), ram, constants)
    footprint = Footprint(Weights(), (Buffers(1, Usage(kv=kv)),))
    pace = Pace(
        traffic=traffic, footprint=footprint, ram=ram, gpu=gpu, kv_on_gpu=1, constants=constants
    )
    return (
        pace.generation(result.depth + result.generated_tokens // 2).expected
        / result.generation_speed,
        pace.prompt(result.prompt_tokens, result.depth).expected / result.prompt_speed,
    )


def _flat(constants: Constants) -> list[float]:
    return [*constants.bandwidth.values(), *constants.compute.values(), *constants[2:]]


def _constants(values: Sequence[float]) -> Constants:
    rest = iter(map(float, values))
    tables = [{name: next(rest) for name in table} for table in FITTED[:2]]
    return Constants(*tables, *rest)


def _minimize(misses: Callable[[np.ndarray], np.ndarray], point: np.ndarray) -> np.ndarray:
    """Gauss-Newton with Huber's weights."""
    for _ in range(12):
        now = misses(point)
        slopes = np.array([(misses(point + s) - now) / 1e-4 for s in np.eye(len(point)) * 1e-4]).T
        weights = np.sqrt(_OUTLIER / np.maximum(np.abs(now), _OUTLIER))
        step = np.linalg.lstsq(slopes * weights[:, None], -now * weights, rcond=None)[0]
        point = point + np.clip(step, -0.5, 0.5)
    return point


def fit(some: Sequence[Result]) -> Constants:
    """It starts from round guesses, so that the shipped constants tell it nothing."""
    guess = [0.7] * len(FITTED.bandwidth) + [1.0] * len(FITTED.compute) + [5e-5, 2.0, 4.0]

    def misses(logarithms: np.ndarray) -> np.ndarray:
        constants = _constants(np.exp(logarithms))
        return np.log([ratio for result in some for ratio in ratios(result, constants)])

    return _constants(np.exp(_minimize(misses, np.log(guess))))


def left_out_errors() -> dict[str, tuple[float, float]]:
    """For each card, the median error of its results under a fit that saw none of them."""
    names, errors = sorted({result.spec.name for result in results()}), {}
    for fold in range(_FOLDS):
        out = names[fold::_FOLDS]
        constants = fit([result for result in results() if result.spec.name not in out])
        for name in out:
            own = [ratios(result, constants) for result in results() if result.spec.name == name]
            generation, prompt = (
                median(abs(r - 1) for r in column) for column in zip(*own, strict=True)
            )
            errors[name] = (generation, prompt)
    return errors


def drift() -> float:
    """The most by which a shipped constant differs from the fit."""
    pairs = zip(_flat(FITTED), _flat(fit(results())), strict=True)
    return max(abs(math.log(shipped / fitted)) for shipped, fitted in pairs)


def main() -> None:
    errors = left_out_errors()
    print(f"{len(results())} results on {len(errors)} cards give\n{fit(results())}")
    for column, (kind, target) in enumerate((("generation", 0.12), ("prompt", 0.30))):
        ranked = sorted((pair[column], name) for name, pair in errors.items())
        worst = ", ".join(f"{name} {error:.0%}" for error, name in ranked[-3:])
        print(f"{kind}: nine in ten within {ranked[len(ranked) * 9 // 10][0]:.0%}; worst: {worst}")
        verdict(f"{kind}, median error", median(error for error, _ in ranked), at_most=target)


if __name__ == "__main__":
    main()
