"""Incidence per 1,000 person-years, overall and by group."""

import numpy as np

from pancrisk.core.dates import DAYS_PER_YEAR
from pancrisk.document.blocks import Figure, Heading, Indented, ReportTable, Row, Section
from pancrisk.document.cells import Cell, Count, Derived, Number, Total
from pancrisk.document.charts import Axis, ForestPlot, ForestRow
from pancrisk.errors import InputError
from pancrisk.pipeline.sample import compute_median_iqr
from pancrisk.pipeline.study_run import StudyRun
from pancrisk.pipeline.subgroups import compute_group_masks, get_groupings
from pancrisk.report.repeated_rows import describe_clustering, estimate_rate, get_clusters
from pancrisk.report.sections.unavailable import filter_available_items
from pancrisk.spec.analyses import IncidenceOptions
from pancrisk.stats.inference.design_effects import compute_ratio_design_effect
from pancrisk.utils.typing import Bools

_PERSON_YEARS_UNIT = 1000
_RATE_LABEL = f"Cases for each {_PERSON_YEARS_UNIT:,} person-years"


def build_incidence_section(run: StudyRun, options: IncidenceOptions) -> Section:
    sample = run.sample
    if sample.outcome.time is None or sample.outcome.horizon is None:
        raise InputError("incidence needs time and horizon in [outcome].")
    time = np.minimum(sample.outcome.time, sample.outcome.horizon)
    clusters = get_clusters(sample)

    def build_cells(rows: Bools, size: Count | Total, cases: Count | Total) -> list[Cell]:
        years = float(time[rows].sum()) / DAYS_PER_YEAR
        design_effect = compute_ratio_design_effect(sample.cases & rows, time * rows, clusters)
        rate_cell: Cell = Number(None)
        if years and isinstance(cases, Total):
            rate_cell = sample.make_statistic_cell(
                estimate_rate(cases.n, years / _PERSON_YEARS_UNIT, design_effect), "number"
            )
        elif years:  # Use released counts: an exact interval would disclose its count.
            rate_cell = Derived(
                lambda c, n: estimate_rate(
                    round(c), years * n / size.n / _PERSON_YEARS_UNIT, design_effect
                ),
                [cases, size],
            )
        person_years = Derived(lambda released: years * released / size.n, [size], "whole")
        days = compute_median_iqr(time[rows & sample.cases], sample.count_rows(rows & sample.cases))
        return [size, person_years, cases, rate_cell, days]

    overall = build_cells(np.ones(len(sample), bool), sample.count, sample.case_count)
    rows: list[Row] = [["Everyone", *overall]]
    forest = [ForestRow("Everyone", overall[3], pooled=True)]
    available, blocks = filter_available_items(sample, options.by or get_groupings(sample))
    for title, grouping in available.items():
        groups = compute_group_masks(sample, grouping)
        sizes = [sample.count_rows(group_rows) for group_rows in groups.values()]
        counts = [sample.count_rows(group_rows & sample.cases) for group_rows in groups.values()]
        rows.append(Heading(title))
        forest.append(ForestRow(title))
        for (label, members), size, count in zip(groups.items(), sizes, counts, strict=True):
            group_cells = build_cells(
                members, Count(size, sample.all, sizes), Count(count, sample.all_cases, counts)
            )
            rows.append([Indented(label), *group_cells])
            forest.append(ForestRow(label, group_cells[3]))
    title = f"Incidence of {sample.outcome_name}{sample.horizon_suffix}"
    columns = [
        "Group",
        "People",
        "Person-years",
        "Cases",
        _RATE_LABEL,
        "Days to the outcome, median (quartiles)",
    ]
    note = f"Rates have 95% intervals.{describe_clustering(sample)}"
    blocks.append(ReportTable("incidence-rates", title, columns, rows, note))
    if len(forest) > 1:
        blocks.append(
            Figure("incidence-rates", title, [ForestPlot(Axis(_RATE_LABEL, log=True), forest)])
        )
    size_clause = "" if clusters is None else " at the effective number of cases"
    method = f"Incidence rates have exact Poisson intervals{size_clause}."
    return Section("incidence", "Incidence", blocks, [method])
