"""The kernel against a direct evaluation of each feature's definition, one date at a time."""

import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pancrisk.cohort import build_cohort, build_cohort_on_date, event_blocks, sorting
from pancrisk.cohort.kernel import load_kernel, write_features
from pancrisk.records import open_resources
from pancrisk.spec.cohort import Cohort
from pancrisk.spec.features import Feature
from pancrisk.spec.sources import Sources
from tests import populations
from tests.populations import get_column_values, offset_date

SOURCES = Sources(coverage_is_registration=True)
COMPLETE = ("Condition", "Observation")
OUTCOME = {"events": "pancreatic_cancer"}
WEEKLY = Cohort.model_validate(
    {
        "index": {"every": "1 week"},
        "outcome": OUTCOME,
        "start": offset_date(0),
        "end": offset_date(56),
    }
)
TAKES = ["any", "count", "days_since", "days_since_first", "last", "first", "lowest", "highest"]
FEATURES = {
    "w": Feature(concept="weight", take=[*TAKES, "change", "rate"], window=(2, 30)),
    "often": Feature(concept="weight", times=3, window=(2, 30)),
    "near": Feature(concept="weight", take="nearest", nearest_to=9, window=(2, 30)),
    "since": Feature(concept="weight", take="change", window=(2, 30), baseline=(12, None)),
    "today": Feature(concept="weight", take="last", window=0),
}


def create_resources(records, conditions=""):
    """Return one person's resources, with a weight for each (day, entry day, value) in `records`."""
    weights = ", ".join(f"weight@{offset}={value} kg" for offset, _, value in records)
    people = populations.parse_population(f"a | | | visit@-500, visit@500, {conditions}, {weights}")
    resources = list(populations.iter_fhir_resources(people))
    observations = [item for item in resources if item["resourceType"] == "Observation"]
    for observation, (_, entry_offset, _) in zip(observations, records, strict=True):
        observation["issued"] = f"{offset_date(entry_offset)}T09:00:00Z"
    return resources


def evaluate_definitions(records, index_offset):
    values_by_age = {}
    for offset, entry_offset, value in records:
        if entry_offset <= index_offset:
            values_by_age.setdefault(index_offset - offset, []).append(value)
    midpoints = {age: (min(values) + max(values)) / 2 for age, values in values_by_age.items()}
    ages = sorted(age for age in midpoints if 2 <= age <= 30)
    expected = {"w_any": bool(ages), "w_count": len(ages), "often": len(ages) >= 3}
    expected["today"] = midpoints.get(0)
    if not ages:
        return expected
    latest, earliest = ages[0], ages[-1]
    values = [value for age in ages for value in values_by_age[age]]
    expected |= {
        "w_days_since": latest,
        "w_days_since_first": earliest,
        "w_last": midpoints[latest],
        "w_first": midpoints[earliest],
        "w_lowest": min(values),
        "w_highest": max(values),
        "near": midpoints[min(ages, key=lambda age: (abs(age - 9), age))],
    }
    if earliest > latest:
        expected["w_change"] = midpoints[latest] - midpoints[earliest]
        expected["w_rate"] = expected["w_change"] * 365.25 / (earliest - latest)
    baseline = min((age for age in midpoints if age >= 12), default=latest)
    if baseline > latest:
        expected["since"] = midpoints[latest] - midpoints[baseline]
    return expected


@pytest.mark.usefixtures("resource_engine")
@settings(max_examples=12)
@given(st.integers(0, 10_000), st.integers(1, 30), st.sampled_from([(0,), (0, 0, 1, 7, 20)]))
def test_every_row_matches_the_definitions(seed, record_count, delays):
    rng = random.Random(seed)
    offsets = [rng.randint(-20, 50) for _ in range(record_count)]
    records = [(offset, offset + rng.choice(delays), rng.randint(60, 70)) for offset in offsets]
    with open_resources(create_resources(records), complete=COMPLETE, sources=SOURCES) as opened:
        table = build_cohort(opened, WEEKLY, FEATURES).table
    assert get_column_values(table, "index_date") == [
        offset_date(offset) for offset in range(0, 57, 7)
    ]
    expected_rows = [evaluate_definitions(records, offset) for offset in range(0, 57, 7)]
    for name in list(table.columns)[5:]:
        assert get_column_values(table, name) == [row.get(name) for row in expected_rows], name


@pytest.mark.parametrize(("offset", "expected"), [(2, None), (3, 70)])
@pytest.mark.usefixtures("resource_engine")
def test_worklist_uses_an_index_date_result_only_once_it_is_reported(offset, expected):
    cohort = Cohort.model_validate({"index": "type2_diabetes", "outcome": OUTCOME})
    resources = create_resources([(0, 3, 70)], "diabetes@0")
    with open_resources(resources, complete=COMPLETE, sources=SOURCES) as opened:
        table = build_cohort_on_date(opened, cohort, FEATURES, {}, offset_date(offset)).table
    assert get_column_values(table, "today") == [expected]


@pytest.mark.usefixtures("resource_engine")
def test_one_compiled_signature_serves_every_query():
    load_kernel()
    resources = create_resources([(0, 3, 70), (-9, -9, 71)])
    with open_resources(resources, complete=COMPLETE, sources=SOURCES) as opened:
        build_cohort_on_date(opened, WEEKLY, FEATURES, {}, offset_date(5))
        build_cohort(opened, WEEKLY, {"flag": Feature(concept="weight")})
    sorts = [item for item in vars(sorting).values() if hasattr(item, "signatures")]
    assert [len(function.signatures) for function in (write_features, *sorts)] == [1] * 5


@pytest.mark.parametrize("person_count", [1, 3, 400])
def test_argsort_rows_matches_lexsort(person_count):
    rng = np.random.default_rng(person_count)
    people, days = rng.integers(0, person_count, 2000), rng.integers(-50, 50, 2000)
    as_of = rng.permutation(2000)
    order = sorting.argsort_rows(people, sorting.count_offsets(people, person_count), days, as_of)
    assert order.tolist() == np.lexsort((as_of, days, people)).tolist()


@pytest.mark.usefixtures("resource_engine")
def test_text_levels_are_shared_between_partitions(monkeypatch):
    monkeypatch.setattr(event_blocks, "_MAX_BLOCK_PEOPLE", 1)
    rows = ["weight@-9=1 kg, weight@3=1 kg", "weight@0=1 kg, weight@0=1 kg", "", "weight@7=1 kg"]
    people = populations.parse_population("\n".join(f"a | | | visit@500, {row}" for row in rows))
    resources = list(populations.iter_fhir_resources(people))
    observations = [item for item in resources if item["resourceType"] == "Observation"]
    for observation, text in zip(observations, ["up", "Same", "up", "down", "up"], strict=True):
        del observation["valueQuantity"]
        observation["valueString"] = text
    cohort = WEEKLY.model_copy(update={"end": offset_date(7)})
    features = {"trend": Feature(concept="weight", take="text")}
    with open_resources(resources, complete=COMPLETE, sources=SOURCES) as opened:
        monkeypatch.setattr(opened.engine, "get_partition_count", lambda _: 4)
        table = build_cohort(opened, cohort, features).table
    assert table["trend"].levels == ("down", "same", "up")
    assert get_column_values(table, "trend") == [
        "up",
        "same",
        "down",
        "down",
        None,
        None,
        None,
        "up",
    ]
