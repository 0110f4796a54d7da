"""The outcomes for fitting and for validation, where some rows cannot be followed to the horizon."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from pancrisk.core.formatting import format_list
from pancrisk.core.table import RowSelector
from pancrisk.errors import InputError
from pancrisk.fitting.censoring import (
    MAX_UNFOLLOWED_PROPORTION,
    analyze_censoring,
    compute_unfollowed_mask,
)
from pancrisk.fitting.dataset import MIN_EVENT_COUNT, Dataset
from pancrisk.fitting.outcome import Outcome


def build_validation_outcome(dataset: Dataset, test_rows: RowSelector = slice(None)) -> Outcome:
    """Return the outcome of all rows, with those marked that would bias performance measures.

    The cases of an unfollowed range would be compared with non-cases from outside it. Raise
    `InputError` if too few other cases are among `test_rows`.
    """
    is_unfollowed = compute_unfollowed_mask(dataset.unfollowed_ranges, dataset.table)
    if is_unfollowed.mean() <= MAX_UNFOLLOWED_PROPORTION:
        return dataset.outcome
    cases = dataset.outcome.cases[test_rows]
    if (cases & ~is_unfollowed[test_rows]).sum() < min(MIN_EVENT_COUNT, cases.sum() / 2):
        raise InputError(
            f"{dataset.table.source}: most cases in the test rows have values of "
            f"{format_list(dataset.unfollowed_names)} at which almost nobody is followed to the "
            f"horizon of {dataset.outcome.horizon:,} days, and too few others remain to measure "
            "performance. Test on earlier rows, or use a shorter horizon or longer follow-up."
        )
    return build_training_outcome(dataset)


def build_training_outcome(dataset: Dataset, rows: NDArray[np.intp] | None = None) -> Outcome:
    """Return the outcome of `rows` (default: all), with a censoring model of those rows only.

    A fit at the horizon would take an unfollowed range for one of high risk, so its rows are
    marked. The other rows' censoring model can then use every column.
    """
    if rows is None and not dataset.unfollowed_ranges:
        return dataset.outcome
    rows = np.arange(len(dataset)) if rows is None else rows
    outcome, names = dataset.outcome.take(rows), [*dataset.variables]
    if not dataset.unfollowed_ranges:
        if outcome.censoring_ratio is None:
            return outcome
        ratio, _ = analyze_censoring(dataset.table, names, outcome, rows)
        return replace(outcome, censoring_ratio=ratio)
    is_unfollowed = compute_unfollowed_mask(dataset.unfollowed_ranges, dataset.table)[rows]
    is_kept, ratio = ~is_unfollowed, None
    kept_ratio, _ = analyze_censoring(dataset.table, names, outcome.take(is_kept), rows[is_kept])
    if kept_ratio is not None:
        ratio = np.ones(len(rows))
        ratio[is_kept] = kept_ratio
    return replace(outcome, censoring_ratio=ratio, is_unfollowed=is_unfollowed)
