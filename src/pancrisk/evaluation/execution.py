"""Executes resamples on threads or on a cluster."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from itertools import batched
from typing import Any

from joblib import Parallel, delayed, effective_n_jobs
from joblib.parallel import ThreadingBackend, get_active_backend

from pancrisk.evaluation.resample import ResampleResult, ResampleTask
from pancrisk.spec.learners import AutoOptions, Regression
from pancrisk.utils.parallel import limit_blas_threads, limit_jobs, map_threads
lazy from pancrisk.records.engines.spark_tasks import use_spark_backend

_MIN_THREADED_ROWS = 5_000
_MIN_THREADED_CELLS = 250_000


def use_cluster(spark: Any) -> AbstractContextManager[Any]:
    """Return a context in which resamples run on the executors of `spark`. It yields the session."""
    if spark is None:
        return nullcontext()
    return use_spark_backend(spark)


def execute_resamples(
    task: ResampleTask, pending_indices: list[int], on_result: Callable[[int, ResampleResult], None]
) -> None:
    """Run `task` for `pending_indices` on threads, unless another joblib backend is active."""
    if isinstance(get_active_backend(prefer="threads")[0], ThreadingBackend):
        if _is_interpreter_bound(task):
            for index in pending_indices:
                on_result(index, _run_single_threaded(task, index))
        else:
            map_threads(lambda index: on_result(index, task(index)), pending_indices)
        return
    for batch in batched(pending_indices, 2 * effective_n_jobs(-1), strict=False):
        finished = Parallel(n_jobs=-1)(
            delayed(_run_single_threaded)(task, index) for index in batch
        )
        for index, resample in zip(batch, finished, strict=True):
            on_result(index, resample)


def _is_interpreter_bound(task: ResampleTask) -> bool:
    """Return whether a refit mostly holds the GIL. Two threads then take longer than one."""
    row_count = len(task.dataset)
    return (
        row_count < _MIN_THREADED_ROWS
        and row_count * len(task.dataset.variables) < _MIN_THREADED_CELLS
        and all(isinstance(learner, Regression | AutoOptions) for learner in task.study.models)
    )


def _run_single_threaded(task: ResampleTask, index: int) -> ResampleResult:
    """Run `task` on one thread, BLAS included."""
    with limit_jobs(1), limit_blas_threads():
        return task(index)
