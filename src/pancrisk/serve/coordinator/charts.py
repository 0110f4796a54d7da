"""Layout of a person's time series, in percentages so that an SVG fits any width."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import groupby
from operator import attrgetter

from pancrisk.core.formatting import choose_round_step, format_measurement, format_percent
from pancrisk.programme import PersonHistory
from pancrisk.serve.coordinator.rendering import format_date

_MAX_VALUE_STEPS = 4
_MAX_DATE_TICKS = 4
_DATE_MARGIN = timedelta(days=20)
_MIN_RELATIVE_RANGE = 0.2

type _Series = tuple[str, list[tuple[date, float]], Callable[[float], str], bool]


@dataclass(frozen=True, slots=True)
class Tick:
    position: float
    label: str


@dataclass(frozen=True, slots=True)
class Point:
    x: float
    y: float
    date: date
    label: str


@dataclass(frozen=True, slots=True)
class Chart:
    title: str
    points: list[Point]
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    is_score: bool


def build_person_charts(person: PersonHistory) -> list[Chart]:
    """Return charts of the risk or points, and of each test's results, on one time axis."""
    series: list[_Series] = []
    scores_by_model = [list(group) for _, group in groupby(person.scores, attrgetter("model_id"))]
    for scores in reversed(scores_by_model):
        # Two models' results are on different scales, so one line must not join them.
        suffix = f", by the model used from {format_date(scores[0].date)}"
        suffix = suffix if len(scores_by_model) > 1 else ""
        risks = [(score.date, score.risk) for score in scores if score.risk is not None]
        points = [(score.date, score.points) for score in scores if score.points is not None]
        series.append(
            (f"Risk{suffix}", risks, format_percent, True)
            if risks
            else (f"Points{suffix}", points, format_measurement, True)
        )
    for result in person.results:
        title = f"{result.label} ({result.unit})" if result.unit else result.label
        series.append((title, result.points, format_measurement, False))
    dates = [day for _, values, _, _ in series for day, _ in values]
    return [
        build_chart(title, values, min(dates), max(dates), format_value, is_score)
        for title, values, format_value, is_score in series
        if values
    ]


def build_chart(
    title: str,
    values: Sequence[tuple[date, float]],
    first_date: date,
    last_date: date,
    format_value: Callable[[float], str],
    is_score: bool,
) -> Chart:
    """Lay out `values`.

    So that small changes look small, the axis of a score includes 0, and that of a result spans
    at least a fifth of its value.
    """
    numbers = [value for _, value in values]
    low, high = min(numbers), max(numbers)
    if is_score:
        low, high = min(low, 0), max(high, 0)
    margin = max(_MIN_RELATIVE_RANGE * abs(high) - (high - low), 0) / 2
    low, high = low - margin, high + margin
    step = choose_round_step(high - low or 1, _MAX_VALUE_STEPS)
    first_step = math.floor(round(low / step, 9))
    step_count = max(math.ceil(round(high / step, 9)) - first_step, 1)
    start, end = first_date - _DATE_MARGIN, last_date + _DATE_MARGIN

    def scale_date(day: date) -> float:
        return round(100 * ((day - start) / (end - start)), 2)

    def scale_value(value: float) -> float:
        return round(100 - 100 * (value / step - first_step) / step_count, 2)

    tick_values = [(first_step + index) * step for index in range(step_count + 1)]
    return Chart(
        title,
        [Point(scale_date(day), scale_value(y), day, format_value(y)) for day, y in values],
        [Tick(scale_date(day), label) for day, label in _list_date_ticks(start, end)],
        [Tick(scale_value(value), format_value(value)) for value in tick_values],
        is_score,
    )


def _list_date_ticks(start: date, end: date) -> list[tuple[date, str]]:
    """Return the first days of evenly spaced months or years after `start`, with their labels."""
    months = range(12 * start.year + start.month, 12 * end.year + end.month)
    min_step = math.ceil(len(months) / _MAX_DATE_TICKS)
    step = next((n for n in (1, 2, 3, 6) if n >= min_step), 12 * math.ceil(min_step / 12))
    days = (date(month // 12, month % 12 + 1, 1) for month in months if month % step == 0)
    return [(day, f"{day:%Y}" if step >= 12 else f"{day:%b %Y}") for day in days]
