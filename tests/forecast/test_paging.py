"""Counter traces in MiB: (dedicated, shared, free on the card). Planned: 9,000; pinned: 416."""

import pytest

from launcher.common.units import MIB
from launcher.forecast.memory.paging import Paging, observe, wants_heartbeat
from launcher.hardware.types import Gpu, GpuShare


def follow(trace, budget=None, busy=0):
    states = [Paging(9000 * MIB, 416 * MIB)]
    for dedicated, shared, free in trace:
        gpu = Gpu(
            id="g", name="g", total_bytes=12288 * MIB, free_bytes=free * MIB, busy_percent=busy
        )
        states.append(
            observe(
                states[-1],
                GpuShare("g", dedicated * MIB, shared * MIB, budget and budget * MIB),
                gpu,
            )
        )
    return states[1:]


@pytest.mark.parametrize(
    ("trace", "expected"),
    [
        pytest.param([(7000, 2700, 150)], ["spilled"], id="spilled at load"),
        pytest.param(
            [(9100, 430, 200), (9150, 1500, 150)],
            ["resident", "spilled"],
            id="spilled at the first request",
        ),
        pytest.param(
            [(9300, 430, 2000), (3000, 6700, 100), (9300, 430, 2000)],
            ["resident", "paged-out", "resident"],
            id="a game takes the card",
        ),
        pytest.param(
            [(9300, 430, 2500), (40, 430, 11700)], ["resident", "paged-out"], id="evicted when idle"
        ),
        pytest.param(
            [(9300, 416, 100), (9300, 600, 100)],
            ["resident"] * 2,
            id="pinned buffers on a full card",
        ),
        pytest.param(
            [(9300, 18_900, 2500)], ["resident"], id="much shared memory on a card with room"
        ),
        pytest.param(
            [(9300, 416, 2500), (25_000, 416, 2500), (9300, 416, 2500)],
            ["resident"] * 3,
            id="a counter that falsely grows",
        ),
    ],
)
def test_traces(trace, expected):
    assert [state.residence for state in follow(trace)] == expected


def test_a_shrunken_budget_shows_a_spill_that_the_card_does_not():
    (state,) = follow([(6000, 3416, 3000)], budget=6000)
    assert (state.residence, state.displaced) == ("spilled", 3000 * MIB)


def test_the_model_returns_only_when_the_game_has_left():
    trace = [(9300, 430, 2000), (3000, 6700, 100), (3000, 6700, 8500), (9300, 430, 2000)]
    assert list(map(wants_heartbeat, follow(trace))) == [False, False, True, False]
    assert not any(map(wants_heartbeat, follow(trace, busy=95)))


def test_a_card_that_evicts_when_idle_keeps_getting_a_heartbeat():
    trace = [(9300, 430, 2500), (40, 430, 11700), (9300, 430, 2500), (9300, 430, 100)]
    assert list(map(wants_heartbeat, follow(trace))) == [False, True, True, False]
