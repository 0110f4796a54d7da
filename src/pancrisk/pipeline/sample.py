"""The analysis sample, which expresses its counts and statistics as report cells."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self, override

import numpy as np
from numpy.typing import NDArray

from pancrisk.core.formatting import Style, format_duration
from pancrisk.document.cells import (
    SUPPRESSION_THRESHOLD,
    Cell,
    Count,
    Derived,
    Interval,
    Number,
    Proportion,
    SuppressionLimits,
    Total,
    make_count_cell,
    make_scaled_cell,
    transform_cell,
)
from pancrisk.errors import InputError
from pancrisk.evaluation.performance import DISCRIMINATION_METRIC
from pancrisk.pipeline.sample_rows import SampleRows
from pancrisk.spec.report import Report
from pancrisk.stats.estimate import Estimate
from pancrisk.stats.performance import auc_at, compare_auc
from pancrisk.utils.typing import Bools, Floats

_LIMIT_STEP = 5
"""A limit of 7, 12, 17, … ends where a class of rounded counts does, so it splits none."""
_MAX_DISCRETE_SCORES = 3
_MIN_PROPORTION_WITH_STEP = 0.9


def compute_or_none[**Arguments, Result](
    compute: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs
) -> Result | None:
    """Return the result of `compute`, or None if it raises `InputError`, as with no events."""
    try:
        return compute(*args, **kwargs)
    except InputError:
        return None


@dataclass(frozen=True, slots=True)
class Risks:
    """A risk or score for each row; higher values mean higher risk."""

    title: str
    values: Floats
    is_risk: bool = True
    """Whether `values` are probabilities of the outcome, rather than scores."""

    def take(self, rows: Bools) -> Risks:
        return replace(self, values=self.values[rows])


@dataclass(frozen=True)
class AnalysisSample(SampleRows):
    """Rows with the report's settings, whose statistics become cells for disclosure control."""

    report: Report
    outcome_name: str
    measure: ClassVar[str] = DISCRIMINATION_METRIC
    score_group_sizes: tuple[int, ...] = ()
    """See `with_scores`."""

    @override
    def take(self, rows: Bools) -> Self:
        subset = super().take(rows)
        return self if subset is self else replace(subset, score_group_sizes=())

    def with_scores(self, scores: Floats | None) -> AnalysisSample:
        """Return this sample for a report whose statistics are all computed from `scores`.

        With few distinct scores, a statistic is suppressed if the count at any score is small.
        """
        if scores is None:
            return self
        return replace(self, score_group_sizes=self._count_by_score(scores))

    def _count_by_score(self, scores: Floats) -> tuple[int, ...]:
        """Count the cases and the non-cases at each score, unless there are many scores."""
        levels, groups = np.unique(scores), (self.cases, ~self.cases)
        if len(levels) > _MAX_DISCRETE_SCORES:
            return ()
        return tuple(
            self.count_rows(rows & (scores == level)) for level in levels for rows in groups
        )

    @cached_property
    def suppression_limits(self) -> SuppressionLimits:
        """The numbers of rows up to which a count could describe fewer than 8 people."""
        if self.parent is not None:
            return self.parent.suppression_limits
        if (person := self.outcome.person) is None:
            return SuppressionLimits()
        groups = person, person[self.cases]
        return SuppressionLimits(*map(_get_row_limit, groups), *map(_find_row_step, groups))

    @property
    def all(self) -> int | Total:
        """The sample size, for use as the denominator of a `Count`."""
        is_all_cases = self.exact and self.events == len(self)
        return self._make_denominator(self.events if is_all_cases else self.row_count)

    @property
    def all_cases(self) -> int | Total:
        return self._make_denominator(self.events)

    @property
    def all_non_cases(self) -> int | Total:
        return self._make_denominator(self.row_count - self.events)

    @property
    def count(self) -> Total | Count:
        return make_count_cell(self.all, None if self.parent is None else self.parent.all)

    @property
    def case_count(self) -> Total | Count:
        return make_count_cell(
            self.all_cases, None if self.parent is None else self.parent.all_cases
        )

    @property
    def horizon_suffix(self) -> str:
        """The horizon as a suffix, such as " within 2 years"; empty without a horizon."""
        return f" within {format_duration(self.outcome.horizon)}" if self.outcome.horizon else ""

    @property
    def suppresses_small_counts(self) -> bool:
        return self.report.small_counts == "hide"

    def get_label(self, name: str, *, unit: bool = False) -> str:
        column = self.source.find_header(name)
        text = self.report.labels.get(name) or (column and column.label) or name
        has_unit = unit and column and column.unit and column.unit not in text
        return f"{text} ({column.unit})" if has_unit and column else text

    def make_observed_risk_cell(self, rows: Bools | None = None) -> Cell:
        """Return the observed risk at the horizon, with its interval, in `rows` (default: all).

        The cell is empty if the follow-up of `rows` ends before the horizon.
        """
        if rows is None or rows.all():
            risk = compute_or_none(lambda: self.observed.risk)
            if risk is None or self.exact:
                return self.make_statistic_cell(risk, "percent")
            return self.make_risk_cell(self.events, self.row_count, risk)
        if rows.any() and compute_or_none(lambda: self.take(rows).observed.complete) is None:
            return Number(None)
        return self.make_risk_cell(
            self.count_rows(self.cases & rows),
            self.count_rows(rows),
            self.observed.estimate_risk(rows),
        )

    def make_risk_cell(self, cases: int, row_count: int, risk: Estimate) -> Cell:
        """Return a cell for the observed `risk` of a subgroup of `row_count` rows."""
        count = Count(cases, row_count, secondary_denominator=self.all_cases)
        if row_count and not self.observed.is_binomial:
            return make_scaled_cell(risk, count, per=Count(row_count))
        return Proportion(count, "interval")

    def make_statistic_cell(self, value: Estimate | float | None, style: Style = "fixed") -> Number:
        """Return a cell for `value`, which is suppressed if cases or non-cases are few."""
        sizes = (self.events, self.row_count - self.events, *self.score_group_sizes)
        return Number(value, style, sizes, not self.exact)

    def make_count_dependent_cell(self, value: Estimate | None, style: Style) -> Cell:
        """Return a cell for a `value` that would disclose the case count, such as O/E."""
        if value is None or self.exact:
            return self.make_statistic_cell(value, style)
        return self._make_rescaled_cell(value, style)

    def make_intercept_cell(self, value: Estimate) -> Cell:
        """Return a cell for calibration-in-the-large, which is approximately log(O/E)."""
        if self.exact:
            return self.make_statistic_cell(value)
        with np.errstate(over="ignore"):
            odds = Interval(*np.exp([value.estimate, value.low, value.high]).tolist())
        cell = self._make_rescaled_cell(odds, "fixed")
        return transform_cell(cell, lambda ratio: math.log(ratio) if ratio else -math.inf, "fixed")

    def compute_auc_cell(self, scores: Floats) -> Cell:
        return self.make_auc_cell(compute_or_none(lambda: auc_at(scores, self.observed)), scores)

    def make_auc_cell(
        self, value: Estimate | None, scores: Floats, *, is_subtracted: bool = False
    ) -> Cell:
        """Return a cell for the AUC of `scores`, or for a difference that includes it.

        With few distinct scores an AUC is a function of counts: for a yes/no rule it is the mean
        of sensitivity and specificity.
        """
        cell, counts = self.make_statistic_cell(value), self._count_by_score(scores)
        if value is None or len(counts) != 4:
            return replace(cell, group_sizes=(*cell.group_sizes, *counts))
        false_negatives, true_negatives = counts[:2]

        def compute(false_negative_bound: float, true_negative_bound: float, *_: float) -> Interval:
            shift = (false_negatives - false_negative_bound) / self.events
            shift += (true_negative_bound - true_negatives) / (self.row_count - self.events)
            shift /= -2 if is_subtracted else 2
            bounds = np.array([value.estimate, value.low, value.high]) + shift
            return Interval(*np.clip(bounds, -1, 1).tolist())

        denominators = [self.all_cases, self.all_non_cases] * 2
        return Derived(compute, list(map(Count, counts, denominators, strict=True)), "fixed")

    def compute_auc_difference(self, first: Floats, second: Floats) -> Estimate | None:
        """Return the paired difference in AUC, `first` minus `second`."""
        return compute_or_none(lambda: compare_auc(first, second, self.observed))

    def _make_rescaled_cell(self, value: Estimate | Interval, style: Style) -> Derived:
        parent_cases = None if self.parent is None else self.parent.all_cases
        cases = Count(self.events, self.row_count, secondary_denominator=parent_cases)
        return make_scaled_cell(value, cases, Count(self.row_count), style)

    def _make_denominator(self, n: int) -> int | Total:
        return Total(n, self.suppression_limits) if self.exact else n


