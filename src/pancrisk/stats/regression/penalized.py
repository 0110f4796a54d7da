"""Ridge, lasso and elastic-net paths for logistic and Cox regression, dense or sparse.

The objective is glmnet's: minus the log likelihood over the total weight, plus
`penalty * Σ factor * (l1_ratio * |b| + (1 - l1_ratio) * b² / 2)`, where `b` is a coefficient of
the standardized column. Coefficients are returned on the scale of `x`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import batched
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pancrisk.errors import InputError
from pancrisk.stats import _checks
from pancrisk.stats.regression._quadratic import Matrix, check_design_matrix, create_solver
from pancrisk.stats.regression.binary import BinaryOutcome
from pancrisk.stats.regression.outcome import Outcome
from pancrisk.stats.regression.proportional import SurvivalOutcome, Ties
from pancrisk.utils.display import Displayable
from pancrisk.utils.parallel import map_threads
from pancrisk.utils.typing import Floats

_MAX_NEWTON_STEPS = 100
_MAX_STEP_HALVINGS = 30
_MIN_PENALTY_RATIO = 1e-3
_MIN_L1_RATIO_FOR_RANGE = 0.01
_EARLY_STOPPING_ROUNDS = 3
_FROZEN = 1e200
"""An L1 weight that keeps a coefficient at zero, and unlike infinity can multiply zero."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False)
class PenalizedPath(Displayable):
    """Penalized fits, from the largest penalty to the smallest.

    Attributes
    ----------
    penalties : ndarray of shape (penalty_count,)
    intercepts : ndarray of shape (penalty_count,)
        Zero for a Cox model.
    coef : ndarray of shape (penalty_count, column_count)
    ridge_weights : ndarray of shape (column_count,)
        A penalty times these is the curvature that a pure ridge term adds to the information.
    """

    penalties: Floats
    intercepts: Floats
    coef: Floats
    ridge_weights: Floats


@dataclass(frozen=True, slots=True, kw_only=True, repr=False)
class CrossValidatedPath(Displayable):
    """A path on all rows, with each penalty's held-out deviance per unit of weight.

    Attributes
    ----------
    path : PenalizedPath
    deviance, deviance_se : ndarray of shape (penalty_count,)
        The mean over folds, and its standard error.
    held_out_linear_predictor : ndarray of shape (row_count,)
        At the best penalty, from the fit that excluded each row's fold.
    """

    path: PenalizedPath
    deviance: Floats
    deviance_se: Floats
    held_out_linear_predictor: Floats

    @property
    def best_index(self) -> int:
        return int(self.deviance.argmin())

    @property
    def penalty(self) -> float:
        return float(self.path.penalties[self.best_index])

    @property
    def intercept(self) -> float:
        return float(self.path.intercepts[self.best_index])

    @property
    def coef(self) -> Floats:
        return self.path.coef[self.best_index]


def fit_penalized_path(
    x: Any,
    event: ArrayLike,
    time: ArrayLike | None = None,
    *,
    l1_ratio: float,
    penalties: ArrayLike | None = None,
    penalty_count: int = 30,
    weights: ArrayLike | None = None,
    penalty_factors: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    standardize: bool = True,
    tolerance: float = 1e-9,
    ties: Ties = "efron",
) -> PenalizedPath:
    """Fit a penalized logistic regression, or a Cox model if `time` is given, at each penalty.

    Parameters
    ----------
    x : array-like or SciPy sparse array of shape (row_count, column_count)
    event : array-like
        0 or 1. With `time`, 2 is a competing event, which ends follow-up.
    time : array-like, optional
    l1_ratio : float
        1 for the lasso, 0 for ridge regression.
    penalties : array-like, optional
        In descending order. By default, `penalty_count` values on a logarithmic scale.
    penalty_count : int
    weights : array-like, optional
    penalty_factors : array-like, optional
        Relative penalty of each column, rescaled to a mean of 1. Zero leaves it unpenalized.
    offset : array-like, optional
        A fixed term of each row's linear predictor.
    standardize : bool
        Penalize coefficients per standard deviation, rather than per unit of `x`.
    tolerance : float
        Stop when a step would gain less than this fraction of the null deviance.
    ties : {"efron", "breslow"}
        The method for tied times in a Cox model.

    Returns
    -------
    PenalizedPath
    """
    problem = _create_problem(
        x, event, time, l1_ratio, weights, penalty_factors, offset, standardize, tolerance, ties
    )
    fitter = _PathFitter(problem, problem.weights)
    for penalty in _get_penalties(penalties, penalty_count, fitter):
        fitter.fit(penalty)
    return fitter.build_path()


