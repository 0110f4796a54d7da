"""What every job does first and last: check its parameters, lock its output, write its report."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

from pancrisk.errors import InputError
from pancrisk.model import Model
from pancrisk.report.content import Results
from pancrisk.report.job_result import JobResult
from pancrisk.report.rendering.figures.worker import start_figure_workers
from pancrisk.report.rendering.writer import (
    check_report_directories,
    get_internal_directory,
    write_reports,
)
from pancrisk.tables import check_writable, write_table
from pancrisk.utils.atomic_write import lock_output_directory
from pancrisk.utils.parallel import limit_jobs
from pancrisk.utils.progress import log_progress

type StrPath = str | PathLike[str]


@contextmanager
def start_job(
    data: object, out: StrPath | None, predictions: StrPath | None, seed: int, jobs: int | None
) -> Iterator[ExitStack]:
    """Check the parameters, then limit the threads and lock `out` for the duration of a job."""
    if seed < 0:
        raise InputError(f"seed must be a non-negative integer, got {seed}.")
    if out is not None:
        check_report_directories(Path(out))
    if predictions is not None:
        check_writable(Path(predictions), data)
        if is_in_reports(predictions, out):
            raise InputError(
                f"{predictions} is inside {out}, which is made to be shared, or its .internal "
                "directory, which is replaced. Predictions are patients' rows: specify a file "
                "outside it."
            )
    with ExitStack() as stack:
        stack.enter_context(limit_jobs(jobs))
        if out is not None:
            stack.enter_context(lock_output_directory(out))
            stack.enter_context(start_figure_workers())
        yield stack


def check_model_not_replaced(model: StrPath | Model, out: StrPath | None) -> None:
    if isinstance(model, str | PathLike) and Path(model).exists() and is_in_reports(model, out):
        raise InputError(
            f"{out} holds the model, or its .internal directory does, and it would be replaced. "
            "Specify another output directory."
        )


def is_in_reports(path: Any, out: StrPath | None) -> bool:
    directories = () if out is None else (Path(out), get_internal_directory(Path(out)))
    return any(Path(path).resolve().is_relative_to(root.resolve()) for root in directories)


def finish_job(results: Results, out: StrPath | None, predictions: StrPath | None) -> JobResult:
    release = None
    if out is not None:
        log_progress("Writing the report")
        release = write_reports(results, Path(out))
    if predictions is not None:
        write_table(results.predictions, Path(predictions), simulated=results.simulated)
    return JobResult(results, release)
