"""Determines the published bounds and text of each count.

Primary suppression depends on a count and its denominator. Secondary suppression removes
further counts until the report's sums leave each small count several possible values.
"""

import math
from dataclasses import dataclass, field
from typing import Literal, Self

from pancrisk.document.cells import SUPPRESSION_THRESHOLD, Count, SuppressionLimits, Total, get_size
from pancrisk.document.relations import Counted, Relations, get_parts
from pancrisk.document.row_counts import CaseRowCount, ExcludedRowCount, PersonCount, RowCount

ROUNDING_MULTIPLE = 5


@dataclass(frozen=True, slots=True)
class Bounds:
    """The published information about a count: `low <= n <= high`."""

    kind: Literal["exact", "rounded", "complement", "small", "all-but", "near-total", "hidden"]
    low: float
    high: float
    text: str

    @property
    def count(self) -> int | None:
        """The number that is printed, if one is."""
        return round((self.low + self.high) / 2) if self.kind in ("exact", "rounded") else None

    @property
    def is_suppressed(self) -> bool:
        return self.count is None and self.kind != "complement"


def get_exact_bounds(n: float) -> Bounds:
    return Bounds("exact", n, n, f"{round(n):,}")


SUPPRESSED_BOUNDS = Bounds("hidden", 0, math.inf, "hidden")


