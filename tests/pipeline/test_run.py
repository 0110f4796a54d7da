import csv
import json
import re
import tomllib
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from pypdf import PdfReader

from pancrisk import jobs, stats
from pancrisk.errors import InputError
from pancrisk.model import load_model
from pancrisk.spec.study import Study
from pancrisk.tables import mark_simulated, read_table
from tests import reference
from tests.pipeline import synthetic_study

EXAMPLES = Path(__file__).parents[2] / "examples"
MINIMAL_STUDY = """
[outcome]
event = "status"
[predictors]
candidates = ["age"]
[[models]]
kind = "logistic"
"""


def make_study(text=synthetic_study.STUDY, **sections):
    return Study.model_validate(tomllib.loads(text) | sections)


def test_each_pdf_contains_exactly_one_figure(report_directory):
    texts = {}
    for path in (report_directory / "figures").glob("*.pdf"):
        (page,) = PdfReader(path).pages
        texts[path.stem[3:]] = page.extract_text()
    assert "Net benefit" in texts["decision-curve"]
    assert "Sensitivity" in texts["roc"]
    assert "Net benefit" not in texts["roc"]


def get_table(results, name):
    blocks = (block for section in results["sections"] for block in section["blocks"])
    return next(
        block for block in blocks if block["type"] == "report_table" and block["name"] == name
    )


@pytest.fixture(scope="module")
def report_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    synthetic_study.generate_patients().write_csv(directory / "people.csv")
    mark_simulated(directory, "Made up for a test.")
    jobs.run(
        make_study(),
        directory / "people.csv",
        directory / "out",
        as_published=True,
        predictions=directory / "risks.csv",
    )
    return directory / "out"


def test_run_writes_all_models_tables_and_figures(report_directory):
    results = jobs.load_results(report_directory)
    cases = (
        synthetic_study.generate_patients()
        .filter(pl.col("age") >= 40, status=1)
        .filter(pl.col("days") <= 730)
    )
    assert (results["people"], results["events"]) == (12_000, len(cases))
    assert [model["file"] for model in results["models"]] == [
        "model.json",
        "models/age-and-sex.json",
    ]
    assert load_model(report_directory / "models/age-and-sex.json").kind == "logistic"
    assert results["models"][0]["coefficients"]["weight_loss"] == pytest.approx(1.2, abs=0.4)
    assert len(results["as_published"]["models"]) == 2
    page = (report_directory / "report.html").read_text(encoding="utf-8")
    links = set(re.findall(r'href="((?:tables|figures)/[^"]+)"', page))
    assert links == {
        path.relative_to(report_directory).as_posix() for path in report_directory.glob("[tf]*/*")
    }
    assert set(re.findall(r'href="#([^"]+)"', page)) <= set(re.findall(r'id="([^"]+)"', page))
    assert {path.name for path in report_directory.parent.iterdir()} == {
        "people.csv",
        "SIMULATED.txt",
        "out",
        "out.internal",
        "risks.csv",
    }


def test_release_contains_no_small_count_unrounded_count_or_identifier(report_directory):
    results = jobs.load_results(report_directory)
    exact_totals = {results["people"], results["events"], results["people"] - results["events"]}

    def is_safe(count):
        return count in exact_totals or (count % 5 == 0 and count != 5)

    def iter_counts(item):
        if isinstance(item, dict):
            yield from [item["count"]] if "count" in item and "text" in item else []
            item = list(item.values())
        for part in item if isinstance(item, list) else []:
            yield from iter_counts(part)

    counts = list(iter_counts(results))
    for path in filter(Path.is_file, report_directory.rglob("*")):
        text = path.read_bytes().decode("utf-8-sig", "replace")
        assert not re.search(r"P0\d{5}\b", re.sub(r"base64,[^\"]+", "", text)), path
        if path.suffix == ".csv":
            for row in csv.DictReader(text.splitlines()):
                keys = [
                    key
                    for key in row
                    if re.fullmatch(r".*: n|People.*|Cases|Found|Missed|Count", key)
                ]
                counts += [int(row[key]) for key in keys if row[key].isdigit()]
        elif path.suffix != ".pdf":
            plain_text = re.sub(r"<[^>]*>", "", text) if path.suffix == ".html" else text
            matches = re.findall(r"(?<![\d.,<–])(\d[\d,]*) \([\d.]+%\)", plain_text)
            matches += (
                re.findall(r"(?:>|: )(\d[\d,]*)(?= [a-z]|</text>)", text)
                if "flow" in path.name
                else []
            )
            counts += [int(match.replace(",", "")) for match in matches]
    assert len(counts) > 300
    assert [count for count in counts if not is_safe(count)] == []
    rare_level_row = next(
        row for row in get_table(results, "participants")["rows"] if "Other" in str(row[0])
    )
    assert rare_level_row[1]["text"] == "<8"


