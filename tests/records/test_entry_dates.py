"""Features use what was known on the index date, and worklists what was known on their date."""

import json
import random
from datetime import date, timedelta

import pytest

from pancrisk.cohort.build import build_cohort, build_cohort_on_date
from pancrisk.cohort.history import iter_cohort_blocks
from pancrisk.records import open_records
from pancrisk.spec.cohort import Cohort
from pancrisk.spec.features import Feature
from pancrisk.spec.sources import Sources
from pancrisk.tables import to_frame
from tests import populations

INDEX_DATE = date(2020, 6, 1)
COHORT = Cohort(index="entry", outcome="cancer", rules=[{"exclude": "exclusion"}])
FEATURES = {
    "has_symptom": Feature(concept="symptom"),
    "symptom_count": Feature(concept="symptom", take="count"),
    "has_entry": Feature(concept="entry"),
    "level": Feature(concept="level", take="last"),
}
CODES = {
    "entry": "100001",
    "symptom": "100002",
    "level": "100003",
    "exclusion": "100004",
    "cancer": "100005",
}
CONCEPTS = "".join(
    f'concepts.{name}.codes = {{ MEDCODE = ["{code}"], SNOMED = ["{code}"] }}\n'
    for name, code in CODES.items()
)
BASELINE = [("entry", 0, 0), ("level", -400, -400)]


def format_day(offset, pattern="%Y-%m-%d"):
    return (INDEX_DATE + timedelta(offset)).strftime(pattern)


def get_value(concept, day):
    return {"level": 1 if day == -400 else 2}.get(concept, "")


def create_aurum(events, registered):
    day_first = "%d/%m/%Y"
    people = "".join(
        f"{person}\t1\t1\t1950\t{format_day(registered, day_first)}\t\n"
        for person in {row[0] for row in events}
    )
    rows = "".join(
        f"{person}\t{CODES[concept]}\t{format_day(day, day_first)}\t"
        f"{format_day(entered, day_first)}\t{get_value(concept, day)}\n"
        for person, concept, day, entered in events
    )
    return {
        "x_Patient_001.txt": f"patid\tpracid\tgender\tyob\tregstartdate\tregenddate\n{people}",
        "x_Observation_001.txt": f"patid\tmedcodeid\tobsdate\tenterdate\tvalue\n{rows}",
    }, ""


def create_fhir(events, registered):
    resources = []
    for person in {row[0] for row in events}:
        coverage = {"beneficiary": {"reference": f"Patient/{person}"}}
        resources += [
            {"resourceType": "Patient", "id": str(person), "birthDate": "1950"},
            {"resourceType": "Coverage", "period": {"start": format_day(registered)}} | coverage,
        ]
    for person, concept, day, entered in events:
        resource = {
            "subject": {"reference": f"Patient/{person}"},
            "code": {"coding": [{"system": "http://snomed.info/sct", "code": CODES[concept]}]},
        }
        if value := get_value(concept, day):
            resource |= {"resourceType": "Observation", "valueQuantity": {"value": value}}
            resource |= {"effectiveDateTime": format_day(day), "issued": format_day(entered)}
        else:
            resource |= {"resourceType": "Condition", "onsetDateTime": format_day(day)}
            resource |= {"recordedDate": format_day(entered)}
        resources.append(resource)
    return {"export.json": json.dumps(resources)}, "coverage_is_registration = true\n"


def create_mapped(events, registered):
    people = "".join(f"{id},m,1950,{format_day(registered)}\n" for id in {row[0] for row in events})
    rows = "".join(
        f"{person},{CODES[concept]},{format_day(day)},{format_day(entered)},"
        f"{get_value(concept, day)}\n"
        for person, concept, day, entered in events
    )
    return {
        "people.csv": f"id,sex,born,start\n{people}",
        "events.csv": f"id,code,day,entered,value\n{rows}",
    }, (
        'people = { file = "people.csv", person = "id", sex = "sex", birth_year = "born" }\n'
        'periods = [{ file = "people.csv", person = "id", start = "start" }]\n'
        'events = [{ file = "events.csv", person = "id", date = "day", entered = "entered", '
        'code = "code", system = "SNOMED", value = "value" }]\n'
    )


