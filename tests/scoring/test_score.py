"""`score` and `models`, as commands and on frames."""

import json
import subprocess
import sys

import pandas as pd
import polars as pl
import pytest
from openpyxl import load_workbook

from pancrisk.errors import InputError
from pancrisk.model import Model, load_model, model_json
from pancrisk.study.score import score

PATIENT = ["age=80", "sex=M", "haemoglobin=8.5g/dL", "mcv=72"]
HIGH, VERY_LOW = pytest.approx(0.304344, abs=1e-6), pytest.approx(0.007720, abs=1e-6)


@pytest.fixture
def score_csv(cli, tmp_path):
    def run_command(text, *options, model="idiom-approx", out="out.csv"):
        (tmp_path / "in.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        result = cli("score", model, tmp_path / "in.csv", "--out", tmp_path / out, *options)
        return result, tmp_path / out

    return run_command


@pytest.fixture
def model_path(tmp_path):
    """The log odds of current, former and never smokers are -2, -3 and -4."""
    model = Model.model_validate(
        {
            "format_version": 1, "name": "own", "title": "Own", "kind": "logistic",
            "outcome": "cancer", "simulated": True,
            "inputs": [
                {"name": "smoking", "kind": "category", "levels": ["current", "former", "never"]},
                {"name": "ratio", "typical": 1.0},
            ],
            "fills": [{"input": "ratio", "sums": [{"intercept": 1.0}]}],
            "steps": [{
                "step": "formula", "name": "_risk",
                "formula": 'logistic(-3 - (smoking == "former") - 2 * (smoking == "never") + ratio)',
            }],
            "definitions": {"derived": {"ratio": "a / b"}},
        }
    )  # fmt: skip
    (tmp_path / "model.json").write_text(model_json(model), encoding="utf-8")
    return tmp_path / "model.json"


def test_score_command_prints_text_and_json(cli):
    text = cli("score", "idiom-approx", *PATIENT).out
    assert "30.4% (30 in 100)" in text and "95% interval" in text
    assert "Sex male: odds × 2.86 against female" in text
    assert "assumed: iron_deficiency yes" in text
    data = json.loads(cli("score", "idiom-approx", *PATIENT, "--json").out)
    assert (data["risk"], data["band"], data["inputs"]["haemoglobin"]) == (HIGH, "high", 85)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (PATIENT[:3], "mcv is missing"),
        ([*PATIENT, "age=70"], "given twice"),
        ([*PATIENT, "AGE=70"], "twice"),
        ([*PATIENT, "fL"], "value 5 is not name=value"),
        ([*PATIENT, "--out", "x.csv"], "apply to a table"),
        (["x.csv"], "needs --out"),
    ],
)
def test_invalid_arguments_exit_with_status_2(cli, arguments, message):
    result = cli("score", "idiom-approx", *arguments)
    assert (result.status, result.out) == (2, "") and message in result.err


def test_scoring_one_patient_imports_no_large_library():
    code = (
        "import sys, atexit; from pancrisk.cli.app import main\n"
        "atexit.register(lambda: print(*sys.modules, file=sys.stderr)); main(sys.argv[1:])"
    )
    result = subprocess.run(
        [sys.executable, "-c", code, "score", "idiom-approx", *PATIENT], capture_output=True
    )
    assert b"30.4%" in result.stdout
    assert not {"polars", "numba", "rich", "scipy", "pandas"} & set(result.stderr.decode().split())


def test_models_lists_inputs_and_units(cli):
    out = cli("models").out
    assert all(name in out for name in ("boursi-prediabetes", "bao-resectability", "nice-ng12"))
    assert "mmol/L (or mg/dL)" in out
    assert "6th" in cli("models", "bao-resectability").out
    assert len(json.loads(cli("models", "--json").out)) == 5


def test_table_preserves_row_order_and_cells(score_csv):
    lines = [
        "id,Age,sex,Haemoglobin (g/dL),mcv,x,x,",
        '007,80,M,8.50,72,=1+1,"a,b",1e3',
        "1105072502834179413,45,female,112 g/L,88.0,NA,01/02/03, padded ",
        "3,80,male,14,72,,,",
        "4,eighty,male,8.5,72,,,",
        "5,80,male,8.5,n/a,,,",
        "6,80,male,8.5 kg,72,,,",
        "7,80,other,8.5,72,,,",
    ]
    result, out = score_csv("\n".join(lines))
    assert (
        "Scored 2 of 7 rows" in result.out
        and "mcv: missing-value markers were read as missing (1)" in result.err
    )
    written = out.read_text("utf-8").splitlines()
    assert all(new.startswith(f"{old},") for old, new in zip(lines, written, strict=True))
    frame = pl.read_csv(out)
    assert frame["risk"].to_list() == [HIGH, VERY_LOW, *[None] * 5]
    assert frame["band"].to_list() == ["high", "very-low", *[None] * 5]
    assert "negative FIT" in frame["band_meaning"][1] and "approximation" in frame["notes"][1]
    causes = ["with anaemia", "age must be", "mcv is missing", "given in 'kg'", "sex must be"]
    assert all(cause in text for cause, text in zip(causes, frame["reason"][2:], strict=True))


