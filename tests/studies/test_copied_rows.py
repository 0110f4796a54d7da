"""Copies of a row add no information, so they must not narrow an interval or lower a p-value."""

import numpy as np
import polars as pl
import pytest

from pancrisk.document.disclosure_control import get_phrase_text
from pancrisk.report.release import build_document
from pancrisk.report.rendering.layout import find_section, iter_blocks
from pancrisk.report.repeated_rows import OMITTED_FIT_TEST_NOTE, OMITTED_TESTS_NOTE
from tests.studies.test_rule_breakdowns import run_study

ANALYSES = [
    {"kind": "incidence", "by": {"Ward": "ward"}},
    {"kind": "time-to-outcome", "by": "marker"},
    {"kind": "survival", "time": "days", "event": "cancer", "by": "ward", "at": [100, 300]},
    {"kind": "cross-table", "by": "marker", "ratios": True, "rows": {"Scan": "scan == 1"}},
    {"kind": "accuracy", "tests": {"Scan": {"positive": "scan == 1", "truth": "marker == 1"}}},
    {
        "kind": "audit",
        "done": {"Scanned": "scan == 1"},
        "date": "index_date",
        "change": "2020-06-01",
    },
    {"kind": "added-value", "test": "scan == 1"},
    {"kind": "diagnostics"},
    {"kind": "time-varying", "p": 1},
]


def build_exact_report(copy_count, is_censored):
    random, person = np.random.default_rng(1), np.arange(600)
    marker, scan = random.random((2, 600)) < 0.35
    days = np.ceil(random.exponential(900 / (1 + 0.6 * marker + 0.3 * scan)))
    end = np.where(is_censored & (person % 4 == 0), 1 + person // 2, 400)
    people = pl.DataFrame(
        {
            "person_id": person,
            "index_date": np.datetime64("2020-01-01") + person * 7 % 730,
            "ward": random.choice(list("abc"), 600),
            "marker": 1 * marker,
            "scan": 1 * scan,
            "cancer": 1 * (days <= end),
            "days": np.minimum(days, end),
        }
    )
    frame = pl.concat(people.with_columns(visit=index) for index in range(copy_count))
    results = run_study(
        frame,
        analyses=ANALYSES,
        models=[{"kind": kind, "penalty": "none"} for kind in ("logistic", "cox")],
        validation={"scheme": "by-date", "column": "index_date", "test_from": "2021-01-01"},
        report={"chosen_threshold": 0.4, "describe": ["visit", "scan"]},
    )
    return build_document(results, is_internal=True)


def iter_cells(item):
    if isinstance(item, dict) and "text" in item and "type" not in item:
        yield item
    elif isinstance(item, dict | list):
        for part in item.values() if isinstance(item, dict) else item:
            yield from iter_cells(part)


def list_cells(document, name):
    """Return the cells of the figure, or else the table, `name`, without those of its caption."""
    blocks = [*iter_blocks(document, "report_table"), *iter_blocks(document, "figure")]
    block = next(item for item in reversed(blocks) if item["name"] == name)
    return list(iter_cells(block.get("rows") or block["charts"]))


def list_widths(cells):
    return [cell["high"] - cell["low"] for cell in cells if cell.get("high") is not None]


@pytest.fixture(scope="module", params=[False, True], ids=["complete", "censored"])
def documents(request):
    original, copied = (build_exact_report(count, request.param) for count in (1, 5))
    assert "3,000" in str(copied["sections"])
    return original, copied


@pytest.mark.parametrize(
    "name",
    [
        "accuracy",
        "added-accuracy",
        "added-odds",
        "audit",
        "audit-1",
        "incidence",
        "incidence-rates",
        "lead-time",
        "survival",
        "test-accuracy",
    ],
)
def test_copies_leave_each_interval_unchanged(documents, name):
    original, copied = (list_cells(document, name) for document in documents)
    assert list_widths(original)
    assert list_widths(copied) == pytest.approx(list_widths(original), rel=1e-6)


def test_copies_leave_the_overall_rate_unchanged(documents):
    original, copied = (
        list_widths(iter_cells(find_section(document, "participants")["blocks"][0]))
        for document in documents
    )
    assert len(original) == 2
    assert copied == pytest.approx(original)


@pytest.mark.parametrize("section", ["analysis-2", "analysis-3"])
def test_copies_do_not_lower_a_log_rank_p_value(documents, section):
    original, copied = (
        next(cell for cell in iter_cells(find_section(item, section)) if cell["text"][:2] == "p ")
        for item in documents
    )
    assert original["estimate"] <= copied["estimate"] < 1.1 * original["estimate"]


@pytest.mark.parametrize(
    ("name", "index"), [("added-odds", 2), ("added-odds", 5), ("deviance", 1), ("details-2", 1)]
)
def test_copies_leave_a_regression_p_value_unchanged(documents, name, index):
    """Censoring weights and Efron's approximation for the tied copies change it slightly."""
    original, copied = (list_cells(document, name)[index]["estimate"] for document in documents)
    assert 0 < original < 1
    assert np.log(copied) == pytest.approx(np.log(original), rel=0.02)


@pytest.mark.parametrize("name", ["periods", "cross-table", "audit-1"])
def test_tests_for_independent_rows_are_omitted(documents, name):
    original, copied = (
        next(table for table in iter_blocks(document, "report_table") if table["name"] == name)
        for document in documents
    )
    assert original["columns"] == [*copied["columns"], "p"]
    assert OMITTED_TESTS_NOTE in get_phrase_text(copied["note"])


def test_risk_ratio_and_fit_tests_for_independent_rows_are_omitted(documents):
    original, copied = documents
    assert list_widths(list_cells(original, "cross-table"))
    assert not list_widths(list_cells(copied, "cross-table"))
    for section in ("calibration", "analysis-8"):
        assert OMITTED_FIT_TEST_NOTE in str(find_section(copied, section))
