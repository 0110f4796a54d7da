"""Matches a table's columns to a model's inputs, for both scoring and validation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pancrisk.core.formatting import format_list
from pancrisk.core.normalization import find_column, normalize_name
from pancrisk.core.table import Column, Note, Table
from pancrisk.core.units import normalize_unit
from pancrisk.errors import InputError, format_suggestion
from pancrisk.model import Model
from pancrisk.model.input_conversion import get_unit_conversion
from pancrisk.model.input_limits import INVALID_VALUE
from pancrisk.model.schema import Input
from pancrisk.scoring.column_aliases import (
    find_alias_keys,
    get_alias_keys,
    is_birth_date_name,
    is_reference_date_name,
)
from pancrisk.scoring.input_matching import InputMatch, find_input_candidates, is_derivable
from pancrisk.spec.site import ColumnChoice, Site


@dataclass(frozen=True, slots=True)
class ColumnMatches:
    matches: Mapping[str, InputMatch]
    """By input name."""
    conflicts: Mapping[str, Sequence[str]]
    """By input name, the columns between which the user must choose."""

    @property
    def headers(self) -> list[str]:
        return [header for match in self.matches.values() for header in match.headers]

    @property
    def date_headers(self) -> list[str]:
        return [header for match in self.matches.values() if match.on for header in match.headers]

    def check_conflicts(self, source: str) -> None:
        """Raise `InputError` that names the candidates of every ambiguous input."""
        if not self.conflicts:
            return
        lines = [
            f"{source}: {'both ' if len(headers) == 2 else ''}"
            f"{format_list([repr(header) for header in headers])} could be the input {name}"
            f"{', or its date' if any(map(_is_date_name, headers)) else ''}."
            for name, headers in self.conflicts.items()
        ]
        fix = "Rename all but one, or choose under [columns] in a file given as --site."
        raise InputError("\n".join([*lines, fix]))

    def build_notes(self) -> list[Note]:
        """Return a note for each input that is read from a column of another name."""
        return [
            Note(f"completed years from {match.name!r} to {match.on!r}", 0, name)
            if match.on
            else Note(f"read from {match.name!r}", 0, name)
            for name, match in self.matches.items()
            if match.on or not find_column(name, [match.name], "")
        ]


def match_columns(model: Model, headers: Sequence[str], site: Site, source: str) -> ColumnMatches:
    """Match `headers` to the inputs: as `site.columns` says, or else by name, label or alias.

    An input that `site.derived` computes is not matched. `source` names the table in errors.
    """
    inputs = {model_input.name: model_input for model_input in model.inputs}
    matches = {}
    for name, choice in site.columns.items():
        if name not in inputs:
            raise InputError(
                f"[columns] contains {name!r}, which is not an input of {model.name}."
                f"{format_suggestion(name, inputs)}"
            )
        if choice.column:
            matches[name] = _resolve_choice(inputs[name], choice, headers, source)
    chosen_headers = {match.name for match in matches.values()}
    unused_headers = [header for header in headers if header not in chosen_headers]
    candidates_by_name = find_input_candidates(model, unused_headers)
    conflicts = {}
    for name, model_input in inputs.items():
        if name in site.columns or name in site.derived:
            continue
        candidates = candidates_by_name.get(name, [])
        if not candidates and not is_derivable(model, name, headers):
            candidates = _find_age_candidates(model_input, headers)
        if len(candidates) == 1:
            matches[name] = candidates[0]
        elif candidates:
            births = list(dict.fromkeys(match.name for match in candidates))
            dates = list(dict.fromkeys(match.on for match in candidates if match.on))
            conflicts[name] = [name for names in (births, dates) if names[1:] for name in names]
    return ColumnMatches(matches, conflicts)


def is_age_input(model_input: Input) -> bool:
    """Return whether `model_input` is the age in years at the time of the prediction."""
    return (
        model_input.kind == "number"
        and find_alias_keys(model_input) == get_alias_keys()["age"]
        and normalize_name(model_input.unit or "years") in ("years", "year", "y", "a")
    )


def add_matched_inputs(model: Model, table: Table, matches: Mapping[str, InputMatch]) -> Table:
    """Return `table` with each input whose matched columns it contains, under the input's name."""
    columns = {}
    for model_input in model.inputs:
        match = matches.get(model_input.name)
        if match is None or not all(header in table for header in match.headers):
            continue
        column = table[match.name]
        if match.on:
            column = compute_age(column, table[match.on])
        elif match.unit:
            check_matched_unit(model_input, match, column.unit, table.source)
            column = replace(column, unit=match.unit)
        columns[model_input.name] = column
    return table.with_columns(columns)


def check_matched_unit(
    model_input: Input, match: InputMatch, column_unit: str | None, source: str
) -> None:
    """Raise `InputError` if `match.unit` is invalid, or contradicts the column's own unit."""
    try:
        units = {normalize_unit(unit): unit for unit in (column_unit, match.unit) if unit}
        if len({get_unit_conversion(model_input, unit) for unit in units.values()}) > 1:
            raise InputError(f"it is in {column_unit}, but its unit is set to {match.unit}.")
    except InputError as error:
        raise InputError(f"{source}, column {match.name!r}: {error}") from None


def compute_age(birth_dates: Column, reference_dates: Column) -> Column:
    """Return the completed years between two date columns. A later birth date is invalid."""
    is_missing = birth_dates.get_missing_mask() | reference_dates.get_missing_mask()
    birth, reference = (
        _encode_dates(np.where(is_missing, 0, column.values))
        for column in (birth_dates, reference_dates)
    )
    years = np.where(reference < birth, INVALID_VALUE, (reference - birth) // 10_000)
    return Column("number", np.where(is_missing, np.nan, years))


def _encode_dates(days: np.ndarray) -> np.ndarray:
    """Return days since 1970 as integers with the digits of a year, a month and a day."""
    dates = days.astype(np.int64).astype("datetime64[D]")
    months = dates.astype("datetime64[M]")
    years, month_indices = np.divmod(months.astype(np.int64), 12)
    return np.asarray(years * 10_000 + month_indices * 100 + (dates - months).astype(np.int64))


def _is_date_name(header: str) -> bool:
    return is_birth_date_name(header) or is_reference_date_name(header)


def _find_age_candidates(model_input: Input, headers: Sequence[str]) -> list[InputMatch]:
    if not is_age_input(model_input):
        return []
    return [
        InputMatch(birth, on=reference)
        for birth in filter(is_birth_date_name, headers)
        for reference in filter(is_reference_date_name, headers)
    ]


def _resolve_choice(
    model_input: Input, choice: ColumnChoice, headers: Sequence[str], source: str
) -> InputMatch:
    def resolve_header(name: str) -> str:
        if (header := find_column(name, headers, source)) is None:
            raise InputError(
                f"{source} has no column {name!r}, which [columns] names for {model_input.name}."
                f"{format_suggestion(name, headers)}"
            )
        return header

    if choice.on and not is_age_input(model_input):
        raise InputError(f"columns.{model_input.name}: on applies only to an age in years.")
    if choice.unit and model_input.kind != "number":
        raise InputError(f"columns.{model_input.name}: unit applies only to a number.")
    return InputMatch(
        resolve_header(choice.column), choice.unit, choice.on and resolve_header(choice.on)
    )
