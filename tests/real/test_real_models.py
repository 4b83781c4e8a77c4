"""Published models, against llama-server. `run.sh` prepares both."""

import json

import numpy as np
import pytest

from tests.support.peers import REAL, llama_server, preheat_client
from tests.support.templates import WEATHER
from tests.support.vision import picture

pytestmark = [pytest.mark.real, pytest.mark.engine]
TEXTS = [
    "Paris is the capital of France.",
    "A panda is a bear that eats bamboo.",
    "Die Straße nach 東京 ist lang. " * 20,
]


@pytest.fixture
def preheat(app):
    with preheat_client(app) as client:
        yield client


def _both(preheat, path, body, *options):
    with llama_server(body["model"], *options) as peer:
        return [client.post(path, json=body).json() for client in (preheat, peer)]


def test_the_embedder_agrees(preheat):
    body = {"model": "all-MiniLM-L6-v2-F16", "input": TEXTS}
    replies = _both(preheat, "/v1/embeddings", body, "--embeddings")
    ours, theirs = (np.array([item["embedding"] for item in one["data"]]) for one in replies)
    print(f"\nLeast cosine: {(least := (ours * theirs).sum(1).min()):.6f}")
    assert (least > 0.9999, replies[0]["usage"]) == (True, replies[1]["usage"])


def test_the_reranker_agrees(preheat):
    """The converter leaves out this model's pooler, so neither server's order means much."""
    body = {"model": "ms-marco-MiniLM-L6-v2-F16", "query": "What is a panda?", "documents": TEXTS}
    replies = _both(preheat, "/v1/rerank", body, "--reranking")
    ours, theirs = ({r["index"]: r["relevance_score"] for r in one["results"]} for one in replies)
    print(f"\nScores: {ours} against {theirs}")
    assert list(ours) == list(theirs)
    assert (ours, replies[0]["usage"]) == (pytest.approx(theirs, abs=0.01), replies[1]["usage"])


def test_granite_calls_a_tool_unasked_and_uses_its_result(preheat):
    messages = [{"role": "user", "content": "What is the weather in Oslo for the next 2 days?"}]
    body = {
        "model": "granite-4.0-350m-F16",
        "messages": messages,
        "tools": [WEATHER],
        "temperature": 0,
    }
    replies = _both(preheat, "/v1/chat/completions", body)
    said, theirs = (reply["choices"][0]["message"] for reply in replies)
    for message in (said, theirs):
        [call] = (call["function"] for call in message["tool_calls"])
        assert (call["name"], json.loads(call["arguments"])["city"]) == ("weather", "Oslo")
    result = {"tool_call_id": said["tool_calls"][0]["id"], "content": "Snow, 17 degrees below"}
    messages += [said, {"role": "tool", **result}]
    answer = preheat.post("/v1/chat/completions", json=body).json()["choices"][0]["message"]
    assert "17" in answer["content"]


def test_smolvlm_reads_a_word_and_does_not_encode_the_picture_again(preheat):
    image = {"url": f"data:image/png;base64,{picture('HELLO', size=(512, 128))}"}
    content = [
        {"type": "image_url", "image_url": image},
        {"type": "text", "text": "What word is written?"},
    ]
    messages = [{"role": "user", "content": content}]
    body = {
        "model": "SmolVLM-256M-Instruct-F16",
        "messages": messages,
        "temperature": 0,
        "max_tokens": 16,
    }
    projector = REAL / "mmproj-SmolVLM-256M-Instruct-F16.gguf"
    ours, theirs = _both(preheat, "/v1/chat/completions", body, "--mmproj", projector)
    said = ours["choices"][0]["message"]
    assert "hello" in said["content"].lower()
    assert ours["usage"]["prompt_tokens"] == theirs["usage"]["prompt_tokens"]
    messages += [said, {"role": "user", "content": "What colour is it?"}]
    again = preheat.post("/v1/chat/completions", json=body).json()
    waits = [one["timings"]["ttft_seconds"] for one in (ours, again)]
    print(f"\n{said['content']!r}; first tokens after {waits[0]:.2f} and {waits[1]:.2f} s")
    assert (
        again["usage"]["prompt_tokens_details"]["cached_tokens"]
        >= ours["usage"]["prompt_tokens"] - 1
    )
