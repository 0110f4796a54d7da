"""Screening yield: the people flagged, and the cases found and missed, under each rule."""

import math
from collections.abc import Mapping, Sequence

from pancrisk.document.blocks import Block, Heading, ReportTable, Row, Section
from pancrisk.document.cells import (
    Cell,
    Count,
    Derived,
    GuardCount,
    HasInterval,
    Interval,
    Total,
    drop_interval,
    get_size,
    make_count_cell,
    make_proportion,
    make_proportions,
    make_scaled_cell,
    transform_cell,
)
from pancrisk.document.charts import Phrase
from pancrisk.model import Model
from pancrisk.pipeline.sample import AnalysisSample, Risks
from pancrisk.report.denominators import ROW_DENOMINATORS, format_denominator
from pancrisk.report.sections.screening_rules import (
    build_threshold_rules,
    build_top_fraction_rules,
    compute_flag_rate,
)
from pancrisk.report.sparse_tables import (
    has_small_result_group,
    is_sparse_in_small_study,
    withhold_cell,
)
from pancrisk.stats.estimate import Estimate
from pancrisk.stats.inference import proportion
from pancrisk.stats.performance import screening_yield
from pancrisk.utils.typing import Bools, Floats

Rules = Mapping[str, tuple[AnalysisSample, Bools] | None]
"""For each row label, a sample and its mask of flagged rows. None makes the label a heading."""


def make_flagged_cell(sample: AnalysisSample, flagged: Bools) -> Cell:
    """Return the flagged count and proportion, or only the proportion if `sample` is weighted."""
    count = sample.count_rows(flagged)
    if sample.outcome.weights is None:
        return make_proportion(count, sample.all)
    denominator = None if isinstance(sample.all, Total) else Count(sample.all)
    return make_scaled_cell(
        compute_flag_rate(sample, flagged), Count(count, sample.all), denominator
    )


def make_yield_cells(sample: AnalysisSample, flagged: Bools) -> dict[str, Cell]:
    """Return every screening yield statistic, keyed by its column heading."""
    result = screening_yield(flagged, sample.observed, threshold=1)
    flagged_size, found_size = sample.count_rows(flagged), sample.count_rows(flagged & sample.cases)
    missed_size = sample.events - found_size
    flagged_count, found_count = (
        Count(flagged_size, sample.all),
        Count(found_size, sample.all_cases),
    )
    missed_count, unflagged_size = (
        Count(missed_size, sample.all_cases),
        sample.row_count - flagged_size,
    )
    true_negatives = unflagged_size - missed_size

    def make_proportion_cell(value: Estimate, count: int, total: int | Total) -> Cell:
        if not sample.observed.is_binomial and get_size(total):
            denominator = None if isinstance(total, Total) else Count(total)
            return make_scaled_cell(value, Count(count, total), denominator)
        return make_proportion(count, total, "interval")

    npv = make_proportion(true_negatives, unflagged_size, "interval")
    ppv = make_scaled_cell(result.ppv, found_count, per=flagged_count)
    unflagged = Count(unflagged_size, sample.all)
    miss_rate = Derived(
        lambda count, total: proportion(round(min(count, total)), round(total)),
        [missed_count, unflagged],
    )
    if not sample.observed.is_binomial:
        rate = Interval(1 - result.npv.estimate, 1 - result.npv.high, 1 - result.npv.low)
        miss_rate = make_scaled_cell(rate, missed_count, per=unflagged)

    def compute_lift(
        found_count: float, flagged_count: float, case_count: float, person_count: float
    ) -> float:
        overall_risk = (
            sample.observed.risk.estimate * case_count / sample.events * len(sample) / person_count
        )
        flagged_risk = ppv.compute(found_count, flagged_count)
        return (
            flagged_risk if isinstance(flagged_risk, float | int) else flagged_risk.estimate
        ) / overall_risk

    cells: dict[str, Cell] = {
        "Flagged": make_flagged_cell(sample, flagged),
        "Found": found_count,
        "Missed": missed_count,
        "Sensitivity": make_proportion_cell(result.sensitivity, found_size, sample.all_cases),
        "Specificity": _make_specificity_cell(
            sample, result.specificity, flagged_count, found_count
        ),
        "PPV": sample.make_risk_cell(found_size, flagged_size, result.ppv),
        "NPV": transform_cell(miss_rate, lambda rate: 1 - rate, "percent")
        if unflagged_size
        else npv,
        "Times the overall risk": Derived(
            compute_lift, [*ppv.counts, sample.case_count, sample.count]
        ),
        "Flagged for each one found": drop_interval(transform_cell(ppv, _compute_reciprocal)),
    }
    if (cost := sample.report.test_cost) is not None:
        cost_cell = transform_cell(
            ppv, lambda p: cost * _compute_reciprocal(p), "whole", sample.report.currency
        )
        cells["Cost for each one found"] = drop_interval(cost_cell)
    withheld_cells: dict[str, Cell] = {
        heading: withhold_cell(cell) for heading, cell in cells.items()
    }
    if has_small_result_group(flagged_size, unflagged_size):
        return withheld_cells | {"Flagged": cells["Flagged"]}
    non_case_parts = (flagged_size - found_size, true_negatives)
    if is_sparse_in_small_study(non_case_parts, sample.events, sample.row_count - sample.events):
        return withheld_cells
    return cells


