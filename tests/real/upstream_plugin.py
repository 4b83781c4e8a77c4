"""Points llama-server's own tests at Preheat. `run.sh` loads this in place of their conftest.

Their models cannot be downloaded everywhere, so small published ones of the same kinds stand in.
upstream_failures.toml lists each test that fails, with the reason.
"""

import base64
import subprocess
import sys
import tomllib
from contextlib import ExitStack, closing
from fnmatch import fnmatchcase
from pathlib import Path

import pytest
import requests
import utils

from launcher.app import Preheat
from launcher.chat.requests import CheckedSampling
from launcher.models.tuning import Tuning
from launcher.server.endpoint import Endpoint
from launcher.storage.profile import Profile
from tests.support.peers import REAL
from tests.support.vision import picture

_STAND_INS = {
    "stories260K": "SmolLM2-135M-Instruct-F16",
    "bert-bge-small": "all-MiniLM-L6-v2-F16",
    "jina-reranker": "ms-marco-MiniLM-L6-v2-F16",
    "tinygemma3": "SmolVLM-256M-Instruct-F16",
}
# llama-server answers to any name. These are the ones that its tests ask for.
_NAMES = ("test", "gpt-4.1", "gpt-3.5-turbo-instruct", "codellama70b", "text-embedding-3-small")
_WITHOUT_VERSION = ("/chat/completions", "/responses", "/rerank")


def pytest_collection_modifyitems(items):
    listed = tomllib.loads(Path(__file__).with_name("upstream_failures.toml").read_text("utf-8"))
    for item in items:
        for group in listed["failure"]:
            if any(fnmatchcase(item.name, pattern) for pattern in group["tests"]):
                item.add_marker(pytest.mark.xfail(reason=group["reason"], strict=True))


def _model_file(server, folder):
    name = next(name for key, name in _STAND_INS.items() if key in server.model_hf_repo)
    if not server.chat_template_file:
        return REAL / f"{name}.gguf"
    copy = folder / f"{name}.gguf"
    command = [sys.executable, "-m", "gguf.scripts.gguf_new_metadata", REAL / copy.name, copy]
    options = ["--force", "--chat-template-file", server.chat_template_file]
    subprocess.run([*command, *options], check=True, capture_output=True)
    return copy


def _serve(server, folder, running):
    app = running.enter_context(Preheat(Profile.under(folder / "profile")))
    path = _model_file(server, folder)
    running.callback((folder / path.name).unlink, missing_ok=True)
    app.library.add_folder(str(path.parent))
    model = app.library.resolve(path.stem)
    for name in {*_NAMES, server.model_alias} - {None}:
        app.library.add_alias(model, name)
    app.selection.tune(model, Tuning(context=server.n_ctx // server.n_slots, slots=server.n_slots))
    sampling = CheckedSampling(seed=server.seed, temperature=server.temperature)
    app.settings.update(port=0, chosen=model.key, sampling={model.key: sampling})
    app.settings.update(ignore_unusable_tools=True)  # as llama-server does
    endpoint = running.enter_context(closing(Endpoint(app)))
    server.server_port = int(endpoint.url.rpartition(":")[2])


@pytest.fixture(autouse=True)
def preheat_in_place_of_llama_server(monkeypatch, tmp_path):
    real_get = requests.get

    def make_url(server, path, host=None):
        version = "/v1" if path in _WITHOUT_VERSION else ""
        return f"http://127.0.0.1:{server.server_port}{version}{path}"

    def get(url, **options):
        """Gives a picture of its own for each one that a test would download."""
        if url.startswith("http://127.0.0.1:"):
            return real_get(url, **options)
        response = requests.Response()
        response.status_code, response._content = 200, base64.b64decode(picture(url[-7:-4]))
        return response

    with ExitStack() as running:
        process = utils.ServerProcess
        monkeypatch.setattr(process, "start", lambda one, *_, **__: _serve(one, tmp_path, running))
        monkeypatch.setattr(process, "make_url", make_url)
        monkeypatch.setattr(requests, "get", get)
        yield
