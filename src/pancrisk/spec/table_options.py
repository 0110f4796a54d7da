"""The `[table]` section: settings that cannot always be detected from a file."""

from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from pancrisk.spec.base import Definition

DateOrder = Literal["day-first", "month-first"]
ColumnType = Literal["number", "flag", "category", "date", "text"]
"""`text` is a category kept exactly as written, as identifiers and codes need."""


class TableOptions(Definition):
    """How to read a table. Any setting that is omitted is detected from the file."""

    sheet: str | None = None
    header_row: PositiveInt | None = None
    """The row that contains the column names, as a spreadsheet numbers it."""
    first_row: PositiveInt | None = None
    """The first row of data."""
    separator: Annotated[str, Field(pattern=r"^[\t -!#-~]$")] | None = None
    decimal: Literal[".", ","] | None = None
    date_order: DateOrder | None = None
    missing: tuple[str | int | float, ...] = ()
    """Missing-value markers, in addition to the standard ones."""
    types: dict[str, ColumnType] = Field(default_factory=dict)
