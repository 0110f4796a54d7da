"""The chosen rule by group and over time, and text that must be true of what ran."""

from datetime import date
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from pancrisk.cohort.extraction import build_study_cohort
from pancrisk.document.disclosure_control import get_phrase_text
from pancrisk.errors import InputError
from pancrisk.model import load_model
from pancrisk.pipeline.development import develop_models
from pancrisk.pipeline.external_validation import run_external_validation
from pancrisk.report.development_report import build_development_report
from pancrisk.report.release import build_document
from pancrisk.report.rendering.layout import find_block, find_section
from pancrisk.report.validation_report import build_validation_report
from pancrisk.simulate import simulate
from pancrisk.spec.base import parse_definition
from pancrisk.spec.loading import load_study
from pancrisk.spec.study import Study
from tests.studies.consistency import read_rows

# sex, year, marker, days to the diagnosis (None for no cancer), people
COUNTS = [
    ("female", 2015, 1, 30, 18),
    ("female", 2015, 0, 91, 2),
    ("female", 2016, 1, 92, 12),
    ("female", 2016, 0, 365, 8),
    ("female", 2015, 1, None, 30),
    ("female", 2016, 0, None, 330),
    ("male", 2015, 1, 200, 10),
    ("male", 2016, 0, 300, 10),
    ("male", 2016, 1, None, 10),
    ("male", 2015, 0, None, 570),
]


def create_patients():
    rows = [
        (sex, date(year, 12, 31), marker, int(days is not None), days or 400)
        for sex, year, marker, days, count in COUNTS
        for _ in range(count)
    ]
    return pl.DataFrame(rows, ["sex", "index_date", "marker", "cancer", "days"], orient="row")


def run_study(patients, **changes):
    settings = {
        "outcome": {"event": "cancer", "time": "days", "horizon": 365, "stop_at_horizon": True},
        "predictors": {"candidates": ["marker"]},
        "models": [{"kind": "logistic"}],
        "validation": {"folds": 3, "repeats": 1},
        "report": {"chosen_threshold": 0.2, "test": "MRI"},
    }
    study = parse_definition(Study, settings | changes, "the test")
    return build_development_report(develop_models(study, patients, base_directory=Path()))


def join_text(document, section_name):
    blocks = find_section(document, section_name)["blocks"]
    return " ".join(
        f"{block.get('lead', '')} {get_phrase_text(block.get('words'))}" for block in blocks
    )


@pytest.fixture(scope="module")
def results():
    """The marker raises the risk from 2% to 50%, so a threshold of 20% flags those who have it."""
    return run_study(create_patients())


@pytest.fixture(scope="module")
def document(results):
    return build_document(results, is_internal=True)


@pytest.mark.parametrize(
    ("section", "table", "row", "expected"),
    [
        ("equity", "equity", (None, "Everyone"), [80 / 1000, 40 / 60, 40 / 80]),
        ("equity", "equity", ("Sex", "female"), [60 / 400, 30 / 40, 30 / 60]),
        ("equity", "equity", ("Sex", "male"), [20 / 600, 10 / 20, 10 / 20]),
        ("timing", "calendar-periods", (None, "2015"), [58 / 630, 28 / 30, 28 / 58]),
        ("timing", "calendar-periods", (None, "2016"), [22 / 370, 12 / 30, 12 / 22]),
    ],
)
def test_flag_rate_sensitivity_and_ppv_match_hand_counts(document, section, table, row, expected):
    cells = read_rows(document, section, table)[row]
    actual = [cells[column]["estimate"] for column in ("Flagged", "Sensitivity", "PPV")]
    assert actual == pytest.approx(expected)


def test_lead_time_intervals_include_their_last_day(document):
    rows = read_rows(document, "timing", "lead-time")
    assert {
        label: (cells["Found"]["count"], cells["Cases"]["count"])
        for (_, label), cells in rows.items()
    } == {
        "Up to 3": (18, 20),
        "Over 3, up to 6": (12, 12),
        "Over 6, up to 12": (10, 28),
    }


def test_generated_text_matches_run_settings(document):
    methods, summary = join_text(document, "methods"), join_text(document, "summary")
    assert "Harrell's C uses follow-up to the horizon" in methods
    assert "All 1,000 eligible people were analysed" in methods
    assert "Too few events for a reliable model" not in summary  # 60 events for one parameter
    blocks = find_section(document, "summary")["blocks"]
    (headline,) = (block["items"] for block in blocks if block["type"] == "headline")
    assert not any("observed/expected" in label for label, _ in headline)


def test_methods_do_not_call_repeated_rows_people():
    patients = create_patients().with_columns(
        person_id=pl.int_range(1000) // 2, days=pl.col("days") + pl.int_range(1000) % 2
    )
    methods = join_text(build_document(run_study(patients), is_internal=True), "methods")
    assert "The analysis included 1,000 rows." in methods


def test_many_imputed_inputs_are_counted_and_not_listed():
    rng = np.random.default_rng(0)
    tests = {f"test_{index}": rng.normal(size=1000) for index in range(13)}
    patients = create_patients().with_columns(
        pl.when(pl.int_range(1000) % 20 != index).then(pl.Series(values)).alias(name)
        for index, (name, values) in enumerate(tests.items())
    )
    results = run_study(patients, predictors={"candidates": ["marker", *tests]})
    text = join_text(build_document(results, is_internal=True), "model")
    assert "equations that impute 13 of its inputs" in text


