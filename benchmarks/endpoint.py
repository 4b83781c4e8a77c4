"""What the endpoint adds to a warm time to first token."""

import tempfile
import time
from pathlib import Path
from statistics import median

import httpx

from benchmarks.common import starter, verdict
from launcher.app import Preheat
from launcher.chat.requests import Generate
from launcher.server.endpoint import Endpoint
from launcher.storage.profile import Profile

_MESSAGES = [{"role": "user", "content": "Hello"}]


def main() -> None:
    path = starter()
    with tempfile.TemporaryDirectory() as home, Preheat(Profile.under(Path(home))) as app:
        model = app.library.resolve(str(path))
        app.settings.update(port=0)
        endpoint = Endpoint(app)
        direct, served = [], []
        body = {"model": model.name, "messages": _MESSAGES, "max_tokens": 1, "stream": True}
        with httpx.Client(base_url=endpoint.url, timeout=60, trust_env=False) as http:
            for _ in range(200):
                direct.append(
                    app.residents.submit(
                        model, Generate(messages=_MESSAGES, max_tokens=1), "direct"
                    )
                    .wait()
                    .record.ttft
                    or 0
                )
                app.telemetry.flush()
                started = time.perf_counter()
                with http.stream("POST", "/v1/chat/completions", json=body) as reply:
                    served.append(min(time.perf_counter() for _ in reply.iter_lines()) - started)
                app.telemetry.flush()
        endpoint.close()
    print(
        f"Median: {1000 * median(direct):.1f} ms direct, {1000 * median(served):.1f} ms through "
        "HTTP"
    )
    verdict(
        "Milliseconds added, the client's own included",
        1000 * (median(served) - median(direct)),
        at_most=5,
    )


if __name__ == "__main__":
    main()
