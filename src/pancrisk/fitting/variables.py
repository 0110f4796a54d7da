"""Selects the candidate predictors of a table and summarises each."""

import math
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Literal

import numpy as np

from pancrisk.core.formula.binding import format_level
from pancrisk.core.normalization import find_level
from pancrisk.core.table import Column, Table
from pancrisk.errors import InputError, format_suggestion
from pancrisk.spec.modelling import Predictors, Value

MAX_LEVELS = 100
MIN_ROWS_PER_LEVEL = 8
_MAX_LISTED_LEVELS = 12
_MAX_MEDIAN_ROWS = 20_000
_MIN_IDENTIFIER_ROWS = 20
_MIN_SERIAL_NUMBER = 1_000_000
_NEVER_EXPOSED = re.compile(r"never[ _-]", re.IGNORECASE)
_IDENTIFIER_NAME = re.compile(
    r"(^|[^a-z])(id|[ep]id|patid|mrn|identifier"
    r"|(nhs|chi|hospital|patient|subject|record|study|case|row)[ _.]?(no\.?|number))$"
    r"|(patient|person|subj|subject|sample|study|record)id$|(?-i:[a-z]I[Dd])$",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class Variable:
    """A candidate. `low` and `high` are rounded outwards, so neither is a patient's value."""

    name: str
    kind: Literal["number", "flag", "category"]
    levels: tuple[str, ...] = ()
    reference: int = 0
    low: float = 0.0
    high: float = 1.0
    unit: str | None = None
    label: str | None = None
    missing_proportion: float = 0.0
    typical: float = 0.0
    """The rounded median, or the mode of a flag or category."""


def format_level_value(value: Value) -> str:
    """Format a study file's `value` as a level: 2.0 becomes "2"."""
    return format_level(value) if isinstance(value, float) else str(value).strip()


def get_level_index(column: Column, name: str, value: Value) -> int:
    """Return the index of the level of `column` that `value` or one of its aliases matches."""
    text = format_level_value(value)
    index = find_level(text, column.levels)
    if index is None:
        hint = format_suggestion(text, column.levels)
        if not hint and len(column.levels) <= _MAX_LISTED_LEVELS:
            hint = f" Its values are: {', '.join(column.levels)}."
        raise InputError(f"The column {name!r} never has the value {text!r}.{hint}")
    return index


def to_category(column: Column) -> Column:
    """Return `column` as a category with only the levels that occur."""
    is_observed = ~column.get_missing_mask()
    present, codes = np.unique(column.values[is_observed], return_inverse=True)
    if column.kind == "category":
        levels = [column.levels[int(code)] for code in present]
    else:
        levels = [format_level_value(float(value)) for value in present]
    values = np.full(len(is_observed), np.nan)
    values[is_observed] = codes
    return replace(column, kind="category", values=values, levels=tuple(levels))


def choose_candidates(
    table: Table,
    rules: Predictors,
    exclusion_reasons: Mapping[str, str],
    explicit_only: Collection[str],
) -> list[str]:
    """Expand the patterns in `rules`. A wildcard skips an invalid predictor; an exact name raises.

    `exclusion_reasons` maps a prohibited column to the reason. Wildcards also skip `explicit_only`.
    """
    excluded = {name for pattern in rules.exclude for name in match_columns(table, pattern)}
    candidates: dict[str, None] = {}
    for pattern in (*rules.candidates, *rules.forced):
        for name in match_columns(table, pattern):
            if name in excluded or (name in explicit_only and name != pattern):
                continue
            reason = exclusion_reasons.get(name) or _get_exclusion_reason(name, table[name])
            if reason is None:
                candidates[name] = None
            elif name == pattern:
                raise InputError(
                    f"{table.source}: {name!r} cannot be a predictor, because {reason}. "
                    "Remove it from [predictors]."
                )
    if not candidates:
        raise InputError(f"{table.source}: [predictors] leaves no column that can be a predictor.")
    return list(candidates)


def match_columns(table: Table, pattern: str) -> list[str]:
    if "*" not in pattern or pattern in table:
        table[pattern]
        return [pattern]
    names = [name for name in table.columns if fnmatchcase(name, pattern)]
    if not names:
        raise InputError(f"{table.source} has no column that matches {pattern!r} in [predictors].")
    return names


def _get_exclusion_reason(name: str, column: Column) -> str | None:
    if column.kind == "date":
        return "it holds dates; derive a number from it, such as an age"
    if column.kind == "flag":
        return None
    has_identifier_name = bool(_IDENTIFIER_NAME.search(name))
    if column.kind == "number" and not (
        has_identifier_name or _is_row_number(column) or _is_serial(column)
    ):
        return None
    observed_values = column.values[~column.get_missing_mask()]
    distinct_count = len(np.unique(observed_values))
    if len(observed_values) >= _MIN_IDENTIFIER_ROWS and distinct_count > len(observed_values) / 2:
        return "it looks like an identifier: most rows have a value of their own"
    if distinct_count >= MAX_LEVELS and column.kind == "number":
        return "it is named like an identifier, and has as many values"
    if distinct_count > MAX_LEVELS:
        return f"it has more than {MAX_LEVELS} categories, as identifiers and free text do"
    return None


def _is_row_number(column: Column) -> bool:
    values = column.values
    if len(values) < 100 or float(values.max()) - float(values.min()) != len(values) - 1:
        return False
    return bool((np.diff(np.sort(values)) == 1).all())


def _is_serial(column: Column) -> bool:
    """Return whether `column` has distinct, unrounded, unitless long integers of equal length."""
    values = column.values
    if column.unit or not np.fmin.reduce(values, initial=values[0]) >= _MIN_SERIAL_NUMBER:
        return False
    values = values[~column.get_missing_mask()].astype(np.float64)
    if floor_power_of_ten(values.min()) * 10 <= values.max() or (values % 1).any():
        return False
    return bool((values % 10).any()) and len(np.unique(values)) == len(values)


def build_variable(name: str, column: Column, reference: Value | None) -> Variable:
    assert column.kind != "date"
    observed_values = column.values[~column.get_missing_mask()]
    missing = 1 - len(observed_values) / len(column.values)
    variable = Variable(
        name, column.kind, unit=column.unit, label=column.label, missing_proportion=missing
    )
    if len(observed_values) and column.kind != "number":
        variable = replace(
            variable, typical=float(np.bincount(observed_values.astype(np.intp)).argmax())
        )
    if column.kind == "category":
        sizes = np.bincount(observed_values.astype(np.intp), minlength=1)
        eligible = np.flatnonzero(sizes >= MIN_ROWS_PER_LEVEL).tolist() or [0]
        unexposed_levels = [
            i for i in eligible if len(observed_values) and _NEVER_EXPOSED.match(column.levels[i])
        ]
        reference_index = (unexposed_levels or eligible)[0]
        reference_index = (
            reference_index if reference is None else get_level_index(column, name, reference)
        )
        levels = tuple(column.levels)
        return replace(variable, levels=levels, reference=reference_index, high=len(levels) - 1.0)
    if reference is not None:
        raise InputError(
            f"[predictors] reference names {name!r}, which holds numbers. "
            "Add it to categorical if they are codes."
        )
    if column.kind == "flag" or missing == 1:
        return variable
    low, high = float(observed_values.min()), float(observed_values.max())
    if math.isinf(high - low):
        raise InputError(f"The column {name!r} holds an infinite value. Correct it or blank it.")
    low, high = round_outwards(low, high)
    lower, median, upper = np.quantile(
        observed_values[:_MAX_MEDIAN_ROWS].astype(float), [0.25, 0.5, 0.75]
    )
    step = floor_power_of_ten(upper - lower or high - low or 1.0) / 2
    typical = min(max(float(f"{round(median / step) * step:.14g}"), low), high)
    return replace(variable, low=low, high=high, typical=typical)


def round_outwards(low: float, high: float) -> tuple[float, float]:
    """Return round numbers that enclose `low` and `high`. A positive `low` stays positive."""
    step = floor_power_of_ten(high - low or abs(high) or 1.0) / 2
    lower = math.floor(low / step) * step
    if lower <= 0 < low:
        lower = math.floor(low / floor_power_of_ten(low)) * floor_power_of_ten(low)
    upper = math.ceil(high / step) * step
    return min(float(f"{lower:.14g}"), low), max(float(f"{upper:.14g}"), high)


def floor_power_of_ten(size: float) -> float:
    """Return the greatest power of ten that does not exceed `size`."""
    return 10.0 ** math.floor(math.log10(size))


def get_missing_limit(name: str, rules: Predictors, forced: Collection[str]) -> float:
    """Return the proportion of missing values at which the candidate `name` is excluded."""
    if name in forced or rules.max_missing is None:
        return 1.0
    if not isinstance(rules.max_missing, dict):
        return rules.max_missing
    limits = (limit for key, limit in rules.max_missing.items() if fnmatchcase(name, key))
    return next(limits, 1.0)