@pytest.fixture(params=[create_aurum, create_fhir, create_mapped])
def open_events(request, read_records):
    """Open records from each person's (concept, clinical day, entry day), relative to the index."""

    def run(histories, registered=-5000):
        events = [(person, *row) for person, rows in enumerate(histories, 1) for row in rows]
        files, settings = request.param(events, registered)
        return read_records(files, settings + CONCEPTS)

    return run


def compute_features(records):
    table = build_cohort(records, COHORT, FEATURES).table
    columns = (table[name].values.tolist() for name in FEATURES)
    return dict(zip(table["person_id"].levels, zip(*columns, strict=True), strict=True))


def test_features_omit_records_entered_after_the_index_date(open_events):
    history = [("symptom", -1000 - 100 * count, 200) for count in range(5)]
    cases = [  # events; has_symptom, symptom_count, has_entry, level
        ([*BASELINE, ("symptom", -90, 0)], (1, 1, 1, 1)),
        ([*BASELINE, ("symptom", -90, 1)], (0, 0, 1, 1)),
        ([*BASELINE, ("symptom", 0, 1)], (0, 0, 1, 1)),
        ([*BASELINE, ("level", -3, 2)], (0, 0, 1, 1)),
        ([*BASELINE, ("level", 0, 14)], (0, 0, 1, 2)),  # within the turnaround time
        ([*BASELINE, ("level", 0, 15)], (0, 0, 1, 1)),
        ([("entry", 0, 60), BASELINE[1]], (0, 0, 1, 1)),  # the index event itself
        ([*BASELINE, *history[:4]], (0, 0, 1, 1)),
        ([*BASELINE, *history], (1, 5, 1, 1)),  # a batch of five historic dates
        ([("entry", 0, 300), ("level", -400, 300)], (0, 0, 1, 1)),  # the person's first entry
        ([*BASELINE, ("exclusion", -90, 200)], None),
    ]
    records = open_events([events for events, _ in cases])
    expected = {str(person): row for person, (_, row) in enumerate(cases, 1) if row}
    assert compute_features(records) == expected
    assert [note.count for note in records.notes if "were entered" in note.text] == [12, 7]


@pytest.mark.parametrize(("person_count", "expected"), [(19, 0), (20, 1)])
def test_migration_is_detected_from_many_people(open_events, person_count, expected):
    records = open_events([[*BASELINE, ("symptom", -900, 200)]] * person_count)
    assert set(compute_features(records).values()) == {(expected, expected, 1, 1)}


def test_history_entered_at_registration_counts_from_its_clinical_date(open_events):
    symptoms = [("symptom", -100, 80), ("symptom", -100, 81), ("symptom", -5, 80)]
    records = open_events([[*BASELINE, symptom] for symptom in symptoms], registered=-10)
    assert [row[0] for row in compute_features(records).values()] == [1, 0, 0]


def test_past_worklist_omits_index_event_entered_later(open_events):
    records = open_events([[("entry", 0, entered), BASELINE[1]] for entered in (10, 11)])
    table = build_cohort_on_date(records, COHORT, FEATURES, {}, INDEX_DATE + timedelta(10)).table
    assert list(table["person_id"].levels) == ["1"]


RULES = [
    {"exclude": "exclusion", "window": [2, 30], "times": 2},
    {"require": "symptom", "window": 70},
]
MONTHLY = {"index": {"every": "1 month"}, "start": INDEX_DATE, "end": INDEX_DATE}


def list_rows(table):
    return to_frame(table).cast({"person_id": str}).rows()


