"""The error of the time left, a quarter into a long prompt: `countdown [MODEL …]`.

Each model meets each length in a fresh profile, where nothing is known of it. Then it meets them
all again in turn, in one profile. Without arguments it takes the starter.
"""

import shutil
import sys
import time
from pathlib import Path
from statistics import median

from benchmarks.common import WORK, prose, starter, verdict
from launcher.app import Preheat
from launcher.chat.requests import Generate
from launcher.storage.profile import Profile

_LENGTHS = (2000, 4000, 7900)  # the last leaves the starter's context room for its template
_POLL_SECONDS = 0.05


def _error(app: Preheat, path: Path, tokens: int) -> float:
    """Returns the error in percent, as of the first look after a quarter was read."""
    work = Generate(messages=[{"role": "user", "content": prose(tokens, tokens)}], max_tokens=1)
    job = app.residents.submit(app.library.resolve(str(path)), work, "benchmark")
    while True:
        time.sleep(_POLL_SECONDS)
        (request,) = app.residents.running()
        if request.phase == "prefill" and (request.progress or 0) >= 0.25:
            break
    record = job.wait().record
    app.telemetry.flush()
    assert request.seconds_left is not None
    left = record.wait - request.waited_seconds
    error = 100 * (request.seconds_left - left) / left
    print(
        f"  {path.stem:28}{record.prompt_tokens:6} tokens: {request.seconds_left:5.1f} s for "
        f"{left:5.1f} ({error:+.0f}%); the whole wait {record.forecast_seconds or 0:5.1f} s for "
        f"{record.wait:5.1f}",
        flush=True,
    )
    return abs(error)


def _errors(path: Path, lengths: tuple[int, ...]) -> list[float]:
    shutil.rmtree(WORK / "countdown", ignore_errors=True)
    with Preheat(Profile.under(WORK / "countdown")) as app:
        return [_error(app, path, tokens) for tokens in lengths]


def main() -> None:
    paths = [Path(name) for name in sys.argv[1:]] or [starter()]
    print("In a fresh profile")
    fresh = [error for path in paths for n in _LENGTHS for error in _errors(path, (n,))]
    print("After earlier prompts")
    later = [error for path in paths for error in _errors(path, (1000, *_LENGTHS))[1:]]
    verdict("Median % error, fresh", median(fresh), at_most=15)
    verdict("Median % error, after earlier prompts", median(later), at_most=15)


if __name__ == "__main__":
    main()
