"""Newton's method for any outcome, with Firth's penalty and detection of infinite estimates."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from pancrisk.errors import InputError
from pancrisk.stats.regression._linear import compute_linear_predictor, invert
from pancrisk.stats.regression._quasi_newton import (
    LOGLIK_RESOLUTION,
    MAX_PREDICTOR_CHANGE,
    Iterate,
    approach_maximum,
    evaluate_coefficients,
    update_inverse,
)
from pancrisk.utils.typing import Bools, Floats, Ints
lazy from pancrisk.stats.regression.outcome import LikelihoodPoint, Outcome

FIT_TOLERANCE = 1e-8
"""Converged once a step moves no row's linear predictor by more than this."""
SEARCH_TOLERANCE = 1e-3
"""For model searches. The last step is still taken, so the error is about the square of this."""

_MAX_STEPS = 200
_MIN_GAIN = 1e-6  # a gain in log likelihood; three long steps that gain less imply divergence
_MIN_GAIN_IF_DIVERGED = 1e-10  # one long step suffices, if divergence is expected
_BFGS_MEMORY = 8
_MIN_QUASI_NEWTON_COLUMNS = 32  # with fewer, the information costs little more than the gradient


@dataclass(frozen=True, slots=True)
class Solution:
    """The maximum of the likelihood over `columns` of a centered design matrix."""

    columns: Ints
    coef: Floats
    loglik: float
    penalty: float
    inverse: Floats
    point: LikelihoodPoint
    unbounded: Bools
    """Coefficients that are aliased or diverge. `loglik` is then the limit."""


def maximize_likelihood(
    outcome: Outcome,
    values: Floats,
    columns: Ints,
    start: Floats | None = None,
    *,
    tolerance: float = FIT_TOLERANCE,
    firth: bool = False,
    fixed: int | None = None,
    allow_divergence: bool = False,
    start_inverse: Floats | None = None,
    expected_unbounded: Bools | None = None,
) -> Solution:
    """Maximize the likelihood. The coefficient at index `fixed` keeps its initial value.

    If a predictor orders the events perfectly, hazards can overflow before the likelihood
    converges. With `allow_divergence`, the last iterate is then returned, with every coefficient
    unbounded. `start_inverse` approximates the inverse information at `start`, and
    `expected_unbounded` marks the coefficients that were infinite in a related fit.
    """
    solver = _NewtonSolver(outcome, values, columns, firth, fixed, expected_unbounded)
    cold_start = np.zeros(len(columns))
    cold_start[: outcome.baseline_term_count] = outcome.null_start
    with np.errstate(all="ignore"):  # a step that overflows is halved
        if start is not None:
            if solution := solver.run(start, tolerance, warm=fixed is None, inverse=start_inverse):
                return solution
            if fixed is not None:
                cold_start[fixed] = start[fixed]
        if solution := solver.run(cold_start, tolerance, warm=False):
            return solution
    if allow_divergence and solver.last_iterate:
        return solver.last_iterate
    raise InputError(
        "The regression did not converge. Look for extreme values, and for predictors that "
        "nearly repeat each other or are too many for the number of events."
    )


