"""Every edge of every rule, through each reader and on each engine.

Days count from 2021-03-01. Unless a row says otherwise, its person is a woman born in 1950 who has
been registered for 4,000 days and still is.
"""

from datetime import date

import pytest

from pancrisk.cohort import build_cohort, build_cohort_on_date
from pancrisk.core.formula import Formula
from pancrisk.records import open_records, open_resources
from pancrisk.spec.cohort import Cohort
from pancrisk.spec.features import Feature, find_post_index_columns
from pancrisk.spec.sources import Sources
from tests import populations
from tests.populations import INDEX_DATE, get_column_values, offset_date

DIABETES = """
    plain         |        |                      | diabetes@0
    twice         |        |                      | diabetes@0, diabetes@0, diabetes@50
    cancer_before |        |                      | diabetes@0, cancer@-1
    cancer_day_0  |        |                      | diabetes@0, cancer@0
    cancer_day_1  |        |                      | diabetes@0, cancer@1
    cancer_edge   |        | -4000..365           | diabetes@0, cancer@365
    cancer_beyond |        |                      | diabetes@0, cancer@366
    cancer_unseen |        | -4000..30            | diabetes@0, cancer@31
    leaves_edge   |        | -4000..365           | diabetes@0
    leaves        |        | -4000..364           | diabetes@0
    open_and_shut |        | -2000..30 -2000..    | diabetes@0
    dies          |        | -4000..100           | diabetes@0, death@100
    dies_of_it    |        |                      | diabetes@0, cancer@100, death@100
    dies_beyond   |        |                      | diabetes@0, death@366
    dies_day_0    |        |                      | diabetes@0, death@0
    one_year      |        | -365..               | diabetes@0
    under_a_year  |        | -364..               | diabetes@0
    small_gap     |        | -900..-100 -54..     | diabetes@0
    large_gap     |        | -900..-100 -53..     | diabetes@0
    in_a_gap      |        | -900..-10 10..       | diabetes@0
    gap_after     |        | -900..50 96..200 300.. | diabetes@0
    just_50       | m 1971 |                      | diabetes@122
    nearly_50     | m 1971 |                      | diabetes@121
    still_84      | m 1936 |                      | diabetes@121
    just_85       | m 1936 |                      | diabetes@122
    first_day     |        |                      | diabetes@-425
    too_early     |        |                      | diabetes@-426, diabetes@0
    last_day      |        |                      | diabetes@305
    too_late      |        |                      | diabetes@306
    inflamed_edge |        |                      | diabetes@0, pancreatitis@-90
    inflamed_old  |        |                      | diabetes@0, pancreatitis@-91, pancreatitis@0
"""
FEATURES = """
    day_0   | | | fasting@0=5.6 mmol/L, jaundice@0, jaundice@1
    day_182 | | | fasting@0=100 mg/dL, jaundice@-182, jaundice@-182
    day_183 | | | fasting@0=125 mg/dL, jaundice@-183, jaundice@30
    day_365 | | | fasting@0=6.9 mmol/L, jaundice@-365, jaundice@-366, jaundice@31
    lighter | | | fasting@0=6.1 mmol/L, weight@-366=90 kg, weight@-365=64.1 kg, weight@-100=66 kg, weight@0=62.1 kg, weight@1=50 kg
    mixed   | | | fasting@0=6 mmol/L, weight@-70=200 lb, weight@-5=80 furlongs, weight@-4=8000 kg, hba1c@-9=6.5 %
    two_a_day | | | fasting@0=6 mmol/L, weight@-10=70 kg, weight@-10=70 kg, weight@-10=72 kg, weight@-190=75 kg, weight@-210=77 kg
    treated | | | fasting@0=6 mmol/L, omeprazole@0, omeprazole@-30, omeprazole@-365, pancreatitis@-7, jaundice@-8
    sampled | | | fasting@0=6 mmol/L, omeprazole@0, omeprazole@0, omeprazole@-30, omeprazole@-366
    low     | | | fasting@0=99 mg/dL, fasting@5=5.59 mmol/L
    high    | | | fasting@0=126 mg/dL, fasting@5=7 mmol/L
"""  # noqa: E501
ANAEMIA = """
    iron_first | f 1950 | | ferritin@-90=10 ug/L, haemoglobin@0=11.9 g/dL
    iron_later | m 1950 | | haemoglobin@0=125 g/L, ferritin@20=14.9 ng/mL
    too_far    | f 1950 | | ferritin@-91=10 ug/L, haemoglobin@0=100 g/L
    not_low    | f 1950 | | ferritin@0=10 ug/L, haemoglobin@0=12 g/dL
    iron_at_15 | f 1950 | | ferritin@0=15 ug/L, haemoglobin@0=100 g/L
"""
VISITS = """
    regular   | | -365.. | visit@-300, visit@-1, visit@0, visit@100, visit@201, visit@350
    seldom    | | -365.. | visit@-200, visit@400
    newcomer  | | -10..  | visit@0
    latest    | |        | weight@800=70 kg
"""
PEOPLE = populations.parse_population(DIABETES + FEATURES + ANAEMIA + VISITS)
NAMES = {str(person.number): person.name for person in PEOPLE}
OUTCOME = {"events": "pancreatic_cancer", "follow_up": 365}
NEW_DIABETES = {
    "index": "type2_diabetes", "outcome": OUTCOME, "min_age": 50, "max_age": 84,
    "start": date(2020, 1, 1), "end": date(2021, 12, 31), "registered": "1 year", "allowed_gap": 45,
    "rules": [{"exclude": "acute_pancreatitis", "window": [1, 90]}],
}  # fmt: skip
SEVERAL_PERIODS = {person.name for person in PEOPLE if len(person.periods) > 1}


