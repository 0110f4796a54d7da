"""Cumulative incidence of the outcome, and the distribution of time to it."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from pancrisk.document.blocks import Block, Figure, Paragraph, ReportTable, Row, Section
from pancrisk.document.cells import ByReport, Count, Number, make_scaled_cell
from pancrisk.document.charts import Axis, BarChart, LineChart, Phrase, Point, Series
from pancrisk.document.row_counts import get_person_count
from pancrisk.errors import InputError
from pancrisk.pipeline.sample import AnalysisSample, compute_median_iqr, compute_or_none
from pancrisk.pipeline.study_run import StudyRun
from pancrisk.pipeline.subgroups import compute_group_masks
from pancrisk.report.repeated_rows import get_clusters, has_repeated_rows
from pancrisk.spec.analyses import TimeToOutcomeOptions
from pancrisk.stats import survival
from pancrisk.utils.typing import Floats

_MAX_PERIODS = 12
_CASES_PER_PERIOD = 20


def build_time_to_outcome_section(run: StudyRun, options: TimeToOutcomeOptions) -> Section:
    sample = run.sample
    time, horizon = sample.outcome.time, sample.outcome.horizon
    if time is None or horizon is None:
        raise InputError("time-to-outcome needs time and horizon in [outcome].")
    period_count = min(
        max(get_person_count(sample.events) // _CASES_PER_PERIOD, 3), _MAX_PERIODS, horizon
    )
    edges = np.round(np.linspace(0, horizon, period_count + 1))
    members = (
        compute_group_masks(sample, options.by)
        if options.by
        else {"Everyone": np.ones(len(sample), bool)}
    )
    groups = {label: sample.take(rows) for label, rows in members.items()}
    rows: list[Row] = [
        [
            label,
            group_sample.count,
            group_sample.case_count,
            sample.make_observed_risk_cell(group_rows),
            compute_median_iqr(time[group_rows & sample.cases], group_sample.events),
        ]
        for (label, group_sample), group_rows in zip(groups.items(), members.values(), strict=True)
    ]
    columns = [
        "Group",
        "People",
        "Cases",
        f"Risk{sample.horizon_suffix}",
        "Days to the outcome, median (quartiles)",
    ]
    curves = LineChart(
        Axis("Days", low=0, high=horizon),
        Axis("Cumulative incidence", percent=True, low=0),
        [
            Series(label, _compute_incidence_points(group_sample, edges, band=len(groups) <= 2))
            for label, group_sample in groups.items()
            if len(group_sample) > 1
        ],
    )
    period = np.searchsorted(edges[1:], time)
    counts = [sample.count_rows(sample.cases & (period == index)) for index in range(period_count)]
    bars = BarChart(
        "Days",
        [f"{low + (low > 0):g}–{high:g}" for low, high in pairwise(edges)],
        Axis("Cases"),
        {"": [Count(count, sample.all_cases, counts) for count in counts]},
    )
    name = sample.outcome_name
    note: Phrase = [
        "Bands are 95% intervals. " if len(groups) <= 2 else "",
        ByReport("A point that rests on a small count is left out."),
    ]
    table_note = ""
    if sample.observed.censored:
        table_note = (
            "Days are those of the cases observed, so censoring shortens them. A group has no risk "
            "if none of it is followed to the horizon."
        )
    blocks: list[Block] = [
        ReportTable("time-to-outcome", f"Time to {name}", columns, rows, table_note),
        Figure("incidence", f"Cumulative incidence of {name}", [curves], note),
        Figure("days-to-outcome", f"Days to {name}", [bars]),
    ]
    group = np.argmax(list(members.values()), axis=0)
    if test := compute_or_none(
        survival.log_rank,
        np.minimum(time, horizon),
        sample.cases,
        group,
        cluster=get_clusters(sample),
    ):
        text = f"The log-rank test of the groups' hazards{sample.horizon_suffix} gave "
        case_counts = [item.events for item in groups.values() if len(item)]
        blocks.append(Paragraph([text, Number(test.p, "p-labelled", case_counts), "."]))
    method = "Cumulative incidence is the Aalen–Johansen estimate."
    if has_repeated_rows(sample):
        method += " Its intervals and any log-rank test used variances clustered by person."
    return Section("time-to-outcome", f"Time to {name}", blocks, [method])


def _compute_incidence_points(sample: AnalysisSample, days: Floats, *, band: bool) -> list[Point]:
    time = sample.observed.require_times()
    per = None if sample.exact else Count(sample.row_count)
    points = [Point(0.0, 0.0)]
    for day in days[1:][days[1:] <= time.max()]:
        cases = Count(sample.count_rows(sample.cases & (time <= day)), sample.all_cases)
        risk = replace(sample.outcome, horizon=int(day)).to_observed().risk
        points.append(
            Point(float(day), make_scaled_cell(risk if band else risk.estimate, cases, per))
        )
    return points
