"""Proximal Newton steps: the elastic-net optimum of a likelihood's quadratic approximation.

A narrow dense matrix uses its information matrix, which is exact for correlated columns such as
splines. A sparse or wide matrix uses coordinate descent over its nonzero entries.
"""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from scipy import sparse

from pancrisk.errors import InputError
from pancrisk.stats import _checks
from pancrisk.stats.regression import _descent_kernels as kernels
from pancrisk.stats.regression._linear import compute_linear_predictor, invert
from pancrisk.stats.regression.outcome import LikelihoodPoint, Outcome
from pancrisk.utils.typing import Floats

MAX_DENSE_COLUMNS = 200
_MAX_ACTIVE_SET_ROUNDS = 100
_CONSTANT_VARIANCE_RATIO = 1e-13
_SLOW_CONVERGENCE_RATIO = 0.02

type Matrix = Floats | sparse.csc_array


@dataclass(frozen=True, slots=True)
class Step:
    """A change of the intercept, the coefficients and the linear predictor of `outcome.rows`."""

    intercept: float
    coef: Floats
    linear_predictor: Floats


class QuadraticSolver(Protocol):
    scale: Floats
    """The weighted standard deviation of each column; 0 for a constant column."""

    def compute_gradient(self, point: LikelihoodPoint) -> Floats:
        """Return the gradient of the log likelihood with respect to the coefficients."""

    def propose_step(
        self, point: LikelihoodPoint, coef: Floats, l1: Floats, l2: Floats, tolerance: float
    ) -> Step | None:
        """Return the step from `coef`, or None if it would gain less deviance than `tolerance`."""


def check_design_matrix(x: Any) -> Matrix:
    """Return `x` as a dense array if it is dense and narrow, and otherwise in CSC layout."""
    if not sparse.issparse(x):
        dense = _checks.check_matrix(x, order="K")
        return dense if dense.shape[1] <= MAX_DENSE_COLUMNS else sparse.csc_array(dense)
    matrix = sparse.csc_array(x, dtype=np.float64)
    if not np.isfinite(matrix.data).all():
        raise InputError("x contains NaN or infinite values. Impute or remove those rows.")
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix


def create_solver(x: Matrix, outcome: Outcome) -> QuadraticSolver:
    return _DenseSolver(x, outcome) if isinstance(x, np.ndarray) else _SparseSolver(x, outcome)


def _compute_scale(mean: Floats, mean_square: Floats) -> Floats:
    variance = mean_square - mean**2
    return np.sqrt(np.where(variance > _CONSTANT_VARIANCE_RATIO * mean_square, variance, 0.0))


class _DenseSolver:
    """Reuses the information matrix for as long as the steps that it gives converge quickly."""

    def __init__(self, x: Floats, outcome: Outcome) -> None:
        self._outcome = outcome
        self._values, self._centers = outcome.build_design(x)
        self._columns = np.arange(len(self._values))
        predictors = self._values[outcome.baseline_term_count :]
        weights = outcome.weights / outcome.weights.sum()
        self.scale = _compute_scale(
            np.einsum("ji,i->j", predictors, weights),
            np.einsum("ji,ji,i->j", predictors, predictors, weights),
        )
        self._information: Floats | None = None
        self._previous_gain = np.inf

    def compute_gradient(self, point: LikelihoodPoint) -> Floats:
        gradient = self._outcome.compute_gradient(self._values, self._columns, point)
        return gradient[self._outcome.baseline_term_count :]

    def propose_step(
        self, point: LikelihoodPoint, coef: Floats, l1: Floats, l2: Floats, tolerance: float
    ) -> Step | None:
        baseline_term_count = self._outcome.baseline_term_count
        if self._information is None:
            self._information, gradient = self._outcome.compute_derivatives(
                self._values, self._columns, point
            )
        else:
            gradient = self._outcome.compute_gradient(self._values, self._columns, point)
        start, l1, l2 = (
            np.append(np.zeros(baseline_term_count), array) for array in (coef, l1, l2)
        )
        change = _solve_quadratic(self._information, gradient, start, l1, l2) - start
        gain = float(change @ self._information @ change + l2 @ change**2)
        if gain < tolerance:
            self._previous_gain = np.inf
            return None
        if gain > _SLOW_CONVERGENCE_RATIO * self._previous_gain:
            self._information = None
        self._previous_gain = gain
        changed = np.flatnonzero(change)
        intercept = change[0] - self._centers @ change[1:] if baseline_term_count else 0.0
        return Step(
            intercept,
            change[baseline_term_count:],
            compute_linear_predictor(self._values, changed, change[changed]),
        )


