import tomllib
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy.special import expit, logit

from benchmarks.bench_scoring import create_patients
from pancrisk import jobs, stats
from pancrisk.errors import InputError
from pancrisk.evaluation.recalibration import (
    CalibrationUpdate,
    apply_calibration_update,
    cross_fit,
    fit_recalibration,
)
from pancrisk.fitting.outcome import Outcome
from pancrisk.model import load_model
from pancrisk.pipeline.external_validation import run_external_validation
from pancrisk.tables import read_table


def generate_clinic(row_count=4000):
    rng = np.random.default_rng(0)
    frame = pl.DataFrame(
        {
            "age": rng.integers(45, 90, row_count),
            "sex": rng.choice(["F", "M"], row_count),
            "haemoglobin": rng.uniform(70, 119, row_count).round(),
            "mcv": rng.uniform(60, 95, row_count).round(),
        }
    )
    risk = load_model("idiom-approx").predict(read_table(frame)).risk
    return frame.with_columns(cancer=rng.random(row_count) < expit(0.7 + logit(risk))), risk


@pytest.fixture
def site(tmp_path):
    (tmp_path / "site.toml").write_text('[outcome]\nevent = "cancer"\n')
    return tmp_path / "site.toml"


def test_validate_reports_imputed_complete_case_and_updated_performance(tmp_path, site):
    frame, risk = generate_clinic()
    row = pl.int_range(pl.len())
    incomplete_frame = frame.with_columns(
        mcv=pl.when(row % 5 > 0).then("mcv"), age=pl.when(row == 1).then(400).otherwise("age")
    )
    results = jobs.validate(
        "idiom-approx", incomplete_frame, tmp_path / "out", site=site, recalibrate=True
    )
    original, updated = results["models"]
    is_complete = (np.arange(4000) % 5 > 0) & (np.arange(4000) != 1)
    expected = stats.auc(risk[is_complete], frame["cancer"].to_numpy()[is_complete]).estimate
    assert results["people"] == 3999
    assert original["complete_cases"]["discrimination"]["estimate"] == round(expected, 3)
    assert original["validated"]["intercept"]["estimate"] == pytest.approx(0.7, abs=0.15)
    assert updated["validated"]["observed_expected"]["estimate"] == pytest.approx(1, abs=0.02)
    prediction = load_model(tmp_path / "out").predict(read_table(frame))
    assert prediction.risk.mean() == pytest.approx(frame["cancer"].mean(), rel=0.03)
    assert (prediction.low < prediction.risk).all()
    assert "The risks are too low" in (tmp_path / "out/report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "formula",
    [
        "`Hb (g/dL)`",
        "(`Hb (g/dL)` + `Repeat (g/dL)`) / 2",
        "coalesce(`Hb (g/dL)`, `Repeat (g/dL)`)",
        "`Hb (g/dL)` * 10",
        "coalesce(`Hb (g/dL)` / 0.1, `Lab (g/L)`)",
        "coalesce(`Hb (g/dL)`, `Lab (g/L)`)",
    ],
)
def test_site_formula_preserves_or_converts_unit(site, formula):
    frame, risk = generate_clinic(400)
    haemoglobin_g_dl = pl.col("haemoglobin") / 10
    site_columns = {
        "Hb (g/dL)": haemoglobin_g_dl,
        "Repeat (g/dL)": haemoglobin_g_dl,
        "Lab (g/L)": "haemoglobin",
    }
    frame = frame.with_columns(**site_columns).drop("haemoglobin")
    site.write_text(f'{site.read_text()}[derived]\nhaemoglobin = "{formula}"')
    run_validation = partial(
        run_external_validation, "idiom-approx", frame, site, seed=0, memory=None
    )
    if formula == "coalesce(`Hb (g/dL)`, `Lab (g/L)`)":
        with pytest.raises(InputError, match="mixes g/dL and g/L"):
            run_validation()
    else:
        assert np.sort(run_validation().score) == pytest.approx(np.sort(risk), rel=1e-5)