def test_semicolon_csv_with_decimal_commas_round_trips(score_csv):
    text = "Liste\n\nName;age;sex;haemoglobin;mcv\n;years;;g/dL;fL\nMüller;80;m;8,5;72\n"
    _, out = score_csv(text.encode("cp1252"))
    header, row = out.read_text("utf-8-sig").splitlines()
    assert header.startswith("Name;age (years);sex;haemoglobin (g/dL);mcv (fL);risk;")
    assert row.startswith("Müller;80;m;8,5;72;0,30434")


def test_workbook_preserves_text_and_includes_contributions(score_csv):
    text = "id,age,sex,haemoglobin,mcv\n=007,80,male,85,72\n"
    _, out = score_csv(text, "--explain", out="out.xlsx")
    header, row = load_workbook(out).active.values
    cells = dict(zip(header, row, strict=True))
    assert (cells["id"], cells["risk"]) == ("=007", HIGH)
    assert cells["contribution_sex"] == pytest.approx(1.0508216)  # ln 2.86


def test_table_read_options_are_applied(score_csv):
    text = "age;sex;haemoglobin;mcv\n80;m;85.000;72\n-99;m;85.000;72\n"
    assert "Set decimal" in score_csv(text)[0].err
    result, _ = score_csv(text, "--decimal", ".", "--missing", "-99")
    assert "Scored 1 of 2" in result.out and "age is missing" in result.out


def test_column_in_suspected_unit_is_not_scored():
    def get_reasons(sizes, header="size"):
        table = {"vascular_involvement": ["no"] * len(sizes), "stage": ["2B"] * len(sizes)}
        return score("bao-resectability", table | {header: sizes})["reason"].to_list()

    first, second = get_reasons([2.5, 35])
    assert first is None and "looks like mm" in second
    assert all("looks like mm" in reason for reason in get_reasons([25, 20, 35, 40, 45]))
    assert get_reasons([25, 20, 35, 40, 45], "Size (mm)") == [None] * 5


@pytest.mark.parametrize(
    ("text", "model", "message"),
    [
        ("age,sex,haemoglobin,mvc\n1,m,1,1\n", "idiom-approx", "no column 'mcv'"),
        ("age,sex,haemoglobin (g%),mcv\n1,m,1,1\n", "idiom-approx", "cannot be given in 'g%'"),
        ("age,age\n70,71\n", "nice-ng12", "2 columns named"),
        ("age,weight_loss,diarrhea\n70,y,y\n", "nice-ng12", "'diarrhea' but no column"),
    ],
)
def test_invalid_table_is_rejected_without_output(score_csv, text, model, message):
    result, out = score_csv(text, model=model)
    assert result.status == 2 and message in result.err and not out.exists()


def test_result_frame_type_matches_input_frame_type():
    data = {"age": [80, 45], "sex": ["M", "F"], "haemoglobin": [85, 112], "mcv": [72.0, 88.0]}
    frame = pd.DataFrame(data | {"risk": ["mine", None]}, index=["b", "a"])
    result = score("idiom-approx", frame)
    pd.testing.assert_frame_equal(result[frame.columns], frame)
    assert list(result["pancrisk_risk"]) == [HIGH, VERY_LOW]
    assert score("idiom-approx", pl.DataFrame(data))["risk"].to_list() == [HIGH, VERY_LOW]


def test_fitted_model_imputes_derives_and_is_labelled_simulated(cli, model_path):
    never_smoker_risk = pytest.approx(0.01799, abs=1e-5)
    single_result = score(model_path, smoking="never")
    assert (single_result.risk, single_result.filled) == (never_smoker_risk, ("ratio",))
    assert score(model_path, smoking="never", a=6, b=2).risk == pytest.approx(0.11920, abs=1e-5)
    table = score(model_path, {"smoking": ["Never", "never"], "a": [None, 6], "b": [2, 2]})
    assert table["risk"].to_list() == [never_smoker_risk, pytest.approx(0.11920, abs=1e-5)]
    assert table["filled"].to_list() == ["ratio", None]
    assert all("SIMULATED" in note for note in table["notes"])
    assert "SIMULATED" in cli("score", model_path, "smoking=never").out


def test_input_is_derived_from_other_inputs_for_one_patient_as_for_a_table(model_path):
    model = load_model(model_path)
    model = model.replace_fields(inputs=[*model.inputs, {"name": "a"}, {"name": "b"}])
    expected = pytest.approx(0.11920, abs=1e-5)  # logistic(-5 + 6 / 2)
    assert score(model, smoking="never", a=6, b=2).risk == expected
    assert score(model, {"smoking": ["never"], "a": [6], "b": [2]})["risk"][0] == expected


def test_similar_column_error_does_not_advise_an_empty_indicator_column(model_path):
    fill = {"input": "ratio", "sums": [{"intercept": 1}], "indicator": {"mean": 0.5}}
    model = load_model(model_path).replace_fields(format_version=3, fills=[fill])
    with pytest.raises(InputError, match="if not, remove it"):
        score(model, {"smoking": ["never"], "ratios": [2]})
