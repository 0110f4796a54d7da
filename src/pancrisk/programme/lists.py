"""Storage of a new list: its people, scores, predictions and entries."""

import json
from collections.abc import Mapping
from sqlite3 import Connection

import polars as pl

from pancrisk.programme.audit_log import get_timestamp
from pancrisk.programme.frames import FOLLOW_UP_SCHEMA, fetch_frame, insert_frame
from pancrisk.programme.statuses import REVIEW

_ENTRY_COLUMNS = ("kind", "rank", "index_day", "risk", "points", "band", "reasons", "cautions")


def store_scores(
    connection: Connection, day: int, model_id: int, horizon: int | None, scores: pl.DataFrame
) -> pl.DataFrame:
    """Store the person_id, index_day, risk, points and band of everyone eligible on `day`.

    Return the person_id and key (`person`) of everyone in the programme.
    """
    is_scored = pl.any_horizontal(pl.col("risk", "points", "band").is_not_null())
    people = scores.select("person_id", first_day=day, last_day=day, was_scored=is_scored)
    on_conflict = """ON CONFLICT (person_id)
        DO UPDATE SET last_day = excluded.last_day, was_scored = was_scored OR excluded.was_scored"""
    insert_frame(connection, "people", people, on_conflict)
    keys = fetch_frame(connection, {"person_id": str, "id": int}, "people").rename({"id": "person"})
    scores = (
        scores.filter(is_scored).join(keys, on="person_id").sort("person").with_columns(day=day)
    )
    insert_frame(connection, "scores", scores.select("day", "person", "risk", "points", "band"))
    if horizon is not None:
        open_predictions = fetch_frame(
            connection,
            {"person": int},
            "predictions WHERE model = ? AND index_day > ?",
            model_id,
            day - horizon,
        )
        predictions = (
            scores.filter(pl.col("risk").is_not_null(), pl.col("index_day") > day - horizon)
            .join(open_predictions, on="person", how="anti")
            .select("person", "day", "index_day", "risk", model=model_id)
        )
        insert_frame(connection, "predictions", predictions)
    return keys


def store_follow_up(connection: Connection, people: pl.DataFrame) -> None:
    """Replace the columns that come from the records, for each person_id in `people`."""
    columns = ", ".join(FOLLOW_UP_SCHEMA)
    values = ", ".join(f"?{index}" for index in range(2, len(FOLLOW_UP_SCHEMA) + 2))
    connection.executemany(
        f"UPDATE people SET ({columns}) = ({values}) WHERE person_id = ?1",
        people.select("person_id", *FOLLOW_UP_SCHEMA).iter_rows(),
    )


def store_list(
    connection: Connection, values: Mapping[str, object], entries: pl.DataFrame, user: str
) -> None:
    """Store one row of `lists`, and its `entries` in order, each with its initial status.

    `entries` has the columns `person`, `inputs` (JSON) and those of the table.
    """
    review_count = int((entries["kind"] == "review").sum())
    counts = {"invited_count": len(entries) - review_count, "review_count": review_count}
    insert_frame(connection, "lists", pl.DataFrame([{**values, **counts}]))
    (last_id,) = connection.execute("SELECT coalesce(max(id), 0) FROM entries").fetchone()
    entries = entries.with_row_index("id", last_id + 1).with_columns(day=pl.lit(values["day"]))
    insert_frame(connection, "entries", entries.select("id", "day", "person", *_ENTRY_COLUMNS))
    insert_frame(connection, "entry_inputs", entries.select(entry="id", json="inputs"))
    connection.execute(
        """INSERT INTO statuses (entry, version, status, time, user, source)
        SELECT id, 1, iif(kind = 'review', ?, 'invited'), ?, ?, 'list' FROM entries WHERE id > ?""",
        (REVIEW, get_timestamp(), user, last_id),
    )


def encode_inputs(inputs: list[tuple[str, str | None, str | None, int | None]]) -> str:
    """Return the JSON of one entry's inputs: the label, value, unit and day of each."""
    return json.dumps(inputs, ensure_ascii=False, separators=(",", ":"))