def cross_validate_path(
    x: Any,
    event: ArrayLike,
    time: ArrayLike | None = None,
    *,
    folds: ArrayLike,
    l1_ratio: float,
    penalties: ArrayLike | None = None,
    penalty_count: int = 30,
    weights: ArrayLike | None = None,
    penalty_factors: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    standardize: bool = True,
    tolerance: float = 1e-9,
    ties: Ties = "efron",
    early_stopping: bool = True,
) -> CrossValidatedPath:
    """Fit a penalized path, and score each penalty by its cross-validated deviance.

    A fold's deviance is that of all rows less that of its training rows, which for a Cox model is
    the method of Verweij and van Houwelingen. Other parameters are as in `fit_penalized_path`.

    Parameters
    ----------
    folds : array-like
        The fold label of each row.
    early_stopping : bool
        End the path once three consecutive penalties after the best have a rising deviance.

    Returns
    -------
    CrossValidatedPath
    """
    problem = _create_problem(
        x, event, time, l1_ratio, weights, penalty_factors, offset, standardize, tolerance, ties
    )
    fold_indices = _checks.encode_labels(folds, "folds")
    _checks.check_same_length(folds=fold_indices, event=problem.weights)
    fold_weights = np.bincount(fold_indices, problem.weights)
    scored_folds = np.flatnonzero(fold_weights)
    if len(scored_folds) < 2:
        raise InputError(f"folds must have at least 2 distinct labels, got {len(scored_folds)}.")
    *fold_fitters, full_fitter = fitters = map_threads(
        lambda fold: _PathFitter(problem, problem.weights * (fold_indices != fold)),
        [*scored_folds, -1],
    )
    fold_weights = fold_weights[scored_folds]

    def score_penalties(fitter: _PathFitter, batch: tuple[float, ...]) -> list[float]:
        deviances = []
        for penalty in batch:
            fitter.fit(penalty)
            if fitter is not full_fitter:
                deviances.append(fitter.compute_held_out_deviance(full_fitter.outcome))
        return deviances

    fold_deviance = np.empty((len(fold_fitters), 0))
    all_penalties = _get_penalties(penalties, penalty_count, full_fitter)
    for batch in batched(all_penalties, _EARLY_STOPPING_ROUNDS, strict=False):
        scores = map_threads(lambda fitter: score_penalties(fitter, batch), fitters)  # noqa: B023
        fold_deviance = np.hstack([fold_deviance, np.array(scores[:-1]) / fold_weights[:, None]])
        deviance = np.average(fold_deviance, axis=0, weights=fold_weights)
        if early_stopping and _has_passed_minimum(deviance):
            break

    variance = np.average((fold_deviance - deviance) ** 2, axis=0, weights=fold_weights)
    held_out = np.full(len(fold_indices), np.nan)
    for fold, fitter in zip(scored_folds, fold_fitters, strict=True):
        is_held_out = fold_indices == fold
        held_out[is_held_out] = fitter.predict(int(deviance.argmin()))[is_held_out]
    return CrossValidatedPath(
        path=full_fitter.build_path(),
        deviance=deviance,
        deviance_se=np.sqrt(variance / (len(fold_fitters) - 1)),
        held_out_linear_predictor=held_out,
    )


def _has_passed_minimum(deviance: Floats) -> bool:
    changes = np.diff(deviance[deviance.argmin() :])
    recent = changes[-_EARLY_STOPPING_ROUNDS:]
    return len(recent) == _EARLY_STOPPING_ROUNDS and bool((recent > 0).all())


@dataclass(frozen=True, slots=True, kw_only=True)
class _Problem:
    x: Matrix
    create_outcome: Callable[[Floats], Outcome]
    weights: Floats
    """Rescaled to a mean of 1; `weight_scale` is their original mean."""
    weight_scale: float
    l1_ratio: float
    penalty_factors: Floats
    offset: Floats
    standardize: bool
    tolerance: float


def _create_problem(
    x: Any,
    event: ArrayLike,
    time: ArrayLike | None,
    l1_ratio: float,
    weights: ArrayLike | None,
    penalty_factors: ArrayLike | None,
    offset: ArrayLike | None,
    standardize: bool,
    tolerance: float,
    ties: Ties,
) -> _Problem:
    if not 0 <= l1_ratio <= 1:
        raise InputError(f"l1_ratio must be between 0 and 1, got {l1_ratio}.")
    matrix, codes = check_design_matrix(x), _checks.check_vector(event, "event")
    row_count, column_count = matrix.shape
    offsets = np.zeros(row_count) if offset is None else _checks.check_vector(offset, "offset")
    _checks.check_same_length(x=range(row_count), event=codes)
    _checks.check_same_length(x=range(row_count), offset=offsets)
    factors = np.ones(column_count)
    if penalty_factors is not None:
        factors = _checks.check_vector(penalty_factors, "penalty_factors", min_rows=1)
    if len(factors) != column_count or (factors < 0).any() or not factors.any():
        raise InputError(
            f"penalty_factors must have one non-negative value for each of the {column_count} "
            "columns of x, and at least one must be positive."
        )

    def create_outcome(row_weights: Floats) -> Outcome:
        if time is None:
            return BinaryOutcome(codes, weights=row_weights)
        return SurvivalOutcome(time, codes, ties=ties, weights=row_weights)

    row_weights = _checks.check_weights(weights, row_count)
    return _Problem(
        x=matrix,
        create_outcome=create_outcome,
        weights=row_weights / row_weights.mean(),
        weight_scale=float(row_weights.mean()),
        l1_ratio=l1_ratio,
        penalty_factors=factors / factors.mean(),
        offset=offsets,
        standardize=standardize,
        tolerance=tolerance,
    )


