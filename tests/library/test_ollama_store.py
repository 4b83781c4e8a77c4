import os
import sqlite3
import sys
from contextlib import closing
from dataclasses import replace

import msgspec
import pytest

from launcher.chat.requests import CheckedSampling, Generate, Sampling
from launcher.common.errors import PreheatError
from launcher.models.facts import CHATML
from launcher.models.synthetic import write_model
from launcher.models.tuning import Tuning
from tests.support import go_templates as go
from tests.support import shapes
from tests.support.adapters import write_adapter
from tests.support.others import OllamaStore
from tests.support.prompts import say
from tests.support.scripted import write_scripted
from tests.support.vision import write_projector

V2 = "manifests-v2/ollama.com/library"


@pytest.fixture
def store(home):
    return OllamaStore(home / ".ollama/models")


@pytest.fixture
def blob(tmp_path):
    return write_model(tmp_path / "m.gguf", shapes.TINY)


def listed(app):
    return {model.name: model for model in app.library.rescan().models}


def test_every_tag_of_both_layouts_is_listed(app, store, blob, tmp_path):
    for tag in ("a:latest", "a:135m", "b:latest"):
        store.put(tag, model=blob)
    store.put("b:latest", under=V2, model=blob, system="newer")
    store.put("r:Q8_0", under="manifests-v2/hf.co/owner", model=blob)
    store.put("mine:v1", under="manifests-v2/ollama.com/me", model=blob)
    theirs = store.manifest(model=write_model(tmp_path / "theirs.gguf", shapes.DENSE))
    children = (("ggml", theirs), ("llamacpp", store.manifest(model=blob)))
    manifests = [{"runner": runner, "digest": store.blob(child)} for runner, child in children]
    store.put(
        "both:1b", {"manifests": [{"runner": "mlx", "digest": "sha256:0"}, *manifests]}, under=V2
    )
    store.put("apple:1b", under=V2, tensor=b"x")
    models = listed(app)
    assert list(models) == [
        "a:135m",
        "a:latest",
        "b:latest",
        "both:1b",
        "hf.co/owner/r:Q8_0",
        "me/mine:v1",
    ]
    assert len({model.path for model in models.values()}) == 1
    assert (app.library.named("b").preset.system, app.library.named("a").tag) == (
        "newer",
        "a:latest",
    )
    assert "apple:1b is not in the GGUF format" in app.library.listing.notices[0]
    assert [drive.size for drive in app.model_files.by_drive()] == [blob.stat().st_size]


def test_the_folder_that_the_desktop_app_names_is_found(app, home, blob):
    OllamaStore(home / "elsewhere").put("a:1b", under=V2, model=blob)
    (own := home / ("Local/Ollama" if sys.platform == "win32" else ".ollama")).mkdir(parents=True)
    with closing(sqlite3.connect(own / "db.sqlite")) as database, database:
        database.execute("CREATE TABLE settings (id, models)")
        database.execute("INSERT INTO settings VALUES (1, ?)", [str(home / "elsewhere")])
    assert list(listed(app)) == ["a:1b"]


def test_what_cannot_be_honoured_is_refused_with_its_cause(app, store, blob, tmp_path):
    bare = write_model(tmp_path / "bare.gguf", replace(shapes.TINY, template=None))
    wider = write_model(tmp_path / "wider.gguf", shapes.DENSE)
    cut = write_adapter(tmp_path / "cut.gguf", blob).read_bytes()[:-100]
    cases = {
        "Its adapter cannot be applied": {"adapter": b"algg"},
        "not a LoRA adapter": {"adapter": wider},
        "cut short": {"adapter": cut},
        "made for another base model": {"adapter": write_adapter(tmp_path / "a.gguf", wider)},
        "“upper” is not supported": {"template": "{{ upper .Prompt }}"},
        "built-in “novel” code": {"model": bare, "config": {"renderer": "novel"}},
        "Its parameter top_k cannot be read": {"params": {"top_k": "x"}},
        "Its list of parameters cannot be read": {"params": "{"},
        "Its system prompt cannot be read": {"system": b"\xff"},
        "Its list of messages cannot be read": {"messages": [1]},
        "Its template cannot be read": {"template": b"\xff"},
    }
    for number, layers in enumerate(cases.values()):
        store.put(f"m:{number:02}", **{"model": blob} | layers)
    for name, cause in zip(listed(app), cases, strict=True):
        with pytest.raises(PreheatError, match=cause):
            app.library.resolve(name)


def test_a_model_whose_adapter_is_gone_is_refused_until_it_is_back(app, store, blob, tmp_path):
    store.put("a:1", model=blob, adapter=(adapter := write_adapter(tmp_path / "a.gguf", blob)))
    os.remove(listed(app)["a:1"].adapters[0].path)
    assert "Its adapter cannot be applied. The file is gone." in listed(app)["a:1"].problem
    store.blob(adapter)
    assert listed(app)["a:1"].problem is None


def test_what_leaves_the_answers_as_they_are_is_only_noted(app, store, blob, tmp_path):
    projector = write_projector(tmp_path / "p.gguf", shapes.TINY.width)
    store.put("a:1", model=blob, projector=b"nothing")
    store.put("b:1", model=blob, draft=b"", params={"num_keep": 4, "tfs_z": 1})
    store.put("whole:1", model=blob, projector=projector, license="\n MIT License\n\nText")
    blind, noted, whole = listed(app).values()
    assert "images are refused" in blind.preset.caveats[0].text
    assert noted.preset.caveats[0].text.endswith("its “draft” layer, tfs_z.")
    assert (whole.preset.caveats, whole.license, bool(whole.projector)) == ((), "MIT License", True)


