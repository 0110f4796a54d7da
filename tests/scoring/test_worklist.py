import json
import math
from pathlib import Path
from unittest.mock import Mock

import openpyxl
import polars as pl
import pytest

from pancrisk.errors import InputError
from pancrisk.model import Model, model_json
from pancrisk.pipeline.site_data import load_site_data
from pancrisk.programme import create_programme, update_programme
from pancrisk.records import concepts
from pancrisk.spec import loading
from pancrisk.spec.modelling import OutcomeRules
from pancrisk.spec.site import Site
from pancrisk.study.worklist import worklist
from tests import populations
from tests.populations import offset_date

PEOPLE = """
    calm      | | | diabetes@0, weight@-5=80 kg
    yellow    | | | diabetes@10, weight@-5=60 kg, jaundice@-1, cancer@31
    yellowing | | | diabetes@30, weight@-5=70 kg, weight@31=40 kg, jaundice@31
    unweighed | | | diabetes@0
    dead      | | | diabetes@0, weight@-5=50 kg, death@30
    diagnosed | | | diabetes@0, weight@-5=50 kg, cancer@30
    departed  | | -4000..29 | diabetes@0, weight@-5=50 kg
    stale     | | | diabetes@-61, weight@-70=50 kg
    later     | | | diabetes@31, weight@-5=50 kg
"""
TERMS = [{"of": "jaundice", "times": 2}, {"of": "weight", "times": -0.05}]
MODEL = Model.model_validate(
    {
        "format_version": 1, "name": "toy", "title": "Toy", "kind": "logistic", "horizon": 365,
        "outcome": "pancreatic cancer",
        "inputs": [
            {"name": "jaundice", "kind": "flag", "label": "=Jaundice", "typical": 0},
            {"name": "weight", "label": "Weight", "unit": "kg", "typical": 75},
        ],
        "steps": [
            {"step": "linear", "name": "_score", "terms": TERMS},
            {"step": "formula", "name": "_risk", "formula": "logistic(_score)"},
        ],
        "bands": [{"name": "high", "when": "_risk >= 0.1"}, {"name": "low"}],
        "definitions": {
            "cohort": {"index": "type2_diabetes", "outcome": "pancreatic_cancer"},
            "features": {
                "jaundice": {"concept": "jaundice"}, "weight": {"concept": "weight", "take": "last"}
            },
        },
    }
)  # fmt: skip
RISKS = [1 / (1 + math.exp(score)) for score in (1, 3.5, 4)]


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    return populations.write_omop_parquet(
        populations.parse_population(PEOPLE), tmp_path_factory.mktemp("omop")
    )[0]


def test_worklist_ranks_eligible_people_using_only_earlier_records(records):
    result = worklist(MODEL, records, offset_date(30))
    frame = result.frame
    assert frame.select("rank", "person_id", "band", "reasons", "weight_date").rows() == [
        (1, "2", "high", "=Jaundice; Weight: 60 kg", offset_date(-5)),
        (2, "3", "low", "Weight: 70 kg", offset_date(-5)),
        (3, "1", "low", None, offset_date(-5)),
        (None, "4", None, None, None),
    ]
    assert frame["risk"][:3].to_list() == pytest.approx(RISKS)
    assert "weight" in frame["not_scored"][3].lower()
    assert result.expected == pytest.approx(sum(RISKS))
    for reason in ("Has died", "Has since had pancreatic cancer", "No longer registered"):
        assert f"-1  {reason}" in str(result)


@pytest.mark.parametrize(
    ("limits", "count"), [({"top": 1}, 1), ({"threshold": 0.02}, 2), ({"threshold": 0.9}, 0)]
)
def test_threshold_and_top_limit_listed_rows(records, limits, count):
    result = worklist(MODEL, records, offset_date(30), **limits)
    assert (result.listed, result.not_scored, len(result.frame)) == (count, 1, count + 1)
    assert result.expected == pytest.approx(sum(RISKS[:count]))