def _get_row_limit(person: NDArray[np.intp]) -> int:
    row_count = int(np.sort(np.bincount(person))[-SUPPRESSION_THRESHOLD:].sum())
    return SUPPRESSION_THRESHOLD + _LIMIT_STEP * math.ceil(
        (row_count - SUPPRESSION_THRESHOLD) / _LIMIT_STEP
    )


def _find_row_step(person: NDArray[np.intp]) -> int:
    """Return the largest divisor of the row counts of `_MIN_PROPORTION_WITH_STEP` of the people."""
    row_counts = np.bincount(person)
    sizes, frequencies = np.unique(row_counts[row_counts > 0], return_counts=True)
    minimum = _MIN_PROPORTION_WITH_STEP * frequencies.sum()
    steps = range(int(sizes.max(initial=1)), 0, -1)
    return next(step for step in steps if frequencies[sizes % step == 0].sum() >= minimum)


def compute_median_iqr(values: Floats, row_count: int | None = None) -> Number:
    """Return a cell for the median of `values`, with the quartiles as its interval.

    `row_count` is their number, from `AnalysisSample.count_rows`.
    """
    if not len(values):
        return Number(None, group_sizes=[0])
    return Number(
        Interval(*np.quantile(values, [0.5, 0.25, 0.75])), group_sizes=[row_count or len(values)]
    )
