"""Infers a column's type from its cells."""

from typing import Any

import polars as pl

from pancrisk.core.normalization import is_non_response, parse_flag
from pancrisk.spec.table_options import ColumnType
from pancrisk.tables import dates, numbers
from pancrisk.tables.levels import (
    are_threshold_labels,
    is_sex_variable,
)

_IDENTIFIER = r"^(?:0[0-9]+|-?[0-9]{16,})$"
_MAX_FLAG_LITERALS = 100
_MAX_CODE_COUNT = 4
_MAX_WORD_COUNT = 1000


def infer_type(name: str, texts: pl.Series, dtype: pl.DataType) -> ColumnType:
    """Infer the type of the column `name` from its stripped `texts` and its `dtype` in the source."""
    distinct = texts.drop_nulls().unique()
    candidate_texts = distinct.to_list() if 0 < len(distinct) <= _MAX_FLAG_LITERALS else None
    if candidate_texts and is_sex_variable(name, candidate_texts):
        return "category"
    if candidate_texts and all(parse_flag(text) is not None for text in candidate_texts):
        return "flag"
    if distinct.str.contains(_IDENTIFIER).any():
        return "text"
    parsed = numbers.mask_unknown_units(numbers.parse_numbers(distinct, "either"))
    if are_threshold_labels(parsed, texts.count()):
        return "category"
    numeric = distinct.filter(parsed["value"].is_not_null())
    if len(numeric) > _MAX_CODE_COUNT:
        is_answer = ~distinct.is_in(find_non_responses(distinct.filter(parsed["value"].is_null())))
        distinct, parsed = distinct.filter(is_answer), parsed.filter(is_answer)
        texts = texts.filter(texts.is_in(distinct.implode()))
    date_texts = distinct.filter(dates.looks_like_date(distinct))
    if len(date_texts) and 2 * (len(date_texts) + len(numeric)) > len(distinct):
        is_serial = parsed["value"].drop_nulls().is_between(*dates.EXCEL_SERIAL_RANGE).all()
        if is_serial or len(date_texts) > len(numeric):
            return "date"
    if len(numeric) == len(distinct):
        return "number"
    # A few words among numbers are invalid values, but 1, 2A, 2B, 3 are category levels.
    numeric_proportion = texts.is_in(numeric.implode()).sum() / texts.count()
    has_many_numbers = 2 * len(numeric) > len(distinct) and len(numeric) >= 5
    is_categorical = dtype in (pl.Enum, pl.Categorical)
    return (
        "number"
        if not is_categorical and numeric_proportion > (0.5 if has_many_numbers else 0.9)
        else "category"
    )


def is_plain_numeric_text(series: pl.Series) -> bool:
    """Return whether `series` is text that Polars parses as numbers, none of them an identifier."""
    if series.dtype != pl.String:
        return False
    finite = series.cast(pl.Float64, strict=False).is_finite().sum()
    return finite == series.count() and not series.str.contains(_IDENTIFIER).any()


def find_non_responses(texts: pl.Series) -> list[str]:
    distinct = texts.drop_nulls().unique()
    return list(filter(is_non_response, distinct)) if len(distinct) <= _MAX_WORD_COUNT else []


def exceeds_float_precision(series: pl.Series) -> bool:
    if not (series.dtype.is_integer() or series.dtype.is_decimal()) or not series.count():
        return False
    extremes: list[Any] = [series.min(), series.max()]
    return max(map(abs, extremes)) >= 10**15
