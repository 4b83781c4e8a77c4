import random

import pytest

from launcher.common.phases import LOAD_PHASES, Fetch, LoadTimes
from launcher.forecast.advice.wording import record_sentence
from launcher.forecast.time.calibration import Calibration
from launcher.forecast.time.load import disk_speed, forecast_load
from launcher.forecast.time.samples import LoadSample, ReadSample, Workload
from launcher.hardware.types import Drive, Link
from launcher.residency.status import LoadProgress

SIZE = 4_920_000_000


def forecast(kind="nvme3", calibration=None, link=None, stated=None, **options):
    calibration = calibration or Calibration()
    workload = Workload(layers=32, mapped=SIZE, link_seconds=SIZE / link.rate if link else 0)
    return forecast_load(
        SIZE,
        workload,
        disk_speed(Drive("/", kind), calibration, stated),
        calibration,
        link="",
        **options,
    )


@pytest.mark.parametrize(
    ("kind", "seconds"), [("nvme4", 0.70), ("nvme3", 1.41), ("sata-ssd", 8.95), ("hdd", 32.8)]
)
def test_disk_time_by_class(kind, seconds):
    load = forecast(kind)
    assert load.phases["disk"] == pytest.approx(seconds, abs=0.005)
    assert tuple(load.phases) == LOAD_PHASES
    assert load.cold_seconds - load.cached_seconds == pytest.approx(load.phases["disk"])
    assert load.basis["disk"].startswith("assumed")


@pytest.mark.parametrize(
    ("link", "seconds"), [("4x16", 0.20), ("3x16", 0.41), ("PCIe 4.0 x8", 0.41), ("3x4", 1.64)]
)
def test_pcie_time_by_link(link, seconds):
    assert forecast(link=Link.parse(link)).phases["pcie"] == pytest.approx(seconds, abs=0.005)