def test_error_lists_all_missing_columns(tmp_path):
    frame = generate_clinic(50)[0].rename({"age": "Years old", "mcv": "Cell volume"})
    with pytest.raises(InputError, match=r"'event' or 'age' or 'mcv'.*Years old") as error:
        jobs.validate("idiom-approx", frame, tmp_path / "out")
    assert [*tomllib.loads(str(error.value).split("\n", 1)[1])["derived"]] == ["age", "mcv"]


def test_validate_rejects_months_and_defaults_to_model_horizon(site):
    frame = create_patients(400).with_columns(
        cancer=pl.col("age") > 80, **{"Seen (months)": 1 + pl.col("id") % 40}
    )
    site.write_text('[outcome]\nevent = "cancer"\ntime = "Seen (months)"')
    run_validation = partial(
        run_external_validation, "boursi-prediabetes", frame, site, seed=0, memory=None
    )
    with pytest.raises(InputError, match="is in months"):
        run_validation()
    days = '[derived]\ndays = "`Seen (months)` * 30.4375"'
    site.write_text(f'[outcome]\nevent = "cancer"\ntime = "days"\n{days}')
    assert run_validation().outcome.horizon == load_model("boursi-prediabetes").horizon


def test_rule_is_validated_by_band_and_rejects_recalibration(tmp_path, site):
    frame = generate_clinic()[0].with_columns(jaundice=pl.col("mcv") < 65)
    results = jobs.validate("nice-ng12", frame, tmp_path / "out", site=site)
    referral_row = results["sections"][0]["blocks"][-1]["rows"][0]
    assert referral_row[0] == "refer"
    assert referral_row[1]["count"] == pytest.approx(frame["jaundice"].sum(), abs=2)
    with pytest.raises(InputError, match="predicts no risk"):
        jobs.validate("nice-ng12", frame, tmp_path / "out", site=site, recalibrate=True)


def test_error_names_missing_input(tmp_path, site):
    with pytest.raises(InputError, match=r"no column 'mcv'.*--site"):
        jobs.validate("idiom-approx", generate_clinic()[0].drop("mcv"), tmp_path / "out", site=site)


@pytest.mark.parametrize(("intercept", "slope"), [(0.5, 1.0), (-0.4, 0.6)])
def test_fit_update_recovers_true_parameters(intercept, slope):
    rng = np.random.default_rng(1)
    log_odds = rng.normal(-2, 1.2, 30_000)
    event = (rng.random(30_000) < expit(intercept + slope * log_odds)).astype(np.int8)
    update = fit_recalibration(expit(log_odds), Outcome(event))
    assert (update.intercept, update.slope) == pytest.approx((intercept, slope), abs=0.06)
    assert (update.slope == 1) == (slope == 1)


def test_cross_fit_excludes_outcomes_of_same_fold():
    # Twelve cases in ten folds of 10: a fold that contains two leaves 10 in 90, and the rest 11.
    event = (np.arange(100) < 12).astype(np.int8)
    risks = cross_fit(np.full(100, 0.5), Outcome(event), "tested", None, 0)
    assert np.sort(risks) == pytest.approx([10 / 90] * 20 + [11 / 90] * 80)


def test_update_applies_to_risk_with_imputed_input():
    model = load_model(Path(__file__).parents[1] / "stored/2/model.json")
    risk = (
        apply_calibration_update(model, CalibrationUpdate(0.3, 0.8))
        .predict(read_table({"age": [80]}))
        .risk
    )
    assert risk == pytest.approx([expit(0.3 + 0.8 * (-8 + 4 + 0.8 + 1 + np.log(2 * 1.5)))])


def test_successive_updates_compose():
    frame, risk = generate_clinic(50)
    once = apply_calibration_update(load_model("idiom-approx"), CalibrationUpdate(0.3, 0.8))
    twice = apply_calibration_update(once, CalibrationUpdate(-0.1))
    assert twice.predict(read_table(frame)).risk == pytest.approx(expit(0.2 + 0.8 * logit(risk)))
