"""The Python API as it is used from a notebook: frames in, and no files unless requested."""

import io
import json
import pickle
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure
from matplotlib.image import imread

import pancrisk

ROOT = Path(__file__).parents[1]
each_frame_type = pytest.mark.parametrize("create_frame", [pd.DataFrame, pl.DataFrame])
# 20 of 100 people without the symptom have the outcome, and 30 of 60 with it.
COLUMNS = {
    "symptom": ["no"] * 100 + ["yes"] * 60,
    "cancer": [1] * 20 + [0] * 80 + [1] * 30 + [0] * 30,
}


@pytest.fixture(scope="module")
def study():
    return pancrisk.Study(
        title="<b>Symptom</b>",
        outcome={"event": "cancer"},
        predictors={"candidates": ["symptom"]},
        models=[{"kind": "logistic"}],
    )


@each_frame_type
def test_frames_work_in_fit_predict_explain_and_check(study, create_frame):
    model = pancrisk.Recipe(study).fit(create_frame(COLUMNS))
    patients = create_frame({"symptom": ["yes", "no"], "comment": ["a", "b"]})
    assert model.predict(patients).to_frame()["risk"].to_list() == pytest.approx([0.5, 0.2])
    contributions = model.explain(patients).to_frame()["symptom"]
    assert contributions[0] - contributions[1] == pytest.approx(np.log(4))
    assert pancrisk.check(create_frame(COLUMNS)).people == 160
    with pytest.raises(pancrisk.InputError, match="none of the inputs"):
        model.predict(create_frame({"other": [1]}))


def test_invalid_study_raises_input_error():
    with pytest.raises(pancrisk.InputError, match="Study, at outcome: unknown key 'evnt'"):
        pancrisk.Study(outcome={"evnt": "cancer"}, predictors={"candidates": ["age"]})


def test_run_and_validate_need_no_output_directory(study, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = pancrisk.run(study, pl.DataFrame(COLUMNS), quick=True)
    validation = pancrisk.validate(result.model, pd.DataFrame(COLUMNS))
    assert not list(tmp_path.iterdir())
    # Of 50 × 110 pairs, 30 × 80 are concordant and 30 × 30 + 20 × 80 are tied.
    auc = validation.internal["models"][0]["validated"]["auc"]["estimate"]
    assert auc == pytest.approx((2400 + 2500 / 2) / 5500)
    assert pancrisk.score(result.model, symptom="yes").risk == pytest.approx(0.5)
    assert isinstance(result.figures["roc"], Figure)
    assert all(isinstance(table, pl.DataFrame) for table in result.tables.values())
    assert result.predictions.height == 160
    assert type(pickle.loads(pickle.dumps(result))) is dict

    result.save("results")
    assert json.loads(Path("results/results.json").read_text("utf-8")) == result
    assert pancrisk.load_model("results") == result.model


def test_representations_are_short_and_escaped(study, tmp_path):
    result = pancrisk.run(study, COLUMNS, quick=True)
    table = pancrisk.read_table(COLUMNS)
    for value in (result, result.model, study, table, result.model.predict(table)):
        assert len(repr(value)) < 400
    for value in (result, result.model):
        assert "&lt;b&gt;Symptom" in value._repr_html_()
        assert "<b>" not in value._repr_html_()


def test_figures_display_without_pyplot(study):
    image, metadata = pancrisk.run(study, COLUMNS, quick=True).figures["roc"]._repr_png_()
    assert imread(io.BytesIO(image)).shape[1] == 2 * metadata["width"]


def test_check_displays_as_the_escaped_output_of_the_command():
    html = pancrisk.check({"<b>age": [60, 70]})._repr_html_()
    assert html.startswith("<pre>A table of 2 rows")
    assert "&lt;b&gt;age" in html


def test_score_displays_only_the_fields_that_apply():
    html = pancrisk.score("idiom-approx", age=80, sex="male", haemoglobin=85, mcv=72)._repr_html_()
    assert "<td>risk</td>" in html
    assert "None" not in html


def test_saved_model_loads_unchanged(tmp_path):
    model = pancrisk.load_model("endpac")
    model.save(tmp_path / "endpac.json")
    assert pancrisk.load_model(tmp_path / "endpac.json") == model
    assert "glucose" in model.to_frame()["name"]


def test_version_is_that_of_the_project():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    assert pancrisk.__version__ == project["version"]


def test_example_notebook_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    notebook = json.loads((ROOT / "examples/notebook.ipynb").read_text("utf-8"))
    namespace = {}
    for cell in notebook["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), namespace)
    assert 0.6 < namespace["auc"] < 0.9
    assert Path("results/report.html").is_file()
