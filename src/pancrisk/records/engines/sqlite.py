"""An in-memory SQLite engine for a few people's records.

On so few rows the cost of a query is its planning, which takes SQLite about a tenth of DuckDB's
time. Each engine is a separate database, and writes no file.
"""

import hashlib
import sqlite3
import unicodedata
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import polars as pl

from pancrisk.records import sql
from pancrisk.records.engines import Engine

_MIN_VERSION = (3, 46)
"""An earlier parser has a fixed stack, which a cohort's nested subqueries can overflow."""
_SPACES = "".join(
    character for character in map(chr, range(0x3001)) if unicodedata.category(character) == "Zs"
)


def _skip_nulls(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *values: function((value for value in values if value is not None), default=None)


def _propagate_null(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *values: None if None in values else function(*values)


_FUNCTIONS = {
    "LEAST": _skip_nulls(min),
    "GREATEST": _skip_nulls(max),
    "LOWER": _propagate_null(str.lower),
    "TRIM": _propagate_null(lambda text: text.strip(_SPACES)),
    "STRPOS": _propagate_null(lambda text, part: text.find(part) + 1),
    "MD5": _propagate_null(
        lambda text: hashlib.md5(text.encode(), usedforsecurity=False).hexdigest()
    ),
}
"""DuckDB's functions that SQLite lacks, or has only for ASCII text."""


@cache
def is_sqlite_supported() -> bool:
    """Return whether Python's SQLite library can run the portable SQL."""
    connection = sqlite3.connect(":memory:")
    (has_math,) = connection.execute(
        "SELECT sqlite_compileoption_used('ENABLE_MATH_FUNCTIONS')"
    ).fetchone()
    connection.close()
    return bool(has_math) and sqlite3.sqlite_version_info >= _MIN_VERSION


class SQLiteEngine(Engine):
    def __init__(self) -> None:
        super().__init__()
        self._connection = sqlite3.connect(":memory:", check_same_thread=False)
        self._connection.execute("PRAGMA temp_store = MEMORY")
        for name, function in _FUNCTIONS.items():
            argument_count = 1 if name in ("LOWER", "TRIM") else -1
            self._connection.create_function(name, argument_count, function, deterministic=True)

    def iter_batches(self, select: str) -> Iterator[pl.DataFrame]:
        cursor = self._connection.execute(select)
        rows = cursor.fetchall()
        yield pl.DataFrame(
            [
                _create_series(name, [row[index] for row in rows])
                for index, (name, *_) in enumerate(cursor.description)
            ]
        )

    def fetch_row(self, select: str) -> tuple[Any, ...]:
        return tuple(self._connection.execute(select).fetchone())

    def create_temp_table(self, select: str) -> str:
        table = self.generate_name()
        self._connection.execute(f"CREATE TABLE {table} AS {select}")
        return table

    def load_frame(self, frame: pl.DataFrame) -> str:
        table = self.generate_name()
        columns = (
            f"{sql.quote_identifier(name)} "
            + ("INTEGER" if dtype.is_integer() else "REAL" if dtype.is_float() else "TEXT")
            for name, dtype in frame.schema.items()
        )
        self._connection.execute(f"CREATE TABLE {table} ({', '.join(columns)})")
        placeholders = ", ".join("?" * frame.width)
        self._connection.executemany(f"INSERT INTO {table} VALUES ({placeholders})", frame.rows())
        return table

    def drop_table(self, table: str) -> None:
        self._connection.execute(f"DROP TABLE {table}")

    def get_tables(self, schema: str | None, required_table: str = "person") -> dict[str, str]:
        return {}  # it is never attached to a user's database

    def build_date_number(self, day: str) -> str:
        return f"CAST(STRFTIME('%Y%m%d', ({day}) * 86400, 'unixepoch') AS INTEGER)"

    def close(self) -> None:
        self._connection.close()
        super().close()


def _create_series(name: str, values: list[Any]) -> pl.Series:
    """Return a series of the widest type in `values`, as SQLite's columns have no type.

    With no value it is of integers, which can be summed, and cast to any other type.
    """
    types = set(map(type, values))
    dtype = pl.String if str in types else pl.Float64 if float in types else pl.Int64
    return pl.Series(name, values, dtype, strict=False)
