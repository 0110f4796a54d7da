"""Partition a sample into labelled subgroups."""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np

from pancrisk.core.formatting import choose_round_step
from pancrisk.core.formula import Formula, quote_name
from pancrisk.core.table import Column
from pancrisk.errors import InputError
from pancrisk.fitting.variables import to_category
from pancrisk.pipeline.sample import AnalysisSample
from pancrisk.spec.cohort import INDEX_DATE_COLUMN
from pancrisk.spec.report import DEFAULT_SUBGROUP_COLUMNS, Grouping
from pancrisk.utils.typing import Bools

NOT_RECORDED = "Not recorded"
MAX_GROUP_COUNT = 20
_MAX_DISCRETE_VALUES = 6


def get_groupings(sample: AnalysisSample) -> Mapping[str, Grouping]:
    """Return `[report] subgroups` by title, defaulting to `DEFAULT_SUBGROUP_COLUMNS`."""
    if sample.report.subgroups is not None:
        return sample.report.subgroups
    return {
        sample.report.labels.get(name, name.capitalize()): Grouping(by=Formula(quote_name(name)))
        for name in DEFAULT_SUBGROUP_COLUMNS
        if name in sample.source
    }


def find_date_column(sample: AnalysisSample, fallback: str | None = None) -> str | None:
    """Return `[report] date`, or else the index date or `fallback` if it is a date column."""
    if (name := sample.report.date) and sample.source[name].kind != "date":
        raise InputError(f"date in [report] must name a column of dates, but {name!r} is not one.")
    names = [
        candidate
        for candidate in (name, INDEX_DATE_COLUMN, fallback)
        if candidate and candidate in sample.source
    ]
    return next((candidate for candidate in names if sample.source[candidate].kind == "date"), None)


def compute_group_masks(sample: AnalysisSample, grouping: Grouping) -> dict[str, Bools]:
    """Return a row mask for each non-empty group. The masks partition `sample`.

    A continuous column without `grouping.cuts` is cut at its rounded tertiles.
    """
    column = grouping.by.evaluate(sample.select_columns(*grouping.by.names))
    if column.kind == "date" or (column.kind == "category" and grouping.cuts):
        raise InputError(
            f"{grouping.by} cannot be cut into groups. Give a category, a condition or a number."
        )
    observed_values = column.to_floats()[~column.get_missing_mask()]
    if grouping.cuts:
        groups = _compute_interval_masks(column, list(grouping.cuts))
    elif column.kind == "number" and len(np.unique(observed_values)) > _MAX_DISCRETE_VALUES:
        tertiles = np.quantile(observed_values, [1 / 3, 2 / 3])
        step = choose_round_step(float(np.ptp(tertiles) or np.ptp(observed_values)), 2)
        groups = _compute_interval_masks(
            column, sorted({float(f"{round(tertile / step) * step:.12g}") for tertile in tertiles})
        )
    else:
        groups = compute_level_masks(column)
    groups[NOT_RECORDED] = groups.get(NOT_RECORDED, False) | column.get_missing_mask()
    return {label: mask for label, mask in groups.items() if mask.any()}


def compute_level_masks(column: Column) -> dict[str, Bools]:
    """Return a row mask for each level, merging the rarest beyond `MAX_GROUP_COUNT` levels."""
    if column.kind == "flag":
        return {"No": column.values == 0, "Yes": column.values == 1}
    column = column if column.kind == "category" else to_category(column)
    codes = column.values[~column.get_missing_mask()].astype(np.intp)
    sizes = np.bincount(codes, minlength=len(column.levels))
    kept_codes = np.sort(np.argsort(-sizes, kind="stable")[:MAX_GROUP_COUNT])
    if len(sizes) > MAX_GROUP_COUNT:  # The labels may be free text, so rare ones are merged.
        kept_codes = kept_codes[sizes[kept_codes] >= MAX_GROUP_COUNT]
    groups = {column.levels[code]: column.values == code for code in kept_codes}
    if len(kept_codes) < len(sizes):
        groups["All other values"] = (
            ~np.isin(column.values, kept_codes) & ~column.get_missing_mask()
        )
    return groups


def _compute_interval_masks(column: Column, cuts: list[float]) -> dict[str, Bools]:
    inner_labels = [f"{low:g} to under {high:g}" for low, high in pairwise(cuts)]
    labels = [f"Under {cuts[0]:g}", *inner_labels, f"{cuts[-1]:g} or more"]
    # Clip a censored value such as `<15` to its bounds, so that it falls below a cut at 15.
    values = (
        column.to_floats() if column.bounds is None else np.clip(column.values, *column.bounds.T)
    )
    interval_indices = np.where(
        column.get_missing_mask(), -1, np.searchsorted(cuts, values, side="right")
    )
    return {label: interval_indices == index for index, label in enumerate(labels)}