@dataclass(slots=True)
class Suppression:
    """The bounds of the counts of one report."""

    limits: SuppressionLimits
    totals: frozenset[int]
    case_total: int | None
    suppresses_zero: bool = False
    """Beside a small group, a zero would be its outcome. So zero and "all" count as small too."""
    near_totals: dict[float, Bounds] = field(default_factory=dict)
    """The values just below an overall total, if a count is all but a few of that total.

    Any count with such a value may be the same one under another `of`, so all are treated alike.
    """
    complements: dict[float, float] = field(default_factory=dict)
    """From a value to its complement in an overall total, whose rounding sets its bounds."""
    suppressed_values: set[float] = field(default_factory=set)
    """Secondary suppression is by value, so that it applies wherever a count is repeated."""
    suppressed_small_counts: set[tuple[float, float | Total | None]] = field(default_factory=set)

    @classmethod
    def from_relations(cls, relations: Relations) -> Self:
        """Apply primary suppression."""
        # Of equal values a set keeps the first, which should be a `RowCount`.
        totals = sorted(
            (total.n for total in relations.totals), key=lambda n: not isinstance(n, RowCount)
        )
        case_total = max((n for n in totals if isinstance(n, CaseRowCount)), default=None)
        rule = cls(relations.limits, frozenset(totals), case_total)
        complements = [
            (get_size(whole), get_size(whole) - cell.n)
            for cell in relations.counts
            for whole in (cell.of, cell.secondary_denominator)
            if whole is not None
        ]
        rule.suppresses_zero = (
            any(rule.is_small(cell.n, rule.get_limit(cell)) for cell in relations.counts)
            or any(rule.is_small(n, rule.get_limit(whole)) for whole, n in complements)
            or any(rule.is_small(whole) for whole, _ in complements)
            or any(map(rule.is_small, relations.group_sizes))
        )
        for whole, complement in complements:
            limit = rule.get_limit(whole)
            if whole in rule.totals and rule.is_small(complement, limit):
                bounds = _get_near_total_bounds(whole, limit)
                values = range(round(bounds.low), round(whole) + 1)
                if isinstance(complement, RowCount):
                    values = range(round(whole - complement), round(whole - complement) + 1)
                rule.near_totals |= dict.fromkeys(values, bounds)
        rule._pair_complements(relations)
        return rule

    def _pair_complements(self, relations: Relations) -> None:
        """Round only one of two counts that add up to a total, where a small count depends on it.

        Rounded separately, 27 and 588 of 615 would leave only one value for each.
        """
        partitions = [(get_size(c.of), *get_parts(c)) for c in relations.counts if c.of is not None]
        sums = [(total.n, *(part.n for part in parts)) for total, parts in relations.sums]
        beside_small = {
            n for values in {*partitions, *sums} if any(map(self.is_small, values)) for n in values
        }
        for cell in relations.counts:
            if cell.of is None or get_size(cell.of) not in self.totals or len(cell.partition) > 2:
                continue
            # The order of appearance decides, as a choice by size would say which is larger.
            pair = sorted(
                (cell.n, get_size(cell.of) - cell.n),
                key=lambda n: n not in relations.printed_values,
            )
            if not min(pair) or any(map(self.is_small, pair)):
                continue
            rounded, complement = pair
            is_free = complement not in relations.printed_values or beside_small.intersection(pair)
            is_paired = rounded in self.complements or complement in self.complements.values()
            if is_free and not is_paired and rounded != complement:
                self.complements.setdefault(complement, rounded)

    def get_limit(self, count: Count | float) -> int:
        """Return the largest value of `count` that could describe fewer than 8 people."""
        count = count if isinstance(count, Count) else Count(count)
        if isinstance(count.n, PersonCount | ExcludedRowCount):
            return SUPPRESSION_THRESHOLD
        return self.limits.case_rows if _is_of_cases(count) else self.limits.rows

    def get_step(self, cell: Counted) -> int:
        """Return the number of which a reader could know `cell` to be a multiple."""
        if not isinstance(cell, Count) or not isinstance(cell.n, RowCount):
            return 1
        return self.limits.case_row_step if _is_of_cases(cell) else self.limits.row_step

    def is_small(self, n: float, limit: int | None = None) -> bool:
        """Return whether `n` describes, or for a plain number could describe, under 8 people."""
        if isinstance(n, ExcludedRowCount):
            return n.person_count <= SUPPRESSION_THRESHOLD
        if isinstance(n, RowCount):
            is_few = n <= self.limits.rows and n.person_count <= SUPPRESSION_THRESHOLD
            return is_few and (n > 0 or self.suppresses_zero)
        return (not self.suppresses_zero) <= round(n) <= (limit or self.get_limit(n))

    def _is_part_of_small_total(self, cell: Count, limit: int) -> bool:
        """Two parts that are each "<8" of a total of 14 are both 7."""
        if not isinstance(cell.of, Total) or cell.of.n > 2 * limit:
            return False
        if isinstance(cell.n, RowCount) and isinstance(cell.of.n, RowCount):
            return cell.of.n.person_count <= 2 * SUPPRESSION_THRESHOLD
        return True

    def get_denominator_bounds(self, whole: float | Total) -> Bounds:
        return self.get_bounds(whole if isinstance(whole, Total) else Count(whole))

    def get_bounds(self, cell: Counted) -> Bounds:
        if isinstance(cell, Total):
            return get_exact_bounds(cell.n)
        limit = self.get_limit(cell)
        if self._is_part_of_small_total(cell, limit) and cell.n < get_size(cell.of or 0):
            return SUPPRESSED_BOUNDS
        if self.is_small(cell.n, limit):
            is_hidden = (cell.n, cell.of) in self.suppressed_small_counts
            text = _format_limit(cell.n, limit)
            high = math.inf if isinstance(cell.n, ExcludedRowCount) else limit
            return SUPPRESSED_BOUNDS if is_hidden else Bounds("small", 0, high, text)
        if cell.n == max(self.totals, default=None):
            return get_exact_bounds(cell.n)
        if cell.of is not None:
            whole, limit = self.get_denominator_bounds(cell.of), self.get_limit(get_size(cell.of))
            if self.is_small(complement := get_size(cell.of) - cell.n, limit):
                if self._is_part_of_small_total(cell, limit):
                    return SUPPRESSED_BOUNDS
                low = max(whole.low - limit, 0)
                return Bounds(
                    "all-but", low, whole.high, f"all but {_format_limit(complement, limit)}"
                )
            if cell.n == get_size(cell.of):
                return whole
        return self._get_large_count_bounds(cell)

    def _get_large_count_bounds(self, cell: Count) -> Bounds:
        if cell.of is None and cell.n in self.totals and isinstance(cell.n, CaseRowCount):
            return get_exact_bounds(cell.n)
        if cell.n in self.near_totals:
            return self.near_totals[cell.n]
        of_cases = isinstance(cell.n, CaseRowCount)
        total = self.case_total if of_cases else max(self.totals, default=None)
        limit = self.get_limit(cell.n)
        if (
            cell.of is None
            and total is not None
            and total > cell.n
            and self.is_small(total - cell.n, limit)
        ):
            return _get_near_total_bounds(total, limit)
        other = self.complements.get(cell.n)
        if cell.n in self.suppressed_values or other in self.suppressed_values:
            return SUPPRESSED_BOUNDS
        if other is None:
            return _get_rounded_bounds(cell.n)
        bounds = _get_rounded_bounds(other)
        low, high = cell.n + other - bounds.high, cell.n + other - bounds.low
        return Bounds("complement", low, high, f"{low:,.0f}–{high:,.0f}")


def _is_of_cases(count: Count) -> bool:
    values = count.n, count.of, count.secondary_denominator
    return any(isinstance(get_size(n), CaseRowCount) for n in values if n is not None)


def _format_limit(n: float, limit: int) -> str:
    has_people = isinstance(n, RowCount | ExcludedRowCount)
    return f"<{SUPPRESSION_THRESHOLD + 1} people" if has_people else f"<{limit + 1}"


def _get_rounded_bounds(n: float) -> Bounds:
    if round(n) == 0:
        return get_exact_bounds(0)
    rounded = ROUNDING_MULTIPLE * round(round(n) / ROUNDING_MULTIPLE)
    margin = ROUNDING_MULTIPLE // 2 if n == round(n) else ROUNDING_MULTIPLE / 2
    return Bounds("rounded", rounded - margin, rounded + margin, f"{rounded:,}")


def _get_near_total_bounds(total: float, limit: int) -> Bounds:
    low = max(round(total) - limit, 0)
    return Bounds("near-total", low, total, f"{low:,}–{round(total):,}")