TOOL_TURNS = "{{ tools }}{{ m.tool_calls }}<tool_response>"


@pytest.mark.parametrize(
    ("jinja", "layers", "expected"),
    [
        (CHATML, {"template": go.INSTRUCTING}, go.INSTRUCTING),
        (CHATML, {"prompt": go.LEGACY}, go.LEGACY),
        (CHATML, {}, None),
        (None, {"template": go.LEGACY}, go.LEGACY),
        (None, {}, "{{ .Prompt }}"),
        (TOOL_TURNS, {"template": go.INSTRUCTING}, None),
        (TOOL_TURNS, {"template": go.AGENT}, go.AGENT),
        (TOOL_TURNS, {"template": go.INSTRUCTING, "config": {"parser": "any"}}, go.INSTRUCTING),
        (CHATML, {"template": "{{ .Prompt }}", "config": {"renderer": "any"}}, None),
    ],
    ids=[
        *("Go goes first", "the layer's old name", "only the file's", "only Go", "neither"),
        *("the file's handles more", "Go handles more", "a parser", "a renderer"),
    ],
)
def test_the_template_is_chosen_in_ollamas_order(app, store, tmp_path, jinja, layers, expected):
    blob = write_model(tmp_path / "m.gguf", replace(shapes.TINY, template=jinja))
    store.put("a:1", model=blob, **layers)
    assert listed(app)["a:1"].preset.go_template == expected


def test_the_examples_of_a_chat_come_before_the_clients_system_prompt(app, store, blob):
    store.put("a:1", model=blob, template=go.LEGACY, system="Own", messages=[say("user", "Shown")])
    work = Generate(messages=[say("system", "Client's"), say("user", "Asked")])
    messages = app.selection.with_defaults(listed(app)["a:1"], work).messages
    assert [message["content"] for message in messages] == ["Shown", "Client's", "Asked"]


def test_the_parameters_cover_every_sampler_and_are_brought_within_range(app, store, blob):
    lists = {"samplers": ("dry", "xtc"), "dry_sequence_breakers": ("\n",)}
    numbers = set(Sampling.__struct_fields__) - {*lists, "logit_bias", "ignore_eos"}
    numbers -= {"frequency_penalty", "presence_penalty"}  # Ollama takes more than OpenAI's range
    for tag, extreme in (("a:high", 1e30), ("a:low", -1e30)):
        store.put(tag, model=blob, params=dict.fromkeys(numbers, extreme) | lists)
    for model in listed(app).values():
        sampling = msgspec.to_builtins(app.selection.sampling_of(model))
        assert msgspec.to_builtins(msgspec.convert(sampling, CheckedSampling)) == sampling
        assert sampling.keys() == numbers | lists.keys()


def test_the_parameters_go_before_the_sampling_that_the_file_recommends(app, store, tmp_path):
    recommended = {"mirostat": 2, "mirostat_tau": 4.0, "xtc_probability": 0.5, "top_p": 7.0}
    recommended["sequence"] = "top-k;novel;temp"
    keys = {f"general.sampling.{key}": value for key, value in recommended.items()}
    blob = write_scripted(tmp_path / "m.gguf", "Hi.", keys=keys)
    store.put("a:1", model=blob, params={"mirostat": 1})
    assert app.selection.sampling_of(listed(app)["a:1"]) == Sampling(
        mirostat=1, mirostat_tau=4, xtc_probability=0.5, samplers=("top_k", "temperature")
    )


@pytest.mark.parametrize(
    "changes",
    [
        {"architecture": "gptoss"},
        {"architecture": "qwen25vl"},
        {"architecture": "gemma3", "tensors": {"v.patch_embd.weight": (32, 32)}},
        {"architecture": "gemma3", "keys": {"rope.local.freq_base": 1e4}},
        {"architecture": "gemma3n", "tensors": {"per_layer_token_embd.weight": (32, 500)}},
        {"architecture": "qwen35", "tensors": {"mtp.fc.weight": (32, 32)}},
        {"architecture": "qwen3vl"},
    ],
    ids=lambda changes: changes["architecture"],
)
def test_a_file_in_ollamas_own_layout_leads_to_a_search(app, store, tmp_path, changes):
    blob = write_model(tmp_path / "m.gguf", replace(shapes.TINY, **changes))
    store.put("gemma3:4b-it-qat", model=blob)
    with pytest.raises(PreheatError, match="Search Get models for “gemma-3 4b”") as refusal:
        app.library.resolve("gemma3:4b-it-qat")
    assert refusal.value.code == "ollama-only"


def test_settings_follow_a_tag_to_its_next_version_and_stay_apart_from_its_twin(
    app, store, blob, tmp_path
):
    store.put("a:1", model=blob), store.put("b:1", model=blob)
    model = listed(app)["b:1"]
    app.selection.tune(model, Tuning(context=512))
    app.selection.choose(model)
    app.residents.keep(model)
    assert (app.selection.chosen.name, app.selection.default_model.name) == ("b:1", "b:1")
    store.put("b:1", model=write_model(tmp_path / "new.gguf", shapes.DENSE))
    models = listed(app)
    assert [app.selection.tuning_of(one).context for one in models.values()] == [512, 512]
    assert app.selection.chosen == app.selection.default_model == models["b:1"] != model
