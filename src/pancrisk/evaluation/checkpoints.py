"""Checkpoints each finished resample on disk, so that an interrupted run can resume."""

import hashlib
import json
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import cache
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from pancrisk.evaluation.execution import execute_resamples
from pancrisk.evaluation.resample import ResampleResult, ResampleTask
from pancrisk.utils.atomic_write import atomic_file
from pancrisk.utils.progress import log_notice, log_progress, track_progress

_DIRECTORY_NAME = re.compile(r"resamples-[0-9a-f]{24}")
_ARRAY_FIELDS = ("rows", "risk", "band", "stability_risk")


def get_checkpoint_directories(out: Path) -> tuple[Path, Path]:
    """Return the checkpoint roots of a run into `out`: for its main and its published procedure."""
    root = Path(f"{out.resolve()}.work")
    return root, root / "published"


@contextmanager
def manage_checkpoints(out: Path) -> Iterator[tuple[Path, Path]]:
    """Yield the checkpoint roots. Remove them on success, and log their path on failure."""
    roots = get_checkpoint_directories(out)
    try:
        yield roots
    except BaseException:
        if any(
            any(directory.rglob("*.npz"))
            for root in roots
            for directory in _list_checkpoint_directories(root)
        ):
            log_notice(
                f"Finished resamples are kept in {roots[0]}, which holds patients' risks. "
                "Run the same command to resume, or delete that directory."
            )
        else:
            discard_checkpoints(*roots)
        raise
    discard_checkpoints(*roots)


def prepare_checkpoint_directory(root: Path, task: ResampleTask) -> Path:
    """Create the directory for this study, data, seed and code, and remove stale ones in `root`."""
    identity = [
        task.study.model_dump_json(),
        task.dataset.fingerprint,
        task.seed,
        _hash_source_code(),
    ]
    directory = root / f"resamples-{hashlib.sha256(repr(identity).encode()).hexdigest()[:24]}"
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    for other in _list_checkpoint_directories(root):
        if other != directory:
            shutil.rmtree(other)
    directory.mkdir(mode=0o700, exist_ok=True)
    return directory


def discard_checkpoints(*roots: Path) -> None:
    """Remove the checkpoints in `roots`, leaving any other files."""
    for root in reversed(roots):
        for directory in _list_checkpoint_directories(root):
            shutil.rmtree(directory, ignore_errors=True)
        with suppress(OSError):  # it is absent, or holds something else
            root.rmdir()


def _list_checkpoint_directories(root: Path) -> list[Path]:
    return [directory for directory in root.glob("*") if _DIRECTORY_NAME.fullmatch(directory.name)]


def run_resamples(task: ResampleTask, directory: Path | None) -> list[ResampleResult]:
    indices = range(len(task.splits))
    results = {
        i: loaded
        for i in indices
        if directory and (loaded := _load_resample(directory / f"{i}.npz"))
    }
    if results:
        log_progress(f"Resuming: {len(results)} of {len(indices)} resamples were already finished")
    pending_indices = [index for index in indices if index not in results]
    with track_progress("Refitting in each resample", len(pending_indices)) as advance:

        def store_result(index: int, resample: ResampleResult) -> None:
            results[index] = resample
            if directory is not None:
                _save_resample(resample, directory / f"{index}.npz")
            advance()

        execute_resamples(task, pending_indices, store_result)
    return [results[index] for index in indices]


def _save_resample(resample: ResampleResult, path: Path) -> None:
    fields = asdict(resample)
    arrays = {name: fields.pop(name) for name in _ARRAY_FIELDS}
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)  # private even if it was deleted
    with atomic_file(path) as temporary, temporary.open("wb") as file:
        np.savez(file, rest=json.dumps(fields), **arrays)


def _load_resample(path: Path) -> ResampleResult | None:
    try:
        with np.load(path) as stored:
            return ResampleResult(
                **json.loads(str(stored["rest"])), **{n: stored[n] for n in _ARRAY_FIELDS}
            )
    except OSError, ValueError, KeyError, EOFError, BadZipFile:
        return None


@cache
def _hash_source_code() -> str:
    """Hash the whole package, so that a change to any module invalidates the checkpoints."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()
