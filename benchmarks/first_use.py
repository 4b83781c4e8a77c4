"""The first prompt after a load on a GPU against the next ones: with an empty shader cache, with
the same and no warm-up, and at a later load. For Mesa's drivers.

It runs the engine that LLAMA_CPP_LIB_PATH names.
"""

import os
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.common import generated, spread
from launcher.app import Preheat
from launcher.chat.requests import Generate
from launcher.models.synthetic import Shape
from launcher.storage.profile import Profile

_SHAPE = Shape(layers=4, width=256, heads=4, head_size=64, feed_forward=768, quantization="Q4_K")
_ROUNDS = 2


def _load(home: Path, shaders: Path, warm_up: bool) -> tuple[float, float, float]:
    os.environ["MESA_SHADER_CACHE_DIR"] = str(shaders)
    with Preheat(Profile.under(home)) as app:
        app.settings.update(warm_up=warm_up)
        model = app.library.resolve(str(generated("first-use", _SHAPE)))
        resident = app.residents.submit(model, None, "benchmark").wait().resident
        assert resident and resident.buffers.devices, "This engine has no GPU."
        work = Generate(prompt=list(range(3, 303)), max_tokens=1, measuring=True)
        first, *later = (
            app.residents.submit(model, work, "benchmark").wait().seconds for _ in range(4)
        )
    return resident.times.warmup, first, first / median(later)


def main() -> None:
    seen: dict[str, list[tuple[float, float, float]]] = {}
    for _ in range(_ROUNDS):
        with tempfile.TemporaryDirectory() as folder:
            cases = {"first-ever load": "a", "later load": "a", "no warm-up, empty cache": "b"}
            for name, shaders in cases.items():
                found = _load(Path(folder), Path(folder, shaders), warm_up=shaders == "a")
                seen.setdefault(name, []).append(found)
    for name, results in seen.items():
        warm_up, first, ratio = map(spread, zip(*results, strict=True))
        print(f"{name}: warm-up, s: {warm_up}; first prompt, s: {first}; over the next: {ratio}")


if __name__ == "__main__":
    main()
