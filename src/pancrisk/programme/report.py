"""The job that writes the board's report."""

from dataclasses import replace
from datetime import date
from os import PathLike
from pathlib import Path
from typing import Any

import polars as pl

from pancrisk.cohort.extraction import RecordsSource
from pancrisk.core.dates import to_day_number
from pancrisk.errors import InputError
from pancrisk.programme.audit_log import append_log, get_system_user
from pancrisk.programme.board import compute_board_figures
from pancrisk.programme.board_inputs import PopulationCache, fetch_board_inputs
from pancrisk.programme.board_sections import build_board_results
from pancrisk.programme.database import ProgrammeSource, open_programme
from pancrisk.programme.follow_up import (
    ABSENT_PEOPLE_NOTE,
    apply_follow_up,
    check_not_stale,
    count_absent_people,
    fetch_invitations,
    match_scans,
    read_follow_up,
)
from pancrisk.programme.queries import get_lists
from pancrisk.programme.settings import fetch_settings
from pancrisk.report.job_result import JobResult
from pancrisk.report.rendering.figures.worker import start_figure_workers
from pancrisk.report.rendering.writer import check_report_directories, write_reports
from pancrisk.scoring.model_records import open_model_records, parse_list_date
from pancrisk.spec.loading import StudySource
from pancrisk.utils.atomic_write import lock_output_directory
from pancrisk.utils.parallel import limit_jobs


def report_programme(
    programme: ProgrammeSource,
    records: RecordsSource,
    out: str | PathLike[str],
    *,
    on: date | str | None = None,
    site: StudySource | None = None,
    jobs: int | None = None,
    memory: str | int | None = None,
    spark: Any = None,
) -> JobResult:
    """Write the board's report to `out`, and its exact copy to `out` with the suffix `.internal`.

    No list or status is changed.

    Parameters
    ----------
    programme : str, path or ProgrammeFile
    records : str or path
        The latest records, for scans, diagnoses, deaths and departures.
    out : str or path
        The output directory.
    on : date or str, optional
        The last day of follow-up. The default is the end of the records.
    site : str or path, optional
        A site or study file, for its `[records]` and `[concepts]`.
    jobs, memory, spark : optional
        As for `worklist`.

    Returns
    -------
    JobResult
        The content of results.json in `out`, with its tables and figures.

    Raises
    ------
    InputError
        If the programme has no list, or the records are older than its latest list.
    """
    programme = open_programme(programme)
    requested_date = None if on is None else parse_list_date(on)
    if not (lists := get_lists(programme)):
        raise InputError(
            f"{programme.path} has no list yet. Run `pancrisk programme update` first."
        )
    if requested_date is not None and requested_date < lists[0].date:
        raise InputError(f"on must not be before the latest list, of {lists[0].date}, got {on}.")
    check_report_directories(Path(out))
    with programme.read() as connection:
        inputs = fetch_board_inputs(connection, PopulationCache())
        settings, invitations = fetch_settings(connection)[2], fetch_invitations(connection)
    with limit_jobs(jobs), lock_output_directory(out), start_figure_workers():
        with open_model_records(
            inputs.model, records, site, jobs=jobs, memory=memory, spark=spark
        ) as opened:
            day = to_day_number(requested_date) if requested_date else opened.records.end_day
            follow_up = read_follow_up(opened.records, inputs.model, settings.scan_concepts, day)
        with programme.read() as connection:
            check_not_stale(connection, follow_up.day)
        remarks = list(follow_up.remarks)
        if count_absent_people(inputs.people, follow_up):
            remarks.append(f"Some {ABSENT_PEOPLE_NOTE}")
        scans = match_scans(invitations, follow_up.scans).with_columns(status=pl.lit("scanned"))
        inputs = replace(
            inputs,
            people=apply_follow_up(inputs.people, follow_up),
            invitations=inputs.invitations.update(scans, on="id"),
        )
        simulated = next(
            filter(None, [opened.simulated, *(item.simulated for item in lists)]), None
        )
        figures = compute_board_figures(inputs, follow_up.day)
        results = build_board_results(figures, inputs.model, settings, simulated, remarks)
        with programme.write() as connection:
            append_log(connection, get_system_user(), "report", as_of=figures.as_of)
        release = write_reports(results, Path(out))
    return JobResult(results, release)
