"""Finds an engine build in llama-cpp-python's own wheel indexes."""

import html
import os
import platform
import re
import sys
from urllib.parse import unquote, urldefrag, urljoin

from launcher import ENGINE_VERSION
from launcher.common.errors import PreheatError
from launcher.hub.client import HubClient
from launcher.hub.offer import RemoteFile

_INDEXES = "https://abetlen.github.io/llama-cpp-python/whl"


def _suits_this_system(name: str) -> bool:
    match = re.fullmatch(
        rf"llama_cpp_python-{re.escape(ENGINE_VERSION)}-\w+-\w+-([\w.]+)\.whl", name
    )
    system = r"win_" if sys.platform == "win32" else r"(many)?linux\w*_"
    tags = match[1].split(".") if match else []
    return any(re.fullmatch(system + platform.machine().lower(), tag) for tag in tags)


def find_wheel(client: HubClient, build: str) -> RemoteFile:
    indexes = os.environ.get("PREHEAT_ENGINE_INDEX", _INDEXES).rstrip("/")
    index = f"{indexes}/{build}/llama-cpp-python/"
    with client.get(index, f"The index of {build} engines") as response:
        page = response.read().decode(errors="replace")
    for link in re.findall(r"""href=["']([^"']+)""", page):
        url, fragment = urldefrag(urljoin(index, html.unescape(link)))
        name = unquote(url.rpartition("/")[2])
        if not _suits_this_system(name):
            continue
        checksum = re.fullmatch(r"sha256=([0-9a-f]{64})", fragment.lower())
        if not checksum:
            raise PreheatError(
                f"The index publishes no SHA-256 for {name}, so it is not installed. "
                "Try another build.",
                "checksum",
            )
        size = client.measure(url, name).size or 0
        return RemoteFile(name, url, size, checksum[1], ENGINE_VERSION)
    raise PreheatError(
        f"There is no {build} build of engine {ENGINE_VERSION} for this system. Try another, "
        "such as vulkan.",
        "not-found",
    )
