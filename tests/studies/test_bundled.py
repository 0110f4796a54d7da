"""The prediabetes, iron-deficiency and resectability studies, on simulated people."""

import math
from pathlib import Path

import numpy as np
import pytest

from benchmarks.fresh_check import iter_aucs
from pancrisk.cohort.extraction import build_study_cohort
from pancrisk.jobs import load_results
from pancrisk.model import load_model
from pancrisk.pipeline.development import develop_models
from pancrisk.simulate import simulate
from pancrisk.spec.features import expand_features
from pancrisk.spec.loading import load_study
from pancrisk.tables import write_table
from tests.studies.report_helpers import build_sections, get_table_texts, join_block_text

STUDIES = ["prediabetes", "iron-deficiency", "resectability"]


@pytest.mark.parametrize(
    ("study", "model"), [("prediabetes", "boursi-prediabetes"), ("iron-deficiency", "idiom-approx")]
)
def test_published_model_definitions_match_study(study, model):
    study, definitions = load_study(study), load_model(model).definitions
    assert (definitions.cohort, definitions.outcome, definitions.keep) == (
        study.cohort,
        study.outcome,
        study.rows.keep,
    )
    assert definitions.features == {
        name: expand_features(study.features)[name] for name in definitions.features
    }
    assert definitions.derived == {name: study.derived[name] for name in definitions.derived}


def test_prediabetes_candidate_count_matches_paper():
    assert len(set(load_study("prediabetes").predictors.candidates)) == 49


@pytest.mark.parametrize("name", STUDIES)
def test_all_analyses_complete_with_small_counts_suppressed(reports, name):
    results = load_results(reports(name))
    analyses = [
        section for section in results["sections"] if section["name"].startswith("analysis-")
    ]
    assert len(analyses) == len(load_study(name).analyses)
    for section in analyses:
        assert {"report_table", "figure"} & {block["type"] for block in section["blocks"]}
        assert "Not shown" not in join_block_text(section["blocks"])
    totals = {results["people"], results["events"], results["people"] - results["events"]}
    counts = set(_iter_counts(analyses)) - totals
    assert len(counts) > 5
    assert all(count % 5 == 0 and count != 5 for count in counts)
    assert results["as_published"]["models"][0]["validated"]["discrimination"]["estimate"] > 0.55


def _iter_counts(item):
    if isinstance(item, dict):
        yield from [item["count"]] if "count" in item else _iter_counts(list(item.values()))
    elif isinstance(item, list):
        for part in item:
            yield from _iter_counts(part)


@pytest.mark.parametrize("name", STUDIES)
def test_report_loads_all_figures_offline(reports, browser, name):
    page, errors, requests = browser.new_page(), [], []
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", errors.append)
    page.on("request", lambda request: requests.append(request.url))
    report_url = (reports(name) / "report.html").as_uri()
    page.goto(report_url)
    widths = page.eval_on_selector_all(
        "figure img", "images => images.map(image => image.naturalWidth)"
    )
    assert len(widths) == len(list((reports(name) / "figures").glob("*.svg")))
    assert min(widths) > 100
    assert page.evaluate("document.documentElement.scrollWidth <= window.innerWidth")
    page.close()
    assert errors == []
    assert [url for url in requests if not url.startswith("data:")] == [report_url]


def test_heat_map_matches_saved_model_and_is_stored(reports):
    directory = reports("iron-deficiency")
    results, model = load_results(directory), load_model(directory / "model.json")
    (figure,) = [
        block
        for section in results["sections"]
        for block in section["blocks"]
        if block.get("name") == "heat-map"
    ]
    panel = next(chart for chart in figure["charts"] if chart["title"] == "Age: 70; Sex: male")
    coefficients = results["models"][0]["coefficients"]
    odds = math.exp(
        coefficients["intercept"]
        + 70 * coefficients["age"]
        + coefficients["sex=male"]
        + 75 * coefficients["haemoglobin"]
        + 90 * coefficients["mcv"]
    )
    cell = panel["values"][panel["rows"].index("90")][panel["columns"].index("75")]
    assert cell["estimate"] == pytest.approx(odds / (1 + odds))
    assert (model.heat_map.x, model.heat_map.y) == ("haemoglobin", "mcv")
    assert list(model.heat_map.cuts) == panel["cuts"]
    assert len(model.heat_map.labels) == 5


