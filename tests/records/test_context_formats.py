"""Family history, past history and smoking status in FHIR, MEDS and mapped files."""

from datetime import datetime

import polars as pl
import pytest

from pancrisk.errors import InputError
from pancrisk.records import open_resources
from pancrisk.spec.concepts import ConceptSpec
from tests.records.test_fhir import PATIENT, create_codeable_concept, create_condition

SNOMED, LOINC = "http://snomed.info/sct", "http://loinc.org"
CANCER, PAST, FAMILY = (
    "pancreatic_cancer", "pancreatic_cancer_history", "family_history_pancreatic_cancer"
)  # fmt: skip
CONCEPTS = (CANCER, PAST, FAMILY, "jaundice", "current_smoker", "former_smoker", "never_smoker")
CANCER_CODE = create_codeable_concept("http://hl7.org/fhir/sid/icd-10-cm", "C25.0")


def find_concepts(records):
    concept_events = records.get_concept_events(CONCEPTS)
    return [name for name in CONCEPTS if concept_events.row_counts[name]]


def create_history(relationship="MTH", result=None, status="completed"):
    modifiers = (
        [{"valueCodeableConcept": create_codeable_concept(SNOMED, result)}] if result else []
    )
    return {
        "resourceType": "FamilyMemberHistory",
        "status": status,
        "patient": {"reference": "Patient/a"},
        "date": "2020-01-01",
        "relationship": create_codeable_concept(
            "http://terminology.hl7.org/CodeSystem/v3-RoleCode", relationship
        ),
        "condition": [
            {"code": create_codeable_concept(SNOMED, "18165001")},
            {"code": CANCER_CODE, "modifierExtension": modifiers, "onsetAge": {"value": 60}},
        ],
    }


def create_observation(system, code, **value):
    return create_condition(
        resourceType="Observation",
        code=create_codeable_concept(system, code),
        issued="2020",
        **value,
    )


@pytest.mark.parametrize(
    ("resource", "expected"),
    [
        (create_history(), [FAMILY]),
        (create_history(result="10828004"), [FAMILY]),  # positive
        (create_history(result="260385009"), []),  # negative
        (create_history("WIFE"), []),
        (create_history("STPFTH"), []),
        (create_history(status="entered-in-error"), []),
        (create_condition(category=[{"text": "Family History"}]), [FAMILY]),
        (create_condition(category=[create_codeable_concept("", "problem-list-item")]), [CANCER]),
        (create_observation(SNOMED, "416471007", valueCodeableConcept=CANCER_CODE), [FAMILY]),
        (create_observation(SNOMED, "417662000", valueCodeableConcept=CANCER_CODE), [PAST]),
        (create_observation(SNOMED, "18165001", valueString="Absent"), []),
        (
            create_observation(
                LOINC, "72166-2", valueCodeableConcept=create_codeable_concept(SNOMED, "8517006")
            ),
            ["former_smoker"],
        ),
        (
            create_observation(LOINC, "72166-2", valueCodeableConcept={"text": "Never"}),
            ["never_smoker"],
        ),
        (create_observation(LOINC, "72166-2", valueString="Never assessed"), []),
    ],
)
@pytest.mark.usefixtures("resource_engine")
def test_fhir_context(resource, expected):
    with open_resources([PATIENT, resource]) as records:
        assert find_concepts(records) == expected


@pytest.mark.usefixtures("resource_engine")
def test_fhir_condition_without_onset_is_dated_by_its_abatement(find_events):
    with open_resources([PATIENT, create_condition(abatementDateTime="2005-06-07")]) as records:
        assert find_events(records, CANCER, "date") == [("a", "2005-06-07")]


@pytest.mark.parametrize(
    ("code", "text", "expected"),
    [
        ("FAMILY_HISTORY//ICD10CM//C25.0", None, [FAMILY]),
        ("DIAGNOSIS//FAMILY//ICD//10//C250", None, [FAMILY]),
        ("PAST_MEDICAL_HISTORY//ICD10CM/C25.0", None, [PAST]),
        ("ICD10CM/K86.1, C25.0", None, [CANCER]),
        ("SNOMED/416471007", "SNOMED/363418001", [FAMILY]),
        ("SNOMED/18165001", "OMOP_CONCEPT_ID/4188540", []),  # no
        ("SNOMED/18165001", "Yes", ["jaundice"]),
        ("LOINC/72166-2", "OMOP_CONCEPT_ID/45883458", ["former_smoker"]),
        ("LOINC/72166-2", "Current every day smoker", ["current_smoker"]),
        ("LOINC/72166-2", "Unknown if ever smoked", []),
        ("SMOKING_STATUS//Ex-smoker", None, ["former_smoker"]),
    ],
)
def test_meds_context(read_records, tmp_path, code, text, expected):
    (tmp_path / "data").mkdir()
    row = {"subject_id": 1, "time": datetime(2020, 1, 1), "code": code, "text_value": text}
    pl.DataFrame([row]).write_parquet(tmp_path / "data/0.parquet")
    assert find_concepts(read_records({})) == expected


def open_mapped(read_records, code, detail, keys):
    return read_records(
        {"all.csv": f"id,sex,born,day,code,detail\n1,f,1950,2020-01-01,{code},{detail}\n"},
        'people = { file = "all.csv", person = "id", sex = "sex", birth_year = "born" }\n'
        f'events = [{{ file = "all.csv", person = "id", date = "day", code = "code", {keys} }}]',
    )


BY_COLUMN = 'system = "ICD10", context_column = "detail"'


@pytest.mark.parametrize(
    ("code", "detail", "keys", "expected"),
    [
        ("C25.0", "Family Hx", BY_COLUMN, [FAMILY]),
        ("C25.0", "H/O", BY_COLUMN, [PAST]),
        ("C25.0", "Rule-out", BY_COLUMN, []),
        ("C25.0", "Primary diagnosis", BY_COLUMN, [CANCER]),
        ("C25.0", "", BY_COLUMN, [CANCER]),
        ("C25.0", "4", BY_COLUMN + ', contexts = { 4 = "family" }', [FAMILY]),
        (CANCER, "", 'context = "family"', [FAMILY]),
        ("416471007", "363418001", 'system = "SNOMED", value = "detail"', [FAMILY]),
        ("Smoking status", "Quit", 'value = "detail"', ["former_smoker"]),
        ("72166-2", "Non-smoker", 'system = "LOINC", value = "detail"', []),
    ],
)
def test_mapped_context(read_records, code, detail, keys, expected):
    assert find_concepts(open_mapped(read_records, code, detail, keys)) == expected


def test_unrecognised_record_type_is_rejected(read_records):
    with pytest.raises(InputError, match="'detail' has a record type that is not recognised"):
        open_mapped(read_records, "C25.0", "4", BY_COLUMN)


@pytest.mark.parametrize(("cell", "expected"), [("C25.4, C25.0", ["a"]), ("C25.4, K86.1", [])])
@pytest.mark.usefixtures("resource_engine")
def test_fhir_excluded_code_does_not_exclude_its_list(find_events, cell, expected):
    concepts = {"target": ConceptSpec(codes={"ICD10": ["C25"]}, exclude={"ICD10": ["C25.4"]})}
    resource = create_condition(
        code=create_codeable_concept("http://hl7.org/fhir/sid/icd-10-cm", cell)
    )
    with open_resources([PATIENT, resource], concepts) as records:
        assert find_events(records, "target") == expected
