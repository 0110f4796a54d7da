"""Predictions and per-input contributions for the rows of a table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
lazy import polars as pl

from pancrisk.core.formula.arithmetic import OPERATORS
from pancrisk.core.table import Table
from pancrisk.model.input_conversion import add_derived_columns, read_input
from pancrisk.model.interpreter import run_program
from pancrisk.model.program import Check
from pancrisk.utils.display import Displayable
from pancrisk.utils.typing import Bools, Floats
lazy from pancrisk.model.model import Model

OUTPUT_COLUMNS = {"risk": "risk", "low": "risk_low", "high": "risk_high", "points": "points"}
"""The name of each numeric output in a table of results."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False)
class Prediction(Displayable):
    """A model's results for the rows of a table.

    An output is None if the model does not define it, and NaN in a row that was not scored.

    Attributes
    ----------
    risk, low, high : ndarray or None
        The predicted probability and the limits of its 95% confidence interval.
    points : ndarray or None
        The total of a points score.
    band : ndarray or None
        An index into the model's `bands`.
    rejection_index : ndarray
        An index into `rejection_rules`, or -1 for a row that was scored.
    rejection_rules : sequence of Check
        The checks that can prevent a row from being scored.
    cautions : mapping
        A row mask for the text of each caution that applies to at least one row.
    filled : mapping
        By input name, a mask of the rows in which it was imputed.
    """

    risk: Floats | None = None
    points: Floats | None = None
    low: Floats | None = None
    high: Floats | None = None
    band: Floats | None = None
    rejection_index: NDArray[np.intp]
    rejection_rules: Sequence[Check]
    cautions: Mapping[str, Bools]
    filled: Mapping[str, Bools]

    @property
    def scored(self) -> Bools:
        """A mask of the rows that have a result."""
        return self.rejection_index < 0

    def to_frame(self) -> pl.DataFrame:
        """Return a Polars frame of the numeric outputs, and the reason why a row has none."""
        outputs = {
            name: pl.Series(values, nan_to_null=True)
            for key, name in OUTPUT_COLUMNS.items()
            if (values := getattr(self, key)) is not None
        }
        reasons = pl.Series([*(rule.text for rule in self.rejection_rules), None], dtype=pl.String)
        return pl.DataFrame(outputs | {"reason": reasons.gather(self.rejection_index)})

    def get_reason(self, row: int) -> str | None:
        """Return why `row` was not scored, or None if it was."""
        return (
            None
            if self.rejection_index[row] < 0
            else self.rejection_rules[self.rejection_index[row]].text
        )


@dataclass(frozen=True, slots=True, repr=False)
class Explanation(Displayable):
    """Each input's contribution: the result minus the result at that input's typical value.

    Contributions are additive only in a logistic model without interactions. For a model that
    outputs only a band, a contribution is 1 if the input determines the band, and otherwise 0.

    Attributes
    ----------
    scale : {"log odds", "points", "bands"}
    contributions : mapping
        By input name, one value per row.
    """

    scale: Literal["log odds", "points", "bands"]
    contributions: Mapping[str, Floats]

    def to_frame(self) -> pl.DataFrame:
        """Return a Polars frame with one column of contributions per input."""
        return pl.DataFrame(dict(self.contributions), nan_to_null=True)


def read_inputs(model: Model, table: Table) -> list[NDArray[Any]]:
    """Return one array per input, deriving an absent column if the model defines its formula."""
    imputable_names = {fill.input for fill in model.fills}
    table = add_derived_columns(model.definitions, table)
    return [
        np.full(len(table), np.nan)
        if model_input.name not in table
        and (
            model_input.optional
            or model_input.default is not None
            or model_input.name in imputable_names
        )
        else read_input(model_input, table)
        for model_input in model.inputs
    ]


def mark_absent_columns(model: Model, table: Table) -> Model:
    """Return `model` with each input that `table` has no column for marked as unavailable."""
    if all(name in table for name in model.indicator_inputs):
        return model
    table = add_derived_columns(model.definitions, table)
    return model.mark_unavailable([name for name in model.indicator_inputs if name not in table])


