"""What limits a request's length, and that nothing is cut unless the client asks."""

from dataclasses import replace

import pytest

from launcher.models.tuning import Tuning
from tests.support import shapes

pytestmark = pytest.mark.engine
END = "<|im_end|>"  # a control token of the generated vocabulary, in which "!" is one token


def embedder(length):
    table = {"position_embd.weight": (shapes.EMBEDDING.width, length)}
    return replace(shapes.EMBEDDING, context=length, tensors=shapes.EMBEDDING.tensors | table)


def reranker():
    shape = shapes.EMBEDDING
    keys = {key: value for key, value in shape.keys.items() if key != "pooling_type"}
    scoring = {"cls.output.weight": (shape.width, 1), "cls.output.bias": (1,)}
    return replace(shape, keys=keys, tensors=shape.tensors | scoring)


def test_num_ctx_limits_a_request_whatever_another_client_asked_for(add_model, ollama_client):
    add_model("m", replace(shapes.TINY, context=8192))
    ollama_client.generate("m", "!", options={"num_ctx": 8192, "num_predict": 1})
    endless = {"num_ctx": 512, "temperature": 0}
    reply = ollama_client.generate("m", "!" * 100, raw=True, options=endless)
    assert (reply.prompt_eval_count + reply.eval_count, reply.done_reason) == (512, "length")


def test_the_user_s_context_holds_after_a_client_had_a_longer_one(app, tiny, http):
    app.selection.tune(tiny, Tuning(context=512))
    options = {"num_ctx": 2048, "num_predict": 1}
    http.post("/api/generate", json={"model": "tiny", "prompt": "!", "options": options})
    refused = http.post("/v1/completions", json={"model": "tiny", "prompt": "!" * 600})
    assert "set to a context of 512" in refused.text


def test_an_embedder_grows_to_read_a_text_whole(add_model, openai_client):
    add_model("embed", embedder(8192))
    texts = ["!" * 4500 + end * 500 for end in "?#"]
    reply = openai_client.embeddings.create(model="embed", input=texts)
    assert reply.usage.prompt_tokens == 10_000
    assert reply.data[0].embedding != reply.data[1].embedding


def test_a_text_is_cut_only_if_the_client_asks_and_only_at_a_limit(app, add_model, http):
    model = app.library.resolve(add_model("embed", embedder(700)))
    body = {"model": "embed", "input": "!" * 900}

    def read(**options):
        return http.post("/api/embed", json=body | {"options": options}).json()["prompt_eval_count"]

    assert [read(num_ctx=300), read(), read(num_ctx=600), read(num_ctx=2048)] == [
        300,
        700,
        600,
        700,
    ]
    for path, more in (("/v1/embeddings", {}), ("/api/embed", {"truncate": False})):
        refused = http.post(path, json=body | more)
        assert refused.status_code == 400
        assert "900 tokens, but the model takes at most a context of 700" in refused.text
    app.selection.tune(model, Tuning(context=512))
    assert read() == 512


def test_a_control_token_in_a_text_to_embed_is_text(add_model, http):
    add_model("embed", shapes.EMBEDDING)
    reply = http.post("/v1/embeddings", json={"model": "embed", "input": END}).json()
    assert reply["usage"]["prompt_tokens"] > 4


@pytest.fixture(params=["a pair", "a template"])
def rerank(request, add_model, http):
    templates = [{"name": "rerank", "template": f"Q{{query}}{END}D{{document}}{END}"}]
    shape = reranker()
    add_model("rank", shape if request.param == "a pair" else replace(shape, template=templates))

    def send(query, document, **more):
        body = {"model": "rank", "query": query, "documents": [document], **more}
        return http.post("/v1/rerank", json=body)

    return send


def test_a_reranker_cuts_a_document_only_if_asked_and_a_query_never(rerank):
    assert "at most a context of 512" in rerank("?", "!" * 600).text
    assert rerank("?", "!" * 600, truncate=True).json()["usage"]["prompt_tokens"] == 512
    assert rerank("?" * 600, "!", truncate=True).status_code == 400


def test_a_query_and_a_document_stay_text(rerank):
    def count(query, document):
        return rerank(query, document).json()["usage"]["prompt_tokens"]

    assert count("{document}", "!" * 101) - count("{document}", "!") == 100
    assert count("!" * 101, "{query}") - count("!", "{query}") == 100
    assert count(END, "!") - count("!", "!") > 3
    assert count("!", END) - count("!", "!") > 3
