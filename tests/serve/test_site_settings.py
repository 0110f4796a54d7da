"""A server's site file, on the spreadsheet page and the REST interface."""

import base64

import polars as pl
import pytest

import pancrisk
from pancrisk.errors import InputError
from tests.serve.support import create_client, get_model
from tests.serve.test_spreadsheet import post_upload

PATIENT = {"age": 70, "sex": "male", "haemoglobin": 82, "mcv": 74}
SITE = """
[table]
missing = [-99]
types = { Ward = "text" }
[columns]
mcv = "Cell size"
[derived]
age = "Months / 12"
"""


def create_site_client(directory, settings, *models):
    (directory / "site.toml").write_text(settings, encoding="utf-8")
    return create_client(*models, site=directory / "site.toml")


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    return create_site_client(tmp_path_factory.mktemp("site"), SITE, "idiom-approx", "endpac")


def score_upload(client, content, **choices):
    """Return the download for the preview's proposal, which the page sends back."""
    fields = post_upload(client, "preview", content, columns=choices).json()["fields"]
    columns = {
        name: {key: field[key] for key in ("column", "unit", "on")}
        for name, field in fields.items()
    }
    response = post_upload(client, "score", content, columns=columns)
    return pl.read_csv(base64.b64decode(response.json()["content"]))


@pytest.mark.parametrize(
    ("content", "choices"),
    [
        (b"Months,sex,haemoglobin,Cell size\n840,m,82,74\n840,m,82,-99\n", {}),
        (b"age,sex,haemoglobin,mcv\n70,m,82,74\n70,m,82,-99\n", {}),
        (
            b"Months,Years,sex,haemoglobin,Cell size,Size\n600,70,m,82,90,74\n600,70,m,82,90,-99\n",
            {"age": "Years", "mcv": "Size"},
        ),
    ],
    ids=["site's columns", "other columns", "user's choice"],
)
def test_page_applies_the_site_file_where_it_has_the_columns(client, content, choices):
    scored = score_upload(client, content, **choices)
    assert scored["risk"][0] == pytest.approx(pancrisk.score("idiom-approx", **PATIENT).risk)
    assert scored["reason"][1] == "mcv is missing."


def test_unavailable_input_is_imputed_on_every_route(tmp_path):
    model = get_model("logistic")
    name = min(model.indicator_inputs)
    patient = {item.name: item.typical for item in model.inputs if item.name != name}
    expected = pancrisk.score(model.mark_unavailable([name]), **patient).risk
    assert expected != pytest.approx(pancrisk.score(model, **patient).risk)
    client = create_site_client(tmp_path, f'unavailable = ["{name}"]', model)
    slug = client.get("/api/models").json()[0]["id"]
    response = client.post(f"/api/models/{slug}/score", json=patient)
    assert response.json()["risk"] == pytest.approx(expected)
    content = base64.b64encode(pl.DataFrame([patient]).write_csv().encode()).decode()
    body = {"filename": "a.csv", "content": content}
    download = client.post(f"/spreadsheets/{slug}/score", json=body).json()["content"]
    assert pl.read_csv(base64.b64decode(download))["risk"][0] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("settings", "model", "message"),
    [
        ('[columns]\nmvc = "Size"', "idiom-approx", "unknown input 'mvc'"),
        ('[records]\nicd10 = "who"', "bao-resectability", "no model defines a cohort"),
        ("[cohort]\nmin_age = 60", "endpac", "only validate applies cohort.min_age"),
        ('[rows]\nkeep = { old = "age > 60" }', "endpac", "only validate applies rows.keep"),
        ("[outcome]\nprevalence = 0.01", "endpac", "only validate applies outcome.prevalence"),
        ("[report]\nthresholds = [0.01]", "endpac", "only validate applies report.thresholds"),
        ('[derived]\nalt = "alt * 60"', "boursi-prediabetes", "derived.alt changes a column"),
    ],
)
def test_setting_that_applies_to_no_model_is_rejected(tmp_path, settings, model, message):
    with pytest.raises(InputError, match=message):
        create_site_client(tmp_path, settings, model)
