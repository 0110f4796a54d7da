"""The general-population and new-onset-diabetes studies, on small simulated populations."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from benchmarks.truth_check import PLANS, run_checks
from pancrisk import jobs
from pancrisk.cohort.extraction import build_study_cohort
from pancrisk.core.table import Column
from pancrisk.document.disclosure_control import apply_disclosure_control
from pancrisk.pipeline.development import develop_models
from pancrisk.report.development_report import build_development_report
from pancrisk.report.release import build_document
from pancrisk.simulate import simulate
from pancrisk.spec.features import expand_features, resolve_dependencies
from pancrisk.spec.loading import load_study
from pancrisk.spec.report import Comparator
from pancrisk.tables import write_table
from tests.studies.consistency import assert_consistent
from tests.studies.report_helpers import get_table_texts


def build_checked_report(run):
    """Assert that all analyses completed. Return the results and each section's blocks by title."""
    results = build_development_report(run)
    for is_internal in (False, True):
        assert_consistent(build_document(results, is_internal=is_internal))
    sections = apply_disclosure_control(results.sections, suppress_small_counts=True)
    analyses = [section for section in sections if section["name"].startswith("analysis-")]
    assert len(analyses) == len(run.study.analyses)
    for section in analyses:
        assert "caution" not in {block["type"] for block in section["blocks"]}, section["title"]
    return results, {section["title"]: section["blocks"] for section in sections}


@pytest.mark.parametrize("name", PLANS)
def test_published_procedure_censors_death_and_imputes_before_splitting(name):
    study, published = load_study(name), load_study(name).published()
    assert (study.outcome.death, published.outcome.death) == ("competes", "censors")
    assert published.validation.impute_first and not study.validation.impute_first
    assert published.validation.scheme == study.validation.scheme


def test_general_population_develops_on_records_and_validates_externally(tmp_path):
    study = load_study("general-population")
    assert len(expand_features(study.features)) > 500
    development_site = simulate(tmp_path / "home", study=study, people=5000, enrich=100)
    run = develop_models(study, development_site.data, base_directory=Path(), quick=True)
    assert not run.data.unavailable
    results, sections = build_checked_report(run)
    assert {"i", "iv"} <= get_table_texts(sections["Stage at diagnosis"], "risk-by-group").keys()
    assert (
        results.models["models/variant-early-detection.json"].model.definitions.cohort.landmark
        == 90
    )
    forced = run.evaluation.models[1].fitted_model.candidates
    assert {*run.best_model.fitted_model.learner_result.predictors, "bmi", "ever_smoked"} <= set(
        forced
    )

    validation_site = simulate(tmp_path / "away", study=study, people=4000, enrich=100, site=2)
    model, site = results.models["model.json"].model, study.simulation.second_site
    document = jobs.validate(
        model, validation_site.data, tmp_path / "out", site=site, recalibrate=True
    )
    original, updated = (model_summary["validated"] for model_summary in document["models"])
    assert original["discrimination"]["low"] > 0.6
    assert updated["observed_expected"]["estimate"] == pytest.approx(1, abs=0.05)


def test_new_onset_diabetes_runs_on_table_with_custom_comparator(tmp_path):
    study = load_study("new-onset-diabetes")
    study = study.with_changes({"simulation": {"regions": ["North", "South", "West"]}}, "test")
    table = build_study_cohort(
        study, simulate(tmp_path / "r", study=study, people=2500, enrich=30).data
    ).table
    score = Column("number", np.minimum(np.exp(0.06 * (table["age"].to_floats() - 100)), 1))
    write_table(table.with_columns({"qcancer": score}), tmp_path / "table.parquet")
    compare = (*study.report.compare, Comparator(score="qcancer", is_risk=True))
    excluded = (*study.predictors.exclude, "qcancer")
    study = study.model_copy(
        update={
            "report": study.report.model_copy(update={"compare": compare}),
            "predictors": study.predictors.model_copy(update={"exclude": excluded}),
        }
    )
    results, sections = build_checked_report(
        develop_models(study, tmp_path / "table.parquet", base_directory=Path(), quick=True)
    )
    assert len(results.models) == 9
    comparator_rows = get_table_texts(sections["Existing models and rules"], "comparators")
    assert list(comparator_rows) == ["NICE: 60 or more with weight loss", "ENDPAC", "qcancer"]
    assert {"North", "South", "West", "Pooled"} <= get_table_texts(
        sections["Performance"], "groups"
    ).keys()


def test_cox_model_recovers_simulated_parameters():
    plan = replace(PLANS["new-onset-diabetes"], people=12_000, fresh_people=20_000, enrich=30)
    plan = replace(plan, true_predictors=("age", "bmi", "hba1c", "weight_loss"))
    study = load_study("new-onset-diabetes").with_changes(plan.changes, "test")
    names = [
        *plan.true_predictors,
        "sex",
        "abdominal_pain",
        "family_history_gi_cancer",
        "asthma",
        "statin",
    ]
    study = study.model_copy(
        update={
            "features": resolve_dependencies([*names, "practice"], study.features, {})[0],
            "predictors": study.predictors.model_copy(
                update={"candidates": names, "categorical": (), "exclude": ()}
            ),
            "report": type(study.report)(),
            "models": study.models[:1],
            "analyses": (),
        }
    )
    results = run_checks(study, plan, [1])
    assert all(results.values()), results
