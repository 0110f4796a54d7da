"""Parses or computes the input columns of a table that is being scored."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pancrisk.core.normalization import find_column
from pancrisk.core.table import Column, Note, Table
from pancrisk.core.units import Conversion
from pancrisk.errors import InputError
from pancrisk.model import Model
from pancrisk.model.input_conversion import get_unit_conversion
from pancrisk.model.input_limits import INVALID_VALUE, describe_valid_numbers
from pancrisk.model.schema import Input
from pancrisk.scoring.column_matching import (
    ColumnMatches,
    add_matched_inputs,
    check_matched_unit,
)
from pancrisk.scoring.input_matching import (
    InputMatch,
    could_be_unit,
    find_column_unit_error,
    find_likely_units,
    is_within_limits,
)
from pancrisk.scoring.limit_messages import convert_limits
from pancrisk.scoring.site_columns import compute_site_columns, list_source_columns
from pancrisk.spec.site import Site
from pancrisk.tables.cells import Cells
from pancrisk.tables.column_reader import ColumnReader
from pancrisk.tables.reading import check_unique_headers

RowIndices = NDArray[np.intp]


@dataclass(slots=True)
class ParsedColumn:
    name: str
    column: Column
    notes: list[Note]
    errors: list[tuple[str, RowIndices]] = field(default_factory=list)
    """Error messages that are more specific than the model's, with their row indices."""
    source_unit: str | None = None
    """The unit from which `column` was converted, if the header or every cell states it."""


def compute_inputs(
    model: Model, cells: Cells, site: Site, matched: ColumnMatches
) -> list[ParsedColumn]:
    """Compute an age from dates, and the columns of `site.derived` that the model needs."""
    inputs = {model_input.name: model_input for model_input in model.inputs}
    needed_names = list_source_columns(list(inputs), model.definitions.derived)
    names = [name for name in needed_names if name in site.derived]
    names += [name for name, match in matched.matches.items() if match.on and name not in names]
    if not names:
        return []
    source_names = list_source_columns(names, site.derived)
    formulas = {name: formula for name, formula in site.derived.items() if name in source_names}
    referenced_names = {name for formula in formulas.values() for name in formula.names}
    columns, notes, errors = {}, [], []
    for source_name in source_names:
        match = matched.matches.get(source_name)
        if match is None and source_name not in referenced_names:
            continue
        for name in match.headers if match else [source_name]:
            header = find_column(name, cells.frame.columns, cells.source)
            if header is None or name in columns:
                continue
            check_unique_headers(cells, [header])
            reader = ColumnReader(cells, header, site.table, allow_unreadable=True)
            is_date = header in matched.date_headers
            columns[name] = reader.read("date" if is_date else site.table.types.get(name))
            notes += reader.notes
            if reader.unreadable is not None:
                errors.append((f"{header} cannot be read.", np.flatnonzero(reader.unreadable)))
    if not columns:  # A constant formula needs the row count.
        columns[""] = Column("number", np.zeros(cells.frame.height))
    table = add_matched_inputs(model, Table(columns, cells.source), matched.matches)
    table, formula_notes = compute_site_columns(model, table, formulas)
    for name in (name for name in names if name in inputs and name in formulas):
        column = table[name]
        if inputs[name].kind == column.kind == "number" and not column.unit:
            rows = np.flatnonzero(~column.get_missing_mask())
            if message := find_column_unit_error(inputs[name], column.to_floats()[rows]):
                errors.append((message, rows))
    first_column = ParsedColumn(names[0], table[names[0]], [*notes, *formula_notes], errors)
    return [first_column, *(ParsedColumn(name, table[name], []) for name in names[1:])]


def parse_column(
    model_input: Input, reader: ColumnReader, matches: Mapping[str, InputMatch]
) -> ParsedColumn:
    if model_input.kind != "number":
        return ParsedColumn(model_input.name, reader.read_raw_category(), reader.notes)
    numerals = reader.read_numerals()
    values = numerals["value"].to_numpy()
    match = matches[model_input.name]
    # The unit in an input's own name, as in `Hb (g/dL)`, is the one that the model was fitted in.
    is_own_name = reader.name == model_input.name and match.unit is None
    column_unit = reader.cells.units.get(reader.name) if is_own_name else reader.get_unit()
    check_matched_unit(model_input, match, column_unit, reader.cells.source)
    source_unit = header_unit = match.unit or column_unit
    errors: list[tuple[str, RowIndices]] = []
    if header_unit is not None:
        conversion = get_unit_conversion(model_input, header_unit)
        values = conversion(values)
        if conversion != Conversion():
            is_impossible = ~is_within_limits(model_input, values) & ~np.isnan(values)
            rows = np.flatnonzero(is_impossible & numerals["unit"].is_null().to_numpy())
            cause = describe_valid_numbers(convert_limits(model_input, header_unit))
            errors.append((f"{cause} Correct it, or write its own unit in the cell.", rows))
    elif (
        invalid_rows := np.flatnonzero(~is_within_limits(model_input, values) & ~np.isnan(values))
    ).size:
        unitless_mask = numerals["unit"].is_null().to_numpy() & ~np.isnan(values)
        errors += _iter_unit_errors(
            model_input, values, invalid_rows[unitless_mask[invalid_rows]], unitless_mask
        )
    if numerals["unit"].count() or numerals["unread"].any():
        values = np.where(numerals["unread"].to_numpy(), INVALID_VALUE, values)
        for (unit,), group in numerals.with_row_index().drop_nulls("unit").group_by("unit"):
            rows = group["index"].to_numpy().astype(np.intp)
            try:
                values[rows] = get_unit_conversion(model_input, str(unit))(
                    group["value"].to_numpy()
                )
            except InputError as error:
                values[rows] = INVALID_VALUE
                if could_be_unit(model_input, str(unit)):
                    errors.append((str(error), rows))
                continue
            cause = describe_valid_numbers(convert_limits(model_input, str(unit)))
            errors.append((cause, rows[~is_within_limits(model_input, values[rows])]))
            if len(rows) == numerals["value"].count():
                source_unit = str(unit)
    bounds = reader.read_bounds(numerals)
    if bounds is not None:  # In the input's unit, as `values` are.
        raw_values = numerals["value"].to_numpy()[:, None]
        ratios = np.divide(
            values[:, None], raw_values, np.ones_like(raw_values), where=raw_values != 0
        )
        bounds = bounds * ratios
    column = Column("number", values, bounds=bounds)
    return ParsedColumn(model_input.name, column, reader.notes, errors, source_unit)


def _iter_unit_errors(
    model_input: Input,
    values: NDArray[Any],
    invalid_rows: RowIndices,
    unitless_mask: NDArray[np.bool_],
) -> Iterable[tuple[str, RowIndices]]:
    """Yield a message and row indices for unitless `values` that are valid only in another unit."""
    if message := find_column_unit_error(model_input, values[unitless_mask]):
        yield message, np.flatnonzero(unitless_mask)
        return
    units, unit_indices = find_likely_units(model_input, values[invalid_rows])
    for index, unit in enumerate(units):
        if len(rows := invalid_rows[unit_indices == index]):
            cause = (
                f"{model_input.name} is impossible in {model_input.unit}, and looks like {unit}."
            )
            yield f"{cause} If it is, end the column's name in ({unit}).", rows
