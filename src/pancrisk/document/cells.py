"""The numeric cells of a report, typed by how they depend on counts of people.

Cells store exact values, and disclosure control determines what is written to a file. Never
format a count, or a value computed from counts, into a string.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol

from pancrisk.core.formatting import Style

SUPPRESSION_THRESHOLD = 7
"""A count of this many people, or fewer, is suppressed."""


class HasInterval(Protocol):
    @property
    def estimate(self) -> float: ...
    @property
    def low(self) -> float: ...
    @property
    def high(self) -> float: ...


@dataclass(frozen=True, slots=True)
class Interval:
    estimate: float
    low: float
    high: float


@dataclass(frozen=True, slots=True)
class SuppressionLimits:
    """The most rows, and the most rows with the outcome, that 7 people can have."""

    rows: int = SUPPRESSION_THRESHOLD
    case_rows: int = SUPPRESSION_THRESHOLD
    row_step: int = 1
    """The largest divisor of nearly every person's number of rows."""
    case_row_step: int = 1


@dataclass(frozen=True, slots=True)
class Total:
    """An overall total, which is always exact: all the people analysed, or all their events."""

    n: int
    limits: SuppressionLimits = field(default=SuppressionLimits(), compare=False)
    """Where a person can have several rows, the thresholds of counts that are no `RowCount`."""


@dataclass(frozen=True, slots=True)
class Count:
    """A number of people or rows, which is fractional if it is estimated or averaged."""

    n: float
    of: float | Total | None = None
    """The denominator. Without it, the complement could be recovered by subtraction."""
    partition: Sequence[float] = ()
    """Every part of `of`, this one included, where there are more than two."""
    secondary_denominator: float | Total | None = None
    """A second denominator, such as all cases for the cases in a risk band."""


@dataclass(frozen=True, slots=True)
class GuardCount(Count):
    """A count that can suppress a `Derived` cell, but from which its value is not computed."""


@dataclass(frozen=True, slots=True)
class Proportion:
    """A count as a proportion of its group: "35 (73%)", "73%" or "73% (59 to 83)"."""

    count: Count
    show: Literal["both", "percent", "interval"] = "both"
    design_effect: float = 1.0
    """The interval is the exact one for the counts divided by this."""


@dataclass(frozen=True, slots=True)
class Number:
    """A statistic that is no simple function of counts, such as an AUC, a median or a p-value."""

    value: float | HasInterval | None
    style: Style = "number"
    group_sizes: Sequence[float] = ()
    """The sizes of the underlying groups. The value is suppressed if any is small."""
    is_subgroup: bool = False
    """Whether it describes a subgroup, whose exact size further digits could disclose."""


@dataclass(frozen=True, slots=True)
class Derived:
    """A function of counts, such as a cost for each case.

    `compute` must be monotone in each count, and return the exact value at the exact counts. It is
    evaluated at the bounds of the released counts, which gives a range that contains that value.
    """

    compute: Callable[..., float | HasInterval]
    counts: Sequence[Count | Total]
    style: Style = "number"
    prefix: str = ""


@dataclass(frozen=True, slots=True)
class CountBounds:
    """What the report says of a count, as the `minimum` and `maximum` that a program reads."""

    count: Count


@dataclass(frozen=True, slots=True)
class ByReport:
    """Content that differs between the releasable report and the exact one, such as a note."""

    released: Any
    exact: Any = ""


Cell = Total | Count | Proportion | Number | Derived | ByReport


def get_size(whole: float | Total) -> float:
    return whole.n if isinstance(whole, Total) else whole


def make_proportion(
    part: float, denominator: float | Total, show: Literal["both", "percent", "interval"] = "both"
) -> Proportion:
    return Proportion(Count(part, denominator), show)


def make_proportions(parts: Sequence[float], denominator: float | Total) -> list[Proportion]:
    """Return a proportion for each of `parts`, which sum to `whole`."""
    split = tuple(parts)
    return [Proportion(Count(part, denominator, split)) for part in split]


def make_scaled_cell(
    value: float | HasInterval, events: Count, per: Count | None = None, style: Style = "percent"
) -> Derived:
    """Return a cell for `value`, which is proportional to `events` / `per` and would disclose
    them.

    Examples are an observed risk under censoring, an incidence and an observed/expected ratio.
    The estimate and the width of its interval are rescaled to the released counts.
    """

    def compute(released_events: float, released_denominator: float = 1.0) -> float | Interval:
        event_ratio = released_events / events.n if events.n else 1.0
        scale = event_ratio * (per.n / released_denominator if per else 1.0)
        width_factor = event_ratio**-0.5
        if per and 0 < events.n < per.n and released_events < released_denominator:
            width_factor *= math.sqrt(
                (1 - released_events / released_denominator) / (1 - events.n / per.n)
            )
        ceiling = 1.0 if style == "percent" else math.inf
        if isinstance(value, float | int):
            return min(value * scale, ceiling)
        if value.estimate <= 0:
            return Interval(value.estimate, value.low, value.high)
        estimate, low, high = (
            min(value.estimate * scale * (bound / value.estimate) ** width_factor, ceiling)
            for bound in (value.estimate, max(value.low, 0.0), value.high)
        )
        return Interval(estimate, low, high)

    return Derived(compute, (events, per) if per else (events,), style)


def transform_cell(
    cell: Derived, transform: Callable[[float], float], style: Style = "number", prefix: str = ""
) -> Derived:
    """Apply the monotone function `change` to the estimate and confidence limits of `cell`."""

    def compute(*counts: float) -> float | Interval:
        value = cell.compute(*counts)
        if isinstance(value, float | int):
            return transform(value)
        return Interval(
            transform(value.estimate), *sorted([transform(value.low), transform(value.high)])
        )

    return Derived(compute, cell.counts, style, prefix)


def drop_interval(cell: Cell) -> Cell:
    """Return `cell` without its confidence interval."""

    def get_estimate(value: float | HasInterval) -> float:
        return value if isinstance(value, float | int) else value.estimate

    match cell:
        case ByReport():
            return ByReport(drop_interval(cell.released), drop_interval(cell.exact))
        case Derived():
            return replace(cell, compute=lambda *counts: get_estimate(cell.compute(*counts)))
        case Number(value=value) if value is not None:
            return replace(cell, value=get_estimate(value))
        case Proportion(show="interval"):
            return replace(cell, show="percent")
    return cell


def make_count_cell(n: int | Total, of: float | Total | None = None) -> Total | Count:
    """Return the cell for a group size `n`, which is exact only if `n` is a `Total`."""
    return n if isinstance(n, Total) else Count(n, of)
