"""Review of one-off scores: the people whose newer results would raise their band."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import date

import numpy as np
import polars as pl

from pancrisk.cohort import build_cohort_on_date
from pancrisk.core.dates import to_date
from pancrisk.core.formatting import format_measurement
from pancrisk.core.table import Table
from pancrisk.model import Model
from pancrisk.records import Records
from pancrisk.scoring.eligibility import (
    ScoredCohort,
    get_cohort_definition,
    select_required_definitions,
)
from pancrisk.scoring.formatting import get_band_ranks
from pancrisk.spec.cohort import Cohort
from pancrisk.spec.features import Feature

_VALUE_TAKES = {"last", "first", "nearest", "lowest", "highest", "change", "rate"}


@dataclass(frozen=True, slots=True)
class Review:
    row: int
    """The person's row in the scored table."""
    result_day: int
    """The day of the latest of the newer results."""
    text: str


def select_measured_features(model: Model) -> dict[str, Feature]:
    """Return the features of `model` that are computed from the values of test results."""
    features = select_required_definitions(model)[0]
    return {
        name: feature
        for name, feature in features.items()
        if not feature.person and feature.take[0] in _VALUE_TAKES
    }


def find_reviews(scored: ScoredCohort, records: Records, on: date) -> list[Review]:
    """Return the people whose band would be higher with their results up to `on`, highest first.

    A one-off model is valid only at the index date, so the result is a prompt for a clinician's
    review and never a risk.
    """
    model, bands = scored.model, scored.prediction.band
    cohort = get_cohort_definition(model)
    if cohort.index.every or bands is None or not len(scored.table):
        return []
    features = _select_current_features(model, cohort, scored.unavailable)
    if not features:
        return []
    everyone = Cohort.model_validate(
        {"index": {"every": "1 month"}, "outcome": {"events": cohort.outcome.events}, "start": on}
    )
    current = build_cohort_on_date(records, everyone, features, {}, on)
    current_rows = get_person_ids(scored.table).replace_strict(
        get_person_ids(current.table), range(len(current.table)), default=-1, return_dtype=pl.Int64
    )
    rows = np.flatnonzero(current_rows.to_numpy() >= 0)
    table, matched_rows = scored.table.take(rows), current_rows.to_numpy()[rows]
    columns = {
        name: column
        for name, column in table.columns.items()
        if name not in model.definitions.derived  # `predict` derives these again
    }
    result_days = {}
    for name in features.keys() & current.dates.keys():
        values, days = (
            source[name].to_floats()[matched_rows] for source in (current.table, current.dates)
        )
        old_values = table[name].to_floats()
        is_newer = (days > table["index_date"].values) & ~np.isnan(values) & (values != old_values)
        result_days[name] = np.where(is_newer, days, np.nan)
        columns[name] = replace(table[name], values=np.where(is_newer, values, old_values))
    updated_table = Table(columns)
    prediction = model.predict(updated_table, interval=False)
    assert prediction.band is not None
    ranks = get_band_ranks(model)
    sign = 1 if ranks and ranks[0] == 0 else -1  # -1 if the highest band is first
    new_scores = sign * prediction.band  # NaN for an unscored row
    raised_indices = np.flatnonzero(new_scores > sign * bands[rows])
    reviews = []
    for index in raised_indices[np.argsort(-new_scores[raised_indices], kind="stable")]:
        days_by_name = {
            name: int(result_days[name][index])
            for name in features
            if name in result_days and not np.isnan(result_days[name][index])
        }
        results = "; ".join(
            f"{columns[name].label or name}: {format_measurement(columns[name].values[index])}"
            f"{f' {columns[name].unit}' if columns[name].unit else ''} ({to_date(day)})"
            for name, day in days_by_name.items()
        )
        old_band, new_band = (
            model.bands[int(band)].name for band in (bands[rows[index]], prediction.band[index])
        )
        text = f"Newer results would raise the band from {old_band} to {new_band}. {results}"
        reviews.append(Review(int(rows[index]), max(days_by_name.values()), text))
    return reviews


def get_person_ids(table: Table) -> pl.Series:
    """Return the person_id of each row of a cohort's `table`, as text."""
    column = table["person_id"]
    return pl.Series("person_id", column.levels, pl.String).gather(column.values.astype(np.int64))


def _select_current_features(
    model: Model, cohort: Cohort, unavailable: Mapping[str, str]
) -> dict[str, Feature]:
    """Return the measured features that are not baselines, with windows that reach the index date."""
    max_index_age = cohort.landmark + cohort.valid_for
    features = {}
    for name, feature in select_measured_features(model).items():
        nearest, furthest = feature.window or (0, None)
        is_baseline = nearest > 0 or (feature.take[0] == "nearest" and bool(feature.nearest_to))
        if not is_baseline and not feature.after and name not in unavailable:
            window = (0, None if furthest is None else max(furthest, max_index_age))
            features[name] = feature.model_copy(update={"window": window})
    return features
