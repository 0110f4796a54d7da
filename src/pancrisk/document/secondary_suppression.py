"""Secondary suppression of counts from which a small count could be recovered by subtraction.

Each count is a variable with its published bounds, and each sum is an equation. Bounds are
propagated through the equations of all tables together.

If people have equal numbers of rows, a reader may know that a count is a multiple of that number,
which narrows the bounds of a rounded count.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from pancrisk.document.cells import SUPPRESSION_THRESHOLD, Count, GuardCount, Total
from pancrisk.document.relations import Counted, Relations, get_parts
from pancrisk.document.row_counts import FINGERPRINT_MODULUS, HashedCount, RowCount
from pancrisk.document.suppression import ROUNDING_MULTIPLE, Suppression

MIN_POSSIBLE_VALUES = 3
"""A reader may know that a count is not zero, which still leaves two."""
_MAX_PROPAGATION_PASSES = 20
_MIN_USES_OF_DENOMINATOR = 20
"""Hiding a group size that so many counts share, such as a validation set's, would hide them all."""

_Range = tuple[float, float]


@dataclass(eq=False, slots=True)
class _Variable:
    cell: Counted
    is_printed: bool = False
    is_outcome_of_small_group: bool = False


_Equation = tuple[_Variable, ...]
"""The first variable equals the sum of the others."""


def suppress_complementary_counts(rule: Suppression, relations: Relations) -> None:
    """Hide counts in `rule` until no small count is narrowed, or nothing is left to hide."""
    for with_unions in (False, True):
        _suppress_until_safe(_System(rule, relations, with_unions=with_unions))


def _suppress_until_safe(system: _System) -> None:
    rule = system.rule
    while True:
        ranges = system.propagate_bounds()
        changed: set[_Variable] = set()
        narrowed = system.find_narrowed(ranges)
        if not narrowed:
            return
        widest_ranges = system.propagate_bounds(use_rounded=False)
        for variable in narrowed:
            (low, high), (widest_low, widest_high) = ranges[variable], widest_ranges[variable]
            is_too_narrow = system.is_too_narrow(variable, low, high)
            can_widen = widest_low < low or (is_too_narrow and widest_high > high)
            if changed.isdisjoint(system.get_neighbors(variable)) and (
                complement := system.choose_complement(variable, ranges, use_rounded=can_widen)
            ):
                changed.add(complement)
        if not changed:
            return
        for cell in (variable.cell for variable in changed):
            assert isinstance(cell, Count)
            if rule.get_bounds(cell).kind == "small":
                rule.suppressed_small_counts.add((cell.n, cell.of))
            else:
                rule.suppressed_values.add(cell.n)


