"""A model from Ollama's store answers with all of its layers, or is refused."""

import logging
import re
from dataclasses import replace

import gguf
import pytest

from launcher.common.units import MIB
from launcher.models import synthetic
from launcher.models.synthetic import write_model
from launcher.models.tuning import Tuning
from tests.support import go_templates as go
from tests.support import shapes
from tests.support.adapters import write_adapter
from tests.support.clients import ollama_loop
from tests.support.others import OllamaStore
from tests.support.prompts import tokens, unload
from tests.support.scripted import write_scripted
from tests.support.talk import ask, generate
from tests.support.templates import OSLO
from tests.support.waiting import wait_for

pytestmark = pytest.mark.engine
HI = [{"role": "user", "content": "Hi"}]


@pytest.fixture
def store(home):
    return OllamaStore(home / ".ollama/models")


@pytest.fixture
def base(store, tmp_path):
    path = write_model(tmp_path / "base.gguf", shapes.EXACT)
    store.put("base:1", model=path)
    return path


@pytest.fixture
def adapter(store, base, tmp_path):
    path = write_adapter(tmp_path / "adapter.gguf", base)
    store.put("tuned:1", model=base, adapter=path)
    return path


def merged(base, adapter, path):
    """Writes the model that has the adapter's changes in its own weights."""
    path.write_bytes(base.read_bytes())
    parts = {tensor.name: tensor.data for tensor in gguf.GGUFReader(adapter).tensors}
    for tensor in gguf.GGUFReader(path, "r+").tensors:
        if f"{tensor.name}.lora_a" in parts:
            tensor.data[:] += parts[f"{tensor.name}.lora_b"] @ parts[f"{tensor.name}.lora_a"]
    return path


def logprobs(http, model):
    body = {"model": model, "messages": HI, "stream": False, "logprobs": True, "top_logprobs": 5}
    reply = http.post("/api/chat", json=body | {"options": {"num_predict": 1}}).json()
    return [one["logprob"] for one in reply["logprobs"][0]["top_logprobs"]]


def prompt_tokens(http, **body):
    body |= {"stream": False, "options": {"num_predict": 1}}
    path = "/api/chat" if "messages" in body else "/api/generate"
    return http.post(path, json=body).json()["prompt_eval_count"]


def test_each_tag_on_one_file_answers_with_its_own_adapter(http, store, base, adapter, tmp_path):
    store.put("other:1", model=base, adapter=write_adapter(tmp_path / "other.gguf", base, seed=1))
    store.put("merged:1", model=merged(base, adapter, tmp_path / "merged.gguf"))
    plain, tuned, other, whole, plain_again = (
        logprobs(http, f"{name}:1") for name in ("base", "tuned", "other", "merged", "base")
    )
    assert tuned == pytest.approx(whole, abs=0.01)
    assert tuned != pytest.approx(plain, abs=0.05)
    assert tuned != pytest.approx(other, abs=0.05)
    assert plain_again == pytest.approx(plain, abs=0.001)


def test_a_saved_prompt_serves_only_the_adapter_that_read_it(app, adapter):
    def reused(name):
        finished = ask(app, app.library.resolve(name), tokens(1200), 1).finished
        unload(app)
        return finished.reused_tokens > 0

    assert [reused(name) for name in ("base:1", "tuned:1", "tuned:1")] == [False, False, True]


def test_the_adapter_stays_when_the_context_grows(app, store, base, adapter, tmp_path):
    store.put("merged:1", model=merged(base, adapter, tmp_path / "merged.gguf"))
    tuned, whole = (
        ask(app, app.library.resolve(name), tokens(4200), 4).finished.tokens
        for name in ("tuned:1", "merged:1")
    )
    assert tuned == whole


def test_keep_warm_stays_with_its_tag_when_another_adapter_is_asked_for(app, adapter):
    app.residents.keep(app.library.resolve("base:1"))
    ask(app, app.library.resolve("tuned:1"))
    assert [target.model.name for target in app.residents.snapshot.kept] == ["base:1"]


