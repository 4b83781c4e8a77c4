"""A store that a real Ollama wrote. `run.sh` installs that from conda-forge."""

import os
import socket
import statistics
import subprocess
from contextlib import closing, suppress
from pathlib import Path

import httpx
import msgspec
import pytest

from launcher.chat.go.prompt import GoTemplate
from launcher.models.synthetic import write_model
from launcher.server.endpoint import Endpoint
from launcher.server.ollama.requests import Chat, Options
from tests.support import go_templates as go
from tests.support import shapes
from tests.support.adapters import write_adapter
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
PLACE = {"type": "object", "properties": {"z": {"type": "number"}, "a": {"type": "boolean"}}}
PARAMETERS = {
    "city": {"type": "string", "description": "Its <name>", "enum": ["Oslo", "東京"]},
    "days": {"type": ["integer", "null"], "minimum": 1},
    "hours": {"type": "array", "items": {"type": "integer"}},
    "at": {"anyOf": [PLACE, {"type": "string"}]},
}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": "A & B", "parameters": schema}}
    for name, schema in (
        ("weather", {"type": "object", "properties": PARAMETERS, "required": ["city"]}),
        ("time", {"type": "object", "properties": {}}),
    )
]
ARGUMENTS = {"days": 2, "city": "<東京>", "at": {"z": 1.5, "a": True}, "hours": [1, 2]}
TOOL_LOOP = [
    ASK,
    {
        "role": "assistant",
        "tool_calls": [{"function": {"name": "weather", "arguments": ARGUMENTS}}],
    },
    {"role": "tool", "content": "Sunny.", "tool_name": "weather"},
]


@pytest.fixture
def ollama(home):
    """Gives a client of a running Ollama, with `run` for its commands and `create` for models."""

    def is_up():
        with suppress(httpx.TransportError):
            return client.get("/api/version").is_success

    def run(*arguments):
        subprocess.run([OLLAMA, *arguments], env=environment, check=True, capture_output=True)

    def create(name, recipe):
        (home / "Modelfile").write_text(recipe, "utf-8")
        run("create", name, "-f", home / "Modelfile")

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
            client.run, client.create = run, create
            yield client
        finally:
            server.terminate()


@pytest.fixture
def preheat(app):
    app.settings.update(port=0)
    with (
        closing(Endpoint(app)) as endpoint,
        httpx.Client(base_url=endpoint.url, timeout=120) as client,
    ):
        yield client


def with_template(base, template):
    return f'FROM {base}\nTEMPLATE """{template}"""'


def counts(client, name, requests=REQUESTS):
    limit = {} if "brief" in name else {"options": {"num_predict": 1}, "max_tokens": 1}
    for path, body in requests:
        reply = client.post(path, json={"model": name, "stream": False, **body, **limit}).json()
        usage = reply.get("usage")
        yield (
            (usage["prompt_tokens"], usage["completion_tokens"])
            if usage
            else (reply["prompt_eval_count"], reply["eval_count"])
        )


def test_copied_and_customised_models_have_the_same_prompts_as_in_ollama(
    preheat, ollama, starter_file
):
    for name, recipe in ({"a": with_template(starter_file, TEMPLATE)} | RECIPES).items():
        ollama.create(name, recipe)
    ollama.run("cp", "a", "a:135m"), ollama.run("cp", "pirate", "b")
    ours, theirs = (
        {m["name"]: list(counts(one, m["name"])) for m in one.get("/api/tags").json()["models"]}
        for one in (preheat, ollama)
    )
    print(ours)
    assert (len(ours), ours) == (6, theirs)


def test_a_go_template_that_differs_from_the_files_gives_ollamas_token_counts(
    preheat, ollama, starter_file
):
    loop = ("/api/chat", {"messages": TOOL_LOOP, "tools": TOOLS})
    gap = ("/api/generate", {"prompt": "def add(a, b):", "suffix": "return total"})
    examples = "\nSYSTEM Be brief.\nMESSAGE user Two and two?\nMESSAGE assistant Four."
    cases = {
        "own": (with_template(starter_file, TEMPLATE), REQUESTS),
        "instructing": (with_template("own", go.INSTRUCTING), REQUESTS),
        "old": (with_template("own", go.LEGACY) + examples, REQUESTS),
        "headings": (with_template("own", go.WITHOUT_RESPONSE), REQUESTS),
        "agent": (with_template("own", go.AGENT) + examples, (*REQUESTS, loop)),
        "code": (with_template("own", go.FILLING), (*REQUESTS, gap)),
    }
    for name, (recipe, _) in cases.items():
        ollama.create(name, recipe)
    ours, theirs = (
        {name: [read for read, _ in counts(one, name, sent)] for name, (_, sent) in cases.items()}
        for one in (preheat, ollama)
    )
    print(ours)
    assert ours == theirs
    assert len({each[0] for each in ours.values()}) == len(cases)


@pytest.mark.parametrize(
    "source",
    [go.LEGACY, go.WITHOUT_RESPONSE, go.IN_WORDS, go.AGENT, go.THOROUGH],
    ids=["old", "headings", "words", "agent", "thorough"],
)
def test_a_go_template_gives_the_text_that_it_gives_in_ollama(ollama, tmp_path, source):
    ollama.create("m", with_template(write_model(tmp_path / "m.gguf", shapes.DENSE), source))
    system, answer = {"role": "system", "content": "Søk."}, {"role": "assistant", "content": "Ja"}
    chats = [[ASK], [system, ASK, answer, ASK, ASK], [ASK, answer, system, ASK], [ASK, answer]]
    bodies = [{"messages": messages} for messages in chats]
    bodies += [{"messages": TOOL_LOOP, "tools": TOOLS}] if ".Tools" in source else []
    for body in bodies:
        reply = ollama.post("/api/chat", json=body | {"model": "m", "_debug_render_only": True})
        work = msgspec.convert(body, Chat).work(Options())
        ours = GoTemplate(source).chat(work.messages, work.tools)
        assert ours == reply.json()["_debug_info"]["rendered_template"]


def test_an_adapter_moves_the_logprobs_as_it_does_in_ollama(
    preheat, ollama, starter_file, tmp_path
):
    def logprobs(client, name):
        body = {"model": name, "messages": [ASK], "logprobs": True, "top_logprobs": 20}
        options = {"stream": False, "options": {"num_predict": 1, "temperature": 0}}
        first = client.post("/api/chat", json=body | options).json()["logprobs"][0]
        return {one["token"]: one["logprob"] for one in first["top_logprobs"]}

    def distance(one, other):
        """Returns the mean difference over the tokens that are likely in both."""
        return statistics.mean(abs(one[token] - other[token]) for token in one.keys() & other)

    adapter = write_adapter(tmp_path / "a.gguf", Path(starter_file), spread=0.08, alpha=8)
    ollama.create("base", with_template(starter_file, TEMPLATE))
    ollama.create("tuned", f"FROM base\nADAPTER {adapter}")
    ours, base = logprobs(preheat, "tuned"), logprobs(preheat, "base")
    theirs = logprobs(ollama, "tuned")
    print({"from Ollama's": distance(ours, theirs), "from the base's": distance(ours, base)})
    assert distance(ours, theirs) < 0.2
    assert distance(ours, base) > 1
