"""Disclosure control: the single step between the results and every output file.

`apply_disclosure_control` converts results to JSON data. Pages, tables and figures are rendered
only from that data. A statistic that depends on counts is computed from their published bounds,
so it neither discloses nor contradicts the exact value.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from itertools import product
from typing import Any

import numpy as np

from pancrisk.core.formatting import Style, format_number, format_percent
from pancrisk.document.cells import (
    SUPPRESSION_THRESHOLD,
    ByReport,
    Count,
    CountBounds,
    Derived,
    HasInterval,
    Interval,
    Number,
    Proportion,
    Total,
    get_size,
)
from pancrisk.document.charts import FlowDiagram, Series
from pancrisk.document.precision import ValueRange, format_range, get_decimals, round_up
from pancrisk.document.relations import find_relations
from pancrisk.document.secondary_suppression import suppress_complementary_counts
from pancrisk.document.suppression import ROUNDING_MULTIPLE, Bounds, Suppression, get_exact_bounds
from pancrisk.errors import InputError
lazy from pancrisk.stats.inference import proportion

__all__ = [
    "ROUNDING_MULTIPLE",
    "SUPPRESSION_THRESHOLD",
    "Released",
    "apply_disclosure_control",
    "get_cell_value",
    "get_phrase_text",
]

Released = dict[str, Any]

_MAX_SERIES_POINTS = 60
_MIN_GROUP_FOR_ALL_BUT = 50
"""In a smaller group, "all but <8" is too wide a range to compute anything from."""


def apply_disclosure_control(results: Any, *, suppress_small_counts: bool) -> Any:
    """Return `results` as JSON data, with each cell suppressed, rounded or recomputed.

    Counts are checked against each other, so pass everything that leaves together in one call.
    """
    if not suppress_small_counts:
        return _Serializer(None).serialize(results)
    relations = find_relations(results)
    rule = Suppression.from_relations(relations)
    suppress_complementary_counts(rule, relations)
    return _Serializer(rule).serialize(results)


def _make_suppressed_cell(text: str = "hidden") -> Released:
    return {"estimate": None, "hidden": True, "text": text}


@dataclass(frozen=True, slots=True)
class _Serializer:
    rule: Suppression | None
    """None for an exact report."""

    def serialize(self, item: Any) -> Any:
        match item:
            case Total() | Count():
                bounds = self.get_bounds(item)
                if bounds.kind == "complement":  # The estimate is for a plot.
                    values = ValueRange(bounds.low, bounds.high)
                    return format_range(values, "whole")
                if bounds.count is None:
                    return _make_suppressed_cell(bounds.text)
                return {"count": bounds.count, "text": bounds.text}
            case Proportion():
                return self.serialize_proportion(item)
            case Number():
                if self.rule and any(map(self.rule.is_small, item.group_sizes)):
                    return _make_suppressed_cell()
                is_coarse = bool(item.group_sizes) or item.is_subgroup
                return self.serialize_number(item.value, item.style, is_coarse=is_coarse)
            case Derived():
                return self.serialize_derived(item)
            case CountBounds():
                bounds = self.get_bounds(item.count)
                return self.serialize({"minimum": bounds.low, "maximum": bounds.high})
            case ByReport():
                return self.serialize(item.released if self.rule else item.exact)
            case Series():
                return self.serialize_series(item)
            case FlowDiagram():
                return {**self.serialize_record(item), "start": self.serialize_flow_start(item)}
            case str() | bool() | None:
                return item
            case int():  # A `RowCount` refers to patient-level data.
                return int(item)
            case float():
                return float(item) if math.isfinite(item) else None
            case np.generic() | np.ndarray():
                return self.serialize(item.tolist())
            case Mapping():
                return {key: self.serialize(value) for key, value in item.items()}
            case Sequence():
                return [self.serialize(part) for part in item]
        return self.serialize_record(item)

    def serialize_record(self, item: Any) -> Released:
        type_tag = getattr(item, "type_tag", None)
        if type_tag is None:
            raise TypeError(f"results cannot contain a {type(item).__name__}: it has no type_tag.")
        values = {field.name: self.serialize(getattr(item, field.name)) for field in fields(item)}
        return {"type": type_tag} | values

    def get_bounds(self, cell: Count | Total) -> Bounds:
        return self.rule.get_bounds(cell) if self.rule else get_exact_bounds(cell.n)

    def serialize_proportion(self, cell: Proportion) -> Released:
        denominator = cell.count.of or 0
        if get_size(denominator) == 0 and not (self.rule and self.rule.suppresses_zero):
            return self.serialize_number(None, "percent")
        part = self.get_bounds(cell.count)
        whole = self.get_bounds(
            denominator if isinstance(denominator, Total) else Count(denominator)
        )
        has_denominator = whole.low > 0 and math.isfinite(whole.high)
        if cell.show == "both" and (part.is_suppressed or not has_denominator):
            return self.serialize(cell.count)
        if not has_denominator or part.kind == "hidden":
            return _make_suppressed_cell()
        if self.rule and part.kind in ("small", "all-but"):
            limit = (
                part.high if part.kind == "small" else self.rule.get_limit(get_size(denominator))
            )
            return _make_suppressed_cell(_format_share_limit((limit + 1) / whole.low, part))
        extremes = [(part.low, whole.high), (min(part.high, whole.low), whole.low)]
        if cell.count.n == get_size(denominator) and part == whole:
            extremes = [(whole.low, whole.low), (whole.high, whole.high)]
        values: list[float | HasInterval] = [n / total for n, total in extremes]
        if cell.show == "interval":
            values = [
                _get_proportion(*counts, cell.design_effect) for counts in dict.fromkeys(extremes)
            ]
        is_exact = part.kind == whole.kind == "exact"
        serialized = (
            self.serialize_number(values[0], "percent")
            if is_exact
            else format_range(_get_value_range(values), "percent")
        )
        if cell.show == "both":
            count = {"count": part.count} if part.count is not None else {"count_range": part.text}
            return count | serialized | {"text": f"{part.text} ({serialized['text']})"}
        return serialized

    def serialize_derived(self, cell: Derived) -> Released:
        """Evaluate `cell` at each corner of its counts' bounds, between which it is monotone."""
        bounds = [self.get_bounds(count) for count in cell.counts]
        suppressed = [bound for bound in bounds if bound.is_suppressed]
        if any(
            bound.kind in ("small", "hidden")
            or (bound.kind == "all-but" and not _MIN_GROUP_FOR_ALL_BUT <= bound.high < math.inf)
            for bound in suppressed
        ):
            return _make_suppressed_cell()
        corners = list(product(*(dict.fromkeys((bound.low, bound.high)) for bound in bounds)))
        try:
            values = [cell.compute(*corner) for corner in corners]
        except ZeroDivisionError:
            return self.serialize_number(None, cell.style)
        except InputError:  # A corner can be a table that no sample has, such as 12 of 10.
            if len(corners) == 1:
                raise
            return _make_suppressed_cell()
        if len(corners) == 1:
            is_coarse = cell.style == "fixed"
            return self.serialize_number(values[0], cell.style, cell.prefix, is_coarse=is_coarse)
        extremes = _get_value_range(values)
        if not math.isfinite(extremes.maximum - extremes.minimum):
            return _make_suppressed_cell()
        if suppressed:  # The width of the interval would depend on the small complement.
            extremes = ValueRange(extremes.minimum, extremes.maximum)
        return format_range(extremes, cell.style, cell.prefix)

    def serialize_number(
        self,
        value: float | HasInterval | None,
        style: Style,
        prefix: str = "",
        *,
        is_coarse: bool = False,
    ) -> Released:
        parts = dict(zip(("estimate", "low", "high"), _unpack_value(value), strict=True))
        defined = {key: part for key, part in parts.items() if not math.isnan(part)}
        if not math.isfinite(parts["estimate"]):
            return {"estimate": None, "text": "–"}
        text, *limits = (format_number(part, style) for part in defined.values())
        if len(limits) == 2:
            text += f" ({limits[0].rstrip('%')} to {limits[1].rstrip('%')})"
        # In full, a median would be one person's value, and an AUC a fraction of exact counts.
        if self.rule and (is_coarse or style == "number"):
            defined = {key: _round_as_printed(part, style) for key, part in defined.items()}
        return self.serialize(defined) | {"text": prefix + text}

    def serialize_series(self, item: Series) -> Released:
        record = self.serialize_record(item)
        points = [
            point
            for point in record["points"]
            if get_cell_value(point["x"]) is not None and get_cell_value(point["y"]) is not None
        ]
        if self.rule and len(points) > _MAX_SERIES_POINTS:
            points = [
                points[i] for i in np.linspace(0, len(points) - 1, _MAX_SERIES_POINTS, dtype=int)
            ]
        return record | {"points": points}

    def serialize_flow_start(self, flow: FlowDiagram) -> Released:
        """`flow.end` is exact, so a start rounded from its true value could reveal a step."""
        steps = [self.get_bounds(count) for _, count in flow.removed]
        if all(step.count is not None for step in steps):
            removed_count = sum(count.n for _, count in flow.removed)
            return self.serialize(Count(flow.end.n + removed_count) if removed_count else flow.end)
        low = round(flow.end.n + sum(step.low for step in steps))
        high = flow.end.n + sum(step.high for step in steps)
        return _make_suppressed_cell(f"{low:,}–{high:,.0f}" if high < math.inf else f"≥{low:,}")


