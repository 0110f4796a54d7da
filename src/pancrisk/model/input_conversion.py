"""Conversion of a table's columns to a model's numeric inputs."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pancrisk.core.formula.binding import format_level
from pancrisk.core.normalization import find_level, parse_flag
from pancrisk.core.table import Column, Table
from pancrisk.core.units import Conversion, get_quantities, normalize_unit
from pancrisk.errors import InputError
from pancrisk.model.input_limits import INVALID_VALUE
from pancrisk.model.schema import Definitions, Input


def add_derived_columns(definitions: Definitions, table: Table) -> Table:
    """Return `table` with each derived column that it lacks and whose sources it contains."""
    for name, formula in definitions.derived.items():
        if name in table or not all(source in table for source in formula.names):
            continue
        for source in formula.names:
            actual_unit, expected_unit = table[source].unit, definitions.units.get(source)
            if (
                actual_unit
                and expected_unit
                and normalize_unit(actual_unit) != normalize_unit(expected_unit)
            ):
                raise InputError(
                    f"{table.source}: {source!r} is in {actual_unit}, but the model derives {name!r} "
                    f"from it in {expected_unit}. Convert it, or supply {name!r} itself."
                )
        table = table.with_columns({name: formula.evaluate(table)})
    return table


def read_input(model_input: Input, table: Table) -> NDArray[Any]:
    """Return the values of `model_input` in its unit. Levels are matched by text, not by index."""
    column = table[model_input.name]
    if column.kind == "date":
        raise InputError(
            f"{table.source}: {model_input.name!r} contains dates, which the model cannot use."
        )
    if column.kind == "category" or model_input.kind == "category":
        values = _encode_by_text(model_input, column)
    else:
        values = column.values
    if (
        model_input.unit is None
        or column.unit is None
        or normalize_unit(model_input.unit) == normalize_unit(column.unit)
    ):
        return values
    return get_unit_conversion(model_input, column.unit)(values.astype(np.float64))


def get_unit_conversion(model_input: Input, unit: str) -> Conversion:
    """Return the conversion from `unit` to the unit of `model_input`, or raise `InputError`."""
    if model_input.unit is not None and normalize_unit(model_input.unit) == normalize_unit(unit):
        return Conversion()
    quantity = get_quantities().get(model_input.quantity or "")
    unit_conversion = (
        quantity.get_conversion(unit, model_input.unit, change=model_input.change)
        if quantity
        else None
    )
    if not unit_conversion:
        valid_units = ", ".join(quantity.choices) if quantity else model_input.unit or "no unit"
        raise InputError(f"{model_input.name} cannot be given in {unit!r}. Use {valid_units}.")
    return unit_conversion


def get_unit_conversions(model_input: Input) -> dict[str, Conversion]:
    """Return the conversion from each accepted unit, starting with the input's declared unit."""
    if model_input.unit is None:
        return {}
    quantity = get_quantities().get(model_input.quantity or "")
    choices = {model_input.unit: Conversion()}
    for unit in quantity.choices if quantity else ():
        unit_conversion = (
            quantity.get_conversion(unit, model_input.unit, change=model_input.change)
            if quantity
            else None
        )
        if unit_conversion and unit_conversion != Conversion():
            choices[unit] = unit_conversion
    return choices


def parse_input_text(model_input: Input, text: str) -> float:
    """Parse `text` as a value of `model_input`, returning `UNREADABLE` if it is invalid."""
    if model_input.kind == "category":
        candidates = (*model_input.levels, *model_input.aliases)
        index = find_level(text, candidates)
        if index is None:
            return INVALID_VALUE
        return model_input.encode_value(
            candidates[index]
            if index < len(model_input.levels)
            else model_input.aliases[candidates[index]]
        )
    if model_input.kind == "flag":
        flag = parse_flag(text)
        return INVALID_VALUE if flag is None else float(flag)
    try:
        return float(text) if math.isfinite(float(text)) else INVALID_VALUE
    except ValueError:
        return INVALID_VALUE


def _encode_by_text(model_input: Input, column: Column) -> NDArray[Any]:
    if column.kind == "category":
        if tuple(column.levels) == model_input.levels:
            return column.values
        texts = list(column.levels)
        codes = np.where(column.get_missing_mask(), len(texts), column.values).astype(np.intp)
    else:
        distinct, codes = np.unique(column.to_floats(), return_inverse=True)  # NaN comes last
        texts = [format_level(value) for value in distinct[~np.isnan(distinct)]]
    return np.array([*(parse_input_text(model_input, text) for text in texts), np.nan])[codes]
