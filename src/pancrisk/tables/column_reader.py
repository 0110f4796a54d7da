"""Converts a column's cells to a `Column` of the requested or inferred type."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from pancrisk.core.normalization import parse_flag, split_header_unit
from pancrisk.core.number_parsing import parse_bounds, parse_numeral
from pancrisk.core.table import Column, Note
from pancrisk.core.units import normalize_unit
from pancrisk.errors import InputError
from pancrisk.spec.table_options import ColumnType, TableOptions
from pancrisk.tables import dates, numbers
from pancrisk.tables.arrays import build_category_column, to_compact_array
from pancrisk.tables.cells import Cells
from pancrisk.tables.identifiers import expand_scientific_notation
from pancrisk.tables.levels import (
    get_level_order,
    merge_level_variants,
)
from pancrisk.tables.missing_markers import is_missing
from pancrisk.tables.type_inference import (
    exceeds_float_precision,
    find_non_responses,
    infer_type,
    is_plain_numeric_text,
)

_DATE_HEADER = re.compile(r"(?<![a-z])(?:date|datum|dob)(?![a-z])|(?-i:[a-z]Date)", re.IGNORECASE)
_RECENT_EXCEL_DAYS = (25_569, 55_000)
_MARKER_NOTE = "missing-value markers were read as missing"
_TYPE_DESCRIPTIONS = {"number": "a number", "flag": "yes or no", "date": "a valid date"}


@dataclass(slots=True)
class ColumnReader:
    """Reads the column `name` of `cells`, and records each conversion in `notes`."""

    cells: Cells
    name: str
    options: TableOptions
    notes: list[Note] = field(default_factory=list)
    allow_unreadable: bool = False
    """Read invalid cells as missing, if they are a minority of the non-missing cells."""
    unreadable: NDArray[np.bool_] | None = None
    """The mask of those cells, if there are any."""

    def read(self, requested_type: ColumnType | None, *, strict: bool = True) -> Column:
        """Return the column as `requested_type`, or as the inferred type if that is None.

        Unless `strict`, a column that cannot be converted is kept as text, with a note.
        """
        try:
            column = self._read(requested_type)
        except InputError:
            if strict:
                raise
            self.notes.clear()
            column = build_category_column(self.read_texts())
            self._add_note(
                "values could not all be typed, and were kept as text", len(column.values)
            )
        unit = column.unit or (self.get_unit() if column.kind == "number" else None)
        return replace(column, unit=unit, label=self.cells.labels.get(self.name))

    def get_unit(self) -> str | None:
        """Return the unit in the column's header, if any."""
        return self.cells.units.get(self.name) or split_header_unit(self.name)[1]

    def read_texts(self) -> pl.Series:
        """Return each cell as stripped text, with null for a missing value."""
        texts, is_marker = self._normalize_texts(self._cast_to_text())
        self._add_note(_MARKER_NOTE, is_marker.sum())
        return texts

    def read_numerals(self) -> pl.DataFrame:
        """Return each cell's `value`, `unit` and `limit`, and `unread`: true if it is not a number."""
        series = self.cells.frame[self.name]
        if series.dtype.is_numeric() or series.dtype == pl.Boolean:
            values = numbers.widen_float32(series).cast(pl.Float64).fill_nan(None)
        else:
            is_plain = series.dtype == pl.String and self._get_separator() != ";"
            values = series.cast(pl.Float64, strict=False) if is_plain else series
            if (
                not is_plain
                or self.options.decimal == ","
                or values.is_finite().sum() < series.count()
            ):
                return self._parse_text_numerals(self.read_texts())
        return (
            self._mask_missing_codes(values)
            .to_frame("value")
            .with_columns(
                unit=pl.lit(None, pl.String), limit=False, unread=pl.col("value").is_infinite()
            )
        )

    def read_bounds(self, numerals: pl.DataFrame) -> NDArray[np.float64] | None:
        """Return `Column.bounds` for `numerals`, or None if no value is a limit."""
        rows = numerals["limit"].fill_null(False).arg_true()
        if not len(rows):
            return None
        bounds = np.repeat(numerals["value"].to_numpy()[:, None], 2, axis=1)
        limits = list(zip(self._cast_to_text().gather(rows), bounds[rows, 0].tolist(), strict=True))
        parsed = {limit: parse_bounds(*limit) for limit in set(limits)}
        bounds[rows] = [parsed[limit] for limit in limits]
        return bounds

    def read_raw_category(self) -> Column:
        """Return the cells as a category of unmerged texts, or as numbers if they are numeric."""
        series = self.cells.frame[self.name]
        if series.dtype.is_numeric() or series.dtype == pl.Boolean:
            return Column(
                "number", to_compact_array(self._mask_missing_codes(series.cast(pl.Float64)))
            )
        # Each distinct text is normalized once.
        raw_texts = self._cast_to_text()
        distinct = raw_texts.drop_nulls().unique()
        text_indices = raw_texts.cast(pl.Enum(distinct)).to_physical()
        texts, is_marker = self._normalize_texts(distinct)
        if is_marker.any():
            self._add_note(_MARKER_NOTE, is_marker.gather(text_indices).sum())
        column = build_category_column(texts)
        codes = pl.Series(column.values, nan_to_null=True).gather(text_indices)
        return replace(column, values=to_compact_array(codes))

    def _cast_to_text(self) -> pl.Series:
        series = self.cells.frame[self.name]
        if series.dtype.is_nested() or series.dtype in (pl.Binary, pl.Object, pl.Duration):
            raise InputError(
                f"{self._format_location()} contains {series.dtype}, not one value in each cell."
            )
        if series.dtype.is_float():
            return series.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
        return series.cast(pl.String)

    def _normalize_texts(self, raw_texts: pl.Series) -> tuple[pl.Series, pl.Series]:
        """Return the stripped texts with null for missing values, and the mask of missing-value
        markers.
        """
        texts = raw_texts.str.strip_chars().rename("text")
        if (texts == "+").any():
            texts = texts.replace("-", "-ve")
        missing = texts.to_frame().select(is_missing(pl.col("text"), self.options.missing))["text"]
        return texts.set(missing, None) if missing.any() else texts, missing & (texts != "")

    def _parse_text_numerals(self, texts: pl.Series) -> pl.DataFrame:
        decimal = numbers.infer_decimal_separator(
            texts,
            self.options.decimal,
            self._format_location(),
            self._iter_text_columns(),
            self._get_separator(),
        )
        parsed = numbers.parse_numbers(texts, decimal)
        non_responses = find_non_responses(texts.filter(parsed["value"].is_null()))
        if non_responses:
            is_marker = texts.is_in(non_responses).fill_null(False)
            self._add_note("non-responses were read as missing", is_marker.sum())
            texts = texts.set(is_marker, None)
        self._add_note("limits such as <5 were read as the limit", parsed["limit"].sum())
        return parsed.with_columns(
            value=self._mask_missing_codes(parsed["value"]),
            unread=parsed["value"].is_null() & texts.is_not_null(),
        )

    def _read(self, requested_type: ColumnType | None) -> Column:
        series = self.cells.frame[self.name]
        if series.dtype == pl.Duration:
            series = series.dt.total_seconds() / 86_400
            return replace(self._convert_numbers(series, "number"), unit="days")
        if series.dtype in (pl.Date, pl.Datetime) and requested_type in (None, "date"):
            return Column("date", to_compact_array(series.dt.date().to_physical()))
        is_numeric = series.dtype.is_numeric() or series.dtype in (pl.Boolean, pl.Null)
        if (
            is_numeric
            and requested_type in (None, "number", "flag")
            and not exceeds_float_precision(series)
        ):
            if series.dtype.is_decimal() or series.dtype == pl.Null:
                series = series.cast(pl.Float64)
            return self._convert_numbers(
                self._mask_missing_codes(numbers.widen_float32(series)), requested_type
            )
        if requested_type in (None, "number") and is_plain_numeric_text(series):
            return self._convert_numerals(self.read_numerals(), requested_type)
        texts = self.read_texts()
        kind = requested_type or infer_type(self.name, texts, series.dtype)
        if kind == "text":
            return build_category_column(expand_scientific_notation(texts, self._format_location()))
        if kind == "category":
            return self._convert_levels(texts)
        if kind == "date":
            return self._convert_dates(texts)
        if kind == "flag":
            flags = {text: parse_flag(text) for text in texts.drop_nulls().unique()}
            values = texts.replace_strict(flags, default=None, return_dtype=pl.Boolean)
            self._reject_invalid(values.is_null() & texts.is_not_null(), "flag")
            return Column("flag", to_compact_array(values))
        return self._convert_numerals(self._parse_text_numerals(texts), requested_type)

    def _convert_numerals(self, parsed: pl.DataFrame, requested_type: ColumnType | None) -> Column:
        recognized = numbers.mask_unknown_units(parsed)
        self._reject_invalid(recognized["unread"].fill_null(parsed["unit"].is_not_null()), "number")
        parsed = recognized
        units = [*filter(None, [self.get_unit()]), *parsed["unit"].drop_nulls().unique().sort()]
        if len(set(map(normalize_unit, units))) > 1:
            raise InputError(
                f"{self._format_location()} mixes the units {' and '.join(dict.fromkeys(units))}. "
                "Convert its values to one unit."
            )
        bounds = self.read_bounds(parsed)
        if not units and bounds is None:
            return self._convert_numbers(parsed["value"], requested_type)
        column = self._convert_numbers(
            parsed["value"], requested_type if requested_type == "flag" and not units else "number"
        )
        return replace(column, unit=units[0] if units else None, bounds=bounds)

    def _convert_numbers(self, series: pl.Series, requested_type: ColumnType | None) -> Column:
        values = to_compact_array(series)
        if values.dtype.kind == "f" and np.isinf(values).any():
            self._reject_invalid(pl.Series(np.isinf(values)), "number")
            values = np.where(np.isinf(values), np.nan, values)
        if requested_type == "number" or not len(values):
            return Column("number", values)
        low, high = np.fmin.reduce(values), np.fmax.reduce(values)
        if requested_type == "flag" or (low >= 0 and high <= 1):
            is_non_binary = (values != 0) & (values != 1) & ~np.isnan(values)
            if not is_non_binary.any():
                return Column("flag", values)
            if requested_type == "flag":
                self._reject_invalid(pl.Series(is_non_binary), "flag")
                return Column("flag", np.where(is_non_binary, np.nan, values))
        is_recent_serial = _RECENT_EXCEL_DAYS[0] <= low <= high <= _RECENT_EXCEL_DAYS[1]
        if (is_recent_serial or 19_000_101 <= low <= high <= 21_001_231) and _DATE_HEADER.search(
            self.name
        ):
            return self._convert_dates(
                pl.Series(values, nan_to_null=True).cast(pl.Int64).cast(pl.String)
            )
        return Column("number", values)

    def _convert_dates(self, texts: pl.Series) -> Column:
        # Stata's and SAS's day numbers for the years to 2029 are lower than Excel's for 1970.
        days = texts.cast(pl.Float64, strict=False) if self.cells.has_date_type else None
        if days is not None and (days < _RECENT_EXCEL_DAYS[0]).any():
            raise InputError(
                f"{self._format_location()} contains numbers with no date format, so their "
                "epoch is unknown. Give the variable a date format, and save the file again."
            )
        order = dates.infer_date_order(
            texts, self.options.date_order, self._format_location(), self._iter_text_columns()
        )
        parsed = dates.parse_dates(texts, order)
        self._reject_invalid(parsed.is_null() & texts.is_not_null(), "date")
        is_serial = texts.cast(pl.Float64, strict=False).is_between(*dates.EXCEL_SERIAL_RANGE)
        self._add_note("numbers were read as Excel dates", is_serial.sum())
        has_short_year = texts.str.contains(dates.SHORT_YEAR_PATTERN)
        self._add_note("two-digit years were read as the latest past year", has_short_year.sum())
        return Column("date", to_compact_array(parsed.to_physical()))

    def _convert_levels(self, texts: pl.Series) -> Column:
        counts: dict[str, int] = dict(texts.drop_nulls().value_counts().rows())
        level_by_text = merge_level_variants(self.name, counts)
        changed_count = sum(count for text, count in counts.items() if level_by_text[text] != text)
        self._add_note("values were read as another spelling of the same level", changed_count)
        dtype = self.cells.frame[self.name].dtype
        if isinstance(dtype, pl.Enum):
            order = [text.strip() for text in dtype.categories if text.strip() in level_by_text]
            return build_category_column(texts, {text: level_by_text[text] for text in order})
        return build_category_column(
            texts, dict(sorted(level_by_text.items(), key=lambda pair: get_level_order(pair[1])))
        )

    def _mask_missing_codes(self, values: pl.Series) -> pl.Series:
        """Set to null the numbers, such as -99, that `options.missing` lists."""
        markers = [parse_numeral(str(marker)) for marker in self.options.missing]
        codes = [
            marker.value
            for marker in markers
            if marker and marker.unit is None and not marker.limit
        ]
        if not codes or values.dtype == pl.Boolean:
            return values
        is_marker = values.cast(pl.Float64).is_in(codes).fill_null(False)
        self._add_note(_MARKER_NOTE, is_marker.sum())
        return values.set(is_marker, None)

    def _count_values(self) -> int:
        return self._normalize_texts(self._cast_to_text())[0].count()

    def _get_separator(self) -> str | None:
        return ";" if self.name in self.cells.digit_grouped_names else self.cells.separator

    def _iter_text_columns(self) -> Iterator[pl.Series]:
        return (column for column in self.cells.frame if column.dtype == pl.String)

    def _format_location(self) -> str:
        return f"{self.cells.source}: {self.name!r}"

    def _add_note(self, text: str, count: Any) -> None:
        if count:
            self.notes.append(Note(text, int(count), self.name))

    def _reject_invalid(self, is_invalid: pl.Series, kind: str) -> None:
        """Raise `InputError` for the rows in `is_invalid`, or record them if `allow_unreadable`."""
        rows = is_invalid.arg_true()
        if len(rows) and self.allow_unreadable and 2 * len(rows) < self._count_values():
            mask = is_invalid.fill_null(False).to_numpy()
            self.unreadable = mask if self.unreadable is None else mask | self.unreadable
            self._add_note(f"cells were not {_TYPE_DESCRIPTIONS[kind]}", len(rows))
        elif len(rows):
            is_first_row = rows[0] == 0 and self.cells.headers
            header_hint = (
                " If this row is part of the header, set first_row." if is_first_row else ""
            )
            count_suffix = f", nor in {len(rows) - 1:,} more" if len(rows) > 1 else ""
            raise InputError(
                f"{self.cells.format_location(rows[0])}: {self.name!r} "
                f"is not {_TYPE_DESCRIPTIONS[kind]} "
                f"in this row{count_suffix}. Correct it; or, under [table], list the marker in "
                f"missing or specify the column's type in types.{header_hint}"
            )
