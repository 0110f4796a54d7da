import sqlite3

import duckdb
import pytest

from pancrisk.errors import InputError
from pancrisk.records import open_resources
from pancrisk.spec.concepts import ConceptSpec
from pancrisk.spec.sources import Sources

pytestmark = pytest.mark.usefixtures("resource_engine")

PATIENT = {"resourceType": "Patient", "id": "a", "gender": "female", "birthDate": "1950-02-03"}


def create_codeable_concept(system, code, **more):
    return {"coding": [{"system": system, "code": code, **more}]}


def create_condition(**changes):
    return {
        "resourceType": "Condition",
        "subject": {"reference": "Patient/a"},
        "code": create_codeable_concept("http://hl7.org/fhir/sid/icd-10-cm", "C25.0"),
        "recordedDate": "2020-03-04",
    } | changes


@pytest.mark.parametrize(
    ("changes", "dates"),
    [
        ({}, ["2020-03-04"]),
        ({"onsetPeriod": {"start": "2019-12-31T23:59:00-08:00"}}, ["2019-12-31"]),
        ({"onsetDateTime": "2018"}, ["2018-07-01"]),
        ({"subject": {"reference": "https://host/fhir/Patient/a/_history/2"}}, ["2020-03-04"]),
        ({"subject": {"reference": "Patient/b"}}, []),
        ({"verificationStatus": create_codeable_concept("", "refuted")}, []),
        ({"verificationStatus": create_codeable_concept("", "provisional")}, []),
        ({"verificationStatus": create_codeable_concept("", "entered-in-error")}, []),
        ({"code": create_codeable_concept("http://example.org/local", "C25.0")}, []),
    ],
)
def test_condition_date_subject_and_status(find_events, changes, dates):
    with open_resources([PATIENT, create_condition(**changes)]) as records:
        assert [when for _, when in find_events(records, "pancreatic_cancer", "date")] == dates


def test_bundle_resolves_internal_references(find_events):
    medication = {"resourceType": "Medication", "code": {"text": "Metformin 500 mg tablets"}}
    request = {
        "resourceType": "MedicationRequest",
        "subject": {"reference": "urn:uuid:1"},
        "medicationReference": {"reference": "urn:uuid:2"},
        "authoredOn": "2020-01-01",
    }
    needles = request | {
        "contained": [{"id": "n", "code": {"text": "Insulin pen needles"}}],
        "medicationReference": {"reference": "#n"},
    }
    panel = {
        "resourceType": "Observation",
        "subject": {"reference": "urn:uuid:1"},
        "issued": "2020-01-02T00:00:00Z",
        "component": [
            {
                "code": create_codeable_concept("http://loinc.org", "29463-7"),
                "valueQuantity": {"value": 100, "unit": "pounds (about)", "code": "[lb_av]"},
            }
        ],
    }
    resources = enumerate([PATIENT, medication, request, needles, panel], 1)
    entries = [{"fullUrl": f"urn:uuid:{n}", "resource": resource} for n, resource in resources]
    with open_resources([{"resourceType": "Bundle", "entry": entries}]) as records:
        assert (find_events(records, "metformin"), find_events(records, "insulin")) == (["a"], [])
        assert find_events(records, "weight", "date", "value") == [("a", "2020-01-02", 45.359237)]


def test_concept_is_available_only_if_resource_type_is_complete():
    for complete, is_available in (((), False), (["Condition"], True)):
        with open_resources([PATIENT], complete=complete) as records:
            reason = records.explain_unavailable(
                "jaundice", records.get_concept_events(["jaundice"])
            )
            assert (reason is None) == is_available


@pytest.mark.parametrize(
    "changes",
    [{"recordedDate": "2021-06-31"}, {"code": "C25"}, {"subject": 3}, {"recordedDate": 5}],
)
def test_malformed_resource_error_has_location(changes):
    with pytest.raises(InputError, match="resource 2: the Condition has"):
        open_resources([PATIENT, create_condition(**changes)])


def test_truncated_line_error_has_line_number(read_records):
    with pytest.raises(InputError, match=r"Patient\.ndjson, line 2 is not complete"):
        read_records(
            {"Patient.ndjson": '{"resourceType": "Patient", "id": "a"}\n{"resourceType": "Pat'}
        )


@pytest.mark.parametrize(
    ("changes", "is_counted"),
    [
        ({"intent": "order"}, True),
        ({"intent": "plan", "reportedBoolean": True}, True),
        ({"intent": "plan"}, False),
        ({"intent": "proposal"}, False),
        ({"subject": {"reference": "Group/a"}}, False),
    ],
)
def test_medication_request_requires_order_for_patient(find_events, changes, is_counted):
    request = {
        "resourceType": "MedicationRequest",
        "subject": {"reference": "Patient/a"},
        "medicationCodeableConcept": {"text": "Omeprazole"},
        "authoredOn": "2020-01-01",
    }
    with open_resources([PATIENT, request | changes]) as records:
        assert find_events(records, "ppi") == (["a"] if is_counted else [])


