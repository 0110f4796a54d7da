"""Writes Excel workbooks. Text is never written as a formula."""

import io
import math
import traceback
from collections.abc import Collection, Mapping, Sequence
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import polars as pl
import polars.selectors as cs
from xlsxwriter import Workbook
from xlsxwriter.exceptions import FileCreateError

from pancrisk.errors import InputError
from pancrisk.tables.mixed_columns import ErrorCell
from pancrisk.utils.temp_directories import create_private_directory

_MAX_ROWS, _MAX_COLUMNS, _MAX_CELL_LENGTH = 1_048_575, 16_384, 32_767
_MAX_DIGITS = 15
_COLUMN_WIDTH_RANGE = (9, 60)


def write_workbook(
    path: Path,
    frame: pl.DataFrame,
    titles: Sequence[str],
    sheets: Mapping[str, pl.DataFrame],
    choices: Mapping[str, Sequence[str]],
    percentages: Collection[str],
) -> None:
    """Write `frame` under the headers `titles`, then the other `sheets`.

    A column named in `choices` gets a drop-down list of those values. One named in `percentages`
    keeps its fractions, and displays them as percentages.
    """
    # XlsxWriter leaves its archive open after a failed write. Closing that prints a traceback,
    # unless it is in memory and is released before its buffer.
    archive = io.BytesIO()
    with create_private_directory() as temp_directory:
        settings = {"constant_memory": True, "tmpdir": str(temp_directory), "use_zip64": True}
        try:
            with Workbook(archive, settings) as book:
                _write_sheet(book, "Table", frame, titles, choices, percentages)
                for name, sheet_frame in sheets.items():
                    _write_sheet(book, name, sheet_frame, sheet_frame.columns, choices, percentages)
        except FileCreateError as error:
            traceback.clear_frames(error.args[0].__traceback__)
            raise error.args[0] from None
    path.write_bytes(archive.getbuffer())


def _write_sheet(
    book: Workbook,
    name: str,
    frame: pl.DataFrame,
    titles: Sequence[str],
    choices: Mapping[str, Sequence[str]],
    percentages: Collection[str],
) -> None:
    if frame.height > _MAX_ROWS or frame.width > _MAX_COLUMNS:
        raise InputError("the table is larger than an Excel sheet. Write .csv or .parquet.")
    # Excel has no time zones, and Python on Windows has no table of them.
    frame = frame.with_columns(cs.datetime().dt.replace_time_zone(None))
    sheet = book.add_worksheet(name)
    header_format = book.add_format({"bold": True, "bottom": 1})
    date_format = book.add_format({"num_format": "yyyy-mm-dd"})
    datetime_format = book.add_format({"num_format": "yyyy-mm-dd hh:mm:ss"})
    percent_format = book.add_format({"num_format": "0.00%"})
    text_format = book.add_format({"indent": 1})  # Separates an ID from the number to its left.
    number_formats = [percent_format if name in percentages else None for name in frame.columns]
    for column_index, (title, column) in enumerate(zip(titles, frame, strict=True)):
        samples = () if column.name in percentages else column.head(200)
        max_length = max(len(str(value)) for value in [title, *samples, *choices.get(title, ())])
        sheet.set_column(
            column_index,
            column_index,
            min(max(max_length + 3, _COLUMN_WIDTH_RANGE[0]), _COLUMN_WIDTH_RANGE[1]),
            text_format if column.dtype == pl.String else None,
        )
        sheet.write_string(0, column_index, title, header_format)
        if title in choices and frame.height:
            drop_down = {"validate": "list", "source": list(choices[title])}
            sheet.data_validation(1, column_index, frame.height, column_index, drop_down)
    sheet.freeze_panes(1, 0)
    sheet.autofilter(0, 0, frame.height, max(frame.width - 1, 0))
    for row, values in enumerate(frame.iter_rows(), 1):
        for column_index, value in enumerate(values):
            match value:
                case None:
                    pass
                case ErrorCell():
                    sheet.write_formula(row, column_index, f"={value}", None, value)
                case bool():
                    sheet.write_boolean(row, column_index, value)
                case float() if not math.isinf(value):
                    if not math.isnan(value):
                        sheet.write_number(row, column_index, value, number_formats[column_index])
                case int() | Decimal() if abs(value) < 10**_MAX_DIGITS:
                    sheet.write_number(row, column_index, value)
                case date() if value.year > 1900:
                    cell_format = datetime_format if isinstance(value, datetime) else date_format
                    sheet.write_datetime(row, column_index, value, cell_format)
                case _ if len(str(value)) > _MAX_CELL_LENGTH:
                    raise InputError(
                        f"row {row + 1} of {titles[column_index]!r} is longer than an Excel cell. "
                        "Write .csv or .parquet."
                    )
                case _:
                    sheet.write_string(row, column_index, str(value))
