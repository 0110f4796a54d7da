"""The outcome of each row, read from a table by the study's `[outcome]` rules."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from pancrisk.core.formula import quote_name
from pancrisk.core.normalization import find_level
from pancrisk.core.table import Column, RowSelector, Table
from pancrisk.core.units import normalize_unit
from pancrisk.errors import InputError
from pancrisk.fitting.outcome_values import check_non_case_values
from pancrisk.fitting.variables import format_level_value, get_level_index, to_category
from pancrisk.spec.base import DAYS_PER_UNIT
from pancrisk.spec.modelling import OutcomeRules, Value
from pancrisk.stats.performance import Observed

_ROW_FIELDS = ("event", "time", "weights", "person", "censoring_ratio", "is_unfollowed")


@dataclass(frozen=True, slots=True)
class Outcome:
    """`event` is 0 for none, 1 for the outcome and 2 for a competing death."""

    event: NDArray[np.int8]
    time: NDArray[np.float64] | None = None
    horizon: int | None = None
    weights: NDArray[np.float64] | None = None
    """Sampling weights, each at least 1, if the rows are not a cohort or a simple random sample."""
    person: NDArray[np.intp] | None = None
    """Each row's person, if any person has more than one row."""
    censoring_ratio: NDArray[np.float64] | None = None
    """Each row's hazard ratio for censoring, if censoring depends on the predictors."""
    is_unfollowed: NDArray[np.bool_] | None = None
    """The rows that cannot be followed to the horizon, and so have no weight at it."""

    @property
    def cases(self) -> NDArray[np.bool_]:
        """Whether each row has the event, by the horizon if there is one."""
        if self.time is None or self.horizon is None:
            return self.event == 1
        return (self.event == 1) & (self.time <= self.horizon)

    @property
    def has_competing_events(self) -> bool:
        return bool((self.event == 2).any())

    def take(self, rows: RowSelector) -> Outcome:
        arrays = {name: getattr(self, name) for name in _ROW_FIELDS}
        return replace(self, **{name: x[rows] for name, x in arrays.items() if x is not None})

    def to_observed(self, weights: NDArray[np.float64] | None = None) -> Observed:
        """Return the outcome as the performance metrics take it. `weights` multiply `self.weights`."""
        if self.weights is not None:
            weights = self.weights if weights is None else weights * self.weights
        if self.is_unfollowed is not None and self.is_unfollowed.any():
            weights = np.where(self.is_unfollowed, 0.0, 1.0 if weights is None else weights)
        return Observed(
            self.event,
            self.time,
            self.horizon,
            weights,
            person=self.person,
            censoring_ratio=self.censoring_ratio,
        )

    def compute_censoring_weights(
        self, weights: NDArray[np.float64] | None = None
    ) -> NDArray[np.float64]:
        """Return each row's inverse probability of remaining uncensored, or 0 if it is unfollowed.

        `weights` are as in `to_observed`, and enter only the estimate of that probability.
        """
        inverse_probability = self.to_observed(weights).inverse_censoring
        if self.is_unfollowed is None:
            return inverse_probability
        return np.where(self.is_unfollowed, 0.0, inverse_probability)


def find_known_outcomes(table: Table, rules: OutcomeRules) -> NDArray[np.bool_]:
    is_observed = ~table[rules.event].get_missing_mask()
    if rules.unknown_values:
        column = to_category(table[rules.event])
        is_observed &= ~np.isin(
            column.values, _find_listed_levels(column.levels, rules.unknown_values)
        )
    return (
        is_observed if rules.time is None else is_observed & ~table[rules.time].get_missing_mask()
    )


def read_outcome(table: Table, rules: OutcomeRules) -> Outcome:
    """Read the outcome from `table`, in which it must not be missing."""
    event = _read_event_codes(table, rules)
    if rules.time is None or rules.horizon is None:
        return Outcome((event == 1).astype(np.int8))
    if rules.death == "censors":
        event[event == 2] = 0
    if table[rules.time].kind in ("category", "date"):
        raise InputError(
            f"{table.source}: {rules.time!r} must hold numbers of days. For dates, add "
            '[derived] days = "end_date - start_date"; otherwise look for text in the column.'
        )
    if (
        days := DAYS_PER_UNIT.get(normalize_unit(table[rules.time].unit or "").removesuffix("s"), 1)
    ) != 1:
        raise InputError(
            f"{table.source}: {rules.time!r} is in {table[rules.time].unit}, and must be in days. "
            f'Add [derived] days = "{quote_name(rules.time)} * {days:g}", and set time = "days".'
        )
    time = table[rules.time].to_floats()
    if (is_invalid := (time < 0) | np.isinf(time)).any():
        raise InputError(
            f"{table.format_location(int(is_invalid.argmax()))}: {rules.time!r} is negative or infinite "
            f"({is_invalid.sum():,} rows in all). Correct it, or leave those rows out with [rows] keep."
        )
    if time.max() < rules.horizon:
        raise InputError(
            f"{table.source}: nobody is followed to the horizon of {rules.horizon:,} days; the last "
            f"usable one is {int(time.max()):,}. Shorten it, or check that {rules.time!r} is in days."
        )
    if rules.stop_at_horizon:
        event[time > rules.horizon] = 0
        time = np.minimum(time, rules.horizon)
    return Outcome(event, time, rules.horizon)


def _read_event_codes(table: Table, rules: OutcomeRules) -> NDArray[np.int8]:
    column = table[rules.event]
    if not rules.event_values:
        if column.kind in ("flag", "number") and np.isin(column.values, (0, 1)).all():
            return column.values.astype(np.int8)
        raise InputError(
            f"{table.source}: {rules.event!r} holds more than 0/1 or yes/no. Say which values are "
            "the outcome with event_values in [outcome], and any that are a competing death with "
            "competing_values."
        )
    column = to_category(column)
    codes = np.zeros(len(column.levels), np.int8)
    codes[_find_level_indices(column, rules.event, rules.competing_values)] = 2
    codes[_find_level_indices(column, rules.event, rules.event_values)] = 1
    cases, non_cases = (
        [column.levels[int(i)] for i in np.flatnonzero(codes == code)] for code in (1, 0)
    )
    check_non_case_values(
        f"{table.source}: {rules.event!r}",
        cases,
        exclude_listed_values(non_cases, rules.non_event_values),
        has_time=rules.time is not None,
    )
    return codes[column.values.astype(np.intp)]


def exclude_listed_values(levels: Sequence[str], values: Sequence[Value]) -> list[str]:
    """Return the `levels` that match none of `values`."""
    listed = _find_listed_levels(levels, values)
    return [level for index, level in enumerate(levels) if index not in listed]


def _find_listed_levels(levels: Sequence[str], values: Sequence[Value]) -> list[int]:
    indices = (find_level(format_level_value(value), levels) for value in values)
    return [index for index in indices if index is not None]


def _find_level_indices(column: Column, name: str, values: Sequence[Value]) -> list[int]:
    """Return the level indices of `values`. An absent string is an error; an absent number is not."""
    indices = (
        get_level_index(column, name, value)
        if isinstance(value, str)
        else find_level(format_level_value(value), column.levels)
        for value in values
    )
    return [index for index in indices if index is not None]