def _get_penalties(penalties: ArrayLike | None, count: int, fitter: _PathFitter) -> Floats:
    if penalties is None:
        if count < 1:
            raise InputError(f"penalty_count must be a positive integer, got {count}.")
        return fitter.compute_default_penalties(count)
    values = _checks.check_vector(penalties, "penalties", min_rows=1)
    if (values < 0).any() or (np.diff(values) > 0).any():
        raise InputError("penalties must be non-negative and in descending order.")
    return values


class _PathFitter:
    """Proximal Newton iterations on the rows with positive weight, warm-started along the path."""

    def __init__(self, problem: _Problem, weights: Floats) -> None:
        self._problem, self.outcome = problem, problem.create_outcome(weights)
        self._solver = create_solver(problem.x, self.outcome)
        self._is_constant = self._solver.scale == 0
        scale = self._solver.scale if problem.standardize else ~self._is_constant
        self._l1_weights = weights.sum() * problem.penalty_factors * scale
        self._l2_weights = self._l1_weights * scale
        self._intercept = float(self.outcome.null_start.sum())
        if self.outcome.baseline_term_count:
            self._intercept -= float(np.average(problem.offset, weights=weights))
        self._coef = np.zeros(len(scale))
        self._linear_predictor = problem.offset[self.outcome.rows] + self._intercept
        self._point = self.outcome.evaluate(self._linear_predictor, self._coef)
        self._tolerance = problem.tolerance * max(-2 * self._point.loglik, 1.0)
        self._fits: list[tuple[float, float, Floats]] = []

    def compute_default_penalties(self, count: int) -> Floats:
        """Return penalties from the smallest that excludes every penalized column, downwards."""
        is_penalized = self._l1_weights > 0
        self._minimize(np.where(is_penalized, _FROZEN, 0.0), np.zeros(len(is_penalized)))
        gradient = self._solver.compute_gradient(self._point)[is_penalized]
        lasso_maximum = np.max(np.abs(gradient) / self._l1_weights[is_penalized], initial=1e-12)
        maximum = lasso_maximum / max(self._problem.l1_ratio, _MIN_L1_RATIO_FOR_RANGE)
        return np.geomspace(maximum * (1 + 1e-9), lasso_maximum * _MIN_PENALTY_RATIO, count)

    def fit(self, penalty: float) -> None:
        l1_ratio = self._problem.l1_ratio
        self._minimize(
            penalty * l1_ratio * self._l1_weights, penalty * (1 - l1_ratio) * self._l2_weights
        )
        self._fits.append((penalty, self._intercept, self._coef))

    def predict(self, fit_index: int) -> Floats:
        """Return the linear predictor of every row of `x`, whatever its weight."""
        _, intercept, coef = self._fits[fit_index]
        x, constant = self._problem.x, self._problem.offset + intercept
        if isinstance(x, np.ndarray):
            return np.einsum("ij,j->i", x, coef) + constant
        nonzero = np.flatnonzero(coef)
        if 2 * len(nonzero) < len(coef):
            x, coef = x[:, nonzero], coef[nonzero]
        return x @ coef + constant

    def compute_held_out_deviance(self, full_outcome: Outcome) -> float:
        full_point = full_outcome.evaluate(self.predict(-1)[full_outcome.rows], self._coef)
        return -2 * (full_point.loglik - self._point.loglik)

    def build_path(self) -> PenalizedPath:
        penalties, intercepts, coef = map(np.array, zip(*self._fits, strict=True))
        ridge_weights = self._l2_weights * self._problem.weight_scale
        return PenalizedPath(
            penalties=penalties, intercepts=intercepts, coef=coef, ridge_weights=ridge_weights
        )

    def _minimize(self, l1: Floats, l2: Floats) -> None:
        l1 = np.where(self._is_constant, _FROZEN, l1)

        def compute_objective(loglik: float, coef: Floats) -> float:
            return float((l1 * np.abs(coef) + l2 * coef**2 / 2).sum() - loglik)

        for _ in range(_MAX_NEWTON_STEPS):
            step = self._solver.propose_step(self._point, self._coef, l1, l2, self._tolerance)
            if step is None:
                return
            objective = compute_objective(self._point.loglik, self._coef)
            for fraction in 0.5 ** np.arange(_MAX_STEP_HALVINGS):
                coef = self._coef + fraction * step.coef
                linear_predictor = self._linear_predictor + fraction * step.linear_predictor
                with np.errstate(all="ignore"):  # an overlong step gives NaN, and is halved
                    point = self.outcome.evaluate(linear_predictor, coef)
                if (
                    -np.inf
                    < compute_objective(point.loglik, coef)
                    <= objective + 1e-13 * abs(objective)
                ):
                    break
            else:
                return  # the objective is at its minimum to machine precision
            self._coef, self._linear_predictor, self._point = coef, linear_predictor, point
            self._intercept += fraction * step.intercept
        raise InputError(
            f"The penalized regression did not converge in {_MAX_NEWTON_STEPS} steps. Use a larger "
            "penalty, or penalize any column that separates the outcome."
        )