def _solve_quadratic(
    information: Floats, gradient: Floats, start: Floats, l1: Floats, l2: Floats
) -> Floats:
    """Alternate coordinate descent, which finds the active set, with an exact solve on that set."""
    coef, gradient = start.copy(), gradient.copy()
    for _ in range(_MAX_ACTIVE_SET_ROUNDS):
        kernels.descend_gram(information, gradient, coef, l1, l2, 3)
        active = np.flatnonzero(coef)
        current = coef[active]
        system = information[np.ix_(active, active)] + np.diag(l2[active])
        slope = gradient[active] - l2[active] * current - l1[active] * np.sign(current)
        change = invert(system)[0] @ slope
        crosses_zero = (l1[active] > 0) & (current * (current + change) < 0)
        if crosses_zero.any():
            change *= np.min(-current[crosses_zero] / change[crosses_zero])
        coef[active] += change
        gradient -= change @ information[active]
        if not crosses_zero.any() and np.all((np.abs(gradient) <= l1 * (1 + 1e-9)) | (coef != 0)):
            break
    return coef


class _SparseSolver:
    """Shares `x` between folds: rows outside `outcome.rows` have zero residual and curvature."""

    def __init__(self, x: sparse.csc_array, outcome: Outcome) -> None:
        self._outcome = outcome
        indices = x.indices.astype(np.int32, copy=False).view(np.uint32)
        self._csc = (x.indptr.astype(np.int64), indices, x.data)
        self._row_state = np.zeros((outcome.size, 2))
        total = outcome.weights.sum()
        _, first, second = self._compute_moments(outcome.weights, outcome.weights)
        self.scale = _compute_scale(first / total, second / total)
        self._point: LikelihoodPoint | None = None

    def compute_gradient(self, point: LikelihoodPoint) -> Floats:
        if point is not self._point:
            self._point = point
            self._moments = self._compute_moments(point.residual, point.curvature)
        return self._moments[0]

    def propose_step(
        self, point: LikelihoodPoint, coef: Floats, l1: Floats, l2: Floats, tolerance: float
    ) -> Step | None:
        gradient = self.compute_gradient(point)
        _, first, second = self._moments
        total_curvature, total_residual = point.curvature.sum(), point.residual.sum()
        means, updated = first / total_curvature, coef.copy()
        self._row_state[:, 0] = 0
        has_moved = kernels.descend_sparse(
            *self._csc,
            self._row_state,
            gradient - means * total_residual,
            means,
            second - means * first,
            total_curvature,
            updated,
            l1,
            l2,
            tolerance,
        )
        if not has_moved and total_residual**2 / total_curvature < tolerance:
            return None
        change = updated - coef
        intercept = total_residual / total_curvature - means @ change
        linear_predictor = self._row_state[:, 0][self._outcome.rows] + intercept
        return Step(intercept * self._outcome.baseline_term_count, change, linear_predictor)

    def _compute_moments(self, residual: Floats, curvature: Floats) -> Floats:
        self._row_state[:, 0] = 0
        self._row_state[:, 0][self._outcome.rows] = residual
        self._row_state[:, 1][self._outcome.rows] = curvature
        return kernels.compute_sparse_moments(*self._csc, self._row_state)
