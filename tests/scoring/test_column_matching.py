"""Matching of a clinic's column names, in `score` and `validate` alike."""

from datetime import date

import numpy as np
import polars as pl
import pytest

import pancrisk
from pancrisk.core.units import get_quantities
from pancrisk.errors import InputError
from pancrisk.pipeline.external_validation import run_external_validation
from pancrisk.scoring.batch import score_table
from pancrisk.scoring.column_aliases import get_alias_keys
from pancrisk.spec.site import Site
from tests.serve.support import build_model

REFERENCE = {"age": [70], "sex": ["male"], "haemoglobin": [82], "mcv": [74]}
CLINIC = {
    "DOB": [date(1954, 6, 1)],
    "Gender": ["M"],
    "Date referred": [date(2024, 6, 1)],
    "Hb (g/dL)": [8.2],
    "MCV": [74],
}


def compute_risk(columns, /, **site):
    model = pancrisk.load_model("idiom-approx")
    return score_table(model, pl.DataFrame(columns), site=Site.model_validate(site)).results[
        "risk"
    ][0]


def rename_column(old, new):
    return {new if name == old else name: values for name, values in CLINIC.items()}


def test_every_quantity_has_aliases_and_none_is_shared():
    assert get_alias_keys().keys() == {*get_quantities(), "sex"}
    keys = [key for group in get_alias_keys().values() for key in group]
    assert len(keys) == len(set(keys))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Hb (g/dL)", "HGB g/dL"),
        ("Hb (g/dL)", "Hemoglobin [g/dl]"),
        ("Hb (g/dL)", "Hb \uff08g/dL\uff09"),
        ("Gender", "Gender (M/F)"),
        ("DOB", "Date of Birth (dd/mm/yyyy)"),
        ("Date referred", "Clinic date"),
        ("MCV", "Mean corpuscular volume"),
    ],
)
def test_clinic_names_score_as_input_names(old, new):
    assert compute_risk(rename_column(old, new)) == pytest.approx(compute_risk(REFERENCE))


def test_age_is_in_completed_years_and_matches_are_reported():
    births = ["1954-06-01", "1954-06-02", "1952-02-29", "2030-01-01", "see notes", None]
    frame = pl.DataFrame(CLINIC).drop("DOB").join(pl.DataFrame({"DOB": births}), how="cross")
    scored = score_table(pancrisk.load_model("idiom-approx"), frame)
    assert scored.inputs["age"].values[:3].tolist() == [70, 69, 72]
    assert scored.results["risk"].is_null().to_list() == [False] * 3 + [True] * 3
    assert scored.results["reason"][4] == "DOB cannot be read."
    notes = {note.column: note.text for note in scored.notes}
    assert notes["age"] == "completed years from 'DOB' to 'Date referred'"
    assert notes["sex"] == "read from 'Gender'"


def test_ambiguous_columns_are_all_named_and_can_be_chosen():
    columns = CLINIC | {"Hgb": [120], "Date seen": [date(2026, 1, 1)]}
    with pytest.raises(InputError) as error:
        compute_risk(columns)
    assert "'Date referred' and 'Date seen'" in str(error.value)
    assert "'Hb (g/dL)' and 'Hgb'" in str(error.value)
    choices = {"haemoglobin": "Hb (g/dL)", "age": {"column": "DOB", "on": "Date referred"}}
    assert compute_risk(columns, columns=choices) == pytest.approx(compute_risk(REFERENCE))


def test_date_of_later_event_gives_no_age():
    with pytest.raises(InputError, match=r"no column 'age'.*needs a second date"):
        compute_risk(rename_column("Date referred", "Date of death"))


def test_all_missing_columns_are_named():
    with pytest.raises(InputError, match="'age', 'sex' and 'mcv'"):
        compute_risk({"Hb": [82]})


def test_chosen_unit_applies_unless_header_contradicts_it():
    choices = {"haemoglobin": {"column": "Hb", "unit": "g/dL"}}
    risk = compute_risk(rename_column("Hb (g/dL)", "Hb"), columns=choices)
    assert risk == pytest.approx(compute_risk(REFERENCE))
    with pytest.raises(InputError, match="is in g/L, but its unit is set to g/dL"):
        compute_risk(rename_column("Hb (g/dL)", "Hb (g/L)"), columns=choices)


def test_alias_is_not_applied_to_a_change_or_a_formula_source():
    with pytest.raises(InputError, match="'weight_change'"):
        pancrisk.score("endpac", {"age": [70], "FPG": [170], "glucose_before": [99], "Wt": [80]})
    model = build_model(
        [{"name": "haemoglobin"}],
        {"_points": "haemoglobin"},
        definitions={"derived": {"haemoglobin": "hb * 10"}},
    )
    assert pancrisk.score(model, {"hb": [8.5]})["points"][0] == 85


def test_site_formulas_apply_and_unneeded_ones_are_ignored():
    derived = {"haemoglobin": "Blood * 10", "cancer": 'Absent == "yes"'}
    risk = compute_risk(rename_column("Hb (g/dL)", "Blood"), derived=derived)
    assert risk == pytest.approx(compute_risk(REFERENCE))


