import hashlib
import json

import pytest

from launcher.library.scanning.describe import Describer
from launcher.library.scanning.scan import Scanner
from launcher.library.scanning.stores import Root
from launcher.models.projectors import Neighbourhood
from launcher.models.reading import read_file
from launcher.models.synthetic import write_model
from tests.support import shapes
from tests.support.scanning import scan_with
from tests.support.scripted import write_scripted
from tests.support.vision import write_projector


def _pairs(folder):
    models = scan_with(Scanner(Describer()), [Root(folder)]).models
    return {m.name: m.projector and m.projector.path.removeprefix(str(folder))[1:] for m in models}


@pytest.mark.parametrize(
    ("models", "projectors"),
    [
        ({"a-Q4_K_M": "mmproj-F16", "a-UD-Q8_0": "mmproj-F16"}, ["mmproj-F32", "mmproj-BF16"]),
        ({"see-7b-Q4_0": "mmproj-see-7b-f16", "deaf-7b-Q4_0": None}, []),
        ({"see-Q4_0": "see.mmproj-Q8_0", "see-more-Q4_0": "mmproj-see-more-f16"}, []),
        ({"one-Q4_0": None, "other-Q4_0": None}, ["mmproj-model-f16"]),
        ({"Q4_0/a-Q4_0": "mmproj-F16"}, []),
        ({"Q4_0/a-Q4_0": None, "Q4_0/b-Q4_0": None}, ["mmproj-F16"]),
        ({"see-7b": "mmproj-see-7b", "see-7b-coder": None}, []),
        ({"oversee-17b": None}, ["mmproj-see", "mmproj-7b"]),
    ],
    ids=[
        "generic",
        "named",
        "longest name",
        "ambiguous",
        "in the folder above",
        "ambiguous above",
        "a relative's",
        "part of a word",
    ],
)
def test_a_projector_is_paired_by_its_name(tmp_path, models, projectors):
    for name in models:
        write_model(tmp_path / f"{name}.gguf", shapes.TINY)
    for name in {*projectors, *filter(None, models.values())}:
        write_projector(tmp_path / f"{name}.gguf", shapes.TINY.width)
    assert _pairs(tmp_path) == {
        name.split("/")[-1]: own and f"{own}.gguf" for name, own in models.items()
    }


def test_a_projector_of_another_width_or_a_cut_one_is_not_paired(tmp_path):
    write_model(tmp_path / "a.gguf", shapes.TINY)
    write_projector(tmp_path / "mmproj-a-F16.gguf", shapes.TINY.width + 8)
    cut = write_projector(tmp_path / "mmproj-a-F32.gguf", shapes.TINY.width)
    cut.write_bytes(cut.read_bytes()[:-100])
    assert _pairs(tmp_path)["a"] is None


@pytest.mark.parametrize(
    ("title", "is_paired"), [("See 7B", True), ("see-7b-instruct", True), ("Other 7B", False)]
)
def test_a_projector_that_names_no_model_must_not_have_another_ones_title(
    tmp_path, title, is_paired
):
    model = write_scripted(tmp_path / "a.gguf", "Hi.", keys={"general.name": "See 7B Instruct"})
    write_projector(tmp_path / "mmproj-F16.gguf", read_file(model).facts.widths[0], title=title)
    assert bool(_pairs(tmp_path)["a"]) == is_paired


def test_ollama_s_manifest_names_the_projector(tmp_path):
    files = {
        "model": write_model(tmp_path / "blobs/model", shapes.TINY),
        "projector": write_projector(tmp_path / "blobs/projector", shapes.TINY.width),
    }
    layers = []
    for kind, path in files.items():
        digest = hashlib.sha256(path.read_bytes()).hexdigest()
        files[kind] = path.rename(path.with_name(f"sha256-{digest}"))
        layers.append(
            {"mediaType": f"application/vnd.ollama.image.{kind}", "digest": f"sha256:{digest}"}
        )
    manifest = tmp_path / "manifests/registry.ollama.ai/library/see/latest"
    manifest.parent.mkdir(parents=True)
    manifest.write_text(json.dumps({"layers": layers}))
    assert _pairs(tmp_path) == {"see:latest": str(files["projector"].relative_to(tmp_path))}


@pytest.mark.parametrize("name", ["Vision", "Llama-Vision"])
def test_a_model_may_be_called_vision(name):
    around = Neighbourhood.by_names([f"{name}.gguf", "Llama.gguf", f"mmproj-{name}.gguf"])
    candidates = (around.candidates(f"{model}.gguf") for model in (name, "Llama"))
    assert [any(one.match != "unknown" for one in found) for found in candidates] == [True, False]
