"""BFGS iterations from an approximate inverse information matrix.

An iteration costs O(rows × columns), where one of Newton's method costs O(rows × columns²).
"""

from dataclasses import dataclass

import numpy as np

from pancrisk.stats.regression._linear import compute_linear_predictor
from pancrisk.utils.typing import Floats, Ints
lazy from pancrisk.stats.regression.outcome import LikelihoodPoint, Outcome

MAX_PREDICTOR_CHANGE = 5.0
"""The trust radius: a rare flag's first step can overshoot into a region with no curvature."""
LOGLIK_RESOLUTION = 1e-11
"""A relative decrease of the log likelihood below this is rounding error."""

_MAX_GAIN_RATIO = 0.2  # over two iterations; above it, Newton's method is faster
_GAIN_SAFETY_FACTOR = 10.0
_MAX_QUADRATIC_CHANGE = 0.2  # in a row's linear predictor, with near-constant curvature
_NEGLIGIBLE_CURVATURE = 1e-6  # as of the rows that a diverging coefficient separates
_THRESHOLD_MARGIN = 0.01  # in log likelihood, per unit of event weight


@dataclass(frozen=True, slots=True)
class Iterate:
    """Coefficients of `columns`, with their linear predictor and likelihood."""

    columns: Ints
    coef: Floats
    eta: Floats
    point: LikelihoodPoint
    remaining_gain: float | None = None
    """The predicted gain in log likelihood at the maximum; None if it is not reliably known."""


def evaluate_coefficients(outcome: Outcome, values: Floats, columns: Ints, coef: Floats) -> Iterate:
    eta = compute_linear_predictor(values, columns, coef)
    return Iterate(columns, coef, eta, outcome.evaluate(eta, coef))


def approach_maximum(
    outcome: Outcome,
    values: Floats,
    start: Iterate,
    inverse: Floats,
    min_gain: float,
    threshold: float = -np.inf,
) -> Iterate:
    """Iterate from `start` until the predicted gain per unit of event weight is below `min_gain`.

    Also stop if the maximum is clearly below the log likelihood `threshold`. If convergence is slow
    or a step fails, return the last iterate with no `remaining_gain`.
    """
    columns, coef, eta, point = start.columns, start.coef, start.eta, start.point
    threshold -= _THRESHOLD_MARGIN * outcome.mean_event_weight
    gradient = outcome.compute_gradient(values, columns, point)
    gains = [np.inf, np.inf]
    while True:
        step = inverse @ gradient
        gain = float(gradient @ step) / 2
        if not 0 <= gain < _MAX_GAIN_RATIO * gains[-2]:
            break
        if gain < min_gain * outcome.mean_event_weight:
            return Iterate(columns, coef, eta, point, gain)
        gains.append(gain)
        trial_eta = compute_linear_predictor(values, columns, step)
        change = np.abs(trial_eta)
        if not change.max() <= MAX_PREDICTOR_CHANGE:
            break
        if point.loglik + _GAIN_SAFETY_FACTOR * gain < threshold:
            # An outlier's curvature can vanish along the step, and hide a far larger gain.
            moving_curvature = point.curvature[change > _MAX_QUADRATIC_CHANGE].sum()
            if moving_curvature < _NEGLIGIBLE_CURVATURE * outcome.mean_event_weight:
                return Iterate(columns, coef, eta, point, gain)
        trial_eta += eta
        trial = outcome.evaluate(trial_eta, coef + step)
        if not point.loglik - LOGLIK_RESOLUTION * abs(point.loglik) <= trial.loglik < np.inf:
            break
        coef, eta, point, previous_gradient = coef + step, trial_eta, trial, gradient
        gradient = outcome.compute_gradient(values, columns, point)
        inverse = update_inverse(inverse, step, previous_gradient - gradient)
    return Iterate(columns, coef, eta, point)


def update_inverse(inverse: Floats, step: Floats, gradient_decrease: Floats) -> Floats:
    """Return the BFGS update of `inverse`; `inverse` itself if `step` shows no curvature."""
    curvature = step @ gradient_decrease
    if not curvature > 0:
        return inverse
    projected = inverse @ gradient_decrease
    direction = (1 + gradient_decrease @ projected / curvature) / 2 * step - projected
    half_update = direction[:, None] * (step / curvature)
    return inverse + half_update + half_update.T
