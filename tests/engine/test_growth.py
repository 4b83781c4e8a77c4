"""A context that grows."""

from dataclasses import replace

import pytest
from msgspec import structs

from launcher.chat.requests import Generate, Sampling
from launcher.common.errors import ContextError
from launcher.forecast.memory.footprint import sample_contexts
from launcher.models.tuning import Tuning
from tests.support import shapes
from tests.support.prompts import from_scratch, say, tokens, unload
from tests.support.rpc import MARGIN
from tests.support.status import last_status
from tests.support.talk import ask, endless, generate

pytestmark = pytest.mark.engine
NARROW = replace(shapes.EXACT, layers=6, width=128, heads=2, feed_forward=128)
KINDS = {"dense": NARROW, "sliding": shapes.sliding(NARROW, 64), "hybrid": shapes.hybrid(NARROW)}


@pytest.fixture
def model(app, add_model):
    return app.library.resolve(add_model("m", NARROW))


@pytest.mark.parametrize("kind", KINDS)
def test_it_grows_without_a_reload_or_the_loss_of_any_cache(app, add_model, kind):
    model = app.library.resolve(add_model("m", KINDS[kind]))
    first, side = ask(app, model, tokens(3000)), ask(app, model, tokens(200, 1)).finished.tokens
    running = endless(app, model)
    grown = ask(app, model, first.finished.tokens + tokens(1500, 2))
    assert (running.outcome, grown.resident.pid) == (None, first.resident.pid)
    app.residents.cancel(running)
    assert (first.resident.buffers.context, grown.resident.buffers.context) == (4096, 8192)
    assert (grown.finished.reused_tokens, grown.record.phases["grow"] > 0) == (3007, True)
    assert sum(grown.record.phases.values()) == pytest.approx(grown.record.ttft)
    assert ask(app, model, side).finished.reused_tokens == len(side) - 1
    assert (
        last_status(app).claim["RAM"]
        == grown.resident.buffers.ram.total + grown.resident.runtime_bytes
    )
    assert grown.finished.tokens == from_scratch(app, model, grown.finished.tokens[:-8])


def test_it_grows_in_the_middle_of_a_reply_and_a_long_chat_is_resumed_after_an_unload(app, model):
    prompt = tokens(4000)
    crossed = ask(app, model, prompt, 200).finished
    assert (crossed.output_tokens, last_status(app).resident.buffers.context) == (200, 8192)
    unload(app)
    assert ask(app, model, crossed.tokens).finished.reused_tokens == 4199
    app.selection.tune(model, Tuning(context=8192))
    assert crossed.tokens == from_scratch(app, model, prompt, 200)


def test_it_stops_at_the_trained_context(app, add_model):
    model = app.library.resolve(add_model("m", replace(NARROW, context=4608)))
    with pytest.raises(ContextError, match=r"5,000 tokens.*at most a context of 4,608"):
        ask(app, model, tokens(5000))
    filled = (
        app.residents.submit(model, generate(tokens(4600), None, measuring=True), "test")
        .wait(60)
        .finished
    )
    assert (filled.reason, filled.output_tokens, filled.bound) == ("length", 8, "training")


def test_a_context_that_the_user_set_stays_a_limit(app, model):
    app.selection.tune(model, Tuning(context=512))
    with pytest.raises(ContextError, match=r"1,500 tokens.*set to a context of 512"):
        ask(app, model, tokens(1500))
    filled = app.residents.submit(model, generate(tokens(500), None, measuring=True), "test").wait(
        60
    )
    assert (filled.finished.reason, filled.finished.output_tokens) == ("length", 12)


@pytest.fixture
def small_card(rpc, app, model):
    """It has room for a context of about 5,000."""
    size = app.forecasts.estimate(model, Tuning(context=5120)).fit.buffers.whole.total
    app.settings.update(rpc_hosts=rpc(MARGIN + size))


def test_it_stays_on_the_card_and_the_refusal_names_the_largest_that_fits(small_card, app, model):
    with pytest.raises(ContextError, match="the GPU has room for at most") as refused:
        ask(app, model, tokens(9000))
    largest = int(refused.value.message.split("context of ")[1].split(".")[0].replace(",", ""))
    assert (refused.value.bound, 4096 < largest < 9000) == ("card", True)
    resident = ask(app, model, tokens(largest - 1), 1).resident
    (card,) = resident.plan.machine.cards
    assert (resident.buffers.context, resident.kv_in_ram) == (largest, False)
    assert resident.buffers.offloaded.total <= card.budget
    with pytest.raises(ContextError, match=f"context of {largest:,}"):
        ask(app, model, tokens(largest + 1))


@pytest.mark.parametrize("scratch", ["assumed", "from a dry run"])
def test_if_it_may_it_spills_into_ram_and_keeps_its_weights_and_its_cache(
    small_card, app, model, scratch
):
    if scratch != "assumed":  # an RPC host that has a model answers no dry run, as a GPU does
        options = structs.replace(ask(app, model).resident.plan.command.options, kv_in_ram=True)
        unload(app)
        assert app._dry_runs.dry_run(model, options, sample_contexts(model.facts))
    first = ask(app, model, tokens(3000))
    app.settings.update(context_may_spill=True)
    spilled = ask(app, model, first.finished.tokens + tokens(4500, 1))
    buffers = spilled.resident.buffers
    assert (spilled.resident.pid, spilled.finished.reused_tokens) == (first.resident.pid, 3007)
    assert (buffers.offloaded.kv, app.residents.condition(last_status(app))) == (0, "spilled")
    assert buffers.offloaded.weights == first.resident.buffers.offloaded.weights
    assert buffers.offloaded.total <= spilled.resident.plan.machine.cards[0].budget


def test_a_prompt_that_is_shortened_for_want_of_room_is_sampled_as_the_short_one(
    small_card, app, model
):
    """Only the turns that are dropped hold the token that the model likes best."""
    [liked] = ask(app, model, "!", 1).finished.tokens[:-1]
    sampling = Sampling(
        temperature=0, logit_bias={liked: 50}, presence_penalty=100, repeat_last_n=32768
    )
    messages = [say("user", "!" * 9000), say("assistant", "?"), say("user", "?")]
    work = Generate(
        messages=messages, max_tokens=1, sampling=sampling, drops_turns=True, earlier_tokens=[]
    )
    finished = app.residents.submit(model, work, "test").wait(60).finished
    assert (finished.dropped_messages, finished.tokens[-1]) == (2, liked)
