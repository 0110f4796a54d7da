"""Records that end on one date, so that late entrants cannot be followed to the horizon."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from pancrisk import stats
from pancrisk.core.table import Column, SparseColumn
from pancrisk.document.disclosure_control import apply_disclosure_control
from pancrisk.errors import InputError
from pancrisk.evaluation.evaluate import evaluate
from pancrisk.evaluation.performance import compute_performance
from pancrisk.fitting.dataset import prepare_dataset
from pancrisk.fitting.horizon_outcomes import build_training_outcome, build_validation_outcome
from pancrisk.fitting.learner_result import WarningKind
from pancrisk.fitting.recipe import Recipe
from pancrisk.pipeline.development import develop_models
from pancrisk.pipeline.external_validation import run_external_validation
from pancrisk.pipeline.study_run import build_sample
from pancrisk.report.analyses._two_by_two import compute_accuracy_cells
from pancrisk.report.sections.development import iter_warnings
from pancrisk.report.sections.fit_warnings import describe_warning
from pancrisk.spec.all_codes import CodeColumns
from tests.fitting.support import make_study, make_table

HORIZON = 730


def simulate_accrual(row_count, seed=0, trend=0.0, death_rate=0.05, death_slope=0.5):
    """Five years of entry, of which the last two end before the horizon.

    `trend` is the log hazard ratio per year of entry.
    """
    rng = np.random.default_rng(seed)
    age, entry = rng.normal(size=row_count), rng.uniform(0, 5, row_count)
    hazard, death_hazard = (
        0.1 * np.exp(0.7 * age + trend * (entry - 2.5)),
        death_rate * np.exp(death_slope * age),
    )
    total_hazard = hazard + death_hazard
    times = [
        np.minimum((5 - entry) / 2, rng.exponential(2**age / 0.3)),
        rng.exponential(1 / hazard),
        rng.exponential(1 / death_hazard),
    ]
    return make_table(
        age=age,
        entry=entry,
        year=2015 + np.floor(entry),
        years_registered=entry + rng.normal(0, 0.7, row_count),
        centre=np.where(rng.random(row_count) < 0.5, "a", np.where(entry > 3.2, "late", "b")),
        status=np.argmin(times, axis=0),
        days=np.ceil(np.min(times, axis=0) * HORIZON),
        true_risk=hazard / total_hazard * -np.expm1(-total_hazard),
        uncensored_case=times[1] <= np.minimum(times[2], 1),
    )


@pytest.mark.parametrize("name", ["year", "entry", "years_registered", "centre"])
def test_calendar_predictor_biases_no_measure(name):
    study = make_study("cox", predictors={"candidates": ["age", name]})
    dataset = prepare_dataset(simulate_accrual(60_000), study)
    table, observed = dataset.table, dataset.outcome.to_observed()
    risk = table["true_risk"].values
    expected = compute_performance(risk, stats.Observed(table["uncensored_case"].values))
    actual = compute_performance(risk, observed)
    assert observed.risk.estimate == pytest.approx(table["uncensored_case"].values.mean(), rel=0.03)
    assert actual.auc.estimate == pytest.approx(expected.auc.estimate, abs=0.01)
    assert actual.slope.estimate == pytest.approx(expected.slope.estimate, abs=0.04)
    # Half of this group is censored by the end of the records, which the weights ignore.
    is_in_group = np.abs(table["entry"].values - 3) < 1
    assert observed.estimate_risk(is_in_group).estimate == pytest.approx(
        table["uncensored_case"].values[is_in_group].mean(), rel=0.04
    )


@pytest.mark.parametrize("name", ["year", "centre"])
@pytest.mark.parametrize(
    "learner",
    [{"kind": "logistic"}, {"kind": "sparse-logistic"}, {"kind": "xgboost", "trials": 1}],
    ids=lambda learner: learner["kind"],
)
def test_late_entry_is_not_learned_as_a_risk_factor(learner, name):
    table = simulate_accrual(20_000)
    study = make_study(learner, predictors={"candidates": ["age", name]})
    (fitted,) = Recipe(study).develop(prepare_dataset(table, study))
    late = table.take(table["entry"].values > 4)
    assert fitted.model.predict(late).risk.mean() == pytest.approx(
        late["true_risk"].values.mean(), rel=0.15
    )
    (warning,) = (
        w for w in fitted.learner_result.warnings if w.kind == WarningKind.UNFOLLOWED_ROWS
    )
    # Two of five years; and half of the last 1.8 years.
    assert f"(about {'40%' if name == 'year' else '18%'})" in describe_warning(warning)


def test_index_date_marks_unfollowed_rows_in_a_table_of_all_codes():
    table = simulate_accrual(5000)
    entry = table["entry"].values
    rows = np.flatnonzero(entry > 4).astype(np.int32)
    new_code = SparseColumn(rows, Column("flag", np.ones(len(rows))), 0.0)
    codes = CodeColumns(columns={"new_code": new_code}, row_count=5000, features={}, concepts={})
    table = replace(table.with_columns({"index_date": Column("date", entry * 365)}), sparse=codes)
    dataset = prepare_dataset(table, make_study("cox", predictors={"candidates": ["age"]}))
    weights = build_training_outcome(dataset).to_observed().complete
    assert not weights[dataset.table["entry"].values > 3.01].any()
    assert weights[dataset.outcome.cases & (dataset.table["entry"].values < 2.9)].all()


def test_forest_continues_a_leaf_that_is_censored_before_the_horizon():
    table = simulate_accrual(40_000)
    year, time, event = (table[name].values for name in ("year", "days", "status"))
    forest = stats.survival_forest(year, time, event, trees=10, depth=6)
    # The last year's own curve ends at half of the horizon, and so at about half of the risk.
    risks = forest.risk([2015, 2019], HORIZON)
    assert risks[1] == pytest.approx(risks[0], rel=0.12)


def test_two_censoring_ratios_give_each_group_its_own_estimates():
    table = simulate_accrual(3000)
    time, event, is_old = table["days"].values, table["status"].values, table["age"].values > 1
    observed = stats.Observed(event, time, HORIZON, censoring_ratio=np.where(is_old, 1.0, 2.0))
    risk = 0.0
    for rows in (is_old, ~is_old):
        weights = stats.censoring_weights(time[rows], event[rows], HORIZON)
        np.testing.assert_allclose(observed.complete[rows], weights)
        estimate = stats.aalen_johansen(time[rows], event[rows]).estimate(HORIZON)
        assert observed.estimate_risk(rows).estimate == pytest.approx(estimate.estimate)
        assert observed.estimate_risk(rows).se == pytest.approx(estimate.se)
        risk += rows.mean() * estimate.estimate
    assert observed.risk.estimate == pytest.approx(risk)


def to_frame(table):
    return pl.DataFrame({name: table[name].values for name in ("age", "year", "days", "status")})


def test_calendar_trend_biases_no_measure_of_run_or_validate():
    table = simulate_accrual(30_000, trend=0.3)
    study = make_study("cox", predictors={"candidates": ["age", "year"]})
    run = develop_models(study, to_frame(table), base_directory=Path())
    model, earlier = run.best_model.fitted_model.model, table.take(table["year"].values < 2018)
    expected = compute_performance(
        model.predict(earlier).risk, stats.Observed(earlier["uncensored_case"].values)
    )
    validation = run_external_validation(model, to_frame(table), None, seed=0, memory=None)
    for actual in (
        run.best_model.validated,
        compute_performance(run.held_out_risks[0].values, run.held_out_sample.observed),
        compute_performance(validation.score, validation.sample.observed),
    ):
        assert actual.auc.estimate == pytest.approx(expected.auc.estimate, abs=0.01)
        assert actual.slope.estimate == pytest.approx(expected.slope.estimate, abs=0.05)
        assert actual.observed_expected.estimate == pytest.approx(
            expected.observed_expected.estimate, abs=0.03
        )
    # The youngest few are lost to follow-up, and form a second unfollowed range.
    assert (
        len(run.held_out_sample) == len(validation.sample) == pytest.approx(len(earlier), rel=0.01)
    )
    assert len(run.sample) == len(run.test_sample) == len(table)
    assert any("values of year" in str(warning) for warning in iter_warnings(run))
    ((reason, count),) = validation.dataset.removed
    assert "year" in reason
    assert count == len(table) - len(validation.sample)


def test_imputed_calendar_predictor_is_not_learned_as_a_risk_factor():
    table = simulate_accrual(20_000)
    year = np.where(np.arange(len(table)) % 3, table["year"].values, np.nan)
    study = make_study("logistic", predictors={"candidates": ["age", "year"]})
    model = Recipe(study).fit(table.with_columns({"year": Column("number", year)}))
    late = table.take(table["entry"].values > 4)
    assert model.predict(late).risk.mean() == pytest.approx(
        late["true_risk"].values.mean(), rel=0.15
    )


def test_ages_at_which_nearly_everyone_dies_are_not_unfollowed():
    table = simulate_accrual(40_000, death_rate=1.0, death_slope=1.5)
    dataset = prepare_dataset(table, make_study("cox", predictors={"candidates": ["age", "year"]}))
    is_old = dataset.table["age"].values > 1
    is_marked = build_training_outcome(dataset).is_unfollowed
    np.testing.assert_array_equal(is_marked[is_old], dataset.table["year"].values[is_old] >= 2018)


def test_temporal_validation_rejects_a_test_period_that_is_not_followed():
    validation = {"scheme": "by-date", "column": "entry", "test_from": 3.5}
    study = make_study("cox", predictors={"candidates": ["age"]}, validation=validation)
    with pytest.raises(InputError, match=r"entry from 3\.5 is followed to the horizon of 730"):
        evaluate(prepare_dataset(simulate_accrual(2000), study), study)


def test_group_that_is_not_followed_has_no_observed_risk():
    study = make_study("cox", predictors={"candidates": ["age"]})
    dataset = prepare_dataset(simulate_accrual(2000), study)
    cell = build_sample(dataset, study).make_observed_risk_cell(dataset.table["entry"].values > 4)
    assert cell.value is None


def test_predictive_value_of_a_test_allows_for_censoring():
    study = make_study("cox", predictors={"candidates": ["age"]})
    dataset = prepare_dataset(simulate_accrual(20_000), study)
    sample, is_positive = build_sample(dataset, study), dataset.table["age"].values > 1
    cells = compute_accuracy_cells(sample, is_positive, sample.cases)
    ppv = apply_disclosure_control(cells, suppress_small_counts=False)["Positive predictive value"]
    assert ppv["estimate"] == pytest.approx(
        dataset.table["uncensored_case"].values[is_positive].mean(), rel=0.05
    )


def test_one_row_censored_after_the_horizon_does_not_replace_those_censored_at_it():
    time, event = [100, *[HORIZON] * 5, HORIZON + 1], [1, *[0] * 6]
    assert stats.censoring_weights(time, event, HORIZON) == pytest.approx(np.ones(7))


def test_ten_year_auc_in_rotterdam_agrees_with_risk_regression(shared):
    frame = pl.read_csv(shared / "reference/data/rotterdam.csv")
    names = ["year", "age", "nodes"]
    study = make_study(
        "cox",
        predictors={"candidates": names},
        outcome={"event": "death", "time": "dtime", "horizon": 3652},
    )
    table = make_table(**{name: frame[name].to_numpy() for name in (*names, "death", "dtime")})
    dataset = prepare_dataset(table, study)
    outcome = build_validation_outcome(dataset)
    year, age, nodes = (dataset.table[name].values for name in names)
    np.testing.assert_array_equal(outcome.is_unfollowed, year > 1990)
    # R: Score(list(score), Surv(dtime, death) ~ year + age + nodes, subset(rotterdam, year <= 1990),
    # times = 3652, cens.model = "cox"). Its weights assume proportional hazards, hence the tolerance.
    # With Kaplan-Meier weights it gives 0.708, and 0.686 in all the years.
    score = 0.6 * np.log1p(nodes) + 0.015 * age - 0.03 * year
    assert stats.auc_at(score, outcome.to_observed()).estimate == pytest.approx(0.7217, abs=0.005)