def test_methods_report_excluded_rows():
    patients = create_patients().with_columns(pl.when(pl.int_range(1000) % 4 > 0).then("marker"))
    results = run_study(patients, imputation={"method": "complete-cases"})
    methods = join_text(build_document(results, is_internal=True), "methods")
    assert "included 750 people" in methods
    assert "A predictor is missing" in methods
    assert "eligible people were" not in methods


@pytest.mark.parametrize(
    ("report", "message"),
    [
        ({"date": "marker"}, "must name a column of dates"),
        ({"chosen_threshold": 3}, "Write 1% as 0.01"),
        ({"chosen_threshold": 0.1, "chosen_share": 0.1}, "not both"),
    ],
)
def test_invalid_report_setting_is_rejected(report, message):
    with pytest.raises(InputError, match=message):
        run_study(create_patients(), report=report)


def validate_model(model, data, site=None):
    validation = run_external_validation(model, data, site, seed=0, memory=None)
    return build_document(build_validation_report(validation, recalibrate=False), is_internal=True)


def test_validation_defaults_to_model_rule_unless_site_overrides(results, tmp_path):
    model, site = results.models["model.json"].model, tmp_path / "site.toml"
    summary = join_text(validate_model(model, create_patients()), "summary")
    assert "Offering the MRI by the rule “risk of 20% or more”" in summary
    site.write_text("[report]\nchosen_share = 0.05\n")
    summary = join_text(validate_model(model, create_patients(), site), "summary")
    assert "Offering the MRI by the rule “highest 5%”" in summary


def test_validation_uses_a_published_models_cutoffs_and_test(reports):
    document = validate_model("idiom-approx", reports("iron-deficiency").parent / "data")
    labels = [label for _, label in read_rows(document, "summary", "summary")]
    assert labels == [f"Risk of {cutoff}% or more" for cutoff in (1.5, 7.4, 11.1)]
    assert "Offering the urgent endoscopy" in join_text(document, "summary")
    groupings = {heading for heading, _ in read_rows(document, "equity", "equity")}
    assert groupings == {None, "Sex", "Age", "Ethnicity", "Deprivation"}


def test_comparator_is_scored_from_records_by_its_own_definitions(tmp_path):
    source, endpac = load_study("new-onset-diabetes"), load_model("endpac")
    records = simulate(tmp_path / "records", study=source, people=1500, enrich=60).data
    settings = {
        "cohort": source.cohort,
        "outcome": source.outcome,
        # The study's own `weight` differs from ENDPAC's feature of that name.
        "features": {"age": {"person": "age"}, "weight": {"concept": "bmi", "take": "last"}},
        "predictors": {"candidates": ["*"]},
        "models": [{"kind": "logistic"}],
        "validation": {"folds": 2, "repeats": 1},
        "report": {"compare": [{"model": "endpac", "positive_bands": ["high"]}]},
    }
    run = develop_models(
        parse_definition(Study, settings, "the test"), records, base_directory=Path(), quick=True
    )
    assert set(run.evaluation.dataset.variables) == {"age", "weight"}
    definitions = endpac.definitions.model_copy(update={"cohort": source.cohort})
    table = build_study_cohort(definitions, records).table.take(run.sample.source.row_numbers - 1)
    expected, actual = endpac.predict(table), run.comparators[0].score(run.sample)
    assert expected.scored.sum() > 100
    np.testing.assert_array_equal(actual.is_scored, expected.scored)
    np.testing.assert_array_equal(actual.score.values, expected.points[expected.scored])


def test_comparator_curve_uses_risks_or_is_labelled_as_rule():
    compare = [
        {"name": "risk", "score": "0.02 + 0.48 * marker", "is_risk": True, "positive_from": 0.01},
        {"name": "marker", "score": "marker == 1"},
    ]
    document = build_document(
        run_study(create_patients(), report={"compare": compare}), is_internal=True
    )
    charts = find_block(document, "comparators", "figure", "comparators")["charts"]
    by_risks, by_rule = (chart["series"][1] for chart in charts)
    assert [by_risks["label"], by_rule["label"]] == ["risk", "marker (yes/no rule)"]
    # At a threshold of 20%, 80 are flagged and 40 are cases: 100 * (40 - 40 / 4) / 1,000.
    (point,) = (candidate for candidate in by_risks["points"] if candidate["x"] == 0.2)
    assert point["y"]["estimate"] == pytest.approx(3)


def test_bootstrap_risks_have_the_validated_observed_expected():
    patients = create_patients()
    results = run_study(patients, validation={"scheme": "bootstrap", "resamples": 3})
    risks = results.predictions["risk_logistic"].values
    has_risk = ~np.isnan(risks)
    expected = patients["cancer"].to_numpy()[has_risk].sum() / risks[has_risk].sum()
    validated = build_document(results, is_internal=True)["models"][0]["validated"]
    assert validated["observed_expected"]["estimate"] == pytest.approx(expected)