def test_idiom_odds_ratios_are_recovered_from_large_sample(tmp_path):
    study = load_study("iron-deficiency")
    simulation = simulate(tmp_path / "records", study=study, people=55_500, seed=3)
    write_table(build_study_cohort(study, simulation.data).table, tmp_path / "clinic.parquet")
    run = develop_models(study, tmp_path / "clinic.parquet", base_directory=Path())
    assert len(run.sample) > 0.98 * 20 * 2390
    estimates = {
        coefficient.term: coefficient.value
        for coefficient in run.best_model.fitted_model.learner_result.coefficients
    }
    true_odds_ratios = {"age": 1.05, "sex=male": 2.86, "haemoglobin": 1 / 1.03, "mcv": 1 / 1.03}
    for term, ratio in true_odds_ratios.items():
        assert abs(estimates[term].estimate - math.log(ratio)) < 3 * estimates[term].se, term


def test_resection_rule_is_recovered_from_large_samples(tmp_path):
    """Pruning is noisy: it occasionally keeps a spurious leaf or drops the smallest true one."""
    study, rule, agreement = load_study("resectability"), load_model("bao-resectability"), []
    for seed in range(1, 11):
        simulation = simulate(tmp_path / str(seed), study=study, people=50 * 143, seed=seed)
        run = develop_models(study, simulation.data, base_directory=Path())
        is_high_risk = rule.predict(run.sample.source).band == 0
        agreement.append(np.mean((run.best_model.apparent_risk >= 0.5) == is_high_risk))
    assert np.median(agreement) == 1
    assert min(agreement) > 0.9


def test_prediabetes_validated_auc_matches_independent_sample():
    """A small version of benchmarks/fresh_check.py."""
    changes = {
        "validation": {"scheme": "bootstrap", "resamples": 4},
        "imputation": {"count": 3, "count_in_resamples": 3, "iterations": 2},
    }
    study = load_study("prediabetes").with_changes(changes, "the test")
    sizes = {"people": 5000, "enrich": 30, "fresh_people": 36_000, "fresh_enrich": 30}
    apparent, validated, independent = np.mean(list(iter_aucs(study, [1, 2, 3], **sizes)), axis=0)
    assert (
        abs(validated - independent) < 0.04
    )  # three standard errors, from about 700 cases and 1,700
    assert validated < apparent


def test_tcga_survival_and_tree_match_r(shared):
    example = Path(__file__).parents[2] / "examples" / "tcga-paad.toml"
    study = load_study(example).with_changes({"validation": {"folds": 2, "repeats": 1}}, "the test")
    report = build_sections(study, next((shared / "samples" / "tcga-paad").glob("*.txt")))
    # From R: survfit and survdiff of Surv(days, died) ~ margin, among the ductal cases.
    table = get_table_texts(report["Survival by margin"], "survival")
    assert table["Clear (R0)"] == [
        "89", "36", "19.8 (16.0 to 24.2)", "81.4% (71.9 to 92.1)", "34.4% (22.6 to 52.4)",
    ]  # fmt: skip
    assert table["Positive (R1 or R2)"] == [
        "52", "22", "15.3 (10.1 to 22.7)", "64.0% (49.9 to 82.0)", "14.4% (4.2 to 48.8)",
    ]  # fmt: skip
    assert "p = 0.023." in join_block_text(report["Survival by margin"])
    # rpart cuts first at 2.5 positive nodes; then at 3.9 and 4.4 cm, and at 3.5 and 5.5 nodes.
    leaves = get_table_texts(report["The tree"], "leaves")
    assert leaves["Positive nodes: above 5.5"][:2] == ["22", "15"]
    assert "Positive nodes: at most 2.5; Size in cm: above 3.9, at most 4.4" in leaves
    assert "Positive nodes: above 3.5, at most 5.5" in leaves
    assert sum(int(row[0]) for row in leaves.values()) == 141