def test_validate_scores_the_same_risks(tmp_path):
    ages = np.arange(40, 90)
    frame = (
        pl.DataFrame(CLINIC)
        .drop("DOB")
        .join(
            pl.DataFrame({"DOB": [date(2024 - age, 6, 1) for age in ages], "cancer": ages % 2}),
            how="cross",
        )
    )
    (site := tmp_path / "site.toml").write_text('[outcome]\nevent = "cancer"')
    expected = pancrisk.score(
        "idiom-approx", {name: values * 50 for name, values in REFERENCE.items()} | {"age": ages}
    )
    result = pancrisk.validate("idiom-approx", frame, site=site)
    np.testing.assert_allclose(result.predictions["risk"], expected["risk"], rtol=1e-6)


def test_score_takes_a_site_file_with_a_table(tmp_path):
    (site := tmp_path / "site.toml").write_text('[columns]\nmcv = "Cell size"')
    scored = pancrisk.score("idiom-approx", rename_column("MCV", "Cell size"), site=site)
    assert scored["risk"][0] == pytest.approx(compute_risk(REFERENCE))


def test_site_is_an_input_name_without_a_table():
    model = build_model([{"name": "site", "typical": 1}], {"_points": "2 * site"})
    assert pancrisk.score(model, site=3).points == 6


def test_impossible_value_is_explained_in_the_unit_of_its_column():
    columns = {name: values * 2 for name, values in CLINIC.items()}
    scored = pancrisk.score("idiom-approx", columns | {"Hb (g/dL)": ["82", "82 g/L"]})
    assert scored["reason"][0].startswith("haemoglobin must be a number from 2.5 to 25 g/dL.")
    assert scored["risk"][1] == pytest.approx(compute_risk(REFERENCE))


HAEMOGLOBIN = {"name": "haemoglobin", "unit": "g/L", "quantity": "haemoglobin", "typical": 100}
LIMITED_MODEL = build_model(
    [HAEMOGLOBIN | {"low": 25, "high": 250, "seen": [60, 130]}],
    {"_risk": "logistic(-haemoglobin / 50)"},
)


@pytest.mark.parametrize(
    ("header", "cell", "limits"),
    [
        ("Hb (g/dL)", "82", "2.5 to 25 g/dL"),
        ("Hb (g/dL)", "clotted", "2.5 to 25 g/dL"),
        ("Hb (g/dL)", "8 g/L", "25 to 250 g/L"),
        ("Hb (g/L)", "82 g/dl", "2.5 to 25 g/dL"),
        ("Hb", "82 g/dL", "2.5 to 25 g/dL"),
        ("Hb (mmol/L)", "82", "1.552 to 15.51 mmol/L"),  # 1 mmol/L is 16.11 g/L
    ],
)
def test_limits_are_stated_in_the_unit_of_the_value(header, cell, limits):
    reason = pancrisk.score(LIMITED_MODEL, {header: [cell, "9 g/dL", "90 g/L"]})["reason"][0]
    assert reason.startswith(f"haemoglobin must be a number from {limits}.")


def test_training_range_is_stated_in_the_unit_of_the_column():
    expected = "Extrapolated: the model was fitted on haemoglobin from 6 to 13 g/dL."
    for columns in ({"Hb (g/dL)": [14]}, {"Hb": ["14 g/dL"]}):
        assert pancrisk.score(LIMITED_MODEL, columns)["notes"][0] == expected
    assert pancrisk.score(LIMITED_MODEL, haemoglobin="14 g/dL").notes == (expected,)


def test_limits_for_one_patient_are_stated_in_the_unit_of_the_value():
    with pytest.raises(InputError, match=r"from 2\.5 to 25 g/dL\. The value looks like g/L"):
        pancrisk.score(LIMITED_MODEL, haemoglobin="82 g/dL")


def test_validation_states_limits_in_the_unit_of_the_column(tmp_path):
    (site := tmp_path / "site.toml").write_text('[outcome]\nevent = "event"')
    columns = {"Hb (g/dL)": [82, *[9, 14] * 20], "event": [0, *[0, 0, 1, 1] * 10]}
    validation = run_external_validation(LIMITED_MODEL, columns, site, seed=0, memory=None)
    removed = dict(validation.dataset.removed)
    assert removed["Not scored: haemoglobin must be a number from 2.5 to 25 g/dL"] == 1
    assert [text[-14:] for text in validation.warning_masks] == [" 6 to 13 g/dL."]


def test_site_cohort_is_reported_as_not_applied_to_a_table(tmp_path, caplog):
    site = tmp_path / "site.toml"
    site.write_text('[cohort]\nmin_age = 99\n[outcome]\nevent = "event"')
    frame = pl.concat([pl.DataFrame(CLINIC)] * 40).with_columns(event=pl.int_range(40) % 2)
    assert pancrisk.score("idiom-approx", frame, site=site)["risk"].count() == 40
    assert "only validate applies cohort.min_age, so every row is scored" in caplog.text
    validation = run_external_validation("idiom-approx", frame, site, seed=0, memory=None)
    assert len(validation.sample) == 40
    assert "the site's [cohort] removes no rows" in caplog.text
