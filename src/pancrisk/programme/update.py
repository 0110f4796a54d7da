"""The update of a programme from records, which issues one date's list."""

import json
from datetime import date
from os import PathLike
from pathlib import Path
from sqlite3 import Connection
from typing import Any

from pancrisk.cohort.extraction import RecordsSource
from pancrisk.core.dates import to_date, to_day_number
from pancrisk.errors import InputError
from pancrisk.programme.database import ProgrammeFile, ProgrammeSource, open_programme
from pancrisk.programme.draft import assess_records, build_draft, store_draft
from pancrisk.programme.drift import choose_reference
from pancrisk.programme.list_files import IssuedList, fetch_issued_list, write_list
from pancrisk.programme.queries import fetch_list_days
from pancrisk.programme.recording import check_recorded
from pancrisk.programme.settings import fetch_model, fetch_settings
from pancrisk.scoring.model_records import ModelRecords, open_model_records, parse_list_date
from pancrisk.spec.loading import StudySource
from pancrisk.tables import check_writable

_MAX_DAYS_AHEAD = 31


def update_programme(
    programme: ProgrammeSource,
    records: RecordsSource,
    on: date | str,
    out: str | PathLike[str] | None = None,
    *,
    site: StudySource | None = None,
    jobs: int | None = None,
    memory: str | int | None = None,
    spark: Any = None,
) -> IssuedList:
    """Take scans, diagnoses, deaths and departures from the records, and issue a list.

    If the date has a list already, that list is returned with its current statuses, and the
    programme is unchanged.

    Parameters
    ----------
    programme : str, path or ProgrammeFile
    records : str or path
        A directory of records, or a database.
    on : date or str
        The date of the list, as YYYY-MM-DD if a string. Later records are ignored.
    out : str or path, optional
        The CSV or Excel file to write.
    site : str or path, optional
        A site or study file, for its `[records]`, `[concepts]` and `unavailable` inputs.
    jobs, memory, spark : optional
        As for `worklist`.

    Returns
    -------
    IssuedList

    Raises
    ------
    InputError
        If `on` is before the latest list, or `out` contains statuses that are not yet recorded.
    """
    programme, day = open_programme(programme), to_day_number(parse_list_date(on))
    if out is not None:
        check_writable(Path(out), programme.path)
        check_recorded(programme, Path(out))
    with programme.read() as connection:
        _, model_id, _ = fetch_settings(connection)
        model, is_issued = fetch_model(connection, model_id), _is_issued(connection, day)
    if not is_issued:
        with open_model_records(
            model, records, site, out=out, jobs=jobs, memory=memory, spark=spark
        ) as opened:
            issue_list(programme, model_id, opened, day)
    with programme.read() as connection:
        issued_list = fetch_issued_list(connection, day)
    if out is not None:
        check_recorded(programme, Path(out))  # It may have been edited during the update.
        write_list(issued_list, Path(out))
    return issued_list


def issue_list(programme: ProgrammeFile, model_id: int, opened: ModelRecords, day: int) -> None:
    """Add the list of `day` in one transaction, unless another process has added it."""
    if day > max(to_day_number(date.today()), opened.records.end_day) + _MAX_DAYS_AHEAD:
        raise InputError(f"on is {to_date(day)}, which is over a month in the future. Check it.")
    with programme.read() as connection:
        settings_id, current_model_id, settings = fetch_settings(connection)
        query = "SELECT profile FROM lists WHERE model = ? ORDER BY day"
        profiles = [json.loads(text) for (text,) in connection.execute(query, (model_id,))]
    assessment = assess_records(opened, settings, choose_reference(profiles), day)
    while True:  # Repeats only if a concurrent change affects who is listed.
        draft = build_draft(programme, opened, assessment)
        with programme.write() as connection:
            if _is_issued(connection, day):
                return None
            if (current_model_id, fetch_settings(connection)[0]) != (model_id, settings_id):
                raise InputError(
                    "the model or the settings changed during this update. Run it again."
                )
            if draft.is_current(connection):
                return store_draft(connection, draft)


def _is_issued(connection: Connection, day: int) -> bool:
    """Return whether `day` has a list. Raise `InputError` if only a later day has one."""
    days = fetch_list_days(connection)
    if day not in days and day < max(days, default=day):
        raise InputError(
            f"on is {to_date(day)}, which is before the latest list, of {to_date(max(days))}. "
            "Specify a later date, or the date of a list to write it again."
        )
    return day in days
