"""Formatting of numbers, durations and lists for display."""

import math
from typing import Literal

from pancrisk.core.dates import DAYS_PER_MONTH, DAYS_PER_YEAR

Style = Literal["number", "fixed", "percent", "p", "p-labelled", "whole", "coefficient"]
"""Three significant digits; three decimals; a fraction as a percentage; a p-value; the same as
"p = 0.03"; a whole number; six significant digits."""


def format_significant(value: float, digits: int = 3) -> str:
    """Format `value` to at least `digits` significant digits, in fixed notation if practical."""
    if math.isinf(value):
        return "∞" if value > 0 else "-∞"
    if value == 0:
        return "0"
    exponent = math.floor(math.log10(abs(float(f"{value:.{digits}g}"))))
    if not -6 <= exponent < 10:
        return f"{value:.{digits - 1}e}"
    return f"{value:{',' if exponent >= 4 else ''}.{max(digits - 1 - exponent, 0)}f}"


def format_measurement(value: float) -> str:
    """Format a patient's `value` to 4 significant digits, or from 1,000 as a whole number."""
    return f"{value:z,.0f}" if abs(value) >= 1000 else f"{value:z.4g}"


def format_percent(fraction: float) -> str:
    """Format `fraction` as a percentage, with enough decimals not to round to 0% or 100%."""
    distance_to_bound = 100 * min(abs(fraction), abs(1 - fraction))
    if distance_to_bound == 0:
        return f"{100 * fraction:.0f}%"
    if 0 < fraction < 1e-6:
        return "<0.0001%"
    if 1 - 1e-6 < fraction < 1:
        return ">99.9999%"
    digits = 2 if fraction < 0.5 else 1
    decimals = min(max(digits - 1 - math.floor(math.log10(distance_to_bound)), 1), 4)
    return f"{100 * fraction:.{decimals}f}%"


def format_exact_percent(fraction: float) -> str:
    """Format a configured `fraction`, such as a threshold, as a percentage without trailing zeros."""
    return f"{100 * fraction:.4g}%"


def format_number(value: float, style: Style) -> str:
    match style:
        case "number":
            return format_significant(value)
        case "fixed":
            return f"{value:z.3f}"
        case "percent":
            return format_percent(value)
        case "p":
            return "<0.0001" if value < 0.0001 else format_significant(value, 2)
        case "p-labelled":
            return "p < 0.0001" if value < 0.0001 else f"p = {format_significant(value, 2)}"
        case "whole":
            return f"{value:z,.0f}"
        case "coefficient":
            return f"{value:.6g}"


def format_duration(days: int, *, exact: bool = False) -> str:
    """Format `days` in years or months if it is a whole number of them, otherwise in days.

    With `exact`, the text parses back to `days`: 182 is "6 months", but 183 is "183 days".
    """
    for unit, length in (("year", DAYS_PER_YEAR), ("month", DAYS_PER_MONTH)):
        count = round(days / length)
        is_whole = int(count * length) == days if exact else abs(days - count * length) < 1.3
        if is_whole and days > 90:
            return format_plural(count, unit)
    return format_plural(days, "day")


def format_plural(count: int, noun: str) -> str:
    """Format `count` with `noun`. Never pass a count of people, which must be a cell."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_list(items: list[str]) -> str:
    if any("," in item for item in items):
        return "; ".join(items)
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def list_round_numbers(
    low: float, high: float, steps: tuple[float, ...] = (1, 2, 5)
) -> list[float]:
    """Return the values `step * 10**k`, for each of `steps`, between positive `low` and `high`."""
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    numbers = (float(f"{step}e{power}") for power in powers for step in steps)
    return [number for number in numbers if low <= number <= high]


def choose_round_step(span: float, max_steps: int) -> float:
    """Return the smallest 1-2-5 step that covers `span` in at most `max_steps` steps."""
    return list_round_numbers(span / max_steps, 10 * span / max_steps)[0]
