"""Characteristics by group, with tests and risk ratios."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
lazy from scipy.stats import f_oneway

from pancrisk.core.formatting import format_list
from pancrisk.core.normalization import to_sentence_case
from pancrisk.document.blocks import Block, Indented, ReportTable, Row, Section
from pancrisk.document.cells import (
    ByReport,
    Cell,
    Count,
    Derived,
    Number,
    Total,
    drop_interval,
    get_size,
    make_proportion,
    make_proportions,
)
from pancrisk.document.charts import Phrase
from pancrisk.errors import InputError
from pancrisk.pipeline.sample import AnalysisSample, compute_median_iqr, compute_or_none
from pancrisk.pipeline.study_run import StudyRun
from pancrisk.pipeline.subgroups import NOT_RECORDED, compute_level_masks
from pancrisk.report.analyses._groups import (
    describe_sample,
    evaluate_condition,
    select_sample,
    split_into_groups,
)
from pancrisk.report.repeated_rows import OMITTED_TESTS_NOTE, has_repeated_rows
from pancrisk.report.sections.unavailable import filter_available_items
from pancrisk.spec.analyses import Characteristic, CrossTableOptions
from pancrisk.stats import inference
from pancrisk.stats.estimate import Estimate
from pancrisk.utils.typing import Bools, Floats

_DISCRETE_DISPLAY_MODES = ("each", "ordered")
"""These treat a column of numbers as levels."""


def build_cross_table_section(run: StudyRun, options: CrossTableOptions) -> Section:
    sample, title = select_sample(run, options), options.title or "Cross-tabulation"
    characteristics, notices = filter_available_items(sample, options.rows)
    if not characteristics:
        return Section("cross-table", title, notices)
    groups = split_into_groups(run, options, sample)
    compared = {label: rows for label, rows in groups.items() if label != NOT_RECORDED}
    builder = _TableBuilder(
        sample,
        {"All": np.ones(len(sample), np.bool_)} if len(compared) < 2 else compared,
        options.ratios and len(compared) == 2,
        len(compared) > 1 and not has_repeated_rows(sample),
        {},
    )
    rows: list[Row] = [
        builder.build_row("People", [sample.take(item).count for item in builder.groups.values()])
    ]
    for label, item in characteristics.items():
        rows += builder.iter_rows(label, item)

    note = describe_sample(run, options)
    if options.by_model:
        note += f"The groups are the bands of the model “{options.by_model}”. "
    if len(compared) == 1:
        note += f"Everyone was in one group: {next(iter(compared))}. "
    if len(compared) > 1 and len(compared) < len(groups):
        note += "Those in no group are left out. "
    note += "Percentages are of those with a value."
    if builder.tests:
        note += (
            f" P-values are two-sided, from {format_list(list(builder.tests))}, and not adjusted."
        )
    if builder.ratios:
        note += " A ratio is the first group's share over the second's"
        note += ", with a 95% interval." if builder.with_tests else ", with no interval."
    if len(compared) > 1 and not builder.with_tests:
        note += f" {OMITTED_TESTS_NOTE}"
    columns = [
        "Characteristic",
        *builder.groups,
    ]
    if builder.ratios:
        columns.append("Risk ratio")
    if builder.with_tests:
        columns.append("p")
    blocks: list[Block] = [ReportTable("cross-table", title, columns, rows, note)]
    return Section("cross-table", title, [*blocks, *notices])


@dataclass(frozen=True, slots=True)
class _TableBuilder:
    sample: AnalysisSample
    groups: Mapping[str, Bools]
    ratios: bool
    with_tests: bool
    """Whether p-values and the intervals of ratios are shown. They require independent rows."""
    tests: dict[str, None]
    """The names of the tests used so far."""

    def build_row(
        self,
        label: str | Indented,
        cells: Sequence[Phrase | None],
        p: Cell | None = None,
        ratio: Cell | None = None,
    ) -> Row:
        ratio_cells = [ratio] if self.ratios else []
        p_cells = [p] if self.with_tests else []
        return [label, *cells, *ratio_cells, *p_cells]

    def iter_rows(self, label: str, characteristic: Characteristic) -> Iterator[Row]:
        sample = self.sample
        characteristic.of.check_levels(sample.source.__getitem__)
        column = characteristic.of.evaluate(sample.select_columns(*characteristic.of.names))
        if column.kind == "date" or (characteristic.show == "mean" and column.kind == "category"):
            raise InputError(f"{label!r} cannot be shown so. Derive a number from it.")
        is_applicable = (
            evaluate_condition(sample, characteristic.among) == 1
            if characteristic.among
            else np.ones(len(sample), np.bool_)
        )
        is_missing = is_applicable & column.get_missing_mask()
        members = [rows & is_applicable & ~is_missing for rows in self.groups.values()]
        denominators = [sample.take(rows).all for rows in members]
        values = [column.to_floats()[rows] for rows in members]
        sizes = list(map(sample.count_rows, members))
        if characteristic.show == "mean":
            yield self._build_mean_row(label, values, sizes)
        elif column.kind == "number" and characteristic.show not in _DISCRETE_DISPLAY_MODES:
            cells = list(map(compute_median_iqr, values, sizes, strict=True))
            p = self._test_ranks(values, sizes)
            yield self.build_row(f"{label}, median (quartiles)", cells, p)
        elif column.kind == "flag":
            counts = [sample.count_rows(rows & (column.values == 1)) for rows in members]
            yield self._build_binary_row(label, counts, denominators)
        else:
            levels = {
                to_sentence_case(level): [sample.count_rows(level_rows & rows) for rows in members]
                for level, level_rows in compute_level_masks(column).items()
            }
            # Under `among`, an omitted row would say that nobody at that level meets it.
            if not sample.suppresses_small_counts or (
                sample.parent is None and not characteristic.among
            ):
                levels = {level: counts for level, counts in levels.items() if any(counts)}
            yield from self._iter_level_rows(label, characteristic, levels, denominators, values)
        if is_missing.any():
            missing = [
                Count(sample.count_rows(is_missing & rows), sample.take(rows & is_applicable).all)
                for rows in self.groups.values()
            ]
            yield self.build_row(Indented(NOT_RECORDED), missing)

    def _iter_level_rows(
        self,
        label: str,
        characteristic: Characteristic,
        levels: Mapping[str, list[int]],
        denominators: Sequence[int | Total],
        values: Sequence[Floats],
    ) -> Iterator[Row]:
        groups = range(len(denominators))
        counts = [[level[group] for level in levels.values()] for group in groups]
        used_counts = [
            [level[group] for level in levels.values() if any(level)] for group in groups
        ]
        overall = (
            self._test_ranks(values, list(map(get_size, denominators)))
            if characteristic.show == "ordered"
            else self._test_independence(used_counts)
        )
        yield self.build_row(label, [None] * len(denominators), overall)
        proportions = [
            make_proportions(row_counts, denominator)
            for row_counts, denominator in zip(counts, denominators, strict=True)
        ]
        for index, (level, row_counts) in enumerate(levels.items()):
            cells = [group_proportions[index] for group_proportions in proportions]
            tests = (
                self._compare_one_vs_rest(row_counts, denominators)
                if characteristic.show == "each"
                else ()
            )
            yield self.build_row(Indented(level), cells, *tests)

    def _build_binary_row(
        self, label: str, counts: list[int], denominators: Sequence[int | Total]
    ) -> Row:
        cells = [
            make_proportion(n, denominator)
            for n, denominator in zip(counts, denominators, strict=True)
        ]
        return self.build_row(label, cells, *self._compare_one_vs_rest(counts, denominators))

    def _compare_one_vs_rest(
        self, counts: list[int], denominators: Sequence[int | Total]
    ) -> tuple[Cell | None, Cell | None]:
        pairs = list(zip(counts, denominators, strict=True))
        p = self._test_independence([[n, get_size(denominator) - n] for n, denominator in pairs])
        parts = [
            part
            for n, denominator in pairs
            for part in (Count(n, denominator), Count(get_size(denominator)))
        ]
        if not self.ratios:
            return p, None
        ratio = Derived(_compute_risk_ratio, parts)
        return p, ratio if self.with_tests else drop_interval(ratio)

    def _test_independence(self, counts: Sequence[Sequence[float]]) -> Cell | None:
        if not self.with_tests:
            return None
        table = np.array(counts, np.int64)
        test = compute_or_none(inference.fisher, table) or compute_or_none(
            inference.chi_squared, table
        )
        if test is not None:
            self.tests[f"{test.name} test"] = None
        return Number(test.p if test else None, "p", [n for row in counts for n in row])

    def _test_ranks(self, values: Sequence[Floats], sizes: Sequence[float]) -> Cell | None:
        if not self.with_tests:
            return None
        if len(values) == 2:
            test = compute_or_none(inference.rank_sum, values[0], values[1])
            self.tests["Wilcoxon's rank-sum test (medians and ordered levels)"] = None
        else:
            test = compute_or_none(inference.kruskal_wallis, *values)
            self.tests["the Kruskal–Wallis test (medians and ordered levels)"] = None
        return Number(test.p if test else None, "p", sizes)

    def _build_mean_row(self, label: str, values: Sequence[Floats], sizes: Sequence[int]) -> Row:
        p = None
        if (
            self.with_tests
            and min(sizes) > 1
            and all(np.ptp(group_values) for group_values in values)
        ):
            p = Number(float(f_oneway(*values, equal_var=False).pvalue), "p", sizes)
            self.tests["Welch's test (means)"] = None
        suppressed = Number(None, group_sizes=[1])
        cells: list[Phrase | None] = [
            [
                Number(float(group_values.mean()), group_sizes=[size]),
                " (",
                Number(float(group_values.std(ddof=1)), group_sizes=[size]),
                ")",
            ]
            if len(group_values) > 1
            else ByReport([suppressed, " (", suppressed, ")"], None)
            for group_values, size in zip(values, sizes, strict=True)
        ]
        return self.build_row(f"{label}, mean (SD)", cells, p)


def _compute_risk_ratio(
    first: float, first_total: float, second: float, second_total: float
) -> Estimate | float:
    table = np.round([[first, first_total - first], [second, second_total - second]])
    return compute_or_none(inference.risk_ratio, table) or math.nan
