"""The main statistics against R's values on seeded synthetic data, from r_statistics.R."""

import json
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

from pancrisk import stats
from pancrisk.stats import regression
from pancrisk.stats.inference.design_effects import compute_ratio_design_effect

EXPECTED = json.loads(Path(__file__).with_name("r_statistics.json").read_text(encoding="utf-8"))
DATA = {name: np.array(values, dtype=float) for name, values in EXPECTED["data"].items()}
TIME, EVENT, Y, RISK = (DATA[name] for name in ("time", "event", "y", "risk"))
X = np.column_stack([DATA["age"], DATA["flag"], DATA["lab"]])
HORIZON, TIMES = EXPECTED["horizon"], EXPECTED["times"]
CLUSTERED = EXPECTED["clustered"]
VISITS = {name: np.array(values) for name, values in CLUSTERED["data"].items()}


def assert_fields_equal(result, expected):
    for name, value in expected.items():
        assert getattr(result, name) == approx(value), name


def test_logistic_matches_glm():
    assert_fields_equal(stats.logistic(X, Y), EXPECTED["logistic"])


@pytest.mark.parametrize("ties", ["efron", "breslow"])
def test_cox_matches_coxph(ties):
    expected = EXPECTED["cox"][ties]
    outcome = stats.SurvivalOutcome(TIME, EVENT, ties=ties)
    fit = outcome.fit(X)
    assert_fields_equal(fit, {name: expected[name] for name in ("coef", "se", "loglik")})
    assert stats.cox(X, TIME, EVENT, ties, DATA["site"]).se == approx(expected["robust_se"])
    assert regression.martingale_residuals(outcome, X, fit) == approx(expected["martingale"])
    tests = stats.proportional_hazards(outcome, X, fit)
    assert [test.statistic for test in (*tests.terms, tests.overall)] == approx(expected["zph"])


@pytest.mark.parametrize("interval", ["log", "log-log", "plain"])
def test_kaplan_meier_matches_survfit(interval):
    curve = stats.kaplan_meier(TIME, EVENT, interval=interval)
    for time, expected in zip(TIMES, EXPECTED["kaplan_meier"][interval], strict=True):
        survival = curve.estimate(time)
        assert [survival.estimate, survival.se, survival.low, survival.high] == approx(expected)


def test_nelson_aalen_matches_survfit():
    assert stats.nelson_aalen(TIME, EVENT).at(TIMES) == approx(EXPECTED["nelson_aalen"])


def test_aalen_johansen_matches_survfit():
    curve = stats.aalen_johansen(TIME, EVENT)
    for time, expected in zip(TIMES, EXPECTED["aalen_johansen"], strict=True):
        incidence = curve.estimate(time)
        assert [incidence.estimate, incidence.se] == approx(expected)


def test_log_rank_matches_survdiff():
    assert stats.log_rank(TIME, EVENT, DATA["site"]).statistic == approx(EXPECTED["log_rank"])


def test_pseudo_values_match_leave_one_out_survfit():
    assert stats.pseudo_values(TIME, EVENT, HORIZON) == approx(EXPECTED["pseudo_values"])


@pytest.mark.parametrize(
    ("name", "metric", "observed"),
    [
        ("auc", stats.auc_at, stats.Observed(Y)),
        ("harrell_c", stats.harrell_c, stats.Observed(EVENT, TIME)),
        ("uno_c", stats.uno_c, stats.Observed(EVENT, TIME, HORIZON)),
        ("calibration_slope", stats.calibration_slope, stats.Observed(Y)),
        ("calibration_intercept", stats.calibration_intercept, stats.Observed(Y)),
    ],
)
def test_metric_and_standard_error_match_r(name, metric, observed):
    result = metric(RISK, observed)
    assert [result.estimate, result.se] == approx(EXPECTED[name])


def test_compare_auc_matches_proc():
    difference = stats.compare_auc(RISK, DATA["simple_risk"], stats.Observed(Y))
    assert difference.p == approx(EXPECTED["auc_difference_p"])


