"""Impute the required inputs that are missing at an external site."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from pancrisk.core.table import Column, Table
from pancrisk.errors import InputError
from pancrisk.model import Model, Prediction
from pancrisk.model.input_limits import INVALID_VALUE
from pancrisk.model.prediction import read_inputs
from pancrisk.scoring.input_matching import is_within_limits
from pancrisk.stats.missing import impute_columns
from pancrisk.utils.typing import Bools

IMPUTATION_COUNT = 10


def compute_missing_input_mask(prediction: Prediction) -> Bools:
    """Return a mask of the rows that were rejected because a required input is missing."""
    return np.isin(
        prediction.rejection_index,
        [index for index, rule in enumerate(prediction.rejection_rules) if rule.cause == "missing"],
    )


def predict_with_imputation(
    model: Model, table: Table, initial_prediction: Prediction, seed: int
) -> Prediction:
    """Average the predictions over imputations of the required inputs."""
    draws = impute_required_inputs(model, table, initial_prediction, seed)
    predictions = [model.predict(draw, interval=False) for draw in draws]
    return _average_predictions(initial_prediction, predictions)


def impute_required_inputs(
    model: Model, table: Table, initial_prediction: Prediction, seed: int
) -> Iterator[Table]:
    """Yield the inputs with each imputation, made without the outcome, of the required ones."""
    input_values = [np.asarray(values, np.float64) for values in read_inputs(model, table)]
    required_inputs = {
        rule.input for rule in initial_prediction.rejection_rules if rule.cause == "missing"
    }
    donor_values = {}
    for index, (model_input, values) in enumerate(zip(model.inputs, input_values, strict=True)):
        is_valid = is_within_limits(model_input, values) & (values != INVALID_VALUE)
        if is_valid.any():
            donor_values[index] = np.where(is_valid, values, np.nan)
        elif model_input.name in required_inputs:
            raise InputError(
                f"{table.source}: nobody has a usable value of {model_input.name!r}, which the model "
                "needs. Check its codes and its unit."
            )
    inputs = [model.inputs[index] for index in donor_values]
    imputed = impute_columns(
        list(donor_values.values()),
        IMPUTATION_COUNT,
        seed=seed,
        categorical=[
            index for index, model_input in enumerate(inputs) if model_input.kind == "category"
        ],
        names=[model_input.name for model_input in inputs],
    )
    for draw in range(IMPUTATION_COUNT):
        columns = {
            model_input.name: Column(model_input.kind, values, model_input.levels)
            for model_input, values in zip(model.inputs, input_values, strict=True)
        }
        for column_index, (index, model_input) in enumerate(zip(donor_values, inputs, strict=True)):
            if model_input.name in required_inputs:
                values = np.where(
                    np.isnan(input_values[index]),
                    imputed.column(draw, column_index),
                    input_values[index],
                )
                columns[model_input.name] = Column(model_input.kind, values, model_input.levels)
        yield Table(columns)


def _average_predictions(initial_prediction: Prediction, draws: Sequence[Prediction]) -> Prediction:
    """Replace the rows that had a missing input with their average over `draws`.

    A row stays rejected if it is rejected in every draw.
    """
    has_missing_input = compute_missing_input_mask(initial_prediction)
    is_scored = has_missing_input & np.any([draw.scored for draw in draws], axis=0)
    outputs = {}
    for name in ("risk", "points", "band"):
        if (values := getattr(initial_prediction, name)) is not None:
            draw_values = np.array([getattr(draw, name)[is_scored] for draw in draws])
            outputs[name] = values = values.copy()
            if is_scored.any():
                values[is_scored] = (
                    np.floor(np.nanmedian(draw_values, 0))
                    if name == "band"
                    else np.nanmean(draw_values, 0)
                )
    rejection_index = np.where(
        is_scored,
        -1,
        np.where(has_missing_input, draws[0].rejection_index, initial_prediction.rejection_index),
    )
    return replace(initial_prediction, rejection_index=rejection_index, **outputs)
