"""What a load leaves for later: repacking the weights, and the pages of the KV cache."""

import sys
from dataclasses import replace

import psutil
import pytest
from msgspec.structs import replace as replace_fields

from launcher.chat.requests import Generate, Sampling
from launcher.models.tuning import Tuning
from launcher.telemetry.evidence import evidence_of
from launcher.waits.account import causes_of
from tests.support import shapes
from tests.support.prompts import tokens, unload
from tests.support.status import last_status
from tests.support.talk import GREEDY, ask, generate

pytestmark = pytest.mark.engine
KINDS = {
    "dense": replace(shapes.DENSE, quantization="Q4_0"),
    "mixture": replace(shapes.MIXTURE, layers=2, quantization="Q4_K"),
}


def logprobs(app, model, prompt, sampling=GREEDY):
    """Returns those of the likeliest tokens after the prompt, and the outcome."""
    pieces = []
    work = Generate(prompt=prompt, max_tokens=1, sampling=sampling, logprobs=5)
    outcome = app.residents.submit(model, work, "test", pieces.append).wait(60)
    return [logprob for _, logprob in pieces[0].logprob.likeliest], outcome


@pytest.fixture(params=KINDS)
def model(request, app, add_model):
    model = app.library.resolve(add_model("m", KINDS[request.param], tensors_per_shard=20))
    if not app.forecasts.estimate(model, Tuning()).fit.buffers.repacked_bytes:
        pytest.skip("The engine repacks nothing on this CPU.")
    app.settings.update(resume_conversations=False)
    return model


def test_a_short_prompt_is_answered_from_the_file_and_later_ones_from_repacked_weights(app, model):
    expected = {}
    for repack, seed in ((False, 0), (True, 1)):
        app.selection.tune(model, Tuning(repack=repack))
        expected[repack], _ = logprobs(app, model, tokens(20, seed))
    app.selection.tune(model, Tuning())
    first, outcome = logprobs(app, model, tokens(20, 0))
    assert (first, outcome.finished.prompt.repack_seconds) == (expected[False], 0)
    ask(app, model, tokens(100, 2))  # it finishes what the pause has left
    assert logprobs(app, model, tokens(20, 1))[0] == expected[True]


@pytest.mark.parametrize(("length", "seed"), [(200, None), (20, 7)])
def test_a_long_or_seeded_prompt_waits_for_the_repacking_and_says_so(app, model, length, seed):
    sampling = Sampling(temperature=0, seed=seed)
    app.selection.tune(model, Tuning(repack=True))
    expected, _ = logprobs(app, model, tokens(length), sampling)
    unload(app)
    app.selection.tune(model, Tuning())
    found, outcome = logprobs(app, model, tokens(length), sampling)
    phases, waited = outcome.record.phases, outcome.finished.prompt.repack_seconds
    assert found == expected
    assert phases["prepare"] >= waited
    assert sum(phases.values()) == pytest.approx(outcome.record.ttft)


@pytest.mark.parametrize(("length", "cause"), [(4, "reloaded"), (200, "long-prompt")])
def test_the_load_is_blamed_for_a_slow_prompt_on_unrepacked_weights(app, model, length, cause):
    job = app.residents.submit(model, generate(tokens(length), 1), "test")
    outcome = job.wait(60)
    record = replace_fields(outcome.record, phases={"prepare": 1, "prefill": 60})
    found = evidence_of(job, replace(outcome, record=record), None)
    assert causes_of(found)[0].code == cause


def test_only_a_long_first_prompt_is_forecast_to_wait_for_the_repacking(app, model):
    later, at_once = (app.forecasts.estimate(model, Tuning(repack=one)) for one in (None, True))
    assert later.load.cached_seconds < at_once.load.cached_seconds
    assert later.first_token(20).cold_seconds < at_once.first_token(20).cold_seconds
    assert later.first_token(500).cold_seconds == pytest.approx(
        at_once.first_token(500).cold_seconds
    )


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has blank pages")
def test_a_large_context_takes_ram_only_as_it_fills(app, add_model):
    model = app.library.resolve(add_model("m", replace(shapes.DENSE, kv_heads=4, layers=12)))
    app.selection.tune(model, Tuning(context=32768))
    cache = ask(app, model).resident.buffers.ram.kv
    assert psutil.Process(last_status(app).pid).memory_info().rss < cache / 2
