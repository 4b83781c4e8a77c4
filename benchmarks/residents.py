"""An embedding and then a chat turn, against each with only its own model loaded."""

import random
import tempfile
import time
from collections import defaultdict
from contextlib import closing
from pathlib import Path
from statistics import median

import httpx

from benchmarks.common import generated, spread, starter, verdict
from launcher.app import Preheat
from launcher.server.endpoint import Endpoint
from launcher.storage.profile import Profile
from launcher.waits.reasons import Reason, Why
from tests.support.shapes import MINI_LM

_ROUNDS = 7
_TURNS = 5
_REST_SECONDS = 1.0


def _timed(http: httpx.Client, name: str, number: int) -> float:
    text = f"{number} is the number of this question. What is the capital of France?"
    path, body = "/api/embed", {"input": text * 2}
    if name != "mini-lm":
        options = {"temperature": 0, "num_predict": 8}
        path, body = "/api/generate", {"prompt": text, "raw": True, "options": options}
    started = time.perf_counter()
    http.post(path, json={"model": name, **body}).raise_for_status()
    return time.perf_counter() - started


def main() -> None:
    embedder, chat = generated("mini-lm", MINI_LM), starter()
    cases = {"embedding": [embedder.stem], "chat": [chat.stem], "both": [embedder.stem, chat.stem]}
    seconds: dict[str, list[float]] = defaultdict(list)
    numbers = iter(range(100, 1000))
    with tempfile.TemporaryDirectory() as home, Preheat(Profile.under(Path(home))) as app:
        app.settings.update(port=0, folders=(str(embedder), str(chat)))
        app.start()
        with (
            closing(Endpoint(app)) as endpoint,
            httpx.Client(base_url=endpoint.url, timeout=60, trust_env=False) as http,
        ):
            for number in range(_ROUNDS):
                for case in random.Random(number).sample(list(cases), len(cases)):
                    app.residents.unload(None, Reason(Why.USER_UNLOADED))
                    for name in cases[case]:
                        _timed(http, name, next(numbers))
                    time.sleep(_REST_SECONDS)
                    seconds[case] += [
                        sum(_timed(http, name, next(numbers)) for name in cases[case])
                        for _ in range(_TURNS)
                    ]
    for case, values in seconds.items():
        print(f"{case:10}{spread(values)} s")
    alone = median(seconds["embedding"]) + median(seconds["chat"])
    verdict("Both over the two alone", median(seconds["both"]) / alone, at_most=1.1)


if __name__ == "__main__":
    main()
