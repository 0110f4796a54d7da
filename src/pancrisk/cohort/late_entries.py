"""The versions of a person's history that were known on the days of worklists.

On a day when every earlier event had been entered, the full history applies. Only the other pairs
of a person and a day get a version of their own, so the cost depends on the number of late entries.
"""

from dataclasses import dataclass
from datetime import date

from pancrisk.core.dates import to_day_number
from pancrisk.records import sql
from pancrisk.records.engines import Engine


@dataclass(frozen=True, slots=True)
class HistoryVersions:
    pending_table: str | None = None
    """Each `person` and list day, `known_by`, on which an earlier event was not yet entered."""

    @property
    def keys(self) -> str:
        """The columns that identify one version."""
        return "person, known_by" if self.pending_table else "person"

    def select_events(self, events: str, always_known: str = "1 = 0") -> str:
        """Return SQL for the `events` of every version. `always_known` is a condition on a row."""
        if self.pending_table is None:
            return events
        return f"""
            SELECT e.*, {sql.OPEN_END_DAY} AS known_by FROM ({events}) e UNION ALL
            SELECT e.*, k.known_by FROM ({events}) e
            JOIN {self.pending_table} k ON k.person = e.person
            WHERE e.known_from <= k.known_by OR {always_known}"""

    def add_version(self, rows: str) -> str:
        """Add the version that applies on the `day` of each of `rows`."""
        if self.pending_table is None:
            return rows
        return f"""
            SELECT c.*, COALESCE(k.known_by, {sql.OPEN_END_DAY}) AS known_by FROM ({rows}) c
            LEFT JOIN {self.pending_table} k ON k.person = c.person AND k.known_by = c.day"""

    def filter_current(self, rows: str) -> str:
        """Keep those of `rows` whose version applies on their `as_of`."""
        if self.pending_table is None:
            return rows
        return f"""
            SELECT c.* FROM ({rows}) c
            LEFT JOIN {self.pending_table} k ON k.person = c.person AND k.known_by = c.as_of
            WHERE c.known_by = COALESCE(k.known_by, {sql.OPEN_END_DAY})"""


def find_history_versions(engine: Engine, events: str, day_table: str) -> HistoryVersions:
    """Return the versions of `events` that were known on the days in `day_table`."""
    return HistoryVersions(
        engine.create_temp_table(f"""
            SELECT DISTINCT e.person, s.day AS known_by
            FROM (SELECT * FROM ({events}) e WHERE known_from > day) e
            JOIN {day_table} s ON e.day <= s.day AND s.day < e.known_from""")
    )


def build_known_from() -> str:
    """Return SQL for `known_from`, limited to today, so that a wrong date hides no exclusion."""
    return f"GREATEST(day, LEAST(known_from, {to_day_number(date.today())}))"
