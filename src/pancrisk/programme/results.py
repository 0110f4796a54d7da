"""The test results of listed people, which their pages chart."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from sqlite3 import Connection

import polars as pl

from pancrisk.programme.database import ProgrammeFile
from pancrisk.programme.frames import fetch_frame, insert_frame
from pancrisk.records import Records

_HISTORY_DAYS = 5 * 365
_REFRESH_DAYS = 2 * 365
"""A person's results are refreshed for this long after their latest list."""
_SCHEMA = {"person_id": str, "concept": str, "day": int, "value": float, "unit": str}


@dataclass(frozen=True, slots=True)
class ResultChanges:
    removed: pl.DataFrame
    """The stored results that were corrected or withdrawn in the records."""
    added: pl.DataFrame


def find_result_changes(
    programme: ProgrammeFile,
    records: Records,
    concepts: Sequence[str],
    new_ids: pl.Series,
    present_ids: pl.Series,
    day: int,
) -> ResultChanges:
    """Compare the stored results with `records`, for `new_ids` and the people listed recently.

    Results are unchanged for anyone who is not among `present_ids`, the people in `records`.
    """
    with programme.read() as connection:
        source = "people WHERE id IN (SELECT person FROM entries WHERE day >= ?)"
        people = fetch_frame(connection, {"person_id": str}, source, day - _REFRESH_DAYS)
        people = pl.concat([people, new_ids.to_frame("person_id")]).unique()
        people = people.filter(pl.col("person_id").is_in(present_ids.implode()))
        stored = fetch_frame(
            connection,
            _SCHEMA,
            """results JOIN people ON id = person
            WHERE person_id IN (SELECT value FROM json_each(?)) AND day >= ?""",
            json.dumps(people["person_id"].to_list()),
            day - _HISTORY_DAYS,
        )
    stored = stored.filter(pl.col("concept").is_in(concepts))
    current = stored.clear()
    if concepts and len(people):
        current = _read_results(records, concepts, people["person_id"], day)
        current = current.select(*_SCHEMA).cast(stored.schema)
    return ResultChanges(
        stored.join(current, on=[*_SCHEMA], how="anti", nulls_equal=True),
        current.join(stored, on=[*_SCHEMA], how="anti", nulls_equal=True),
    )


def store_result_changes(
    connection: Connection, changes: ResultChanges, keys: pl.DataFrame
) -> None:
    """Apply `changes`. `keys` has the `person` of each person_id."""
    removed, added = (
        frame.join(keys, on="person_id").drop("person_id").sort("person", "concept", "day")
        for frame in (changes.removed, changes.added)
    )
    connection.executemany(
        "DELETE FROM results WHERE person = ? AND concept = ? AND day = ?",
        removed.select("person", "concept", "day").iter_rows(),
    )
    insert_frame(connection, "results", added)


def _read_results(
    records: Records, concepts: Sequence[str], person_ids: pl.Series, day: int
) -> pl.DataFrame:
    """Return the person_id, concept, day, value and unit of these people's recent results."""
    events = records.get_concept_events(concepts)
    people = records.engine.load_frame(person_ids.to_frame("person_id"))
    results = records.engine.fetch(f"""
        SELECT p.person_id, f.concept, f.day, (MIN(f.value) + MAX(f.value)) / 2 AS value
        FROM ({events.select()}) f JOIN {records.person_table} p ON p.person = f.person
        JOIN {people} l ON l.person_id = p.person_id
        WHERE f.value IS NOT NULL AND f.known_from <= {day}
            AND f.day BETWEEN {day - _HISTORY_DAYS} AND {day}
        GROUP BY p.person_id, f.concept, f.day""")
    names = {concept_id: name for name, concept_id in events.concept_ids.items()}
    units = {concept_id: events.quantities[name].unit or None for concept_id, name in names.items()}
    return results.with_columns(
        pl.col("person_id").cast(pl.String),
        concept=pl.col("concept").replace_strict(names, return_dtype=pl.String),
        unit=pl.col("concept").replace_strict(units, return_dtype=pl.String),
    )
