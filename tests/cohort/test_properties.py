import random
from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pancrisk.cohort import build_cohort, build_cohort_on_date
from pancrisk.records import open_resources
from pancrisk.spec.cohort import Cohort
from pancrisk.spec.features import Feature
from pancrisk.spec.sources import Sources
from pancrisk.tables import to_frame
from pancrisk.utils.parallel import limit_jobs
from tests.populations import (
    INDEX_DATE,
    get_column_values,
    iter_fhir_resources,
    offset_date,
    parse_population,
)

pytestmark = pytest.mark.usefixtures("resource_engine")

COHORT = Cohort.model_validate(
    {
        "index": "type2_diabetes",
        "outcome": {"events": "pancreatic_cancer", "follow_up": 365},
        "registered": 100,
        "allowed_gap": 45,
        "rules": [{"exclude": "acute_pancreatitis", "window": 30}],
    }
)
WINDOWS = {"near": (0, 30), "far": (31, None)}
FEATURES = {
    "counted": Feature(
        each=["jaundice", "ppi"], take=["any", "count", "days_since"], windows=WINDOWS
    ),
    "weight": Feature(concept="weight", take=["last", "lowest", "change", "rate"], windows=WINDOWS),
    "years": Feature(person="years_registered"),
}
SOURCES = Sources(coverage_is_registration=True)
COMPLETE = ("Condition", "Observation", "MedicationRequest")


def generate_population(seed, later):
    """30 histories to day 0, which do not depend on `later`, and as many records after it."""
    past, future = random.Random(seed), random.Random(seed + 1)
    templates = ["jaundice@{}", "omeprazole@{}", "weight@{}={} kg"] * 5 + ["pancreatitis@{}"]

    def records(source, count, low, high, templates):
        return [
            source.choice(templates).format(source.randint(low, high), source.randint(50, 99))
            for _ in range(count)
        ]

    rows = []
    for _ in range(30):
        entries = ["diabetes@0", *records(past, 12, -60, 0, templates)]
        entries += records(future, later, 1, 40, [*templates, "cancer@{}", "diabetes@{}"])
        periods = f"{past.randint(-200, -50)}..{future.randint(0, 9) if later else ''}"
        rows.append(f"x | | {periods} {'20..' if later else ''} | {', '.join(entries)}")
    return list(iter_fhir_resources(parse_population("\n".join(rows))))


def build_frame(resources, on=None):
    with open_resources(resources, complete=COMPLETE, sources=SOURCES) as records:
        if on:
            return to_frame(build_cohort_on_date(records, COHORT, FEATURES, {}, on).table)
        return to_frame(build_cohort(records, COHORT, FEATURES).table)


@settings(max_examples=6)
@given(st.integers(0, 10_000))
def test_post_index_events_do_not_change_membership_or_features(seed):
    before = build_frame(generate_population(seed, 0)).drop("event", "time")
    assert len(before) > 0
    assert before.equals(build_frame(generate_population(seed, 8)).drop("event", "time"))
    assert before.equals(build_frame(generate_population(seed, 8), on=INDEX_DATE))


@settings(max_examples=3)
@given(st.integers(0, 10_000))
def test_later_events_do_not_change_scheduled_rows(seed):
    schedule = {"index": {"every": 10}, "start": offset_date(-40), "end": INDEX_DATE}
    outcome = {"events": "pancreatic_cancer", "gap": 0}
    cohort = Cohort.model_validate(COHORT.model_dump() | schedule | {"outcome": outcome})
    frames = []
    for later in (0, 8):
        resources = generate_population(seed, later)
        with open_resources(resources, complete=COMPLETE, sources=SOURCES) as records:
            frames.append(to_frame(build_cohort(records, cohort, FEATURES).table))
    assert frames[0]["index_date"].n_unique() == 5
    assert frames[0].drop("event", "time").equals(frames[1].drop("event", "time"))


def test_result_is_invariant_to_order_duplicates_and_threads():
    resources = generate_population(1, 5)
    shuffled = random.Random(0).sample(resources * 2, 2 * len(resources))
    with limit_jobs(1):
        alone = build_frame(shuffled)
    assert alone.equals(build_frame(resources))


def test_many_windows_are_aggregated_independently():
    offsets = {"jaundice": (0, 19, 20, 21, 69), "omeprazole": (1, 45)}
    events = ", ".join(f"{word}@-{ago}" for word, entries in offsets.items() for ago in entries)
    windows = {str(ago): (ago, ago) for ago in range(70)}
    features = {
        "all": Feature(
            each=["jaundice", "ppi", "asthma", "fever"], take=["any", "count"], windows=windows
        )
    }
    with open_resources(
        iter_fhir_resources(parse_population(f"a | | | diabetes@0, {events}")), sources=SOURCES
    ) as records:
        table = build_cohort(records, COHORT, features).table
    assert {name for name in list(table.columns)[4:] if table[name].values[0]} == {
        f"{concept}_{take}_{ago}"
        for concept, entries in zip(("jaundice", "ppi"), offsets.values(), strict=True)
        for take in ("any", "count")
        for ago in entries
    }


@pytest.mark.parametrize(("on", "age"), [(date(2021, 2, 28), 68), (date(2021, 3, 1), 69)])
def test_leap_day_birthday_increments_age_on_1_march(on, age):
    resources = list(
        iter_fhir_resources(parse_population(f"a | | | diabetes@{(on - offset_date(0)).days}"))
    )
    resources[0]["birthDate"] = "1952-02-29"
    with open_resources(resources, sources=SOURCES) as records:
        table = build_cohort(records, COHORT, {"age": Feature(person="age")}).table
    assert get_column_values(table, "age") == [age]
