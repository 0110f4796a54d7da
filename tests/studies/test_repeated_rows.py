"""Where people have several rows, every part of a report is suppressed and judged by people."""

import re
from unittest.mock import patch

import numpy as np
import polars as pl
import pytest

from pancrisk.document import disclosure_control
from pancrisk.document.disclosure_control import get_phrase_text
from pancrisk.report.release import build_document
from pancrisk.report.rendering.layout import iter_blocks
from tests.studies.test_rule_breakdowns import run_study

ANALYSES = [
    {"kind": "incidence", "by": {"Ward": "ward"}},
    {"kind": "risk-by-group", "by": "ward"},
    {"kind": "time-to-outcome", "by": "ward"},
    {"kind": "survival", "time": "days", "event": "cancer", "by": "ward", "at": [365]},
    {
        "kind": "cross-table",
        "by": "marker",
        "rows": {"Ward": "ward", "Rare": 'ward == "b"', "Days": "days"},
    },
    {
        "kind": "audit",
        "done": {"Marked": "marker == 1"},
        "date": "index_date",
        "change": "2020-01-20",
        "by": {"Ward": "ward"},
    },
    {"kind": "added-value", "test": 'ward == "b"'},
]


@pytest.fixture(scope="module")
def document():
    """Wards a to d have 7 people of 30 rows, 20 of 2 rows, 20 of 4 rows and 153 of 10 rows.

    Every row of each second person is a case. Two more people, with 300 rows each, are excluded.
    Only primary suppression is applied, since secondary suppression may hide any large count.
    """
    person = np.repeat(np.arange(202), [30] * 7 + [2] * 20 + [4] * 20 + [10] * 153 + [300] * 2)
    number = np.arange(len(person)) - np.searchsorted(person, person)
    is_case = person % 2 == 0
    frame = pl.DataFrame(
        {
            "person_id": person,
            "index_date": np.datetime64("2020-01-01") + number + 30 * (person % 3 == 0),
            "ward": np.select([person < n for n in (7, 27, 47, 200)], list("abcd"), "e"),
            "marker": (is_case ^ (person % 5 == 0)).astype(int),
            "cancer": is_case.astype(int),
            "days": np.where(is_case, 10 + person * 7 % 300 + number, 400 + number),
        }
    )
    rows = {"keep": {"eligible": 'ward != "e"'}}
    with patch.object(disclosure_control, "suppress_complementary_counts"):
        return build_document(run_study(frame, rows=rows, analyses=ANALYSES), is_internal=False)


def get_table_rows(document, name):
    table = next(item for item in iter_blocks(document, "report_table") if item["name"] == name)
    rows = (row for row in table["rows"] if isinstance(row, list))
    return {str(label): list(map(get_phrase_text, cells)) for label, *cells in rows}


@pytest.mark.parametrize(
    "name", ["risk-by-group", "time-to-outcome", "survival", "incidence-rates"]
)
def test_analysis_shows_eighty_rows_of_twenty_people_but_not_the_rows_of_seven(document, name):
    *_, ward_a, _, ward_c, _ = [
        cells[0] for label, cells in get_table_rows(document, name).items() if label != "All"
    ]
    assert (ward_a, ward_c.split(" (")[0]) == ("<8 people", "80")


def test_no_analysis_falls_back_to_a_limit_on_rows(document):
    """7 people have up to 210 rows, and up to 150 rows with the outcome."""
    for table in iter_blocks(document, "report_table"):
        assert not re.search(r"<(213|153)\b", str(table["rows"])), table["name"]


def test_excluded_rows_of_two_people_are_suppressed(document):
    (flow,) = next(item for item in iter_blocks(document, "figure") if item["name"] == "flow")[
        "charts"
    ]
    assert [cell["text"] for _, cell in flow["removed"]] == ["<8 people"]
    assert flow["start"]["text"] == "≥1,860"
