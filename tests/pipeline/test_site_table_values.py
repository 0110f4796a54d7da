"""Outcome values, unreadable cells and units in a clinic's table."""

import numpy as np
import polars as pl
import pytest

from pancrisk.errors import InputError
from pancrisk.fitting.outcome_values import check_non_case_values
from pancrisk.pipeline.external_validation import run_external_validation
from pancrisk.report.release import build_document
from pancrisk.report.rendering.layout import find_section
from pancrisk.report.validation_report import build_validation_report

OUTCOME = '[outcome]\nevent = "finding"\nevent_values = ["Caecal cancer"]\n'


def validate_clinic(directory, settings, **overrides):
    """Validate on 100 patients, the first 20 being cases. `overrides` sets final values."""
    columns = {
        "age": [str(50 + index % 37) for index in range(100)],
        "sex": ["M", "F"] * 50,
        "haemoglobin": [str(80 + index % 23) for index in range(100)],
        "Hb (g/dL)": [str((80 + index % 23) / 10) for index in range(100)],
        "mcv": [str(65 + index % 19) for index in range(100)],
        "finding": ["Caecal cancer"] * 20 + ["Normal"] * 80,
    }
    for name, values in overrides.items():
        columns[name][-len(values) :] = values
    (site := directory / "site.toml").write_text(settings)
    return run_external_validation("idiom-approx", pl.DataFrame(columns), site, seed=0, memory=None)


@pytest.mark.parametrize(
    ("case", "other", "is_rejected"),
    [
        ("Caecal cancer", "caecal ca.", True),
        ("Caecal cancer", "Rectal adenocarcinoma", True),
        ("Unresectable", "Unresectible", True),
        ("Died", "Deceased", True),
        ("C25", "C25.1", True),
        ("cancer", "histology pending", True),
        ("cancer", "Don't know", True),
        ("cancer", "lost to follow-up", True),
        ("cancer", "No cancer", False),
        ("Gastric ca", "Gastritis", False),
        ("Unresectable", "Resectable", False),
        ("Stage III", "Stage II", False),
        ("1", "1.5", False),
        ("1:DECEASED", "0:LIVING", False),
    ],
)
def test_ambiguous_non_case_value_is_rejected(case, other, is_rejected):
    if is_rejected:
        with pytest.raises(InputError, match=other):
            check_non_case_values("table", [case], [other], has_time=False)
    else:
        assert check_non_case_values("table", [case], [other], has_time=False) is None


def test_listed_outcome_values_are_resolved_and_shown(tmp_path, caplog):
    finding = ["TBC", "TBC", "Skin cancer"]
    with pytest.raises(InputError, match=r'(?s)"Skin cancer" may.*unknown_values = \["TBC"\]'):
        validate_clinic(tmp_path, OUTCOME, finding=finding)
    value_settings = 'unknown_values = ["tbc"]\nnon_event_values = ["Skin cancer"]'
    validation = validate_clinic(tmp_path, OUTCOME + value_settings, finding=finding)
    assert (len(validation.dataset), validation.dataset.outcome.cases.sum()) == (98, 20)
    assert ("Outcome not recorded", 2) in validation.dataset.removed
    assert 'non-cases: "Normal", "Skin cancer"' in "\n".join(caplog.messages)
    assert 'non-cases: "Normal" (' in validation.data.notes[-1].text


def test_derived_outcome_is_checked_at_its_source(tmp_path):
    settings = """[outcome]\nevent = "y"\n[derived]\ny = 'finding == "Caecal cancer"'"""
    with pytest.raises(InputError, match="Caecal ca"):
        validate_clinic(tmp_path, settings, finding=["Caecal ca"])


def test_rows_with_an_unreadable_cell_are_counted_and_skipped(tmp_path):
    validation = validate_clinic(
        tmp_path, OUTCOME, mcv=["haemolysed", "70", "71 (old)"], age=["old"]
    )
    assert (len(validation.dataset), validation.data.removed) == (
        98,
        [("A cell cannot be read", 2)],
    )


def test_methods_report_unreadable_rows_and_actual_calibration_groups(tmp_path):
    validation = validate_clinic(tmp_path, OUTCOME, mcv=["haemolysed"])
    document = build_document(
        build_validation_report(validation, recalibrate=False), is_internal=True
    )
    methods = str(find_section(document, "methods"))
    assert "A cell cannot be read" in methods
    assert "eligible people were analysed" not in methods
    # Twenty cases are too few for three groups of ten, or for a smoothed curve.
    assert "split near the median risk" in methods
    assert "spline" not in methods


def test_unit_is_carried_through_a_chain_of_formulas(tmp_path):
    derived = '[derived]\nfloor = "max(`Hb (g/dL)`, 0.1)"\nhaemoglobin = "floor"'
    expected = np.sort(validate_clinic(tmp_path, OUTCOME).score)
    assert np.sort(validate_clinic(tmp_path, OUTCOME + derived).score) == pytest.approx(expected)
