import random

import pytest

from launcher.chat.events import PromptProgress
from launcher.forecast.time.prompt_pace import PromptPace, PromptSample
from launcher.waits.countdown import expected_seconds, seconds_left

RATED = PromptPace(per_token=0.01, per_attended_token=2e-6, basis="assumed")
TRUE = PromptPace(per_token=0.003, per_attended_token=1.5e-6)  # attention weighs 2.5 times more


def chunks(end, noise=0.0):
    jitter = random.Random(1)
    return [
        PromptSample(at, at + 128, TRUE.seconds(at, at + 128) * jitter.gauss(1, noise))
        for at in range(0, end, 128)
    ]


def test_the_time_left_allows_for_attention_growing_with_depth():
    thrice_as_slow = PromptPace(per_token=0.009, per_attended_token=4.5e-6, basis="assumed")
    pace = thrice_as_slow.with_samples(chunks(2048, noise=0.05))
    quarter = PromptProgress(tokens=8192, read=2048, elapsed_seconds=TRUE.seconds(0, 2048))
    assert TRUE.seconds(2048, 8192) > 6 * quarter.elapsed_seconds
    assert seconds_left(quarter, pace) == pytest.approx(TRUE.seconds(2048, 8192), rel=0.05)


def test_short_prompts_do_not_crowd_out_what_a_long_one_taught():
    taught = RATED.with_samples(chunks(8192))
    assert taught.seconds(0, 8192) == pytest.approx(TRUE.seconds(0, 8192), rel=0.1)
    later = taught.with_samples(chunks(128) * 500)
    assert later.seconds(0, 8192) == pytest.approx(taught.seconds(0, 8192), rel=0.03)


def test_samples_from_one_depth_keep_the_rated_growth_with_depth():
    pace = RATED.with_samples([PromptSample(0, 128, 3 * RATED.seconds(0, 128))])
    assert pace.seconds(0, 8192) == pytest.approx(3 * RATED.seconds(0, 8192))


def test_the_time_left_follows_a_machine_that_is_slower_now():
    pace = TRUE.with_samples(chunks(8192))
    slowed = PromptProgress(tokens=4096, read=1024, elapsed_seconds=3 * TRUE.seconds(0, 1024))
    assert seconds_left(slowed, pace) == pytest.approx(3 * TRUE.seconds(1024, 4096), rel=0.03)


def test_what_has_no_basis_is_unknown_until_some_of_it_is_timed():
    assert expected_seconds(PromptProgress(tokens=1000), PromptPace()) is None
    begun = PromptProgress(tokens=1000, read=500, elapsed_seconds=5)
    assert seconds_left(begun, PromptPace(per_attended_token=0)) == pytest.approx(5)
    images = {"tokens": 256, "images": 1, "image_tokens": 256}
    assert expected_seconds(PromptProgress(**images), RATED) is None
    first_tile = PromptProgress(**images, read=64, image_tokens_read=64, image_seconds=4)
    assert seconds_left(first_tile, RATED) == pytest.approx(12)
