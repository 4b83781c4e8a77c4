"""OpenAI's models and completions."""

import json
import secrets
import time
from collections.abc import AsyncIterator, Callable
from itertools import accumulate
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from launcher.chat.events import Logprob, Reasoning, Text, ToolCall
from launcher.models.model import Model
from launcher.server import wire
from launcher.server.fields import Json, joined_text, logprob_entries
from launcher.server.openai.requests import ChatCompletion, Completion, TextCompletion
from launcher.server.submission import Submission, find_model, submit, usable_models


def _card(model: Model, name: str) -> Json:
    return {
        "id": name,
        "object": "model",
        "created": int(model.modified or 0),
        "owned_by": model.source,
    }


async def models(request: Request) -> Response:
    listed = await usable_models(request)
    cards = [_card(model, name) for model in listed for name in model.listed_names]
    return wire.json_response({"object": "list", "data": cards})


async def one_model(request: Request) -> Response:
    model = await find_model(request, name := request.path_params["name"])
    return wire.json_response(_card(model, name if name in model.aliases else model.name))


class _Reply:
    def __init__(
        self,
        submission: Submission,
        prefix: str,
        kind: str,
        logprobs: Callable[[list[Logprob]], Json],
    ) -> None:
        self.submission = submission
        self._logprobs = logprobs
        self._head = {
            "id": f"{prefix}-{secrets.token_hex(12)}",
            "object": kind,
            "created": int(time.time()),
            "model": submission.model.name,
        }

    def without_tokens(self, **fields: Any) -> Json:
        """Returns a chunk that leaves the logprobs for the chunk that has their text."""
        return {**self._head, "choices": [{"index": 0, **fields, "finish_reason": None}]}

    def choice(self, finish_reason: str | None = None, **fields: Any) -> Json:
        taken = self.submission.take_logprobs()
        logprobs = self._logprobs(taken) if taken else None
        choice = {"index": 0, **fields, "logprobs": logprobs, "finish_reason": finish_reason}
        return {**self._head, "choices": [choice]}

    def last(self, *, called: bool = False, **fields: Any) -> Json:
        reason = "tool_calls" if called else "stop"
        if self.submission.finished.reason == "length":
            reason = "length"
        return {**self.choice(reason, **fields), "timings": self.submission.timings()}

    def usage(self) -> Json:
        finished = self.submission.finished
        return {
            "usage": {
                "prompt_tokens": finished.prompt_tokens,
                "completion_tokens": finished.output_tokens,
                "total_tokens": finished.prompt_tokens + finished.output_tokens,
                "prompt_tokens_details": {"cached_tokens": finished.reused_tokens},
            }
        }

    def stream(
        self, chunks: AsyncIterator[Json], body: Completion, request: Request, nothing: Json
    ) -> Response:
        """`nothing` has the fields of a choice that adds nothing, which is the sign of life."""

        async def with_usage() -> AsyncIterator[Json]:
            async for chunk in chunks:
                yield chunk
            if body.stream_options and body.stream_options.include_usage:
                yield {**self._head, "choices": [], **self.usage()}

        return wire.stream(with_usage(), "data", lambda: self.without_tokens(**nothing), request)


def _call(call: ToolCall) -> Json:
    function = {"name": call.name, "arguments": json.dumps(call.arguments, ensure_ascii=False)}
    return {"id": call.id, "type": "function", "function": function}


async def chat(request: Request) -> Response:
    body = await wire.read(request, ChatCompletion)
    submission = await submit(request, body.model, body.work(), streams=body.stream)
    kind = "chat.completion.chunk" if body.stream else "chat.completion"
    reply = _Reply(submission, "chatcmpl", kind, lambda taken: {"content": logprob_entries(taken)})

    async def chunks() -> AsyncIterator[Json]:
        yield reply.without_tokens(delta={"role": "assistant", "content": None})
        calls = 0
        async for part in submission.parts():
            if isinstance(part, ToolCall):
                yield reply.choice(delta={"tool_calls": [{"index": calls, **_call(part)}]})
                calls += 1
            else:
                key = "content" if isinstance(part, Text) else "reasoning_content"
                yield reply.choice(delta={key: part.text})
        yield reply.last(called=calls > 0, delta={})

    if body.stream:
        return reply.stream(chunks(), body, request, nothing={"delta": {}})
    whole = [part async for part in submission.parts()]
    text = joined_text(whole, Text)
    message: Json = {"role": "assistant", "content": text}
    if thought := joined_text(whole, Reasoning):
        message["reasoning_content"] = thought
    if calls := [_call(part) for part in whole if isinstance(part, ToolCall)]:
        message.update(content=text.strip() or None, tool_calls=calls)
    return wire.json_response(reply.last(called=bool(calls), message=message) | reply.usage())


async def completions(request: Request) -> Response:
    body = await wire.read(request, TextCompletion)
    work = body.work()
    submission = await submit(request, body.model, work, streams=body.stream)
    offset = len(work.prompt) if isinstance(work.prompt, str) else 0

    def logprobs(taken: list[Logprob]) -> Json:
        nonlocal offset
        entries = logprob_entries(taken)
        *offsets, offset = accumulate((len(one["token"]) for one in entries), initial=offset)
        return {
            "tokens": [one["token"] for one in entries],
            "token_logprobs": [one["logprob"] for one in entries],
            "top_logprobs": [
                {t["token"]: t["logprob"] for t in e["top_logprobs"]} for e in entries
            ],
            "text_offset": offsets,
        }

    reply = _Reply(submission, "cmpl", "text_completion", logprobs)
    texts = (part.text async for part in submission.parts() if isinstance(part, Text))

    async def chunks() -> AsyncIterator[Json]:
        async for text in texts:
            yield reply.choice(text=text)
        yield reply.last(text="")

    if body.stream:
        return reply.stream(chunks(), body, request, nothing={"text": ""})
    whole = "".join([text async for text in texts])
    return wire.json_response(reply.last(text=whole) | reply.usage())


ROUTES = (
    Route("/v1/models", models),
    Route("/v1/models/{name:path}", one_model),
    Route("/v1/chat/completions", chat, methods=["POST"]),
    Route("/v1/completions", completions, methods=["POST"]),
)
