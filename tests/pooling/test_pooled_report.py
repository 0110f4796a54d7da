"""`pool` combines releasable results. metafor's values are from r_pooling.R."""

import json

import numpy as np
import polars as pl
import pytest
from scipy.stats import binomtest

import pancrisk
from pancrisk.model import Model
from pancrisk.pipeline.pooling.performance import pool_measures
from pancrisk.pipeline.pooling.site_results import SiteResults
from pancrisk.spec.site import Site
from tests.pooling.support import MARKERS, R, fit_model, simulate_site, write_results

FLAGS = {"sho": 1.5, "hig": 0.7, "hyp": 1.2}
GUSTO_MODEL = {
    "format_version": 3,
    "name": "fixed",
    "title": "Death by day 30",
    "kind": "published",
    "outcome": "death",
    "inputs": [{"name": "age"}, *({"name": name, "kind": "flag"} for name in FLAGS)],
    "steps": [
        {
            "step": "linear",
            "name": "_score",
            "intercept": -8,
            "terms": [
                {"of": name, "times": value} for name, value in ({"age": 0.07131} | FLAGS).items()
            ],
        },
        {"step": "formula", "name": "_risk", "formula": "logistic(_score)"},
    ],
    "testing": {"thresholds": [0.05, 0.3]},
    "definitions": {"outcome": {"event": "day30"}},
}


def get_rows(result, table_name):
    blocks = (block for section in result["sections"] for block in section["blocks"])
    table = next(b for b in blocks if b["type"] == "report_table" and b["name"] == table_name)
    return {row[0]: row[1:] for row in table["rows"]}


@pytest.fixture(scope="module")
def six_regions(gusto_regions, tmp_path_factory):
    """The releasable directories, and each site's exact results."""
    paths, exact_results = [], {}
    for index, frame in enumerate(gusto_regions[:6]):
        result = pancrisk.validate(Model.model_validate(GUSTO_MODEL), frame)
        paths.append(tmp_path_factory.mktemp("region"))
        (paths[-1] / "results.json").write_text(json.dumps(result), encoding="utf-8")
        exact_results[str(index)] = SiteResults.model_validate(result.internal)
    return paths, exact_results


@pytest.mark.parametrize("name", R["performance"])
def test_pooled_performance_equals_metafor(name, six_regions):
    paths, exact_results = six_regions
    expected = R["performance"][name]
    exact = pool_measures(exact_results)[name].pooled
    assert {key: getattr(exact, key) for key in expected} == pytest.approx(expected, rel=1e-5)
    released, expected = pancrisk.pool(paths)["pooled"][name], R["released_performance"][name]
    assert {key: released[key] for key in expected} == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("threshold", [0.05, 0.3])
def test_pooled_ranges_contain_the_yield_of_all_rows(threshold, six_regions, gusto_regions):
    result, label = pancrisk.pool(six_regions[0]), f"Risk of {threshold:.0%} or more"
    omissions = result.tables["omissions"].rows() if "omissions" in result.tables else []
    omitted = [site for site, figures, _ in omissions if label in figures]
    sites = zip(result["sites"], gusto_regions[:6], strict=True)
    rows = pl.concat(frame for site, frame in sites if site not in omitted)
    risk = Model.model_validate(GUSTO_MODEL).predict(pancrisk.read_table(rows)).risk
    is_case, is_flagged = rows["day30"].to_numpy() == 1, risk >= threshold
    flagged, true_positives = is_flagged.sum(), (is_flagged & is_case).sum()
    site_count, *cells = get_rows(result, "pooled-yield")[label]
    assert site_count["estimate"] == 6 - len(omitted) >= 4
    cells.append(get_rows(result, "pooled-net-benefit")[label][1])
    net_benefit = (true_positives - (flagged - true_positives) * threshold / (1 - threshold)) / len(
        rows
    )
    expected = [
        flagged,
        true_positives,
        true_positives / is_case.sum(),
        true_positives / flagged,
        flagged / true_positives,
    ]
    for cell, value in zip(cells, [*expected, 1000 * net_benefit], strict=True):
        assert cell["minimum"] <= value <= cell["maximum"]
    assert cells[1]["maximum"] - cells[1]["minimum"] <= 6 * 7


@pytest.fixture(scope="module")
def model():
    return fit_model(simulate_site(10, 2000), MARKERS[:3])


@pytest.fixture(scope="module")
def first_site(model, tmp_path_factory):
    directory = tmp_path_factory.mktemp("sites") / "north"
    return write_results(model, simulate_site(0), directory, Site(name="North"))


def test_weighted_sample_contributes_its_population(model, first_site, tmp_path):
    population = simulate_site(1, 8000)
    sample = pl.concat([population.filter("cancer"), population.filter(~pl.col("cancer"))[::4]])
    sample = sample.with_columns(weight=pl.when("cancer").then(1.0).otherwise(4.0))
    second = write_results(model, sample, tmp_path / "south", Site(rows={"weights": "weight"}))
    result = pancrisk.pool([first_site, second])
    assert result["sites"] == ["North", "south"]
    flagged = get_rows(result, "pooled-yield")["Highest 20%"][1]
    assert flagged["estimate"] == pytest.approx(0.2 * 8600, rel=0.02)