@pytest.mark.parametrize("gpu_layers", [0, 2])
def test_the_plan_has_the_adapter_where_the_engine_puts_it(
    app, store, base, rpc, caplog, tmp_path, gpu_layers
):
    app.settings.update(rpc_hosts=rpc(4096 * MIB) if gpu_layers else ())
    store.put("tuned:1", model=base, adapter=write_adapter(tmp_path / "a.gguf", base, rank=256))
    tuning, tuned = Tuning(gpu_layers=gpu_layers), app.library.resolve("tuned:1")
    with_it, without = (
        app.forecasts.estimate(model, tuning).fit.buffers
        for model in (tuned, app.library.resolve("base:1"))
    )
    with caplog.at_level(logging.INFO):
        pid = (
            app.residents.submit(tuned, generate(tokens=1), "test", exactly=tuning)
            .wait()
            .resident.pid
        )
        unload(app)
        log = wait_for(lambda: next((m for m in caplog.messages if f"Worker {pid} " in m), None))
    for place, part in (("CPU", "ram"), ("RPC", "offloaded")):
        logged = re.findall(rf"{place}\S* LoRA buffer size = +([\d.]+) MiB", log)
        planned = getattr(with_it, part).weights - getattr(without, part).weights
        assert planned / MIB == pytest.approx(sum(map(float, logged)), abs=0.02), place
    assert with_it.whole.weights - without.whole.weights > 3 * MIB


def test_the_go_template_makes_the_prompt_of_its_own_tag_alone(http, store, base):
    store.put("old:1", model=base, template=go.LEGACY, system="Be brief.")
    prompts = {
        "old:1": "[INST] <<SYS>>Be brief.<</SYS>>\n\nHi [/INST] ",
        "base:1": "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n",
    }
    for name, text in prompts.items():
        expected = prompt_tokens(http, model=name, prompt=text, raw=True)
        assert prompt_tokens(http, model=name, messages=HI) == expected
        assert prompt_tokens(http, model=name, prompt="Hi") == expected


def test_a_gap_is_filled_through_the_go_template_and_its_code_stays_text(http, store, base):
    store.put("code:1", model=base, template=go.FILLING)
    plain, with_marker = (
        prompt_tokens(http, model="code:1", prompt="a", suffix=text) for text in ("b", "<|im_end|>")
    )
    assert plain == prompt_tokens(http, model="code:1", prompt="<PRE> a <SUF>b <MID>", raw=True)
    assert with_marker > plain + 4


def test_thoughts_and_calls_are_read_as_the_go_template_writes_them(store, ollama_client, tmp_path):
    call = '<ponder>Look.</ponder><act>{"tool": "weather", "with": {"city":"Oslo","days":2}}</act>'
    blob = write_scripted(tmp_path / "m.gguf", call, "It is fine.")
    store.put("agent:1", model=blob, template=go.AGENT)
    assert {"tools", "thinking"} <= set(ollama_client.show("agent:1").capabilities)
    assert ollama_loop(ollama_client, "agent:1", False) == ("Look.", [OSLO], "It is fine.")


def test_a_refused_tag_is_not_offered_nor_answered_by_its_loaded_base(http, store, base, tmp_path):
    store.put("broken:1", model=base, adapter=b"algg")
    own_layout = write_model(tmp_path / "o.gguf", replace(shapes.TINY, architecture="gptoss"))
    store.put("theirs:1", model=own_layout)
    prompt_tokens(http, model="base:1", prompt="Hi")
    assert [one["name"] for one in http.get("/api/tags").json()["models"]] == ["base:1"]
    assert [one["id"] for one in http.get("/v1/models").json()["data"]] == ["base:1"]
    for name in ("broken:1", "theirs:1"):
        reply = http.post("/api/chat", json={"model": name, "messages": HI})
        assert (reply.status_code, "Get models" in reply.text) == (422, True)


def test_a_file_that_names_no_pre_tokenizer_gets_its_familys(app, add_model, monkeypatch):
    shape, text = replace(shapes.TINY, vocabulary=128_256), "the'tea'S 'sat"

    def tokens_with(name):
        def add(writer, _):
            return name and writer.add_string("tokenizer.ggml.pre", name)

        monkeypatch.setattr(synthetic.gguf.GGUFWriter, "add_tokenizer_pre", add)
        return ask(app, app.library.resolve(add_model(f"m-{name}", shape)), text, 1).finished.tokens

    assert tokens_with(None) == tokens_with("llama-bpe") != tokens_with("smollm")
