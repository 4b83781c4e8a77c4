"""A mixture of experts with too little RAM, as far as the plan can tell."""

import csv
import random
import sys
from collections import Counter
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from itertools import pairwise

import psutil
import pytest

from launcher.common.units import GIB, MIB
from launcher.hardware.types import Ram
from launcher.models.layout import EngineOptions
from launcher.models.tuning import Tuning
from launcher.waits.reasons import Reason, Why
from launcher.worker.experts import stream
from launcher.worker.experts.table import ExpertTable, spans_to_load
from launcher.worker.experts.usage import ExpertUsage
from tests.support import shapes
from tests.support.talk import ask
from tests.support.waiting import wait_for

pytestmark = pytest.mark.engine
SHAPE = shapes.mixture(replace(shapes.DENSE, layers=12, quantization="F16"), 512, 32, 2)
PROMPT = [3 + at * 7 % 2000 for at in range(900)]


def short_of_ram(app, monkeypatch):
    monkeypatch.setattr(app.hardware, "ram", lambda: Ram(8 * GIB, 200 * MIB))


def test_it_answers_the_same_and_says_what_it_waited_for(app, add_model, monkeypatch, tmp_path):
    model = app.library.resolve(add_model("m", SHAPE, tensors_per_shard=50))
    app.settings.update(resume_conversations=False)
    tuning = Tuning(context=2048, repack=False)
    usual = ask(app, model, PROMPT, exactly=tuning)
    app.residents.unload(None, Reason(Why.USER_UNLOADED))
    app.residents.await_unloads()
    short_of_ram(app, monkeypatch)
    app.hardware.evict(model.files)
    streamed = ask(app, model, PROMPT, exactly=tuning)
    options = streamed.resident.plan.command.options
    assert (options.streams_experts, options.batch_tokens > len(PROMPT)) == (True, True)
    assert streamed.finished.tokens == usual.finished.tokens
    record = streamed.record
    assert record.phases["prefill_disk"] > 0
    assert sum(record.phases.values()) == pytest.approx(record.ttft, rel=0.02)
    if sys.platform == "linux":  # what it has let go is the system's to take at any time
        maps = psutil.Process(streamed.resident.pid).memory_maps
        wait_for(lambda: 0 < sum(part.rss for part in maps() if ".gguf" in part.path) < 200 * MIB)
    app.telemetry.flush()
    app.telemetry.export_csv(tmp_path / "h.csv")
    *_, row = csv.DictReader((tmp_path / "h.csv").read_text("utf-8-sig").splitlines())
    assert 0 < float(row["prefill_disk_seconds"]) < float(row["prefill_seconds"])
    app.residents.unload(None, Reason(Why.USER_UNLOADED))
    app.residents.await_unloads()
    assert len(ExpertUsage(streamed.resident.plan.command.expert_usage).scores) > SHAPE.layers * 2


@pytest.mark.skipif(sys.platform != "linux", reason="Windows' loader prefetches by itself")
def test_a_load_reads_no_more_than_fits(app, add_model, monkeypatch):
    model = app.library.resolve(add_model("m", SHAPE))
    short_of_ram(app, monkeypatch)
    if not app.hardware.evict(model.files):
        pytest.skip("This drive's cache cannot be emptied")
    resident = app.residents.submit(model, None, "test").wait().resident
    assert resident.plan.command.uncached_bytes < model.size_bytes / 10
    assert app.hardware.cached(model.files).size < 200 * MIB < model.size_bytes


@contextmanager
def running(experts, path):
    experts.start([path])
    try:
        yield
    finally:
        experts.close()


class Rig:
    """The stream on a real file, with the engine's part played here."""

    def __init__(self, path, usage, monkeypatch):
        self.options = EngineOptions((path,), 256, streams_experts=True)
        self.table, self.reads = ExpertTable(self.options), []
        real = stream.read_spans
        monkeypatch.setattr(
            stream, "read_spans", lambda spans: self.reads.extend(spans) or real(spans)
        )
        self.everything = sum(self.table.sizes.values()) * self.table.count
        self.stream = stream.ExpertStream(self.table, usage, lambda: self.everything * 2 // 3)

    def batch(self, tokens, experts):
        """Gives the bytes that it read."""
        self.reads.clear()
        with self.stream.batch(tokens, None):
            for layer in self.table.sizes:
                last = layer == self.table.last_layer
                self.stream.routed(layer, Counter(experts[:2] if last else experts))
        return sum(span.size for span in self.reads)


def test_prompts_read_in_order_and_once_and_the_used_experts_stay(add_model, tmp_path, monkeypatch):
    path, notes = add_model("m", SHAPE, hollow=True), str(tmp_path / "usage")
    rig = Rig(path, ExpertUsage(notes), monkeypatch)
    dense = sum(span.size for span in spans_to_load(rig.options))
    assert dense + rig.everything == pytest.approx(
        spans_to_load(EngineOptions((path,), 256))[0].size
    )
    with running(rig.stream, path):
        wait_for(lambda: not (rig.stream._sweep or rig.stream._coming))
        all_experts = list(range(32))
        for _ in range(3):  # left to the system, each pass would read everything
            assert rig.batch(512, all_experts) < rig.everything * 0.6
            sweep = [span for span in rig.reads if span.size > 2 * 256 * 1024]
            layers = [span.start // (rig.everything // SHAPE.layers) for span in sweep]
            assert len(set(rig.reads)) == len(rig.reads)
            assert all(later >= earlier - 1 for earlier, later in pairwise(layers))
        for _ in range(40):
            rig.batch(1, [30, 31])
        rig.batch(512, all_experts)
        assert rig.batch(1, [30, 31]) == 0

    again = Rig(path, ExpertUsage(notes), monkeypatch)
    with running(again.stream, path):
        wait_for(lambda: not (again.stream._sweep or again.stream._coming))
        assert again.batch(1, [30, 31]) == 0


def test_layers_in_any_order_are_served(add_model, monkeypatch):
    """The engine may split a batch, and reads an image without one."""
    path, chance = add_model("m", SHAPE, hollow=True), random.Random(0)
    rig = Rig(path, ExpertUsage(None), monkeypatch)
    with running(rig.stream, path):
        for tokens in (None, 512, 1, 512, None, 512):
            with rig.stream.batch(tokens, None) if tokens else nullcontext():
                for layer in chance.choices(range(SHAPE.layers), k=30):
                    experts = chance.sample(range(32), 5)
                    rig.stream.routed(layer, Counter(experts))
                    assert rig.stream._has({(layer, expert) for expert in experts})
