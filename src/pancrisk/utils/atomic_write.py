"""Atomic writes of output files and directories."""

import errno
import hashlib
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
lazy from concurrent.futures import ThreadPoolExecutor

from filelock import FileLock, Timeout

from pancrisk.errors import InputError
from pancrisk.utils.temp_directories import (
    NEW_DIRECTORY,
    OLD_DIRECTORY,
    create_staging_directory,
    remove_stale_directories,
    remove_stale_staging_directories,
)

MANIFEST = ".pancrisk"
"""The file that lists the paths written to an output directory."""

_SYSTEM_FILES = {".DS_Store", "Thumbs.db", "desktop.ini", MANIFEST}
_SYNC_THREAD_COUNT = 16  # a file system commits concurrent flushes together
_WRITE_BITS = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH
_NO_SPACE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def atomic_file(path: Path | str) -> Iterator[Path]:
    """Yield a staging file path, which replaces `path` if the block exits without an exception."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise InputError(f"{path} is not a file. Specify the name of a file to write.")
    check_not_read_only(path)
    with _explain_write_failure(path), create_staging_directory(target) as staging_directory:
        staging_path = staging_directory / NEW_DIRECTORY / target.name
        yield staging_path
        _sync_file(staging_path)
        if target.exists():
            shutil.copymode(target, staging_path)
        with _explain_permission_error(path):
            staging_path.replace(target)


@contextmanager
def atomic_directory(path: Path | str) -> Iterator[Path]:
    """Yield a staging directory, which replaces `path` if the block exits without an exception."""
    target = Path(path).resolve()
    check_replaceable(path)
    with _explain_write_failure(path), create_staging_directory(target) as staging_directory:
        staging_path = staging_directory / NEW_DIRECTORY
        yield staging_path
        (staging_path / MANIFEST).write_text(
            "\n".join(sorted(_iter_relative_paths(staging_path))), encoding="utf-8"
        )
        with ThreadPoolExecutor(_SYNC_THREAD_COUNT) as executor:
            list(executor.map(_sync_file, filter(Path.is_file, staging_path.rglob("*"))))
        check_replaceable(path)
        with _explain_permission_error(path):
            if target.exists() and not any(target.iterdir()):
                # An empty directory may be a mount point or the working directory: keep it.
                for child in sorted(
                    staging_path.iterdir(), key=lambda child: child.name != MANIFEST
                ):
                    shutil.move(child, target / child.name)
                return
            if target.exists():
                shutil.copymode(target, staging_path)
                target.rename(staging_directory / OLD_DIRECTORY)
            staging_path.rename(target)


def check_replaceable(path: Path | str) -> None:
    """Raise `InputError` unless `path` is absent, empty, or contains only pancrisk's outputs."""
    directory = Path(path).resolve()
    remove_stale_directories()
    remove_stale_staging_directories(directory)
    if not directory.exists():
        return
    if not directory.is_dir():
        raise InputError(f"{path} is a file. Specify a directory for the output.")
    manifest = directory / MANIFEST
    manifest_text = manifest.read_text("utf-8", "replace") if manifest.is_file() else ""
    manifest_paths = set(manifest_text.splitlines())
    unlisted_path = next(
        (name for name in _iter_relative_paths(directory) if name not in manifest_paths), None
    )
    if unlisted_path is not None:
        raise InputError(
            f"{path} contains {unlisted_path!r}, which pancrisk did not write, so the directory "
            "will not be replaced. Specify a new or empty directory."
        )
    for entry in (directory, *map(directory.joinpath, _iter_relative_paths(directory))):
        check_not_read_only(entry)
    if manifest_paths and Path.cwd().is_relative_to(directory):
        raise InputError(f"{path} cannot be replaced from inside it. Run from another directory.")


def check_not_read_only(path: Path | str) -> None:
    """Raise `InputError` if `path` exists and is read-only, which a rename would not respect."""
    target = Path(path)
    if target.exists() and not (target.stat().st_mode & _WRITE_BITS and os.access(path, os.W_OK)):
        raise InputError(
            f"{path} is read-only, so it will not be replaced. Make it writable, or specify another "
            "output path."
        )


@contextmanager
def lock_output_directory(path: os.PathLike[str] | str) -> Iterator[None]:
    """Lock the output directory `path` for one job. Raise `InputError` if it is already locked."""
    target = Path(path).resolve()
    digest = hashlib.sha256(os.fsencode(target.name.casefold())).hexdigest()[:16]
    lock_path = target.parent / f".pancrisk-{digest}.lock"
    lock = FileLock(lock_path, thread_local=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"Another pancrisk command is writing to {path}. Wait for it to finish, or give "
            "another output directory."
        ) from None
    except OSError, NotImplementedError:
        pass  # Some network drives have no locks. An unwritable parent is reported on writing.
    try:
        yield
    finally:
        lock.release()
        with suppress(OSError):
            lock_path.unlink()


@contextmanager
def _explain_write_failure(path: Path | str) -> Iterator[None]:
    """Name `path` when space runs out. Polars and DuckDB give the cause only in their message."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        for code in _NO_SPACE_ERRORS:
            if getattr(error, "errno", None) == code or os.strerror(code) in str(error):
                raise InputError(
                    f"{path} cannot be written: {os.strerror(code)}. Free some space there and in "
                    "the temporary directory, or specify another output path."
                ) from None
        raise


def _iter_relative_paths(directory: Path) -> Iterator[str]:
    for path in directory.rglob("*"):
        if path.name not in _SYSTEM_FILES:
            yield path.relative_to(directory).as_posix()


@contextmanager
def _explain_permission_error(path: Path | str) -> Iterator[None]:
    try:
        yield
    except PermissionError:
        raise InputError(
            f"{path} cannot be replaced. Close any program that has it open, such as Excel."
        ) from None


def _sync_file(file: Path) -> None:
    with file.open("ab") as stream:
        os.fsync(stream.fileno())
