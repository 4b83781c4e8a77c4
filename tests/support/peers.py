"""Preheat and llama-server, both serving the models that tests/real/run.sh prepares."""

import os
import socket
import subprocess
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import httpx

from launcher.server.endpoint import Endpoint
from tests.support.waiting import wait_for

REAL = Path(os.environ.get("PREHEAT_REAL", "build/real")).absolute()


@contextmanager
def preheat_client(app):
    app.library.add_folder(str(REAL))
    app.settings.update(port=0)
    with (
        closing(Endpoint(app)) as endpoint,
        httpx.Client(base_url=endpoint.url, timeout=170) as client,
    ):
        yield client


@contextmanager
def llama_server(name, *options):
    def is_up():
        with suppress(httpx.TransportError):
            return client.get("/health").is_success

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [REAL / "server/bin/llama-server", "-m", REAL / f"{name}.gguf", "--port", str(port)]
    with (
        subprocess.Popen(
            [*command, *options], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=170) as client,
    ):
        try:
            wait_for(is_up)
            yield client
        finally:
            server.terminate()
