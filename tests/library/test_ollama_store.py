import sqlite3
import sys
from contextlib import closing
from dataclasses import replace

import pytest

from launcher.models.synthetic import write_model
from launcher.models.tuning import Tuning
from tests.support import shapes
from tests.support.others import OllamaStore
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
    assert [drive.size for drive in app.shelf.by_drive()] == [blob.stat().st_size]


def test_the_folder_that_the_desktop_app_names_is_found(app, home, blob):
    OllamaStore(home / "elsewhere").put("a:1b", under=V2, model=blob)
    (own := home / ("Local/Ollama" if sys.platform == "win32" else ".ollama")).mkdir(parents=True)
    with closing(sqlite3.connect(own / "db.sqlite")) as database, database:
        database.execute("CREATE TABLE settings (id, models)")
        database.execute("INSERT INTO settings VALUES (1, ?)", [str(home / "elsewhere")])
    assert list(listed(app)) == ["a:1b"]


def test_what_is_not_honoured_is_said(app, store, blob, tmp_path):
    bare = write_model(tmp_path / "bare.gguf", replace(shapes.TINY, template=None))
    projector = write_projector(tmp_path / "p.gguf", shapes.TINY.width)
    cases = {
        "Its only template is in Ollama's Go format": {"model": bare, "template": "{{ .Prompt }}!"},
        "The file's chat template is used": {"template": "{{ .Prompt }}!"},
        "Its adapter is not applied": {"adapter": b"GGUF"},
        "Not applied: mirostat, top_k.": {"params": {"mirostat": 1, "top_k": "x", "top_p": 7}},
        "Its list of parameters cannot be read": {"params": "{"},
        "Its system prompt cannot be read": {"system": b"\xff"},
        "Its projector is missing": {"projector": b"nothing"},
        "Its “future” layer": {"future": b""},
    }
    for number, layers in enumerate(cases.values()):
        store.put(f"m:{number}", **{"model": blob} | layers)
    store.put("whole:1", model=blob, projector=projector, license="\n MIT License\n\nText")
    *models, whole = listed(app).values()
    for model, words in zip(models, cases, strict=True):
        assert [caveat.text[: len(words)] for caveat in model.preset.caveats] == [words]
    assert models[3].preset.options == {"top_p": 1}
    assert (whole.preset.caveats, whole.license, bool(whole.projector)) == ((), "MIT License", True)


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