@dataclass
class _NewtonSolver:
    outcome: Outcome
    values: Floats
    columns: Ints
    firth: bool
    fixed: int | None
    expected_unbounded: Bools | None
    last_iterate: Solution | None = None

    def run(
        self, coef: Floats, tolerance: float, warm: bool, inverse: Floats | None = None
    ) -> Solution | None:
        """Iterate from `coef`, and return None if the iterations fail to converge.

        With many columns, each information matrix is reused for as long as BFGS converges quickly.
        """
        start = evaluate_coefficients(self.outcome, self.values, self.columns, coef)
        eta, point, penalty = start.eta, start.point, self._compute_penalty(start.point)
        if not np.isfinite(point.loglik) or (
            warm and point.loglik < 2 * self.outcome.null_loglik - 10
        ):
            return None
        radius, flat_steps = MAX_PREDICTOR_CHANGE, 0
        use_bfgs = len(coef) >= _MIN_QUASI_NEWTON_COLUMNS and not self.firth and self.fixed is None
        history: list[tuple[Floats, Floats]] = []
        all_unbounded = np.ones(len(coef), dtype=bool)
        for _ in range(_MAX_STEPS):
            if use_bfgs and inverse is not None and not flat_steps:
                current = Iterate(self.columns, coef, eta, point)
                current = approach_maximum(
                    self.outcome, self.values, current, inverse, tolerance**2 / 10
                )
                coef, eta, point = current.coef, current.eta, current.point
            gradient, inverse, pivots, step = self._compute_step(coef, point, history)
            change = compute_linear_predictor(self.values, self.columns, step)
            max_change = float(np.abs(change).max())
            gain = float(gradient @ step) / 2
            if not np.isfinite(gain):
                return None
            self.last_iterate = Solution(
                self.columns, coef, point.loglik, 0.0, inverse, point, all_unbounded
            )
            is_flat = gain < _MIN_GAIN * self.outcome.mean_event_weight
            flat_steps = flat_steps + 1 if is_flat and not self.firth else 0
            diverging = max_change > 0.1 and (
                flat_steps >= 3 or self._is_expected_divergence(gain, step)
            )
            if (
                max_change < tolerance
                or diverging
                or (gain < 1e-17 * self.outcome.mean_event_weight and max_change < SEARCH_TOLERANCE)
            ):
                unbounded = pivots == 0
                if warm and unbounded.any():
                    is_unconverged = np.abs(gradient) > SEARCH_TOLERANCE * self._column_range
                    if is_unconverged[unbounded].any():
                        return None
                if diverging:
                    unbounded |= self._find_moving_columns(step)
                loglik = point.loglik + gain
                final_coef = coef if diverging else coef + step
                return Solution(
                    self.columns, final_coef, loglik, penalty, inverse, point, unbounded
                )

            step_size = min(1.0, radius / max_change)
            min_objective = point.loglik + penalty - LOGLIK_RESOLUTION * abs(point.loglik)
            radius *= 2 if step_size < 1 else 1
            while True:
                trial = eta + (change if step_size == 1 else step_size * change)
                point = self.outcome.evaluate(trial, coef + step_size * step)
                penalty = self._compute_penalty(point)
                if min_objective <= point.loglik + penalty < np.inf:
                    break
                step_size, radius = step_size / 2, MAX_PREDICTOR_CHANGE
                if step_size * max_change < 1e-12:
                    return None
            eta, coef = trial, coef + step_size * step
        return None

    @cached_property
    def _column_range(self) -> Floats:
        return np.array([np.ptp(self.values[column]) for column in self.columns])

    def _find_moving_columns(self, step: Floats) -> Bools:
        changes = np.abs(step) * self._column_range
        return changes > 0.01 * changes.max()

    def _is_expected_divergence(self, gain: float, step: Floats) -> bool:
        return (
            self.expected_unbounded is not None
            and gain < _MIN_GAIN_IF_DIVERGED * self.outcome.mean_event_weight
            and bool(self.expected_unbounded[self._find_moving_columns(step)].all())
        )

    def _compute_penalty(self, point: LikelihoodPoint) -> float:
        if not self.firth:
            return 0.0
        information = self.outcome.compute_derivatives(self.values, self.columns, point)[0]
        return float(np.log(invert(information)[1]).sum()) / 2

    def _compute_step(
        self, coef: Floats, point: LikelihoodPoint, history: list[tuple[Floats, Floats]]
    ) -> tuple[Floats, Floats, Floats, Floats]:
        information, gradient = self.outcome.compute_derivatives(self.values, self.columns, point)
        inverse, pivots = invert(information)
        metric = inverse
        if self.firth:
            gradient = gradient + self.outcome.compute_firth_gradient(
                self.values[self.columns], point, inverse
            )
        if self.fixed is not None:
            gradient[self.fixed] = information[self.fixed] = information[:, self.fixed] = 0
            metric = invert(information)[0]
        if self.firth:
            history.append((coef, gradient))
            metric = _apply_bfgs_updates(metric, history[-_BFGS_MEMORY:])
        return gradient, inverse, pivots, metric @ gradient


def _apply_bfgs_updates(metric: Floats, history: list[tuple[Floats, Floats]]) -> Floats:
    """Return `metric` after BFGS updates, which approximate the curvature of Firth's penalty."""
    for (previous_coef, previous_gradient), (next_coef, next_gradient) in pairwise(history):
        metric = update_inverse(
            metric, next_coef - previous_coef, previous_gradient - next_gradient
        )
    return metric