@pytest.mark.parametrize("extension", ["csv", "xlsx"])
def test_previous_list_marks_new_people_and_formulas_are_escaped(cli, records, tmp_path, extension):
    (tmp_path / "model.json").write_text(model_json(MODEL))
    previous_path, output_path = tmp_path / f"old.{extension}", tmp_path / f"new.{extension}"
    command = ("worklist", tmp_path / "model.json", records)
    cli(*command, "--on", offset_date(10), "--out", previous_path, "--top", 1)
    assert (
        "3  Listed, 2 of them new"
        in cli(
            *command, "--on", offset_date(30), "--out", output_path, "--previous", previous_path
        ).out
    )
    if extension == "csv":
        assert pl.read_csv(output_path).select("new", "reasons").row(0) == (
            0,
            "'=Jaundice; Weight: 60 kg",
        )
    else:
        cells = {
            header.value: cell
            for header, cell in zip(*openpyxl.load_workbook(output_path).active["1:2"], strict=True)
        }
        assert (cells["person_id"].value, cells["reasons"].data_type) == ("2", "s")


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        ("endpac", ["--on", "1/3/2021"], "YYYY-MM-DD"),
        ("boursi-prediabetes", ["--threshold", "3"], "0.03 for 3%"),
        ("nice-ng12", ["--threshold", "0.1"], "only a band"),
        ("bao-resectability", [], "Score a table"),
    ],
)
def test_invalid_arguments_exit_with_status_2(cli, records, tmp_path, model, arguments, message):
    date_option = [] if "--on" in arguments else ["--on", "2021-03-01"]
    result = cli("worklist", model, records, *date_option, "--out", tmp_path / "a.csv", *arguments)
    assert (result.status, message in result.err) == (2, True)


@pytest.mark.parametrize("name", ["omop-synthea27nj", "meds-mimic-iv-demo", "fhir-synthea/bundles"])
@pytest.mark.parametrize("model", ["endpac", "boursi-prediabetes", "idiom-approx", "nice-ng12"])
def test_cohort_flow_sums_to_eligible_count_on_samples(shared, name, model):
    result = worklist(
        model, shared / "samples" / name, "2150-01-01" if "meds" in name else "2015-01-01"
    )
    counts = [line.split()[0] for line in str(result).split("Eligible")[0].splitlines()[2:-1]]
    assert sum(map(int, counts)) == result.eligible == len(result.frame)


def test_tied_people_are_listed_as_a_programme_invites_them(tmp_path):
    people = populations.parse_population("p | | | diabetes@0, weight@-5=50 kg, cancer@99\n" * 30)
    records = populations.write_omop_parquet(people, tmp_path)[0]
    programme = create_programme(tmp_path / "programme.db", MODEL, capacity=5, scan_concepts=[])
    invited = update_programme(programme, records, offset_date(30)).frame
    result = worklist(MODEL, records, offset_date(30), top=5)
    assert result.frame["person_id"].to_list() == invited["person_id"].to_list()
    assert "25  people score the same" in result.summary


def test_synthea_patient_is_listed_on_diagnosis_date(shared):
    directory = shared / "samples/fhir-synthea/bundles"
    resources = [
        entry["resource"]
        for entry in json.loads(next(directory.glob("Leonor*")).read_bytes())["entry"]
    ]
    onset = next(
        resource["onsetDateTime"]
        for resource in resources
        if "44054006" in str(resource.get("code"))
    )[:10]
    frame = worklist(MODEL, directory, onset).frame
    assert frame["person_id"].to_list() == [resources[0]["id"]]


@pytest.mark.parametrize("extension", ["csv", "xlsx"])
def test_all_listed_people_are_new_after_empty_previous_list(records, tmp_path, extension):
    previous_path = tmp_path / f"old.{extension}"
    assert len(worklist(MODEL, records, offset_date(-900), previous_path).frame) == 0
    assert worklist(MODEL, records, offset_date(30), previous=previous_path).new == 3


def build_definitions(**changes):
    return MODEL.definitions.model_dump(mode="json", exclude_unset=True) | changes


def test_landmark_model_lists_only_people_past_the_landmark(records):
    cohort = {
        "index": "type2_diabetes",
        "outcome": "pancreatic_cancer",
        "landmark": 20,
        "valid_for": 9,
    }
    result = worklist(
        MODEL.replace_fields(definitions=build_definitions(cohort=cohort)), records, offset_date(30)
    )
    assert result.frame.select("person_id", "index_date").rows() == [("2", offset_date(10))]


def test_unavailable_input_with_default_is_marked_assumed(records):
    features = build_definitions()["features"] | {"statin": {"concept": "statin"}}
    model = MODEL.replace_fields(
        inputs=[*MODEL.inputs, {"name": "statin", "kind": "flag", "default": 0}],
        definitions=build_definitions(features=features),
    )
    result = worklist(model, records, offset_date(30))
    assert result.frame["filled_in"].to_list() == ["statin (assumed)"] * 3 + [None]
    assert "Not available: statin" in str(result)


def build_indicator_model(model_input, **definitions):
    """The log odds are -3, plus 2 if the input is not tested, or plus 1 if it is unavailable."""
    name = model_input["name"]
    return MODEL.replace_fields(
        format_version=3,
        inputs=[model_input],
        fills=[{"input": name, "sums": [{"intercept": 0}], "indicator": {"mean": 0.5}}],
        steps=[
            {"step": "formula", "name": "_risk", "formula": f"logistic(2 * missing({name}) - 3)"}
        ],
        definitions=build_definitions(**definitions),
    )


