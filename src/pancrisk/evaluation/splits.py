"""Builds the train and test splits of a study's validation scheme."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date

import numpy as np
from numpy.typing import NDArray

from pancrisk.core.dates import to_day_number
from pancrisk.errors import InputError
from pancrisk.fitting.dataset import Dataset
from pancrisk.fitting.variables import MAX_LEVELS, to_category
from pancrisk.spec.modelling import Validation
from pancrisk.stats import splitters
from pancrisk.stats.splitters import Split

NO_GROUP = "(not recorded)"
_DEFAULT_RESAMPLE_COUNT = 200
_FOLDS_AND_REPEATS = {5_000: (10, 5), 100_000: (5, 3)}
"""Defaults by maximum row count. A single split varies less in a larger table."""
_PERSON_FOLDS = 5
_MAX_DROPPED_FRACTION = 0.02
"""The fraction of the earlier rows that one split by date may drop, as their people are tested."""


def get_fold_and_repeat_counts(rules: Validation, row_count: int) -> tuple[int, int]:
    """Return the folds and repeats of `rules`, or the defaults for `row_count` rows."""
    defaults = (counts for limit, counts in _FOLDS_AND_REPEATS.items() if row_count <= limit)
    folds, repeats = next(defaults, (5, 1))
    return rules.folds or folds, rules.repeats or repeats


def make_splits(dataset: Dataset, rules: Validation, seed: int) -> Sequence[Split]:
    person = dataset.person
    if rules.scheme == "cross-validation":
        folds, repeats = get_fold_and_repeat_counts(rules, len(dataset))
        outcome = dataset.outcome
        strata = np.where(outcome.cases, 1, np.where(outcome.event > 0, 2, 0))
        return splitters.split_stratified_folds(
            strata, folds=folds, repeats=repeats, person=person, seed=seed
        )
    if rules.scheme == "bootstrap":
        count = rules.resamples or _DEFAULT_RESAMPLE_COUNT
        return splitters.draw_bootstrap_splits(
            len(dataset), resamples=count, person=person, seed=seed, size=rules.size
        )
    assert rules.column is not None
    column = dataset.table[rules.column]
    if rules.scheme == "by-group":
        column = to_category(column)
        if len(column.levels) > MAX_LEVELS:
            raise InputError(
                f"[validation] column {rules.column!r} has more than {MAX_LEVELS} groups. "
                "Name a coarser one, such as the region."
            )
        codes = np.nan_to_num(column.values, nan=len(column.levels)).astype(np.intp)
        return splitters.split_by_group(np.array([*column.levels, NO_GROUP])[codes], person=person)
    cut = rules.test_from
    if column.kind == "category" or isinstance(cut, date) != (column.kind == "date"):
        raise InputError(
            f"[validation] test_from and the column {rules.column!r} must both be dates, or both "
            "numbers. Write a date with no quotes, as in test_from = 2016-01-01."
        )
    if undated := int(column.get_missing_mask().sum()):
        raise InputError(
            f"[validation] column {rules.column!r} is missing in {undated:,} rows. Fill it in, or "
            "leave those rows out with [rows] keep."
        )
    number = to_day_number(cut) if isinstance(cut, date) else cut
    shown = cut if isinstance(cut, date) else f"{cut:g}"
    (split,) = splitters.split_by_date(column.to_floats(), cut=number)
    if len(np.unique(dataset.outcome.cases[split.test])) < 2:
        raise InputError(
            f"The rows with {rules.column} from {shown} need people both with and without the "
            "outcome, to test the model on. Move test_from in [validation]."
        )
    time, horizon = dataset.outcome.time, dataset.outcome.horizon
    if time is not None and horizon is not None and time[split.test].max() < horizon:
        raise InputError(
            f"None of the rows with {rules.column} from {shown} is followed to the horizon of "
            f"{horizon:,} days. Move test_from in [validation] earlier, or shorten the horizon."
        )
    if person is None:
        return [split]
    if np.isin(person[split.train], person[split.test]).mean() <= _MAX_DROPPED_FRACTION:
        return splitters.split_by_date(column.to_floats(), cut=number, person=person)
    # Those with no later row are mostly cases and the dead, so training on them alone is biased.
    person_folds = splitters.split_stratified_folds(
        dataset.outcome.cases, folds=rules.folds or _PERSON_FOLDS, person=person, seed=seed
    )
    return [
        replace(
            fold,
            train=np.intersect1d(fold.train, split.train),
            test=np.intersect1d(fold.test, split.test),
        )
        for fold in person_folds
    ]


def get_development_rows(splits: Sequence[Split]) -> NDArray[np.intp]:
    """Return the rows of the earlier period, from the `splits` of the scheme `by-date`."""
    return np.unique(np.concatenate([split.train for split in splits]))
