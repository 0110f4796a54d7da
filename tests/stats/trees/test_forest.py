import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy.stats import CensoredData, logrank

from pancrisk.errors import InputError
from pancrisk.stats import concordance
from pancrisk.stats.trees import ForestData, survival_forest
from pancrisk.stats.trees._bins import round_between
from pancrisk.utils.parallel import limit_jobs


def simulate_cohort(row_count, seed=0):
    """Return x, time, event and the true risk at day 300. Only columns 0 and 1 affect the hazard."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((row_count, 6))
    x[:, 1] = x[:, 1] > 0.5
    hazard = np.exp(x[:, 0] + x[:, 1]) / 4000
    latent_times = [
        rng.uniform(0, 1500, row_count),
        *rng.exponential(1, (2, row_count)) / [hazard, hazard * 0 + 0.002],
    ]
    truth = hazard / (hazard + 0.002) * -np.expm1(-300 * (hazard + 0.002))
    return x, np.ceil(np.min(latent_times, axis=0)), np.argmin(latent_times, axis=0), truth


def grow_single_tree(x, time, event, **options):
    """Return a forest of one tree, and the mask of its in-bag rows."""
    data = ForestData(x, time, event)
    forest = data.grow(trees=1, **options)
    return forest, np.isnan(data.oob_risk(forest, 0))


@pytest.mark.parametrize("seed", range(4))
def test_split_maximizes_log_rank_statistic(seed):
    x, time, event, _ = simulate_cohort(300, seed)
    x, time = np.round(x[:, 2:] * 2), np.ceil(time / 50)
    forest, in_bag = grow_single_tree(x, time, event, depth=1, mtry=4, leaf=10, cuts=64)
    assert in_bag.sum() == 190

    def compute_statistic(left):
        sides = in_bag & left, in_bag & ~left
        if min(map(np.sum, sides)) < 10:
            return 0
        samples = (CensoredData.right_censored(time[side], event[side] != 1) for side in sides)
        return abs(logrank(*samples).statistic)

    best = max(compute_statistic(column <= cut) for column in x.T for cut in np.unique(column))
    tree = forest.export(1)[0]
    assert compute_statistic(x[:, tree.feature[0]] <= tree.threshold[0]) == approx(best)


@pytest.mark.parametrize("horizon", [0, 3, 7.5, 99])
def test_leaf_value_equals_aalen_johansen_risk(horizon):
    x, time, event, _ = simulate_cohort(400)
    time = np.ceil(time / 50)
    forest, in_bag = grow_single_tree(x, time, event, depth=1)
    tree = forest.export(horizon)[0]
    left = x[:, tree.feature[0]] <= tree.threshold[0]
    for side, leaf in (left, tree.left[0]), (~left, tree.right[0]):
        rows, survival, risk = in_bag & side, 1.0, 0.0
        for event_time in np.unique(time[rows & (time <= horizon)]):
            at_risk, exit_codes = (
                (rows & (time >= event_time)).sum(),
                event[rows & (time == event_time)],
            )
            risk += survival * (exit_codes == 1).sum() / at_risk
            survival *= 1 - (exit_codes > 0).sum() / at_risk
        assert forest.risk(x[side], horizon) == approx(risk)
        assert tree.value[leaf] == approx(risk)


def test_forest_discrimination_and_calibration_approach_true_risk():
    forest = survival_forest(*simulate_cohort(20_000)[:3], trees=40, leaf=50)
    x, time, event, truth = simulate_cohort(20_000, seed=1)
    risk = forest.risk(x, 300)
    assert concordance(risk, time, event).estimate > concordance(truth, time, event).estimate - 0.01
    for quintile in np.array_split(np.argsort(risk), 5):
        assert risk[quintile].mean() == approx(truth[quintile].mean(), rel=0.15, abs=0.005)


def test_sampling_weights_recover_cohort_risk():
    x, time, event, truth = simulate_cohort(20_000)
    keep = (event == 1) | (np.arange(20_000) % 4 == 0)
    data = ForestData(x[keep], time[keep], event[keep], sampling=np.where(event[keep] == 1, 1, 4))
    assert data.grow(trees=20).risk(x, 300).mean() == approx(truth.mean(), rel=0.06)


def test_depth_importance_and_oob_concordance_identify_true_predictors():
    data = ForestData(*simulate_cohort(8000)[:3])
    forest = data.grow(trees=40, depth=4)
    importance, depth = data.importance(forest, 300), forest.minimal_depth()
    assert importance[0] > 0.1 and importance[1] > 0.01 and abs(importance[2:]).max() < 0.01
    assert depth[:2].max() < depth[2:].min() and depth[0] < forest.depth_threshold()
    assert data.oob_concordance(forest, 300) > 0.72
    noise = data.grow([2, 3, 4], trees=40)
    assert data.oob_concordance(noise, 300) == approx(0.5, abs=0.03)
    assert {int(f) for tree in noise.export(300) for f in tree.feature} == {-1, 2, 3, 4}


def test_importance_from_sampled_non_cases_agrees_with_all_rows(monkeypatch):
    data = ForestData(*simulate_cohort(8000)[:3])
    forest = data.grow(trees=40, depth=4)
    expected = data.importance(forest, 300)
    monkeypatch.setattr("pancrisk.stats.trees.forest_data._MAX_IMPORTANCE_NON_CASES", 2000)
    sampled = data.importance(forest, 300)
    assert sampled[0] != expected[0] and sampled == approx(expected, abs=0.015)


def test_forest_detects_risk_in_extreme_tail():
    rng = np.random.default_rng(0)
    lab = rng.lognormal(size=40_000)
    event = rng.random(40_000) < np.where(lab > np.quantile(lab, 0.995), 0.4, 0.002)
    forest = survival_forest(lab, np.where(event, 100, 400), event, trees=10, depth=3)
    low, high = forest.risk(np.quantile(lab, [0.99, 0.998]), 365)
    assert low < 0.005 and high > 0.3


def test_thresholds_are_round_and_differ_from_observed_values():
    x, time, event, _ = simulate_cohort(5000)
    x[:, 2], x[:, 3] = np.round(x[:, 2] * 20), np.round(x[:, 3], 2)
    for tree in survival_forest(x, time, event, trees=5).export(300):
        for feature, cut in zip(tree.feature, tree.threshold, strict=True):
            assert feature < 0 or (cut not in x[:, feature] and cut == round(cut, 3))


@settings(deadline=None, derandomize=True)
@given(st.floats(-1e300, 1e300), st.floats(-1e300, 1e300))
def test_round_between_separates_its_arguments(a, b):
    low, high = sorted([a, b])
    assert low == high or low <= round_between(low, high) < high


def test_forest_is_independent_of_thread_count_and_batch_size():
    x, time, event, _ = simulate_cohort(1000)
    with limit_jobs(1):
        single_threaded = survival_forest(x, time, event, trees=6).risk(x, 300)
    with limit_jobs(3):
        forest = survival_forest(x, time, event, trees=6)
    assert np.array_equal(forest.risk(x, 300), single_threaded)
    assert forest.risk(x[[7]], 300) == single_threaded[7]
    assert not np.array_equal(
        survival_forest(x, time, event, 6, seed=1).risk(x, 300), single_threaded
    )


def test_forest_size_is_linear_in_nodes_and_cases():
    x, time, event, _ = simulate_cohort(5000)
    forest = survival_forest(x, time + np.arange(5000) / 5000, event, trees=2, depth=30, leaf=3)
    nodes, cases = sum(len(tree.left) for tree in forest.export(1)), (event == 1).sum()
    assert nodes > 500 and len(pickle.dumps(forest)) < 50 * (nodes + 2 * cases)


@pytest.mark.parametrize(
    "change",
    [
        {"x": [1, np.nan, 3]},
        {"x": [1, 2]},
        {"x": [1], "time": [1], "event": [1]},
        {"event": [0, 2, 0]},
        {"time": [1, -1, 1]},
        {"trees": 0},
    ],
)
def test_invalid_input_is_rejected(change):
    with pytest.raises(InputError):
        survival_forest(**{"x": [1, 2, 3], "time": [1, 2, 3], "event": [1, 0, 1]} | change)


@pytest.mark.parametrize(("x", "horizon"), [([[1, 2]], 1), ([np.nan], 1), ([1], np.nan)])
def test_invalid_prediction_input_is_rejected(x, horizon):
    with pytest.raises(InputError):
        survival_forest([1, 2, 3], [1, 2, 3], [1, 0, 1], trees=1).risk(x, horizon)


def test_out_of_bag_rows_share_no_group_with_the_subsample():
    """The outcome is noise, so only another row of the same person can predict it."""
    rng = np.random.default_rng(0)
    person = np.repeat(np.arange(400), 5)
    x, event = rng.normal(size=(400, 5))[person], (rng.random(400) < 0.3)[person]

    def compute_concordance(groups):
        data = ForestData(x, np.where(event, 1, 2), event, groups=groups)
        return data.oob_concordance(data.grow(trees=40, depth=12, leaf=3), 1)

    assert compute_concordance(None) > 0.9
    assert compute_concordance(person) == approx(0.5, abs=0.1)