def test_input_derived_from_unavailable_feature_is_not_treated_as_untested(records):
    features = {"statin": {"concept": "statin"}}
    model = build_indicator_model(
        {"name": "dose"}, features=features, derived={"dose": "2 * statin"}
    )
    risks = worklist(model, records, offset_date(30)).frame["risk"].to_list()
    assert risks == pytest.approx([1 / (1 + math.exp(2))] * 4)


def test_site_file_marks_input_as_unavailable(records, tmp_path):
    model = build_indicator_model({"name": "weight", "unit": "kg"})
    site = tmp_path / "site.toml"
    site.write_text('unavailable = ["weight"]', encoding="utf-8")
    for study, log_odds in ((None, -1), (site, -2)):
        frame = worklist(model, records, offset_date(30), study=study).frame
        risk_without_weight = frame.filter(person_id="4")["risk"].item()
        assert risk_without_weight == pytest.approx(1 / (1 + math.exp(-log_odds)))


def test_site_cohort_keys_are_reported_as_not_applied(records, tmp_path, caplog):
    site = tmp_path / "site.toml"
    site.write_text("[cohort]\nmin_age = 99", encoding="utf-8")
    assert worklist(MODEL, records, offset_date(30), study=site).frame.height == 4
    assert any("only validate applies cohort.min_age" in message for message in caplog.messages)
    site.write_text("cohort = 1", encoding="utf-8")
    assert worklist(MODEL, records, offset_date(30), study=site).frame.height == 4


def test_site_formula_for_an_extracted_input_is_rejected(records, tmp_path):
    site = tmp_path / "site.toml"
    site.write_text('[derived]\nkilograms = "weight * 0.4536"\nweight = "kilograms"')
    with pytest.raises(InputError, match=r"derived\.weight changes a column that toy reads"):
        worklist(MODEL, records, offset_date(30), study=site)
    site.write_text('[derived]\nweight = "`Weight in grams` / 1000"')
    result = worklist(MODEL, records, offset_date(30), study=site)
    assert result.expected == pytest.approx(sum(RISKS))


def build_derived_input_model():
    """Return a model whose log odds are -0.05 times `kilograms`, which is derived from `weight`."""
    settings = json.loads(model_json(MODEL))
    settings["inputs"] = [{"name": "kilograms", "typical": 75}]
    settings["steps"][0]["terms"] = [{"of": "kilograms", "times": -0.05}]
    settings["definitions"]["derived"] = {"kilograms": "weight + 0"}
    return Model.model_validate(settings)


def test_site_formula_for_the_source_of_an_input_is_rejected(records, tmp_path):
    (site := tmp_path / "site.toml").write_text('[derived]\nweight = "weight / 2"')
    with pytest.raises(InputError, match=r"derived\.weight changes a column"):
        worklist(build_derived_input_model(), records, offset_date(30), study=site)


def test_validation_derives_inputs_from_the_result_of_a_site_formula(records):
    model, outcome = build_derived_input_model(), OutcomeRules(event="event")
    site = Site(derived={"weight": "weight / 2"}, outcome=outcome)
    data, _ = load_site_data(model, site, outcome, records, [], Path(), 0, None)
    assert data.table["kilograms"].values[:3].tolist() == [40, 30, 35]


def test_site_file_is_parsed_once_and_each_concept_is_resolved_once(records, tmp_path, monkeypatch):
    (site := tmp_path / "site.toml").write_text('[concepts.jaundice]\ncodes = { ICD10 = ["U49"] }')
    parse = Mock(wraps=loading.parse_toml)
    apply_change = Mock(wraps=concepts._apply_change)
    monkeypatch.setattr(loading, "parse_toml", parse)
    monkeypatch.setattr(concepts, "_apply_change", apply_change)
    assert worklist(MODEL, records, offset_date(30), study=site).frame.height == 4
    assert (parse.call_count, apply_change.call_count) == (1, 1)


def test_list_cannot_overwrite_a_code_list_of_the_site_file(records, tmp_path):
    (codes := tmp_path / "codes.csv").write_text("code\nU49\n")
    site = tmp_path / "site.toml"
    site.write_text('[concepts.jaundice]\nfile = "codes.csv"\nsystem = "ICD10"')
    with pytest.raises(InputError, match=r"codes\.csv"):
        worklist(MODEL, records, offset_date(30), study=site, out=codes)
    assert codes.read_text() == "code\nU49\n"
