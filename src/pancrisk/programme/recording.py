"""Statuses read back from a filled-in list, merged with the changes made since it was written."""

import json
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from sqlite3 import Connection
from typing import Any

import polars as pl

from pancrisk.core.formatting import format_plural
from pancrisk.core.normalization import is_missing
from pancrisk.errors import InputError
from pancrisk.programme.audit_log import get_system_user
from pancrisk.programme.database import ProgrammeFile, ProgrammeSource, open_programme
from pancrisk.programme.queries import Entry, fetch_entries
from pancrisk.programme.statuses import (
    REVIEW,
    StatusValues,
    append_status,
    check_status,
    fetch_status,
)
from pancrisk.spec.table_options import ColumnType, DateOrder, TableOptions
from pancrisk.tables import escape_formula, read_table, to_frame

_COLUMN_TYPES: dict[str, ColumnType] = {
    "person_id": "text", "status": "text", "scan_date": "date", "finding": "text", "note": "text",
    "entry_id": "number", "version": "number",
}  # fmt: skip
_MAX_REPORTED_ROWS = 10

type _Row = dict[str, Any]


@dataclass(frozen=True, slots=True)
class RecordedStatuses:
    """The result of `record_statuses`.

    Attributes
    ----------
    changed, unchanged : int
        The number of rows that changed a status, and that did not.
    """

    changed: int
    unchanged: int

    def __str__(self) -> str:
        return f"{format_plural(self.changed, 'row')} recorded, {self.unchanged:,} unchanged."


@dataclass(frozen=True, slots=True)
class _Change:
    entry: Entry
    merged: StatusValues
    submitted: StatusValues


def record_statuses(
    programme: ProgrammeSource,
    path: str | PathLike[str],
    *,
    date_order: DateOrder | None = None,
) -> RecordedStatuses:
    """Record the `status`, `scan_date`, `finding` and `note` of each row of a filled-in list.

    Only the cells that were edited count, so an old copy reverts no later change.

    Parameters
    ----------
    programme : str, path or ProgrammeFile
    path : str or path
        A list that `update_programme` wrote, or any table with `person_id` and `status`. Without
        `entry_id`, a row applies to the person's latest list.
    date_order : {"day-first", "month-first"}, optional
        How to read a scan date such as 03/04/2025, if the file does not show it.

    Returns
    -------
    RecordedStatuses

    Raises
    ------
    InputError
        If a row is invalid or contradicts a later change. No row is then recorded.
    """
    programme, path = open_programme(programme), Path(path)
    rows = _read_rows(path, TableOptions(date_order=date_order), _COLUMN_TYPES)
    with programme.write() as connection:
        changes = _plan_changes(connection, path, rows)
        for change in changes:
            file = json.dumps({"path": str(path.resolve()), "values": change.submitted})
            append_status(connection, change.entry, change.merged, get_system_user(), "file", file)
    return RecordedStatuses(len(changes), len(rows) - len(changes))


def check_recorded(programme: ProgrammeFile, path: Path) -> None:
    """Raise `InputError` if `path` is a list with edits that are not yet in `programme`."""
    try:
        rows = _read_rows(path, TableOptions(), dict.fromkeys(_COLUMN_TYPES, "text"))
    except InputError:
        return  # It is absent, empty or no list.
    if all(
        row["status"] in (None, "invited", REVIEW)
        and row.get("version") == "1"
        and not any(row.get(name) for name in StatusValues._fields[1:])
        for row in rows.values()
    ):
        return
    date_orders: tuple[DateOrder, ...] = ("day-first", "month-first")
    for date_order in date_orders:
        try:
            rows = _read_rows(path, TableOptions(date_order=date_order), _COLUMN_TYPES)
            with programme.read() as connection:
                if not _plan_changes(connection, path, rows):
                    return
        except InputError:
            continue
    raise InputError(
        f"{path} contains statuses that are not in the programme, and would be overwritten. Run "
        "`pancrisk programme record` on it first, or specify another output file."
    )


