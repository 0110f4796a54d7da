import math

import numpy as np
import pytest

from pancrisk.stats.performance import Observed
from pancrisk.stats.performance.interim import (
    compute_interim_calibration,
    estimate_hazard_quantiles,
)


def test_expected_count_is_the_sum_of_cumulative_hazards():
    # The hazard is 0.001 a day. Days at risk from 20 or entry to 120: 30, 100, 20, 0 and 40.
    result = compute_interim_calibration(
        risk=[1 - math.exp(-0.1)] * 5,
        event=[1, 1, 0, 1, 1],
        time=[50, 200, 70, 20, 60],
        horizon=120,
        start=20,
        entry=[0, 0, 50, 0, 0],
    )
    assert (result.observed, result.person_count, result.followed_time) == (2, 4, 190)
    assert result.expected == pytest.approx(0.19)
    # R: poisson.test(2)$conf.int
    assert (result.ratio.low, result.ratio.high) == pytest.approx(
        (0.2422093 / 0.19, 7.2246877 / 0.19)
    )


def test_ratio_is_one_for_correct_risks_under_short_follow_up():
    rng = np.random.default_rng(0)
    hazards = rng.uniform(0.001, 0.01, 100_000)
    event_times, censoring_times = rng.exponential(1 / hazards), rng.uniform(0, 100, len(hazards))
    result = compute_interim_calibration(
        -np.expm1(-hazards * 365),
        event_times <= censoring_times,
        np.minimum(event_times, censoring_times),
        365,
    )
    assert result.ratio.estimate == pytest.approx(1, abs=0.02)


def test_ratio_is_none_without_follow_up():
    assert compute_interim_calibration([0.1], [0], [0], 365).ratio is None


def test_hazard_quantiles_distribute_the_expected_count():
    # A third of the cumulative hazard of 0.3 is in each of days 0 to 10, 10 to 30 and 30 to 100.
    result = compute_interim_calibration(
        [1 - math.exp(-0.3)] * 3,
        [0, 0, 0],
        [5, 20, 65],
        100,
        entry=[0, 0, 10],
        hazard_quantiles=[10, 30],
    )
    assert result.expected == pytest.approx(0.05 + 0.15 + 0.15)


def test_ratio_is_one_for_correct_risks_when_events_cluster_early():
    rng = np.random.default_rng(0)
    # The risk is 5% in 1,000 days, and half of the events are in the first 125.
    first, second = (
        np.where(rng.random(100_000) < 0.05, 1000 * rng.random(100_000) ** 3, 2000) for _ in "ab"
    )
    quantiles = estimate_hazard_quantiles(Observed(first <= 1000, np.minimum(first, 1000), 1000))
    assert quantiles[4] == pytest.approx(125, abs=14)
    arguments = (np.full(100_000, 0.05), second <= 150, np.minimum(second, 150), 1000)
    result = compute_interim_calibration(*arguments, hazard_quantiles=quantiles)
    assert result.ratio.estimate == pytest.approx(1, abs=0.05)
    assert compute_interim_calibration(*arguments).ratio.low > 3


def test_hazard_quantiles_need_15_distinct_people_for_each_part():
    event, time = [1] * 44 + [0] * 56, [*range(1, 45), *[100] * 56]
    assert estimate_hazard_quantiles(Observed(event, time, 100)) == (
        28,
    )  # 1 - 0.56 ** 0.5 is 25.2%
    assert estimate_hazard_quantiles(Observed(event, time, 100, person=np.arange(100) // 2)) == ()


def test_competing_event_stays_at_risk_until_its_expected_censoring():
    # The others are censored at 40 and 80, so the person who died would be followed for 60.
    result = compute_interim_calibration([1 - math.exp(-0.1)] * 3, [2, 0, 0], [10, 40, 80], 100)
    assert result.expected == pytest.approx(0.001 * (60 + 40 + 80))


@pytest.mark.parametrize("case_count", [0, 2])
def test_repeating_every_row_changes_nothing(case_count):
    risk, event = np.linspace(0.1, 0.3, 10), np.arange(10) < case_count
    time = np.arange(10.0, 110, 10)
    single = compute_interim_calibration(risk, event, time, 200)
    repeated = compute_interim_calibration(
        *(np.tile(values, 3) for values in (risk, event, time)), 200, person=np.tile(range(10), 3)
    )
    assert (repeated.observed, repeated.person_count) == (case_count, 10)
    assert (repeated.expected, repeated.ratio.low, repeated.ratio.high) == pytest.approx(
        (single.expected, single.ratio.low, single.ratio.high)
    )


def test_interval_covers_one_for_monthly_rows_with_sampled_controls():
    rng, covered_count = np.random.default_rng(0), 0
    person, start_days = np.repeat(np.arange(1000), 8), np.tile(np.arange(8) * 30, 1000)
    for _ in range(200):
        hazards = rng.exponential(1e-4, 1000)
        event_days = rng.exponential(1 / hazards)[person]
        time, event = np.minimum(event_days, 300) - start_days, event_days <= 300
        rows = (time > 0) & (event | (rng.random(len(time)) < 0.02))
        ratio = compute_interim_calibration(
            -np.expm1(-hazards[person[rows]] * 500),
            event[rows],
            time[rows],
            500,
            weights=np.where(event[rows], 1, 50),
            person=person[rows],
        ).ratio
        covered_count += ratio.low <= 1 <= ratio.high
    assert 184 <= covered_count <= 199
