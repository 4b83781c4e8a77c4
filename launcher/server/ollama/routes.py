"""The routes under /api that run a model."""

import time
from collections.abc import AsyncIterator

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from launcher.chat.events import Finished, Part, Reasoning, Text, ToolCall
from launcher.chat.requests import Embed, Work
from launcher.common.units import counted
from launcher.models.ollama_options import within_range
from launcher.server import wire
from launcher.server.fields import (
    Json,
    checked_inputs,
    joined_text,
    logprob_entries,
    non_empty,
    shortened,
)
from launcher.server.ollama.listing import moment
from launcher.server.ollama.requests import (
    Chat,
    Common,
    Embedding,
    Generation,
    OneEmbedding,
    Options,
    parse_keep_alive,
)
from launcher.server.submission import Submission, core, find_model
from launcher.waits.reasons import Reason, Why


def _nanoseconds(seconds: float) -> int:
    return round(seconds * 1e9)


def _options(body: Common) -> Options:
    return wire.convert(within_range(body.options), Options)


async def _begin(
    request: Request, body: Common, options: Options, work: Work | None, *, streams: bool = False
) -> Submission | Json:
    """A request without work only loads or unloads. It gets the fields that say what was done."""
    residents, keep_alive = core(request).residents, parse_keep_alive(body.keep_alive)
    embeds = isinstance(body, Embedding | OneEmbedding)
    model = await find_model(request, body.model, "embedding" if embeds else "chat")
    done: Json = {"model": body.model or model.name, "done": True, "done_reason": "load"}
    if work is None and keep_alive == 0:
        if residents.snapshot.of(model.path).pinned:
            notice = (
                f"{model.name} stays loaded, because Keep warm is on. “preheat unload” ends that."
            )
            return done | {"done_reason": "keep_warm", "notice": notice}
        residents.release(model, Reason(Why.CLIENT_UNLOADED))
        return done | {"done_reason": "unload"}
    submission = Submission(request, model)
    await submission.begin(work, keep_alive, options.needs(model), streams=streams)
    return submission if work else done


def _totals(submission: Submission) -> Json:
    outcome = submission.outcome
    return {
        "total_duration": _nanoseconds(outcome.seconds),
        "load_duration": _nanoseconds(outcome.record.load_seconds),
        "prompt_eval_count": submission.finished.prompt_tokens,
        "timings": submission.timings(),
    }


def _dropped(finished: Finished) -> Json:
    if not finished.dropped_tokens:
        return {}
    messages, tokens = finished.dropped_messages, counted(finished.dropped_tokens, "token")
    what = f"{counted(messages, 'message')} ({tokens})" if messages else tokens
    return {
        "dropped_messages": messages,
        "dropped_tokens": finished.dropped_tokens,
        "notice": f"To fit the context, the oldest part of the conversation was left out: {what}.",
    }


def _statistics(submission: Submission) -> Json:
    finished, outcome = submission.finished, submission.outcome
    phases = outcome.record.phases
    return {
        "done": True,
        "done_reason": "length" if finished.reason == "length" else "stop",
        **non_empty({"context": finished.tokens}),
        **_dropped(finished),
        **_totals(submission),
        "prompt_eval_duration": _nanoseconds(
            sum(phases.get(phase, 0.0) for phase in ("grow", "restore", "prefill_disk", "prefill"))
        ),
        "eval_count": finished.output_tokens,
        "eval_duration": _nanoseconds(outcome.seconds - (outcome.record.ttft or 0.0)),
    }


def _reply(body: Chat | Generation, model: str, parts: list[Part], calls_before: int = 0) -> Json:
    calls = [part for part in parts if isinstance(part, ToolCall)]
    tool_calls = [
        {
            "id": call.id,
            "function": {"index": index, "name": call.name, "arguments": call.arguments},
        }
        for index, call in enumerate(calls, calls_before)
    ]
    text = joined_text(parts, Text)
    optional = non_empty({"thinking": joined_text(parts, Reasoning), "tool_calls": tool_calls})
    if isinstance(body, Chat):
        content: Json = {"message": {"role": "assistant", "content": text, **optional}}
    else:
        content = {"response": text, **optional}
    return {"model": model, "created_at": moment(time.time()), **content, "done": False}


async def _write(request: Request, body: Chat | Generation) -> Response:
    options = _options(body)
    work = body.work(options)
    submission = await _begin(request, body, options, work, streams=body.stream and bool(work))
    if isinstance(submission, dict):
        return wire.json_response(_reply(body, submission["model"], []) | submission)

    name = body.model or submission.model.name

    def reply(parts: list[Part], calls_before: int = 0) -> Json:
        logprobs = non_empty({"logprobs": logprob_entries(submission.take_logprobs())})
        return _reply(body, name, parts, calls_before) | logprobs

    async def lines() -> AsyncIterator[Json]:
        calls = 0
        async for part in submission.parts():
            yield reply([part], calls)
            calls += isinstance(part, ToolCall)
        yield reply([]) | _statistics(submission)

    if body.stream:
        return wire.stream(lines(), "lines", lambda: _reply(body, name, []), request)
    whole = [part async for part in submission.parts()]
    return wire.json_response(reply(whole) | _statistics(submission))


async def generate(request: Request) -> Response:
    return await _write(request, await wire.read(request, Generation))


async def chat(request: Request) -> Response:
    return await _write(request, await wire.read(request, Chat))


async def embed(request: Request) -> Response:
    body = await wire.read(request, Embedding)
    inputs = [body.input] if isinstance(body.input, str) else body.input
    work = Embed(checked_inputs(inputs), body.truncate) if body.input else None
    submission = await _begin(request, body, _options(body), work)
    if isinstance(submission, dict):
        notice = non_empty({"notice": submission.get("notice")})
        return wire.json_response({"model": body.model, "embeddings": [], **notice})
    vectors = [shortened(vector, body.dimensions) for vector in submission.finished.embeddings]
    return wire.json_response(
        {"model": body.model or submission.model.name, "embeddings": vectors, **_totals(submission)}
    )


async def embeddings(request: Request) -> Response:
    """Serves the older route, which takes one text and does not normalize its vector."""
    body = await wire.read(request, OneEmbedding)
    work = Embed([body.prompt], normalize=False) if body.prompt else None
    submission = await _begin(request, body, _options(body), work)
    if isinstance(submission, dict):
        return wire.json_response({"embedding": []})
    vector, timings = submission.finished.embeddings[0], submission.timings()
    return wire.json_response({"embedding": vector, "timings": timings})


ROUTES = (
    Route("/api/generate", generate, methods=["POST"]),
    Route("/api/chat", chat, methods=["POST"]),
    Route("/api/embed", embed, methods=["POST"]),
    Route("/api/embeddings", embeddings, methods=["POST"]),
)
