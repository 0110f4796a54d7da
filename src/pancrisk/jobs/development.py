"""`run`: develop and internally validate the models of a study."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from pancrisk.errors import InputError
from pancrisk.evaluation.checkpoints import (
    manage_checkpoints,
)
from pancrisk.evaluation.execution import use_cluster
from pancrisk.jobs.lifecycle import StrPath, finish_job, start_job
from pancrisk.pipeline.development import develop_models, drop_unused_columns
from pancrisk.report.development_report import build_development_report
from pancrisk.report.job_result import JobResult
from pancrisk.spec.loading import StudySource, get_base_directory, load_study
from pancrisk.utils.progress import log_progress


def run(
    study: StudySource,
    data: object,
    out: StrPath | None = None,
    *,
    seed: int = 0,
    as_published: bool = False,
    quick: bool = False,
    jobs: int | None = None,
    memory: str | int | None = None,
    spark: Any = None,
    predictions: StrPath | None = None,
) -> JobResult:
    """Fit and validate a study's models.

    Parameters
    ----------
    study : str, path or Study
        A bundled study's name, the path of a study file, or a study.
    data : str, path or data frame
        A table, a pandas or Polars frame, or a set of records.
    out : str or path, optional
        The directory for the releasable report and the models. The exact report is written
        beside it, with the suffix `.internal`. By default nothing is written.
    seed : int, default 0
    as_published : bool, default False
        Also run the paper's own procedure, from the study's `[as_published]`.
    quick : bool, default False
        Use fewer resamples and less tuning, for a first look.
    jobs : int, optional
        The number of threads. The default is one per core.
    memory : str or int, optional
        The memory limit for reading records, such as "4GB".
    spark : str or SparkSession, optional
        The Spark master URL or session on which to run queries and resamples.
    predictions : str or path, optional
        A file outside `out` for each person's held-out risk.

    Returns
    -------
    JobResult

    Raises
    ------
    InputError
        If the study or the data cannot be used, or `out` cannot be replaced.
    """
    loaded_study = load_study(study)
    published_study = loaded_study.published() if as_published else None
    if as_published and published_study is None:
        raise InputError(
            "This study has no [as_published] section, so there is nothing to compare."
        )
    with start_job(data, out, predictions, seed, jobs) as stack:
        checkpoints = (
            (None, None) if out is None else stack.enter_context(manage_checkpoints(Path(out)))
        )
        develop = partial(
            develop_models,
            data=data,
            base_directory=get_base_directory(study),
            seed=seed,
            quick=quick,
            memory=memory,
            spark=stack.enter_context(use_cluster(spark)),
        )
        published_run = None
        if published_study is not None:  # first, so that only one full table is in memory at a time
            log_progress("Running the paper's own procedure")
            published_run = drop_unused_columns(
                develop(published_study, checkpoint_directory=checkpoints[1])
            )
            log_progress("Running the default procedure")
        study_run = develop(loaded_study, checkpoint_directory=checkpoints[0])
        study_run = replace(study_run, published_run=published_run)
        return finish_job(build_development_report(study_run), out, predictions)
