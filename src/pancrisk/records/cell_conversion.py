"""Convert the cells of input files to typed columns, and reject invalid cells."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from pancrisk.errors import InputError
from pancrisk.records.fields import Field
from pancrisk.spec.sources import Sources
from pancrisk.tables import dates, numbers
from pancrisk.tables.delimited import ROW_NUMBER
from pancrisk.tables.identifiers import ROUNDED_IDENTIFIER_PATTERN, expand_r_notation
from pancrisk.tables.missing_markers import is_missing

_MAX_DAY_OFFSET = 200 * 366
_ROW_NUMBER, FILE_INDEX = "pancrisk_row", "pancrisk_file"
_ERROR_CAUSES = {
    "integer": "is not a whole number. If a spreadsheet has rounded it, export the file again",
    "numeric_id": "is not a string of digits. If a spreadsheet has formatted or rounded it, "
    "export the file again",
    "number": "is not a number. Correct it, or leave the cell empty",
    "day": "is not a valid date. Correct it, or leave the cell empty",
} | dict.fromkeys(("id", "code"), "was rounded by a spreadsheet, as 1.2E+15 is. Export it again")
_TYPES: dict[str, Any] = {
    "integer": pl.Int64, "number": pl.Float64, "result": pl.Float64, "day": pl.Int32,
    "comparator": pl.Int32,
}  # fmt: skip


@dataclass(frozen=True, slots=True)
class CellConverter:
    sources: Sources
    origin: int | None
    """The epoch day from which numeric dates are counted."""

    def infer_formats(
        self,
        batches: Sequence[tuple[Path, pl.LazyFrame]],
        fields: Mapping[str, Field],
        location: str,
    ) -> dict[str, Any]:
        """Return, by alias, a numeric column's decimal separator or a date column's text-to-day
        table.
        """
        formats: dict[str, Any] = {}
        aliases = [
            name for name, item in fields.items() if item.kind in ("day", "number", "result")
        ]
        for alias, distinct_values in _collect_distinct(batches, aliases).items():
            field_spec = fields[alias]
            values = distinct_values.to_frame().filter(~is_missing(pl.col(alias)))
            text_values = values[alias].str.strip_chars()
            column_location = f"{location}, column {field_spec.column!r}"
            if field_spec.kind != "day":
                formats[alias] = numbers.infer_decimal_separator(
                    text_values, self.sources.decimal, column_location
                )
                continue
            if self.origin is not None and text_values.str.contains(r"^-?\d{1,6}([.,]\d*)?$").any():
                day = self._offset_from_origin(pl.lit(text_values).str.replace(",", "."))
            else:
                order = dates.infer_date_order(
                    text_values, self.sources.date_order, column_location
                )
                day = pl.lit(dates.parse_dates(text_values, order))
            formats[alias] = values.with_columns(day.cast(pl.Int32).alias(f"{alias} as a day"))
        return formats

    def _offset_from_origin(self, number: pl.Expr) -> pl.Expr:
        days = number.cast(pl.Float64, strict=False).floor()
        return pl.when(days.abs() <= _MAX_DAY_OFFSET).then(days + self.origin)

    def write_typed(
        self,
        frame: pl.LazyFrame,
        fields: Mapping[str, Field],
        formats: Mapping[str, Any],
        paths: Sequence[Path],
        target: Path,
    ) -> None:
        """Write the typed columns to `target`, with the source text of each cell that may be invalid."""
        schema = frame.collect_schema()
        values, suspect_columns = {}, {}
        for alias, field_spec in fields.items():
            value = self._cast_column(alias, field_spec, schema[alias], formats.get(alias))
            if field_spec.kind == "day" and schema[alias] == pl.String:
                frame = frame.join(formats[alias].lazy(), alias, "left")
            values[f"{alias}_typed"] = value.cast(_TYPES.get(field_spec.kind, pl.String))
            typed = pl.col(f"{alias}_typed")
            if field_spec.kind in _ERROR_CAUSES:
                invalid = r"\D" if field_spec.kind == "numeric_id" else ROUNDED_IDENTIFIER_PATTERN
                is_suspect = (
                    typed.is_null() if field_spec.kind in _TYPES else typed.str.contains(invalid)
                )
                suspect_columns[f"{alias}_suspect"] = (
                    pl.when(is_suspect).then(alias).cast(pl.String)
                )
        final = {alias: pl.col(f"{alias}_typed") for alias in fields}
        frame = frame.with_columns(**values).select(
            pl.col(ROW_NUMBER).cast(pl.Int64).alias(_ROW_NUMBER),
            FILE_INDEX,
            **final,
            **suspect_columns,
        )
        non_empty = [
            pl.col(alias).is_not_null()
            for alias, field_spec in fields.items()
            if field_spec.kind != "comparator"
        ]
        non_empty += [pl.col(name).str.contains(r"\S") for name in suspect_columns]
        frame = frame.filter(pl.any_horizontal(non_empty))
        frame.sink_parquet(target, compression="lz4", maintain_order=False)
        for name in suspect_columns:
            rows = (
                pl.scan_parquet(target, glob=False)
                .select(FILE_INDEX, _ROW_NUMBER, name)
                .drop_nulls()
            )
            invalid_rows = rows.filter(~is_missing(pl.col(name))).collect(engine="streaming")
            if len(invalid_rows):
                field_spec = fields[name.removesuffix("_suspect")]
                other_count = len(invalid_rows) - 1
                suffix = f" {other_count:,} more rows have this error." if other_count else ""
                file_index, row, _ = invalid_rows.sort(FILE_INDEX, _ROW_NUMBER).row(0)
                raise InputError(
                    f"{paths[file_index]}, row {row}: {field_spec.column!r} "
                    f"{_ERROR_CAUSES[field_spec.kind]}.{suffix}"
                )

    def _cast_column(
        self, alias: str, field_spec: Field, dtype: pl.DataType, value_format: Any
    ) -> pl.Expr:
        column, text_values = pl.col(alias), to_text(alias, dtype)
        if dtype == pl.Null:
            return column
        if field_spec.kind == "comparator":
            return _parse_comparator(text_values) if dtype == pl.String else pl.lit(0)
        texts = column if dtype == pl.String else text_values
        if field_spec.kind == "integer":
            return texts.map_batches(_parse_integers, pl.Int64, is_elementwise=True)
        if field_spec.kind in ("id", "numeric_id", "code"):
            parse = partial(_parse_codes, is_id=field_spec.kind != "code")
            return texts.map_batches(parse, pl.String, is_elementwise=True)
        if field_spec.kind == "text":
            text_values = strip_zero_decimal(text_values)
            return pl.when(~is_missing(text_values)).then(text_values)
        if field_spec.kind != "day":
            return numbers.as_number(text_values, value_format or ".")
        if dtype == pl.String:
            return pl.col(f"{alias} as a day")
        if dtype.is_temporal():
            return column.dt.date()
        return (
            dates.as_date(text_values) if self.origin is None else self._offset_from_origin(column)
        )


def _collect_distinct(
    batches: Sequence[tuple[Path, pl.LazyFrame]], columns: Sequence[str]
) -> dict[str, pl.Series]:
    """Return the distinct values of each of `columns` that is text in any batch.

    The batches are scanned one at a time: a union of hundreds of scans deadlocks Polars.
    """
    distinct: dict[str, pl.Series] = {}
    for path, frame in batches:
        schema = frame.collect_schema()
        text_columns = [name for name in columns if schema[name] == pl.String]
        if not text_columns:
            continue
        with translate_read_errors(path):
            lists = frame.select(pl.col(text_columns).unique().implode()).collect(
                engine="streaming"
            )
        for name in text_columns:
            values = lists[name][0].alias(name)
            distinct[name] = distinct[name].append(values).unique() if name in distinct else values
    return {name: distinct[name] for name in columns if name in distinct}


def _parse_integers(texts: pl.Series) -> pl.Series:
    integers = texts.cast(pl.Int64, strict=False)
    if integers.null_count() == texts.null_count():
        return integers
    texts = expand_r_notation(texts.str.strip_chars())
    return texts.str.strip_suffix(".0").cast(pl.Int64, strict=False)


def _parse_codes(texts: pl.Series, *, is_id: bool) -> pl.Series:
    """Return `texts` trimmed, with blanks as null. An id also loses a `.0` suffix."""
    if not texts.str.contains(r"^$|[\s+.]" if is_id else r"^$|^\s|\s$|\+").any():
        return texts
    values = pl.lit(expand_r_notation(texts.str.strip_chars()))
    values = strip_zero_decimal(values) if is_id else values
    return pl.select(pl.when(values != "").then(values)).to_series()


def _parse_comparator(result: pl.Expr) -> pl.Expr:
    is_strict = result.str.slice(1, 1) != "="
    sign = result.str.starts_with(">").cast(pl.Int32) - result.str.starts_with("<").cast(pl.Int32)
    return sign * is_strict.cast(pl.Int32)


def to_text(column: str, dtype: pl.DataType) -> pl.Expr:
    text_values = pl.col(column).cast(pl.String)
    return text_values.str.strip_suffix(".0") if dtype.is_float() else text_values.str.strip_chars()


def strip_zero_decimal(text_values: pl.Expr) -> pl.Expr:
    return (
        pl.when(text_values.str.contains(r"^-?\d+\.0$"))
        .then(text_values.str.head(-2))
        .otherwise(text_values)
    )


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except pl.exceptions.PolarsError:
        raise InputError(
            f"{path} cannot be read as a table. It may be corrupt or truncated, or have a "
            "stray quotation mark."
        ) from None
