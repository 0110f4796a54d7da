"""Decompresses and decodes text files."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from charset_normalizer import from_bytes

from pancrisk.errors import InputError
from pancrisk.utils.limits import MAX_TABLE_LINE_BYTES, MEGABYTE, check_decompressed_size

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def detect_encoding(data: bytes, source: object = "the file") -> str:
    """Return the first of `_ENCODINGS` that decodes `data`.

    charset-normalizer's own ranking would decode UTF-8 `≥5` as `â‰¥5`.
    """
    matches = from_bytes(data, cp_isolation=_ENCODINGS, threshold=100, preemptive_behaviour=False)
    if not matches:
        raise _build_encoding_error(source)
    return min((match.encoding for match in matches), key=_ENCODINGS.index)


def detect_file_encoding(path: Path) -> str:
    """Detect the encoding of the file at `path` from its first non-ASCII block."""
    with _open_bytes(path) as file:
        while block := file.read(MEGABYTE // 4):
            check_decompressed_size(file.tell(), path)
            if not block.isascii():
                # End at a character boundary: the end of a line, or an even length in UTF-16.
                remainder = b"" if b"\0" in block else file.readline(MAX_TABLE_LINE_BYTES)
                return detect_encoding(block + remainder, path)
    return "ascii"


def is_gzipped(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


@contextmanager
def open_lines(path: Path, encoding: str) -> Iterator[Iterator[str]]:
    """Yield an iterator of decompressed lines with their line endings, enforcing the size limits."""

    def iter_lines(file: IO[str]) -> Iterator[str]:
        size = 0
        while line := file.readline(MAX_TABLE_LINE_BYTES):
            if len(line) == MAX_TABLE_LINE_BYTES:
                raise InputError(
                    f"{path} has a line of over {MAX_TABLE_LINE_BYTES // MEGABYTE} MB, which is the "
                    "limit. Check that it is a table."
                )
            yield line if size else line.removeprefix("\ufeff")
            size += len(line)
            check_decompressed_size(size, path)

    with _open_bytes(path) as binary, io.TextIOWrapper(binary, encoding, newline="") as file:
        try:
            yield iter_lines(file)
        except UnicodeError:
            raise _build_encoding_error(path) from None


@contextmanager
def _open_bytes(path: Path) -> Iterator[IO[bytes]]:
    try:
        with gzip.open(path) if is_gzipped(path) else path.open("rb") as file:
            yield cast(IO[bytes], file)
    except gzip.BadGzipFile, EOFError, zlib.error:
        raise InputError(f"{path} is damaged or truncated. Copy it again.") from None


def _build_encoding_error(source: object) -> InputError:
    return InputError(
        f"{source} is not text in UTF-8, UTF-16 or Windows-1252 throughout. Save it as UTF-8."
    )
