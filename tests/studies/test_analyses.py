"""Kinds of analysis on public data. The expected values are from analyses.R, or by counting."""

import polars as pl
import pytest

from pancrisk.errors import InputError
from pancrisk.spec.base import parse_definition
from pancrisk.spec.study import Study
from tests.studies.report_helpers import (
    build_sections,
    get_table_cells,
    get_table_texts,
    join_block_text,
)


@pytest.fixture(scope="module")
def births(shared):
    return pl.read_csv(shared / "reference" / "data" / "birthwt.csv")


def make_study(*analyses, model=None, small_counts="show"):
    return {
        "outcome": {"event": "low"},
        "predictors": {"candidates": ["age", "lwt", "smoke"]},
        "models": [model or {"kind": "logistic", "penalty": "none"}],
        "validation": {"folds": 3, "repeats": 1},
        "analyses": [{"title": "It", **item} for item in analyses],
        "report": {"small_counts": small_counts},
    }


def run_analysis(births, analysis, **settings):
    return build_sections(make_study(analysis, **settings), births)["It"]


def get_figure(blocks, name):
    return next(b for b in blocks if b["type"] == "figure" and b["name"] == name)


def test_diagnostics(births):
    blocks = run_analysis(births, {"kind": "diagnostics"})
    overall = [row["Value"]["estimate"] for row in get_table_cells(blocks, "fit").values()]
    assert [overall[0], overall[1], overall[3]] == pytest.approx(
        [230.879353, 11.7926432, 0.0502516]
    )
    dropped = get_table_cells(blocks, "deviance").values()
    assert [row["χ²"]["estimate"] for row in dropped] == pytest.approx(
        [1.4613, 4.3969, 4.244], 1e-4
    )
    assert [row["p"]["estimate"] for row in dropped] == pytest.approx(
        [0.22672, 0.036, 0.03939], 1e-3
    )
    for name, counts in {
        "influence": [0, 37, 128, 24, 0, 0],
        "residuals": [0, 0, 27, 103, 0, 58, 1, 0],
    }.items():
        assert [
            bar["count"] for bar in get_figure(blocks, name)["charts"][0]["series"][""]
        ] == counts


def test_added_value_adjusts_for_numbers_and_categories(births):
    data = births.with_columns(race="group " + pl.col("race").cast(str))
    blocks = run_analysis(data, {"kind": "added-value", "test": "ui", "adjust": ["age", "race"]})
    row = get_table_cells(blocks, "added-odds")["Adjusted for: age and race"]
    actual = [row["Odds ratio"][key] for key in ("estimate", "low", "high")]
    assert actual == pytest.approx([2.5182569, 1.0898261, 5.840129], 1e-3)
    assert row["p"]["estimate"] == pytest.approx(0.03091, 1e-3)


def test_cross_table_tests(births):
    rows = {"Weight": {"of": "lwt", "show": "mean"}, "Race": {"of": "race", "show": "each"}}
    table = get_table_cells(
        run_analysis(births, {"kind": "cross-table", "by": "smoke", "rows": rows}), "cross-table"
    )
    assert table["Weight, mean (SD)"]["p"]["estimate"] == pytest.approx(0.5611406)
    assert table["Race"]["p"]["estimate"] == pytest.approx(9.798786e-06)


def test_forest_leaf_counts_match_split_conditions(births):
    data = births.with_columns(
        days=pl.when(pl.col("low") == 1).then(pl.col("bwt") / 10).otherwise(400)
    )
    settings = make_study(
        {"kind": "tree", "number": 2, "depth": 2}, model={"kind": "forest", "trees": 3}
    )
    settings["outcome"] |= {"time": "days", "horizon": 365}
    leaves = get_table_texts(build_sections(settings, data)["It"], "leaves")
    assert len(leaves) > 2
    for conditions, (row_count, cases, *_) in leaves.items():
        rows = data
        for name, limits in (part.split(": ") for part in conditions.split("; ")):
            limits = limits.replace("yes", "above 0").replace("no", "at most 0")
            for side, cut in (item.rsplit(" ", 1) for item in limits.split(", ")):
                rows = rows.filter((pl.col(name) > float(cut)) == (side == "above"))
        assert (int(row_count), int(cases)) == (len(rows), rows["low"].sum())


def test_the_pathway_and_the_cutoffs_account_for_everyone(births):
    model = {"kind": "logistic", "penalty": "none", "cutoffs": ["npv-100", "g-mean"]}
    both = ({"kind": "pathway", "threshold": 0.3}, {"kind": "cutoffs", "title": "Cuts"})
    report = build_sections(make_study(*both, model=model), births)
    root = get_figure(report["It"], "pathway")["charts"][0]["root"]
    arms = [node for _, node in root["children"]]
    assert sum(arm["lines"][0][1]["count"] for arm in arms) == 189
    assert sum(arm["children"][0][1]["lines"][0][1]["count"] for arm in arms) == 59
    # Nobody below the first cut-off is a case, so its G-mean is the root of its specificity.
    row = get_table_cells(report["Cuts"], "g-mean")["Apparent"]
    assert row["Cases below it"]["count"] == 0
    assert row["G-mean"]["estimate"] == pytest.approx(
        (row["Below the cut-off"]["count"] / 130) ** 0.5
    )


@pytest.mark.parametrize(
    ("analysis", "reason"),
    [
        ({"kind": "tree"}, "no tree or forest model"),
        ({"kind": "cutoffs"}, "no cut-offs"),
        ({"kind": "cross-table", "by_model": "logistc", "rows": {"a": "ui"}}, "mean 'logistic'"),
        ({"kind": "cross-table", "among": "age > 99", "rows": {"a": "ui"}}, "Nobody meets"),
        ({"kind": "added-value", "test": "age > 0"}, "both results"),
        ({"kind": "survival", "time": "age - 30", "event": "low"}, "never negative"),
        (
            {"kind": "heat-map", "x": "a", "y": "b", "x_values": [1, 2], "y_values": [1, 2]},
            "not a candidate",
        ),
    ],
)
def test_failed_analysis_logs_reason_and_run_continues(births, caplog, analysis, reason):
    assert "could not give it" in join_block_text(run_analysis(births, analysis))
    assert reason in " ".join("\n".join(caplog.messages).split())


@pytest.mark.parametrize(
    ("analysis", "reason"),
    [
        ({"kind": "cross-table", "by": "ui", "by_model": "tree", "rows": {"a": "ui"}}, "only one"),
        (
            {"kind": "accuracy", "tests": {"a": {"truth": "low", "model": "tree"}}},
            "model and bands",
        ),
        (
            {"kind": "heat-map", "x": "a", "y": "b", "x_values": [2, 1], "y_values": [1, 2]},
            "increasing",
        ),
    ],
)
def test_conflicting_options_are_rejected(analysis, reason):
    with pytest.raises(InputError, match=reason):
        parse_definition(Study, make_study(analysis), "the test")


def test_a_tree_still_splits_when_a_missing_value_stacks_the_imputations(births):
    data = births.with_columns(
        low=pl.col("lwt") < 110, age=pl.when(pl.col("ftv") < 3).then(pl.col("age"))
    )
    leaves = get_table_texts(run_analysis(data, {"kind": "tree"}, model={"kind": "tree"}), "leaves")
    assert [row[:2] for row in leaves.values()] == [["42", "42"], ["147", "0"]]
