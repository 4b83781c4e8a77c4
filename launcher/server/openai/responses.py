"""/v1/responses. Nothing is stored, so each request brings its whole conversation."""

import json
import secrets
import time
from collections.abc import AsyncIterator, Iterator
from itertools import count
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from launcher.chat.events import Reasoning, Text, ToolCall
from launcher.common.errors import PreheatError
from launcher.server import errors, wire
from launcher.server.fields import Json, logprob_entries
from launcher.server.openai.response_requests import CUSTOM_INPUT, Responding
from launcher.server.submission import Submission, submit

_ITEMS = {Text: ("message", "msg", "output_text"), Reasoning: ("reasoning", "rs", "reasoning_text")}


def _id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(12)}"


class _Events:
    """Gives a response as its stream of events. The last one holds the whole."""

    def __init__(self, submission: Submission, body: Responding) -> None:
        self._submission = submission
        self._tools = {tool["name"]: tool for tool in body.offered()}
        self._numbers = count()
        self._output: list[Json] = []
        self._open: type[Text] | type[Reasoning] | None = None
        self._pieces: list[str] = []
        self._logprobs: list[Json] = []
        echoed = ("instructions", "max_output_tokens", "temperature", "top_p")
        self._head = {
            "id": _id("resp"),
            "object": "response",
            "created_at": int(time.time()),
            "model": submission.model.name,
            "store": False,
            "error": None,
            "incomplete_details": None,
            **{key: getattr(body, key) for key in (*echoed, "tools", "tool_choice", "metadata")},
            "parallel_tool_calls": body.parallel_tool_calls,
        }

    def _event(self, kind: str, **fields: Any) -> Json:
        return {"type": f"response.{kind}", "sequence_number": next(self._numbers), **fields}

    def _whole(self, kind: str, status: str, **fields: Any) -> Json:
        response = {**self._head, "status": status, "output": self._output, **fields}
        return self._event(kind, response=response)

    def _about(self, item: Json, kind: str, **fields: Any) -> Json:
        return self._event(kind, item_id=item["id"], output_index=len(self._output), **fields)

    def _added(self, item: Json) -> Json:
        item = {**item, "status": "in_progress"}
        return self._event("output_item.added", output_index=len(self._output), item=item)

    def _done(self, item: Json, status: str = "completed") -> Json:
        self._output.append(item := {**item, "status": status})
        return self._event("output_item.done", output_index=len(self._output) - 1, item=item)

    def _part(self, text: str) -> Json:
        if self._open is Reasoning:
            return {"type": "reasoning_text", "text": text}
        return {"type": "output_text", "text": text, "annotations": [], "logprobs": self._logprobs}

    def _write(self, part: Text | Reasoning) -> Iterator[Json]:
        item_type, prefix, part_type = _ITEMS[type(part)]
        if self._open is not type(part):
            yield from self._close()
            self._open, self._pieces, self._logprobs = type(part), [], []
            own: Json = {"role": "assistant"} if isinstance(part, Text) else {"summary": []}
            self._item = {"id": _id(prefix), "type": item_type, **own, "content": []}
            yield self._added(self._item)
            yield self._about(
                self._item, "content_part.added", content_index=0, part=self._part("")
            )
        logprobs = logprob_entries(self._submission.take_logprobs())
        self._pieces.append(part.text)
        self._logprobs += logprobs
        yield self._about(
            self._item, f"{part_type}.delta", content_index=0, delta=part.text, logprobs=logprobs
        )

    def _close(self, status: str = "completed") -> Iterator[Json]:
        if self._open:
            item, part = self._item, self._part(text := "".join(self._pieces))
            done = f"{part['type']}.done"
            yield self._about(item, done, content_index=0, text=text, logprobs=self._logprobs)
            yield self._about(item, "content_part.done", content_index=0, part=part)
            yield self._done({**item, "content": [part]}, status)
            self._open = None

    def _call(self, call: ToolCall) -> Iterator[Json]:
        yield from self._close()
        tool = self._tools.get(call.name, {})
        kind = "function_call"
        key = "arguments"
        value = json.dumps(call.arguments, ensure_ascii=False)
        if tool.get("type") == "custom":
            kind = "custom_tool_call"
            key = "input"
            value = str(call.arguments.get(CUSTOM_INPUT, ""))
        item = {"id": _id("fc"), "type": kind, "call_id": call.id, "name": call.name}
        if tool.get("namespace"):
            item["namespace"] = tool["namespace"]
        yield self._added({**item, key: ""})
        yield self._about(item, f"{kind}_{key}.delta", delta=value)
        yield self._about(item, f"{kind}_{key}.done", name=call.name, **{key: value})
        yield self._done({**item, key: value})

    async def all(self) -> AsyncIterator[Json]:
        yield self._whole("created", "in_progress")
        yield self._whole("in_progress", "in_progress")
        thoughts = 0
        async for part in self._submission.parts():
            if isinstance(part, Reasoning):
                thoughts = self._submission.tokens_heard
            for event in self._call(part) if isinstance(part, ToolCall) else self._write(part):
                yield event
        finished = self._submission.finished
        status = "incomplete" if finished.reason == "length" else "completed"
        for event in self._close(status):
            yield event
        yield self._whole(
            status,
            status,
            incomplete_details={"reason": "max_output_tokens"} if status == "incomplete" else None,
            usage={
                "input_tokens": finished.prompt_tokens,
                "input_tokens_details": {"cached_tokens": finished.reused_tokens},
                "output_tokens": finished.output_tokens,
                "output_tokens_details": {"reasoning_tokens": thoughts},
                "total_tokens": finished.prompt_tokens + finished.output_tokens,
            },
            timings=self._submission.timings(),
        )

    def sign_of_life(self) -> Json:
        """Codex counts only events, so a comment would not do. A client may replace what it has
        assembled with the response in `in_progress`, which lacks an item that is still open."""
        if not self._open:
            return self._whole("in_progress", "in_progress")
        kind = f"{self._part('')['type']}.delta"
        return self._about(self._item, kind, content_index=0, delta="", logprobs=[])

    def failure(self, error: PreheatError) -> Json:
        return self._whole("failed", "failed", **errors.body_of(error, "/v1/responses"))


async def respond(request: Request) -> Response:
    body = await wire.read(request, Responding)
    work = body.work()
    wire.ignore(body.hosted_tools)
    submission = await submit(request, body.model, work, streams=body.stream)
    events = _Events(submission, body)
    if body.stream:
        return wire.Stream(events.all(), "events", events.sign_of_life, events.failure)
    return wire.json_response([event async for event in events.all()][-1]["response"])


ROUTES = (Route("/v1/responses", respond, methods=["POST"]),)
