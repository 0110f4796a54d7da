"""Render each report's figures in a process of its own, as Matplotlib holds the GIL.

A worker runs this module: it imports Matplotlib while the job computes, answers one request and
exits. `multiprocessing` would either fork a process that has threads or run the user's script again.
"""

import gc
import json
import os
import pickle
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar

from pancrisk.document.disclosure_control import Released
from pancrisk.report.rendering.figures.rendered import RenderedFigure
lazy from pancrisk.utils.parallel import get_thread_count

type Worker = subprocess.Popen[bytes]

WORKER_COUNT = 2
_idle_workers: ContextVar[list[Worker] | None] = ContextVar("idle_workers", default=None)


@contextmanager
def start_figure_workers() -> Iterator[None]:
    """Keep workers ready for `take_worker` inside the block, unless only one thread is allowed."""
    workers = _idle_workers.get() or []
    with ExitStack() as stack:
        stack.enter_context(_idle_workers.set(workers))
        with suppress(OSError):  # The caller then renders the figures itself.
            while get_thread_count() > 1 and len(workers) < WORKER_COUNT:
                workers.append(stack.enter_context(_start_worker()))
                stack.callback(workers[-1].kill)
        yield


def _start_worker() -> Worker:
    return subprocess.Popen(
        [sys.executable or "", "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
    )


def take_worker() -> Worker | None:
    workers = _idle_workers.get()
    return workers.pop() if workers else None


def render_in_worker(
    worker: Worker | None, figures: Sequence[Released], stamp: str, banner: str
) -> dict[str, RenderedFigure] | None:
    """Return the result of `render_figures`, or None if `worker` is None or fails."""
    if worker is None:
        return None
    try:
        output, _ = worker.communicate(json.dumps([figures, stamp, banner]).encode() + b"\n")
        rendered: dict[str, RenderedFigure] = pickle.loads(output)
    except OSError, ValueError, EOFError, pickle.UnpicklingError:
        return None
    return rendered


def _answer_request() -> None:
    gc.disable()
    import matplotlib.backends.backend_svg  # noqa: F401  # otherwise imported by the first savefig

    from pancrisk.report.rendering.figures.encoding import render_figures

    figures, stamp, banner = json.loads(sys.stdin.buffer.readline())
    pickle.dump(render_figures(figures, stamp, banner=banner), sys.stdout.buffer)
    sys.stdout.flush()
    os._exit(0)  # Freeing the figures would delay the caller.


if __name__ == "__main__":
    _answer_request()