@pytest.mark.parametrize(
    ("name", "metric"),
    [
        ("auc_at_horizon", stats.auc_at),
        ("brier_at_horizon", stats.brier),
        ("scaled_brier_at_horizon", stats.scaled_brier),
        ("observed_expected", stats.observed_expected),
    ],
)
def test_metric_with_censoring_and_competing_event_matches_r(name, metric):
    assert metric(RISK, stats.Observed(EVENT, TIME, HORIZON)).estimate == approx(EXPECTED[name])


@pytest.mark.parametrize("method", ["reml", "dl"])
def test_meta_analysis_matches_metafor(method):
    studies = EXPECTED["studies"]
    pooled = stats.meta_analysis(studies["estimate"], studies["se"], method=method, floor=False)
    assert_fields_equal(pooled, EXPECTED["meta_analysis"][method])


def test_pool_matches_mice():
    case = EXPECTED["rubin"]
    pooled = stats.pool(case["estimates"], case["variances"], case["df_complete"])
    assert_fields_equal(pooled, case["pooled"])


@pytest.mark.parametrize("case", EXPECTED["tables"], ids=["2x2", "3x2"])
def test_contingency_table_tests_match_r(case):
    assert stats.fisher(case["counts"]).p == approx(case["fisher_p"])
    assert stats.chi_squared(case["counts"]).p == approx(case["chi_squared_p"])


@pytest.mark.parametrize(("name", "measure"), [("RR", stats.risk_ratio), ("OR", stats.odds_ratio)])
def test_ratio_matches_metafor(name, measure):
    ratio = measure(EXPECTED["tables"][0]["counts"])
    assert [ratio.estimate, ratio.low, ratio.high] == approx(EXPECTED[name])


def test_rank_tests_match_r():
    lab = DATA["lab"]
    assert stats.rank_sum(lab[Y == 0], lab[Y == 1]).p == approx(EXPECTED["rank_sum_p"])
    groups = [lab[code == EVENT] for code in range(3)]
    assert stats.kruskal_wallis(*groups).p == approx(EXPECTED["kruskal_wallis_p"])


def test_exact_intervals_match_r():
    proportion, rate = stats.proportion(Y.sum(), len(Y)), stats.rate(Y.sum(), TIME.sum())
    assert [proportion.low, proportion.high] == approx(EXPECTED["proportion"])
    assert [rate.low, rate.high] == approx(EXPECTED["rate"])


def test_clustered_kaplan_meier_matches_survfit():
    follow_up = VISITS["time"], VISITS["event"], VISITS["weight"]
    curve = stats.kaplan_meier(*follow_up, cluster=VISITS["person"])
    for time, expected in zip(TIMES, CLUSTERED["kaplan_meier"], strict=True):
        survival = curve.estimate(time)
        assert [survival.estimate, survival.se, survival.low, survival.high] == approx(expected)


@pytest.mark.parametrize(
    ("name", "group"), [("log_rank", VISITS["flag"]), ("three_group_log_rank", VISITS["site"] % 3)]
)
def test_clustered_log_rank_matches_the_adjusted_score_test(name, group):
    test = stats.log_rank(VISITS["time"], VISITS["event"], group, cluster=VISITS["person"])
    assert test.statistic == approx(CLUSTERED[name])


def test_clustered_proportional_hazards_matches_the_adjusted_cox_zph():
    x = np.column_stack([VISITS["age"], VISITS["lab"]])
    outcome = stats.SurvivalOutcome(
        VISITS["time"], VISITS["event"], ties="breslow", cluster=VISITS["person"]
    )
    tests = stats.proportional_hazards(outcome, x, outcome.fit(x), transform="identity")
    assert [test.statistic for test in (*tests.terms, tests.overall)] == approx(CLUSTERED["zph"])


@pytest.mark.parametrize(
    ("name", "denominator"), [("proportion", VISITS["time"] > 0), ("rate", VISITS["time"])]
)
def test_design_effect_matches_the_ratio_of_sandwich_variances(name, denominator):
    effect = compute_ratio_design_effect(VISITS["event"] == 1, denominator, VISITS["person"])
    assert effect == approx(CLUSTERED[name])
