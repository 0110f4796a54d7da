"""Detect registration periods whose end dates were inferred from the events."""

from pancrisk.records import sql
from pancrisk.records.records import Records

_MIN_COLLECTION_PEOPLE = 7
_MAX_VISIT_DAYS = 7
"""A period that ends within this many days of the last event may have been inferred from it."""


def select_last_period_ends(records: Records) -> str:
    """Return SQL that selects each living person and the last_day of their last period."""
    return f"""
        SELECT w.person, MAX(w.last_day) AS last_day
        FROM {records.period_table} w JOIN {records.person_table} p ON p.person = w.person
        WHERE p.death IS NULL GROUP BY w.person"""


def select_collection_days(records: Records, earliest: int) -> str | None:
    """Return SQL that selects each person and the last collection day of their practice.

    That is the day on which most of the practice's periods end, among those that last to
    `earliest`.
    """
    practices = records.attributes.get("practice")
    if practices is None or not records.ends_every_period:
        return None
    members = f"""SELECT person, MIN(value) AS practice FROM ({practices}) a
        WHERE value IS NOT NULL GROUP BY person"""
    return f"""
        SELECT m.person, d.last_day AS collected FROM ({members}) m JOIN (
            SELECT practice, last_day, COUNT(*) AS n,
                SUM(COUNT(*)) OVER (PARTITION BY practice) AS total
            FROM ({select_last_period_ends(records)}) w JOIN ({members}) m ON m.person = w.person
            WHERE last_day >= {earliest} GROUP BY practice, last_day
        ) d ON d.practice = m.practice WHERE n >= {_MIN_COLLECTION_PEOPLE} AND 2 * n > total"""


def has_inferred_periods(records: Records) -> bool:
    """Return whether most periods end at the person's last event.

    Return False if most end on the same day, which is then the extraction date.
    """
    if not records.ends_every_period:
        return False
    ends = select_last_period_ends(records)
    modal_count, living_count = records.engine.fetch_row(f"""
        SELECT MAX(n) AS a, CAST(SUM(n) AS BIGINT) AS b
        FROM (SELECT COUNT(*) AS n FROM ({ends}) w GROUP BY last_day) w""")
    if not living_count or 2 * modal_count > max(living_count, 2):
        return False  # whatever the events, which are costly to scan
    person_count, inferred_count = records.engine.fetch_row(f"""
        SELECT COUNT(*) AS a, {sql.count_if(f"w.last_day - s.last_day <= {_MAX_VISIT_DAYS}")} AS b
        FROM ({ends}) w JOIN ({records.select_record_spans()}) s ON s.person = w.person""")
    return bool(2 * inferred_count > person_count and 2 * modal_count <= max(person_count, 2))
