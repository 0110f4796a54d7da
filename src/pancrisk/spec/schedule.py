"""Dates that repeat at a fixed interval of calendar months or of days."""

import re
from datetime import date, timedelta
from typing import Annotated, Any

from pydantic import BeforeValidator

from pancrisk.core.dates import add_months

_INTERVAL = re.compile(r"\s*0*([1-9]\d{0,4})\s*(day|week|month|year)s?\s*", re.IGNORECASE)


def _parse_interval(value: Any) -> tuple[int, str]:
    match = _INTERVAL.fullmatch(f"{value} days" if isinstance(value, int) else str(value))
    if match is None:
        raise ValueError(
            f"{value!r} is not an interval. Write a whole number of days, weeks, months or years, "
            'such as "1 month".'
        )
    return int(match[1]), match[2].lower()


def _normalize_interval(value: Any) -> str:
    count, unit = _parse_interval(value)
    return f"{count} {unit}{'s' if count > 1 else ''}"


Interval = Annotated[str, BeforeValidator(_normalize_interval)]
"""Text such as "1 month". Unlike in a duration, months and years are those of the calendar."""


def list_dates(interval: str, start: date, end: date) -> list[date]:
    """Return `start` and each date a multiple of `interval` after it, up to and including `end`.

    In a month that is too short for the day of `start`, the date is the month's last day.
    """
    count, unit = _parse_interval(interval)
    if unit in ("day", "week"):
        step = count * (7 if unit == "week" else 1)
        return [start + timedelta(days) for days in range(0, (end - start).days + 1, step)]
    month_count = 12 * (end.year - start.year) + end.month - start.month
    step = count * (12 if unit == "year" else 1)
    dates = (add_months(start, offset) for offset in range(0, month_count + 1, step))
    return [day for day in dates if day <= end]
