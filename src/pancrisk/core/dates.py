"""Calendar arithmetic, and day numbers: whole days since 1970-01-01."""

import calendar
from datetime import date, timedelta

DAYS_PER_YEAR = 365.25
DAYS_PER_MONTH = DAYS_PER_YEAR / 12
_EPOCH = date(1970, 1, 1)


def to_day_number(value: date) -> int:
    return (value - _EPOCH).days


def to_date(day: int) -> date:
    return _EPOCH + timedelta(days=int(day))


def add_months(value: date, month_count: int) -> date:
    """Return `value` shifted by calendar months, or the last day of a month that is too short."""
    year, month_index = divmod(12 * value.year + value.month - 1 + month_count, 12)
    last_day = calendar.monthrange(year, month_index + 1)[1]
    return date(year, month_index + 1, min(value.day, last_day))
