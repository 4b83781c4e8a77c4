"""Whether Codex and Claude Code outlast a silent prompt and a silent tool call.

    npm install --prefix build/clients @openai/codex @anthropic-ai/claude-code
    python -m benchmarks.idle_clients build/clients/node_modules/.bin/{codex,claude}

A real worker runs a scripted model, which calls the client's shell tool and then answers. Its
tokens are held back on their way to the endpoint, as those of a slow model would be. In the
control the stream begins as usual, but has no signs of life.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing
from itertools import product
from pathlib import Path
from typing import Any

from launcher.app import Preheat
from launcher.chat.events import Piece
from launcher.server import wire
from launcher.server.endpoint import Endpoint
from launcher.storage.profile import Profile
from tests.support.scripted import CUE, write_scripted
from tests.support.templates import SHAPES

_ANSWER = "The tool has answered."
_COMMAND = "echo" + f" {CUE}" * 5  # the model would overlook a single cue in a long prompt
_CALLS = {
    "codex": {"tool": "exec_command", "with": {"cmd": _COMMAND}},
    "claude": {"tool": "Bash", "with": {"command": _COMMAND}},
}


def _codex(url: str, timeout_ms: int) -> tuple[list[str], dict[str, str]]:
    settings = [
        "model=scripted",
        "model_provider=preheat",
        "model_providers.preheat.name=Preheat",
        f"model_providers.preheat.base_url={url}/v1",
        f"model_providers.preheat.stream_idle_timeout_ms={timeout_ms}",
        "model_providers.preheat.stream_max_retries=0",
        "analytics.enabled=false",
        "check_for_update_on_startup=false",
        "features.plugins=false",
    ]
    return ["exec", "--skip-git-repo-check", *(f"--config={one}" for one in settings), "Go."], {}


def _claude(url: str, timeout_ms: int) -> tuple[list[str], dict[str, str]]:
    return ["--print", "Go.", "--tools", "Bash", "--allowedTools", "Bash(echo *)"], {
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_AUTH_TOKEN": "none",
        "ANTHROPIC_MODEL": "scripted",
        # This shortens its wait for bytes. Its wait for events cannot be less than 300 s.
        "CLAUDE_BYTE_STREAM_IDLE_TIMEOUT_MS": str(timeout_ms),
        "CLAUDE_CODE_MAX_RETRIES": "0",
        "CLAUDE_CODE_DISABLE_NONSTREAMING_FALLBACK": "1",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }


def _slow_down(app: Preheat, stage: str, seconds: float) -> None:
    """Holds back the first token of a reply that calls a tool, or the second, within the call."""
    submit = app.residents.submit

    def submit_slowly(model: Any, work: Any, client: str, listener: Any, **options: Any) -> Any:
        if CUE in str(work.messages):
            return submit(model, work, client, listener, **options)
        in_order = ThreadPoolExecutor(1)

        def hear(event: Any) -> None:
            is_first = isinstance(event, Piece) and event.opening
            if is_first and stage == "prompt":
                in_order.submit(time.sleep, seconds)
            in_order.submit(listener, event)
            if is_first and stage == "tool call":
                in_order.submit(time.sleep, seconds)

        return submit(model, work, client, hear, **options)

    app.residents.submit = submit_slowly


def _run(options: argparse.Namespace, client: str, stage: str, signs: bool) -> bool:
    """Says whether the client did as expected: it answers with signs of life, and only then."""
    if not signs:
        wire.SIGN_OF_LIFE_SECONDS = 1e6
    with (
        tempfile.TemporaryDirectory() as home,
        Preheat(profile := Profile.under(Path(home))) as app,
    ):
        call = f"<act>{json.dumps(_CALLS[client])}</act>"
        path, template = profile.models / "scripted.gguf", SHAPES["json"].template
        write_scripted(path, call, _ANSWER, template=template, context=131_072)
        app.settings.update(port=0)
        _slow_down(app, stage, options.silence)
        with closing(Endpoint(app)) as endpoint:
            set_up = _codex if client == "codex" else _claude
            arguments, variables = set_up(endpoint.url, 1000 * options.timeout)
            started = time.monotonic()
            ended = subprocess.run(
                [Path(getattr(options, client)).absolute(), *arguments],
                env={"PATH": os.environ["PATH"], "HOME": home, **variables},
                cwd=home,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=options.silence + 300,
                check=False,
            )
            seconds = time.monotonic() - started
        app.telemetry.flush()
        requests = len(app.telemetry.requests())
    said = (ended.stdout.strip() or ended.stderr.strip()).splitlines()[-1]
    case = f"{client}, {stage}, {'signs of life' if signs else 'control'}"
    print(f"{case}: {seconds:.0f} s, {requests} requests: {said}", flush=True)
    return (said, requests) == (_ANSWER, 2) if signs else "idle timeout" in said


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("codex", help="the path of Codex")
    parser.add_argument("claude", help="the path of Claude Code")
    parser.add_argument("--timeout", type=int, default=15, help="the clients' idle time-out, in s")
    parser.add_argument("--silence", type=int, default=60, help="the model's silence, in s")
    options = parser.parse_args()
    cases = list(product(_CALLS, ("prompt", "tool call"), (True, False)))
    with ProcessPoolExecutor(len(cases), max_tasks_per_child=1) as pool:
        runs = [pool.submit(_run, options, *case) for case in cases]
        met = all(run.result() for run in runs)
    print("met" if met else "MISSED")


if __name__ == "__main__":
    main()
