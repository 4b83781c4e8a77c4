"""JSON in, within limits, and JSON or streams out."""

import asyncio
import logging
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import Any, Literal, TypeVar

import msgspec
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from launcher.common.errors import PreheatError, own_fault
from launcher.common.units import MIB
from launcher.server import errors
from launcher.server.exchange import current_exchange
from launcher.server.foreign_fields import known_fields

_log = logging.getLogger(__name__)

MAX_BODY_BYTES = 8 * MIB
MAX_BYTES_WITH_IMAGES = 48 * MIB
MAX_NESTING = 64
STALL_SECONDS = 30.0  # within a body
FIRST_MOMENTS_SECONDS = 10.0  # for which a stream's headers wait, in case an error sets the status
SIGN_OF_LIFE_SECONDS = 5.0  # the longest silence of a stream after its headers
_BASE64 = re.compile(rb'[",][A-Za-z0-9+/=\\]{1000,}+')
# An escaped backslash, a whole surrogate pair, or (in the group) half of one.
_SURROGATES = re.compile(rb"(?i)\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w|(\\ud[89a-f][0-9a-f]{2})")

T = TypeVar("T", bound=msgspec.Struct)


def _without_half_characters(data: bytes | bytearray) -> bytes:
    """JavaScript writes half of a surrogate pair where it has cut a string within an emoji."""
    return _SURROGATES.sub(lambda found: rb"\ufffd" if found[1] else found[0], data)


def decode(data: bytes | bytearray) -> Any:
    """Raises `ValueError` for JSON that is not valid, or that a worker could not be sent."""
    too_deep = ValueError(f"it is nested more than {MAX_NESTING} deep")
    try:
        level = [value := msgspec.json.decode(_without_half_characters(data))]
        msgspec.msgpack.encode(value)
    except RecursionError:
        raise too_deep from None
    except OverflowError:
        raise ValueError("a whole number has more than 64 bits") from None
    for _ in range(MAX_NESTING + 1):
        inner = (
            item.values() if type(item) is dict else item
            for item in level
            if type(item) in (dict, list)
        )
        if not (level := [child for item in inner for child in item]):
            return value
    raise too_deep


def _too_large() -> PreheatError:
    return PreheatError(
        f"The request is larger than {MAX_BODY_BYTES // MIB} MiB, "
        f"or {MAX_BYTES_WITH_IMAGES // MIB} MiB with its images. Send less.",
        "too-large",
    )


async def _body(request: Request) -> bytearray:
    declared = request.headers.get("content-length", "")
    if declared.isdigit() and int(declared) > MAX_BYTES_WITH_IMAGES:
        raise _too_large()
    body, loop = bytearray(), asyncio.get_running_loop()
    try:
        async with asyncio.timeout(STALL_SECONDS) as patience:
            async for chunk in request.stream():
                body += chunk
                if len(body) > MAX_BYTES_WITH_IMAGES:
                    raise _too_large()
                patience.reschedule(loop.time() + STALL_SECONDS)
    except ClientDisconnect as error:
        raise PreheatError("The client went away.", "cancelled") from error
    except TimeoutError as error:
        raise PreheatError(
            "The request's body stopped coming. Send it again.", "timeout"
        ) from error
    if len(body) > MAX_BODY_BYTES:
        images = (m.end() - m.start() for m in _BASE64.finditer(body)) if b'"image' in body else ()
        if len(body) - sum(images) > MAX_BODY_BYTES:
            raise _too_large()
    return body


def ignore(names: Iterable[str]) -> None:
    """Has these parts of the request named as ignored, in a header of the reply."""
    current_exchange().ignored.update(names)


def convert(fields: dict[str, Any], kind: type[T]) -> T:
    """A null is the same as leaving the field out, and the case of its name does not matter."""
    given = {key.lower(): value for key, value in fields.items() if value is not None}
    given = known_fields(given, kind.__struct_fields__)
    ignore(given.keys() - set(kind.__struct_fields__))
    try:
        return msgspec.convert(given, kind, strict=False)
    except msgspec.ValidationError as error:
        raise errors.invalid(f"The request is not valid: {error}. Correct that field.") from error


