"""The drift alerts that were stored with each list."""

from dataclasses import dataclass
from datetime import date
from sqlite3 import Connection

from pancrisk.core.dates import to_date
from pancrisk.programme.database import ProgrammeFile


@dataclass(frozen=True, slots=True)
class DriftAlert:
    list_date: date
    kind: str
    subject: str
    message: str
    """It contains no count, so it can be released."""
    detail: str
    """The exact counts behind the alert."""


def get_alerts(programme: ProgrammeFile, list_date: date) -> list[DriftAlert]:
    with programme.read() as connection:
        return [alert for alert in fetch_alerts(connection) if alert.list_date == list_date]


def fetch_alerts(connection: Connection) -> list[DriftAlert]:
    """Return every alert, newest list first."""
    rows = connection.execute("SELECT * FROM alerts ORDER BY day DESC, rowid")
    return [DriftAlert(to_date(day), *texts) for day, *texts in rows]
