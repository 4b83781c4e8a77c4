"""/v1/embeddings, and /v1/rerank in the shape that Jina and Cohere gave it."""

import base64
import struct
from typing import Annotated, Literal

from msgspec import Meta, Struct
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from launcher.chat.requests import Embed, Int32, Rerank
from launcher.server import wire
from launcher.server.errors import invalid
from launcher.server.fields import Count, Json, checked_inputs, shortened
from launcher.server.submission import Submission, submit


class _Embeddings(Struct):
    input: str | list[str | Int32 | list[Int32]]
    model: str = ""
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: Count | None = None
    user: str = ""

    def texts(self) -> list[str]:
        """Nothing shows which tokenizer made a list of token numbers, so they are refused."""
        inputs = [self.input] if isinstance(self.input, str) else self.input
        texts = [item for item in inputs if isinstance(item, str)]
        if len(texts) < len(inputs):
            raise invalid(
                "The input is token numbers, which mean other words to this model than to "
                "OpenAI's. Send text. In LangChain, set check_embedding_ctx_length=False."
            )
        if not texts:
            raise invalid("“input” is empty. Send a text or a list of texts.")
        return texts


class _Document(Struct):
    text: str


class _Reranking(Struct):
    query: str
    documents: Annotated[list[str | _Document], Meta(min_length=1)]
    model: str = ""
    top_n: Count | None = None
    return_documents: bool = False
    truncate: bool = False


def _list_response(submission: Submission, key: str, entries: list[Json]) -> Response:
    tokens = submission.finished.prompt_tokens
    return wire.json_response(
        {
            "object": "list",
            "model": submission.model.name,
            key: entries,
            "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
            "timings": submission.timings(),
        }
    )


async def embeddings(request: Request) -> Response:
    body = await wire.read(request, _Embeddings)
    submission = await submit(request, body.model, Embed(checked_inputs(body.texts())))

    def encoded(vector: list[float]) -> list[float] | str:
        if body.encoding_format == "float":
            return vector
        return base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()

    vectors = [shortened(vector, body.dimensions) for vector in submission.finished.embeddings]
    data = [
        {"object": "embedding", "index": index, "embedding": encoded(vector)}
        for index, vector in enumerate(vectors)
    ]
    return _list_response(submission, "data", data)


async def rerank(request: Request) -> Response:
    body = await wire.read(request, _Reranking)
    texts = [one if isinstance(one, str) else one.text for one in checked_inputs(body.documents)]
    submission = await submit(request, body.model, Rerank(body.query, texts, body.truncate))
    results = []
    ranked = sorted(enumerate(submission.finished.scores), key=lambda pair: -pair[1])
    for index, score in ranked[: body.top_n]:
        result: Json = {"index": index, "relevance_score": score}
        if body.return_documents:
            result["document"] = {"text": texts[index]}
        results.append(result)
    return _list_response(submission, "results", results)


ROUTES = (
    Route("/v1/embeddings", embeddings, methods=["POST"]),
    Route("/v1/rerank", rerank, methods=["POST"]),
)