def test_only_the_uncached_part_is_read_now():
    load = forecast("hdd", cached_bytes=SIZE * 3 // 4)
    assert load.phases_now["disk"] == pytest.approx(32.8 / 4)
    assert forecast("hdd").cached_share is None


def test_a_file_larger_than_free_ram_is_always_cold():
    load = forecast("hdd", free_ram=SIZE - 1, cached_bytes=SIZE // 2)
    assert load.always_cold
    assert load.cached_seconds == load.cold_seconds == sum(load.phases_now.values())


def test_a_measured_drive_wins_over_its_class_and_a_stated_class_over_both():
    calibration = Calibration(
        reads=[ReadSample("/", 10**9, seconds) for seconds in (10, 10, 90)]
        + [ReadSample("/other", 10**9, 1)]
    )
    measured = forecast("nvme4", calibration)
    assert measured.phases["disk"] == pytest.approx(49.2, abs=0.1)
    assert measured.basis["disk"].startswith("measured")
    assert measured.cold_range[0] < measured.cold_seconds < measured.cold_range[1]
    assert forecast("nvme4", calibration, stated="hdd").phases["disk"] == pytest.approx(32.8)


def test_prices_are_learned_from_other_models_despite_noise_and_an_outlier():
    noise = random.Random(1)

    def true_times(work):
        return LoadTimes(
            runtime=0.01,
            vocabulary=work.vocabulary_entries * 2e-6,
            weights=work.copied / 0.4e9 + work.mapped / 9e9,
            context=work.cache_in_ram / 1e9,
        )

    def some_work():
        size = noise.randrange(10**8, 10**9)
        return Workload(
            vocabulary_entries=noise.randrange(30_000, 300_000),
            mapped=size,
            copied=size * noise.randrange(2),
            cache_in_ram=noise.randrange(10**8, 10**9),
        )

    samples = [
        LoadSample(str(n), work, true_times(work))
        for n, work in enumerate(some_work() for _ in range(10))
    ]
    samples.append(
        LoadSample(
            "disturbed", some_work(), LoadTimes(runtime=9, vocabulary=9, weights=90, context=9)
        )
    )
    calibration = Calibration(samples)
    for work in (some_work() for _ in range(10)):
        predicted = calibration.predict(work)
        assert predicted.total - predicted.warmup == pytest.approx(true_times(work).total, rel=0.1)


def test_the_time_left_follows_a_slow_drive_not_the_forecast():
    expected = {"runtime": 1.0, "disk": 2.0, "prepare": 1.0, "pcie": 0.5, "warmup": 0.5}
    assert LoadProgress("runtime", None, expected, 0, 0).seconds_left(0) == 5
    assert LoadProgress("disk", 0.1, expected, 0, 0).seconds_left(10) == pytest.approx(92)
    assert LoadProgress().seconds_left(0) is None


def test_one_disturbed_load_cannot_spoil_other_models_forecasts():
    small, large = Workload(read_per_token=10**8), Workload(read_per_token=10**10)
    disturbed = Calibration([LoadSample("small", small, LoadTimes(warmup=2.0))])
    assert disturbed.predict(large).warmup == pytest.approx(2 * Calibration().predict(large).warmup)


@pytest.mark.parametrize("helpers", [0, 1, 4])
def test_page_faults_are_priced_apart_and_shared_among_the_helpers(helpers):
    def load(size, helpers):
        """Repacking takes 1 s for each GB, and fresh memory 3 s on one core."""
        seconds = max(size / 1e9, size / 1e9 * (1 + 3) / (helpers + 1))
        fetched = round(min(size, seconds * helpers / 3 * 1e9))
        return LoadSample(
            str(size),
            Workload(loads=0, copied=size, helpers=helpers),
            LoadTimes(weights=seconds),
            Fetch(fetched, fetched * 3 / 1e9),
        )

    calibration = Calibration([load(size * 10**8, 1) for size in (1, 2, 3)])
    unseen = load(5 * 10**9, helpers)
    assert calibration.predict(unseen.workload).total == pytest.approx(unseen.times.total, rel=0.01)


def test_loads_from_disk_count_only_until_there_is_a_cached_one():
    work = Workload(vocabulary_entries=10**5)
    cold, cached = (
        LoadSample("m", work, times)
        for times in (LoadTimes(disk=5, vocabulary=2), LoadTimes(vocabulary=0.1))
    )
    assert Calibration([cold] * 3).predict(work, "m").vocabulary == pytest.approx(2)
    assert Calibration([cold] * 3 + [cached]).predict(work, "m").vocabulary == pytest.approx(0.1)


def test_the_first_use_of_what_was_read_counts_for_a_cold_load_alone():
    untouched, touched = (
        forecast(calibration=Calibration(reads=[ReadSample("/", 10**9, 1, price)]))
        for price in (None, 0.3e-9)
    )
    assert touched.cold_seconds - untouched.cold_seconds == pytest.approx(0.3e-9 * SIZE)
    assert touched.cached_seconds == untouched.cached_seconds
    work = Workload(read_per_token=10**9)
    cold = Calibration([LoadSample("m", work, LoadTimes(disk=5, warmup=2))] * 3)
    assert cold.predict(work, "m").warmup == Calibration().predict(work).warmup


def test_the_fixed_costs_of_small_loads_are_not_taken_for_a_price_of_each_byte():
    def load(size):
        times = LoadTimes(warmup=0.04 + size / 15e9)
        return LoadSample(str(size), Workload(read_per_token=size), times)

    calibration = Calibration([*[load(150 * 10**6)] * 5, load(10**9)])
    large = load(8 * 10**9)
    assert calibration.predict(large.workload).warmup == pytest.approx(large.times.warmup, rel=0.1)


def test_a_long_read_outweighs_short_ones_that_the_drive_had_cached():
    reads = [ReadSample("/", 10**8, 0.02)] * 3 + [ReadSample("/", 4 * 10**9, 8)]
    assert disk_speed(Drive("/"), Calibration(reads=reads)).rate == pytest.approx(0.5e9)


def test_loads_on_the_cpu_are_not_passed_off_as_a_measurement_of_the_gpu():
    calibration = Calibration([LoadSample("m", Workload(), LoadTimes(runtime=0.01))])
    on_cpu, on_gpu = (
        forecast_load(
            SIZE, Workload(gpus=gpus), disk_speed(Drive("/"), calibration), calibration, link=""
        ).basis["runtime"]
        for gpus in (0, 1)
    )
    assert on_cpu == "measured: 1 load of another model"
    assert on_gpu == f"{on_cpu}; the GPU's part is assumed"


def test_disturbed_loads_count_only_until_there_is_a_quiet_one_and_the_basis_says_so():
    work = Workload(layers=32, mapped=SIZE)
    busy = [LoadSample("", work, LoadTimes(weights=3), is_disturbed=True)] * 10
    only_busy = forecast(calibration=Calibration(busy))
    assert only_busy.phases["prepare"] == pytest.approx(3, abs=0.1)
    assert only_busy.basis["prepare"].endswith("while other programs used the CPU")
    mixed = forecast(calibration=Calibration([*busy, LoadSample("", work, LoadTimes(weights=1))]))
    assert mixed.phases["prepare"] == pytest.approx(1, abs=0.1)
    assert mixed.basis["prepare"].endswith("(10 more on a busy PC left out)")


def test_the_record_judges_the_forecasts_that_were_made_before_the_last_loads():
    loads = [
        LoadSample("", Workload(), LoadTimes(weights=10), forecast_seconds=10.01 + error / 10)
        for error in (900, *range(-10, 10))
    ]
    assert record_sentence(forecast(calibration=Calibration(loads))) == (
        "16 of the last 20 loads here were within 8% of their forecasts."
    )
    assert record_sentence(forecast(calibration=Calibration(loads[:2]))) == ""
