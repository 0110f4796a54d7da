"""The raw cells of a table, before type inference."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from pancrisk.core.table import Note

ROW_NUMBER = "\0row"
"""The column that contains each row's number, as a spreadsheet shows it."""

ColumnSelector = Callable[[Sequence[str]], Sequence[str]]
"""Takes a table's column names, and returns those to read."""


@dataclass(frozen=True, slots=True)
class Cells:
    """A table's untyped cells, with the metadata that its reader found."""

    frame: pl.DataFrame
    """Text, or the file's own types where it has any."""
    source: str
    row_numbers: NDArray[np.integer[Any]] | None = None
    notes: Sequence[Note] = ()
    headers: Mapping[str, str] = field(default_factory=dict)
    """The original header of each column, by column name."""
    units: Mapping[str, str] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    separator: str | None = None
    """The delimiter, if the source is a text file."""
    is_ascii: bool = False
    """True if the source is known to be ASCII, so that its cells need no check."""
    mixed_columns: Sequence[pl.Series] = ()
    """A workbook's columns that `frame` contains as text, with each cell in its own type."""
    digit_grouped_names: Collection[str] = ()
    """The names of the `mixed_columns` in which a period may be a thousands separator."""
    has_date_type: bool = False
    """The format marks its dates, and counts days from another origin than Excel's."""

    def format_location(self, row: int) -> str:
        """Return the file and row number of the row at index `row`, for an error message."""
        number = row + 1 if self.row_numbers is None else self.row_numbers[row]
        return f"{self.source}, row {number}"