def test_simulated_data_are_marked_in_every_output(report_directory):
    assert load_model(report_directory).simulated
    assert "Simulated data" in (report_directory / "report.html").read_text(encoding="utf-8")
    assert all(
        b"Simulated data" in path.read_bytes() for path in report_directory.glob("figures/*.svg")
    )
    assert all(b"simulated" in path.read_bytes() for path in report_directory.glob("tables/*.csv"))


def test_predictions_are_held_out_risks_in_input_order(report_directory):
    risks = pl.read_csv(report_directory.parent / "risks.csv")
    assert (
        risks["person_id"].to_list()
        == synthetic_study.generate_patients()["person_id"][3:].to_list()
    )
    # The validated AUC is pooled over the regions, each of which was held out in turn.
    aucs = [
        stats.auc_at(part["risk_cox"], stats.Observed(part["event"], part["time"], 730))
        for part in risks.with_columns(
            synthetic_study.generate_patients()["region"][3:]
        ).partition_by("region")
    ]
    estimates, errors = [auc.estimate for auc in aucs], [auc.se for auc in aucs]
    expected = stats.meta_analysis(estimates, errors, scale="logit").estimate
    comparator_row = get_table(jobs.load_results(f"{report_directory}.internal"), "comparators")[
        "rows"
    ][0]
    assert comparator_row[4]["estimate"] == pytest.approx(expected)


def test_report_loads_offline_and_escapes_user_text(report_directory, browser):
    page, errors, requests = browser.new_page(), [], []
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", errors.append)
    page.on("request", lambda request: requests.append(request.url))
    page.goto((report_directory / "report.html").as_uri())
    assert errors == []
    assert [url for url in requests if not url.startswith("data:")] == [page.url]
    assert page.inner_text("h1") == "Cancer <b>after</b> diabetes"
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    page.close()
    assert "'=Black" in next(report_directory.glob("tables/*-subgroups.csv")).read_text(
        encoding="utf-8-sig"
    )


def test_split_by_date_yield_matches_manual_counts(tmp_path):
    frame = synthetic_study.generate_patients(3000, rate=0.1).with_columns(
        status=pl.col("status") == 1
    )
    settings = make_study(
        MINIMAL_STUDY,
        models=[{"kind": "logistic", "cutoffs": ["npv-100", "g-mean"]}],
        validation={"scheme": "by-date", "column": "year", "test_from": 2017},
        report={"small_counts": "show", "thresholds": [0.2], "test_cost": 100},
    )
    results = jobs.run(settings, frame, tmp_path / "out")
    later = frame.filter(pl.col("year") >= 2017)
    flagged = load_model(tmp_path / "out").predict(read_table(later)).risk >= 0.2
    is_case = later["status"].to_numpy()
    flagged_count, found_count = flagged.sum(), (flagged & is_case).sum()
    row = get_table(results, "summary")["rows"][0]
    assert [cell["count"] for cell in row[1:4]] == [
        flagged_count,
        found_count,
        is_case.sum() - found_count,
    ]
    assert row[5]["estimate"] == pytest.approx(100 * flagged_count / found_count)
    assert get_table(results, "periods")["rows"][0][2]["count"] == len(later)
    assert get_table(results, "cutoffs")["rows"][1][5]["estimate"] == 1
    assert "All counts are exact" in (tmp_path / "out/report.html").read_text(encoding="utf-8")


def test_quick_run_with_few_events_shows_both_warnings(cli, tmp_path):
    frame = synthetic_study.generate_patients(400, rate=0.03).with_columns(
        status=pl.col("status") == 1
    )
    frame.write_csv(tmp_path / "few.csv")
    text = MINIMAL_STUDY.replace('"age"', '"age", "sex", "ethnicity", "region", "noise", "hba1c"')
    (tmp_path / "study.toml").write_text(text + '[validation]\nscheme = "bootstrap"\n')
    result = cli(
        "run", tmp_path / "study.toml", tmp_path / "few.csv", "--out", tmp_path / "out", "--quick"
    )
    assert result.status == 0, result.err
    assert "quick run" in result.out
    assert "Too few events for a reliable model" in result.out
    assert "Quick run." in (tmp_path / "out/report.html").read_text(encoding="utf-8")