def test_report_names_the_figures_without_a_site(model, first_site, tmp_path):
    """At the last site, 12 rows with cancer are of 4 people."""
    frame = simulate_site(2).with_columns(cancer=np.arange(600) < 12, person=np.arange(600) // 3)
    paths = [
        first_site,
        write_results(model, simulate_site(1), tmp_path / "south"),
        write_results(model, frame, tmp_path / "tiny", Site(rows={"person": "person"})),
    ]
    result = pancrisk.pool(paths)
    assert result["pooled"] == pancrisk.pool(paths[:2])["pooled"]
    assert "AUC; Calibration slope" in str(result.tables["omissions"].rows())
    omissions = result.tables["omissions"].rows()
    assert {site for site, figures, _ in omissions if "AUC" in figures} == {"tiny"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"frame": simulate_site(0).reverse()}, "from the same data"),
        ({"site": Site(name="north")}, "both from 'North'"),
        ({"model": {"horizon": 365}}, "different models"),
        ({"site": Site(outcome={"event": "other"})}, r"different definitions in \[outcome\]"),
        ({"is_internal": True}, "is an exact report"),
    ],
)
def test_incompatible_site_is_rejected(change, message, model, first_site, tmp_path):
    frame = change.get("frame", simulate_site(1).with_columns(other="cancer"))
    second = write_results(
        model.replace_fields(**change.get("model", {})),
        frame,
        tmp_path / "second",
        change.get("site"),
        is_internal=change.get("is_internal", False),
    )
    with pytest.raises(pancrisk.InputError, match=message):
        pancrisk.pool([first_site, second])
    if "definitions" in message:
        result = pancrisk.pool([first_site, second], allow_local_definitions=True)
        assert "The sites' definitions differ." in json.dumps(result["sections"][0])


def test_different_horizons_are_never_pooled(model, first_site, tmp_path):
    site = Site(outcome={"event": "cancer", "time": "days", "horizon": 365})
    second = write_results(
        model, simulate_site(1).with_columns(days=365), tmp_path / "second", site
    )
    with pytest.raises(pancrisk.InputError, match="the same horizon"):
        pancrisk.pool([first_site, second], allow_local_definitions=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--out", "{new}"], "at least 2 sites"),
        (["{site}", "--out", "{new}"], "Specify each site once"),
        (["{site}", "--out", "{site}"], "would be replaced"),
        (["{site}", "--out", "{new}", "--penalty", "none"], "penalty needs refit"),
        (["{site}", "--out", "{new}", "--refit"], "DIR.internal"),
        (["{new}-absent", "--out", "{new}"], "absent"),
    ],
)
def test_invalid_command_exits_with_a_message(arguments, message, first_site, cli, tmp_path):
    arguments = [text.format(site=first_site, new=tmp_path / "new") for text in arguments]
    result = cli("pool", first_site, *arguments)
    assert result.status == 2
    assert message in result.err
    assert not (tmp_path / "new").exists()


def test_copies_of_each_row_do_not_narrow_the_pooled_intervals(tmp_path):
    """Each person has 4 rows that differ only in a visit number, so they add no information."""
    model = Model.model_validate(GUSTO_MODEL | {"testing": {"thresholds": [0.1]}})
    people = pl.DataFrame(
        [(60, 0)] * 700 + [(60, 1)] * 40 + [(90, 0)] * 200 + [(90, 1)] * 60,
        ["age", "day30"],
        orient="row",
    ).with_columns(person_id=pl.int_range(1000), **dict.fromkeys(FLAGS, False))
    site, paths = Site(report={"small_counts": "show"}), []
    for index in range(2):
        visits = (people.with_columns(pl.col("age") + index + i / 10) for i in range(4))
        paths.append(write_results(model, pl.concat(visits), tmp_path / str(index), site))
    result, label = pancrisk.pool(paths), "Risk of 10% or more"
    sensitivity, ppv = get_rows(result, "pooled-yield")[label][3:5]
    for cell, total in ((sensitivity, 200), (ppv, 520)):
        expected = binomtest(120, total).proportion_ci()
        assert (cell["low"], cell["high"]) == pytest.approx(expected, abs=0.001)
    benefits = np.repeat([1, -1 / 9, 0], [120, 400, 1480])
    cell = get_rows(result, "pooled-net-benefit")[label][1]
    width = 1000 * 2 * 1.96 * benefits.std() / np.sqrt(2000)
    assert cell["high"] - cell["low"] == pytest.approx(width, abs=0.2)
    assert "Too few events" not in str(result["sections"])  # 200 people with the outcome

    # Without a rule's design effects, the rows of a case are taken to be identical.
    for path in paths:
        document = json.loads((path / "results.json").read_text(encoding="utf-8"))
        document["pooling"]["rules"][label]["design_effects"] = {}
        (path / "results.json").write_text(json.dumps(document), encoding="utf-8")
    assert get_rows(pancrisk.pool(paths), "pooled-yield")[label][3] == sensitivity

    # Without any of the optional keys, the design effect is the mean number of rows for a person.
    for path in paths:
        document = json.loads((path / "results.json").read_text(encoding="utf-8"))
        pooling = document["pooling"]
        del pooling["case_people"], pooling["case_cluster_size"]
        del pooling["rules"][label]["design_effects"]
        (path / "results.json").write_text(json.dumps(document), encoding="utf-8")
    assert get_rows(pancrisk.pool(paths), "pooled-yield")[label][3] == sensitivity
