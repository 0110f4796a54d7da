"""An optional cache of parsed input files, in a directory that the user names.

An entry's name is a digest of everything that determines it: the files' paths and contents, the
reading options, and the code that parses them. An entry therefore cannot be stale, and none is
ever migrated. Entries of changed files or of another release are deleted.
"""

import hashlib
import json
import os
import shutil
import stat
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import date
from functools import cache
from pathlib import Path
from typing import Any

import polars as pl

from pancrisk.errors import InputError
from pancrisk.utils.atomic_write import atomic_directory, atomic_file
from pancrisk.utils.parallel import iter_threads
from pancrisk.utils.progress import log_notice

CACHE_VARIABLE = "PANCRISK_CACHE"
FORMAT_VERSION = 1
_MARKER_FILE, _ENTRY_FILE = "pancrisk-cache.json", "entry.json"
_ENTRY_PREFIX = "entry-"
_PARSER_PACKAGES = ("core", "records", "tables", "utils")
_SLOW_PARSE_SECONDS = 5

_directory: ContextVar[Path | None] = ContextVar("cache_directory", default=None)


@dataclass(frozen=True, slots=True)
class ParsedFiles:
    paths: list[Path]
    """The Parquet files that a parser wrote."""
    metadata: Any
    """The rest of its result, as JSON values. A tuple may come back as a list."""


@contextmanager
def use_cache_directory(directory: Path | None) -> Iterator[None]:
    """Cache in `directory` inside the block, instead of the one that `CACHE_VARIABLE` names."""
    token = _directory.set(directory)
    try:
        yield
    finally:
        _directory.reset(token)


def get_cache_directory() -> Path | None:
    """Return the resolved directory that `--cache` or `CACHE_VARIABLE` names, if either does."""
    name = _directory.get() or os.environ.get(CACHE_VARIABLE)
    return Path(name).expanduser().resolve() if name else None


def open_parse_cache() -> ParseCache:
    """Return the cache that the user has named, without its obsolete entries, or a disabled one."""
    if (directory := get_cache_directory()) is None:
        return ParseCache()
    _prepare_directory(directory)
    for entry in directory.glob(f"{_ENTRY_PREFIX}*"):
        if not _is_current(entry):
            shutil.rmtree(entry, ignore_errors=True)
    return ParseCache(directory)


class ParseCache:
    """Stores parsers' results in `directory`. With no directory, it only times the parsers."""

    def __init__(self, directory: Path | None = None) -> None:
        self._directory = directory
        self._uncached_seconds = 0.0

    def load_or_parse(
        self, paths: Sequence[Path], options: object, parse: Callable[[], ParsedFiles]
    ) -> ParsedFiles:
        """Return the result of `parse`, which must depend only on `paths` and `repr(options)`."""
        if self._directory is None:
            start_time = time.perf_counter()
            parsed = parse()
            self._uncached_seconds += time.perf_counter() - start_time
            return parsed
        sources = [_get_file_state(path) for path in paths]
        key = repr((_compute_parser_digest(), options, sources, _compute_digests(paths)))
        entry = self._directory / (_ENTRY_PREFIX + hashlib.sha256(key.encode()).hexdigest()[:32])
        if (cached := _load_entry(entry)) is not None:
            return cached
        parsed = parse()
        if sources == [_get_file_state(path) for path in paths]:  # unchanged during the parse
            _store_entry(entry, sources, parsed)
        return parsed

    def log_hint_if_slow(self) -> None:
        if self._uncached_seconds >= _SLOW_PARSE_SECONDS:
            _log_hint_once()


@cache
def _log_hint_once() -> None:
    log_notice(
        f"To parse these files only once, add --cache DIR or set {CACHE_VARIABLE}=DIR. "
        "DIR will contain patient data, so keep it as secure as the records."
    )


def _prepare_directory(directory: Path) -> None:
    """Create `directory` with owner-only permissions, or verify that it is already a cache."""
    marker = directory / _MARKER_FILE
    if not marker.is_file():
        # Another process may be writing the marker.
        names = {path.name for path in directory.glob("*")} - {_MARKER_FILE}
        if directory.is_file() or any(not name.startswith(".pancrisk-") for name in names):
            raise InputError(
                f"{directory} is not a pancrisk cache. Specify a new or empty directory for "
                f"--cache or {CACHE_VARIABLE}."
            )
        directory.mkdir(mode=stat.S_IRWXU, parents=True, exist_ok=True)
        with atomic_file(marker) as path:
            path.write_text(json.dumps({"format_version": FORMAT_VERSION}), encoding="utf-8")
        with suppress(FileExistsError), (directory / ".gitignore").open("xb") as file:
            file.write(b"*\n")
    try:
        is_supported = json.loads(marker.read_bytes())["format_version"] <= FORMAT_VERSION
    except ValueError, KeyError, TypeError:
        is_supported = False
    if not is_supported:
        raise InputError(
            f"the cache {directory} is damaged, or was written by a later version of pancrisk. "
            "Delete it, or specify another directory."
        )
    if os.name == "posix" and directory.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO):
        directory.chmod(stat.S_IRWXU)


def _is_current(entry: Path) -> bool:
    """Return whether `entry` is from this parser, and from files that still appear unchanged."""
    try:
        contents = json.loads((entry / _ENTRY_FILE).read_bytes())
        return contents["parser"] == _compute_parser_digest() and all(
            _get_file_state(Path(source[0])) == source for source in contents["sources"]
        )
    except OSError, ValueError, LookupError, TypeError:
        return False


def _load_entry(entry: Path) -> ParsedFiles | None:
    """Return the result stored in `entry`, or None if it is missing or corrupt."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        digests = json.loads((entry / _ENTRY_FILE).read_bytes())["digests"]
        metadata_path, *paths = _list_entry_paths(entry, len(digests))
        if _compute_digests([metadata_path, *paths]) == digests:
            return ParsedFiles(paths, json.loads(metadata_path.read_bytes()))
    shutil.rmtree(entry, ignore_errors=True)
    return None


def _store_entry(entry: Path, sources: list[list[Any]], parsed: ParsedFiles) -> None:
    if entry.exists():  # another process has stored it, and may be reading it
        return
    with atomic_directory(entry) as staging_directory:
        metadata_path, *paths = _list_entry_paths(staging_directory, len(parsed.paths) + 1)
        metadata_path.write_text(json.dumps(parsed.metadata), encoding="utf-8")
        for source_path, path in zip(parsed.paths, paths, strict=True):
            source_path.copy(path)
        contents = {
            "parser": _compute_parser_digest(),
            "sources": sources,
            "digests": _compute_digests([metadata_path, *paths]),
        }
        (staging_directory / _ENTRY_FILE).write_text(json.dumps(contents), encoding="utf-8")


def _list_entry_paths(entry: Path, count: int) -> list[Path]:
    # No reader takes this suffix for records, so a cache can be inside their directory.
    return [entry / f"{index}.cached" for index in range(count)]


def _get_file_state(path: Path) -> list[Any]:
    status = path.stat()
    return [str(path.absolute()), status.st_size, status.st_mtime_ns]


def _compute_digests(paths: Sequence[Path]) -> list[str]:
    return list(iter_threads(_compute_digest, paths))


def _compute_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _compute_parser_digest() -> str:
    # The century of a two-digit year depends on the current year.
    return f"{FORMAT_VERSION}-{date.today().year}-{pl.__version__}-{_compute_source_digest()}"


@cache
def _compute_source_digest() -> str:
    root, digest = Path(__file__).parents[1], hashlib.sha256()
    for package in _PARSER_PACKAGES:
        for path in sorted((root / package).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()
