"""A stored list as a table, and as the workbook that a coordinator fills in."""

from dataclasses import dataclass
from pathlib import Path
from sqlite3 import Connection

import polars as pl

from pancrisk.programme.queries import Entry, fetch_entries, fetch_inputs
from pancrisk.programme.statuses import FINDINGS, STATUSES
from pancrisk.tables import write_table
from pancrisk.utils.display import SummaryDisplayable

_SCHEMA = {
    "rank": pl.Int64, "person_id": pl.String, "risk": pl.Float64, "points": pl.Float64,
    "band": pl.String, "status": pl.String, "scan_date": pl.Date, "finding": pl.String,
    "note": pl.String, "reasons": pl.String, "cautions": pl.String, "index_date": pl.Date,
    "list_date": pl.Date, "diagnosis_date": pl.Date, "death_date": pl.Date,
    "departure_date": pl.Date, "id": pl.Int64, "version": pl.Int64,
}  # fmt: skip
_OMITTED_IF_EMPTY = ("points", "band", "diagnosis_date", "death_date", "departure_date")


@dataclass(frozen=True, slots=True, kw_only=True)
class IssuedList(SummaryDisplayable):
    """One date's list.

    Attributes
    ----------
    frame : polars.DataFrame
        The invited people by rank and then those listed for review, with their current statuses.
    inputs : polars.DataFrame
        The model's inputs for the same people, as they were on that date.
    summary : str
        The counts, notes and drift alerts, as printed by the command.
    simulated : str or None
        The note that marks simulated data.
    """

    frame: pl.DataFrame
    inputs: pl.DataFrame
    summary: str
    simulated: str | None

    def __str__(self) -> str:
        return self.summary


def fetch_issued_list(connection: Connection, day: int) -> IssuedList:
    entries = fetch_entries(connection, "e.day = ?", day)
    frame = pl.DataFrame(
        {name: [getattr(entry, name) for entry in entries] for name in _SCHEMA}, schema=_SCHEMA
    )
    frame = frame.drop(name for name in _OMITTED_IF_EMPTY if not frame[name].count())
    row = connection.execute(
        "SELECT summary, simulated FROM lists WHERE day = ?", (day,)
    ).fetchone()
    return IssuedList(
        frame=frame.rename({"id": "entry_id"}),
        inputs=_build_input_frame(connection, entries),
        summary=row["summary"],
        simulated=row["simulated"],
    )


def _build_input_frame(connection: Connection, entries: list[Entry]) -> pl.DataFrame:
    columns = {"person_id": pl.Series([entry.person_id for entry in entries], dtype=pl.String)}
    for values in zip(*(fetch_inputs(connection, entry.id) for entry in entries), strict=True):
        title = values[0].label + (f" ({values[0].unit})" if values[0].unit else "")
        texts = pl.Series([item.value for item in values], dtype=pl.String)
        numbers = texts.cast(pl.Float64, strict=False)
        title = f"{title} [{len(columns)}]" if title in columns else title
        columns[title] = numbers if numbers.count() == texts.count() else texts
    return pl.DataFrame(columns)


def write_list(issued_list: IssuedList, path: Path) -> None:
    """Write the list. A workbook has drop-downs, and sheets for the inputs and the summary."""
    sheets = {
        "Inputs": issued_list.inputs,
        "About": pl.DataFrame({"About this list": issued_list.summary.splitlines()}),
    }
    write_table(
        issued_list.frame,
        path,
        simulated=issued_list.simulated,
        sheets=sheets if path.suffix.lower() == ".xlsx" else None,
        choices={"status": STATUSES, "finding": FINDINGS},
        percentages=["risk"],
    )
