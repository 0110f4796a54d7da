"""Reads Stata, SAS and SPSS files, with their labels."""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl
import pyreadstat

from pancrisk.core.normalization import is_non_response, normalize_text
from pancrisk.core.table import Note
from pancrisk.errors import InputError
from pancrisk.tables.cells import Cells, ColumnSelector
from pancrisk.tables.date_formats import Package, convert_temporal
from pancrisk.tables.missing_markers import get_missing_markers

_READERS: dict[str, Any] = {
    ".dta": pyreadstat.read_dta,
    ".sas7bdat": pyreadstat.read_sas7bdat,
    ".xpt": pyreadstat.read_xport,
    ".sav": pyreadstat.read_sav,
    ".zsav": pyreadstat.read_sav,
    ".por": pyreadstat.read_por,
}
_PACKAGES: dict[str, Package] = {".dta": "stata", ".sas7bdat": "sas", ".xpt": "sas"}
_SPECIAL_CODE = re.compile(r"-\d+|9+\d|([5-8])\1+\d?|[7-9]")


def read_statistical(
    path: Path, select_columns: ColumnSelector, missing: Collection[object] = ()
) -> Cells:
    """Read the columns that `select_columns` returns. `missing` lists extra missing-value markers."""

    def read(**settings: Any) -> Any:
        try:
            with path.open("rb") as file:
                return _READERS[path.suffix.lower()](
                    file, output_format="polars", disable_datetime_conversion=True, **settings
                )
        except pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError, OverflowError:
            raise InputError(
                f"{path} cannot be read as a {path.suffix} file: it is damaged, or another kind "
                "of file. Export it again, or as CSV."
            ) from None

    names = list(select_columns(read(metadataonly=True)[1].column_names))
    if not names:
        return Cells(pl.DataFrame(), str(path))
    frame, metadata = read(usecols=names)
    package = _PACKAGES.get(path.suffix.lower(), "spss")
    notes: list[Note] = []
    columns = []
    for name in names:
        column = frame[name]
        if metadata.readstat_variable_types[name] == "float" and column.dtype.is_float():
            column = column.cast(pl.Float32)
        value_labels = metadata.variable_value_labels.get(name, {})
        column = _apply_value_labels(column, value_labels, missing, notes)
        display_format = metadata.original_variable_types.get(name) or ""
        try:
            columns.append(convert_temporal(column, display_format, package))
        except OverflowError:
            columns.append(column)
            notes.append(Note("has a date format, but numbers that are not dates", 0, name))
    labels = {name: label for name, label in metadata.column_names_to_labels.items() if label}
    return Cells(pl.DataFrame(columns), str(path), notes=notes, labels=labels, has_date_type=True)


def _apply_value_labels(
    column: pl.Series, labels: Mapping[Any, str], missing: Collection[object], notes: list[Note]
) -> pl.Series:
    """Replace the codes in `column` by their `labels` if every code has one.

    Otherwise the column stays numeric, and a code labelled as a non-response is missing. Any other
    special code, such as 888 for "None", becomes its label, so that it cannot be read as a
    measurement.
    """
    present_codes = set(column.drop_nulls().unique()) if labels else set()
    used_labels = {code: labels[code] for code in sorted(present_codes & labels.keys())}
    if not used_labels:
        return column
    markers = get_missing_markers(missing)
    declared_codes = [
        code
        for code in used_labels
        if _format_code(code) in markers or normalize_text(used_labels[code]) in markers
    ]
    if len(used_labels) == len(present_codes):
        levels = pl.Enum(dict.fromkeys(used_labels.values()).keys())
        column = _set_missing(
            column,
            [c for c in declared_codes if normalize_text(used_labels[c]) not in markers],
            notes,
        )
        return column.replace_strict(used_labels, default=None, return_dtype=pl.String).cast(levels)
    missing_codes = [
        code for code in used_labels if code in declared_codes or is_non_response(used_labels[code])
    ]
    column = _set_missing(column, missing_codes, notes)
    if not column.dtype.is_numeric():
        return column
    low, high = min(present_codes - used_labels.keys()), max(present_codes - used_labels.keys())
    special_labels = {
        _format_code(code): label
        for code, label in used_labels.items()
        if code not in missing_codes
        and _SPECIAL_CODE.fullmatch(_format_code(code))
        and (code < 0 <= low or code > 1.5 * high)
        and _format_code(code) not in label
    }
    if not special_labels:
        return column
    texts = column.cast(pl.String).str.strip_suffix(".0")
    count = int(texts.is_in(list(special_labels)).sum())
    notes.append(Note("special codes were replaced by their labels", count, column.name))
    return texts.replace(special_labels)


def _set_missing(column: pl.Series, codes: Sequence[Any], notes: list[Note]) -> pl.Series:
    if not codes:
        return column
    is_missing_code = column.is_in(pl.Series(codes, dtype=column.dtype, strict=False).implode())
    notes.append(Note("codes labelled as missing", int(is_missing_code.sum()), column.name))
    return column.set(is_missing_code.fill_null(False), None)


def _format_code(code: float | str) -> str:
    return normalize_text(code) if isinstance(code, str) else f"{code:.15g}"
