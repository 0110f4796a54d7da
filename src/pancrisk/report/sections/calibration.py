"""The calibration section: predicted against observed risk."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from pancrisk.core.formatting import format_exact_percent, list_round_numbers
from pancrisk.document.blocks import Block, Figure, Paragraph, ReportTable, Row, Section
from pancrisk.document.cells import Cell, Count, Interval, Number, Proportion, make_proportions
from pancrisk.document.charts import Axis, BarChart, LineChart, Phrase, Point, Series
from pancrisk.pipeline.sample import AnalysisSample, Risks, compute_or_none
from pancrisk.report.repeated_rows import OMITTED_FIT_TEST_NOTE, has_repeated_rows
from pancrisk.stats import performance as measures
from pancrisk.stats.performance import RiskGroup
from pancrisk.utils.typing import Floats

RARE_OUTCOME_RISK = 0.05
"""Under this overall risk, plots of risk use a logarithmic scale."""
_MIN_GROUP_CASES = 10
_MIN_CASES_TO_SMOOTH = 30
_MIN_CUT_COUNT = 2
_MAX_BIN_COUNT = 10


def build_calibration_section(
    sample: AnalysisSample, risks: Sequence[Risks], note: str = ""
) -> Section:
    """Build the section. All of `risks` are plotted; only the first is tabulated and tested."""
    primary_risks, groups = risks[0], compute_risk_groups(sample, risks[0])
    charts = [
        build_calibration_chart(sample, model_risks, model_risks.title if len(risks) > 1 else "")
        for model_risks in risks
    ]
    scale_note = (
        " Both scales are logarithmic." if sample.observed.risk.estimate < RARE_OUTCOME_RISK else ""
    )
    figure_note = (
        f"{note} Bars and bands are 95% intervals, and the diagonal is "
        f"perfect agreement.{scale_note}"
    )
    blocks: list[Block] = [
        Figure("calibration", "Observed against predicted risk", charts, figure_note.strip()),
        _build_group_table(sample, primary_risks, groups),
    ]
    if test := _describe_goodness_of_fit(sample, primary_risks, groups):
        blocks.append(Paragraph(test))
    blocks.append(_build_risk_histogram(sample, primary_risks))
    estimator = "the share with the outcome"
    if sample.observed.censored:
        estimator = "the Aalen–Johansen estimate"
    elif sample.outcome.weights is not None:
        estimator = "the weighted share with the outcome"
    if sample.report.calibration_groups:
        grouping_clause = ""
    elif len(_merge_deciles(sample, primary_risks)) < _MIN_CUT_COUNT:
        grouping_clause = " (split near the median risk of the cases)"
    else:
        grouping_clause = (
            f" (tenths, joined until each held {_MIN_GROUP_CASES} {sample.unit} with the outcome and "
            f"{_MIN_GROUP_CASES} without)"
        )
    is_smoothed = any(len(chart.series) > 1 for chart in charts)
    spline_clause = ", and by a natural spline in the log odds of risk" if is_smoothed else ""
    method = (
        f"Calibration was shown in groups of predicted risk{grouping_clause}, with {estimator} "
        f"as the observed risk{spline_clause}."
    )
    return Section("calibration", "Calibration", blocks, [method])


def compute_risk_groups(sample: AnalysisSample, risks: Risks) -> list[RiskGroup]:
    """Return `[report] calibration_groups`, or else deciles merged to a minimum case count."""
    if sample.report.calibration_groups:
        percentiles = [100 * fraction for fraction in sample.report.calibration_groups]
    elif len(percentiles := _merge_deciles(sample, risks)) < _MIN_CUT_COUNT:
        # The cases are too few, or nearly all in the top decile.
        case_median = np.median(risks.values[sample.cases])
        fraction_below = np.average(risks.values < case_median, weights=sample.outcome.weights)
        percentiles = [float(np.clip(np.floor(100 * fraction_below), 1, 99))]
    groups = measures.calibration_groups(risks.values, sample.observed, percentiles=percentiles)
    last_ranks = np.cumsum([group.people for group in groups]) - 1
    group_index = np.searchsorted(np.sort(risks.values)[last_ranks], risks.values)
    return [
        replace(
            group,
            people=sample.count_rows(group_index == index),
            events=sample.count_rows((group_index == index) & sample.cases),
        )
        for index, group in enumerate(groups)
    ]


def _merge_deciles(sample: AnalysisSample, risks: Risks) -> list[float]:
    """Return the decile boundaries that leave enough cases and non-cases in every group."""
    percentiles: list[float] = []
    previous_counts, total_counts = np.zeros(2, int), np.bincount(sample.cases, minlength=2)
    deciles = range(10, 100, 10)
    for decile, cut in zip(deciles, _compute_percentiles(sample, risks, deciles), strict=True):
        counts = np.bincount(sample.cases[risks.values <= cut], minlength=2)
        if min(*(counts - previous_counts), *(total_counts - counts)) >= _MIN_GROUP_CASES:
            percentiles.append(decile)
            previous_counts = counts
    return percentiles


def _compute_percentiles(
    sample: AnalysisSample, risks: Risks, percentiles: Sequence[int]
) -> Floats:
    """Return population percentiles of `risks`, weighted as in `calibration_groups`."""
    if (weights := sample.outcome.weights) is None:
        return np.percentile(risks.values, percentiles)
    return np.percentile(risks.values, percentiles, weights=weights, method="inverted_cdf")


def build_calibration_chart(sample: AnalysisSample, risks: Risks, title: str = "") -> LineChart:
    points = [
        Point(
            _make_mean_risk_cell(group),
            sample.make_risk_cell(group.events, group.people, group.observed),
        )
        for group in compute_risk_groups(sample, risks)
    ]
    series = [Series("Groups by predicted risk", points, "points")]
    can_smooth = min(sample.events, len(sample) - sample.events) >= _MIN_CASES_TO_SMOOTH
    is_rare = sample.observed.risk.estimate < RARE_OUTCOME_RISK
    if can_smooth and (
        curve := compute_or_none(measures.calibration_curve, risks.values, sample.observed)
    ):
        # Among the lowest risks of a rare outcome there are no cases to draw a curve through.
        start = np.quantile(risks.values[sample.cases], 0.025) if is_rare else 0.0
        line = [
            Point(float(f"{x:.3g}"), Number(Interval(*y), "percent"))
            for x, *y in zip(curve.predicted, curve.observed, curve.low, curve.high, strict=True)
            if x >= start
        ]
        series.append(Series("Smoothed", line))
    low = None if is_rare else 0.0
    return LineChart(
        Axis("Predicted risk", percent=True, log=is_rare, low=low),
        Axis("Observed risk", percent=True, log=is_rare, low=low),
        series,
        diagonal=True,
        title=title,
    )


def _make_mean_risk_cell(group: RiskGroup) -> Number:
    return Number(group.mean_risk, "percent", [group.people])


def _build_group_table(
    sample: AnalysisSample, risks: Risks, groups: Sequence[RiskGroup]
) -> ReportTable:
    sizes, case_counts = [group.people for group in groups], [group.events for group in groups]
    rows: list[Row] = [
        [
            str(number) + {1: " (lowest)", len(groups): " (highest)"}.get(number, ""),
            Count(group.people, sample.all, sizes),
            Count(group.events, sample.all_cases, case_counts),
            _make_mean_risk_cell(group),
            sample.make_risk_cell(group.events, group.people, group.observed),
        ]
        for number, group in enumerate(groups, 1)
    ]
    columns = ["Group", "People", f"With {sample.outcome_name}", "Predicted risk", "Observed risk"]
    return ReportTable(
        "calibration", f"Calibration in groups: {risks.title}", columns, rows, appendix=True
    )


def _describe_goodness_of_fit(
    sample: AnalysisSample, risks: Risks, groups: Sequence[RiskGroup]
) -> Phrase | None:
    if has_repeated_rows(sample):
        return OMITTED_FIT_TEST_NOTE
    if not sample.observed.is_binomial:
        test = compute_or_none(measures.greenwood_nam_dagostino, groups)
    else:
        test = compute_or_none(
            measures.hosmer_lemeshow, risks.values, sample.observed, fitted=False
        )
    if test is None:
        return None
    grouping = "these groups"
    if sample.observed.is_binomial:
        # With fitted=False, df is the number of groups, which tied risks can reduce.
        grouping = "tenths of risk" if test.df == 10 else f"{test.df:g} groups of risk"
    return [
        f"The {test.name} test on {grouping} gave χ² = ",
        sample.make_statistic_cell(test.statistic, "number"),
        f" on {test.df:g} degrees of freedom, ",
        sample.make_statistic_cell(test.p, "p-labelled"),
        ". In a large sample a trivial difference can be significant, so rely on the plot.",
    ]


def _build_risk_histogram(sample: AnalysisSample, risks: Risks) -> Figure:
    cuts = [step / 10 for step in range(1, 10)]
    if sample.observed.risk.estimate < 2 * RARE_OUTCOME_RISK:
        low = max(float(np.quantile(risks.values, 0.1)), sample.observed.risk.estimate / 30)
        high = float(np.quantile(risks.values[sample.cases], 0.9))
        cuts = list_round_numbers(low, max(high, 3 * low))[: _MAX_BIN_COUNT - 1]
    inner_labels = [f"{100 * low:.4g}–{100 * high:.4g}" for low, high in pairwise(cuts)]
    labels = [
        f"<{format_exact_percent(cuts[0])[:-1]}",
        *inner_labels,
        f"≥{format_exact_percent(cuts[-1])[:-1]}",
    ]
    bins = np.searchsorted(cuts, risks.values, side="right")
    series: dict[str, Sequence[Cell]] = {}
    for label, mask, total in (
        (f"Without {sample.outcome_name}", ~sample.cases, sample.all_non_cases),
        (f"With {sample.outcome_name}", sample.cases, sample.all_cases),
    ):
        counts = [sample.count_rows(mask & (bins == index)) for index in range(len(labels))]
        series[label] = [
            Proportion(cell.count, "percent") for cell in make_proportions(counts, total)
        ]
    chart = BarChart("Predicted risk (%)", labels, Axis("Share of the group", percent=True), series)
    return Figure("risks", f"The spread of predicted risks: {risks.title}", [chart])
