"""Predicted risks by group, such as cases by stage at diagnosis."""

import numpy as np

from pancrisk.core.formatting import format_exact_percent
from pancrisk.document.blocks import ReportTable, Row, Section
from pancrisk.document.cells import Interval, Number, make_proportion, make_proportions
from pancrisk.errors import InputError
from pancrisk.pipeline.study_run import StudyRun
from pancrisk.pipeline.subgroups import NOT_RECORDED, compute_group_masks
from pancrisk.report.analyses._groups import evaluate_condition
from pancrisk.report.denominators import format_denominator
from pancrisk.report.sections.screening_rules import flag_top_fraction
from pancrisk.report.sections.validation import HELD_OUT_NOTE
from pancrisk.spec.analyses import RiskByGroupOptions


def build_risk_by_group_section(run: StudyRun, options: RiskByGroupOptions) -> Section:
    sample, risks = run.held_out_sample, run.held_out_risks[0]
    top_fractions = sample.report.top_shares[-1:]
    flagged = [flag_top_fraction(sample, risks, top) for top in top_fractions]
    is_selected = np.ones(len(sample), bool)
    if options.among is not None:
        is_selected = evaluate_condition(sample, options.among) == 1
    groups = {
        label: rows & is_selected for label, rows in compute_group_masks(sample, options.by).items()
    }
    if (
        not sample.suppresses_small_counts
    ):  # An omitted group would say that none of it meets `among`.
        groups = {label: rows for label, rows in groups.items() if rows.any()}
    if not any(rows.any() for label, rows in groups.items() if label != NOT_RECORDED):
        raise InputError(f"{options.by.by} is recorded for none of these people.")
    sizes = [sample.count_rows(rows) for rows in groups.values()]
    denominator = sample.all_cases if (is_selected == sample.cases).all() else sum(sizes)
    rows: list[Row] = []
    for (label, members), size, cell in zip(
        groups.items(), sizes, make_proportions(sizes, denominator), strict=True
    ):
        group_risks = risks.values[members] if size else np.full(1, np.nan)
        quartiles = Interval(*np.quantile(group_risks, [0.5, 0.25, 0.75]))
        statistics = [
            Number(statistic, "percent", [size])
            for statistic in (float(group_risks.mean()), quartiles)
        ]
        rows.append(
            [
                label,
                cell,
                *statistics,
                *(
                    make_proportion(sample.count_rows(is_flagged & members), size)
                    for is_flagged in flagged
                ),
            ]
        )
    name = sample.get_label(str(options.by.by))
    columns = [name, "People", "Mean predicted risk", "Median (quartiles)"]
    columns += [f"In the highest {format_exact_percent(top)} of everyone" for top in top_fractions]
    note = HELD_OUT_NOTE + (
        f" Only those with {options.among} are counted." if options.among else ""
    )
    title = f"Predicted risk by {name}"
    return Section(
        "risk-by-group",
        title,
        [ReportTable("risk-by-group", title, columns, rows, note)],
        denominator=format_denominator(sample),
    )
