"""What the benchmarks share."""

import random
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from statistics import median

from launcher.app import Preheat
from launcher.hardware.types import DRIVE_CLASSES
from launcher.models.synthetic import Shape, write_model
from launcher.storage.profile import Profile

WORK = Path("build/benchmarks").absolute()  # on a real drive, which a temporary folder may not be
_WORDS = (
    *("time", "year", "people", "way", "day", "man", "thing", "woman", "life", "child", "world"),
    *("school", "state", "family", "group", "country", "hand", "part", "place", "case", "week"),
)
# The dimensions of Llama 3.2 1B.
ONE_B = Shape(
    layers=16,
    width=2048,
    heads=32,
    kv_heads=8,
    head_size=64,
    feed_forward=8192,
    vocabulary=128_256,
    context=131_072,
    quantization="Q4_0",
)


def starter() -> Path:
    with Preheat(Profile.under(WORK / "starter")) as app:
        app.downloads.start(order := app.downloads.order(None))
        return app.downloads.wait(order)


def generated(name: str, shape: Shape = ONE_B, **changes: object) -> Path:
    path = WORK / "generated" / f"{name}.gguf"
    if not path.exists():
        write_model(path.with_suffix(".part"), replace(shape, **changes)).rename(path)  # type: ignore[arg-type]
    return path


def small() -> Path:
    sizes = {"layers": 24, "width": 1024, "heads": 16, "feed_forward": 2816, "vocabulary": 32_000}
    return generated("small", quantization="Q8_0", **sizes)


@contextmanager
def throttled(kind: str) -> Iterator[Path]:
    """Yields a folder that shows the generated models at the speed of that class of drive."""
    mount = WORK / "mounts" / kind
    mount.mkdir(parents=True, exist_ok=True)
    command = [
        sys.executable,
        "-m",
        "benchmarks.slow_drive",
        str(WORK / "generated"),
        str(mount),
        str(DRIVE_CLASSES[kind].rate),
    ]
    with subprocess.Popen(command) as process:
        try:
            while not mount.is_mount() and process.poll() is None:
                time.sleep(0.05)
            yield mount
        finally:
            process.terminate()


def prose(tokens: int, seed: int = 0) -> str:
    """Returns so many common words, each of which is one token in the usual vocabularies."""
    return " ".join(random.Random(seed).choices(_WORDS, k=tokens))


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def spread(values: Sequence[float]) -> str:
    return f"{median(values):.3g} ({min(values):.3g} to {max(values):.3g})"


def verdict(
    what: str, value: float, *, at_most: float | None = None, at_least: float | None = None
) -> None:
    met = value <= at_most if at_most is not None else value >= (at_least or 0)
    target = f"at most {at_most}" if at_most is not None else f"at least {at_least}"
    print(f"{what}: {value:.3g} ({target}: {'met' if met else 'MISSED'})", flush=True)
