"""Infer registration on a worklist's date when period end dates are unreliable."""

from collections.abc import Sequence

import polars as pl

from pancrisk.cohort.attributes import has_attribute
from pancrisk.cohort.candidates import load_days
from pancrisk.core.dates import to_date
from pancrisk.core.table import Note
from pancrisk.records import sql
from pancrisk.records.period_ends import (
    has_inferred_periods,
    select_collection_days,
    select_last_period_ends,
)
from pancrisk.records.records import Records
from pancrisk.records.source import build_count_notes


def add_registration_flag(
    records: Records, rows: str, days: Sequence[int], max_age_days: int
) -> tuple[str, list[Note]]:
    """Add `present` to `rows`: whether the person is registered on the row's `as_of`.

    `days` are the sorted values of `as_of`, and the notes describe the last. OMOP requires an end
    for every period, which is often the extraction date or the person's last event, and not a
    deregistration. Periods that end over `max_age_days` before a day are irrelevant to it.
    """
    if has_inferred_periods(records):
        return f"SELECT c.*, 1 AS present FROM ({rows}) c", [Note(_INFERRED, 0)]
    engine, notes = records.engine, []
    end_counts = engine.fetch(
        f"SELECT last_day, COUNT(*) AS n FROM ({select_last_period_ends(records)}) w "
        f"WHERE last_day >= {days[0] - max_age_days} GROUP BY last_day"
    ).sort("last_day")
    median_days = [_find_median_end(records, end_counts, day, max_age_days) for day in days]
    if median_days[-1] < days[-1]:
        last_date = to_date(median_days[-1])
        message = f"Most registrations are recorded only to {last_date}, and count as ongoing."
        notes.append(Note(message, 0))
    periods = records.get_registration_table(0)
    collections = sql.union_all(
        f"""SELECT person, collected, {day} AS as_of FROM ({select}) c
            WHERE collected < {day} OR {median_day} < {day}"""
        for day, median_day in zip(days, median_days, strict=True)
        if (select := select_collection_days(records, day - max_age_days))
    )
    has_practices = bool(collections) and has_attribute(records, "practice")
    table = engine.create_temp_table(collections) if has_practices else None
    if table and not engine.fetch_row(f"SELECT COUNT(*) FROM {table}")[0]:
        table = None
    reference_days, joins = ["c.as_of"], ""
    if table or median_days != list(days):
        joins = f"JOIN {load_days(records, days, median_day=median_days)} m ON m.day = c.as_of"
        reference_days.append("m.median_day")
    if table:
        joins += f" LEFT JOIN {table} k ON k.person = c.person AND k.as_of = c.as_of"
        reference_days[-1] = "LEAST(COALESCE(k.collected, m.median_day), c.as_of)"
        (early_count,) = engine.fetch_row(f"""
            SELECT COUNT(*) FROM {periods} r JOIN {table} c ON c.person = r.person
            WHERE as_of = {days[-1]} AND last_day = collected AND collected < {median_days[-1]}""")
        notes += build_count_notes({_EARLY_COLLECTION_NOTE: early_count})
    for index, day_sql in enumerate(reference_days):  # the periods do not overlap
        joins += f""" LEFT JOIN {periods} r{index} ON r{index}.person = c.person
            AND {day_sql} BETWEEN r{index}.first_day AND r{index}.last_day"""
    covered = " OR ".join(f"r{index}.person IS NOT NULL" for index in range(len(reference_days)))
    flag = f"CASE WHEN {covered} THEN 1 ELSE 0 END AS present"
    return f"SELECT c.*, {flag} FROM ({rows}) c {joins}", notes


def _find_median_end(
    records: Records, end_counts: pl.DataFrame, day: int, max_age_days: int
) -> int:
    """Return the day before `day` to which most registrations are recorded, or else `day`."""
    counts = pl.col("n")
    relevant = end_counts.filter(pl.col("last_day") >= day - max_age_days)
    median_rows = relevant.filter(2 * counts.cum_sum() > counts.sum())
    if not len(median_rows):
        return day
    median_day, person_count = median_rows.row(0)
    return min(int(median_day), day) if records.ends_every_period or person_count > 1 else day


_EARLY_COLLECTION_NOTE = (
    "people are at practices whose records were collected earlier than most, and count as still "
    "registered"
)
_INFERRED = (
    "Most observation periods end at the person's last record, so they cannot show who has left. "
    "Link real ones under [[records.period_table]], or check the list against the register."
)
