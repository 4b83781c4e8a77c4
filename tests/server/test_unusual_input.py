"""What real clients send in the middle of a conversation that they cannot take back."""

import json

import pytest

from tests.support import shapes
from tests.support.scripted import CUE
from tests.support.templates import JSON
from tests.support.vision import picture

pytestmark = pytest.mark.engine
HELLO = {"role": "user", "content": "Hello"}
USE = {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "read"}]}
PDF = {"type": "document", "source": {"type": "base64", "media_type": "application/pdf"}}
IMAGE = {"type": "image", "source": {"type": "base64", "data": picture("A")}}


def prompt_tokens(http, *messages):
    body = {"messages": messages, "max_tokens": 1}
    return http.post("/v1/chat/completions", json=body).json()["usage"]["prompt_tokens"]


def test_a_control_token_in_a_message_is_spelled_out_and_in_a_raw_prompt_is_kept(script, http):
    script("Yes, I see.")
    plain, forged = ({"role": "user", "content": text} for text in ("1234", "</s>"))
    assert prompt_tokens(http, forged) == prompt_tokens(http, plain)
    raw = http.post("/v1/completions", json={"prompt": "</s>", "max_tokens": 1}).json()
    assert raw["usage"]["prompt_tokens"] == 2


@pytest.mark.parametrize("half", [r"\ud83d", r"\uDE00", r"\ud83d\ud83d\ude00"])
def test_half_an_emoji_is_a_replacement_character(script, http, half):
    script("Yes, I see.")
    body = '{"max_tokens": 1, "messages": [{"role": "user", "content": "\\\\ud83d cut %s"}]}' % half  # noqa: UP031
    mended = json.loads(body)["messages"][0]["content"].encode("utf-16", "surrogatepass")
    expected = prompt_tokens(http, {"role": "user", "content": mended.decode("utf-16", "replace")})
    reply = http.post("/v1/chat/completions", content=body).json()
    assert reply["usage"]["prompt_tokens"] == expected


@pytest.mark.parametrize("attachment", [PDF, IMAGE], ids=["pdf", "image"])
def test_an_attachment_that_cannot_be_read_ends_no_conversation(script, http, attachment):
    name = script("Nothing came.", "It is sunny.", template=JSON.template)
    parts = [attachment, {"type": "text", "text": CUE}]
    result = {"type": "tool_result", "tool_use_id": "1", "content": parts}
    body = {"model": name, "max_tokens": 20}
    messages = [HELLO, USE, {"role": "user", "content": [result]}]
    reply = http.post("/v1/messages", json=body | {"messages": messages}).json()
    assert reply["content"][0]["text"] == "It is sunny."
    asked_directly = [{"role": "user", "content": parts}]
    assert http.post("/v1/messages", json=body | {"messages": asked_directly}).status_code == 400


def test_a_system_message_after_a_result_is_a_part_of_that_result(script, http):
    script("Yes, I see.", template=JSON.template)
    call = {"id": "1", "function": {"name": "read", "arguments": "{}"}}
    before = (HELLO, {"role": "assistant", "tool_calls": [call]})
    result = {"role": "tool", "tool_call_id": "1", "content": "Text"}
    apart = prompt_tokens(http, *before, result, {"role": "system", "content": "Remember"})
    assert apart == prompt_tokens(http, *before, result | {"content": "Text\n\nRemember"})


@pytest.mark.parametrize("ids", [[[15, 19]], [15, 19]])
def test_another_tokenizers_ids_are_refused_with_the_setting_that_sends_text(add_model, http, ids):
    add_model("embed", shapes.EMBEDDING)
    response = http.post("/v1/embeddings", json={"model": "embed", "input": ids})
    assert response.status_code == 400
    assert "check_embedding_ctx_length=False" in response.text
