"""Flag rate, sensitivity and PPV of the chosen rule, in each group of people."""

from collections.abc import Mapping

from pancrisk.document.blocks import Heading, Indented, ReportTable, Row, Section
from pancrisk.document.cells import Cell, Number
from pancrisk.pipeline.sample import AnalysisSample, compute_or_none
from pancrisk.pipeline.subgroups import compute_group_masks
from pancrisk.report.sections.screening import make_flagged_cell, make_yield_cells
from pancrisk.report.sections.screening_rules import ChosenRule
from pancrisk.report.sections.subgroups import count_groups
from pancrisk.report.sections.unavailable import filter_available_items
from pancrisk.spec.report import Grouping
from pancrisk.utils.typing import Bools

RULE_COLUMNS = ("Flagged", "Sensitivity", "PPV")


def build_equity_section(
    sample: AnalysisSample, rule: ChosenRule, groupings: Mapping[str, Grouping]
) -> Section | None:
    groupings, _ = filter_available_items(sample, groupings)
    if not groupings:
        return None
    rows: list[Row] = [
        ["Everyone", sample.count, sample.case_count, *compute_rule_cells(sample, rule.flagged)]
    ]
    for title, grouping in groupings.items():
        groups = compute_group_masks(sample, grouping)
        rows.append(Heading(title))
        for (label, mask), counts in zip(groups.items(), count_groups(sample, groups), strict=True):
            cells = compute_rule_cells(sample.take(mask), rule.flagged[mask])
            rows.append([Indented(label), *counts, *cells])
    note = (
        "The same rule is applied to every group. A group at higher risk is flagged more often; a "
        "lower sensitivity means that more of its cases are missed. Brackets after sensitivity and "
        "PPV hold 95% intervals."
    )
    columns = ["Group", "People", "Cases", *RULE_COLUMNS]
    table = ReportTable(
        "equity",
        f"Flag rate, sensitivity and PPV by group: {rule.name}",
        columns,
        rows,
        note,
        appendix=False,
    )
    method = (
        f"Flag rate, sensitivity and PPV were estimated by subgroup for one rule ({rule.name})."
    )
    return Section("equity", "Who is flagged", [table], [method])


def compute_rule_cells(group: AnalysisSample, flagged: Bools) -> list[Cell]:
    """Return the cells of `RULE_COLUMNS`. Without cases, only the flag rate is defined."""
    cells = compute_or_none(make_yield_cells, group, flagged)
    if cells is None:
        return [make_flagged_cell(group, flagged), Number(None), Number(None)]
    return [cells[column] for column in RULE_COLUMNS]
