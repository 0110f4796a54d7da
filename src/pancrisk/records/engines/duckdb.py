"""The in-process DuckDB engine, which spills to a private temporary directory."""

import glob
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import duckdb
import polars as pl

from pancrisk.errors import InputError
from pancrisk.records import sql
from pancrisk.records.engines import (
    BATCH_ROWS,
    MAX_PARTITION_ROWS,
    TYPE_ERROR_MESSAGE,
    Engine,
    choose_schema,
)
from pancrisk.records.engines.memory import parse_memory_size
from pancrisk.records.engines.parquet import get_time_zones, read_parquet_schema
from pancrisk.utils.parallel import get_thread_count

_ATTACHED = "records"
_MEMORY_FRACTION = 0.4
"""DuckDB's part of the limit. The rest is for the analysis table and untracked allocations."""
_BYTES_PER_THREAD = 250_000_000
_BYTES_PER_GROUPED_ROW = 100
_MAX_PARTITIONS = 16
"""Each partition rescans the records, unless they are sorted by person."""
_CONFIG = {"autoinstall_known_extensions": False, "preserve_insertion_order": False}
_SESSION_SETTINGS = (
    "SET TimeZone = 'UTC'; SET Calendar = 'gregorian'; SET enable_progress_bar = false"
)


class DuckDBEngine(Engine):
    def __init__(self, memory: int | None = None, database: Path | None = None) -> None:
        super().__init__()
        self._connection = duckdb.connect(
            config=_CONFIG | {"temp_directory": str(self.temp_directory / "spill")}
        )
        # DuckDB's own default follows a container's limit.
        default_limit = parse_memory_size(
            self.fetch_row("SELECT current_setting('memory_limit')")[0]
        )
        limit = int(_MEMORY_FRACTION * (memory or default_limit))
        threads = max(1, min(get_thread_count(), limit // _BYTES_PER_THREAD))
        self._grouped_rows = min(limit // _BYTES_PER_GROUPED_ROW, MAX_PARTITION_ROWS)
        self._execute(f"SET memory_limit = '{limit}B'; SET threads = {threads}")
        self._execute(_SESSION_SETTINGS)
        if database is None:
            # The queries put the smaller side of a join on the right. DuckDB can estimate a million
            # rows as one, and then hashes them. A database's own views may need its optimiser.
            self._execute("SET disabled_optimizers = 'join_order,build_side_probe_side'")
        else:
            try:
                self._execute(
                    f"ATTACH {sql.quote_literal(str(database))} AS {_ATTACHED} (READ_ONLY)"
                )
            except InputError:
                self.close()
                raise

    def iter_batches(self, select: str) -> Iterator[pl.DataFrame]:
        with _translate_errors():
            reader = self._connection.sql(select).to_arrow_reader(BATCH_ROWS)
            empty = True
            for batch in reader:
                empty = False
                yield pl.DataFrame(batch)
            if empty:
                yield pl.DataFrame(schema=pl.Schema(reader.schema))

    def get_partition_count(self, rows: int) -> int:
        return min(rows // self._grouped_rows + 1, _MAX_PARTITIONS)

    def create_temp_table(self, select: str) -> str:
        table = self.generate_name()
        self._execute(f"CREATE TEMPORARY TABLE {table} AS {select}")
        return table

    def load_frame(self, frame: pl.DataFrame) -> str:
        self._connection.register("incoming", frame.to_arrow())
        table = self.create_temp_table("SELECT * FROM incoming")
        self._connection.unregister("incoming")
        return table

    def drop_table(self, table: str) -> None:
        self._execute(f"DROP TABLE {table}")

    def list_tables(self) -> list[tuple[str, str]]:
        return self.fetch(
            "SELECT table_schema, table_name FROM information_schema.tables "
            f"WHERE table_catalog = '{_ATTACHED}'"
        ).rows()

    def get_tables(self, schema: str | None, required_table: str = "person") -> dict[str, str]:
        all_tables = self.list_tables()
        selected_schema = choose_schema(all_tables, schema, required_table)
        return {
            table.lower(): ".".join([_ATTACHED, *map(sql.quote_identifier, (table_schema, table))])
            for table_schema, table in all_tables
            if table_schema == selected_schema
        }

    def scan_parquet(self, paths: Sequence[Path]) -> str:
        """Return a FROM expression that applies each column's time zone, which DuckDB ignores."""
        paths_by_projection = defaultdict(list)
        for path in paths:
            zones = get_time_zones(read_parquet_schema(path)).items()
            local = (
                f"{_convert_time_zone(sql.quote_identifier(name), zone)} AS {sql.quote_identifier(name)}"
                for name, zone in zones
            )
            paths_by_projection[", ".join(local)].append(path)
        parts = (
            f"SELECT * {f'REPLACE ({local})' if local else ''} FROM {self.scan_temp_parquet(files)}"
            for local, files in paths_by_projection.items()
        )
        return f"({' UNION ALL BY NAME '.join(parts)})"

    def scan_temp_parquet(self, paths: Sequence[Path]) -> str:
        files = ", ".join(sql.quote_literal(glob.escape(str(path))) for path in paths)
        # Without can_have_nan, a file's least and greatest values are taken to rule NaN out.
        options = "union_by_name = true, binary_as_string = true, can_have_nan = true"
        return f"read_parquet([{files}], {options}, hive_partitioning = false)"

    def close(self) -> None:
        self._connection.close()
        super().close()

    def _execute(self, statement: str) -> None:
        with _translate_errors():
            self._connection.execute(statement)


def _convert_time_zone(column: str, zone: str) -> str:
    if zone.startswith(("+", "-")):
        offset = sql.quote_literal(zone.lstrip("+") + ":00")
        return f"timezone('UTC', {column}) + CAST({offset} AS INTERVAL)"
    return f"timezone({sql.quote_literal(zone)}, {column})"


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except duckdb.OutOfMemoryException:
        raise InputError(
            "the work does not fit in the memory and temporary disk space allowed. Raise "
            "--memory, or set TMPDIR (TEMP on Windows) to a directory on a larger disk."
        ) from None
    except duckdb.ConversionException:
        raise InputError(TYPE_ERROR_MESSAGE) from None
    except (duckdb.IOException, duckdb.InvalidInputException) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"the records cannot be read. {cause}") from None