@pytest.fixture(scope="module", params=[*populations.WRITERS, "postgres", "spark", "sqlite"])
def records(request, tmp_path_factory):
    if request.param == "sqlite":
        sources = Sources(coverage_is_registration=True)
        with open_resources(populations.iter_fhir_resources(PEOPLE), sources=sources) as opened:
            yield opened
        return
    directory, spark = tmp_path_factory.mktemp("records"), None
    if request.param == "postgres":
        server = request.getfixturevalue("postgres")
        source, sources = server.load("rules", populations.build_omop_tables(PEOPLE)), None
    elif request.param == "spark":
        spark = request.getfixturevalue("spark")
        source, sources = populations.write_omop_parquet(PEOPLE, directory)
    else:
        source, sources = populations.WRITERS[request.param](PEOPLE, directory)
    with open_records(source, sources, spark=spark) as opened:
        yield opened


def build(records, cohort, features=None, derived=None, seed=0):
    features = {name: Feature.model_validate(value) for name, value in (features or {}).items()}
    return build_cohort(records, Cohort.model_validate(cohort), features, derived, seed)


def get_values_by_name(cohort_result, *columns):
    names = [NAMES[person] for person in get_column_values(cohort_result.table, "person_id")]
    rows = zip(*(get_column_values(cohort_result.table, column) for column in columns), strict=True)
    return {name: row if len(row) > 1 else row[0] for name, row in zip(names, rows, strict=True)}


def filter_supported(records, expected):
    absent = SEVERAL_PERIODS if records.format == "aurum" else ()
    return {name: value for name, value in expected.items() if name not in absent}


def test_eligibility_and_follow_up(records):
    cohort_result = build(records, NEW_DIABETES)
    assert get_values_by_name(cohort_result, "event", "time") == filter_supported(
        records,
        {
            "plain": (0, 365), "twice": (0, 365), "cancer_day_1": (1, 1), "cancer_edge": (1, 365),
            "cancer_beyond": (0, 365), "cancer_unseen": (0, 30), "leaves_edge": (0, 365),
            "leaves": (0, 364), "open_and_shut": (0, 365), "dies": (2, 100), "dies_of_it": (1, 100),
            "dies_beyond": (0, 365), "one_year": (0, 365), "small_gap": (0, 365),
            "gap_after": (0, 200), "just_50": (0, 365), "still_84": (0, 365), "first_day": (0, 365),
            "last_day": (0, 365), "inflamed_old": (0, 365),
        },
    )  # fmt: skip
    assert get_values_by_name(cohort_result, "index_date")["twice"] == INDEX_DATE
    supports_gaps = records.format != "aurum"
    assert {step.label: step.removed for step in cohort_result.flow[1:]} == {
        "No type 2 diabetes": 20,
        "Before 2020-01-01": 1,
        "After 2021-12-31": 1,
        "Dead by the index date": 1,
        "Aged under 50": 1,
        "Aged over 84": 1,
        **({"Not registered on the index date": 1} if supports_gaps else {}),
        "Registered for under 1 year": 1 + supports_gaps,
        "Earlier pancreatic cancer": 2,
        "Acute pancreatitis 1 to 90 days before": 1,
    }
    assert cohort_result.flow[-1].remaining == len(cohort_result.table)


