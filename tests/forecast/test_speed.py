import pytest

from benchmarks import cards
from launcher.forecast.time.speed import Learned, ReplySample, Traffic, learn_speeds


def test_one_reply_on_a_busy_machine_does_not_set_every_model_s_speed():
    traffic = Traffic(ram=10**9, operations=(4e9, 0))
    disturbed, usual = ReplySample(traffic, 2.0, 5.0), ReplySample(traffic, 30.0, 100.0)
    assert learn_speeds([disturbed]) == Learned(replies=(disturbed,))
    replies = (disturbed, usual, usual)
    assert learn_speeds(replies) == Learned(ram=30e9, cpu_compute=400e9, replies=replies)


def test_the_shipped_constants_are_the_fit_to_the_published_results():
    assert cards.drift() < 0.02


@pytest.mark.parametrize(("column", "limit"), [(0, 0.12), (1, 0.30)], ids=["reply", "prompt"])
def test_cards_that_the_fit_never_saw_are_forecast_well(left_out, column, limit):
    errors = sorted(pair[column] for pair in left_out.values())
    assert len(errors) >= 60
    assert errors[len(errors) // 2] <= limit


@pytest.fixture(scope="module")
def left_out():
    return cards.left_out_errors()
