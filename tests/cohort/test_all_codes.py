"""`[all_codes]`: the generated concepts, their sparse values, and the models that use them."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from pancrisk.cohort import build_cohort, build_cohort_on_date, event_blocks
from pancrisk.cohort.extraction import build_study_cohort
from pancrisk.errors import InputError
from pancrisk.fitting.dataset import prepare_dataset
from pancrisk.fitting.recipe import Recipe, predict_risks
from pancrisk.model import load_model, model_json
from pancrisk.records import open_records
from pancrisk.scoring.eligibility import score_eligible
from pancrisk.spec.all_codes import AllCodes
from pancrisk.spec.base import parse_definition
from pancrisk.spec.cohort import Cohort
from pancrisk.spec.features import Feature
from pancrisk.spec.study import Study
from tests import populations
from tests.populations import INDEX_DATE
from tests.serve.support import create_client
from tests.serve.test_cds_hooks import build_bundle, build_observation, build_request

PERSON_COUNT = 600
SETTINGS = """
[records]
extracted = 2023-01-01
people = { file = "people.csv", person = "id", sex = "sex", birth_year = "born" }
periods = [{ file = "people.csv", person = "id", start = "joined" }]
[[records.events]]
file = "events.csv"
person = "id"
date = "date"
code = "code"
system_column = "system"
value = "value"
unit_column = "unit"
"""
ONE_DATE = {
    "index": {"every": "1 month"},
    "start": INDEX_DATE,
    "end": INDEX_DATE,
    "outcome": {"events": "pancreatic_cancer", "follow_up": 365},
}


def write_records(directory, events):
    """Write flat records of (person, days before the index date, system, code, value, unit)."""
    directory.mkdir(exist_ok=True)
    people = {"id": range(PERSON_COUNT), "sex": "f", "joined": "2000-01-01"}
    births = 1940 + pl.col("id") % 30
    pl.DataFrame(people).with_columns(born=births).write_csv(directory / "people.csv")
    rows = [
        (person, INDEX_DATE - timedelta(int(offset)), system, code, *(result or (None, None)))
        for person, offset, system, code, *result in events
    ]
    schema = {"id": int, "date": date, "system": str, "code": str, "value": float, "unit": str}
    pl.DataFrame(rows, schema=schema, orient="row").write_csv(directory / "events.csv")
    (directory / "records.toml").write_text(SETTINGS, encoding="utf-8")
    return directory


def create_study(**sections):
    settings = {
        "cohort": ONE_DATE,
        "all_codes": {},
        "features": {"age": {"person": "age"}},
        "outcome": {"event": "event", "event_values": [1]},
        "predictors": {"candidates": ["age"]},
    }
    return parse_definition(Study, settings | sections, "the test")


def list_concepts(table):
    return {feature.concept[0] for feature in table.sparse.features.values()}


@pytest.fixture(scope="module")
def small_records(tmp_path_factory):
    events = [(person, -200, "ICD10", "C25.0") for person in range(100, 120)]
    events += [(person, 400, "ICD10", "K86.1") for person in range(8)]
    events += [(person, 10, "ICD10", "K86.2") for person in range(4, 11)]  # 7 people
    events += [(0, offset, "ICD10", "Q45.0") for offset in range(50)]  # 1 person
    events += [(0, 91, "ICD10", "K86.1"), (0, 92, "ICD10", "K86.1"), (0, -5, "ICD10", "K86.1")]
    events += [(person, 30, "ATC", "A10BA02") for person in range(5)]
    events += [(person, 30, "ATC", "A10BB01") for person in range(5, 10)]
    for person in range(8):
        events += [(person, 400, "LOINC", "718-7", 14.0, "g/dL")]
        events += [(person, 20, "LOINC", "718-7", 120.0 + person, "g/L")]
        events += [(person, 20, "LOINC", "2823-3", 4.5, "mmol/L")]
    events.append((9, 20, "LOINC", "2823-3", 17.0, "mg/dL"))
    return write_records(tmp_path_factory.mktemp("records"), events)


def test_codes_are_rolled_up_and_rare_ones_are_omitted(small_records):
    table = build_study_cohort(create_study(), small_records).table
    # A10 and A10B have the same records. C25 is recorded only after the index date.
    assert list_concepts(table) == {
        "icd10_k86", "icd10_k861", "atc_a10b", "haemoglobin", "loinc_2823_3",
    }  # fmt: skip
    expected_by_name = {
        "icd10_k86_in_3_months": [1, 0, 1, 1, 0],
        "icd10_k86_in_1_year": [2, 0, 1, 1, 0],
        "icd10_k86_in_5_years": [3, 1, 2, 1, 0],
        "icd10_k86_days_since": [91, 400, 10, 10, np.nan],
        "icd10_k86_days_since_first": [400, 400, 400, 10, np.nan],
        "haemoglobin_level": [120, 121, 124, np.nan, np.nan],
        "haemoglobin_recent_change": [-20, -19, -16, np.nan, np.nan],
        "loinc_2823_3_level": [4.5, 4.5, 4.5, np.nan, np.nan],  # person 9 has another unit
    }
    for name, expected in expected_by_name.items():
        np.testing.assert_array_equal(table[name].values[[0, 1, 4, 9, 11]], expected, name)
    assert "icd10_k861_in_1_year" not in table  # only person 0 has it in that window
    assert table["icd10_k86_in_1_year"].label == "ICD10 K86: days recorded in 1 year"
    assert [note.count for note in table.notes if "their unit" in note.text] == [1]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"domains": "drug"}, {"atc_a10b"}),
        ({"exclude": "chronic_pancreatitis"}, {"atc_a10b", "haemoglobin", "loinc_2823_3"}),
        ({"min_people": 11}, {"icd10_k86"}),
        ({"max_codes": 3}, {"icd10_k86", "haemoglobin"}),  # and C25, which has no earlier record
    ],
)
def test_options_restrict_the_codes(small_records, options, expected):
    table = build_study_cohort(create_study(all_codes=options), small_records).table
    assert list_concepts(table) == expected


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"all_codes": {"min_people": 7}}, "greater than or equal to 8"),
        ({"models": [{"kind": "logistic"}]}, r"no model uses \[all_codes\]"),
        ({"validation": {"select_first": True}}, "cannot pass on"),
        ({"cohort": None, "features": {}}, r"needs \[cohort\]"),
    ],
)
def test_invalid_settings_are_rejected(sections, message):
    with pytest.raises(InputError, match=message):
        create_study(**sections)


def generate_events(seed):
    """Cancer follows K86.x, whatever its last digit, and a high result of the test 2823-3."""
    rng, events = np.random.default_rng(seed), []
    for person in range(PERSON_COUNT):
        events += [
            (person, rng.integers(900), "ICD10", f"M{code}") for code in rng.integers(10, 70, 4)
        ]
        has_code, is_tested, result = rng.random() < 0.2, rng.random() < 0.7, rng.normal(4, 1)
        if has_code:
            events.append((person, rng.integers(300), "ICD10", f"K86.{rng.integers(10)}"))
        if is_tested:
            events.append((person, 15, "LOINC", "2823-3", round(result, 1), "mmol/L"))
        log_odds = -2.5 + 2.5 * has_code + 1.2 * is_tested * (result - 4)
        if rng.random() < 1 / (1 + np.exp(-log_odds)):
            events.append((person, -200, "ICD10", "C25.0"))
    return events


@pytest.fixture(scope="module")
def development(tmp_path_factory):
    """The study, its dataset and its two default models."""
    study = create_study().quick()
    records = write_records(tmp_path_factory.mktemp("development"), generate_events(0))
    dataset = prepare_dataset(build_study_cohort(study, records).table, study)
    return study, dataset, Recipe(study).develop(dataset)


@pytest.mark.parametrize("index", [0, 1], ids=["lasso", "boosting"])
def test_saved_model_has_only_its_own_definitions_and_runs_elsewhere(development, tmp_path, index):
    study, _, fitted_models = development
    (tmp_path / "model.json").write_text(model_json(fitted_models[index].model), encoding="utf-8")
    model = load_model(tmp_path)
    definitions, names = model.definitions, {model_input.name for model_input in model.inputs}
    importance = fitted_models[index].learner_result.importance
    top_concepts = {
        definitions.features[name].concept[0]
        for name in sorted(importance, key=importance.get)[-2:]
    }
    assert top_concepts <= {"icd10_k86", "loinc_2823_3"}
    assert "loinc_2823_3_level" in names
    assert definitions.features.keys() == names
    assert definitions.concepts.keys() == {
        name for feature in definitions.features.values() for name in feature.concept
    }

    other_site = write_records(tmp_path / "other", generate_events(1))
    with open_records(other_site, concepts=definitions.concepts) as records:
        scored = score_eligible(model, records, INDEX_DATE)
    table = build_study_cohort(study, other_site).table
    for name in names.intersection([*table.columns, *table.sparse.columns]):
        np.testing.assert_array_equal(scored.table[name].values, table[name].values, name)
    is_case, risk = table["event"].values == 1, scored.prediction.risk
    assert risk[is_case].mean() > 2 * risk[~is_case].mean()
    assert risk.mean() == pytest.approx(is_case.mean(), rel=0.25)


def test_count_is_imputed_and_not_zero_where_its_system_is_unavailable(development):
    _, dataset, (lasso, _) = development
    count_names = [name for name in lasso.learner_result.predictors if "_in_" in name]
    table = dataset.table.select(
        [n for n in lasso.learner_result.predictors if n not in count_names]
    )
    prediction = lasso.model.predict(table)
    assert all(prediction.filled[name].all() for name in count_names)
    expected = predict_risks(lasso.model, dataset.table)[0].mean()
    assert prediction.risk.mean() == pytest.approx(expected, rel=0.2)


def test_cds_hooks_card_has_the_risk_of_the_worklist(development, tmp_path):
    _, _, (lasso, _) = development
    events = [(0, 40, "ICD10", "K86.3"), (0, 15, "LOINC", "2823-3", 5.5, "mmol/L")]
    concepts = lasso.model.definitions.concepts
    with open_records(write_records(tmp_path, events), concepts=concepts) as records:
        risks = score_eligible(lasso.model, records, INDEX_DATE).prediction.risk
    condition = {
        "resourceType": "Condition",
        "code": {"coding": [{"system": "http://hl7.org/fhir/sid/icd-10", "code": "K86.3"}]},
        "onsetDateTime": str(populations.offset_date(-40)),
    }
    result = build_observation("2823-3", 5.5, "mmol/L", str(populations.offset_date(-15)))
    client = create_client(lasso.model, today=lambda: INDEX_DATE)
    (service,) = client.get("/cds-services").json()["services"]
    (result_key,) = (key for key, search in service["prefetch"].items() if "2823-3" in search)
    request = build_request()
    request["prefetch"] = dict.fromkeys(service["prefetch"]) | {
        "Patient": {"resourceType": "Patient", "id": "p1", "birthDate": "1940"},
        "Condition": build_bundle(condition),
        result_key: build_bundle(result),
    }
    (card,) = client.post(f"/cds-services/{service['id']}", json=request).json()["cards"]
    (assessment,) = (action["resource"] for action in card["suggestions"][0]["actions"])
    assert assessment["prediction"][0]["probabilityDecimal"] == pytest.approx(100 * risks[0])
    assert risks[0] > 5 * risks[30]  # of the same age, with no records
    del request["prefetch"][result_key]
    assert client.post(f"/cds-services/{service['id']}", json=request).status_code == 412


def test_uninformative_codes_do_not_shrink_a_named_candidate(tmp_path):
    """The risk is 0.4 with jaundice and 0.2 without it, whatever the other 300 codes."""
    rng, events = np.random.default_rng(0), []
    for person in range(PERSON_COUNT):
        events += [(person, 30, "ICD10", f"M{code}") for code in rng.integers(100, 400, 20)]
        events += [(person, 30, "ICD10", "R17")] * (person % 2)
        events += [(person, -200, "ICD10", "C25.0")] * (person % 20 in (0, 1, 2, 3, 5, 7))
    study = create_study(
        features={"jaundice": {"concept": "jaundice"}},
        predictors={"candidates": ["jaundice"]},
        all_codes={"exclude": "jaundice"},
        models=[{"kind": "sparse-logistic"}],
    )
    table = build_study_cohort(study, write_records(tmp_path, events)).table
    risk = predict_risks(Recipe(study).fit(table), table)[0]
    assert [risk[0::2].mean(), risk[1::2].mean()] == pytest.approx([0.2, 0.4], abs=0.015)


def test_test_rows_affect_neither_selection_nor_the_minimum_of_people(development, tmp_path):
    """A code that marks the outcome in the test rows, and in 7 training rows, changes no model."""
    study, dataset, _ = development
    person = np.array(dataset.table["person_id"].levels, int)[
        dataset.table["person_id"].values.astype(int)
    ]
    is_training, is_case = person < 400, dataset.outcome.cases
    marked = [*person[is_case & ~is_training], *person[is_case & is_training][:7]]
    events = [*generate_events(0), *((number, 5, "ICD10", "R17") for number in marked)]
    table = build_study_cohort(study, write_records(tmp_path, events)).table
    assert "icd10_r17_in_3_months" in table
    rows = np.flatnonzero(is_training)
    expected = Recipe(study).develop(dataset, rows)
    actual = Recipe(study).develop(prepare_dataset(table, study), rows)
    assert [model_json(fit.model) for fit in actual] == [model_json(fit.model) for fit in expected]


def test_omop_ancestors_are_groups_with_the_same_values_in_a_saved_model(shared):
    source = shared / "samples" / "omop-gibleed"
    cohort = Cohort.model_validate(ONE_DATE | {"start": "2015-01-01", "end": "2015-01-01"})
    with open_records(source, all_ancestors=True) as records:
        table = build_cohort(records, cohort, all_codes=AllCodes(windows=[3650])).table
    columns = table.sparse
    concepts = {key: spec for specs in columns.concepts.values() for key, spec in specs.items()}
    with open_records(source, concepts=concepts) as records:
        dense = build_cohort_on_date(records, cohort, columns.features, {}, date(2015, 1, 1)).table
    dense = dense.take(np.isin(dense["person_id"].levels, table["person_id"].levels))
    for name in columns.columns:
        np.testing.assert_array_equal(dense[name].values, table[name].values, name)

    # By an independent join: the days on which any product of acetaminophen was supplied.
    read = lambda name: pl.read_parquet(source / f"{name}.parquet").rename(str.lower)  # noqa: E731
    products = read("concept_ancestor").filter(ancestor_concept_id=1125315)["descendant_concept_id"]
    supplies = read("drug_exposure").filter(
        pl.col("drug_concept_id").is_in(products.to_list()),
        pl.col("person_id").cast(str).is_in(list(table["person_id"].levels)),
        pl.col("drug_exposure_start_date")
        .cast(pl.Date)
        .is_between(date(2005, 1, 3), date(2015, 1, 1)),
    )
    assert supplies["drug_concept_id"].n_unique() > 1
    counts = table["acetaminophen_rxnorm_161_in_3650_days"].values
    assert counts.sum() == supplies.n_unique(["person_id", "drug_exposure_start_date"])


@pytest.mark.parametrize("engine", ["duckdb", "postgres", "spark"])
def test_sparse_values_equal_dense_values_on_each_engine(engine, request, tmp_path, monkeypatch):
    monkeypatch.setattr(event_blocks, "_MAX_BLOCK_PEOPLE", 5)
    rows = [
        f"p | | | jaundice@{-9 * n}, jaundice@{n}, weight@-300=80 kg, weight@{-n}={60 + n} kg, visit@600"
        for n in range(12)
    ]
    people = populations.parse_population("\n".join([*rows, "case | | | cancer@200"]))
    spark = request.getfixturevalue("spark") if engine == "spark" else None
    if engine == "postgres":
        tables = populations.build_omop_tables(people)
        source, sources = request.getfixturevalue("postgres").load("all_codes", tables), None
    else:
        source, sources = populations.write_omop_parquet(people, tmp_path)
    features = {
        "jaundice": Feature(concept="jaundice", take="count", window=91),
        "weight": Feature(concept="weight", take="change", window=1095),
    }
    cohort = Cohort.model_validate(ONE_DATE | {"end": date(2021, 5, 1)})
    with open_records(source, sources, spark=spark) as records:
        table = build_cohort(records, cohort, features, all_codes=AllCodes()).table
    assert table["jaundice"].values.max() == 2
    sparse_table = table.select(["jaundice_snomed_18165001_in_3_months", "weight_long_change"])
    for name, column in zip(features, sparse_table.columns.values(), strict=True):
        np.testing.assert_array_equal(column.values, table[name].values)
