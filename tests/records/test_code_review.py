"""`check --concept`, its workbook, and when `check` says that nobody has a concept."""

import openpyxl
import pytest

from pancrisk import InputError, Study, check
from pancrisk.cohort import build_cohort
from pancrisk.records import open_records
from pancrisk.spec.cohort import Cohort
from pancrisk.spec.features import Feature
from pancrisk.study.cohorts import cohort

RECORDS_TOML = """
[records.people]
file = "people.csv"
person = "id"
sex = "sex"
birth = "born"
[[records.events]]
file = "diagnoses.csv"
person = "id"
date = "date"
code = "code"
system_column = "system"
"""
STUDY_TOML = """
[concepts.chronic_pancreatitis]
file = "review.xlsx"
[outcome]
event = "event"
[predictors]
candidates = ["*"]
[[models]]
kind = "logistic"
"""


def write_records(directory, rows):
    directory.mkdir()
    (directory / "records.toml").write_text(RECORDS_TOML)
    people = "".join(f"{person},F,1950-01-01\n" for person in "abc")
    (directory / "people.csv").write_text(f"id,sex,born\n{people}")
    lines = "".join(f"{person},2020-01-01,{system},{code}\n" for person, system, code in rows)
    (directory / "diagnoses.csv").write_text(f"id,date,system,code\n{lines}")
    return directory


@pytest.fixture
def records(tmp_path):
    codes = [("a", "K86.1"), ("a", "K86.1"), ("b", "K86.1"), ("c", "K86.8"), ("c", "I10")]
    return write_records(tmp_path / "records", [(p, "ICD10", code) for p, code in codes])


def test_review_counts_people_and_lists_unmatched_siblings(records, cli):
    review = check(records, concept="chronic_pancreatitis").reviews["chronic_pancreatitis"]
    assert [(u.code, u.person_count, u.row_count) for u in review.matched] == [("K861", 2, 3)]
    assert [(u.code, u.person_count) for u in review.similar] == [("K868", 1)]
    assert (
        "2  diagnoses.csv: ICD10 K861"
        in cli("check", records, "--concept", "chronic_pancreatitis").out
    )
    assert "chronic_pancreatitis" in cli("check", records, "--concept", "chronic_pancreatits").err


def test_similar_codes_are_found_by_description(shared):
    review = check(shared / "samples/omop-synthea27nj", concept="diabetes").reviews["diabetes"]
    assert any("mellitus" in usage.description for usage in review.matched)
    assert not {usage.code for usage in review.similar} & {u.code for u in review.matched}


def test_workbook_changes_apply_when_it_is_the_concept_file(records, tmp_path):
    check(records, concept="chronic_pancreatitis", out=tmp_path / "review.xlsx")
    workbook = openpyxl.load_workbook(tmp_path / "review.xlsx")
    assert workbook["Sign-off"]["B2"].value == 2
    workbook.active["C2"], workbook.active["C3"] = "remove", "add"
    workbook.save(tmp_path / "review.xlsx")
    (tmp_path / "study.toml").write_text(STUDY_TOML)
    assert check(records, tmp_path / "study.toml").concepts["chronic_pancreatitis"] == 1


def test_found_in_nobody_needs_nearly_all_records_to_be_searchable(records, tmp_path):
    assert "pancreatic_cancer" not in check(records).partly_searched
    rows = [
        ("a", "ICD10", "I10"),
        ("b", "LOCAL", "PANC"),
        ("c", "LOCAL", "X1"),
        ("c", "LOCAL", "X1"),
    ]
    result = check(write_records(tmp_path / "mixed", rows))
    assert result.partly_searched["pancreatic_cancer"].startswith("only 25% of the records")
    assert "found in nobody" not in str(result)


def test_three_character_records_cannot_show_a_four_character_concept(tmp_path):
    rows = [("a", "ICD10", f"K{number}") for number in range(60, 90)]
    result = check(write_records(tmp_path / "records", rows))
    assert "three characters" in result.inexpressible["chronic_pancreatitis"]
    assert result.concepts["pancreatic_cancer"] == 0


@pytest.mark.parametrize(("code", "is_partial"), [("I10", True), ("Z82.4", False)])
def test_found_in_nobody_requires_some_family_history(tmp_path, code, is_partial):
    result = check(write_records(tmp_path / "records", [("a", "ICD10", code)]))
    assert ("family_history_gi_cancer" in result.partly_searched) == is_partial


@pytest.mark.parametrize(("code", "has_note"), [("I10", True), ("Z82.4", False)])
def test_cohort_notes_that_no_family_history_is_recorded(tmp_path, code, has_note):
    directory = write_records(tmp_path / "records", [("a", "ICD10", "E11"), ("a", "ICD10", code)])
    outcome = {"events": "pancreatic_cancer", "follow_up": 365}
    cohort = Cohort.model_validate({"index": "type2_diabetes", "outcome": outcome})
    features = {"family_history": Feature(concept="family_history_gi_cancer")}
    with open_records(directory) as records:
        notes = build_cohort(records, cohort, features).notes
    assert any("Nobody has family_history_gi_cancer" in note.text for note in notes) == has_note


def test_check_matches_table_columns_as_run_does():
    table = {
        "Cancer": [0, 1],
        "LDL (mg/dL)": [90, 120],
        "Total cholesterol": [4, 5],
        "lab_1": [1, 2],
    }
    candidates = ["ldl", "total_cholesterol", "lab_*", "LAB_*", "hdl"]
    study = Study(outcome={"event": "cancer"}, predictors={"candidates": candidates})
    assert list(check(table, study).unavailable) == ["LAB_*", "hdl"]


def test_cohort_does_not_overwrite_a_code_list(records, tmp_path):
    code_list, text = tmp_path / "codes.csv", "system,code\nICD10,K86.1\n"
    code_list.write_text(text)
    cohort_section = '[cohort]\nindex = "chronic_pancreatitis"\noutcome = "pancreatic_cancer"\n'
    study = tmp_path / "study.toml"
    study.write_text(STUDY_TOML.replace("review.xlsx", code_list.name) + cohort_section)
    with pytest.raises(InputError, match="would be overwritten"):
        cohort(study, records, code_list)
    assert code_list.read_text() == text


def test_check_rejects_non_positive_jobs(records):
    with pytest.raises(InputError, match="jobs must be a positive integer, got -1"):
        check(records, jobs=-1)
