"""Edge-case tables, for which a job must return a correct result or an error naming the cause."""

import numpy as np
import polars as pl
import pytest

from pancrisk import jobs
from pancrisk.errors import InputError
from pancrisk.fitting.dataset import prepare_dataset
from pancrisk.fitting.recipe import Recipe
from pancrisk.pipeline.external_validation import run_external_validation
from pancrisk.report.sections.fit_warnings import describe_warning
from pancrisk.spec.study import Study
from pancrisk.tables import read_table

ROW_COUNT = 400


def make_frame(**columns):
    rng = np.random.default_rng(0)
    age = rng.integers(45, 90, ROW_COUNT)
    cancer = rng.random(ROW_COUNT) < (age - 40) / 100
    return pl.DataFrame({"age": age, "cancer": cancer} | columns)


def make_study(*candidates, **sections):
    settings = {
        "outcome": {"event": "cancer"},
        "predictors": {"candidates": ["age", *candidates]},
        "validation": {"folds": 2, "repeats": 1},
        "models": [{"kind": "logistic"}],
    }
    return Study.model_validate(settings | sections)


def generate_integers(low=1, high=9):
    return np.random.default_rng(1).integers(low, high, ROW_COUNT)


@pytest.mark.parametrize("name", ["intercept", "_score", "_risk", "_score_variance"])
def test_fit_rejects_reserved_column_name(name):
    with pytest.raises(InputError, match=f"its own '{name}'"):
        Recipe(make_study(name)).fit(read_table(make_frame(**{name: generate_integers()})))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("nhs", generate_integers(4 * 10**9, 7 * 10**9)),
        ("Hospital No.", generate_integers(1, 10**5)),
        ("CaseID", np.arange(ROW_COUNT) // 4),
    ],
)
def test_prepare_rejects_identifier_as_predictor(name, values):
    with pytest.raises(InputError, match="identifier"):
        prepare_dataset(read_table(make_frame(**{name: values})), make_study(name))


def test_large_measurement_is_not_detected_as_identifier():
    counts = 10**4 * np.random.default_rng(0).permutation(np.arange(200, 200 + ROW_COUNT))
    assert (
        "LIPID"
        in prepare_dataset(read_table(make_frame(LIPID=counts)), make_study("LIPID")).variables
    )


@pytest.mark.parametrize("name", ["NHS number", "USUBJID", "eid", "record_id", "Patient No"])
def test_person_column_is_detected_by_common_names(name):
    frame = make_frame(**{name: np.arange(ROW_COUNT) // 2}, visit=np.arange(ROW_COUNT) % 2)
    assert prepare_dataset(read_table(frame), make_study()).person_count == ROW_COUNT // 2


def test_prepare_rejects_self_referencing_derived_column():
    with pytest.raises(InputError, match="cannot change the column 'age'"):
        prepare_dataset(read_table(make_frame()), make_study(derived={"age": "age / 10"}))


def test_rare_level_is_not_reference_and_requires_review():
    common = make_frame(group=["b", "c"] * (ROW_COUNT // 2))
    assert not Recipe(make_study("group")).fit(read_table(common)).needs_review
    rare = make_frame(group=["a", "a"] + ["b", "c"] * (ROW_COUNT // 2 - 1))
    (fitted,) = Recipe(make_study("group")).develop(
        prepare_dataset(read_table(rare), make_study("group"))
    )
    assert [coefficient.term for coefficient in fitted.learner_result.coefficients][2:] == [
        "group=a",
        "group=c",
    ]
    assert fitted.model.needs_review
    assert any(
        "Very few people differ from the rest in group=a" in describe_warning(warning)
        for warning in fitted.learner_result.warnings
    )


def test_run_reports_missing_group_and_warns_of_outliers(tmp_path):
    frame = make_frame(
        region=["a", "b", "c", None] * (ROW_COUNT // 4), bmi=[999, *generate_integers(18, 40)[1:]]
    )
    frame = frame.with_columns(alt=pl.Series([*generate_integers(10, 60)[1:], 354_035]))
    settings = make_study("bmi", "alt", validation={"scheme": "by-group", "column": "region"})
    jobs.run(settings, frame, tmp_path / "out")
    sections = jobs.load_results(tmp_path / "out.internal")["sections"]
    blocks = [block for section in sections for block in section["blocks"]]
    groups = next(block for block in blocks if block.get("name") == "groups")
    assert {row[0]: row[1]["count"] for row in groups["rows"][:4]}["(not recorded)"] == 100
    assert any("far from the rest in bmi and alt," in str(block.get("words")) for block in blocks)


@pytest.mark.parametrize(
    ("columns", "sections", "message"),
    [
        (
            {"id": generate_integers(1, 4)},
            {},
            "too few people. 'id' has only 3 distinct values, and at least 20 people",
        ),
        ({}, {"predictors": {"candidates": ["age"], "max_missing": {"agr": 0.3}}}, "'agr'"),
        (
            {"year": 2020 - 10 * make_frame()["cancer"].cast(int)},
            {"validation": {"scheme": "by-date", "column": "year", "test_from": 2015}},
            "with year from 2015 need people both with and without",
        ),
        (
            {"year": [None, *generate_integers(2010, 2020)[1:].tolist()]},
            {"validation": {"scheme": "by-date", "column": "year", "test_from": 2015}},
            "'year' is missing in 1 rows",
        ),
    ],
)
def test_error_names_invalid_column(tmp_path, columns, sections, message):
    with pytest.raises(InputError, match=message):
        jobs.run(make_study(**sections), make_frame(**columns), tmp_path)


def test_imputer_omits_sparse_binary_predictor():
    alt = pl.Series([*generate_integers(10, 60)[:-40].tolist(), *[None] * 40])
    model = Recipe(make_study("alt", "seen")).fit(
        read_table(make_frame(alt=alt, seen=np.arange(ROW_COUNT) > 2))
    )
    assert [str(term.of) for term in model.fills[0].sums[0].terms] == ["age"]


def test_run_rejects_predictions_path_equal_to_data(tmp_path):
    make_frame().write_csv(path := tmp_path / "people.csv")
    with pytest.raises(InputError, match="would be overwritten"):
        jobs.run(make_study(), path, tmp_path / "out", predictions=path)


@pytest.fixture
def validate_frame(tmp_path):
    (tmp_path / "site.toml").write_text('[outcome]\nevent = "cancer"\n')
    return lambda model, frame: run_external_validation(
        model, frame, tmp_path / "site.toml", seed=0, memory=None
    )


def test_validation_rejects_column_in_wrong_unit(validate_frame):
    frame = make_frame(
        sex=["F"] * ROW_COUNT, mcv=generate_integers(60, 90), haemoglobin=generate_integers(8, 12)
    )
    with pytest.raises(InputError, match="haemoglobin looks like g/dL"):
        validate_frame("idiom-approx", frame)


def test_validation_rejects_misspelt_optional_input(validate_frame):
    with pytest.raises(InputError, match="has 'diarrhea' but no column 'diarrhoea'"):
        validate_frame(
            "nice-ng12", make_frame(weight_loss=[1] * ROW_COUNT, diarrhea=[1] * ROW_COUNT)
        )


def test_validation_matches_input_by_label(validate_frame):
    confirmed = {"Iron deficiency is confirmed": np.arange(ROW_COUNT) >= 100}
    frame = make_frame(
        sex=["F"] * ROW_COUNT,
        mcv=generate_integers(60, 90),
        haemoglobin=generate_integers(80, 110),
        **confirmed,
    )
    assert len(validate_frame("idiom-approx", frame).sample) == ROW_COUNT - 100
