"""Scoring of one patient or a table. Scoring one patient imports no data frame library."""

import math
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, overload

import numpy as np

from pancrisk.core.table import Column, Table
from pancrisk.errors import InputError
from pancrisk.model import Model, load_model
from pancrisk.model.prediction import compute_imputed_values
from pancrisk.scoring.patient import ParsedPatient, Score
lazy from pancrisk.scoring.batch import score_frame
lazy from pancrisk.spec.loading import load_site
lazy from pancrisk.spec.table_options import TableOptions

ModelSource = str | PathLike[str] | Model


@overload
def score(model: ModelSource, /, **values: object) -> Score: ...
@overload
def score(
    model: ModelSource,
    table: object,
    options: TableOptions | None = None,
    /,
    *,
    site: str | PathLike[str] | None = None,
) -> Any: ...
def score(
    model: ModelSource,
    table: object = None,
    options: TableOptions | None = None,
    /,
    **values: object,
) -> Any:
    """Score one patient, or every row of a table.

    Parameters
    ----------
    model : str, path or Model
        A published model's name, the path of a model file, or a model.
    table : path, data frame or mapping, optional
        A table with one row per patient.
    options : TableOptions, optional
        How to read `table`.
    **values
        One patient's inputs, such as `age=72, glucose="9.4 mmol/L"`. With a `table`, the only
        keyword is `site`: the path of a site file, whose `[table]` keys `options` overrides.

    Returns
    -------
    Score or data frame
        For `values`, a `Score`, whose `reason` is set if the patient is outside the model's
        population. For `table`, its columns followed by the results: a pandas frame if `table` is
        one, and otherwise a Polars frame.

    Raises
    ------
    InputError
        If one of `values` is missing or invalid, or `table` lacks a required column.
    """
    model = load_model(model)
    if table is not None:
        site = values.pop("site", None)  # without a table, it can be the name of an input
        if values:
            raise InputError("pass a table or one patient's values, not both.")
        if not isinstance(site, str | PathLike | None):
            raise InputError(f"site must be the path of a site file, got {type(site).__name__}.")
        return score_frame(model, table, options, None if site is None else load_site(site))
    (result,) = score_patients(model, [values], explain=True)
    if result.bad_input is not None:
        raise InputError(result.reason)
    return result


def score_patients(
    model: Model, patients: Sequence[Mapping[str, object]], *, explain: bool = False
) -> list[Score]:
    """Score several patients, without raising for an invalid value.

    Parameters
    ----------
    model : Model
        The model to apply.
    patients : sequence of mappings
        Each patient's values, by input name.
    explain : bool, default False
        Whether to compute each input's contribution.

    Returns
    -------
    list of Score
        One result per patient, in order. `reason` is set for a patient who cannot be scored.
    """
    parsed_patients = [ParsedPatient(model, values) for values in patients]
    matrix = np.array([patient.values for patient in parsed_patients])
    matrix = matrix.reshape(len(patients), len(model.inputs))
    columns = {
        model_input.name: Column(model_input.kind, matrix[:, index], model_input.levels)
        for index, model_input in enumerate(model.inputs)
    }
    table = Table(columns)
    prediction = model.predict(table)
    imputed_values = compute_imputed_values(model, table) if np.isnan(matrix).any() else matrix.T
    explanation = model.explain(table) if explain else None
    results = []
    for row, patient in enumerate(parsed_patients):
        fields = patient.build_rejection_fields(prediction, row)
        if fields is None:
            fields = patient.build_result_fields(prediction, row, imputed_values[:, row].tolist())
            if explanation is not None:
                fields["scale"] = explanation.scale
                fields["contributions"] = {
                    name: float(values[row])
                    for name, values in explanation.contributions.items()
                    if not math.isnan(values[row])
                }
        results.append(Score(model=model.name, simulated=model.simulated, **fields))
    return results
