import json
import os
import shutil
import sys
import threading
from dataclasses import replace
from pathlib import Path

import gguf
import numpy as np
import pytest

from launcher.app import Preheat
from launcher.library.scanning.candidate import candidate_at
from launcher.library.scanning.describe import Describer
from launcher.library.scanning.scan import Scanner
from launcher.library.scanning.stores import Root, known_stores
from launcher.models import reading
from launcher.models.synthetic import write_model
from tests.support import shapes
from tests.support.scanning import scan_with

needs_links = pytest.mark.skipif(
    sys.platform == "win32", reason="links need a privilege on Windows"
)


@pytest.fixture
def folder(home):
    (home / "Модели").mkdir()
    return home / "Модели"


def scan(*folders):
    return scan_with(Scanner(Describer()), map(Root, folders))


def by_name(listing):
    return {model.name: model for model in listing.models}


def test_a_model_is_described_whatever_the_case_of_its_extension(folder):
    path = write_model(folder / "deep" / "模型.GGUF", shapes.MIXTURE)
    (model,) = scan(folder).models
    assert (model.name, model.size_bytes, model.problem) == ("模型", path.stat().st_size, None)
    assert (model.facts.architecture, model.facts.quantization) == ("qwen3moe", "Q8_0")
    assert model.facts.parameters == sum(map(np.prod, shapes.MIXTURE.tensor_shapes().values()))
    assert model.facts.active_expert_share == 2 / 16


@pytest.mark.parametrize("mistake", ["another model's", "swapped"])
def test_shards_that_do_not_belong_together_are_refused(tmp_path, mistake):
    write_model(tmp_path / "own/set.gguf", shapes.DENSE, tensors_per_shard=20)
    write_model(tmp_path / "other/set.gguf", replace(shapes.DENSE, layers=5), tensors_per_shard=20)
    own, other = (sorted((tmp_path / name).iterdir()) for name in ("own", "other"))
    if mistake == "swapped":
        other[2].write_bytes(own[1].read_bytes())
        own[2].replace(own[1])
    other[2].replace(own[2])
    assert "do not belong together" in Describer().describe(candidate_at(str(own[0]))).problem


def test_a_shard_set_is_one_row_with_the_sum_of_its_parts(folder):
    whole = write_model(folder / "whole.gguf", shapes.DENSE)
    write_model(folder / "set.gguf", shapes.DENSE, tensors_per_shard=20)
    models = by_name(scan(folder))
    assert list(models) == ["set", "whole"]
    assert models["set"].size_bytes == sum(f.stat().st_size for f in folder.iterdir() if f != whole)
    assert models["set"].facts.weights == models["whole"].facts.weights


@pytest.mark.parametrize("lost", ["set-00001-of-00003.gguf", "set-00002-of-00003.gguf"])
def test_a_missing_shard_is_named(folder, lost):
    write_model(folder / "set.gguf", shapes.DENSE, tensors_per_shard=20)
    (folder / lost).unlink()
    (model,) = scan(folder).models
    assert lost in model.problem


def test_each_broken_file_gets_a_row_with_its_cause(folder):
    good = write_model(folder / "good.gguf", shapes.TINY).read_bytes()
    cases = {
        "empty.gguf": (b"", "empty"),
        "page.gguf": (b"<!doctype html>", "not a GGUF file"),
        "pointer.gguf": (b"version https://git-lfs", "LFS pointer"),
        "ggml.gguf": (b"tjgg" + bytes(60), "old GGML format"),
        "first.gguf": (b"GGUF\1\0\0\0" + bytes(60), "old format"),
        "future.gguf": (b"GGUF\x09\0\0\0" + bytes(60), "version 9"),
        "short.gguf": (good[:-5000], "cut short"),
        "header.gguf": (good[:500], "cut off"),
        "raw.gguf.part1of2": (good[:50_000], "in pieces"),
        "raw.gguf.part2of2": (good[50_000:], "in pieces"),
    }
    for name, (content, _) in cases.items():
        (folder / name).write_bytes(content)
    models = by_name(scan(folder))
    assert models.pop("good").problem is None
    assert len(models) == len(cases) - 1
    for name, (_, cause) in cases.items():
        assert cause in models[name.partition(".")[0]].problem


def test_an_unreadable_file_is_a_row_and_is_tried_again(folder, monkeypatch):
    write_model(folder / "m.gguf", shapes.TINY)
    scanner = Scanner(Describer())

    def refuse(*_):
        raise PermissionError(13, "Permission denied")

    with monkeypatch.context() as patch:  # root may read anything, so modes would not do
        patch.setattr(reading, "open", refuse, raising=False)
        assert "permission denied" in scan_with(scanner, [Root(folder)]).models[0].problem
    assert scan_with(scanner, [Root(folder)]).models[0].problem is None


