"""Ranking of a scored cohort, with the inputs that contribute most to each person's result."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date

import numpy as np
import polars as pl
from numpy.typing import NDArray

from pancrisk.core.dates import to_day_number
from pancrisk.core.formatting import format_measurement
from pancrisk.core.table import Column, Table
from pancrisk.model import Model, Prediction
from pancrisk.model.schema import Input
from pancrisk.scoring.eligibility import ScoredCohort
from pancrisk.scoring.rescoring import get_person_ids
from pancrisk.scoring.selection import SelectionPolicy, get_ranking_scores, select_invitees
from pancrisk.scoring.text_columns import join_flagged
from pancrisk.tables import to_frame

RISK_COLUMNS = ("risk", "low", "high")
MAX_REASONS = 3
MIN_CONTRIBUTION = 0.01


@dataclass(frozen=True, slots=True)
class Ranking:
    listed_rows: NDArray[np.intp]
    """Row indices, from the highest result to the lowest."""
    unscored_rows: NDArray[np.intp]
    tied_count: int
    """The number of rows beyond `top` whose result equals that of the last listed row."""


def rank_rows(scored: ScoredCohort, on: date, threshold: float | None, top: int | None) -> Ranking:
    """Rank the rows at or above `threshold` by risk, points or band, and list the first `top`.

    Ties are in the order in which a programme or a replay invites them on the date `on`.
    """
    prediction = scored.prediction
    selection = select_invitees(
        get_ranking_scores(prediction),
        get_person_ids(scored.table).to_list(),
        SelectionPolicy(capacity=top, threshold=-np.inf if threshold is None else threshold),
        to_day_number(on),
    )
    return Ranking(selection.rows, np.flatnonzero(~prediction.scored), selection.tied_count)


def build_ranked_frame(
    scored: ScoredCohort,
    ranking: Ranking,
    previous_ids: pl.Series | None,
    reviews: Mapping[int, str] | None = None,
) -> pl.DataFrame:
    """Return the listed rows and then the unscored rows, with their results and feature values.

    With `previous_ids`, the column `new` is 1 for a listed person who is not among them.
    `reviews` has the text of the column `review` by row. Its unlisted rows follow the listed ones.
    """
    reviews = reviews or {}
    review_rows = np.fromiter(reviews, np.intp)
    review_rows = review_rows[~np.isin(review_rows, ranking.listed_rows)]
    rows = np.concatenate([ranking.listed_rows, review_rows, ranking.unscored_rows])
    is_listed = np.arange(len(rows)) < len(ranking.listed_rows)
    model, table = scored.model, scored.table.take(rows)
    prediction = model.predict(table)
    values = to_frame(table).with_columns(pl.col("person_id").cast(pl.String))
    ranks = np.where(is_listed, np.arange(1, len(rows) + 1), np.nan)
    columns = {
        "rank": pl.Series(ranks, nan_to_null=True).cast(pl.Int64),
        "person_id": values["person_id"],
        "index_date": values["index_date"],
    }
    for key in (*RISK_COLUMNS, "points"):
        if (output := getattr(prediction, key)) is not None:
            columns[key] = pl.Series(output, nan_to_null=True)
    if prediction.band is not None:
        band_indices = pl.Series(prediction.band, nan_to_null=True).cast(pl.UInt32)
        columns["band"] = pl.Series([band.name for band in model.bands]).gather(band_indices)
    if previous_ids is not None:
        is_new = (~values["person_id"].is_in(previous_ids.implode())).cast(pl.Int8)
        columns["new"] = pl.select(pl.when(pl.Series(is_listed)).then(is_new)).to_series()
    rejection_reasons = [prediction.get_reason(row) for row in range(len(rows))]
    columns |= {
        "reasons": _format_top_contributions(model, table),
        "filled_in": _join_flagged(_get_imputation_masks(model, table, prediction), len(rows)),
        "cautions": _join_flagged(prediction.cautions, len(rows)),
        "review": pl.Series([reviews.get(row) for row in rows.tolist()], dtype=pl.String),
        "not_scored": pl.Series(rejection_reasons, dtype=pl.String),
    }
    dates = to_frame(Table({name: column.take(rows) for name, column in scored.dates.items()}))
    for name in values.columns[2:]:
        feature_columns = {name: values[name]}
        if name in dates.columns:
            feature_columns[f"{name}_date"] = dates[name]
        for key, column in feature_columns.items():
            columns[f"{key}_value" if key in columns else key] = column
    return pl.DataFrame(columns)


def _get_imputation_masks(
    model: Model, table: Table, prediction: Prediction
) -> dict[str, NDArray[np.bool_]]:
    """Return, by label, the rows in which an input was imputed or took its default."""
    masks = {
        model_input.title: prediction.filled[model_input.name]
        for model_input in model.inputs
        if model_input.name in prediction.filled
    }
    for model_input in model.inputs:
        if model_input.default is not None and model_input.name in table:
            is_missing = table[model_input.name].get_missing_mask()
            masks[f"{model_input.title} (assumed)"] = is_missing & prediction.scored
    return masks


def _join_flagged(masks: Mapping[str, NDArray[np.bool_]], row_count: int) -> pl.Series:
    """Return, for each row, the keys of `masks` that are true in it, joined by semicolons."""
    return join_flagged("", masks, "; ", row_count).cast(pl.String)


def _format_top_contributions(model: Model, table: Table) -> pl.Series:
    """Return, for each row, the observed inputs with the largest positive contributions."""
    contributions = model.explain(table).contributions if len(table) else {}
    inputs = [
        model_input
        for model_input in model.inputs
        if model_input.name in contributions and model_input.name in table
    ]
    matrix = np.zeros((len(table), len(inputs)))
    for index, model_input in enumerate(inputs):
        values = np.nan_to_num(contributions[model_input.name])
        matrix[:, index] = np.where(table[model_input.name].get_missing_mask(), 0, values)
    top_indices = np.argsort(-matrix, axis=1, kind="stable")[:, :MAX_REASONS]
    texts = (
        "; ".join(
            _format_input(inputs[index], table[inputs[index].name], row)
            for index in indices
            if matrix[row, index] >= MIN_CONTRIBUTION
        )
        for row, indices in enumerate(top_indices)
    )
    return pl.Series([text or None for text in texts], dtype=pl.String)


def _format_input(model_input: Input, column: Column, row: int) -> str:
    if model_input.kind == "flag" and column.values[row]:
        return model_input.title
    return f"{model_input.title}: {format_input_value(model_input, column, row)}"


def format_input_value(model_input: Input, column: Column, row: int) -> str:
    value = column.values[row]
    if model_input.kind == "flag":
        return "yes" if value else "no"
    if column.kind == "category":
        return column.levels[int(value)]
    return f"{format_measurement(value)} {column.unit or model_input.unit or ''}".strip()