def test_follow_up_exclusions(records):
    ahead = {"landmark": 1, "complete_follow_up": True, "drop_later_outcomes": True}
    cohort_result = build(records, NEW_DIABETES | ahead | {"records_end": offset_date(486)})
    assert set(get_values_by_name(cohort_result, "event")) == {
        "plain", "twice", "cancer_edge", "leaves_edge", "dies_of_it", "dies_beyond", "one_year",
        "still_84", "first_day", "inflamed_old",
    } | set(filter_supported(records, {"open_and_shut": 0, "small_gap": 0}))  # fmt: skip


def test_features(records):
    weight = {"concept": "weight", "window": "1 year"}
    cohort_result = build(
        records,
        {
            "index": {"events": {"concept": "fasting_glucose", "at_least": 5.6, "at_most": 6.9}},
            "outcome": OUTCOME,
        },
        {
            "jaundice": {"concept": "jaundice", "windows": {"recent": 182, "older": [183, 365]}},
            "j": {"concept": "jaundice", "take": ["count", "days_since", "days_since_first"]},
            "soon": {"concept": "jaundice", "after": [1, 30]},
            "w": weight | {"take": ["last", "first", "lowest", "highest", "change", "rate"]},
            "near": weight | {"take": "nearest", "nearest_to": 200},
            "from_earlier": weight | {"take": "change", "window": 30, "baseline": [90, "ever"]},
            "heavy": weight | {"above": 72},
            "glucose": {"concept": "fasting_glucose", "take": "last"},
            "hba1c": {"concept": "hba1c", "take": "last"},
            "ppi": {"concept": "ppi", "window": "1 year", "times": 3},
            "latest": {
                "concept": ["jaundice", "acute_pancreatitis"],
                "take": "which",
                "otherwise": "none",
            },
            **{name: {"person": name} for name in ("age", "sex", "practice", "years_registered")},
        },
        {"raised": Formula("glucose >= 6.1")},
    )
    jaundice = get_values_by_name(
        cohort_result,
        "jaundice_recent",
        "jaundice_older",
        "j_count",
        "j_days_since",
        "j_days_since_first",
        "soon",
    )
    assert {name: row for name, row in jaundice.items() if row != (0, 0, 0, None, None, 0)} == {
        "day_0": (1, 0, 1, 0, 0, 1),
        "day_182": (1, 0, 1, 182, 182, 0),
        "day_183": (0, 1, 1, 183, 183, 1),
        "day_365": (0, 1, 2, 365, 366, 0),
        "treated": (1, 0, 1, 8, 8, 0),
    }
    assert len(jaundice) == 9  # all but low and high
    weights = get_values_by_name(
        cohort_result,
        "w_last",
        "w_first",
        "w_lowest",
        "w_highest",
        "w_change",
        "near",
        "from_earlier",
        "heavy",
    )
    pounds = 90.718474
    assert weights["lighter"] == (62.1, 64.1, 62.1, 66, -2, 66, -3.9, 0)
    assert weights["mixed"] == (pounds, pounds, pounds, pounds, None, pounds, None, 1)
    assert weights["two_a_day"] == (71, 77, 70, 77, -6, 75, -4, 1)
    assert weights["day_0"] == (*[None] * 7, 0)
    assert get_values_by_name(cohort_result, "w_rate")["two_a_day"] == pytest.approx(
        -6 / 200 * 365.25, rel=1e-12
    )
    assert get_values_by_name(cohort_result, "glucose", "raised")["lighter"] == (6.1, 1)
    assert get_values_by_name(cohort_result, "glucose", "raised")["day_182"] == (5.551, 0)
    assert get_values_by_name(cohort_result, "hba1c")["mixed"] == pytest.approx(
        10.929 * (6.5 - 2.15)
    )
    treated = get_values_by_name(cohort_result, "ppi", "latest")
    assert [treated[name] for name in ("treated", "sampled", "day_0")] == [
        (1, "acute_pancreatitis"), (0, "none"), (0, "jaundice")
    ]  # fmt: skip
    person = get_values_by_name(cohort_result, "age", "sex", "practice", "years_registered")[
        "day_0"
    ]
    assert person == (70, "female", "1", 4000 / 365.25)
    assert {(note.text, note.count) for note in cohort_result.notes} >= {
        ("values of weight were not used, as they have the unknown unit 'furlongs'", 1),
        ("values of weight were not used, as they are outside 20 to 400 kg", 1),
    }


