"""The rate of a clinical action by group, before and after a change of guidance."""

import numpy as np

from pancrisk.document.blocks import Figure, Heading, Indented, ReportTable, Row, Section
from pancrisk.document.cells import Cell, Count, Number
from pancrisk.document.charts import Axis, LineChart, Point, Series
from pancrisk.document.row_counts import get_person_count
from pancrisk.errors import InputError
from pancrisk.pipeline.sample import AnalysisSample, compute_or_none
from pancrisk.pipeline.study_run import StudyRun
from pancrisk.pipeline.subgroups import compute_group_masks
from pancrisk.report.analyses._groups import evaluate_condition, select_sample
from pancrisk.report.repeated_rows import (
    OMITTED_TESTS_NOTE,
    describe_clustering,
    has_repeated_rows,
    make_clustered_proportion,
)
from pancrisk.report.sections.unavailable import filter_available_items
from pancrisk.spec.analyses import AuditOptions
from pancrisk.stats.inference import fisher
from pancrisk.utils.typing import Bools, Floats

_ACTIONS_PER_PERIOD = 15


def build_audit_section(run: StudyRun, options: AuditOptions) -> Section:
    sample = select_sample(run, options)
    dates = options.date.evaluate(sample.select_columns(*options.date.names))
    if dates.kind != "date" or dates.get_missing_mask().all():
        raise InputError(f"{options.date} must hold dates.")
    days, change = dates.to_floats(), float(np.datetime64(options.change).astype(int))
    periods = (days < change, days >= change)
    available, blocks = filter_available_items(sample, options.by)
    groupings = {
        title: compute_group_masks(sample, grouping) for title, grouping in available.items()
    }
    change_date = f"{options.change.day} {options.change:%B %Y}"
    columns = [
        "Group",
        "People before",
        "Done before",
        f"People from {change_date}",
        "Done from then",
    ]
    note = f"Brackets hold 95% intervals.{describe_clustering(sample)} "
    if has_repeated_rows(sample):
        note += OMITTED_TESTS_NOTE
    else:
        columns.append("p")
        note += "p compares the two periods, by Fisher's exact test."
    series = []
    for number, (label, formula) in enumerate(options.done.items(), 1):
        values = evaluate_condition(sample, formula)
        is_observed, done = ~np.isnan(values + days), values == 1
        if not is_observed.any():
            raise InputError(f"{formula} is recorded for none of these people.")
        rows: list[Row] = [["Everyone", *_build_period_cells(sample, is_observed, done, periods)]]
        for title, groups in groupings.items():
            rows.append(Heading(title))
            rows += [
                [
                    Indented(name),
                    *_build_period_cells(
                        sample,
                        group_rows & is_observed,
                        done,
                        periods,
                        [peer_rows & is_observed for peer_rows in groups.values()],
                    ),
                ]
                for name, group_rows in groups.items()
            ]
        blocks.append(
            ReportTable(
                f"audit-{number}", f"{label}, before and from {change_date}", columns, rows, note
            )
        )
        points = _compute_trend_points(
            sample.take(is_observed), days[is_observed], done[is_observed]
        )
        series.append(Series(label, points))
    chart = LineChart(Axis("Year"), Axis("Share in whom it was done", percent=True, low=0), series)
    blocks.append(Figure("audit", "The trend over time", [chart], "Bands are 95% intervals."))
    among = f" among those with {options.among}" if options.among else ""
    return Section(
        "audit", "Audit", blocks, [f"Practice was compared before and from {change_date}{among}."]
    )


def _build_period_cells(
    sample: AnalysisSample,
    rows: Bools,
    done: Bools,
    periods: tuple[Bools, Bools],
    peers: list[Bools] | None = None,
) -> list[Cell]:
    cells: list[Cell] = []
    table = []
    for period in periods:
        size, count = sample.count_rows(rows & period), sample.count_rows(rows & period & done)
        sizes = [sample.count_rows(peer_rows & period) for peer_rows in peers or ()]
        cells += [
            Count(size, sum(sizes) or None, sizes),
            make_clustered_proportion(sample, done, rows & period),
        ]
        table.append([count, size - count])
    if has_repeated_rows(sample):
        return cells
    test = compute_or_none(fisher, table)
    return [*cells, Number(test.p if test else None, "p", [*table[0], *table[1]])]


def _compute_trend_points(sample: AnalysisSample, days: Floats, done: Bools) -> list[Point]:
    """Return the rate by calendar year, merging years where actions are few."""
    years = days.astype("datetime64[D]").astype("datetime64[Y]").astype(int) + 1970
    first, span = int(years.min()), int(np.ptp(years)) + 1
    action_count = get_person_count(sample.count_rows(done))
    width = -(-span // int(np.clip(action_count // _ACTIONS_PER_PERIOD, 2, 20)))
    period = (years - first) // width
    return [
        Point(
            first + index * width + (min(width, span - index * width) - 1) / 2,
            make_clustered_proportion(sample, done, period == index),
        )
        for index in np.unique(period).tolist()
    ]