def _make_specificity_cell(
    sample: AnalysisSample, value: Estimate, flagged_count: Count, found_count: Count
) -> Cell:
    """Compute specificity from the bounds of `flagged_count` and `found_count` alone.

    The size of a top fraction is known exactly, so a rounded count of false positives would narrow
    the range of a suppressed `found_count`.
    """
    non_cases = Count(get_size(sample.all_non_cases))
    true_negatives = GuardCount(
        non_cases.n - (flagged_count.n - found_count.n), sample.all_non_cases
    )
    if not non_cases.n:
        return make_proportion(0, 0, "interval")
    rescaled = make_scaled_cell(value, true_negatives, per=non_cases)

    def compute(
        flagged_bound: float, found_bound: float, non_case_count: float, _: float
    ) -> float | HasInterval:
        true_negative_bound = min(
            max(non_case_count - flagged_bound + found_bound, 1), non_case_count
        )
        if sample.observed.is_binomial:
            return proportion(
                round(true_negative_bound) if true_negatives.n else 0, round(non_case_count)
            )
        return rescaled.compute(true_negative_bound, non_case_count)

    # `true_negatives` is listed so that the interval is suppressed where the false positives are few.
    return Derived(
        compute,
        [flagged_count, found_count, make_count_cell(sample.all_non_cases), true_negatives],
        "percent",
    )


def build_yield_table(
    name: str, title: str, rules: Rules, columns: Sequence[str], note: str = ""
) -> ReportTable:
    """Tabulate `rules`. `columns` are keys of `make_yield_cells`; inapplicable ones are omitted."""
    cells = {label: rule and make_yield_cells(*rule) for label, rule in rules.items()}
    shown_columns = [
        key for key in columns if all(key in row_cells for row_cells in cells.values() if row_cells)
    ]
    rows: list[Row] = [
        Heading(label)
        if row_cells is None
        else [label.strip(), *(row_cells[key] for key in shown_columns)]
        for label, row_cells in cells.items()
    ]
    groups = {id(rule[0]): rule[0] for rule in rules.values() if rule}.values()
    denominator: Phrase | None = format_denominator(*groups) if len(groups) == 1 else None
    if len(groups) > 1:
        for row, rule in zip(rows, rules.values(), strict=True):
            if rule and isinstance(row, list):
                row[1:1] = [rule[0].count, rule[0].case_count]
        shown_columns, denominator = ["People", "Cases", *shown_columns], ROW_DENOMINATORS
    return ReportTable(name, title, ["Rule", *shown_columns], rows, note, denominator=denominator)


COUNT_COLUMNS = (
    "Flagged",
    "Found",
    "Missed",
    "Flagged for each one found",
    "Cost for each one found",
)
ACCURACY_COLUMNS = ("Sensitivity", "Specificity", "PPV", "NPV", "Times the overall risk")
BRIEF_COLUMNS = ("Flagged", "Found", "Sensitivity", "Specificity", "PPV")


def describe_yield_counts(sample: AnalysisSample) -> str:
    report = sample.report
    note = f"Flagged people would be offered the {report.test}. Found means flagged and then "
    note += (
        f"having {sample.outcome_name}{sample.horizon_suffix}; "
        f"the {report.test} itself may miss some."
    )
    if sample.unit == "rows":
        note += " Counts are of rows, so a person who is flagged on several dates counts each time."
    if report.test_cost is not None:
        note += f" Each {report.test} costs {report.currency}{report.test_cost:,g}."
    if sample.outcome.weights is not None:
        note += " Found and missed count the sample's cases; other figures are the population's."
    elif sample.observed.censored:
        note += " Found and missed count only the cases seen; other figures allow for censoring."
    return note


def build_screening_section(
    sample: AnalysisSample, risks: Risks, extra_blocks: Sequence[Block] = ()
) -> Section:
    rules = {**build_threshold_rules(sample, risks), **build_top_fraction_rules(sample, risks)}
    accuracy_note = (
        "Brackets hold 95% intervals. PPV and NPV are the positive and negative predictive values. "
        "People who tie at the edge of a share are all flagged."
    )
    blocks = [
        build_yield_table(
            "yield",
            f"Screening yield: {risks.title}",
            rules,
            COUNT_COLUMNS,
            describe_yield_counts(sample),
        ),
        build_yield_table(
            "accuracy",
            f"Accuracy of each rule: {risks.title}",
            rules,
            ACCURACY_COLUMNS,
            accuracy_note,
        ),
    ]
    method = "Sensitivity, specificity and predictive values have exact binomial intervals."
    if not sample.observed.is_binomial:
        estimator = "Aalen–Johansen" if sample.observed.censored else "observed"
        method = (
            f"Sensitivity, specificity and predictive values came from the {estimator} risks of "
            "those flagged and not flagged, with exact intervals at the effective sample size."
        )
    return Section("yield", "Screening yield", [*blocks, *extra_blocks], [method])


def build_band_table(name: str, sample: AnalysisSample, model: Model, band: Floats) -> ReportTable:
    """Tabulate the people, cases and observed risk in each band of `model`."""
    masks = [band == index for index in range(len(model.bands))]
    sizes = make_proportions([sample.count_rows(rows) for rows in masks], sample.all)
    cases = make_proportions(
        [sample.count_rows(mask & sample.cases) for mask in masks], sample.all_cases
    )
    mask: list[Row] = [
        [model_band.name, *cells, sample.make_observed_risk_cell(mask)]
        for model_band, mask, *cells in zip(model.bands, masks, sizes, cases, strict=True)
    ]
    columns = ["Band", "People", f"With {sample.outcome_name}", "Observed risk"]
    note = f"The percentages beside counts are of all {sample.unit}, and of all cases."
    if sample.outcome.weights is not None:
        note += " They describe the sample; the observed risk is weighted to the population."
    return ReportTable(
        name,
        f"{sample.unit.capitalize()} in each band: {model.name}",
        columns,
        mask,
        note,
        denominator=format_denominator(sample),
    )


def _compute_reciprocal(value: float) -> float:
    return 1 / value if value else math.inf