def test_index_requires_both_findings(records):
    anaemia = [
        {"concept": "haemoglobin", "below": 130, "sex": "male"},
        {"concept": "haemoglobin", "below": 120, "sex": "female"},
    ]
    index = {"events": anaemia, "together_with": {"concept": "ferritin", "below": 15}, "within": 90}
    cohort_result = build(records, {"index": index, "outcome": OUTCOME})
    assert get_values_by_name(cohort_result, "index_date") == {
        "iron_first": offset_date(0),
        "iron_later": offset_date(20),
    }


def create_visit_cohort(pick, **more):
    index = {"events": "visit", "pick": pick} | more.pop("index", {})
    return {"index": index, "outcome": OUTCOME, "registered": 365} | more


def test_washout_and_required_history(records):
    rules = [{"require": "visit", "window": [1, 201], "times": 2}]
    cohort_result = build(
        records, create_visit_cohort("first-eligible", index={"washout": 100}, rules=rules)
    )
    assert get_values_by_name(cohort_result, "index_date") == {"regular": offset_date(201)}


def compute_md5(text):
    from hashlib import md5

    return md5(text.encode()).hexdigest()


def test_random_visit_is_the_lowest_hash(records):
    person = next(number for number, name in NAMES.items() if name == "regular")
    epoch = (INDEX_DATE - date(1970, 1, 1)).days
    offset = min((0, 100, 201, 350), key=lambda value: compute_md5(f"7:{person}:{epoch + value}"))
    cohort_result = build(records, create_visit_cohort("random"), seed=7)
    assert get_values_by_name(cohort_result, "index_date") == {
        "regular": offset_date(offset),
        "seldom": offset_date(400),
    }


def test_first_visit_from_a_random_date(records):
    person = next(number for number, name in NAMES.items() if name == "regular")
    draw = int(compute_md5(f"3:{person}")[:7][::-1], 16) % 351
    cohort_result = build(
        records,
        create_visit_cohort("random-date", start=offset_date(0), end=offset_date(350)),
        seed=3,
    )
    expected = min(offset for offset in (0, 100, 201, 350) if offset >= draw)
    assert get_values_by_name(cohort_result, "index_date") == {"regular": offset_date(expected)}


def test_cohort_on_date_selects_eligible_people(records):
    cohort = Cohort.model_validate(NEW_DIABETES | {"valid_for": 100})
    features = {"since": Feature(concept=("acute_pancreatitis",), window=(1, None))}
    cohort_result = build_cohort_on_date(records, cohort, features, {}, offset_date(100))
    assert set(get_values_by_name(cohort_result, "since")) == {
        "plain", "twice", "cancer_edge", "cancer_beyond", "leaves_edge", "leaves", "dies_beyond",
        "one_year", "inflamed_old",
    } | set(
        filter_supported(records, dict.fromkeys(["open_and_shut", "small_gap", "gap_after"]))
    )  # fmt: skip
    since = cohort_result.table.with_columns({"when": cohort_result.dates["since"]})
    assert [when for when in get_column_values(since, "when") if when] == [offset_date(-91)]


def test_post_index_columns_include_those_derived_from_them():
    features = {"scan": Feature(concept="ct_abdomen", after=30), "age": Feature(person="age")}
    derived = {"no_scan": Formula("not scan"), "is_old": Formula("age > 80")}
    assert find_post_index_columns(features, derived) == {"scan", "no_scan", "event", "time"}
