"""SQL engines. Each executes the portable SQL of `records.sql` and returns data frames."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any
from uuid import uuid4

import polars as pl

from pancrisk.errors import InputError, format_suggestion
from pancrisk.records.parse_cache import ParseCache
from pancrisk.utils.temp_directories import PrivateDirectory

BATCH_ROWS = 500_000
MAX_PARTITION_ROWS = 25_000_000
TYPE_ERROR_MESSAGE = (
    "a column of the records contains text where a date or a number belongs. Give the database's "
    "columns the types that the format specifies."
)


class Engine(ABC):
    """A query executor that owns its temporary tables until it is closed."""

    def __init__(self) -> None:
        self._prefix = f"pancrisk_{uuid4().hex[:8]}"
        self._name_count = 0
        self.inputs: list[Path] = []
        """The paths of the input files, which no output may overwrite."""
        self.parse_cache = ParseCache()
        """The cache through which readers parse text files. By default it stores nothing."""
        self._temp_directory: PrivateDirectory | None = None

    @abstractmethod
    def iter_batches(self, select: str) -> Iterator[pl.DataFrame]:
        """Yield the unordered rows of `select` as one or more frames.

        No other query may run until the iterator is exhausted.
        """

    @abstractmethod
    def create_temp_table(self, select: str) -> str:
        """Store the rows of `select` in a temporary table, and return its name."""

    @abstractmethod
    def load_frame(self, frame: pl.DataFrame) -> str:
        """Store `frame` in a temporary table, and return its name."""

    @abstractmethod
    def drop_table(self, table: str) -> None: ...

    @abstractmethod
    def get_tables(self, schema: str | None, required_table: str = "person") -> dict[str, str]:
        """Return a FROM expression for each table and view in `schema`, by lower-case name.

        The schema must contain `required_table`.
        """

    def list_tables(self) -> list[tuple[str, str]]:
        """Return every (schema, table) pair, or none if the engine has no inexpensive catalog."""
        return []

    def scan_parquet(self, paths: Sequence[Path]) -> str:
        """Return a FROM expression that reads the user's Parquet files at `paths`."""
        return self.load_frame(pl.read_parquet(list(paths), glob=False))

    def scan_temp_parquet(self, paths: Sequence[Path]) -> str:
        """Return a FROM expression that reads Parquet files in this engine's temporary directory."""
        return self.load_frame(pl.read_parquet(list(paths), glob=False))

    def get_partition_count(self, rows: int) -> int:
        """Return the number of partitions in which `map_partitions` should process `rows` rows."""
        return rows // MAX_PARTITION_ROWS + 1

    def map_partitions[Result](
        self,
        select: str,
        key: str,
        key_count: int,
        partition_size: int,
        function: Callable[[range, pl.DataFrame], Iterable[Result]],
    ) -> Iterator[Result]:
        """Yield the results of `function` for each range of `partition_size` keys and its rows.

        The column `key` of `select` is an integer from 0 up to `key_count`. The order of the
        results is not fixed, and other queries may run between them.
        """
        for start in range(0, key_count, partition_size):
            keys = range(start, min(start + partition_size, key_count))
            condition = f"{key} >= {keys.start} AND {key} < {keys.stop}"
            yield from function(keys, self.fetch(f"SELECT * FROM ({select}) s WHERE {condition}"))

    def fetch(self, select: str) -> pl.DataFrame:
        return pl.concat(self.iter_batches(select))

    def fetch_row(self, select: str) -> tuple[Any, ...]:
        return self.fetch(select).row(0)

    def build_date_number(self, day: str) -> str:
        """Return SQL that converts days since 1970-01-01 to the integer YYYYMMDD."""
        date = f"(CAST('1970-01-01' AS DATE) + CAST({day} AS INTEGER))"
        return (
            f"(EXTRACT(YEAR FROM {date}) * 10000 + EXTRACT(MONTH FROM {date}) * 100"
            f" + EXTRACT(DAY FROM {date}))"
        )

    def generate_name(self) -> str:
        self._name_count += 1
        return f"{self._prefix}_{self._name_count}"

    @property
    def temp_directory(self) -> Path:
        """A temporary directory that only the current user can read."""
        self._temp_directory = self._temp_directory or PrivateDirectory()
        return self._temp_directory.path

    def create_temp_path(self) -> Path:
        """Return an unused path for a Parquet file in `temp_directory`."""
        return self.temp_directory / f"{self.generate_name()}.parquet"

    def close(self) -> None:
        if self._temp_directory is not None:
            self._temp_directory.close()
            self._temp_directory = None


def choose_schema(
    tables: Sequence[tuple[str, str]], requested_schema: str | None, required_table: str
) -> str:
    """Return `requested_schema`, or else the only schema in `tables` that has `required_table`."""
    schemas = sorted({schema for schema, table in tables if table.lower() == required_table})
    if requested_schema is not None:
        matches = [schema for schema in schemas if schema.lower() == requested_schema.lower()]
        if not matches:
            raise InputError(
                f"the database has no schema {requested_schema!r} "
                f"with a {required_table} table that this "
                f"user can read.{format_suggestion(requested_schema, schemas)}"
            )
        return requested_schema if requested_schema in matches else matches[0]
    if not schemas:
        raise InputError("the database has no OMOP person table that this user can read.")
    if len(schemas) > 1:
        raise InputError(
            f"the database has OMOP tables in several schemas: {', '.join(schemas)}. "
            "Name one as database_schema under [records]."
        )
    return schemas[0]


def create_missing_extra_error(feature_name: str, extra: str) -> InputError:
    return InputError(
        f'{feature_name} needs the extra {extra!r}. Install it with: pip install "pancrisk[{extra}]"'
    )