def _unpack_value(value: float | HasInterval | None) -> tuple[float, ...]:
    """Return the estimate and the ends of its interval, with NaN for those that are absent."""
    if value is None or isinstance(value, float | int | np.generic):
        parts = (value, None, None)
        return tuple(math.nan if part is None else float(part) for part in parts)
    ends = (value.estimate, value.low, value.high)
    return tuple(math.nan if end is None else float(end) for end in ends)


def _get_value_range(values: Sequence[float | HasInterval]) -> ValueRange:
    estimates, lows, highs = np.array([_unpack_value(value) for value in values]).T
    return ValueRange(*map(float, (estimates.min(), estimates.max(), lows.min(), highs.max())))


def _get_proportion(part: float, whole: float, design_effect: float) -> Interval:
    fraction = part / whole
    ends = proportion(round(part) / design_effect, round(whole) / design_effect)
    return Interval(fraction, min(ends.low, fraction), max(ends.high, fraction))


def _format_share_limit(fraction: float, part: Bounds) -> str:
    """Format a share whose count, or its complement, is under `fraction` of its group."""
    limit = round_up(100 * fraction, get_decimals(fraction, "percent")) / 100
    if limit >= 1:
        return "hidden"
    if part.kind == "small":
        return f"<{format_percent(limit)}"
    return f">{100 * (1 - limit):.{get_decimals(fraction, 'percent')}f}%"


def _round_as_printed(value: float, style: Style) -> float:
    """A small percentage keeps a further digit, without which a curve would be drawn in steps."""
    if not math.isfinite(value):
        return value
    extra_decimals = 2 + (abs(value) < 0.1) if style == "percent" else 0
    return round(value, get_decimals(value, style) + extra_decimals)


def get_cell_value(released: Released | float | None, key: str = "estimate") -> float | None:
    """Return the numeric component `key` of `released`, or None if it is suppressed or absent."""
    if not isinstance(released, dict):
        return released if key == "estimate" else None
    return released.get(key, released.get("count") if key == "estimate" else None)


def get_phrase_text(phrase: Any) -> str:
    """Return the text of a serialized `phrase`."""
    if isinstance(phrase, list):
        return "".join(get_phrase_text(part) for part in phrase)
    return phrase["text"] if isinstance(phrase, dict) else str(phrase or "")
