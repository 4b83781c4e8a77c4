import base64
import io
import os
from pathlib import Path

import psutil
import pytest
from PIL import Image

from launcher.chat import pictures
from launcher.models.tuning import Tuning
from launcher.waits.reasons import Reason, Why
from tests.support import shapes
from tests.support.status import last_status
from tests.support.vision import QWEN_VL, picture, write_projector
from tests.support.waiting import wait_for

pytestmark = pytest.mark.engine
RED, BLUE = picture("A", "red"), picture("B", "blue")
KINDS = {
    "dense": (shapes.EXACT, "gemma3"),
    "sliding": (shapes.EXACT_KINDS["sliding"], "gemma3"),
    "hybrid": (shapes.EXACT_KINDS["hybrid"], "gemma3"),
    "m-rope": (QWEN_VL, "qwen2vl_merger"),
}


@pytest.fixture
def seeing(app, add_model):
    def add(kind="dense", **options):
        shape, projector = KINDS[kind]
        path = Path(add_model("seeing", shape))
        write_projector(path.with_name("mmproj-seeing-F16.gguf"), shape.width, projector, **options)
        return app.library.resolve("seeing")

    return add


def _user(text, *images):
    urls = (
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{i}"}} for i in images
    )
    return {"role": "user", "content": [*urls, {"type": "text", "text": text}]}


def _ask(http, *messages):
    """The logprobs of the reply, and the usage."""
    body = {"messages": messages, "max_tokens": 6, "temperature": 0, "logprobs": True}
    reply = http.post("/v1/chat/completions", json=body | {"logit_bias": {0: -100, 2: -100}}).json()
    return [entry["logprob"] for entry in reply["choices"][0]["logprobs"]["content"]], reply[
        "usage"
    ]


