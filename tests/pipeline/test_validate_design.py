"""`validate` measures as `run` does, and applies the site's sampling design."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

from pancrisk import stats
from pancrisk.evaluation.evaluate import evaluate
from pancrisk.evaluation.performance import compute_performance
from pancrisk.fitting.dataset import prepare_dataset
from pancrisk.fitting.recipe import Recipe
from pancrisk.pipeline.external_validation import run_external_validation
from pancrisk.report.release import build_document
from pancrisk.report.sections.screening import make_yield_cells
from pancrisk.report.validation_report import build_validation_report
from tests.evaluation.test_sampling_design import sample_case_control
from tests.fitting.support import make_binary_study, make_study, make_table, simulate_clinic


def run_validation(model, columns, site=None):
    return run_external_validation(model, pl.DataFrame(columns), site, seed=0, memory=None)


def test_run_and_validate_compute_equal_measures():
    table, names = simulate_clinic(missing=0), ["age", "marker", "status", "days"]
    study = make_study("logistic", "cox", predictors={"candidates": names[:2]})
    for model_evaluation in evaluate(prepare_dataset(table, study), study).models:
        validation = run_validation(
            model_evaluation.fitted_model.model, {name: table[name].values for name in names}
        )
        actual = compute_performance(validation.score, validation.sample.observed).get_estimates()
        for name, expected in model_evaluation.apparent.get_estimates().items():
            assert actual[name].estimate == pytest.approx(expected.estimate, abs=1e-5), name


def test_validate_clusters_its_intervals_by_person():
    rng = np.random.default_rng(0)
    x = rng.normal(size=600)
    y = rng.random(600) < expit(x - 1)
    model = Recipe(make_binary_study(["x"])).fit(make_table(x=x, y=y))
    person = np.repeat(np.arange(600), 5)
    columns = {"pid": person, "x": x[person] + rng.normal(0, 0.01, 3000), "y": y[person]}
    validation = run_validation(model, columns)
    assert validation.dataset.person_count == 600
    actual = compute_performance(validation.score, validation.sample.observed).auc
    assert actual.se == pytest.approx(stats.auc(x, y).se, rel=0.02)


@pytest.mark.parametrize("design", ["prevalence", "weights"])
def test_validate_weights_a_case_control_sample_and_states_the_design(tmp_path, design):
    population, sample = sample_case_control()
    model = Recipe(make_binary_study(["a", "b"], {"kind": "logistic", "penalty": "none"})).fit(
        make_table(**population)
    )
    site = tmp_path / "site.toml"
    site.write_text(
        f'[outcome]\nevent = "y"\nprevalence = {population["y"].mean()}'
        if design == "prevalence"
        else '[rows]\nweights = "weight"'
    )
    validation = run_validation(model, sample, site)
    document = build_document(
        build_validation_report(validation, recalibrate=True), is_internal=True
    )
    for model_summary in document["models"]:
        assert model_summary["validated"]["observed_expected"]["estimate"] == pytest.approx(
            1, abs=0.06
        )
    expected_text = "a case-control sample" if design == "prevalence" else "a weighted sample"
    assert expected_text in str(document["sections"][0])

    flagged = make_yield_cells(validation.sample, validation.score >= 0.02)["Flagged"]
    expected = np.mean(model.predict(make_table(**population)).risk >= 0.02)
    assert flagged.compute(flagged.counts[0].n) == pytest.approx(expected, rel=0.1)
