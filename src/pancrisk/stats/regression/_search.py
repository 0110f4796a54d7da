"""Repeated fits to column subsets of one design matrix, with warm starts."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from pancrisk.errors import InputError
from pancrisk.stats.regression._linear import compute_quadratic_form, invert
from pancrisk.stats.regression._newton import SEARCH_TOLERANCE, Solution, maximize_likelihood
from pancrisk.stats.regression._quasi_newton import approach_maximum, evaluate_coefficients
from pancrisk.stats.regression.fit import build_chi_squared_test, compute_design_effect
from pancrisk.stats.regression.outcome import LikelihoodPoint, Outcome
from pancrisk.utils.typing import Floats, Ints

Groups = Sequence[Sequence[int]]

_ESTIMATE_TOLERANCE = 1e-7  # in log likelihood


@dataclass(frozen=True, slots=True)
class WarmStart:
    """Initial coefficients of `columns`, and an approximation of their inverse information."""

    columns: Ints
    coef: Floats
    inverse: Floats | None


@dataclass(frozen=True, slots=True)
class EstimatedMaximum:
    """A maximum of the likelihood, found without computing the information matrix."""

    columns: Ints
    coef: Floats
    loglik: float
    point: LikelihoodPoint


def check_groups(groups: Groups | None, column_count: int) -> list[list[int]]:
    """Return `groups` as validated lists of column indices; by default, one per column."""
    if groups is None:
        return [[column] for column in range(column_count)]
    indices = [[int(column) for column in group] for group in groups]
    used = [column for group in indices for column in group]
    if len(set(used)) < len(used) or not set(used) <= set(range(column_count)):
        raise InputError(
            f"groups must list columns of x, from 0 to {column_count - 1}, each only once."
        )
    return indices


class ModelSearch:
    """A design matrix and its column groups. Column indices are rows of `values`, baseline first."""

    def __init__(
        self,
        outcome: Outcome,
        x: ArrayLike,
        groups: Groups | None,
        extra_column_count: int = 0,
        tolerance: float = SEARCH_TOLERANCE,
    ) -> None:
        self.outcome, self.tolerance = outcome, tolerance
        self.values, self.centre = outcome.build_design(x, extra_column_count)
        self._was_unbounded = np.zeros(len(self.values), dtype=bool)
        self.groups = [
            [column + outcome.baseline_term_count for column in group]
            for group in check_groups(groups, len(self.centre))
        ]

    def check_group_indices(self, groups: Iterable[int], name: str) -> list[int]:
        """Return the validated, sorted group indices in `groups`, the argument called `name`."""
        indices = sorted({int(group) for group in groups})
        if not set(indices) <= set(range(len(self.groups))):
            raise InputError(f"{name} must list groups, from 0 to {len(self.groups) - 1}.")
        return indices

    def get_columns(self, groups: Iterable[int]) -> list[int]:
        return [column for group in groups for column in self.groups[group]]

    def drop_aliased(self, priority_groups: Sequence[int]) -> None:
        """Remove aliased columns from the groups, giving priority to `priority_groups`."""
        other_groups = [group for group in range(len(self.groups)) if group not in priority_groups]
        columns = self._prepend_baseline(self.get_columns([*priority_groups, *other_groups]))
        aliased = set(columns[self.outcome.find_aliased(self.values, columns)].tolist())
        self.groups = [
            [column for column in group if column not in aliased] for group in self.groups
        ]

    def solve(self, columns: Sequence[int], initial: Solution | None = None) -> Solution:
        """Fit `columns`, warm-started from `initial`."""
        if initial is None:
            return self._maximize(self._prepend_baseline(columns), None, None)
        return self.solve_from(self.compute_start(columns, initial))

    def solve_from(self, start: WarmStart) -> Solution:
        return self._maximize(start.columns, start.coef, start.inverse)

    def estimate_maximum(
        self, start: WarmStart, threshold: float = -np.inf
    ) -> EstimatedMaximum | Solution:
        """Find the maximum log likelihood; only roughly, if it is clearly below `threshold`."""
        if start.inverse is None:
            return self.solve_from(start)
        with np.errstate(all="ignore"):  # Newton's method takes over from a step that overflows
            iterate = evaluate_coefficients(self.outcome, self.values, start.columns, start.coef)
            iterate = approach_maximum(
                self.outcome, self.values, iterate, start.inverse, _ESTIMATE_TOLERANCE, threshold
            )
        loglik = iterate.point.loglik
        if iterate.remaining_gain is None or not np.isfinite(loglik):
            return self._maximize(start.columns, iterate.coef, None)
        return EstimatedMaximum(
            start.columns, iterate.coef, loglik + iterate.remaining_gain, iterate.point
        )

    def compute_start(self, columns: Sequence[int], initial: Solution) -> WarmStart:
        """Return the optimum of the quadratic approximation at `initial`, on `columns`."""
        requested = self._prepend_baseline(columns)
        positions = self._get_coef_positions(initial)[requested]
        is_removed = np.ones(len(initial.columns), dtype=bool)
        is_removed[positions[positions >= 0]] = False
        coef, inverse = initial.coef, initial.inverse
        has_inverse = (positions >= 0).all() and (inverse.diagonal() > 0).all()
        if is_removed.any():
            cross_covariance = inverse[:, is_removed]
            slopes = cross_covariance @ invert(cross_covariance[is_removed])[0]
            inverse = inverse - slopes @ cross_covariance.T
            if not initial.unbounded[is_removed].any():
                coef = coef - slopes @ coef[is_removed]
        return WarmStart(
            requested,
            np.append(coef, 0.0)[positions],
            inverse[np.ix_(positions, positions)] if has_inverse else None,
        )

    def _maximize(self, columns: Ints, start: Floats | None, inverse: Floats | None) -> Solution:
        solution = maximize_likelihood(
            self.outcome,
            self.values,
            columns,
            start,
            tolerance=self.tolerance,
            allow_divergence=True,
            start_inverse=inverse,
            expected_unbounded=self._was_unbounded[columns],
        )
        self._was_unbounded[columns] = solution.unbounded
        return solution

    def compute_p_values(self, solution: Solution, groups: Iterable[int]) -> dict[int, float]:
        """Return each group's Wald p-value; its likelihood-ratio p-value if an estimate diverges."""
        cov = self.outcome.compute_covariance(self.values, solution)
        positions = self._get_coef_positions(solution)
        result = {}
        for group in groups:
            terms = positions[self.groups[group]]
            if solution.unbounded[terms].any():
                result[group] = self._test_likelihood_ratio(solution, self.groups[group])
            elif len(terms) == 1:
                variance = cov[terms[0], terms[0]]
                statistic = solution.coef[terms[0]] ** 2 / variance if variance > 0 else 0.0
                result[group] = build_chi_squared_test("Wald", statistic, 1).p
            else:
                statistic, rank = compute_quadratic_form(solution.coef[terms], cov[terms][:, terms])
                result[group] = build_chi_squared_test("Wald", statistic, rank).p
        return result

    def compute_design_effect(self, solution: Solution, columns: Sequence[int]) -> float:
        """Return the design effect, which divides a likelihood ratio for `columns`."""
        terms = self._get_coef_positions(solution)[list(columns)]
        if solution.unbounded[terms].any():  # their variances are undefined
            return 1.0
        cov = self.outcome.compute_covariance(self.values, solution)
        return compute_design_effect(solution.inverse, cov, terms)

    def get_coefficients(self, solution: Solution, group: int) -> Floats:
        return solution.coef[self._get_coef_positions(solution)[self.groups[group]]]

    def _test_likelihood_ratio(self, solution: Solution, columns: list[int]) -> float:
        model_columns = solution.columns[self.outcome.baseline_term_count :].tolist()
        remaining = [column for column in model_columns if column not in columns]
        reduced = self.estimate_maximum(self.compute_start(remaining, solution))
        statistic = 2 * (solution.loglik - reduced.loglik)
        return build_chi_squared_test("Likelihood ratio", statistic, len(columns)).p

    def _prepend_baseline(self, columns: Sequence[int]) -> Ints:
        return np.array([*range(self.outcome.baseline_term_count), *columns], dtype=np.int64)

    def _get_coef_positions(self, solution: Solution) -> Ints:
        positions = np.full(len(self.values), -1)
        positions[solution.columns] = np.arange(len(solution.columns))
        return positions