def _reused(usage):
    return usage["prompt_tokens_details"]["cached_tokens"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_cached_image_is_not_read_again_and_gives_the_same_reply(kind, app, seeing, http):
    seeing(kind)
    first = _user("What is in these two?", RED, BLUE)
    chat = (first, {"role": "assistant", "content": "Colours."}, _user("And here?", RED))
    fresh, whole = _ask(http, *chat)
    app.conversations.clear()
    app.residents.unload(None, Reason(Why.USER_UNLOADED))
    app.residents.await_unloads()
    _, short = _ask(http, first)
    cached, usage = _ask(http, *chat)
    assert _reused(whole) == 0 and _reused(usage) >= short["prompt_tokens"] - 30 > 40
    assert cached == pytest.approx(fresh, abs=2e-3)
    swapped, usage = _ask(http, _user("What is in these two?", BLUE, RED), *chat[1:])
    assert _reused(usage) < 30 and swapped != pytest.approx(fresh, abs=2e-3)


def test_every_protocol_takes_an_inline_image(
    seeing, openai_client, ollama_client, anthropic_client
):
    seeing()
    url, source = (
        f"data:image/png;base64,{RED}",
        {"type": "base64", "media_type": "image/png", "data": RED},
    )
    blocks = [{"type": "image", "source": source}, {"type": "text", "text": "Hi"}]
    parts = [{"type": "input_image", "image_url": url}, {"type": "input_text", "text": "Hi"}]
    one = {"num_predict": 1}
    counts = {
        openai_client.chat.completions.create(
            model="seeing", messages=[_user("Hi", RED)], max_tokens=1
        ).usage.prompt_tokens,
        openai_client.responses.create(
            model="seeing", input=[{"role": "user", "content": parts}], max_output_tokens=1
        ).usage.input_tokens,
        anthropic_client.messages.count_tokens(
            model="seeing", messages=[{"role": "user", "content": blocks}]
        ).input_tokens,
        ollama_client.generate("seeing", "Hi", images=[RED], options=one).prompt_eval_count,
        ollama_client.chat(
            "seeing", [{"role": "user", "content": "Hi", "images": [RED]}], options=one
        ).prompt_eval_count,
    }
    (count,) = counts
    assert count > ollama_client.generate("seeing", "Hi", options=one).prompt_eval_count + 16
    assert "vision" in ollama_client.show("seeing").capabilities


def _encoded(image, kind="PNG"):
    image.save(data := io.BytesIO(), kind)
    return base64.b64encode(data.getvalue()).decode()


def test_what_is_not_an_inline_image_within_limits_is_refused_before_a_load(
    app, seeing, http, tmp_path
):
    seeing()
    (path := tmp_path / "secret.png").write_bytes(base64.b64decode(RED))
    cases = {
        f"{http.base_url}/health": (400, "by address or path"),
        str(path): (400, "by address or path"),
        path.as_uri(): (400, "by address or path"),
        "data:image/png;base64,AAAA": (400, "damaged"),
        _encoded(Image.new("1", (8000, 8000))): (413, "pixels"),
        _encoded(Image.new("1", (5000, 2))): (413, "as long as"),
        base64.b64encode(bytes(pictures.MAX_BYTES + 1)).decode(): (413, "20 MiB"),
    }
    for given, (status, cause) in cases.items():
        content = [{"type": "image_url", "image_url": {"url": given}}]
        reply = http.post(
            "/v1/chat/completions", json={"messages": [{"role": "user", "content": content}]}
        )
        assert (reply.status_code, cause in reply.text) == (status, True), cause
    assert last_status(app).stage == "cold"


def test_odd_but_valid_images_are_read_and_a_cut_one_is_named(seeing, http):
    seeing("m-rope")
    photo = Image.frombytes("RGB", (1800, 1700), os.urandom(1800 * 1700 * 3))
    tiny = [Image.new(mode, (1, 1)) for mode in ("RGBA", "P", "L")]
    assert _ask(
        http, _user("Hi", *map(_encoded, tiny), picture(kind="WEBP"), picture(kind="JPEG"))
    )[0]
    large = {
        "messages": [{"role": "user", "content": "Hi", "images": [_encoded(photo)[: 9 << 20]]}]
    }
    assert "damaged" in http.post("/api/chat", json=large).json()["error"]


def _has_library(app):
    maps = psutil.Process(last_status(app).resident.pid).memory_maps()
    return any("mtmd" in region.path for region in maps)


def test_a_text_request_leaves_the_projector_for_later_but_its_memory_is_set_aside(
    app, seeing, http
):
    model = seeing(inner=16_384)
    planned = app.forecasts.estimate(model, Tuning())
    without = app.forecasts.estimate(model, Tuning(images=False))
    extra = planned.fit.buffers.ram.total - without.fit.buffers.ram.total
    assert (
        extra
        == planned.as_json()["memory"]["projector_bytes"]
        > model.projector.size + 16_384 * 256 * 4 * 0.9
    )
    assert planned.load.cold_seconds > without.load.cold_seconds
    _ask(http, _user("Hi"))
    pid = last_status(app).resident.pid
    assert last_status(app).resident.buffers.ram.total == pytest.approx(
        planned.fit.buffers.ram.total, rel=0.01
    )
    assert not _has_library(app)
    _ask(http, _user("Hi", RED))
    assert (_has_library(app), last_status(app).resident.pid) == (True, pid)
    app.residents.unload(None, Reason(Why.USER_UNLOADED))
    app.residents.submit(model, None, "test").wait(60)
    assert _has_library(app)


def test_the_projector_goes_on_the_card_that_has_the_output_layer(app, seeing, http, rpc):
    app.settings.update(rpc_hosts=rpc(2 << 30))
    model = seeing(inner=16_384)
    on_card = [
        app.forecasts.estimate(model, Tuning(images=on)).fit.buffers.offloaded.total
        for on in (True, False)
    ]
    assert on_card[0] - on_card[1] > model.projector.size
    assert _ask(http, _user("Hi", RED))[0]
    assert last_status(app).resident.buffers.offloaded.total == pytest.approx(on_card[0], rel=0.01)


def test_a_projector_that_arrives_later_or_is_turned_off_or_breaks(app, add_model, seeing, http):
    add_model("seeing", shapes.EXACT)
    _ask(http, _user("Hi"))
    request = {"model": "seeing", "messages": [_user("Hi", RED)], "max_tokens": 1}
    assert "no projector" in http.post("/v1/chat/completions", json=request).text
    path = Path(app.library.resolve("seeing").path).with_name("mmproj-F16.gguf")
    write_projector(path, shapes.EXACT.width)
    assert http.post("/v1/chat/completions", json=request).is_success
    model = app.library.resolve("seeing")
    app.selection.tune(model, Tuning(images=False))
    assert "turned off" in http.post("/v1/chat/completions", json=request).text
    app.selection.tune(model, Tuning())
    path.unlink()
    app.residents.submit(model, None, "test").wait(60)
    wait_for(lambda: last_status(app).resident)
    assert "mmproj-F16.gguf did not load" in http.post("/v1/chat/completions", json=request).text
    assert _ask(http, _user("Hi"))[0]
