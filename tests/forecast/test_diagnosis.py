import pytest
from msgspec.structs import replace

from launcher.common.units import GIB
from launcher.forecast.memory.paging import Paging
from launcher.hardware.types import Gpu, Holder, Link
from launcher.waits.diagnosis import Evidence, diagnose, is_slow
from launcher.waits.records import RequestRecord, summarize


def record(ttft=0.1, **fields):
    return RequestRecord(
        **{
            "at": 0,
            "model": "m",
            "client": "c",
            "outcome": "stop",
            "ttft": ttft,
            "phases": {"prefill": ttft},
            **fields,
        }
    )


def test_causes_are_checked_in_order_and_each_gives_its_evidence():
    gpu = Gpu(
        id="g",
        name="RTX",
        total_bytes=12 * GIB,
        throttles=("thermal",),
        temperature=91,
        link_loaded=Link(3, 4),
    )
    slow = record(
        9,
        phases={"disk": 3, "prefill": 3, "queue": 3},
        prompt_tokens=5000,
        reused_tokens=1000,
        load_reason="it was idle",
    )
    found = Evidence(
        record=slow,
        unused_gpu="RTX",
        gpus=(gpu,),
        rival=Holder(1, "game.exe", 6 * GIB),
        paging=Paging(9 * GIB, 0, "paged-out", 5 * GIB),
        disk_bytes=2 * GIB,
    )
    steps = [
        ("gpu-unused", "cannot use the RTX", {"unused_gpu": None}),
        ("other-program", "game.exe held 6.0 GiB", {"rival": None}),
        ("reloaded", "it was idle", {"record": replace(slow, phases={"prefill": 4, "queue": 5})}),
        ("paged-out", "5.0 GiB", {"paging": None, "in_ram_by_plan": 3 * GIB}),
        ("spilled", "3.0 GiB", {"in_ram_by_plan": 0}),
        ("disk", "2.0 GiB", {"disk_bytes": None}),
        ("long-prompt", "4,000 new", {"record": replace(slow, phases={"queue": 9})}),
        ("queue", "9.0 s", {"record": record(9)}),
        ("thermal", "91 °C", {"gpus": (replace(gpu, throttles=("power cap",)),)}),
        ("narrow-link", "PCIe 3.0 x4", {"gpus": ()}),
        ("unexplained", "No reading", {}),
    ]
    for code, evidence, cured in steps:
        cause = diagnose(found)
        assert (cause.code, evidence in cause.sentence) == (code, True)
        assert bool(cause.fix) != (code in ("reloaded", "paged-out")), "those take a replay"
        found = replace(found, **cured)


@pytest.mark.parametrize(
    ("candidate", "slow"),
    [
        (record(0.2), False),
        (record(0.5), True),
        (record(tokens_per_second=18, output_tokens=50), True),
        (record(tokens_per_second=18, output_tokens=2), False),
        (record(start="hidden"), True),
        (record(None, phases={}), False),
    ],
)
def test_slow_is_judged_against_the_model_s_own_habits(candidate, slow):
    assert is_slow(candidate, summarize([record(tokens_per_second=44)] * 5)) == slow


def test_the_steady_state_leaves_out_every_request_that_met_a_load():
    first = record(5, start="first", phases={"disk": 4.9, "prefill": 0.1})
    others = [record(4, phases={"disk": 4}), record(3, start="hidden"), record(None, phases={})]
    summary = summarize([first, *others, *(record(n / 100) for n in range(1, 21))])
    assert (summary.steady_count, summary.steady_median, summary.steady_p95) == (
        20,
        pytest.approx(0.105),
        0.19,
    )
    assert summary.sentence == "The first request waited 5.0 s, 48 times the steady 110 ms."


def test_a_slow_reply_to_a_long_cached_prompt_blames_its_length():
    def cause(tokens):
        reply = {"output_tokens": 60, "tokens_per_second": 6.0}
        return diagnose(
            Evidence(record=record(prompt_tokens=tokens, reused_tokens=tokens, **reply))
        )

    assert "over 9,024 others, so the reply came at 6.0" in cause(9024).sentence
    assert "6.0 tokens/s. No reading shows a cause" in cause(90).sentence
