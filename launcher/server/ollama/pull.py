"""/api/pull, for models on the Hub."""

import asyncio
import hashlib
import re
from collections.abc import AsyncIterator, Awaitable
from contextlib import suppress

from msgspec import Struct
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from launcher.app import Preheat
from launcher.common.errors import PreheatError
from launcher.hub.offer import Offer
from launcher.hub.reference import Reference
from launcher.server import wire
from launcher.server.errors import invalid
from launcher.server.fields import Json
from launcher.server.submission import core

_ON_THE_HUB = re.compile(r"(https://)?(hf|huggingface)\.co/[\w.-]+/[\w.-]+(:[\w.-]+)?", re.I | re.A)
_POLL_SECONDS = 0.1


class _Pull(Struct):
    model: str = ""
    name: str = ""  # the older spelling
    stream: bool = True
    insecure: bool = False  # it changes nothing


def _reference(app: Preheat, name: str) -> Reference:
    reference = app.remote.reference(name) if _ON_THE_HUB.fullmatch(name) else None
    if reference is None and app.library.named(name):
        raise invalid(f"“{name}” is here already, and needs no pull. Use it as it is.")
    if reference is None:
        raise invalid(
            f"Preheat cannot pull “{name[:200]}”: it downloads from Hugging Face, not from "
            "Ollama's registry. Pull hf.co/owner/repository:Q4_K_M, or use Get models in Preheat's "
            "window, or “preheat get”. Models that Ollama itself has pulled appear by themselves."
        )
    if not app.settings.now.clients_may_download:
        raise PreheatError(
            "Apps may not download models. Turn on “Let apps download models” under Settings, "
            f"Endpoint, or run “preheat get {name}”.",
            "forbidden",
        )
    return reference


def _answer_to(app: Preheat, name: str, path: str) -> None:
    """The client goes on to use the name that it pulled."""
    model = app.library.at(path)
    if model is None or model.problem:
        why = model.problem if model else "It is not a model that Preheat can run."
        raise PreheatError(f"{name}: {why}", "bad-file")
    with suppress(PreheatError):  # Ollama has a model of that very name
        app.library.add_alias(model, name.removeprefix("https://"))


async def _lines(request: Request, name: str, choosing: Awaitable[Offer]) -> AsyncIterator[Json]:
    yield {"status": "pulling manifest"}
    app, offer = core(request), await choosing
    order, total = app.downloads.order(offer), sum(file.size for file in offer.all_files)
    digest = offer.files[0].sha256 or hashlib.sha256(offer.identity.encode()).hexdigest()
    layer = {"status": f"pulling {digest[:12]}", "digest": f"sha256:{digest}", "total": total}
    here = app.remote.here(offer)
    if not here or (offer.projector and not here.projector):
        earlier, here, done = app.downloads.transfers.get(order), None, 0
        app.downloads.start(order)
        while (transfer := app.downloads.transfers.get(order)) and transfer.state == "running":
            done = max(done, min(total, transfer.done))
            yield layer | {"completed": done}
            await asyncio.sleep(_POLL_SECONDS)
            if await request.is_disconnected():
                if not (earlier and earlier.state == "running"):
                    app.downloads.pause(order)
                return
        if not transfer or transfer.state != "done":
            stopped = PreheatError("The download was stopped in Preheat. Pull again.", "cancelled")
            raise (transfer and transfer.error) or stopped
    yield layer | {"completed": total}
    yield {"status": "verifying sha256 digest"}
    yield {"status": "writing manifest"}
    await run_in_threadpool(_answer_to, app, name, here.key if here else str(order.path))
    yield {"status": "success"}


async def pull(request: Request) -> Response:
    body, app = await wire.read(request, _Pull), core(request)
    name = (body.model or body.name).strip()

    def choose() -> Offer:
        app.library.current()
        return app.remote.choose(_reference(app, name), usual=True)[0]

    choosing = asyncio.create_task(run_in_threadpool(choose))
    last: Json = {}

    async def lines() -> AsyncIterator[Json]:
        nonlocal last
        async for line in _lines(request, name, choosing):
            last = line
            yield line

    if body.stream:
        await asyncio.wait([choosing], timeout=wire.rest_of_first_moments())
        if choosing.done():
            choosing.result()  # an error that is known by now sets the HTTP status
        return wire.stream(lines(), "lines", lambda: last, request)
    async for _ in lines():
        pass
    return wire.json_response(last)


ROUTES = (Route("/api/pull", pull, methods=["POST"]),)
