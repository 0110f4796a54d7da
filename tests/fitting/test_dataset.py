import numpy as np
import pytest

from pancrisk.core.table import Column
from pancrisk.errors import InputError
from pancrisk.fitting.dataset import prepare_dataset
from tests.fitting.support import make_binary_study, make_study, make_table, simulate_clinic

Y = np.arange(120) % 3 == 0
AGE = 40.0 + np.arange(120) % 37


def test_excluded_row_is_counted_once_under_its_first_reason():
    y = Column("flag", np.where(np.arange(120) < 10, np.nan, Y))  # rows 0 to 9: ages 40 to 49
    study = make_binary_study(["age"], rows={"keep": {"aged 45 or more": "age >= 45"}})
    dataset = prepare_dataset(make_table(y=y, age=AGE), study)
    # Ages 40 to 44 occur four times each; 45 to 49 lack an outcome once each.
    assert dataset.removed == [("Does not meet: aged 45 or more", 20), ("Outcome not recorded", 5)]
    assert len(dataset) == 95


def test_a_repeated_row_counts_once_and_other_rows_of_a_person_stay():
    rows = np.r_[np.arange(120), 0, 0, 1]
    age = AGE[rows]
    age[-1] += 1
    dataset = prepare_dataset(
        make_table(patient_id=rows, y=Y[rows], age=age), make_binary_study(["age"])
    )
    assert dataset.removed == [("Repeats a row in every column used", 2)]
    assert (len(dataset), dataset.person_count) == (121, 120)


def test_values_name_the_event_and_the_competing_death():
    status = np.array(["Alive", "Cancer", "Died"])[np.arange(120) % 3]
    outcome = {
        "event": "s",
        "event_values": "cancer",
        "competing_values": "DIED",
        "time": "t",
        "horizon": 50,
    }
    dataset = prepare_dataset(
        make_table(s=status, t=AGE, age=AGE), make_binary_study(["age"], outcome=outcome)
    )
    assert (dataset.outcome.event == dataset.table["s"].values).all()


def test_wildcard_skips_identifiers_dates_and_outcome():
    table = make_table(
        y=Y,
        age=AGE,
        nhs_number=np.arange(120) * 7,
        name=[f"n{index}" for index in range(120)],
        seen=Column("date", AGE),
    )
    study = make_binary_study(["*"], derived={"twice": "2 * y"})
    assert list(prepare_dataset(table, study).variables) == ["age"]


def test_outcome_source_column_is_not_a_candidate():
    table = make_table(diagnosis=np.arange(120) % 3, days=AGE * 9, age=AGE)
    derived = {"y": "diagnosis == 2 and days < 600"}
    assert list(prepare_dataset(table, make_binary_study(["*"], derived=derived)).variables) == [
        "age"
    ]
    with pytest.raises(InputError, match="the outcome is derived from it"):
        prepare_dataset(table, make_binary_study(["diagnosis"], derived={"y": "diagnosis == 2"}))


@pytest.mark.parametrize(
    ("columns", "sections", "message"),
    [
        ({"age": np.arange(120)}, {}, "'age' cannot be a predictor.*identifier.*Remove it"),
        ({"y": np.arange(120) < 9}, {}, "too few events. 'y' has 9 rows with the outcome"),
        ({"y": np.arange(120) % 3}, {}, "'y' holds more than 0/1.*event_values"),
        ({}, {"predictors": {"candidates": ["y"]}}, "it is the outcome"),
        ({}, {"predictors": {"candidates": ["aeg"]}}, "no column 'aeg'. Did you mean 'age'"),
        ({}, {"rows": {"keep": "age > 200"}}, "No rows are left"),
        ({"t": AGE - 41}, {"outcome": {"event": "y", "time": "t", "horizon": 9}}, "row .*negative"),
        ({"t": AGE}, {"outcome": {"event": "y", "time": "t", "horizon": 77}}, "usable one is 76"),
    ],
)
def test_prepare_dataset_rejects_invalid_input(columns, sections, message):
    with pytest.raises(InputError, match=message):
        prepare_dataset(
            make_table(**{"y": Y, "age": AGE} | columns), make_binary_study(["age"], **sections)
        )


def test_complete_cases_are_counted():
    table = simulate_clinic()
    incomplete_count = int(
        (table["marker"].get_missing_mask() | table["smoking"].get_missing_mask()).sum()
    )
    dataset = prepare_dataset(table, make_study("cox", imputation={"method": "complete-cases"}))
    assert dataset.removed == [("A predictor is missing", incomplete_count)]


def test_fingerprint_depends_on_values_but_not_row_order():
    study, table = make_study("cox"), simulate_clinic()
    fingerprint = prepare_dataset(table, study).fingerprint
    assert prepare_dataset(table.take(slice(None, None, -1)), study).fingerprint == fingerprint
    table["age"].values[0] += 1
    assert prepare_dataset(table, study).fingerprint != fingerprint
