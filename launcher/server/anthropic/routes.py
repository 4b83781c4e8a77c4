"""/v1/messages."""

import json
import secrets
from collections.abc import AsyncIterator
from itertools import groupby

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


async def _events(submission: Submission, message: Json) -> AsyncIterator[Json]:
    begun: Json = {"content": [], "stop_reason": None, "stop_sequence": None}
    usage = _usage(submission.opening.prompt_tokens, submission.opening.reused_tokens, 1)
    yield {"type": "message_start", "message": {**message, **begun, "usage": usage}}
    index, kind, called = -1, None, False
    async for part in submission.parts():
        if isinstance(part, ToolCall) or type(part) is not kind:
            if kind:
                yield {"type": "content_block_stop", "index": index}
            index, kind = index + 1, type(part)
            empty = part._replace(arguments={}) if isinstance(part, ToolCall) else type(part)("")
            yield {"type": "content_block_start", "index": index, "content_block": _block(empty)}
        called = called or isinstance(part, ToolCall)
        yield {"type": "content_block_delta", "index": index, "delta": _delta(part)}
    if kind:
        yield {"type": "content_block_stop", "index": index}
    ending = _ending(submission.finished, called=called)
    yield {"type": "message_delta", "delta": ending, **_totals(submission)}
    yield {"type": "message_stop"}


async def _begin(request: Request, *, counting: bool) -> tuple[MessagesRequest, Submission]:
    body = await wire.read(request, MessagesRequest)
    work = replace(body.work(), counting=counting)
    wire.ignore(body.hosted_tools)
    return body, await submit(request, body.model, work)


async def messages(request: Request) -> Response:
    body, submission = await _begin(request, counting=False)
    message = {
        "id": f"msg_{secrets.token_hex(12)}",
        "type": "message",
        "role": "assistant",
        "model": submission.model.name,
    }
    if body.stream:
        return wire.stream(_events(submission, message), "events", request)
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
