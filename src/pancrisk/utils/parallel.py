"""Threads for work that releases the GIL: numba's `nogil` kernels, BLAS and NumPy.

Only the outermost `map_threads` runs in parallel, so a kernel uses every core when called alone and
one core inside a resample. Callers partition their work independently of the worker count, so that
results do not depend on it.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import cache

from joblib import cpu_count
from threadpoolctl import ThreadpoolController

from pancrisk.errors import InputError

_jobs: ContextVar[int | None] = ContextVar("jobs", default=None)


@cache
def _count_cores() -> int:
    return int(cpu_count())  # honours affinity and a container's quota


def get_thread_count() -> int:
    """Return the number of threads that the caller may use."""
    return _jobs.get() or _count_cores()


@contextmanager
def limit_jobs(count: int | None) -> Iterator[None]:
    """Use at most `count` threads inside the block; None keeps the present limit."""
    if count is not None and count < 1:
        raise InputError(f"jobs must be a positive integer, got {count}.")
    token = _jobs.set(count or _jobs.get())
    try:
        yield
    finally:
        _jobs.reset(token)


@cache
def _get_blas_controller() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  # the controller sees only libraries that are loaded

    return ThreadpoolController()


def limit_blas_threads() -> AbstractContextManager[object]:
    """Return a context manager that limits BLAS to one thread, to avoid oversubscription."""
    return _get_blas_controller().limit(limits=1, user_api="blas")


def map_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> list[Result]:
    """Return `[function(item) for item in items]`, computed on the available threads."""
    items = list(items)
    worker_count = min(get_thread_count(), len(items))
    if worker_count <= 1:
        return [function(item) for item in items]
    with (
        limit_blas_threads(),
        ThreadPoolExecutor(worker_count, "pancrisk", _jobs.set, (1,)) as pool,
    ):
        return list(pool.map(function, items))


def iter_threads[Item, Result](
    function: Callable[[Item], Result], items: Collection[Item]
) -> Iterator[Result]:
    """Yield `function` of each of `items` in order, while threads compute the next few results.

    BLAS is not limited, because the caller runs between the results.
    """
    worker_count = min(get_thread_count(), len(items))
    if worker_count <= 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(worker_count, "pancrisk", _jobs.set, (1,)) as pool:
        yield from pool.map(function, items, buffersize=worker_count + 1)
