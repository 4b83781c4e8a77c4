"""A store that a real Ollama wrote. `run.sh` installs that from conda-forge."""

import os
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from launcher.server.endpoint import Endpoint
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.real, pytest.mark.engine]
OLLAMA = Path(os.environ.get("PREHEAT_REAL", "build/real")).absolute() / "ollama/bin/ollama"
# The starter's own template, in Go. Ollama 0.24 reads no other kind.
TEMPLATE = (
    "{{- if not .System }}<|im_start|>system\nYou are a helpful AI assistant named SmolLM, trained "
    "by Hugging Face<|im_end|>\n{{ end }}{{- range .Messages }}<|im_start|>{{ .Role }}\n"
    "{{ .Content }}<|im_end|>\n{{ end }}<|im_start|>assistant\n"
)
RECIPES = {
    "pirate": 'FROM a\nSYSTEM "You are a pirate. Answer as one, and keep it short."',
    "tutor:v2": "FROM pirate\nMESSAGE user Two and two?\nMESSAGE assistant Four, matey.",
    "me/brief": "FROM a\nPARAMETER num_predict 3\nPARAMETER temperature 0",
}
ASK = {"role": "user", "content": "What is the capital of France? Tell me all about it."}
REQUESTS = (
    ("/api/chat", {"messages": [ASK]}),
    ("/api/chat", {"messages": [ASK, {"role": "assistant", "content": "Paris."}, ASK]}),
    ("/api/chat", {"messages": [{"role": "system", "content": "Be formal."}, ASK]}),
    ("/api/generate", {"prompt": ASK["content"]}),
    ("/api/generate", {"prompt": ASK["content"], "system": "Be formal."}),
    ("/api/generate", {"prompt": ASK["content"], "raw": True}),
    ("/v1/chat/completions", {"messages": [ASK]}),
)


@pytest.fixture
def ollama(home, starter_file):
    def is_up():
        with suppress(httpx.TransportError):
            return client.get("/api/version").is_success

    def run(*arguments):
        subprocess.run([OLLAMA, *arguments], env=environment, check=True, capture_output=True)

    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    environment = os.environ | {"OLLAMA_HOST": address, "OLLAMA_NO_CLOUD": "1"}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with (
        subprocess.Popen([OLLAMA, "serve"], env=environment, **quiet) as server,
        httpx.Client(base_url=f"http://{address}", timeout=120) as client,
    ):
        try:
            wait_for(is_up)
            for name, recipe in (
                {"a": f'FROM {starter_file}\nTEMPLATE """{TEMPLATE}"""'} | RECIPES
            ).items():
                (home / "Modelfile").write_text(recipe)
                run("create", name, "-f", home / "Modelfile")
            run("cp", "a", "a:135m"), run("cp", "pirate", "b")
            yield client
        finally:
            server.terminate()


def test_copied_and_customised_models_have_the_same_prompts_as_in_ollama(app, ollama):
    def counts(client, name):
        limit = {} if "brief" in name else {"options": {"num_predict": 1}, "max_tokens": 1}
        for path, body in REQUESTS:
            reply = client.post(path, json={"model": name, "stream": False, **body, **limit}).json()
            usage = reply.get("usage")
            yield (
                (usage["prompt_tokens"], usage["completion_tokens"])
                if usage
                else (reply["prompt_eval_count"], reply["eval_count"])
            )

    app.settings.update(port=0)
    endpoint = Endpoint(app)
    try:
        with httpx.Client(base_url=endpoint.url, timeout=120) as preheat:
            ours, theirs = (
                {
                    m["name"]: list(counts(one, m["name"]))
                    for m in one.get("/api/tags").json()["models"]
                }
                for one in (preheat, ollama)
            )
    finally:
        endpoint.close()
    print(ours)
    assert (len(ours), ours) == (6, theirs)
