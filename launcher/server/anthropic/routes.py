"""/v1/messages."""

import json
import secrets
from collections.abc import AsyncIterator
from itertools import count, groupby

from msgspec.structs import replace
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from launcher.chat.events import Finished, Part, Reasoning, Text, ToolCall
from launcher.server import wire
from launcher.server.anthropic.requests import MessagesRequest
from launcher.server.errors import ANTHROPIC_PATH
from launcher.server.fields import Json
from launcher.server.submission import Submission, submit

# This makes four minutes, of the five that Claude Code waits. It is no more often because a client
# may take any `message_delta` for the end of the reply.
PINGS_PER_EVENT = 48


def _block(part: Part) -> Json:
    if isinstance(part, ToolCall):
        return {"type": "tool_use", "id": part.id, "name": part.name, "input": part.arguments}
    if isinstance(part, Reasoning):
        return {"type": "thinking", "thinking": part.text, "signature": ""}
    return {"type": "text", "text": part.text}


def _delta(part: Part) -> Json:
    if isinstance(part, ToolCall):
        return {"type": "input_json_delta", "partial_json": json.dumps(part.arguments)}
    key = "text" if isinstance(part, Text) else "thinking"
    return {"type": f"{key}_delta", key: part.text}


def _emptied(part: Part) -> Part:
    return part._replace(arguments={}) if isinstance(part, ToolCall) else type(part)("")


def _blocks(parts: list[Part]) -> list[Json]:
    blocks = []
    for kind, group in groupby(parts, type):
        same = list(group)
        texts = [part.text for part in same if not isinstance(part, ToolCall)]
        blocks += [_block(kind("".join(texts)))] if texts else list(map(_block, same))
    return blocks


def _ending(finished: Finished, *, called: bool) -> Json:
    if finished.reason == "length":
        reason = "max_tokens"
    elif called:
        reason = "tool_use"
    else:
        reason = "stop_sequence" if finished.stop_sequence else "end_turn"
    return {"stop_reason": reason, "stop_sequence": finished.stop_sequence}


def _usage(prompt: int, reused: int, output: int) -> Json:
    return {
        "input_tokens": prompt - reused,
        "cache_read_input_tokens": reused,
        "cache_creation_input_tokens": 0,
        "output_tokens": output,
    }


def _totals(submission: Submission) -> Json:
    finished = submission.finished
    usage = _usage(finished.prompt_tokens, finished.reused_tokens, finished.output_tokens)
    return {"usage": usage, "timings": submission.timings()}


class _Events:
    """Gives a message as its stream of events."""

    def __init__(self, submission: Submission, message: Json) -> None:
        self._submission = submission
        self._message = message
        self._index = -1
        self._open: Part | None = None  # the first part of the block that is open
        self._pings = count(1)

    def _about_block(self, kind: str, **fields: Json) -> Json:
        return {"type": f"content_block_{kind}", "index": self._index, **fields}

    async def all(self) -> AsyncIterator[Json]:
        submission = self._submission
        begun: Json = {"content": [], "stop_reason": None, "stop_sequence": None}
        usage = _usage(submission.opening.prompt_tokens, submission.opening.reused_tokens, 1)
        yield {"type": "message_start", "message": {**self._message, **begun, "usage": usage}}
        called = False
        async for part in submission.parts():
            if isinstance(part, ToolCall) or type(part) is not type(self._open):
                if self._open:
                    yield self._about_block("stop")
                self._index, self._open = self._index + 1, part
                yield self._about_block("start", content_block=_block(_emptied(part)))
            called = called or isinstance(part, ToolCall)
            yield self._about_block("delta", delta=_delta(part))
        if self._open:
            yield self._about_block("stop")
        ending = _ending(submission.finished, called=called)
        yield {"type": "message_delta", "delta": ending, **_totals(submission)}
        yield {"type": "message_stop"}

    def sign_of_life(self) -> Json:
        """Anthropic's libraries drop pings, and Claude Code waits only so long without an event.
        An empty delta counts. Before the first block, only the message itself can have one."""
        if isinstance(self._open, ToolCall):
            return self._about_block("delta", delta={**_delta(self._open), "partial_json": ""})
        if self._open:
            return self._about_block("delta", delta=_delta(_emptied(self._open)))
        if next(self._pings) % PINGS_PER_EVENT:
            return {"type": "ping"}
        unfinished = {"stop_reason": None, "stop_sequence": None}
        return {"type": "message_delta", "delta": unfinished, "usage": {"output_tokens": 0}}


async def _begin(request: Request, *, counting: bool) -> tuple[MessagesRequest, Submission]:
    body = await wire.read(request, MessagesRequest)
    work = replace(body.work(), counting=counting)
    wire.ignore(body.hosted_tools)
    return body, await submit(request, body.model, work, streams=body.stream and not counting)


async def messages(request: Request) -> Response:
    body, submission = await _begin(request, counting=False)
    message = {
        "id": f"msg_{secrets.token_hex(12)}",
        "type": "message",
        "role": "assistant",
        "model": submission.model.name,
    }
    if body.stream:
        events = _Events(submission, message)
        return wire.stream(events.all(), "events", events.sign_of_life, request)
    parts = [part async for part in submission.parts()]
    ending = _ending(submission.finished, called=any(isinstance(p, ToolCall) for p in parts))
    return wire.json_response(
        {**message, "content": _blocks(parts), **ending, **_totals(submission)}
    )


async def count_tokens(request: Request) -> Response:
    _, submission = await _begin(request, counting=True)
    return wire.json_response({"input_tokens": submission.finished.prompt_tokens})


ROUTES = (
    Route(ANTHROPIC_PATH, messages, methods=["POST"]),
    Route(f"{ANTHROPIC_PATH}/count_tokens", count_tokens, methods=["POST"]),
)