@pytest.mark.parametrize(
    "definition",
    [
        MONTHLY,
        {"index": {"events": "entry", "pick": "first-eligible", "washout": 10}},
        {"index": {"events": "entry", "together_with": "symptom", "within": 20}},
    ],
)
def test_past_worklists_equal_those_from_an_extract_of_that_date(read_records, definition):
    rng, concepts = random.Random(0), ["entry", "symptom", "exclusion"] * 5 + ["cancer"]
    cohort = Cohort.model_validate(definition | {"outcome": "cancer", "rules": RULES})
    events = [(person, "level", -400, -400) for person in range(60)]
    for person in list(range(60)) * 7:
        day = rng.randint(-40, 60)
        events.append((person, rng.choice(concepts), day, day + rng.choice([0, 1, 25, 50])))

    def open_extract(last_entry):
        rows = [row for row in events if row[3] <= last_entry]
        files, settings = create_mapped(rows, -5000)
        return read_records(files, settings + CONCEPTS)

    records, dates = open_extract(999), {day: INDEX_DATE + timedelta(day) for day in (15, 45)}
    replayed_rows = [
        pair
        for block in iter_cohort_blocks(records, cohort, FEATURES, {}, list(dates.values()))
        for pair in zip(to_frame(block.follow_up)["date"], list_rows(block.table), strict=True)
    ]
    for day, list_date in dates.items():
        rows, expected = (
            list_rows(build_cohort_on_date(source, cohort, FEATURES, {}, list_date).table)
            for source in (records, open_extract(day))
        )
        assert len(expected) >= 5
        assert rows == expected
        assert [row for row_date, row in replayed_rows if row_date == list_date] == expected


def test_outcome_entered_late_excludes_a_study_row_but_not_a_worklist_row(open_events):
    late_events = [("cancer", -5, 1), ("exclusion", -5, 1), ("cancer", -5, 0), ("exclusion", -5, 0)]
    records = open_events([[*BASELINE, event] for event in late_events])
    cohort = Cohort.model_validate(MONTHLY | {"outcome": "cancer", "rules": COHORT.rules})
    assert list(build_cohort(records, cohort).table["person_id"].levels) == ["2"]
    (block,) = iter_cohort_blocks(records, cohort, {}, {}, [INDEX_DATE])
    assert list(block.table["person_id"].levels) == ["1", "2"]
    assert to_frame(block.follow_up)["outcome_date"].to_list() == [INDEX_DATE - timedelta(5), None]


def test_entry_date_in_the_future_hides_no_exclusion_today(open_events):
    today = (date.today() - INDEX_DATE).days
    late_events = [(concept, -5, today + 2) for concept in ("cancer", "exclusion", "symptom")]
    records = open_events([[*BASELINE, event] for event in late_events])
    cohort = Cohort.model_validate(MONTHLY | {"outcome": "cancer", "rules": COHORT.rules})
    table = build_cohort_on_date(records, cohort, {}, {}, date.today()).table
    assert list(table["person_id"].levels) == ["3"]


def test_entry_dates_apply_on_postgresql(postgres, tmp_path):
    people = populations.parse_population(
        "a | | | diabetes@0, omeprazole@-900\n" * 3
    )  # index: 2021-03-01
    url = postgres.load("entry_dates", populations.build_omop_tables(people))
    batch = "".join(f"3,{year}-01-01,2021-03-02\n" for year in range(2011, 2016))
    (tmp_path / "symptoms.csv").write_text(
        f"id,day,entered\n1,2021-01-01,2021-03-01\n2,2021-01-01,2021-03-02\n{batch}"
    )
    link = {"file": "symptoms.csv", "person": "id", "date": "day", "entered": "entered"}
    sources = Sources(events=[link | {"concept": "jaundice"}])
    cohort = Cohort(index="type2_diabetes", outcome="pancreatic_cancer")
    with open_records(url, sources, directory=tmp_path) as records:
        table = build_cohort(
            records, cohort, {"days": Feature(concept="jaundice", take="count")}
        ).table
    assert table["days"].values.tolist() == [1, 0, 5]
