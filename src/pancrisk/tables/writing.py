"""Writes tables as CSV, Excel or Parquet."""

import csv
import gzip
import io
from collections.abc import Collection, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import IO, cast

import polars as pl
import polars.selectors as cs

from pancrisk.core.table import Column, Table
from pancrisk.errors import InputError
from pancrisk.tables.cells import Cells
from pancrisk.tables.csv_escaping import FORMULA_START_PATTERN, NON_FORMULA_PATTERN, escape_formula
from pancrisk.tables.simulation_marker import MARKER_COLUMN
from pancrisk.utils.atomic_write import atomic_file, check_not_read_only
lazy from pancrisk.tables.excel_writer import write_workbook

_EXTENSIONS = (".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz", ".xlsx", ".parquet")


def to_frame(table: Table) -> pl.DataFrame:
    """Convert a `Table` to a Polars frame.

    Parameters
    ----------
    table : Table
        The typed columns.

    Returns
    -------
    polars.DataFrame
        Flags are 0 or 1, categories are enums, and missing values are null.
    """
    return pl.DataFrame([_to_series(name, column) for name, column in table.columns.items()])


def _to_series(name: str, column: Column) -> pl.Series:
    values = pl.Series(name, column.values, nan_to_null=True)
    if column.kind == "flag":
        return values.cast(pl.Int8)
    if column.kind == "date":
        return values.cast(pl.Int32).cast(pl.Date)
    if column.kind == "category":
        levels = pl.Series(name, list(column.levels), pl.String)
        return levels.cast(pl.Enum(levels.unique(maintain_order=True))).gather(
            values.cast(pl.UInt32)
        )
    return values


def check_writable(path: Path | str, *inputs: object) -> None:
    """Raise `InputError` if `path` is one of `inputs`, is read-only or has an unsupported extension."""
    files = (Path(input_path) for input_path in inputs if isinstance(input_path, str | PathLike))
    if Path(path).is_file() and any(
        input_path.is_file() and input_path.samefile(path) for input_path in files
    ):
        raise InputError(f"{path} is being read, and would be overwritten. Specify another name.")
    if not str(path).lower().endswith(_EXTENSIONS):
        raise InputError(f"{path}: end the name in .csv, .tsv, .csv.gz, .xlsx or .parquet.")
    check_not_read_only(path)


def write_table(
    table: Table | pl.DataFrame,
    path: Path | str,
    *,
    simulated: str | None = None,
    sheets: Mapping[str, pl.DataFrame] | None = None,
    choices: Mapping[str, Sequence[str]] | None = None,
    percentages: Collection[str] = (),
    headers: Mapping[str, str] | None = None,
    separator: str | None = None,
    verbatim: Collection[str] = (),
    known_ascii: Collection[str] = (),
) -> None:
    """Write a table atomically, in the format of the file extension.

    Parameters
    ----------
    table : Table or polars.DataFrame
        The table to write.
    path : path
        A .csv, .tsv, .txt, .csv.gz, .tsv.gz, .xlsx or .parquet file.
    simulated : str, optional
        A note that marks the table as simulated.
    sheets : mapping, optional
        Additional sheets of a workbook, by name.
    choices : mapping, optional
        The values of a workbook's drop-down lists, by column.
    percentages : collection of str
        The columns of fractions that a workbook displays as percentages.
    headers : mapping, optional
        The CSV or Excel header of each column, if it is not the column's name.
    separator : str, optional
        The CSV delimiter. With `;`, numbers have decimal commas.
    verbatim : collection of str
        CSV columns in which text that resembles a formula is not escaped.
    known_ascii : collection of str
        CSV columns that need no check for non-ASCII text.

    Raises
    ------
    InputError
        If `path` cannot be written, or its format cannot represent the table.
    """
    check_writable(path)
    frame = to_frame(table) if isinstance(table, Table) else table
    if simulated is not None:
        frame = frame.with_columns(pl.lit(simulated, pl.Enum([simulated])).alias(MARKER_COLUMN))
    titles = [(headers or {}).get(name, name) for name in frame.columns]
    name = Path(path).name.lower()
    if sheets and not name.endswith(".xlsx"):
        raise InputError(f"{path}: only a workbook has several sheets. End the name in .xlsx.")
    nested = [column.name for column in frame if column.dtype.is_nested()]
    if nested and not name.endswith(".parquet"):
        raise InputError(f"{path}: {nested[0]!r} contains lists, which only .parquet can keep.")
    with atomic_file(path) as staging_path:
        if name.endswith(".xlsx"):
            write_workbook(staging_path, frame, titles, sheets or {}, choices or {}, percentages)
            return
        with (
            gzip.open(staging_path, "wb", 3)
            if name.endswith(".gz")
            else staging_path.open("wb") as file
        ):
            if name.endswith(".parquet"):
                frame.write_parquet(cast(IO[bytes], file), compression="snappy")
            else:
                separator = "\t" if ".tsv" in name else separator or ","
                _write_delimited(
                    cast(IO[bytes], file), frame, titles, separator, verbatim, known_ascii
                )


