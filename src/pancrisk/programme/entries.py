"""The rows of a new list: who is invited or listed for review, with that day's inputs."""

from collections.abc import Sequence
from sqlite3 import Connection

import numpy as np
import polars as pl

from pancrisk.core.table import Column
from pancrisk.model.input_conversion import add_derived_columns
from pancrisk.programme.frames import fetch_frame
from pancrisk.programme.lists import encode_inputs
from pancrisk.scoring.eligibility import ScoredCohort
from pancrisk.scoring.ranking import Ranking, build_ranked_frame
from pancrisk.scoring.rescoring import Review, get_person_ids
from pancrisk.scoring.selection import (
    Selection,
    SelectionPolicy,
    get_selection_scores,
    select_invitees,
)
from pancrisk.scoring.site_columns import list_source_columns
from pancrisk.utils.typing import Ints

IMPUTED_PREFIX = "Imputed: "
"""Precedes the labels of the imputed inputs, which end an entry's `cautions`."""


def build_score_frame(scored: ScoredCohort) -> pl.DataFrame:
    """Return the person_id, index_day, risk, points and band of each row of `scored`."""
    prediction, missing_values = scored.prediction, np.full(len(scored.table), np.nan)
    risk, points, band = (
        pl.Series(missing_values if output is None else output, nan_to_null=True)
        for output in (prediction.risk, prediction.points, prediction.band)
    )
    band_names = dict(enumerate(band.name for band in scored.model.bands))
    return pl.DataFrame(
        {
            "person_id": get_person_ids(scored.table),
            "index_day": scored.table["index_date"].values.astype(np.int64),
            "risk": risk,
            "points": points,
            "band": band.cast(pl.Int64).replace_strict(
                band_names, default=None, return_dtype=pl.String
            ),
        }
    )


def select_entries(
    connection: Connection,
    scored: ScoredCohort,
    reviews: Sequence[Review],
    people: pl.DataFrame,
    policy: SelectionPolicy,
    day: int,
) -> tuple[Selection, list[Review]]:
    """Return the people to invite on `day`, and those of `reviews` that are to be listed.

    Neither has a person who is unsuitable or whose scan found cancer. A review is listed again
    only if there is a newer result. `people` has each person's last_scan_day in the records.
    """
    person_ids = get_person_ids(scored.table)
    contacts = fetch_frame(
        connection,
        {"person_id": str, "contact_day": float, "review_day": float, "is_excluded": int},
        """(SELECT person_id,
            max(iif(status = 'review', NULL, coalesce(scan_day, day))) AS contact_day,
            max(iif(kind = 'review', day, NULL)) AS review_day,
            max(status = 'unsuitable' OR finding IS 'cancer') AS is_excluded
        FROM current_entries e JOIN people p ON p.id = e.person GROUP BY e.person)""",
    )
    contacts = (
        person_ids.to_frame()
        .join(contacts, "person_id", "left", maintain_order="left")
        .join(
            people.select("person_id", "last_scan_day"), "person_id", "left", maintain_order="left"
        )
        .with_columns(contact_day=pl.max_horizontal("contact_day", "last_scan_day"))
    )
    is_excluded = contacts["is_excluded"].to_numpy() == 1
    scores = np.where(is_excluded, np.nan, get_selection_scores(scored.model, scored.prediction))
    selection = select_invitees(
        scores, person_ids.to_list(), policy, day, contacts["contact_day"].to_numpy()
    )
    is_excluded[selection.rows] = True
    review_days = contacts["review_day"].to_numpy()
    return selection, [
        review
        for review in reviews
        if not (is_excluded[review.row] or review.result_day <= review_days[review.row])
    ]


def build_entry_frame(
    scored: ScoredCohort, scores: pl.DataFrame, invited_rows: Ints, reviews: Sequence[Review]
) -> pl.DataFrame:
    """Return the invitations by rank and then the reviews, with the columns of `store_list`."""
    rows = np.concatenate([invited_rows, [review.row for review in reviews]]).astype(np.intp)
    details = build_ranked_frame(scored, Ranking(rows, rows[:0], 0), None)
    cautions = pl.concat_str(
        "cautions", IMPUTED_PREFIX + pl.col("filled_in"), separator="; ", ignore_nulls=True
    ).str.replace_all(".; ", ". ", literal=True)
    invited_count = len(invited_rows)
    return scores[rows].with_columns(
        kind=pl.Series(["invitation"] * invited_count + ["review"] * len(reviews), dtype=pl.String),
        rank=pl.Series([*range(1, invited_count + 1), *[None] * len(reviews)], dtype=pl.Int64),
        reasons=pl.Series(
            [*details["reasons"][:invited_count], *(review.text for review in reviews)],
            dtype=pl.String,
        ),
        cautions=details.select(cautions.replace("", None)).to_series(),
        inputs=pl.Series(_encode_rows(scored, rows), dtype=pl.String),
    )


def _encode_rows(scored: ScoredCohort, rows: Ints) -> list[str]:
    """Return each row's inputs, followed by the dated results from which any were derived."""
    table = add_derived_columns(scored.model.definitions, scored.table.take(rows))
    labels = {item.name: item.title for item in scored.model.inputs if item.name in table}
    units = {item.name: item.unit for item in scored.model.inputs}
    for name in list_source_columns(list(labels), scored.model.definitions.derived):
        if name in scored.dates:
            labels.setdefault(name, table[name].label or name)
    inputs = []
    for name, label in labels.items():
        column, dates = table[name], scored.dates.get(name)
        days = [np.nan] * len(rows) if dates is None else dates.values[rows].tolist()
        unit = (column.unit or units.get(name)) if column.kind == "number" else None
        inputs.append(
            [
                (label, text, unit, None if np.isnan(day) else int(day))
                for text, day in zip(_format_values(column), days, strict=True)
            ]
        )
    return [encode_inputs([values[index] for values in inputs]) for index in range(len(rows))]


def _format_values(column: Column) -> list[str | None]:
    levels = ("no", "yes") if column.kind == "flag" else column.levels
    return [
        None if np.isnan(value) else levels[int(value)] if levels else f"{value:.6g}"
        for value in column.to_floats().tolist()
    ]
