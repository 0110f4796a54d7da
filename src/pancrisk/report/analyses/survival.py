"""Kaplan–Meier survival by group."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pancrisk.core.dates import DAYS_PER_MONTH
from pancrisk.core.formatting import format_duration
from pancrisk.document.blocks import Block, Figure, Paragraph, ReportTable, Row, Section
from pancrisk.document.cells import (
    SUPPRESSION_THRESHOLD,
    ByReport,
    Cell,
    Count,
    Interval,
    Number,
    make_scaled_cell,
    transform_cell,
)
from pancrisk.document.charts import Axis, LineChart, Phrase, Point, Series
from pancrisk.document.row_counts import get_person_count
from pancrisk.errors import InputError
from pancrisk.pipeline.sample import AnalysisSample, compute_or_none
from pancrisk.pipeline.study_run import StudyRun
from pancrisk.pipeline.subgroups import NOT_RECORDED
from pancrisk.report.analyses._groups import (
    describe_sample,
    evaluate_condition,
    select_sample,
    split_into_groups,
)
from pancrisk.report.repeated_rows import describe_clustering, get_clusters, has_repeated_rows
from pancrisk.spec.analyses import SurvivalOptions
from pancrisk.stats import survival
from pancrisk.utils.typing import Bools, Floats

_TICK_STEPS_MONTHS = (1, 2, 3, 6, 12, 24, 60, 120)
_MAX_TICKS, _MAX_POINTS, _DEATHS_PER_STEP = 6, 30, 10
_FOLLOW_UP_QUANTILE = 0.95
"""Curves end at this quantile of follow-up time."""


@dataclass(frozen=True)
class _SurvivalGroup:
    sample: AnalysisSample
    time: Floats
    died: Bools

    def take(self, rows: Bools) -> _SurvivalGroup:
        return _SurvivalGroup(self.sample.take(rows), self.time[rows], self.died[rows])

    @cached_property
    def curve(self) -> survival.KaplanMeier:
        return survival.kaplan_meier(self.time, self.died, cluster=get_clusters(self.sample))

    @cached_property
    def death_count(self) -> int:
        return self.sample.count_rows(self.died)

    def make_survival_cell(self, day: float) -> Cell:
        if day > self.time.max() and self.curve.survival[-1] > 0:
            return Number(None, group_sizes=[self.sample.row_count])
        alive = self.curve.estimate(day)
        deaths = Count(self.sample.count_rows(self.died & (self.time <= day)), self.sample.all)
        dead = Interval(1 - alive.estimate, 1 - alive.high, 1 - alive.low)
        per = None if self.sample.exact else Count(self.sample.row_count)
        return transform_cell(
            make_scaled_cell(dead, deaths, per), lambda probability: 1 - probability, "percent"
        )

    @property
    def median(self) -> Phrase:
        median, death_counts = self.curve.median, [self.death_count]
        estimate, low, high = (
            "not reached"
            if math.isnan(days)
            else Number(days / DAYS_PER_MONTH, group_sizes=death_counts)
            for days in (median.estimate, median.low, median.high)
        )
        parts = [estimate, " (", low, " to ", high, ")"]
        phrase: Phrase = estimate if math.isnan(median.estimate) else parts
        if get_person_count(self.death_count) > SUPPRESSION_THRESHOLD:
            return phrase
        # "Not reached" would be the outcome of a small group.
        return ByReport(Number(None, group_sizes=[1]), phrase)


def build_survival_section(run: StudyRun, options: SurvivalOptions) -> Section:
    sample, title = select_sample(run, options), options.title or "Survival"
    overall = _build_survival_group(sample, options)
    members = split_into_groups(run, options, overall.sample)
    groups = {label: overall.take(rows) for label, rows in members.items()}
    groups = groups if len(groups) > 1 else {}
    plotted = {label: group for label, group in groups.items() if label != NOT_RECORDED}

    rows: list[Row] = [
        [
            label,
            group.sample.count,
            Count(group.death_count, group.sample.all),
            group.median,
            *map(group.make_survival_cell, options.at),
        ]
        for label, group in {**groups, "All": overall}.items()
    ]
    columns = ["Group", "People", "Deaths", "Median, months"]
    columns += [f"Alive at {format_duration(day)}" for day in options.at]
    note: list[str | Cell] = [
        describe_sample(run, options),
        "Brackets hold 95% intervals." + describe_clustering(overall.sample),
    ]
    if options.by_model:
        note.append(f" The groups are the bands of the model “{options.by_model}”.")
    if missing_count := sample.row_count - overall.sample.row_count:
        note += [
            " Excluded for a missing time or status: ",
            Count(missing_count, sample.all),
            ".",
        ]
    blocks: list[Block] = [
        Paragraph(_describe_survival(overall, [members[label] for label in plotted])),
        ReportTable("survival", title, columns, rows, note),
        *_build_curve_blocks(plotted or {"All": overall}, overall, title),
    ]
    method = "Survival is the Kaplan–Meier estimate, and groups were compared by the log-rank test."
    if has_repeated_rows(overall.sample):
        method += " Both used variances clustered by person."
    return Section("survival", title, blocks, [method])


def _build_survival_group(sample: AnalysisSample, options: SurvivalOptions) -> _SurvivalGroup:
    column = options.time.evaluate(sample.select_columns(*options.time.names))
    if column.kind != "number" or (column.to_floats() < 0).any():
        raise InputError(f"{options.time} must be a number of days, and never negative.")
    died = evaluate_condition(sample, options.event)
    is_observed = ~column.get_missing_mask() & ~np.isnan(died)
    if not (died[is_observed] == 1).any():
        raise InputError(f"Nobody with a recorded {options.time} meets {options.event}.")
    return _SurvivalGroup(
        sample.take(is_observed), column.to_floats()[is_observed], died[is_observed] == 1
    )


def _describe_survival(overall: _SurvivalGroup, members: list[Bools]) -> Phrase:
    parts: list[str | Cell] = []
    if len(members) > 1:
        rows = np.any(members, axis=0)
        group = np.argmax(members, axis=0)[rows]
        compared = overall.take(rows)
        if test := compute_or_none(
            survival.log_rank,
            compared.time,
            compared.died,
            group,
            cluster=get_clusters(compared.sample),
        ):
            death_counts = [overall.sample.count_rows(overall.died & item) for item in members]
            p = Number(test.p, "p-labelled", death_counts)
            parts += ["The log-rank test of the groups gave ", p, ". "]
    if len(alive := overall.time[~overall.died]):
        alive_count = overall.sample.count_rows(~overall.died)
        follow_up = Number(float(np.median(alive)) / DAYS_PER_MONTH, group_sizes=[alive_count])
        parts += ["Survivors were followed for a median of ", follow_up, " months."]
    return parts or "Everyone was followed until death."


def _build_curve_blocks(
    groups: dict[str, _SurvivalGroup], overall: _SurvivalGroup, title: str
) -> list[Block]:
    last_month = float(np.quantile(overall.time, _FOLLOW_UP_QUANTILE)) / DAYS_PER_MONTH
    tick = next(
        (item for item in _TICK_STEPS_MONTHS if last_month / item <= _MAX_TICKS),
        _TICK_STEPS_MONTHS[-1],
    )
    ticks = np.arange(0, max(last_month, tick) + tick, tick, dtype=np.float64)
    is_coarse = overall.sample.suppresses_small_counts
    series = [
        Series(
            label, _compute_curve_points(item, ticks, is_coarse), "line" if is_coarse else "steps"
        )
        for label, item in groups.items()
    ]
    chart = LineChart(
        Axis("Months", low=0, high=ticks[-1]), Axis("Alive", percent=True, low=0, high=1), series
    )
    note = "Bands are 95% intervals."
    if is_coarse:
        note += " Curves join estimates on a coarse grid, so that no step is one death."
    rows: list[Row] = [
        [
            label,
            item.sample.count,
            *(
                Count(item.sample.count_rows(item.time >= day), item.sample.all)
                for day in ticks[1:] * DAYS_PER_MONTH
            ),
        ]
        for label, item in groups.items()
    ]
    columns = ["Month", *(f"{month:g}" for month in ticks)]
    return [
        Figure("survival", f"{title}: Kaplan–Meier curves", [chart], note),
        ReportTable("survival-at-risk", "People still alive and followed", columns, rows),
    ]


def _compute_curve_points(group: _SurvivalGroup, ticks: Floats, is_coarse: bool) -> list[Point]:
    last_month = ticks[-1]
    if is_coarse:
        count = min(
            max(get_person_count(group.death_count) // _DEATHS_PER_STEP, len(ticks) - 1),
            _MAX_POINTS,
        )
        days = np.linspace(0, last_month * DAYS_PER_MONTH, count + 1)[1:]
    else:
        days = np.unique(
            [*group.time[group.died], min(group.time.max(), last_month * DAYS_PER_MONTH)]
        )
        days = days[days <= last_month * DAYS_PER_MONTH]
    start = Point(0.0, Number(Interval(1.0, 1.0, 1.0), "percent"))
    return [
        start,
        *(Point(float(day) / DAYS_PER_MONTH, group.make_survival_cell(day)) for day in days),
    ]
