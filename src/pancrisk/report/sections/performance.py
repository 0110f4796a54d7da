"""The table of measures, and the ROC curve."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from pancrisk.document.blocks import Figure, ReportTable, Row
from pancrisk.document.cells import ByReport, Cell, Count, Proportion, make_scaled_cell
from pancrisk.document.charts import Axis, LineChart, Phrase, Point, Series
from pancrisk.evaluation.performance import Performance
from pancrisk.pipeline.sample import AnalysisSample, Risks
from pancrisk.report.denominators import COLUMN_DENOMINATORS, format_denominator
from pancrisk.stats.performance import screening_yield
from pancrisk.utils.typing import Bools

_MAX_ROC_POINTS = 40
_MIN_CASES_PER_STEP = 5


def get_measure_titles(sample: AnalysisSample) -> dict[str, str]:
    """Return the display title of each field of `Performance`."""
    suffix = ", cause-specific" if sample.outcome.has_competing_events else ""
    return {
        "concordance": f"Harrell's C{suffix}",
        "auc": "AUC" + sample.horizon_suffix.replace("within", "at"),
        "slope": "Calibration slope",
        "intercept": "Calibration-in-the-large",
        "observed_expected": "Observed/expected",
        "brier": "Brier score",
        "royston_d": f"Royston's D{suffix}",
        "royston_r2": f"Royston's R²{suffix}",
    }


def make_measure_cells(sample: AnalysisSample, performance: Performance) -> dict[str, Cell]:
    cells: dict[str, Cell] = {}
    for name, value in performance.get_estimates().items():
        if name == "intercept":
            cells[name] = sample.make_intercept_cell(value)
        elif name in ("observed_expected", "brier"):
            cells[name] = sample.make_count_dependent_cell(
                value, "number" if name == "brier" else "fixed"
            )
        else:
            cells[name] = sample.make_statistic_cell(value)
    return cells


def build_performance_table(
    name: str, title: str, columns: Mapping[str, tuple[AnalysisSample, Performance]], note: str = ""
) -> ReportTable:
    groups = [sample for sample, _ in columns.values()]
    cells = [make_measure_cells(*column) for column in columns.values()]
    rows: list[Row] = [
        ["People", *(group.count for group in groups)],
        [f"With {groups[0].outcome_name}", *(group.case_count for group in groups)],
    ]
    rows += [
        [full_note, *(column_cells.get(field) for column_cells in cells)]
        for field, full_note in get_measure_titles(groups[0]).items()
        if any(field in column_cells for column_cells in cells)
    ]
    explanation = (
        "Brackets hold 95% intervals. Perfect calibration gives a slope of 1, "
        "calibration-in-the-large of 0 and observed/expected of 1; a slope under 1 means risks that "
        "are too extreme."
    )
    complement_note = " “All but” compares a count with that of everyone, or of every case."
    measure_title: Phrase = [
        f"{note} {explanation}".strip(),
        ByReport(complement_note if len(set(map(len, groups))) > 1 else ""),
    ]
    return ReportTable(
        name, title, ["Measure", *columns], rows, measure_title, denominator=COLUMN_DENOMINATORS
    )


def build_roc_chart(sample: AnalysisSample, risks: Sequence[Risks]) -> LineChart:
    return LineChart(
        Axis("1 − specificity", percent=True, low=0, high=1),
        Axis("Sensitivity", percent=True, low=0, high=1),
        [
            Series(model_risks.title, _compute_roc_points(sample, model_risks))
            for model_risks in risks
        ],
        diagonal=True,
    )


def build_roc_figure(sample: AnalysisSample, risks: Sequence[Risks], note: str = "") -> Figure:
    chart = build_roc_chart(sample, risks)
    title = f"ROC curve for {sample.outcome_name}{sample.horizon_suffix}"
    note = f"{note} The diagonal is chance.".strip()
    return Figure("roc", title, [chart], note, format_denominator(sample))


def compute_roc_point(sample: AnalysisSample, flagged: Bools) -> Point:
    found_count = sample.count_rows(flagged & sample.cases)
    false_positives = Count(sample.count_rows(flagged) - found_count, sample.all_non_cases)
    true_positives = Count(found_count, sample.all_cases)
    if sample.observed.is_binomial:
        return Point(Proportion(false_positives, "percent"), Proportion(true_positives, "percent"))
    rule = screening_yield(flagged, sample.observed, threshold=1)
    x, y = 1 - rule.specificity.estimate, rule.sensitivity.estimate
    return Point(make_scaled_cell(x, false_positives), make_scaled_cell(y, true_positives))


def _compute_roc_points(sample: AnalysisSample, risks: Risks) -> list[Point]:
    """Step the threshold through several cases at a time, so that no step discloses one person."""
    min_step = _MIN_CASES_PER_STEP if sample.suppresses_small_counts else 1
    step = min_step * math.ceil(sample.events / _MAX_ROC_POINTS / min_step)
    thresholds = np.unique(np.sort(risks.values[sample.cases])[::-1][step - 1 :: step])[::-1]
    points = (compute_roc_point(sample, risks.values >= threshold) for threshold in thresholds)
    return [Point(0.0, 0.0), *points, Point(1.0, 1.0)]
