"""Builders of portable SQL fragments, in DuckDB's dialect, with dates as integer days."""

from collections.abc import Iterable
from datetime import date

from pancrisk.core.dates import to_day_number

OPEN_END_DAY = to_day_number(date(9999, 12, 31))
"""The sentinel end day of a period that has not ended."""

UNDATED_DAY = OPEN_END_DAY + 1
"""The sentinel day of a death with no date. It sorts after every real date."""

NULL_DAY = "CAST(NULL AS INTEGER)"
NULL_NUMBER = "CAST(NULL AS DOUBLE)"
NULL_TEXT = "CAST(NULL AS VARCHAR)"


def quote_literal(value: str) -> str:
    """Return `value` as a string literal."""
    return "'" + value.replace("'", "''") + "'"


def quote_identifier(identifier: str) -> str:
    """Return `identifier` as a quoted table or column name."""
    return '"' + identifier.replace('"', '""') + '"'


def to_epoch_day(date_sql: str) -> str:
    """Return SQL that converts a date or timestamp to days since 1970-01-01."""
    return (
        f"CAST(DATE_DIFF('day', CAST('1970-01-01' AS DATE), CAST({date_sql} AS DATE)) AS INTEGER)"
    )


def build_birth_day(year: str, month: str = NULL_DAY, day: str = NULL_DAY) -> str:
    """Return SQL for a birth date. A missing `month` gives 1 July, and a missing `day` the 15th."""
    first = f"MAKE_DATE(CAST({year} AS INTEGER), CAST({month} AS INTEGER), 1)"
    return f"""CASE WHEN {year} BETWEEN 1800 AND 9000 THEN
        CASE WHEN {month} BETWEEN 1 AND 12
        THEN {to_epoch_day(first)} + CASE WHEN {day} BETWEEN 1 AND 31 THEN {day} - 1 ELSE 14 END
        ELSE {to_epoch_day(f"MAKE_DATE(CAST({year} AS INTEGER), 7, 1)")} END END"""


def parse_comparator(result: str) -> str:
    """Return SQL for -1 if the text `result` is like `<5`, 1 if like `>5`, else 0 (`<=5` too)."""
    return f"""CASE WHEN LTRIM({result}) LIKE '_=%' THEN 0 WHEN LTRIM({result}) LIKE '<%' THEN -1
        WHEN LTRIM({result}) LIKE '>%' THEN 1 ELSE 0 END"""


def count_if(condition: str) -> str:
    return f"COUNT(CASE WHEN {condition} THEN 1 END)"


def union_all(selects: Iterable[str]) -> str:
    return "\nUNION ALL\n".join(selects)
