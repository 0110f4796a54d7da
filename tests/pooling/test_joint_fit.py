"""`pool --refit` equals a fit to all the rows. R's values are from r_pooling.R."""

import numpy as np
import polars as pl
import pytest

import pancrisk
from pancrisk import stats
from pancrisk.model.schema import Term
from pancrisk.pipeline.pooling.regression import compute_baseline_hazard
from pancrisk.stats.regression import logistic
from tests.pooling.support import (
    MARKERS,
    R,
    fit_model,
    get_coefficients,
    refit_until_converged,
    simulate_site,
    write_sums,
)

GUSTO_TERMS = ["age", "female", "sho", "hig", "dia", "hyp", "hrt"]


def get_standard_errors(model):
    return np.sqrt(np.diag(model.steps[0].covariance))


def test_sixteen_regions_equal_the_fit_to_all_rows_within_four_rounds(gusto_regions, tmp_path):
    start = fit_model(gusto_regions[0], GUSTO_TERMS, {"event": "day30"}, penalty="none")
    result = refit_until_converged(start, gusto_regions, tmp_path, penalty="none")
    assert result["round"] <= 4
    assert (result["people"], result["events"]) == (40_830, 2_851)
    assert get_coefficients(result.model) == pytest.approx(R["common"]["coef"], abs=1e-6, rel=0)
    assert get_standard_errors(result.model) == pytest.approx(R["common"]["se"], rel=1e-4)


def test_site_baselines_equal_a_fit_with_an_intercept_for_each_region(gusto_regions, tmp_path):
    start = fit_model(gusto_regions[5], GUSTO_TERMS, {"event": "day30"})
    result = refit_until_converged(start, gusto_regions, tmp_path, penalty="none", baseline="site")
    assert result["round"] <= 4
    assert get_coefficients(result.model)[1:] == pytest.approx(R["by_site"]["slopes"], abs=1e-6)
    intercepts = [
        get_coefficients(result.models[name])[0] for name in result["site_models"].values()
    ]
    assert intercepts == pytest.approx(R["by_site"]["intercepts"], abs=1e-6, rel=0)
    risks = result.model.predict(pancrisk.read_table(pl.concat(gusto_regions))).risk
    assert risks.sum() == pytest.approx(2_851, abs=1)


def test_cox_model_equals_the_stratified_fit_for_both_causes(shared, tmp_path):
    frame = pl.read_csv(shared / "samples" / "pbc" / "pbc.csv", infer_schema_length=None)
    names = ["age", "bili", "albumin", "edema"]
    frames = [
        frame.filter(pl.col("id") % 3 == site).select("time", "status", *names) for site in range(3)
    ]
    outcome = {"event": "status", "event_values": [2], "competing_values": [1]}
    outcome |= {"time": "time", "horizon": 1825}
    start = fit_model(frames[0], names, outcome, kind="cox", penalty="none")
    result = refit_until_converged(start, frames, tmp_path, penalty="none", baseline="site")
    assert result["review_terms"]["model.json"] == ["edema (for death)"]
    for step_name, expected in {"_score": "event", "_death_score": "competing"}.items():
        expected = R["cox"][expected]
        assert get_coefficients(result.internal.model, step_name)[1:] == pytest.approx(
            expected["coef"], abs=1e-6, rel=0
        )
        models = [result.internal.models[name] for name in result["site_models"].values()]
        steps = [next(step for step in model.steps if step.name == step_name) for model in models]
        hazards = [compute_baseline_hazard(start, step) * np.exp(step.intercept) for step in steps]
        assert hazards == pytest.approx(expected["hazard"], rel=1e-5)
    risks = result.internal.model.predict(pancrisk.read_table(frame.select(names))).risk
    event = frame["status"].replace_strict({0: 0, 2: 1, 1: 2}).to_numpy()
    observed = stats.Observed(event, frame["time"].to_numpy(), 1825)
    assert risks.mean() == pytest.approx(observed.risk.estimate, rel=0.05)


def test_five_small_sites_predict_better_together_than_any_alone(tmp_path):
    """Calibration is the mean distance from the true risk. benchmarks/pooling.py repeats this."""
    frames = [simulate_site(seed) for seed in range(5)]
    fresh = simulate_site(99, 40_000)
    table, observed = pancrisk.read_table(fresh), stats.Observed(fresh["cancer"].to_numpy())

    def evaluate(model):
        risk = model.predict(table).risk
        return stats.auc_at(risk, observed).estimate, np.abs(
            risk - fresh["truth"].to_numpy()
        ).mean()

    alone = [fit_model(frame, MARKERS) for frame in frames]
    result = refit_until_converged(alone[0], frames, tmp_path)
    assert result["round"] <= 3
    auc, error = evaluate(result.model)
    assert auc > max(evaluate(model)[0] for model in alone)
    assert error < min(evaluate(model)[1] for model in alone)


def test_ridge_shrinks_coefficients_of_noise_toward_zero(tmp_path):
    frames = [simulate_site(seed) for seed in range(3)]
    start = fit_model(frames[0], MARKERS[5:])
    ridge, unpenalized = (
        get_coefficients(refit_until_converged(start, frames, tmp_path, penalty=penalty).model)[1:]
        for penalty in ("ridge", "none")
    )
    assert np.linalg.norm(ridge) < 0.7 * np.linalg.norm(unpenalized)


