"""Parsing of one patient's values, and the result of scoring them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from pancrisk.core.normalization import is_missing, normalize_name, parse_flag, parse_sex
from pancrisk.core.number_parsing import parse_bounds, parse_numeral
from pancrisk.core.table import Column, Table
from pancrisk.errors import InputError, format_suggestion
from pancrisk.model import Model, Prediction
from pancrisk.model.input_conversion import add_derived_columns, get_unit_conversion
from pancrisk.model.input_limits import INVALID_VALUE
from pancrisk.model.schema import Input
from pancrisk.scoring.input_matching import (
    InputMatch,
    find_likely_units,
    list_input_sources,
    match_inputs,
    parse_input_value,
)
from pancrisk.utils.display import Displayable
lazy from pancrisk.scoring.limit_messages import restate_limits

Value = float | bool | str


@dataclass(frozen=True, slots=True, kw_only=True)
class Score(Displayable):
    """A model's result for one patient.

    An output is None if the model does not define it, or if the patient could not be scored.

    Attributes
    ----------
    model : str
        The model's name.
    risk : float or None
        The predicted probability, from 0 to 1.
    low, high : float or None
        The limits of the 95% confidence interval of `risk`.
    points : float or None
        The total of a points score.
    band, meaning : str or None
        The name of the risk band, and its interpretation.
    reason : str or None
        Why the patient could not be scored.
    bad_input : str or None
        The name of the missing or invalid input, if that is the reason.
    notes : tuple of str
        Warnings to display with the result.
    inputs : mapping
        The value used for each input, in the model's units.
    filled : tuple of str
        The missing inputs that were imputed.
    assumed : tuple of str
        The missing inputs that took the model's default.
    contributions : mapping or None
        For each input, the result minus the result at that input's typical value.
    scale : str or None
        The scale of `contributions`: "log odds", "points" or "bands".
    simulated : bool
        Whether the model was fitted to simulated data.
    """

    model: str
    risk: float | None = None
    low: float | None = None
    high: float | None = None
    points: float | None = None
    band: str | None = None
    meaning: str | None = None
    reason: str | None = None
    bad_input: str | None = None
    notes: tuple[str, ...] = ()
    inputs: Mapping[str, Value] = field(default_factory=dict)
    filled: tuple[str, ...] = ()
    assumed: tuple[str, ...] = ()
    contributions: Mapping[str, float] | None = None
    scale: str | None = None
    simulated: bool = False

    def _get_items(self) -> list[tuple[str, Any]]:
        items = {name: value for name, value in self.as_json().items() if value not in (None, ())}
        return list((items | ({"notes": " ".join(self.notes)} if self.notes else {})).items())

    def as_json(self) -> dict[str, Any]:
        """Return the fields as a dictionary, omitting those that are None except `band`."""
        values = {attribute.name: getattr(self, attribute.name) for attribute in fields(self)}
        return {key: value for key, value in values.items() if value is not None or key == "band"}


class ParsedPatient:
    """One patient's `raw_values`, encoded in `values` as one number per input of `model`.

    A parsing error is not raised, but stored and returned by `build_rejection_fields`.
    """

    def __init__(self, model: Model, raw_values: Mapping[str, object]) -> None:
        self.values = [np.nan] * len(model.inputs)
        self._model = model
        self._units: dict[str, str | None] = {}
        self._notes: list[str] = []
        self._limit_texts: dict[str, str] = {}
        self._error_fields: dict[str, Any] | None = None
        self._current_name = ""
        try:
            self._parse_values(raw_values)
        except InputError as error:
            self._error_fields = {"reason": str(error), "bad_input": self._current_name}

    def _parse_values(self, raw_values: Mapping[str, object]) -> None:
        inputs = self._model.inputs
        matches = match_inputs(self._model, raw_values)
        for index, model_input in enumerate(inputs):
            if match := matches.get(model_input.name):
                self._set_value(index, raw_values[match.name], match.unit)
        matched_names = {match.name for match in matches.values()}
        unmatched = {name: value for name, value in raw_values.items() if name not in matched_names}
        if unmatched or (self._model.definitions.derived and len(matches) < len(inputs)):
            self._derive_inputs(unmatched, matches)

    def _set_value(self, index: int, value: object, unit: str | None = None) -> None:
        model_input = self._model.inputs[index]
        name = self._current_name = model_input.name
        self.values[index], self._units[name], is_limit = parse_input_value(
            model_input, value, unit
        )
        if is_limit:
            self._limit_texts[name] = str(value)
            self._notes.append(f"{name} was given as a limit, and is taken to be that limit.")

    def _derive_inputs(
        self, unmatched: Mapping[str, object], matches: Mapping[str, InputMatch]
    ) -> None:
        """Compute the omitted inputs from the other inputs and the `unmatched` values."""
        model = self._model
        input_names = [model_input.name for model_input in model.inputs]
        omitted = {name: index for index, name in enumerate(input_names) if name not in matches}
        source_names = sorted({x for name in omitted for x in list_input_sources(model, name)})
        columns = {
            model_input.name: Column(model_input.kind, np.array([value]), model_input.levels)
            for model_input, value in zip(model.inputs, self.values, strict=True)
            if model_input.name in matches and value != INVALID_VALUE
        }
        for name, column in columns.items():
            if name in self._limit_texts:
                bounds = np.array([parse_bounds(self._limit_texts[name], float(column.values[0]))])
                columns[name] = replace(column, bounds=bounds)
        sources_by_key = {normalize_name(name): name for name in source_names}
        for name, value in unmatched.items():
            self._current_name = name
            source = name if name in source_names else sources_by_key.get(normalize_name(name))
            if source is None or source in columns:
                hint = format_suggestion(name, [*input_names, *source_names])
                raise InputError(
                    f"{model.name} has no input {name!r}, or has it twice.{hint} "
                    f"Its inputs are: {', '.join(input_names)}."
                )
            columns[source] = _parse_single_value_column("" if value is None else str(value))
        table = add_derived_columns(model.definitions, Table(columns))
        for name, index in omitted.items():
            if name in table:
                column, number = table[name], float(table[name].values[0])
                is_level = column.kind == "category" and not column.get_missing_mask()[0]
                self._set_value(index, column.levels[int(number)] if is_level else number)

    def build_rejection_fields(self, prediction: Prediction, row: int) -> dict[str, Any] | None:
        """Return the `Score` fields that say why `row` was not scored, or None if it was."""
        if self._error_fields or prediction.rejection_index[row] < 0:
            return self._error_fields
        prediction = restate_limits(self._model, prediction, self._units)
        check = prediction.rejection_rules[prediction.rejection_index[row]]
        hint = self._format_unit_hint(check.input) if check.cause == "impossible" else ""
        return {"reason": check.text + hint, "bad_input": check.input}

    def _format_unit_hint(self, name: str | None) -> str:
        index = [model_input.name for model_input in self._model.inputs].index(str(name))
        model_input, number = self._model.inputs[index], self.values[index]
        if (unit := self._units.get(model_input.name)) is not None:
            applied_conversion = get_unit_conversion(model_input, unit)
            number = (number - applied_conversion.offset) / applied_conversion.factor
        units, (unit_index,) = find_likely_units(model_input, np.array([number]))
        if unit_index < 0:
            return ""
        return f" The value looks like {units[unit_index]}: if so, write that unit after it."

    def build_result_fields(
        self, prediction: Prediction, row: int, imputed_values: Sequence[float]
    ) -> dict[str, Any]:
        """Return the `Score` fields for `row`, whose inputs were completed as `imputed_values`."""
        model = self._model
        outputs: dict[str, Any] = {
            key: float(values[row])
            for key in ("risk", "low", "high", "points")
            if (values := getattr(prediction, key)) is not None
        }
        if "points" in outputs and outputs["points"].is_integer():
            outputs["points"] = int(outputs["points"])
        if prediction.band is not None:
            band = model.bands[int(prediction.band[row])]
            outputs |= {"band": band.name, "meaning": band.meaning or None}
        inputs: dict[str, Value] = {}
        imputed_names: list[str] = []
        default_names: list[str] = []
        for index, model_input in enumerate(model.inputs):
            if math.isnan(imputed_values[index]):
                continue
            inputs[model_input.name] = _decode_value(model_input, imputed_values[index])
            if math.isnan(self.values[index]):
                names = imputed_names if model_input.default is None else default_names
                names.append(model_input.name)
        if prediction.cautions:
            prediction = restate_limits(model, prediction, self._units)
        cautions = [text for text, mask in prediction.cautions.items() if mask[row]]
        return outputs | {
            "notes": (*model.standing_notes, *cautions, *self._notes),
            "inputs": inputs,
            "filled": tuple(imputed_names),
            "assumed": tuple(default_names),
        }


def _decode_value(model_input: Input, value: float) -> Value:
    if model_input.kind == "category":
        return model_input.levels[int(value)]
    return bool(value) if model_input.kind == "flag" and value in (0, 1) else value


def _parse_single_value_column(text: str) -> Column:
    """Return a one-row column, with its kind inferred from `text`."""
    numeral, flag = parse_numeral(text, None), parse_flag(text)
    if is_missing(text):
        return Column("number", np.array([np.nan]))
    if numeral and numeral.unit is None:
        bounds = np.array([parse_bounds(text, numeral.value)]) if numeral.limit else None
        return Column("number", np.array([numeral.value]), bounds=bounds)
    if flag is not None and parse_sex(text) is None:
        return Column("flag", np.array([float(flag)]))
    return Column("category", np.zeros(1), (parse_sex(text) or text,))