def predict(model: Model, table: Table, *, interval: bool) -> Prediction:
    model = mark_absent_columns(model, table)
    program, inputs, row_count = model.program, read_inputs(model, table), len(table)
    output_names = {
        key: name for key, name in program.outputs.items() if interval or key not in ("low", "high")
    }
    outputs = {key: np.empty(row_count) for key in output_names}
    rejection_indices = np.full(row_count, -1, np.intp)
    cautions: dict[str, Bools] = {}
    flags = [check.flag for check in (*program.rejection_rules, *program.cautions)]

    def store_block(block: slice, values: Mapping[str, Floats]) -> None:
        for key, name in output_names.items():
            outputs[key][block] = values[name]
        for index, check in reversed(list(enumerate(program.rejection_rules))):
            if _has_any(mask := values[check.flag] == 1):
                rejection_indices[block][mask] = index
                for output in outputs.values():
                    output[block][mask] = np.nan
        for check in program.cautions:
            mask = values[check.flag] == 1
            if _has_any(mask) and _has_any(mask := mask & (rejection_indices[block] < 0)):
                cautions.setdefault(check.text, np.zeros(row_count, np.bool_))[block] |= mask

    run_program(program, inputs, row_count, [*output_names.values(), *flags], store_block)
    cautions = {
        check.text: cautions[check.text] for check in program.cautions if check.text in cautions
    }  # restores the order in which they are declared
    imputable_names = {fill.input for fill in model.fills}
    imputation_masks = {
        model_input.name: np.isnan(column) & (rejection_indices < 0)
        for model_input, column in zip(model.inputs, inputs, strict=True)
        if model_input.name in imputable_names
    }
    return Prediction(
        **outputs,
        rejection_index=rejection_indices,
        rejection_rules=program.rejection_rules,
        cautions=cautions,
        filled=imputation_masks,
    )


def _has_any(mask: Any) -> bool:
    return bool(mask.any() if mask.ndim else mask)


def compute_imputed_values(
    model: Model, table: Table, inputs: Sequence[str] | None = None
) -> Floats:
    """Return one row per input (or per name in `inputs`), with defaults and imputation applied."""
    value_names = model.program.imputed_value_names
    names = [value_names[name] for name in (value_names if inputs is None else inputs)]
    return _compute_values(model, read_inputs(model, table), len(table), names)


def _compute_values(
    model: Model,
    inputs: Sequence[NDArray[Any]],
    row_count: int,
    names: Sequence[str],
    overrides: Mapping[str, Floats] | None = None,
) -> Floats:
    results = np.empty((len(names), row_count))

    def store_block(block: slice, values: Mapping[str, Floats]) -> None:
        for row, name in zip(results, names, strict=True):
            row[block] = values[name]

    run_program(model.program, inputs, row_count if names else 0, names, store_block, overrides)
    return results


def explain(model: Model, table: Table) -> Explanation:
    model = mark_absent_columns(model, table)
    program, row_count = model.program, len(table)
    key = next(key for key in ("risk", "points", "band") if key in program.outputs)

    indicator_values = _compute_values(
        model, read_inputs(model, table), row_count, list(program.indicators.values())
    )
    indicators = dict(zip(program.indicators.values(), indicator_values, strict=True))

    def compute_output(columns: Sequence[NDArray[Any]], changed_input: str = "") -> Floats:
        """Evaluate the imputed `columns`, restoring every indicator except that of `changed_input`."""
        cleared_indicator = program.indicators.get(changed_input)
        overrides = {
            name: values for name, values in indicators.items() if name != cleared_indicator
        }
        results = _compute_values(model, columns, row_count, [program.outputs[key]], overrides)[0]
        return OPERATORS["logit"](results) if key == "risk" else results

    # Impute once, so that changing one input does not change another's imputed value.
    imputed_columns = list(compute_imputed_values(model, table))
    baseline = np.where(
        predict(model, table, interval=False).scored, compute_output(imputed_columns), np.nan
    )
    contributions = {
        model_input.name: baseline
        - compute_output(
            [
                *imputed_columns[:index],
                np.full(row_count, model_input.encode_value(model_input.typical)),
                *imputed_columns[index + 1 :],
            ],
            model_input.name,
        )
        for index, model_input in enumerate(model.inputs)
        if model_input.typical is not None
    }
    if key == "band":
        return Explanation(
            "bands", {name: np.sign(abs(values)) for name, values in contributions.items()}
        )
    return Explanation("log odds" if key == "risk" else "points", contributions)
