"""The causes of made-up waits. `benchmarks/causes.py` plants real ones."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from launcher.chat.events import PromptProgress
from launcher.common.phases import REQUEST_PHASES
from launcher.common.units import GIB
from launcher.forecast.time.prompt_pace import PromptPace, PromptSample
from launcher.waits.account import Evidence, Suspects, causes_of, is_slow_reply, reply_cause_of
from launcher.waits.first_request import FirstRequest
from launcher.waits.records import Cause, RequestRecord
from launcher.waits.totals import series_of, waits_of
from launcher.waits.wording import saving_of, sentences

# It reads 100 tokens a second, at any depth.
MEASURED = PromptPace(per_attended_token=1e-12).with_samples([PromptSample(0, 1000, 10.0)])
ASSUMED = PromptPace(per_token=0.005, per_attended_token=0, basis="assumed")
AHEAD = Cause("queue", 7.0, subject="Codex", model="m", at=0.0)
SPILL = Cause("spilled", kind="plan", size=3 * GIB)


def evidence(phases, tokens=1000, reused=0, *, prompt=None, record=None, **readings):
    progress = {"tokens": tokens, "reused": reused, "read": tokens}
    progress |= {"text_seconds": phases.get("prefill", 0.0), **(prompt or {})}
    progress = PromptProgress(**progress)
    fields = {"at": 0, "model": "m", "client": "c", "outcome": "stop", "phases": phases}
    fields |= {"ttft": sum(phases.values()), "prompt_tokens": tokens, "reused_tokens": reused}
    fields |= {"matched_tokens": progress.matched, "cached_tokens": progress.cached}
    fields |= {"images": progress.images, **(record or {})}
    return Evidence(record=RequestRecord(**fields), prompt=progress, **readings)


def account(*arguments, **options):
    found = evidence(*arguments, **options)
    return replace(found.record, causes=causes_of(found))


def seconds(record):
    return {cause.code: pytest.approx(cause.seconds, abs=0.01) for cause in record.causes}


def advice(record):
    savings = (saving_of(cause, record) for cause in record.large_causes)
    return " ".join(map(str, filter(None, savings)))


@pytest.mark.parametrize(
    "known",
    [{"pace": MEASURED}, {"prompt": {"computed_seconds": 10}}],
    ids=["by its pace", "by its CPU time"],
)
def test_a_busy_cpu_gets_only_what_the_prompt_took_beyond_its_quiet_time(known):
    prompt = {"short_seconds": 25} | known.get("prompt", {})
    record = account({"prefill": 25}, **known | {"prompt": prompt})
    assert seconds(record) == {"busy-cpu": 15, "long-prompt": 10}
    assert waits_of([record], [record]).by_source["busy"] == series_of(record)["busy"]


def test_without_a_reading_an_excess_is_blamed_on_nothing():
    assert seconds(account({"prefill": 25})) == {"long-prompt": 25}
    assert seconds(account({"prefill": 12}, pace=MEASURED)) == {"long-prompt": 12}
    assert seconds(account({"prefill": 25}, pace=MEASURED)) == {
        "unexplained": 15,
        "long-prompt": 10,
    }


def test_a_queue_names_the_request_ahead_even_on_a_busy_cpu():
    busy = {"short_seconds": 0.1, "computed_seconds": 0.02}
    record = account({"queue": 7.0, "prefill": 0.1}, 20, prompt=busy, ahead=AHEAD)
    assert sentences(record)[0].startswith(
        "It waited 7.0 s behind the request that Codex sent to m"
    )
    assert advice(record) == "Sending it while the model was free would have saved about 7 s."


def test_making_room_for_a_load_is_part_of_the_load():
    ahead = replace(AHEAD, seconds=1.0)
    record = account({"queue": 3, "prepare": 2, "prefill": 0.1}, 20, ahead=ahead)
    assert seconds(record) == {"reloaded": 4, "queue": 1, "long-prompt": 0.1}


def test_another_model_of_preheat_s_is_not_another_program():
    other = replace(AHEAD, model="other", seconds=20)
    record = account({"prefill": 25}, prompt={"short_seconds": 25}, pace=MEASURED, ahead=other)
    assert "It shared the machine with the request that Codex sent to other" in sentences(record)[0]


def test_images_are_not_a_long_prompt():
    images = {"images": 2, "image_tokens": 2000, "image_seconds": 60, "text_seconds": 0.5}
    record = account({"prefill": 60.5}, 2030, prompt=images)
    assert sentences(record) == ["Looking at 2 images took 60 s."]
    assert advice(record) == "One image fewer would have saved about 30 s."


@pytest.mark.parametrize(
    ("reused", "cache", "dropped", "fix"),
    [
        (10, {"matched": 10, "cached": 990, "repeated": 970}, 0, "Moving what changes"),
        (10, {"matched": 10, "cached": 990, "repeated": 700}, 300, "A context that holds"),
        (30, {"matched": 30, "cached": 4000}, 0, "A prompt half as long"),
        (500, {"matched": 500, "cached": 500}, 0, "Adding half as much"),
        (952, {"matched": 952, "cached": 990, "repeated": 30}, 0, ""),
        (0, {"matched": 600, "cached": 990}, 0, ""),
    ],
    ids=["an early change", "dropped turns", "a new chat", "a paste", "a short turn", "no rewind"],
)
def test_a_prompt_gets_the_advice_for_its_own_case(reused, cache, dropped, fix):
    record = account(
        {"prefill": 10}, 1000, reused, prompt=cache, record={"dropped_tokens": dropped}
    )
    assert advice(record).startswith(fix)
    assert bool(advice(record)) == bool(fix)


def test_the_fix_for_an_early_change_saves_only_what_is_repeated():
    cache = {"matched": 0, "cached": 600, "repeated": 600}
    (cause,) = account({"prefill": 10}, prompt=cache, pace=MEASURED).causes
    assert cause.saving == pytest.approx(6)


@pytest.mark.parametrize(
    ("readings", "expected", "words"),
    [
        ({"suspects": Suspects(SPILL), "on_card_seconds": 2}, {"spilled": 18}, "3.0 GiB of the"),
        ({"suspects": Suspects(SPILL), "on_card_seconds": 20}, {}, "Reading 1,000"),
        (
            {"suspects": Suspects(thermal=Cause("thermal", subject="RTX")), "pace": MEASURED},
            {"thermal": 10},
            "The RTX was too hot",
        ),
        (
            {"disk_bytes": GIB, "prompt": {"computed_seconds": 4}},
            {"disk": 16},
            "was read from disk",
        ),
    ],
)
def test_a_hindrance_gets_the_seconds_that_it_cost(readings, expected, words):
    record = account({"prefill": 20}, **readings)
    assert seconds(record) == expected | {"long-prompt": 20 - sum(expected.values())}
    assert words in " ".join(sentences(record))


def test_a_narrow_link_and_a_busy_cpu_get_their_shares_of_a_load():
    link = Suspects(narrow_link=Cause("narrow-link", subject="PCIe 3.0 x4"), link_share=0.25)
    record = account({"pcie": 4, "prepare": 4}, 0, suspects=link, starved_load_seconds=1)
    assert seconds(record) == {"reloaded": 4, "narrow-link": 3, "busy-cpu": 1}


@pytest.mark.parametrize(
    ("known", "load"),
    [({"pace": MEASURED}, 5), ({"pace": ASSUMED, "deferred_load_seconds": 0.5}, 4.5), ({}, 4)],
)
def test_a_first_prompt_s_use_of_the_weights_is_part_of_the_load(known, load):
    record = account({"disk": 4, "prefill": 2}, 100, record={"start": "first"}, **known)
    assert seconds(record) == {"reloaded": load, "long-prompt": 6 - load}


def test_a_short_wait_beside_a_busy_program_is_not_slow():
    reply = {"output_tokens": 48, "tokens_per_second": 48.0, "short_of_cores": True}
    busy = {"short_seconds": 0.23, "computed_seconds": 0.1}
    record = account({"prefill": 0.23}, 20, prompt=busy, record=reply)
    assert not record.is_slow
    assert not is_slow_reply(record, 90.0)
    assert sentences(record) == []


@pytest.mark.parametrize(
    ("tokens", "speed", "slow"), [(16, 24, False), (200, 24, True), (200, 50, False), (9, 4, True)]
)
def test_a_reply_is_slow_if_its_pace_cost_time_or_is_below_a_reader_s(tokens, speed, slow):
    reply = {"output_tokens": tokens, "tokens_per_second": speed}
    assert is_slow_reply(account({"prefill": 0.1}, record=reply), 60.0) == slow


@pytest.mark.parametrize(
    ("tokens", "reply", "readings", "code"),
    [
        (9024, {}, {}, "long-context"),
        (90, {}, {}, "unexplained"),
        (90, {"short_of_cores": True}, {}, "busy-cpu"),
        (90, {"shared": True}, {}, "shared"),
        (9024, {"short_of_cores": True}, {"suspects": Suspects(SPILL)}, "spilled"),
    ],
)
def test_a_slow_reply_has_a_cause_of_its_own(tokens, reply, readings, code):
    reply |= {"output_tokens": 60, "tokens_per_second": 6.0}
    found = evidence({"prefill": 0.1}, tokens, tokens, record=reply, **readings)
    cause = reply_cause_of(found, 30.0)
    assert (cause.code, cause.seconds) == (code, 8)
    (sentence,) = sentences(replace(found.record, reply_cause=cause))
    assert sentence.startswith("The reply came at 6.0 tokens/s.")


def test_the_first_request_stands_beside_the_same_request_on_a_warm_model():
    record = account({"disk": 8, "prepare": 2.6, "prefill": 0.4}, 20, record={"start": "first"})
    assert FirstRequest(record).sentence == (
        "The first request waited 11 s. On a warm model the same request takes 400 ms."
    )


amounts = st.floats(0, 100)


@given(
    st.dictionaries(st.sampled_from(REQUEST_PHASES), st.floats(0.001, 100), min_size=1),
    st.fixed_dictionaries(
        dict.fromkeys(("image_seconds", "short_seconds", "computed_seconds"), amounts)
    ),
    st.fixed_dictionaries(
        {},
        optional={
            "pace": st.just(MEASURED),
            "ahead": st.sampled_from([AHEAD, replace(AHEAD, model="other")]),
            "suspects": st.just(Suspects(SPILL, Cause("thermal"), Cause("narrow-link"), 0.25)),
            "on_card_seconds": amounts,
            "starved_load_seconds": amounts,
            "disk_bytes": st.just(GIB),
        },
    ),
    st.sampled_from(["first", "steady"]),
)
def test_the_causes_always_add_up_to_the_wait_and_the_largest_is_first(
    phases, prompt, readings, start
):
    record = account(phases, prompt=prompt, record={"start": start}, **readings)
    amounts = [cause.seconds for cause in record.causes]
    assert amounts == sorted(amounts, reverse=True)
    assert min(amounts) > 0
    assert sum(amounts) == pytest.approx(record.wait)
    assert sum(series_of(record).values()) == pytest.approx(record.wait)
    assert all(sentence.endswith(".") for sentence in sentences(record))
