"""Develop a model on one simulated site's records, and validate it on another's."""

import polars as pl
import pytest

from pancrisk import jobs
from pancrisk.model import load_model
from pancrisk.simulate import simulate
from pancrisk.spec.loading import load_study
from pancrisk.spec.study import Study


def test_validate_recalibrates_on_external_records(tmp_path):
    bundled = load_study("general-population")
    features = {"age": {"person": "age"}, "pain": {"concept": "pain", "window": 180}}
    study = Study.model_validate(
        {key: getattr(bundled, key) for key in ("cohort", "outcome", "simulation")}
        | {"features": features, "predictors": {"candidates": [*features]}}
        | {"models": [{"kind": "cox"}], "concepts": {"pain": {"include": ["abdominal_pain"]}}}
    )
    development_site = simulate(tmp_path / "home", people=4000, study=study, enrich=40)
    validation_site = simulate(
        tmp_path / "away", people=4000, study=study, enrich=120, site=2, seed=1
    )
    jobs.run(study, development_site.data, tmp_path / "fit", quick=True)
    assert "abdominal_pain" in load_model(tmp_path / "fit").definitions.concepts

    results = jobs.validate(
        tmp_path / "fit",
        validation_site.data,
        tmp_path / "new",
        recalibrate=True,
        predictions=tmp_path / "risks.csv",
    )
    original, updated = (model["validated"] for model in results["models"])
    assert results["simulated"]
    assert original["discrimination"]["low"] > 0.55
    assert original["observed_expected"]["low"] > 1.3
    assert updated["observed_expected"]["estimate"] == pytest.approx(1, abs=0.03)
    true_mean_risk = pl.read_parquet(validation_site.truth)["risk"].mean()
    assert pl.read_csv(tmp_path / "risks.csv")["risk_updated"].mean() == pytest.approx(
        true_mean_risk, rel=0.3
    )

    # A site's code adds to the model's list. No record has this one, so no risk changes.
    site = tmp_path / "site.toml"
    site.write_text('[concepts.pain]\ncodes = { ICD10 = ["U49"] }', encoding="utf-8")
    local = jobs.validate(tmp_path / "fit", validation_site.data, site=site)
    assert local["models"][0]["validated"]["discrimination"] == original["discrimination"]


def test_demo_is_marked_as_simulated(cli, tmp_path):
    result = cli("demo", "--study", "resectability", "--out", tmp_path / "demo")
    assert result.status == 0, result.err
    assert "simulated data" in result.out
    assert load_model(tmp_path / "demo").simulated


def test_demo_reports_outcome_enrichment(cli, tmp_path):
    result = cli("demo", "--people", 3000, "--out", tmp_path / "demo")
    assert "10 times as common" in result.err
    assert "10 times as common" in (tmp_path / "demo" / "report.html").read_text(encoding="utf-8")


def test_demo_validates_at_the_second_site_of_its_study():
    bundled = load_study("general-population")
    study = Study.model_validate(
        {key: getattr(bundled, key) for key in ("cohort", "outcome", "simulation")}
        | {"features": {"age": {"person": "age"}}, "predictors": {"candidates": ["age"]}}
        | {"models": [{"kind": "cox"}]}
    )
    second_site = jobs.demo(study, None, people=4000).second_site
    assert second_site["simulated"]
    assert [model["name"] for model in second_site["models"]] == ["cox", "updated"]
    assert "No visit in the year before" in str(second_site["sections"])
