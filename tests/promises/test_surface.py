"""What each release offered to programs. The present version may add to it, and drop nothing."""

import csv
import json
import re
import subprocess
import tomllib
from pathlib import Path

import httpx
import pytest
import typer

from launcher.cli.main import add_commands
from launcher.cli.options import command_line
from launcher.storage.export import write_csv
from tests.support import shapes
from tests.support.commands import COMMAND, preheat

ROOT = Path(__file__).parents[2]
RELEASES = sorted((ROOT / "tests/fixtures").glob("surface-*.json"))
_HELLO = {"model": "tiny", "messages": [{"role": "user", "content": "Hi"}], "stream": False}
_SHORT = {"options": {"num_predict": 2, "temperature": 0}, "stream": False}
_CALLS = {
    "/health": None,
    "/api/version": None,
    "/v1/models": None,
    "/v1/models/tiny": None,
    "/api/tags": None,
    "/api/show": {"model": "tiny"},
    "/v1/embeddings": {"model": "embed", "input": "Hi"},
    "/api/embed": {"model": "embed", "input": "Hi"},
    "/v1/chat/completions": {**_HELLO, "max_tokens": 2},
    "/v1/completions": {"model": "tiny", "prompt": "Hi", "max_tokens": 2},
    "/api/chat": {**_HELLO, **_SHORT},
    "/api/generate": {"model": "tiny", "prompt": "Hi", **_SHORT},
    "/api/ps": None,
    "/status": None,
}


def _keys(value, path=""):
    if isinstance(value, list):
        return {key for item in value for key in _keys(item, f"{path}[]")}
    if not isinstance(value, dict):
        return set()
    return {
        key
        for name, inner in value.items()
        for key in {f"{path}.{name}", *_keys(inner, f"{path}.{name}")}
    }


def _commands(command, words="preheat"):
    found = {words: [option for parameter in command.params for option in parameter.opts]}
    for name, inner in getattr(command, "commands", {}).items():
        found |= _commands(inner, f"{words} {name}")
    return found


def declared(folder):
    add_commands()
    write_csv(folder / "requests.csv", [])
    with (folder / "requests.csv").open(encoding="utf-8-sig") as stream:
        columns = [f"{place} {name}" for place, name in enumerate(next(csv.reader(stream)))]
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    source = "".join(path.read_text("utf-8") for path in (ROOT / "launcher").rglob("*.py"))
    return {
        **_commands(typer.main.get_command(command_line)),
        "CSV columns": columns,
        "entry points": [*project["scripts"], *project["gui-scripts"]],
        "environment": sorted(set(re.findall(r"PREHEAT_\w+", source))),
    }


def answered(add_model, hub):
    hub.put("o/r/m-Q8_0.gguf", add_model())
    add_model("embed", shapes.EMBEDDING)
    spilling = ("--vram", "520MiB", "--os", "windows")
    lines = (
        ("list",),
        ("estimate", "tiny", *spilling),
        ("estimate", "o/r"),
        ("bench", "tiny"),
        ("doctor",),
        ("engine", "list"),
    )
    found = {" ".join(line): preheat(*line, "--json") for line in lines}
    found["bench tiny"]["cold"] = found["doctor"]["gpus"] = None  # these depend on the machine
    with subprocess.Popen(
        [*COMMAND, "serve", "--port", "0"], stdout=subprocess.PIPE, encoding="utf-8"
    ) as server:
        try:
            url = next(word for word in server.stdout.readline().split() if "://" in word)
            with httpx.Client(base_url=url, timeout=60) as http:
                for path, body in _CALLS.items():
                    reply = http.post(path, json=body) if body else http.get(path)
                    found[path] = reply.raise_for_status().json()
        finally:
            server.terminate()
    return {name: sorted(_keys(value)) for name, value in found.items()}


def missing(part, present):
    return {
        f"{name}: {entry}"
        for release in RELEASES
        for name, entries in json.loads(release.read_text("utf-8"))[part].items()
        for entry in [None, *entries]
        if name not in present or (entry and entry not in present[name])
    }


def test_commands_options_and_columns_stay(tmp_path):
    assert RELEASES
    assert missing("declared", declared(tmp_path)) == set()


@pytest.mark.engine
def test_routes_and_json_keys_stay(add_model, hub):
    assert missing("answered", answered(add_model, hub)) == set()