@needs_links
def test_links_pipes_and_loops(folder):
    path = write_model(folder / "a.gguf", shapes.TINY)
    (folder / "b.gguf").symlink_to(path)
    os.link(path, folder / "c.gguf")
    (folder / "again").symlink_to(folder)
    (folder / "loop.gguf").symlink_to(folder / "loop.gguf")
    (folder / "gone.gguf").symlink_to(folder / "nothing")
    os.mkfifo(folder / "pipe.gguf")
    shutil.copy(path, os.fsencode(folder) + b"/bad\xff.gguf")
    listing = scan(folder, folder / "unplugged")
    problems = {name: model.problem for name, model in by_name(listing).items()}
    assert problems.pop("a") is None
    causes = {
        "loop": "link loop",
        "gone": "is gone",
        "pipe": "not a regular file",
        "bad\ufffd": "not valid Unicode",
    }
    assert {name: causes[name] in problem for name, problem in problems.items()} == dict.fromkeys(
        causes, True
    )
    assert ["link loop" in listing.notices[0], "unplugged is not there" in listing.notices[1]] == [
        True,
        True,
    ]


def test_projectors_adapters_and_vocabularies_are_not_offered(folder):
    for name, architecture, kind in (
        ("mmproj", "clip", None),
        ("lora", "llama", "adapter"),
        ("vocab", "llama", None),
    ):
        writer = gguf.GGUFWriter(folder / f"{name}.gguf", architecture)
        if kind:
            writer.add_type(kind)
        if name != "vocab":
            writer.add_tensor("t", np.zeros(32, np.float32))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
    write_model(folder / "embed.gguf", shapes.EMBEDDING)
    assert [(model.name, model.facts.kind) for model in scan(folder).models] == [
        ("embed", "embedding")
    ]


def test_other_programs_stores_are_found_unasked(home):
    roaming, local = (
        (home / "Roaming", home / "Local")
        if sys.platform == "win32"
        else (home / ".local/share",) * 2
    )
    (home / "lms").mkdir()
    (home / ".lmstudio-home-pointer").write_text(f"{home / 'lms'}\n", "utf-8")
    (home / "lms/settings.json").write_text(
        json.dumps({"downloadsFolder": str(home / "elsewhere")})
    )
    places = {
        ("a", "LM Studio"): home / "elsewhere/owner/repo/a.gguf",
        ("b", "Hugging Face"): home / ".cache/huggingface/hub/models--o--r/snapshots/1/b.gguf",
        ("c", "llama.cpp"): (local if sys.platform == "win32" else home / ".cache")
        / "llama.cpp/c.gguf",
        ("d", "Jan"): roaming / "Jan/data/llamacpp/models/d/model.gguf",
        ("e", "GPT4All"): local / "nomic.ai/GPT4All/e.gguf",
        ("f:1b", "Ollama"): home / ".ollama/models/blobs/sha256-abc",
    }
    for path in places.values():
        write_model(path, shapes.TINY)
    manifest = home / ".ollama/models/manifests/registry.ollama.ai/library/f/1b"
    manifest.parent.mkdir(parents=True)
    manifest.write_text(
        json.dumps(
            {
                "layers": [
                    {"mediaType": "application/vnd.ollama.image.model", "digest": "sha256:abc"}
                ]
            }
        )
    )
    manifest.with_name("broken").write_text("{")
    listing = scan_with(
        Scanner(Describer()), [root for root in known_stores() if root.path.is_relative_to(home)]
    )
    assert {(model.name, model.source): Path(model.path) for model in listing.models} == places
    assert "ollama pull f:broken" in listing.notices[0]


def test_models_with_one_name_can_be_told_apart(folder):
    for place in ("x/q", "y/q", "z"):
        write_model(folder / place / "m.gguf", shapes.TINY)
    assert list(by_name(scan(folder))) == ["m (q)", "m (q) 2", "m (z)"]


def test_a_drive_that_hangs_costs_only_its_own_models(folder, monkeypatch):
    for name in ("dead", "live"):
        write_model(folder / name / f"{name}.gguf", shapes.TINY)
    released, scandir, calls = threading.Event(), os.scandir, []

    def hang(path):
        if path.endswith("dead"):
            calls.append(path)
            released.wait()
        return scandir(path)

    monkeypatch.setattr(os, "scandir", hang)
    scanner = Scanner(Describer(), stall_seconds=1)
    listings = [
        scan_with(scanner, [Root(folder / "dead"), Root(folder / "live")]) for _ in range(2)
    ]
    released.set()
    for listing in listings:
        assert list(by_name(listing)) == ["live"]
        assert "not responding" in listing.notices[0]
    assert len(calls) == 1


def test_a_restart_lists_at_once_and_reads_only_changed_headers(add_model):
    for name in "abc":
        add_model(name)
    with Preheat() as first:
        first.library.rescan()
    add_model("b", shapes.DENSE)
    with Preheat() as second:
        assert list(by_name(second.library.listing)) == ["a", "b", "c"]
        second.library.rescan()
        assert second.library.describer.headers_read == 1
