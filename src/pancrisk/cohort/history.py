"""The worklist tables of many dates, computed in one pass over the records."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date

import numpy as np
from numpy.typing import NDArray

from pancrisk.cohort.attributes import list_row_inputs
from pancrisk.cohort.build import TableBuilder, check_availability, drop_post_index_definitions
from pancrisk.cohort.index_rows import load_index_rows
from pancrisk.cohort.list_membership import select_members_on_dates
from pancrisk.core.dates import to_day_number
from pancrisk.core.formula import Formula
from pancrisk.core.table import Column, Note, Table
from pancrisk.records import sql
from pancrisk.records.records import Records
from pancrisk.spec.cohort import Cohort
from pancrisk.spec.features import Feature

_MAX_PARTITION_ROWS = 15_000_000
"""The number of candidate rows that are fetched at once."""


@dataclass(frozen=True, slots=True)
class CohortBlock:
    """All the rows of some people, sorted by person and date."""

    table: Table
    """person_id, index_date and the features, as on the worklist of each row's date."""
    follow_up: Table
    """For the same rows: the list's `date`, then `event`, `time`, `outcome_date` and
    `follow_up_end`. Follow-up starts on `date`, and is not limited to `outcome.follow_up`."""
    unavailable: Mapping[str, str]
    notes: tuple[Note, ...]


def iter_cohort_blocks(
    records: Records,
    cohort: Cohort,
    features: Mapping[str, Feature],
    derived: Mapping[str, Formula],
    dates: Sequence[date],
) -> Iterator[CohortBlock]:
    """Yield the rows of everyone who can be scored on each of `dates`, in blocks of people.

    The rows of each date are those of `build_cohort_on_date`. Blocks are in no fixed order.
    """
    features, derived = drop_post_index_definitions(features, derived)
    availability = check_availability(records, cohort, features, derived)
    days = sorted({to_day_number(day) for day in dates})
    if not days:
        return
    engine = records.engine
    members, member_notes = select_members_on_dates(
        records, availability.concept_events, cohort, days
    )
    builder = TableBuilder(records, cohort, availability, features, derived, member_notes)
    names = [*list_row_inputs(features.values()), "event", "duration"]
    for condition in _list_partitions(records, max(1, _MAX_PARTITION_ROWS // len(days))):
        select = f"""
            SELECT person, index_day AS day, as_of, {", ".join(names)}
            FROM ({members}) m WHERE {condition}"""
        rows = load_index_rows(records, select, names)
        row_columns, notes = builder.create_row_columns(rows)
        for values in builder.plan.iter_values(records, rows, days[-1]):
            columns = {name: column.take(values.rows) for name, column in row_columns.items()}
            columns["person_id"] = _drop_unused_people(columns["person_id"])
            table, unavailable = builder.create_table(columns, values, notes)
            follow_up = _create_follow_up(
                *(rows.columns[name][values.rows] for name in ("as_of", "event", "duration"))
            )
            yield CohortBlock(table, follow_up, unavailable, notes)
        engine.drop_table(rows.person_table)


def _list_partitions(records: Records, person_count: int) -> list[str]:
    """Return a SQL condition for each range of `person_count` people.

    The bounds are literals, so that an engine applies them before it joins people to dates.
    """
    bounds = records.engine.fetch(f"""
        SELECT person, person_number FROM {records.person_number_table}
        WHERE person_number > 0 AND person_number % {person_count} = 0""").sort("person_number")
    literals = [
        sql.quote_literal(person) if isinstance(person, str) else str(person)
        for person in bounds["person"]
    ]
    lower_bounds = ["1 = 1", *(f"person >= {literal}" for literal in literals)]
    upper_bounds = [*(f"person < {literal}" for literal in literals), "1 = 1"]
    return [f"{low} AND {high}" for low, high in zip(lower_bounds, upper_bounds, strict=True)]


def _drop_unused_people(person_ids: Column) -> Column:
    first, last = person_ids.values[0], person_ids.values[-1]
    levels = person_ids.levels[first : last + 1]
    return replace(person_ids, values=person_ids.values - first, levels=levels)


def _create_follow_up(
    days: NDArray[np.int32], events: NDArray[np.int32], durations: NDArray[np.int32]
) -> Table:
    end_days = days + durations
    outcome_days = np.where(events == 1, end_days.astype(np.float32), np.float32(np.nan))
    return Table(
        {
            "date": Column("date", days, label="Date"),
            "event": Column("number", events.astype(np.int8), label="Event"),
            "time": Column("number", durations, unit="days", label="Follow-up"),
            "outcome_date": Column("date", outcome_days, label="Date of the outcome"),
            "follow_up_end": Column("date", end_days, label="End of follow-up"),
        }
    )
