"""Rows with observed outcomes: their subsets, columns and counts."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from pancrisk.core.table import Table
from pancrisk.document.row_counts import AllCaseHashedCount, AllCaseRowCount, HashedCount, RowCount
from pancrisk.fitting.outcome import Outcome
from pancrisk.stats.performance import Observed
from pancrisk.utils.typing import Bools


@dataclass(frozen=True)
class SampleRows:
    """All the analysed rows, whose totals are exact, or a subset, whose totals are not."""

    source: Table
    outcome: Outcome
    _: KW_ONLY
    parent: Self | None = None
    rows: Bools | None = None
    """A mask over the rows of `parent`."""
    exact: bool = True
    """Whether the row count and the case count are overall totals."""

    def __len__(self) -> int:
        return len(self.outcome.event)

    def take(self, rows: Bools) -> Self:
        if rows.all():
            return self
        return replace(self, outcome=self.outcome.take(rows), parent=self, rows=rows, exact=False)

    def as_inexact(self) -> Self:
        """Return this sample with its totals treated as ordinary, rounded counts."""
        return replace(self, exact=False)

    def split_by_outcome(self) -> tuple[Self, Self]:
        """Return the cases and the non-cases."""
        cases, non_cases = self.take(self.cases), self.take(~self.cases)
        return replace(cases, exact=self.exact), replace(non_cases, exact=self.exact)

    def restrict_values[Scalar: np.generic](self, values: NDArray[Scalar]) -> NDArray[Scalar]:
        """Restrict `values`, one per row of `source`, to this sample."""
        if self.parent is None or self.rows is None:
            return values
        return self.parent.restrict_values(values)[self.rows]

    def select_columns(self, *names: str) -> Table:
        """Return the columns `names` for the rows of this sample."""
        if self.parent is None or self.rows is None:
            return self.source.select(names or list(self.source.columns)[:1])
        return self.parent.select_columns(*names).take(self.rows)

    def find_missing_columns(self, names: Iterable[str]) -> list[str]:
        """Return those of `names` that are absent from `source` or entirely missing."""
        return [
            name
            for name in dict.fromkeys(names)
            if name not in self.source or self.source[name].get_missing_mask().all()
        ]

    @cached_property
    def observed(self) -> Observed:
        return self.outcome.to_observed()

    @cached_property
    def cases(self) -> Bools:
        return self.outcome.cases

    @cached_property
    def events(self) -> int:
        if (person := self._root.outcome.person) is None:
            return AllCaseHashedCount.from_mask(self._expand_mask(self.cases))
        return AllCaseRowCount.from_mask(self._expand_mask(self.cases), person)

    @cached_property
    def row_count(self) -> int:
        """`len(self)`, as `count_rows` returns it."""
        return self.count_rows(np.ones(len(self), np.bool_))

    def count_rows(self, rows: Bools) -> int:
        """Count the mask `rows` for a cell, which is then suppressed by its distinct people."""
        if (person := self._root.outcome.person) is None:
            return HashedCount.from_mask(self._expand_mask(rows))
        return RowCount.from_mask(self._expand_mask(rows), person)

    @property
    def unit(self) -> str:
        """What the counts are of: "rows" if any person has several, otherwise "people"."""
        return "people" if self._root.outcome.person is None else "rows"

    @property
    def _root(self) -> Self:
        return self if self.parent is None else self.parent._root

    def _expand_mask(self, rows: Bools) -> Bools:
        """Convert `rows`, a mask over this sample, to a mask over the full sample."""
        if self.parent is None or self.rows is None:
            return rows
        expanded = np.zeros(len(self.parent), np.bool_)
        expanded[self.rows] = rows
        return self.parent._expand_mask(expanded)