class _System:
    def __init__(self, rule: Suppression, relations: Relations, *, with_unions: bool) -> None:
        self.rule, self.with_unions = rule, with_unions
        uses = Counter(cell.of for cell in relations.counts)
        self.denominators = {of for of, count in uses.items() if count >= _MIN_USES_OF_DENOMINATOR}
        self.variables: dict[object, _Variable] = {}
        self.equations: dict[_Equation, None] = {}
        # A large count is often repeated without its `split` or `of`, so it is matched by value.
        self.large_counts: dict[object, _Variable] = {}
        for cell in sorted(
            relations.counts, key=lambda cell: (not cell.partition, cell.of is None)
        ):
            self._add_count(cell)
        for cell in relations.counts:
            self._add_partition(cell)
        for total, parts in relations.sums:
            self._add_equation(total, parts)
        if with_unions:
            self._add_row_unions(relations)
        for first, *others in relations.rows:
            if rule.get_bounds(first).kind == "small":
                for outcome in others:
                    self._get_variable(outcome).is_outcome_of_small_group = True
        self.equations_by_variable: dict[_Variable, list[_Equation]] = defaultdict(list)
        for equation in self.equations:
            for variable in equation:
                self.equations_by_variable[variable].append(equation)

    def _is_small(self, cell: Counted) -> bool:
        return isinstance(cell, Count) and self.rule.is_small(cell.n, self.rule.get_limit(cell))

    def _get_variable(self, cell: Counted) -> _Variable:
        if isinstance(cell, Count) and not cell.partition and not self._is_small(cell):
            if cell.of is None and cell.n in self.rule.totals:
                return self._get_variable(Total(round(cell.n)))
            if existing := self.large_counts.get((cell.n, cell.of)):
                return existing
        key: object = cell
        if isinstance(cell, Count):
            parts = tuple(sorted(filter(None, get_parts(cell))))
            key = (cell.n, cell.of, parts, self._is_small(cell))
        return self.variables.setdefault(key, _Variable(cell))

    def _add_count(self, cell: Count) -> None:
        variable = self._get_variable(cell)
        variable.is_printed |= not (isinstance(cell, GuardCount) and isinstance(cell.n, RowCount))
        if not self._is_small(cell):
            self.large_counts.setdefault((cell.n, cell.of), variable)
            self.large_counts.setdefault((cell.n, None), variable)

    def _add_partition(self, cell: Count) -> None:
        if cell.of is None:
            return
        whole = cell.of if isinstance(cell.of, Total) else Count(cell.of)
        self._get_variable(whole).is_printed = True
        self._add_equation(whole, [Count(n, cell.of, cell.partition) for n in get_parts(cell)])
        if cell.secondary_denominator is not None:
            self._add_equation(cell, [same_count := Count(cell.n, cell.secondary_denominator)])
            self._add_partition(same_count)

    def _add_row_unions(self, relations: Relations) -> None:
        """Add an equation wherever the rows of one count are those of one or two others.

        Across tables these are exact sums: a threshold flags the rows of the bands above it.
        """
        by_rows: dict[int, dict[_Variable, None]] = defaultdict(dict)
        sizes: dict[int, int] = {}
        for cell in relations.counts:
            parts = (Count(n, cell.of, cell.partition) for n in get_parts(cell))
            for count in (cell, *parts):
                if isinstance(count.n, HashedCount | RowCount) and count.n:
                    by_rows[count.n.fingerprint][self._get_variable(count)] = None
                    sizes[count.n.fingerprint] = count.n
        for variables in by_rows.values():
            self.equations |= dict.fromkeys(pairwise(variables))
        fingerprints = np.array(list(by_rows), np.int64)
        for index, first in enumerate(fingerprints.tolist()):
            unions = (first + fingerprints[:index]) % FINGERPRINT_MODULUS
            for other in np.flatnonzero(np.isin(unions, fingerprints)):
                union, second = int(unions[other]), int(fingerprints[other])
                if sizes[union] == int(sizes[first]) + int(sizes[second]):
                    equation = tuple(next(iter(by_rows[key])) for key in (union, first, second))
                    self.equations[equation] = None

    def _add_equation(self, total: Counted, parts: Iterable[Counted]) -> None:
        parts = sorted(parts, key=lambda part: part.n)
        if sum(part.n for part in parts) == total.n:
            # Equal counts share a variable, so several zeros are entered once.
            cells = [total, *(part for part in parts if part.n or len(parts) == 1)]
            cells += [part for part in parts if not part.n and len(parts) > 1][:1]
            self.equations[tuple(map(self._get_variable, cells))] = None

    def _get_initial_range(self, variable: _Variable, *, use_rounded: bool = True) -> _Range:
        cell = variable.cell
        bounds, step = self.rule.get_bounds(cell), self.rule.get_step(cell)
        if isinstance(cell, Total) or bounds.kind == "exact":
            return bounds.low, bounds.high
        if self._is_small(cell):
            if step > 1 and bounds.kind == "small":
                # The limit was rounded up from 7 people's rows.
                high = max(SUPPRESSION_THRESHOLD * step, bounds.high - ROUNDING_MULTIPLE + 1)
                return 0, max(high, int(cell.n))
            return 0, bounds.high
        low = self.rule.get_limit(cell) + 1 if cell.n else 0
        if isinstance(cell.n, RowCount):
            low = min((SUPPRESSION_THRESHOLD + 1) * step, int(cell.n))
        depends_on_rounded = bounds.kind in ("rounded", "complement", "all-but")
        if not variable.is_printed or (depends_on_rounded and not use_rounded):
            return low, math.inf
        if step > 1 and bounds.kind in ("rounded", "complement"):
            n, limits = int(cell.n), self.rule.limits
            if limits.row_step != limits.case_row_step:  # A design effect then varies with `n`.
                return n, n
            return min(n, math.ceil(bounds.low / step) * step), max(n, bounds.high // step * step)
        return max(bounds.low, low), bounds.high

    def is_too_narrow(self, variable: _Variable, low: float, high: float) -> bool:
        """Return whether `low` to `high` spans under `MIN_POSSIBLE_VALUES` numbers of people.

        Unions include sums that no reader can infer, so with them two non-zero values suffice.
        """
        step = self.rule.get_step(variable.cell)
        if self.with_unions:
            return variable.cell.n > 0 and high - max(low, step) < step
        return high - low < (MIN_POSSIBLE_VALUES - 1) * step

    def propagate_bounds(self, *, use_rounded: bool = True) -> dict[_Variable, _Range]:
        """Return each variable's range; without `use_rounded`, as if no rounded count were shown."""
        ranges = {
            variable: self._get_initial_range(variable, use_rounded=use_rounded)
            for variable in self.equations_by_variable
        }
        for _ in range(_MAX_PROPAGATION_PASSES):
            previous = dict(ranges)
            for equation in self.equations:
                for variable, (low, high) in _iter_implied_ranges(equation, ranges):
                    ranges[variable] = max(ranges[variable][0], low), min(ranges[variable][1], high)
            if ranges == previous:
                break
        return ranges

    def find_narrowed(self, ranges: dict[_Variable, _Range]) -> list[_Variable]:
        return [
            variable
            for variable, (low, high) in ranges.items()
            if self._is_small(variable.cell)
            and (
                self.is_too_narrow(variable, low, high)
                or (variable.is_outcome_of_small_group and low > 0 and not self.with_unions)
            )
        ]

    def get_neighbors(self, variable: _Variable) -> list[_Variable]:
        return [other for equation in self.equations_by_variable[variable] for other in equation]

    def choose_complement(
        self, narrowed: _Variable, ranges: dict[_Variable, _Range], *, use_rounded: bool
    ) -> _Variable | None:
        """Return the smallest printed count in the equations that set the range of `narrowed`.

        If they have none, search the equations of their suppressed counts. Without `use_rounded`,
        which is when no rounded count affects the range, only a small count is returned.
        """
        low, high = ranges[narrowed]
        initial_high = self._get_initial_range(narrowed)[1]
        frontier = [
            other
            for equation in self.equations_by_variable[narrowed]
            for variable, implied in _iter_implied_ranges(equation, ranges)
            if variable is narrowed and (0 < low <= implied[0] or implied[1] <= high < initial_high)
            for other in equation
        ]
        small_counts = [
            candidate for candidate in frontier if self._get_printed_kind(candidate) == "small"
        ]
        visited = {narrowed}
        while frontier and use_rounded:
            frontier = [
                candidate for candidate in frontier if candidate.cell.n not in self.denominators
            ]
            if rounded := [
                candidate
                for candidate in frontier
                if self._get_printed_kind(candidate) == "rounded"
            ]:
                return min(rounded, key=lambda candidate: candidate.cell.n)
            suppressed = [
                candidate
                for candidate in dict.fromkeys(frontier)
                if candidate not in visited and isinstance(candidate.cell, Count)
            ]
            visited.update(suppressed)
            frontier = [
                other
                for candidate in suppressed
                if not self._is_small(candidate.cell)
                for other in self.get_neighbors(candidate)
            ]
        return next(iter(small_counts), None) if low > 0 else None

    def _get_printed_kind(self, variable: _Variable) -> str | None:
        return self.rule.get_bounds(variable.cell).kind if variable.is_printed else None


def _iter_implied_ranges(
    equation: _Equation, ranges: dict[_Variable, _Range]
) -> Iterator[tuple[_Variable, _Range]]:
    """Yield each variable of `equation` with the range that the other variables allow it."""
    total, *parts = equation
    lows, highs = [ranges[part][0] for part in parts], [ranges[part][1] for part in parts]
    total_low, total_high = ranges[total]
    yield total, (sum(lows), sum(highs))
    for index, part in enumerate(parts):
        other_highs = sum(highs[:index]) + sum(highs[index + 1 :])
        yield part, (total_low - other_highs, total_high - sum(lows) + lows[index])
