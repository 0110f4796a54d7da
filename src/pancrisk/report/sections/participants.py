"""The participants section: flow diagram, follow-up and baseline characteristics."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from pancrisk.core.dates import DAYS_PER_YEAR
from pancrisk.core.table import Column
from pancrisk.document.blocks import Block, Indented, Paragraph, ReportTable, Row, Section
from pancrisk.document.cells import (
    Cell,
    Count,
    Number,
    make_count_cell,
    make_proportion,
    make_proportions,
)
from pancrisk.document.charts import Phrase
from pancrisk.document.row_counts import get_person_count
from pancrisk.pipeline.data_loading import LoadedData
from pancrisk.pipeline.sample import AnalysisSample, compute_median_iqr, compute_or_none
from pancrisk.pipeline.subgroups import NOT_RECORDED, compute_level_masks
from pancrisk.report.denominators import COLUMN_DENOMINATORS, format_person_count
from pancrisk.report.repeated_rows import OMITTED_TESTS_NOTE, estimate_rate, get_clusters
from pancrisk.report.sections.flow import Exclusions, build_flow_figures
from pancrisk.stats import inference, survival
from pancrisk.stats.estimate import TestResult
from pancrisk.stats.inference.design_effects import compute_ratio_design_effect

MEDIAN = "median (quartiles)"
_MIN_EXPECTED_FOR_CHI_SQUARED = 5


def build_participants_section(
    sample: AnalysisSample,
    data: LoadedData,
    removed_rows: Exclusions,
    names: Sequence[str],
    *,
    extra_blocks: Sequence[Block] = (),
) -> Section:
    cases, non_cases = sample.split_by_outcome()
    groups = {"All": sample, f"With {sample.outcome_name}": cases, "Without": non_cases}
    note = ""
    if sample.horizon_suffix:
        note = "Those without include anyone who died or left before the horizon. "
    table = build_characteristics_table("participants", "Participants", groups, names, note=note)
    blocks: list[Block] = [
        Paragraph(_describe_follow_up(sample)),
        *build_flow_figures(sample, data, removed_rows, _count_outcomes(sample)),
        table,
    ]
    return Section("participants", "Participants", [*blocks, *extra_blocks])


def build_characteristics_table(
    name: str,
    title: str,
    groups: Mapping[str, AnalysisSample],
    names: Sequence[str],
    *,
    with_tests: bool = False,
    note: str = "",
) -> ReportTable:
    """Tabulate the columns `names` by group. If `with_tests`, `groups` must be disjoint."""
    first_group = next(iter(groups.values()))
    omits_tests = with_tests and _has_repeated_people(groups.values())
    with_tests = with_tests and not omits_tests
    rows: list[Row] = [
        ["People", *(group.count for group in groups.values()), *([None] if with_tests else [])]
    ]
    for column in names:
        summaries = [summarize_column(group, column) for group in groups.values()]
        p_cells = (
            [
                _make_p_value_cell(
                    [group.select_columns(column)[column] for group in groups.values()]
                )
            ]
            if with_tests
            else []
        )
        rows += iter_summary_rows(first_group.get_label(column, unit=True), summaries, p_cells)
    note += f"Percentages are of all {first_group.unit} in the column."
    if with_tests:
        note += " P-values are from rank tests, χ² or, for sparse tables, Fisher's exact test."
    elif omits_tests:
        note += f" {OMITTED_TESTS_NOTE}"
    return ReportTable(
        name,
        title,
        ["Characteristic", *groups, *(["p"] if with_tests else [])],
        rows,
        note,
        denominator=COLUMN_DENOMINATORS,
    )


def _has_repeated_people(groups: Iterable[AnalysisSample]) -> bool:
    """Return whether anyone has several rows, in one of the disjoint `groups` or between them."""
    row_count = sum(group.row_count for group in groups)
    return get_person_count(row_count) < row_count


def summarize_column(sample: AnalysisSample, name: str) -> dict[str, Cell]:
    """Return the median or the level counts of column `name`, and its missing count."""
    full_column = sample.source[name]
    column = sample.select_columns(name)[name]
    missing_count = sample.count_rows(column.get_missing_mask())
    missing_counts = {NOT_RECORDED: missing_count} if full_column.get_missing_mask().any() else {}
    if column.kind in ("number", "date"):
        observed_values = column.to_floats()[~column.get_missing_mask()]
        median_cell = compute_median_iqr(
            np.floor(1970 + observed_values / DAYS_PER_YEAR)
            if column.kind == "date"
            else observed_values,
            sample.row_count - missing_count,
        )
        return {MEDIAN: median_cell} | {
            key: make_proportion(count, sample.all) for key, count in missing_counts.items()
        }
    counts = {
        level: sample.count_rows(sample.restrict_values(mask))
        for level, mask in compute_level_masks(full_column).items()
    } | missing_counts
    cells = dict(zip(counts, make_proportions(list(counts.values()), sample.all), strict=True))
    return {key: cell for key, cell in cells.items() if key != "No" or column.kind != "flag"}


def iter_summary_rows(
    label: str, summaries: Sequence[Mapping[str, Phrase]], trailing_cells: Sequence[Cell] = ()
) -> Iterator[Row]:
    """Yield the rows of one characteristic, with a column for each of `summaries`."""
    keys = list(dict.fromkeys(key for summary in summaries for key in summary))
    keys.sort(key=lambda key: key == NOT_RECORDED)
    if keys[:1] in ([MEDIAN], ["Yes"]):
        key = keys.pop(0)
        row_label = f"{label}, {MEDIAN}" if key == MEDIAN else label
        yield [row_label, *(summary.get(key) for summary in summaries), *trailing_cells]
    else:
        yield [label, *[None] * len(summaries), *trailing_cells]
    for key in keys:
        yield [
            Indented(key),
            *(summary.get(key) for summary in summaries),
            *[None] * len(trailing_cells),
        ]


def _make_p_value_cell(columns: Sequence[Column]) -> Number:
    observed_values = [column.to_floats()[~column.get_missing_mask()] for column in columns]
    sizes = [len(values) for values in observed_values]
    test: TestResult | None
    if columns[0].kind in ("number", "date"):
        if len(observed_values) == 2:
            test = compute_or_none(inference.rank_sum, observed_values[0], observed_values[1])
        else:
            test = compute_or_none(inference.kruskal_wallis, *observed_values)
    else:
        level_count = max(len(columns[0].levels), 2)
        counts = np.array(
            [
                np.bincount(values.astype(np.intp), minlength=level_count)
                for values in observed_values
            ]
        )
        sizes, level_totals = counts.ravel().tolist(), counts.sum(axis=0)[counts.any(axis=0)]
        min_expected = (
            counts.sum(axis=1).min() * level_totals.min(initial=counts.sum()) / max(counts.sum(), 1)
        )
        test = (
            compute_or_none(inference.fisher, counts)
            if min_expected < _MIN_EXPECTED_FOR_CHI_SQUARED
            else None
        )
        test = test or compute_or_none(inference.chi_squared, counts)
    return Number(test.p if test else None, "p", sizes)


def _count_outcomes(sample: AnalysisSample) -> list[tuple[str, Cell]]:
    cases: tuple[str, Cell] = (
        f"with {sample.outcome_name}{sample.horizon_suffix}",
        sample.case_count,
    )
    time, event = sample.outcome.time, sample.outcome.event
    if time is None or sample.outcome.horizon is None:
        return [cases, ("without", make_count_cell(sample.all_non_cases))]
    death_count = sample.count_rows((event == 2) & (time <= sample.outcome.horizon))
    censored_count = sample.count_rows(sample.observed.complete == 0)
    counts = {
        "followed to the end without it": sample.row_count
        - sample.events
        - death_count
        - censored_count,
        "died without it": death_count,
        "followed for less time": censored_count,
    }
    split = tuple(counts.values())
    return [
        cases,
        *(
            (key, Count(count, sample.all_non_cases, split))
            for key, count in counts.items()
            if count
        ),
    ]


def _describe_follow_up(sample: AnalysisSample) -> Phrase:
    phrase: list[str | Cell] = [
        "Of ",
        sample.count,
        f" {sample.unit}",
        *format_person_count(sample, sample.row_count),
        ", ",
        sample.case_count,
    ]
    phrase += [
        f" had {sample.outcome_name}{sample.horizon_suffix}: a risk of ",
        sample.make_observed_risk_cell(),
    ]
    if sample.outcome.weights is not None:
        phrase.append(" when weighted to the population")
    time, horizon = sample.outcome.time, sample.outcome.horizon
    if time is None or horizon is None:
        return [*phrase, "."]
    if sample.outcome.weights is not None:  # crude rates and medians would describe only the sample
        return [*phrase, "."]
    years = np.minimum(time, horizon) / DAYS_PER_YEAR
    design_effect = compute_ratio_design_effect(sample.cases, years, get_clusters(sample))
    if sample.observed.censored:
        phrase.append(", allowing for censoring")
    phrase += [
        ". That is ",
        Number(estimate_rate(sample.events, float(years.sum()) / 1000, design_effect)),
    ]
    qualifier = " in the cases observed" if sample.observed.censored else ""
    phrase += [f" for each 1,000 person-years. The median time to it{qualifier} was "]
    phrase += [Number(float(np.median(time[sample.cases])), "whole", [sample.events]), " days."]
    if np.isfinite(median_days := survival.median_follow_up(time, sample.outcome.event)):
        phrase += [
            " Median follow-up (reverse Kaplan–Meier) was ",
            Number(median_days / DAYS_PER_YEAR),
            " years.",
        ]
    return phrase