def test_distant_start_converges_in_few_rounds(tmp_path):
    """The start predicts a twentieth of the cases, and none of a flag's odds ratio of about 8."""
    frames = [
        simulate_site(seed, 1500).with_columns(flag=pl.col("truth") > 0.15) for seed in range(3)
    ]
    start = fit_model(frames[0], ["flag", "marker_7"], penalty="none")
    terms = tuple(Term(of=term.of, times=0.0) for term in start.steps[0].terms)
    step = start.steps[0].model_copy(update={"intercept": -6.2, "terms": terms})
    start = start.replace_fields(steps=(step, *start.steps[1:]))
    result = refit_until_converged(start, frames, tmp_path, penalty="none")
    rows = pl.concat(frames)
    x = rows.select(pl.col(str(term.of)).cast(pl.Float64) for term in terms)
    assert result["round"] <= 5
    assert get_coefficients(result.model) == pytest.approx(
        logistic(x, rows["cancer"]).coef, abs=1e-6
    )


def test_level_that_one_site_lacks_is_fitted_from_the_others(tmp_path):
    levels = [["never", "former", "heavy"]] * 2 + [["never", "former"]]
    frames = [
        simulate_site(seed, 1200).with_columns(smoking=np.resize(site_levels, 1200))
        for seed, site_levels in enumerate(levels)
    ]
    start = fit_model(frames[0], ["marker_0", "smoking"], penalty="none")
    result = refit_until_converged(start, frames, tmp_path, penalty="none")
    expected = fit_model(pl.concat(frames), ["marker_0", "smoking"], penalty="none")
    assert get_coefficients(result.model) == pytest.approx(get_coefficients(expected), abs=1e-6)

    without_level = [frame.filter(pl.col("smoking") != "heavy") for frame in frames]
    result = pancrisk.pool(write_sums(start, without_level, tmp_path), refit=True, penalty="none")
    index = [term.label for term in start.steps[0].terms].index("smoking=heavy") + 1
    assert get_coefficients(result.model)[index] == get_coefficients(start)[index]
    assert "do not determine smoking=heavy" in str(result["sections"][0])


def test_missing_inputs_are_fitted_as_they_are_scored(tmp_path):
    """At the maximum, the residuals of the deployed risks sum to 0 among the tested and the rest."""
    is_tested = pl.col("marker_1") + pl.col("marker_6") > 0
    frames = [
        simulate_site(seed, 1500).with_columns(pl.when(is_tested).then("marker_0"))
        for seed in range(3)
    ]
    start = fit_model(frames[0], MARKERS[:3], splines={"knots": 3})
    assert start.indicator_inputs == ("marker_0",)
    model = refit_until_converged(start, frames, tmp_path, penalty="none").model
    rows = pl.concat(frames)
    residuals = rows["cancer"].to_numpy() - model.predict(pancrisk.read_table(rows)).risk
    is_missing = rows["marker_0"].is_null().to_numpy()
    term = [term for term in model.steps[0].terms if "marker_2" in term.of.names][-1]
    last_term = term.of.evaluate(pancrisk.read_table(rows)).to_floats()
    sums = [
        residuals[is_missing].sum(),
        residuals[~is_missing].sum(),
        residuals @ last_term,
    ]
    assert sums == pytest.approx([0, 0, 0], abs=1e-4)


def test_input_without_an_imputer_is_imputed_at_the_site(tmp_path):
    frames = [simulate_site(seed, 1500) for seed in range(2)]
    start = fit_model(frames[0], MARKERS[:2], penalty="none")
    assert not start.fills
    complete = refit_until_converged(start, frames, tmp_path, penalty="none")
    frames[1] = frames[1].with_columns(pl.when(pl.col("marker_7") < 1.3).then("marker_0"))
    result = refit_until_converged(start, frames, tmp_path, penalty="none")
    assert result["people"] == 3000
    difference = np.subtract(get_coefficients(result.model), get_coefficients(complete.model))
    assert (np.abs(difference) < get_standard_errors(complete.model)).all()


def test_sampling_weights_give_the_weighted_fit_and_its_variance(tmp_path):
    weight = pl.when("cancer").then(1.0).otherwise(10.0)
    frames = [simulate_site(seed, 900).with_columns(weight=weight) for seed in range(2)]
    site = pancrisk.spec.site.Site(rows={"weights": "weight"})
    model = fit_model(frames[0], MARKERS[:2], penalty="none")
    for _ in range(5):
        paths = write_sums(model, frames, tmp_path, site)
        model = pancrisk.pool(paths, refit=True, penalty="none").model
    rows = pl.concat(frames)
    expected = logistic(rows.select(MARKERS[:2]), rows["cancer"], sampling=rows["weight"])
    assert get_coefficients(model) == pytest.approx(expected.coef, abs=1e-6)
    assert get_standard_errors(model) == pytest.approx(expected.se, rel=1e-5)


def test_flag_that_no_case_has_needs_a_penalty(tmp_path):
    flag = (pl.col("marker_7") > 1) & ~pl.col("cancer")
    frames = [simulate_site(seed).with_columns(flag=flag) for seed in range(2)]
    start = fit_model(frames[0], ["marker_0", "flag"], penalty="ridge")
    with pytest.raises(pancrisk.InputError, match=r"No case at any site has flag.*--penalty ridge"):
        refit_until_converged(start, frames, tmp_path, penalty="none")
    result = refit_until_converged(start, frames, tmp_path)
    assert result["review_terms"] == {"model.json": ["flag"]}
    assert result.model.steps[0].covariance is None
