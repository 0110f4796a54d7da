"""The rows of an analysis table: pairs of a person and an index date, grouped by person."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from pancrisk.cohort.sorting import argsort_rows, count_offsets
from pancrisk.records.records import Records
from pancrisk.utils.parallel import iter_threads


@dataclass(frozen=True, slots=True)
class IndexRows:
    person_table: str
    """A temporary table of person, person_index, and the first_day and last_day of their rows."""
    people: pl.DataFrame
    """The person_id and sex at each person_index, sorted by identifier."""
    row_offsets: NDArray[np.int64]
    """Person `i` has the rows from `row_offsets[i]` up to `row_offsets[i + 1]`."""
    columns: dict[str, NDArray[np.int32]]
    """Each row's person_index, day, as_of and other requested columns. `day` is the index date,
    and `as_of` is the last day whose entries are visible."""

    def __len__(self) -> int:
        return int(self.row_offsets[-1])


def load_index_rows(records: Records, select: str, names: Sequence[str]) -> IndexRows:
    """Fetch the rows of `select`.

    `select` has the columns person, day and as_of, and the non-null integer columns in `names`.
    """
    engine, numbered = records.engine, records.person_number_table
    projection = (f"CAST(r.{name} AS INTEGER) AS {name}" for name in ("day", "as_of", *names))
    frame = engine.fetch(f"""
        SELECT n.person_number, {", ".join(projection)}
        FROM ({select}) r JOIN {numbered} n ON n.person = r.person""")
    columns = dict(zip(frame.columns, iter_threads(_to_array, frame.get_columns()), strict=True))
    del frame
    person_numbers = columns.pop("person_number")
    row_counts = np.diff(count_offsets(person_numbers, records.person_count))
    people = _fetch_people(records, np.flatnonzero(row_counts).astype(np.int32))
    member_numbers = _to_array(people["person_number"])
    indices = np.arange(len(people), dtype=np.int32)
    index_by_number = np.empty(records.person_count, np.int32)
    index_by_number[member_numbers] = indices
    row_counts = row_counts[member_numbers]
    row_offsets = np.concatenate([[0], np.cumsum(row_counts)])
    person_indices = index_by_number.take(person_numbers)
    order = argsort_rows(person_indices, row_offsets, columns["day"], columns["as_of"])
    sorted_values = iter_threads(lambda values: values.take(order), columns.values())
    columns = dict(zip(columns, sorted_values, strict=True))
    columns["person_index"] = np.repeat(indices, row_counts)
    first_days, last_days = columns["day"][row_offsets[:-1]], columns["day"][row_offsets[1:] - 1]
    person_table = engine.load_frame(
        people.select("person", person_index=indices, first_day=first_days, last_day=last_days)
    )
    return IndexRows(person_table, people.select("person_id", "sex"), row_offsets, columns)


def _fetch_people(records: Records, person_numbers: NDArray[np.int32]) -> pl.DataFrame:
    """Return the person, person_number, person_id and sex of `person_numbers`, by identifier."""
    engine = records.engine
    member_table = engine.load_frame(pl.DataFrame({"person_number": person_numbers}))
    people = engine.fetch(f"""
        SELECT p.person, n.person_number, p.person_id, p.sex FROM {member_table} m
        JOIN {records.person_number_table} n ON n.person_number = m.person_number
        JOIN {records.person_table} p ON p.person = n.person""")
    engine.drop_table(member_table)
    # Sorted here, and numerically where possible, because engines differ in collation.
    number = pl.col("person_id").cast(pl.Int64, strict=False)
    return people.sort(number, "person_id", nulls_last=True)


def _to_array(column: pl.Series) -> NDArray[np.int32]:
    """Join the chunks in NumPy's memory, whose huge pages are faster to fill than Polars'."""
    chunks = [chunk.to_numpy() for chunk in column.get_chunks()]
    return np.concatenate(chunks, dtype=np.int32, casting="unsafe")