def write_with_added_columns(
    cells: Cells,
    added: pl.DataFrame,
    path: Path | str,
    *,
    percentages: Collection[str] = (),
    escape_original: bool = False,
) -> None:
    """Write the original `cells` to `path`, followed by the columns of `added`.

    Cells that were read from CSV are copied verbatim, or with `escape_original` are escaped where
    they resemble a formula. `percentages` is as in `write_table`.
    """
    original = cells.frame.with_columns(
        cells.mixed_columns if str(path).lower().endswith(".xlsx") else ()
    )
    # A row of units under the header is not written, so its units move into the header.
    headers = {name: f"{name} ({unit})" for name, unit in cells.units.items()}
    write_table(
        original.hstack(added),
        path,
        headers={**cells.headers, **headers},
        separator=";" if cells.separator == ";" else None,
        percentages=percentages,
        verbatim=original.columns if cells.separator and not escape_original else (),
        known_ascii=original.columns if cells.is_ascii else (),
    )


def _write_delimited(
    file: IO[bytes],
    frame: pl.DataFrame,
    titles: Sequence[str],
    separator: str,
    verbatim: Collection[str],
    known_ascii: Collection[str],
) -> None:
    header = io.StringIO()
    csv.writer(header, delimiter=separator).writerow(
        title if name in verbatim else escape_formula(title)
        for name, title in zip(frame.columns, titles, strict=True)
    )
    frame = frame.with_columns(cs.duration().dt.to_string())
    frame = pl.DataFrame(
        [column if column.name in verbatim else _escape_formulas(column) for column in frame]
    )
    # Excel needs a byte-order mark to read UTF-8; other programs may not expect one.
    is_ascii = header.getvalue().isascii() and all(
        _is_ascii(frame[name]) for name in frame.columns if name not in known_ascii
    )
    line = header.getvalue().removesuffix("\r\n") + "\n"
    file.write(line.encode("utf-8" if is_ascii else "utf-8-sig"))
    file.flush()
    frame.write_csv(file, include_header=False, separator=separator, decimal_comma=separator == ";")


def _get_strings(column: pl.Series) -> pl.Series:
    """Return the strings in `column`, or the categories of an enum."""
    if isinstance(column.dtype, pl.Enum):
        return column.dtype.categories
    is_text = column.dtype in (pl.String, pl.Categorical)
    return column.cast(pl.String) if is_text else pl.Series(dtype=pl.String)


def _is_ascii(column: pl.Series) -> bool:
    texts = _get_strings(column)
    return texts.str.len_bytes().sum() == texts.str.len_chars().sum()


def _escape_formulas(column: pl.Series) -> pl.Series:
    if not _get_strings(column).str.contains(f"(?s){FORMULA_START_PATTERN}").any():
        return column
    texts = column.cast(pl.String)
    is_formula = texts.str.contains(f"(?s){FORMULA_START_PATTERN}") & ~texts.str.contains(
        NON_FORMULA_PATTERN
    )
    return ("'" + texts).zip_with(is_formula.fill_null(False), texts).alias(column.name)