def _read_rows(path: Path, options: TableOptions, types: dict[str, ColumnType]) -> dict[str, _Row]:
    """Return each row of `path` by its location. A column that the file lacks has no key."""
    table = read_table(path, options, columns=types, types=types)
    for name in ("person_id", "status"):
        if name not in table:
            raise InputError(
                f"{path} has no column {name}. Specify a list that `pancrisk programme update` wrote."
            )
    frame = to_frame(table).rename({"scan_date": "scan_day"}, strict=False)
    frame = frame.with_columns(pl.col(pl.Enum).cast(pl.String), pl.col(pl.Date).cast(pl.Int64))
    frame = frame.with_columns(pl.col(pl.String).str.strip_chars().replace("", None))
    frame = frame.with_columns(pl.col("^(status|finding)$").str.to_lowercase())
    return {table.format_location(index): row for index, row in enumerate(frame.to_dicts())}


def _plan_changes(connection: Connection, path: Path, rows: dict[str, _Row]) -> list[_Change]:
    changes, errors, submitted_by_entry = {}, [], dict[int, StatusValues]()
    for location, row in rows.items():
        if not any(row.values()):
            continue
        try:
            change = _plan_change(connection, path, row)
            entry = change.entry
            if submitted_by_entry.setdefault(entry.id, change.submitted) != change.submitted:
                raise InputError("an earlier row has other values for this person. Delete one.")
            if change.merged != fetch_status(connection, entry.id, entry.version):
                check_status(connection, entry, change.merged)
                changes[entry.id] = change
        except InputError as error:
            errors.append(f"{location}: {error}")
    if errors:
        summary = (
            f"Nothing was recorded: correct {format_plural(len(errors), 'row')}, and try again."
        )
        raise InputError("\n".join([*errors[:_MAX_REPORTED_ROWS], summary]))
    return list(changes.values())


def _plan_change(connection: Connection, path: Path, row: _Row) -> _Change:
    """Merge `row` with the current status, relative to the values that its editor started from."""
    entry = _find_entry(connection, row)
    version = row.get("version") or 1
    if version not in range(1, entry.version + 1):
        raise InputError("version is not one that this programme wrote. Do not edit that column.")
    base = written = fetch_status(connection, entry.id, int(version))
    history = connection.execute(
        "SELECT source, file FROM statuses WHERE entry = ? AND version > ? ORDER BY version",
        (entry.id, version),
    ).fetchall()
    for file in (json.loads(text) for _, text in history if text):
        if file["path"] == str(path.resolve()):  # This file was recorded before, and edited again.
            base = StatusValues(*file["values"])
    submitted = StatusValues._make(row.get(name, value) for name, value in base._asdict().items())
    submitted = submitted._replace(status=submitted.status or base.status)
    if written.note and _is_same_note(written.note, submitted.note):
        submitted = submitted._replace(note=written.note)
    current = fetch_status(connection, entry.id, entry.version)
    is_reverted = submitted == written or submitted.status == written.status != base.status
    if is_reverted and base != written and current != written:
        raise InputError(
            "this row would undo what was recorded from a file of the same name. If this is "
            "another copy, rename it. To undo that change, write the list again and edit it."
        )
    if submitted.scan_day is not None and history and history[-1]["source"] == "records":
        current = current._replace(scan_day=written.scan_day)  # A typed date takes precedence.
    merged = []
    for name, new, stored, old in zip(base._fields, submitted, current, base, strict=True):
        if old not in (new, stored) and new != stored:
            raise InputError(
                f"{name.replace('_day', '_date')} was also changed in the programme, to another "
                "value. Delete this row to keep that change, or write the list again and edit it."
            )
        merged.append(stored if new == old else new)
    return _Change(entry, StatusValues._make(merged), submitted)


def _is_same_note(written: str, read: str | None) -> bool:
    """Return whether `read` is `written` after formula escaping, or after being read as missing."""
    return is_missing(written) if read is None else read == escape_formula(written)


def _strip_zeros(person_id: str) -> str:
    """Remove the zeros that Excel drops from a CSV file, and those that pandas adds."""
    return person_id.lstrip("0").removesuffix(".0")


def _find_entry(connection: Connection, row: _Row) -> Entry:
    person_id = (row["person_id"] or "").removeprefix("'")
    if row.get("entry_id") is None:
        entries = fetch_entries(connection, "p.person_id = ?", person_id)
        if not entries:
            raise InputError("person_id is on no list of this programme.")
        return entries[0]
    entries = fetch_entries(connection, "e.id = ?", float(row["entry_id"]))
    if not entries or _strip_zeros(entries[0].person_id) != _strip_zeros(person_id):
        raise InputError(
            "person_id and entry_id do not match. Check that the list is of this programme, and "
            "that whole rows were sorted."
        )
    return entries[0]
