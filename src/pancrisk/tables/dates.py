"""Parses text columns as dates. A time of day and a time zone are ignored."""

from collections.abc import Iterable
from datetime import date

import polars as pl

from pancrisk.core.dates import to_day_number
from pancrisk.errors import InputError
from pancrisk.spec.table_options import DateOrder

_TIME = r"(?:(?:T|,? +|:)\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)? ?(?:[AP]M)? ?(?:Z|UTC|GMT)?"
_END = _TIME + r"(?:[-+]\d\d(?::?\d\d)?)?)?$"
_YEAR = r"(?<y>\d{4}|\d\d)"
_NUMERIC = rf"(?i)^(?<a>\d\d?)(?<mark>[-/.]) ?(?<b>\d\d?)[-/.] ?{_YEAR}{_END}"
_UNAMBIGUOUS_PATTERNS = (
    rf"(?i)^(?<y>\d{{4}})[-/.](?<m>\d\d?)[-/.](?<d>\d\d?){_END}",
    r"^(?<y>(?:19|20|21)\d\d)(?<m>\d\d)(?<d>\d\d)$",
    rf"(?i)^(?<d>\d\d?)(?:st|nd|rd|th|\.)?[-/ ]?(?<m>[a-z]{{3,9}})[.,]?[-/ ]?{_YEAR}{_END}",
    rf"(?i)^(?<m>[a-z]{{3,9}})\.? (?<d>\d\d?)(?:st|nd|rd|th)?,? {_YEAR}{_END}",
)
_MONTH_NAMES = (
    "january", "february", "march", "april", "may", "june", "july", "august", "september",
    "october", "november", "december",
)  # fmt: skip
_MONTHS = {
    alias: number
    for number, name in enumerate(_MONTH_NAMES, 1)
    for alias in (name, name[:3], name[:4], str(number), f"{number:02}")
}
_EXCEL_EPOCH = to_day_number(date(1899, 12, 30))
EXCEL_SERIAL_RANGE = (3000, 80_000)
"""Numbers taken as Excel's dates: 1908 to 2119, so that a bare year is never one."""
SHORT_YEAR_PATTERN = rf"(?i)^\d\d?[-/. ]+\w+[-/. ]+\d\d{_END}"


def infer_date_order(
    texts: pl.Series,
    configured_order: DateOrder | None,
    location: str,
    other_columns: Iterable[pl.Series] = (),
) -> DateOrder | None:
    """Infer whether a date such as 01/02/2024 starts with the day or the month.

    Use `configured_order` if it is set, then `texts`, then `other_columns`. Return None if no value
    depends on the order. Raise `InputError`, naming `location`, if the order is ambiguous or
    inconsistent.
    """
    if configured_order is not None:
        return configured_order
    orders, is_order_needed = _detect_orders(texts)
    if is_order_needed and not orders:
        orders = orders.union(*(_detect_orders(other)[0] for other in other_columns))
    if len(orders) > 1:
        raise InputError(
            f"{location}: some dates have the day first and some the month. Write them all as "
            "YYYY-MM-DD, or set date_order to find those that differ."
        )
    if is_order_needed and not orders:
        raise InputError(
            f"{location} has dates such as 01/02/2024, where the day or the month could be first. "
            'Set date_order to "day-first" or "month-first".'
        )
    return orders.pop() if orders else None


def _detect_orders(texts: pl.Series) -> tuple[set[DateOrder], bool]:
    """Return the orders that `texts` imply, and whether any value depends on the order."""
    texts = texts.str.strip_chars()
    parts = texts.filter(texts.str.contains(_NUMERIC)).unique().str.extract_groups(_NUMERIC)
    first, second = (parts.struct.field(name).cast(pl.Int8, strict=False) for name in "ab")
    orders: set[DateOrder] = set()
    if ((second > 12) & (second < 32) & (first <= 12)).any():
        orders.add("month-first")
    has_periods = (parts.struct.field("mark") == ".").any() and not orders
    if has_periods or ((first > 12) & (first < 32) & (second <= 12)).any():
        orders.add("day-first")
    return orders, bool((first != second).any())


def parse_dates(texts: pl.Series, order: DateOrder | None) -> pl.Series:
    """Parse `texts` as dates, with null for invalid ones. Each distinct text is parsed once."""
    distinct = texts.drop_nulls().unique()
    unparsed = pl.DataFrame({"text": distinct, "bare": distinct.str.strip_chars()})
    day, month = "ba" if order == "month-first" else "ab"
    parsed_frames = []
    for pattern in (
        *_UNAMBIGUOUS_PATTERNS,
        _NUMERIC.replace(f"<{day}>", "<d>").replace(f"<{month}>", "<m>"),
    ):
        matches = unparsed["bare"].str.contains(pattern)
        parts = unparsed.filter(matches).select("text", pl.col("bare").str.extract_groups(pattern))
        parsed_frames.append(parts.unnest("bare").select("text", date=_build_date()))
        unparsed = unparsed.filter(~matches)
    number = pl.col("bare").str.replace(",", ".").cast(pl.Float64, strict=False)
    days = pl.when(number.is_between(*EXCEL_SERIAL_RANGE)).then(number.floor() + _EXCEL_EPOCH)
    parsed_frames.append(
        unparsed.select("text", date=days.cast(pl.Int32, strict=False).cast(pl.Date))
    )
    parsed = pl.concat(parsed_frames)
    return texts.to_frame("text").join(parsed, "text", "left", maintain_order="left")["date"]


def _build_date() -> pl.Expr:
    year = pl.col("y").cast(pl.Int32, strict=False)
    this_year = date.today().year
    # A year of two digits is the latest such year that is not in the future.
    year = (
        pl.when(pl.col("y").str.len_chars() == 2)
        .then(this_year - (this_year - year) % 100)
        .otherwise(year)
    )
    month = pl.col("m").str.to_lowercase().replace_strict(_MONTHS, default=None)
    return pl.format("{}-{}-{}", year, month, "d").str.to_date("%Y-%m-%d", strict=False)


def as_date(text: pl.Expr, order: DateOrder | None = None) -> pl.Expr:
    """Return an expression that parses `text` as dates, with null for invalid ones."""
    return text.map_batches(lambda texts: parse_dates(texts, order), pl.Date, is_elementwise=True)


def looks_like_date(texts: pl.Series) -> pl.Series:
    """Return whether each text matches a date pattern, even if it is invalid, like 31 June."""
    shapes = [
        texts.str.contains(pattern)
        for pattern in (_NUMERIC, _UNAMBIGUOUS_PATTERNS[0], *_UNAMBIGUOUS_PATTERNS[2:])
    ]
    return pl.select(pl.any_horizontal(shapes)).to_series()
