"""With several rows per person, a count is suppressed by its distinct people."""

import numpy as np
import pytest

from pancrisk.core.table import Table
from pancrisk.document.cells import Count
from pancrisk.document.disclosure_control import apply_disclosure_control, get_phrase_text
from pancrisk.fitting.outcome import Outcome
from pancrisk.pipeline.sample import AnalysisSample
from pancrisk.report.analyses._two_by_two import ConfusionMatrix
from pancrisk.report.denominators import format_denominator
from pancrisk.report.sections.screening import make_yield_cells
from pancrisk.spec.report import Report

# 200 people have 60 monthly rows each. The last 12 rows of the first 50 people are cases.
PERSON, MONTH = np.divmod(np.arange(12_000), 60)
OUTCOME = Outcome(((PERSON < 50) & (MONTH >= 48)).astype(np.int8), person=PERSON)
SAMPLE = AnalysisSample(Table({}), OUTCOME, Report(), "cancer")


def release_text(phrase):
    return get_phrase_text(apply_disclosure_control(phrase, suppress_small_counts=True))


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (PERSON < 7, "<8 people"),
        (PERSON < 8, "480"),
        ((PERSON < 8) & (MONTH == 0), "10"),
        (PERSON >= 7, "all but <8 people"),
        ((PERSON >= 10) | (MONTH > 0), "11,990"),
    ],
)
def test_a_count_and_its_complement_need_eight_people(rows, expected):
    assert release_text(Count(SAMPLE.count_rows(rows), SAMPLE.all)) == expected


def test_a_plain_integer_has_the_conservative_threshold():
    assert release_text(Count(100, SAMPLE.all)) == "<423"  # 7 × 60 rows, up to a rounding class.


def test_a_subset_counts_the_people_of_the_full_sample():
    subset = SAMPLE.take(MONTH >= 58)
    assert subset.count_rows(PERSON[MONTH >= 58] % 20 == 0).person_count == 10


@pytest.mark.parametrize(("person_count", "expected"), [(7, "<8 people"), (10, "20")])
def test_cases_found_are_suppressed_by_people(person_count, expected):
    flagged = (MONTH >= 58) & ((person_count > PERSON) | (PERSON >= 100))
    assert release_text(make_yield_cells(SAMPLE, flagged)["Found"]) == expected


def test_a_caption_states_rows_and_people():
    expected = "Rows: 12,000 (from 200 people). With cancer: 600 (from 50 people)."
    assert release_text(format_denominator(SAMPLE)) == expected


def test_a_sum_of_disjoint_counts_keeps_its_people():
    total = sum(SAMPLE.count_rows(index == PERSON) for index in range(8))
    assert release_text(Count(total, SAMPLE.all)) == "480"


def test_a_confusion_matrix_with_ten_flagged_people_is_withheld():
    table = ConfusionMatrix.from_labels(SAMPLE, PERSON % 20 == 0, SAMPLE.cases)
    assert [release_text(cell) for cell in table.count_cells] == ["hidden"] * 4