@pytest.mark.parametrize(("answer", "is_counted"), [("52101004", True), ("2667000", False)])
def test_absent_finding_does_not_match(find_events, answer, is_counted):
    jaundice = create_condition(
        resourceType="Observation",
        code=create_codeable_concept("http://snomed.info/sct", "18165001"),
        valueCodeableConcept=create_codeable_concept("http://snomed.info/sct", answer),
        issued="2020-01-01",
    )
    with open_resources([PATIENT, jaundice]) as records:
        assert find_events(records, "jaundice") == (["a"] if is_counted else [])


@pytest.mark.parametrize(
    ("period", "days"),
    [
        ({"start": "1970", "end": "1970"}, (0, 364)),
        ({"start": "1970-02", "end": "1970-02"}, (31, 58)),
        ({"start": "1970-01-02T10:00:00Z"}, (1, 61)),  # not active, so to their last record
    ],
)
def test_partial_period_dates_cover_whole_year_or_month(period, days):
    coverage = {"resourceType": "Coverage", "beneficiary": {"reference": "Patient/a"}}
    last = create_condition(recordedDate="1970-03-03")
    resources = [PATIENT | {"active": False}, coverage | {"period": period}, last]
    with open_resources(resources, sources=Sources(coverage_is_registration=True)) as records:
        assert (
            records.engine.fetch_row(f"SELECT first_day, last_day FROM {records.period_table}")
            == days
        )


ASSERTED = "http://hl7.org/fhir/StructureDefinition/condition-assertedDate"


def create_age(number):
    return {"value": number, "code": "a"}


@pytest.mark.parametrize(
    ("changes", "dates"),
    [
        ({"onsetAge": create_age(52)}, ["2002-08-05"]),  # half a year after the birthday
        ({"onsetAge": create_age(52), "recordedDate": None}, ["2002-02-03"]),
        ({"onsetAge": create_age(70)}, ["2020-03-04"]),  # not after it was recorded
        ({"onsetRange": {"low": create_age(48), "high": create_age(55)}}, ["2002-02-03"]),
        ({"onsetAge": create_age(70), "recordedDate": "2020-12-01"}, ["2020-12-01"]),  # while 70
        ({"onsetRange": {"low": create_age(48)}}, ["2020-03-04"]),
        ({"onsetAge": {"value": 6, "unit": "Months"}}, ["1950-08-20"]),  # 6.5 months is 198 days
        ({"onsetAge": {"value": 6, "unit": "moons"}}, ["2020-03-04"]),
        ({"onsetDateTime": "2020"}, ["2020-03-04"]),
        ({"extension": [{"url": ASSERTED, "valueDateTime": "2011-01-02"}]}, ["2011-01-02"]),
        ({"modifierExtension": [{"url": "http://example.org/not", "valueBoolean": True}]}, []),
    ],
)
def test_condition_date_from_age_range_or_extension(find_events, changes, dates):
    with open_resources([create_condition(**changes), PATIENT]) as records:
        assert [when for _, when in find_events(records, "pancreatic_cancer", "date")] == dates


@pytest.mark.parametrize(("is_registration", "first_day"), [(False, 9), (True, 365)])
def test_coverage_is_registration_only_on_request(is_registration, first_day):
    coverage = {"resourceType": "Coverage", "beneficiary": {"reference": "Patient/a"}}
    resources = [
        PATIENT, coverage | {"period": {"start": "1971"}}, create_condition(recordedDate="1970-01-10")
    ]  # fmt: skip
    sources = Sources(coverage_is_registration=is_registration)
    with open_resources(resources, sources=sources) as records:
        assert records.engine.fetch_row(f"SELECT first_day FROM {records.period_table}") == (
            first_day,
        )


def create_encounter(encounter_class, type_text=None):
    elements = {"class": encounter_class, "period": {"start": "2020-01-01"}}
    return create_condition(resourceType="Encounter", type=[{"text": type_text}], **elements)


@pytest.mark.parametrize(
    ("encounter_class", "type_text", "expected"),
    [
        ({"code": "5", "display": "Appointment"}, None, ["outpatient"]),
        ({"code": "3", "display": "Admission"}, None, ["inpatient"]),
        ({"code": "13", "display": "Support OP Encounter"}, "Office Visit", []),
        (
            {"system": "http://terminology.hl7.org/CodeSystem/v2-0004", "code": "E"},
            "",
            ["emergency"],
        ),
        ({"code": "IMP"}, "Emergency admission", ["inpatient"]),
        ({"code": "UNK"}, "Office Visit", ["outpatient"]),
    ],
)
def test_vendor_encounter_class(find_events, encounter_class, type_text, expected):
    kinds = ("outpatient", "inpatient", "emergency")
    with open_resources([PATIENT, create_encounter(encounter_class, type_text)]) as records:
        assert [kind for kind in kinds if find_events(records, f"{kind}_visit")] == expected
        assert find_events(records, "visit") == ["a"]


