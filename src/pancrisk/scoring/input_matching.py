"""Matching of user-supplied names, values and units to a model's inputs."""

import math
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import chain
from numbers import Real

import numpy as np
from numpy.typing import NDArray

from pancrisk.core.formula.binding import format_level
from pancrisk.core.normalization import find_column, is_missing, normalize_name, split_header_unit
from pancrisk.core.number_parsing import is_unit, parse_numeral
from pancrisk.core.units import normalize_unit, split_unit
from pancrisk.errors import InputError
from pancrisk.model import Model
from pancrisk.model.input_conversion import (
    get_unit_conversion,
    get_unit_conversions,
    parse_input_text,
)
from pancrisk.model.input_limits import INVALID_VALUE
from pancrisk.model.schema import Input
from pancrisk.scoring.column_aliases import find_alias_keys
from pancrisk.spec.features import resolve_dependencies
from pancrisk.utils.typing import Floats

_ASCII_BRACKETS = str.maketrans("\uff08\uff09\uff3b\uff3d", "()[]")
_MIN_NAME_SIMILARITY = 0.85
_MIN_SUSPECT_COUNT, _MIN_SUSPECT_PROPORTION = 3, 0.25


@dataclass(frozen=True, slots=True)
class InputMatch:
    """The name under which an input was supplied, and the unit in that name."""

    name: str
    unit: str | None = None
    on: str | None = None
    """For an age, the column of dates at which it is computed. `name` is then the birth date."""

    @property
    def headers(self) -> tuple[str, ...]:
        return (self.name, self.on) if self.on else (self.name,)


def match_inputs(model: Model, names: Iterable[str]) -> dict[str, InputMatch]:
    """Map each input to the one of `names` that matches it. Raise `InputError` if several do."""
    matches = {}
    for name, candidates in find_input_candidates(model, names).items():
        if len(candidates) > 1:
            raise InputError(
                f"both {candidates[0].name!r} and {candidates[1].name!r} could be the input "
                f"{name}. Rename one of them."
            )
        matches[name] = candidates[0]
    return matches


def find_input_candidates(model: Model, names: Iterable[str]) -> dict[str, list[InputMatch]]:
    """Map each input to those of `names` that match it, as `LDL (mg/dL)` does `ldl`.

    An input's exact name takes precedence, then its normalized name, its label and its aliases.
    """
    unique_names = dict.fromkeys(names)
    columns_by_input = {
        model_input.name: [InputMatch(model_input.name)]
        for model_input in model.inputs
        if model_input.name in unique_names
    }
    if len(columns_by_input) == len(unique_names):
        return columns_by_input
    candidates_by_key: dict[str, list[InputMatch]] = {}
    for name in (name for name in unique_names if name not in columns_by_input):
        base_name, unit = _split_name_unit(name)
        candidates_by_key.setdefault(normalize_name(name), []).append(InputMatch(name))
        if unit:
            candidates_by_key.setdefault(normalize_name(base_name), []).append(
                InputMatch(name, unit)
            )
    used_names = set(columns_by_input)
    for use_aliases in (False, True):
        if use_aliases:  # A column that the model's own formulas read is not an alias.
            for model_input in model.inputs:
                if model_input.name not in columns_by_input:
                    used_names.update(list_input_sources(model, model_input.name))
        for model_input in (item for item in model.inputs if item.name not in columns_by_input):
            if use_aliases:
                if is_derivable(model, model_input.name, unique_names):
                    continue
                keys = sorted(find_alias_keys(model_input) & candidates_by_key.keys())
            else:
                own_names = model_input.name, split_header_unit(model_input.name)[0]
                keys = list(map(normalize_name, (*own_names, model_input.title)))
                keys = [key for key in keys if key in candidates_by_key][:1]
            candidates = {
                match.name: match if model_input.kind == "number" else InputMatch(match.name)
                for key in keys
                for match in candidates_by_key[key]
                if match.name not in used_names
            }
            if candidates:
                columns_by_input[model_input.name] = list(candidates.values())
                used_names.update(candidates)
    return columns_by_input


def _split_name_unit(name: str) -> tuple[str, str | None]:
    """Split `Hb (g/dL)` or `Hb g/dL` into a name and a unit."""
    name = name.translate(_ASCII_BRACKETS)
    match = re.fullmatch(r"(.*[^\s,])[\s,]+([^\s()\[\]]+/[^\s()\[\]]+|%|fL|fl|kg|cm)", name)
    return (match[1], match[2]) if match and is_unit(match[2]) else split_unit(name)


def list_input_sources(model: Model, name: str) -> list[str]:
    """Return the table columns from which the input `name` is derived, if it is.

    The list is empty for an input extracted from records, whose sources may be in other units.
    """
    derived = model.definitions.derived
    if name not in derived:
        return []
    features, formulas = resolve_dependencies([name], model.definitions.features, derived)
    names = (source for formula in formulas.values() for source in formula.names)
    return [] if features else [source for source in dict.fromkeys(names) if source not in derived]


def is_derivable(model: Model, name: str, columns: Collection[str]) -> bool:
    """Return whether the model's own formula can compute the input `name` from `columns`."""
    sources = list_input_sources(model, name)
    return bool(sources) and not list_absent_sources(model, name, columns)