async def read(request: Request, kind: type[T]) -> T:
    try:
        fields = decode((await _body(request)).removeprefix(b"\xef\xbb\xbf"))
    except ValueError as error:
        raise errors.invalid(f"The body is not valid JSON ({error}). Correct it.") from error
    if not isinstance(fields, dict):
        raise errors.invalid("The body must be a JSON object. Put the fields between { and }.")
    return convert(fields, kind)


def json_response(content: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(content), status, media_type="application/json")


def endpoint_closing() -> PreheatError:
    """Words the cancellation by which the server ends the requests that it has when it stops."""
    return PreheatError(
        "Preheat is quitting or closing its endpoint. Send the request again once it is back.",
        "cancelled",
    )


def error_response(error: PreheatError, path: str) -> Response:
    response = json_response(errors.body_of(error, path), errors.status_of(error))
    if error.code == "queue-full":
        response.headers["Retry-After"] = "1"
    return response


def rest_of_first_moments() -> float:
    """Returns the seconds for which this request's stream may still hold its headers back."""
    return current_exchange().began + FIRST_MOMENTS_SECONDS - time.monotonic()


Framing = Literal["lines", "data", "events"]
Item = dict[str, Any]


class Stream(Response):
    """Sends a JSON object on each line, or server-sent events: as `data` that ends in [DONE], or
    as `events` that are named by their type. `failure` words an error as the last item.
    `sign_of_life` makes an item that adds nothing to the reply, for when `items` keeps silent.

    Starlette's own streaming response would compete with `Submission` for the disconnect message.
    """

    def __init__(
        self,
        items: AsyncIterator[Item],
        framing: Framing,
        sign_of_life: Callable[[], Item],
        failure: Callable[[PreheatError], Item],
    ) -> None:
        self._items = items
        self._framing = framing
        self._sign_of_life = sign_of_life
        self._failure = failure
        self.status_code = 200
        self.media_type = "application/x-ndjson" if framing == "lines" else "text/event-stream"
        self.init_headers({"Cache-Control": "no-cache"})

    def _framed(self, item: Item) -> bytes:
        data = msgspec.json.encode(item)
        if self._framing == "lines":
            return data + b"\n"
        name = f"event: {item['type']}\n".encode() if self._framing == "events" else b""
        return b"%bdata: %b\n\n" % (name, data)

    async def _send_items(self, write: Callable[[bytes], Awaitable[None]]) -> None:
        while True:
            coming = asyncio.ensure_future(anext(self._items, None))
            try:
                while not coming.done():
                    await asyncio.wait([coming], timeout=SIGN_OF_LIFE_SECONDS)
                    if not coming.done():
                        await write(self._framed(self._sign_of_life()))
            finally:
                coming.cancel()
            if (item := coming.result()) is None:
                return
            await write(self._framed(item))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def write(body: bytes, *, more: bool = True) -> None:
            await send({"type": "http.response.body", "body": body, "more_body": more})

        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        try:
            await self._send_items(write)
        except PreheatError as error:
            await write(self._framed(self._failure(error)))
        except asyncio.CancelledError:
            await write(self._framed(self._failure(endpoint_closing())))
        except Exception as error:  # or the client would take half a reply for the whole
            _log.exception("A stream failed")
            await write(self._framed(self._failure(own_fault(error))))
        await write(b"data: [DONE]\n\n" if self._framing == "data" else b"", more=False)


def stream(
    items: AsyncIterator[Item], framing: Framing, sign_of_life: Callable[[], Item], request: Request
) -> Stream:
    """Streams a reply, with errors in the usual shape of the request's protocol."""
    path = request.scope["path"]
    return Stream(items, framing, sign_of_life, lambda error: errors.body_of(error, path))
