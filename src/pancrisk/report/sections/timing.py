"""Performance over time: by months before diagnosis, and by calendar period."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from pancrisk.core.dates import DAYS_PER_MONTH
from pancrisk.document.blocks import Block, ReportTable, Row, Section
from pancrisk.document.cells import Count
from pancrisk.pipeline.sample import AnalysisSample, Risks
from pancrisk.pipeline.subgroups import NOT_RECORDED, find_date_column
from pancrisk.report.repeated_rows import describe_clustering, make_clustered_proportion
from pancrisk.report.sections.equity import RULE_COLUMNS, compute_rule_cells
from pancrisk.report.sections.screening_rules import ChosenRule
from pancrisk.report.sections.subgroups import compute_group_measures, count_groups
from pancrisk.utils.typing import Bools

_MONTH_CUTS = (3, 6, 12, 18, 24, 36, 60, 120)
_SHORT_HORIZON_MONTH_CUTS = (1, 3)
_MIN_CASES_PER_PERIOD = 30
_MAX_PERIODS = 6


def build_timing_section(
    sample: AnalysisSample, risks: Risks, rule: ChosenRule, date_column: str | None = None
) -> Section | None:
    """`date_column` is used if `[report] date` is unset and the data have no index date."""
    blocks: list[Block] = []
    methods = []
    if table := _build_lead_time_table(sample, rule):
        blocks.append(table)
        methods.append("Sensitivity was also estimated by the time from prediction to diagnosis.")
    name = find_date_column(sample, date_column)
    if name and (table := _build_period_table(sample, risks, rule, name)):
        blocks.append(table)
        methods.append(
            "Performance was compared between calendar periods of whole years, each with at least "
            f"{_MIN_CASES_PER_PERIOD} cases."
        )
    return Section("timing", "Performance over time", blocks, methods) if blocks else None


def _build_lead_time_table(sample: AnalysisSample, rule: ChosenRule) -> ReportTable | None:
    time, horizon = sample.outcome.time, sample.outcome.horizon
    if time is None or horizon is None:
        return None
    horizon_months = round(horizon / DAYS_PER_MONTH, 1)
    choices = _MONTH_CUTS if horizon_months > 6 else _SHORT_HORIZON_MONTH_CUTS
    cuts = [months for months in choices if months < horizon_months]
    if not cuts:
        return None
    # Cuts are whole days, so a diagnosis on day 365 is in the interval that ends at 12 months.
    cut_days = np.round(np.array(cuts) * DAYS_PER_MONTH)
    interval = np.searchsorted(cut_days, time, side="left")
    masks = [sample.cases & (interval == index) for index in range(len(cuts) + 1)]
    case_counts = [sample.count_rows(mask) for mask in masks]
    found_counts = [sample.count_rows(mask & rule.flagged) for mask in masks]
    rows: list[Row] = []
    for (start, end), mask, case_count, found_count in zip(
        pairwise([0, *cuts, horizon_months]), masks, case_counts, found_counts, strict=True
    ):
        detected_cell = Count(found_count, case_count, secondary_denominator=sum(found_counts))
        label = f"Over {start:g}, up to {end:g}" if start else f"Up to {end:g}"
        cases = Count(case_count, sample.all_cases, case_counts)
        sensitivity = make_clustered_proportion(sample, rule.flagged, mask, detected_cell)
        rows.append([label, cases, detected_cell, sensitivity])
    note = (
        "Months run from the date of the prediction to the diagnosis. Cases that are flagged only "
        "shortly before their diagnosis gain the least time. Each row counts the cases that were "
        "observed, with no weighting for censoring. Brackets hold 95% intervals."
    ) + describe_clustering(sample)
    title = f"Sensitivity by months before diagnosis: {rule.name}"
    return ReportTable("lead-time", title, ["Months", "Cases", "Found", "Sensitivity"], rows, note)


def _build_period_table(
    sample: AnalysisSample, risks: Risks, rule: ChosenRule, date_column: str
) -> ReportTable | None:
    column = sample.select_columns(date_column)[date_column]
    has_date = ~column.get_missing_mask()
    years = np.zeros(len(sample), np.int64)
    days = column.to_floats()[has_date].astype(np.int64).astype("datetime64[D]")
    years[has_date] = days.astype("datetime64[Y]").astype(np.int64) + 1970
    periods: dict[str, Bools] = {
        f"{first}–{last}" if last > first else str(first): (years >= first) & (years <= last)
        for first, last in _iter_periods(years[has_date], sample.cases[has_date])
    }
    if len(periods) < 2:
        return None
    if not has_date.all():
        periods[NOT_RECORDED] = ~has_date
    rows: list[Row] = []
    for (label, mask), counts in zip(periods.items(), count_groups(sample, periods), strict=True):
        group = sample.take(mask)
        measures = compute_group_measures(group, risks.take(mask))[:2]
        rows.append([label, *counts, *measures, *compute_rule_cells(group, rule.flagged[mask])])
    columns = [
        "Period",
        "People",
        "Cases",
        sample.measure,
    ]
    if risks.is_risk:
        columns.append("Observed/expected")
    note = (
        f"Periods are years of {sample.get_label(date_column)}, joined until each has enough cases. "
        f"The last three columns are for the rule: {rule.name}. A trend in observed/expected "
        "suggests that the model needs recalibration."
    )
    if sample.outcome.time is not None:
        note += " A period in which nobody is followed to the horizon has no estimates."
    title = "Performance by calendar period"
    return ReportTable("calendar-periods", title, [*columns, *RULE_COLUMNS], rows, note)


def _iter_periods(years: np.typing.NDArray[np.int64], cases: Bools) -> Iterator[tuple[int, int]]:
    """Yield the first and last year of each period. Together they cover all of `years`."""
    distinct, year_index = np.unique(years, return_inverse=True)
    remaining = int(cases.sum())
    minimum = max(_MIN_CASES_PER_PERIOD, remaining // (_MAX_PERIODS + 1) + 1)
    first, case_count = None, 0
    for year, count in zip(
        distinct.tolist(), np.bincount(year_index, cases).astype(int).tolist(), strict=True
    ):
        first = year if first is None else first
        case_count, remaining = case_count + count, remaining - count
        if (case_count >= minimum and remaining >= minimum) or year == distinct[-1]:
            yield first, year
            first, case_count = None, 0