def list_absent_sources(model: Model, name: str, columns: Collection[str]) -> list[str]:
    """Return the sources of the input `name` that match none of `columns`."""
    return [
        source
        for source in list_input_sources(model, name)
        if find_column(source, list(columns), "The table") is None
    ]


def list_missing_columns(model: Model, names: Iterable[str], columns: Collection[str]) -> list[str]:
    """Return the columns to request for the absent inputs `names`: for a derived one, its sources.

    Requesting `log_x` would invite the user to rename their column of untransformed values.
    """
    groups = (list_absent_sources(model, name, columns) or [name] for name in names)
    return list(dict.fromkeys(chain.from_iterable(groups)))


def is_required(model: Model, model_input: Input) -> bool:
    is_imputable = any(fill.input == model_input.name for fill in model.fills)
    return not (model_input.optional or model_input.default is not None or is_imputable)


def parse_input_value(
    model_input: Input, value: object, unit: str | None
) -> tuple[float, str | None, bool]:
    """Return `value` in the input's unit, the unit it was supplied in, and whether it was a limit."""
    if isinstance(value, bool | np.bool_):
        value = "yes" if value else "no"
    if value is None or value != value or (isinstance(value, str) and is_missing(value)):
        return math.nan, None, False
    if not isinstance(value, str | Real):
        return INVALID_VALUE, None, False
    number = None if isinstance(value, str) else float(min(max(value, -1e300), 1e300))  # type: ignore[arg-type]
    if model_input.kind != "number":
        return (
            parse_input_text(model_input, str(value) if number is None else format_level(number)),
            None,
            False,
        )
    is_limit = False
    if number is None:
        numeral = parse_numeral(str(value), None)
        if numeral is None and parse_numeral(str(value), ".") is not None:
            raise InputError(
                f"{model_input.name} has a comma that could be a decimal mark or a thousands separator. "
                "Write the number with a decimal point and no comma."
            )
        if numeral is None or (numeral.unit and not could_be_unit(model_input, numeral.unit)):
            return INVALID_VALUE, None, False
        number, unit, is_limit = numeral.value, numeral.unit or unit, numeral.limit
    return (
        (number if unit is None else get_unit_conversion(model_input, unit)(number)),
        unit,
        is_limit,
    )


def could_be_unit(model_input: Input, text: str) -> bool:
    return is_unit(text) or normalize_unit(text) == normalize_unit(model_input.unit or "")


def is_within_limits(model_input: Input, values: Floats) -> NDArray[np.bool_]:
    low = -np.inf if model_input.low is None else model_input.low
    return (values >= low) & (values <= (np.inf if model_input.high is None else model_input.high))


def find_likely_units(
    model_input: Input, numbers: Floats
) -> tuple[Sequence[str], NDArray[np.intp]]:
    """Return the accepted units, and for each of `numbers` the index of its most plausible unit.

    That unit puts the number closest to the typical value. The index is -1 if no unit makes it
    valid.
    """
    units = get_unit_conversions(model_input)
    if not units:
        return [], np.full(len(numbers), -1)
    converted = np.array([convert(numbers) for convert in units.values()])
    typical = model_input.typical if isinstance(model_input.typical, float) else 0.0
    distance = np.where(
        is_within_limits(model_input, converted), np.abs(converted - typical), np.inf
    )
    return list(units), np.where(np.isfinite(distance.min(axis=0)), distance.argmin(axis=0), -1)


def find_column_unit_error(model_input: Input, values: Floats) -> str | None:
    """Return an error message if many of the non-missing `values` are valid only in another unit.

    The column's remaining values, although within the limits, are then probably in that unit too.
    """
    units, unit_indices = find_likely_units(
        model_input, values[~is_within_limits(model_input, values)]
    )
    counts = np.bincount(unit_indices[unit_indices >= 0], minlength=1)
    if counts.sum() < max(_MIN_SUSPECT_COUNT, _MIN_SUSPECT_PROPORTION * len(values)):
        return None
    unit = units[int(counts.argmax())]
    return (
        f"{model_input.name} looks like {unit}: many values are impossible in {model_input.unit}. "
        f"If it is, end the column's name in ({unit}); if not, in ({model_input.unit})."
    )


def find_similar_column(name: str, columns: Iterable[str]) -> str | None:
    """Return the one of `columns` that is most likely a misspelling of `name`, if any is."""
    column_by_key = {normalize_name(column): column for column in columns}
    matches = get_close_matches(normalize_name(name), column_by_key, 1, _MIN_NAME_SIMILARITY)
    return column_by_key[matches[0]] if matches else None


def check_similar_columns(
    model: Model, name: str, unmatched_columns: Iterable[str], source: str
) -> None:
    """Raise `InputError` if one of `unmatched_columns` may be a misspelling of the input `name`.

    The error names the closest of the input and its sources, so as not to confuse them.
    """
    columns = list(unmatched_columns)
    names = [name, *list_absent_sources(model, name, columns)]
    column = next(filter(None, (find_similar_column(x, columns) for x in names)), None)
    if column is None:
        return
    expected = find_similar_column(column, names) or name
    remedy = f"add an empty column {expected!r}"
    if name in model.indicator_inputs:
        remedy = f"remove it. An empty column {expected!r} would mean not tested"
    raise InputError(
        f"{source} has {column!r} but no column {expected!r}. "
        f"Rename it if they are the same; if not, {remedy}."
    )