def test_run_on_debernardi_data_matches_manual_counts(shared, tmp_path):
    data = shared / "samples/debernardi-2020/Debernardi et al 2020 data.csv"
    results = jobs.run(EXAMPLES / "debernardi.toml", data, tmp_path / "out", quick=True)
    (model,) = results["models"]
    assert (results["people"], results["events"]) == (590, 199)
    assert 0.89 < model["validated"]["discrimination"]["estimate"] < 0.95
    # Of the 350 with a CA19-9, 154 reach 37 U/mL, and 129 of those have cancer.
    positive = get_table(results, "comparator-rules")["rows"][1]
    assert positive[2]["count"] == 130
    # The 350 are 150 of the 199 cases and 200 of the 391 controls, weighted to a prevalence of 3%.
    case_weight, control_weight = 0.03 / 199, 0.97 / 391
    flag_rate = (129 * case_weight + 25 * control_weight) / (
        150 * case_weight + 200 * control_weight
    )
    assert positive[1]["minimum"] <= flag_rate <= positive[1]["maximum"]


def test_rotterdam_model_and_gbsg_validation_match_r(shared, cli, tmp_path):
    directory = shared / "reference/data"
    jobs.run(EXAMPLES / "rotterdam.toml", directory / "rotterdam.csv", tmp_path / "fit", quick=True)
    (model,) = jobs.load_results(tmp_path / "fit.internal")["models"]
    # From R's coxph and concordance, on the same terms.
    assert model["coefficients"]["log_nodes"] == pytest.approx(0.55280269964, rel=1e-6)
    assert model["apparent"]["concordance"]["estimate"] == pytest.approx(0.69089122122, rel=1e-6)

    site = ["--site", EXAMPLES / "gbsg-site.toml", "--recalibrate"]
    result = cli(
        "validate", tmp_path / "fit", directory / "gbsg.csv", "--out", tmp_path / "new", *site
    )
    assert result.status == 0, result.err
    results = jobs.load_results(tmp_path / "new.internal")
    assert results["models"][0]["validated"]["concordance"]["estimate"] == pytest.approx(
        0.68631758034, rel=1e-6
    )
    age = get_table(results, "populations")["rows"][0]
    assert age[1].startswith(f"{np.median(reference.load_table('rotterdam')['age'])}")
    assert age[2]["estimate"] == np.median(reference.load_table("gbsg")["age"])


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"predictors": {"candidates": ["hba1"]}}, {}, "Did you mean 'hba1c'"),
        ({"report": {"subgroups": {"Place": "regoin"}}}, {}, "Did you mean 'region'"),
        (
            {"report": {"compare": [{"model": "nice-ng12", "positive_bands": ["imag"]}]}},
            {},
            "'image'",
        ),
        ({"as_published": None}, {"as_published": True}, r"no \[as_published\]"),
        ({}, {"predictions": "out/risks.csv"}, "outside it"),
    ],
)
def test_run_rejects_invalid_settings_and_writes_nothing(
    tmp_path, monkeypatch, changes, options, message
):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        jobs.run(make_study(**changes), synthetic_study.generate_patients(3000), "out", **options)
    assert list(tmp_path.iterdir()) == []


def test_load_results_rejects_newer_format_version(tmp_path):
    (tmp_path / "results.json").write_text(json.dumps({"format_version": 2, "models": []}))
    with pytest.raises(InputError, match="Upgrade pancrisk"):
        jobs.load_results(tmp_path)


def test_new_copies_bundled_study_without_overwriting(cli, tmp_path, monkeypatch):
    (tmp_path / "bundled").mkdir()
    (tmp_path / "bundled/small.toml").write_text(MINIMAL_STUDY)
    monkeypatch.setattr("pancrisk.spec.loading._BUNDLED", tmp_path / "bundled")
    monkeypatch.chdir(tmp_path)
    assert cli("new", "small").status == 0
    assert (tmp_path / "small.toml").read_text() == MINIMAL_STUDY
    assert "exists already" in cli("new", "small").err
