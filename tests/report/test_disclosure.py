import math

import pytest

from pancrisk.document.blocks import ReportTable
from pancrisk.document.cells import (
    Count,
    Derived,
    Number,
    SuppressionLimits,
    Total,
    make_proportion,
    make_proportions,
    make_scaled_cell,
)
from pancrisk.document.charts import FlowDiagram, Point, Series
from pancrisk.document.disclosure_control import apply_disclosure_control
from pancrisk.document.row_counts import PersonCount
from pancrisk.report.analyses._two_by_two import ConfusionMatrix
from pancrisk.stats import Estimate


def serialize_released(cell):
    return apply_disclosure_control(cell, suppress_small_counts=True)


@pytest.mark.parametrize(
    ("cell", "text"),
    [
        (Total(3), "3"),
        (Count(0), "0"),
        (Count(1), "<8"),
        (Count(7), "<8"),
        (Count(8), "10"),
        (Count(1232), "1,230"),
        (Count(97, Total(100)), "all but <8"),
        (Count(101, Total(101)), "101"),
        (make_proportion(12, 48), "10 (15–25%)"),  # 8 / 52 to 12 / 48
        (make_proportion(8, Total(21), "percent"), "38–58%"),
        (make_proportion(2460, Total(10_000), "percent"), "24.6%"),
        (make_proportion(1229, Total(5000), "percent"), "24.6%"),
        (Count(7, Total(14)), "hidden"),
        (Count(12, Total(1000, SuppressionLimits(22))), "<23"),
        (make_proportion(3, Total(200), "percent"), "<4.0%"),
        (Number(0.71, "fixed", group_sizes=[5, 900]), "hidden"),
        (Derived(lambda a, b: a / b, [Count(1002), Count(12)]), "83–126"),
        (Derived(lambda a, b: a / b, [Count(1002), Count(6)]), "hidden"),
        (make_scaled_cell(0.024, Count(12), per=Count(498)), "1.5–2.4%"),
    ],
)
def test_cell_text_under_disclosure_control(cell, text):
    assert serialize_released(cell)["text"] == text


def test_cells_are_exact_without_disclosure_control():
    cells = [Count(3), make_proportion(35, 45, "interval"), Number(0.71, "fixed", group_sizes=[5])]
    texts = [cell["text"] for cell in apply_disclosure_control(cells, suppress_small_counts=False)]
    assert texts == ["3", "77.8% (62.9 to 88.8)", "0.710"]


def test_suppressed_count_is_not_recoverable_by_subtraction():
    assert [cell["text"] for cell in serialize_released(make_proportions([12, 12, 7], Total(31)))][
        :2
    ] == ["hidden"] * 2


@pytest.mark.parametrize("removed", range(1, 8))
def test_flow_start_does_not_disclose_small_exclusion(removed):
    flow = serialize_released(
        FlowDiagram("rows", [("too young", Count(removed))], "analysed", Total(1000))
    )
    assert flow["start"]["text"] == "1,000–1,007"


def test_counts_that_round_alike_give_the_same_ratio():
    def release_ratio(events):
        value = Estimate.from_log(math.log(events / 20), events**-0.5)
        return serialize_released(make_scaled_cell(value, Count(events), style="fixed"))

    assert release_ratio(18) == release_ratio(22)
    assert release_ratio(18)["text"] == "0.90–1.10 (0.56 to 1.68)"  # 18 / 20 and 22 / 20


def test_zero_is_suppressed_beside_a_small_count():
    cells = [Count(1, Total(900)), Count(1, Total(80)), Count(0, Total(820))]
    assert [cell["text"] for cell in serialize_released(cells)] == ["<8"] * 3


def test_a_count_is_suppressed_wherever_it_would_reveal_a_small_one():
    """Of 104 cases, 95 true positives (at most 97) would mean exactly 7 false negatives."""
    cells = [Count(7, Total(104)), make_proportion(97, 104, "percent"), Count(97, Total(900))]
    assert serialize_released(cells)[2]["text"] == "97–104"


def test_series_is_downsampled_and_omits_suppressed_points():
    points = [Point(float(count), Count(count)) for count in range(1, 500)]
    released_points = serialize_released(Series("", points))["points"]
    assert (len(released_points), released_points[0]["x"]) == (60, 8)


def test_rounded_count_is_kept_if_suppressing_it_would_protect_nothing():
    """Two parts of 8 or more that are each under 8 are non-zero, whatever the 8 is shown as."""
    table = ReportTable("", "", [], [[Count(5, Total(900)), Count(5, 8)]])
    _, sensitivity = serialize_released([table, make_proportion(8, Total(21), "percent")])
    assert sensitivity["text"] == "38–58%"  # 8 / 21 to 12 / 21


def test_sparse_confusion_matrix_is_suppressed_entirely():
    """With 16–23 flagged and 5–9 false positives, "<8" true positives would be exactly 7."""
    table = ConfusionMatrix(7, 9, 16, 108, Total(140), (Total(23), Total(117)))
    cells = [*table.count_cells, *list(table.compute_metrics().values())[1:]]
    assert {cell["text"] for cell in serialize_released(cells)} == {"hidden"}
    exact_cells = apply_disclosure_control(table.count_cells, suppress_small_counts=False)
    assert [cell["count"] for cell in exact_cells] == [7, 9, 16, 108]


def test_count_of_people_is_not_subject_to_the_limit_for_rows():
    cells = [Total(1000, SuppressionLimits(22)), Count(13), *map(Count, map(PersonCount, (12, 7)))]
    released = apply_disclosure_control(cells, suppress_small_counts=True)
    assert [cell["text"] for cell in released] == ["1,000", "<23", "10", "<8"]