def test_unrecognised_encounter_class_is_unavailable_until_listed(find_events):
    resources = [PATIENT, create_encounter({"code": "77", "display": "Poliklinik"})]
    with open_resources(resources, {"clinic": ConceptSpec(codes={"LOCAL": ["77"]})}) as records:
        assert records.explain_unavailable(
            "outpatient_visit", records.get_concept_events(["outpatient_visit"])
        )
        assert find_events(records, "visit") == find_events(records, "clinic") == ["a"]


def create_linked_patient(patient_id, kind, other, **more):
    link = {"type": kind, "other": {"reference": f"Patient/{other}"}}
    return PATIENT | {"id": patient_id, "link": [link]} | more


@pytest.mark.parametrize(
    ("patients", "people"),
    [
        (
            [
                create_linked_patient("a", "replaced-by", "b", birthDate="1949"),
                PATIENT | {"id": "b"},
            ],
            "b",
        ),
        ([create_linked_patient("b", "replaces", "a")], "b"),
        (
            [
                create_linked_patient("a", "replaced-by", "b"),
                create_linked_patient("c", "replaces", "b"),
            ],
            "c",
        ),
        ([create_linked_patient("a", "replaced-by", "b")], "a"),
        ([create_linked_patient("a", "seealso", "b"), PATIENT | {"id": "b"}], "ab"),
        (
            [
                create_linked_patient("a", "replaced-by", "b"),
                create_linked_patient("b", "replaced-by", "a"),
            ],
            "ab",
        ),
    ],
)
def test_replaced_patient_is_merged_into_replacement(find_events, patients, people):
    with open_resources([create_condition(), *patients]) as records:
        listed = records.engine.fetch(f"SELECT person_id FROM {records.person_table}")["person_id"]
        assert sorted(listed) == list(people)
        assert find_events(records, "pancreatic_cancer") == [people[0]]


@pytest.mark.parametrize(("server", "people"), [("old", "ab"), ("new", "b")])
def test_link_to_another_server_is_not_merged(find_events, server, people):
    link = {"type": "replaces", "other": {"reference": f"https://{server}.example/Patient/a"}}
    entry = {
        "fullUrl": "https://new.example/Patient/b",
        "resource": PATIENT | {"id": "b", "link": [link]},
    }
    bundle = {"resourceType": "Bundle", "entry": [entry]}
    with open_resources([create_condition(), PATIENT, bundle]) as records:
        assert find_events(records, "pancreatic_cancer") == [people[0]]


@pytest.mark.parametrize(
    ("changes", "values"),
    [
        ({}, [4.999999]),
        ({"status": "registered"}, []),
        ({"focus": [{"reference": "Patient/baby"}]}, []),
        ({"focus": [{"reference": "Condition/1"}]}, [4.999999]),
        ({"valueString": "haemolysed"}, [None]),
    ],
)
def test_observation_status_focus_and_value_string(find_events, changes, values):
    ferritin = create_condition(
        resourceType="Observation",
        code=create_codeable_concept("http://loinc.org", "2276-4"),
        valueString="<5 ng/mL",
        issued="2020-01-01",
    )
    with open_resources([PATIENT, ferritin | changes]) as records:
        assert [value for _, value in find_events(records, "ferritin", "value")] == values


@pytest.mark.parametrize("answer", [True, False])
def test_false_boolean_component_does_not_match(find_events, answer):
    part = {
        "code": create_codeable_concept("http://snomed.info/sct", "18165001"),
        "valueBoolean": answer,
    }
    panel = create_condition(
        resourceType="Observation", code={}, component=[part], issued="2020-01-01"
    )
    with open_resources([PATIENT, panel]) as records:
        assert find_events(records, "jaundice") == (["a"] if answer else [])


def test_medication_matches_by_ingredient(find_events):
    parts = [{"itemCodeableConcept": {"text": "Omeprazole"}}]
    request = create_condition(
        resourceType="MedicationRequest",
        medicationReference={"reference": "Medication/m"},
        authoredOn="2020-01-01",
    )
    medication = {"resourceType": "Medication", "id": "m", "ingredient": parts}
    with open_resources([PATIENT, request, medication]) as records:
        assert find_events(records, "ppi") == ["a"]


def test_open_resources_isolates_concurrent_records():
    patients = [{"resourceType": "Patient", "id": name, "birthDate": "1950-01-01"} for name in "ab"]
    with open_resources(patients[:1]) as first, open_resources(patients[1:]) as second:
        assert second.engine.fetch_row(f"SELECT person_id FROM {second.person_table}") == ("b",)
        with pytest.raises(
            (sqlite3.OperationalError, duckdb.CatalogException), match=first.person_table
        ):
            second.engine.fetch(f"SELECT * FROM {first.person_table}")
