"""Random draws of one column's missing values, from its regression on other columns."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numba import njit
from numba.extending import register_jitable

from pancrisk.stats.regression._linear import (
    compute_cross_products,
    compute_linear_predictor,
    invert,
)
from pancrisk.utils.typing import Floats, Ints

_ALIASING_TOLERANCE = 1e-8


@dataclass(frozen=True, slots=True)
class Regression:
    """A linear regression, with one draw of its parameters from their posterior."""

    fitted: Callable[[], Floats]
    """Return every row's least-squares prediction. Only predictive mean matching needs it."""
    drawn: Floats
    """The predictions for the missing rows, at the drawn coefficients."""
    sigma: float


def draw_regression(
    values: Floats,
    predictors: Ints,
    target: int,
    weight: Floats,
    missing_rows: Ints,
    rng: np.random.Generator,
) -> Regression:
    """Regress row `target` of `values` on `predictors`. `weight` is 0 where it is missing."""
    sums = compute_cross_products(values, np.append(predictors, target), weight, weight)[0]
    inverse, pivots = invert(sums[:-1, :-1], _ALIASING_TOLERANCE)
    coef = inverse @ sums[-1, :-1]
    active = np.flatnonzero(pivots)
    residual_squares = max(sums[-1, -1] - coef @ sums[-1, :-1], 0.0)
    sigma = float(np.sqrt(residual_squares / rng.chisquare(max(sums[0, 0] - len(active), 1))))
    cholesky_factor = np.linalg.cholesky(sums[np.ix_(active, active)])
    noise = np.zeros(len(coef))
    noise[active] = np.linalg.solve(cholesky_factor.T, sigma * rng.standard_normal(len(active)))
    drawn = compute_linear_predictor(values, predictors, coef + noise)[missing_rows]
    return Regression(partial(compute_linear_predictor, values, predictors, coef), drawn, sigma)


def match_donors(
    fit: Regression, observed_rows: Ints, weight: Floats, donors: int, rng: np.random.Generator
) -> Ints:
    """Return a donor for each missing row, from the `donors` with the nearest predictions.

    Predictions within two standard errors of a mean are treated as tied. With weak predictors they
    vary less than the posterior draw shifts them, and thousands of missing rows would otherwise
    share the five donors at one extreme.
    """
    fitted = fit.fitted()
    donor_rows = observed_rows[np.argsort(fitted[observed_rows])]
    order = np.argsort(fit.drawn)
    donor_indices = np.empty(len(order), dtype=np.int64)
    uniform_draws = rng.random((len(order), 2))
    tie_radius = 2 * fit.sigma / np.sqrt(weight[donor_rows].sum())
    donor_means, sampled = fitted[donor_rows], np.empty(len(order), dtype=np.int64)
    tie_bounds = np.empty((len(donor_rows), 2), dtype=np.int64)
    _find_tie_bounds(donor_means, tie_radius, tie_bounds)
    _sample_donors(
        donor_means,
        np.cumulative_sum(weight[donor_rows], include_initial=True),
        tie_bounds,
        fit.drawn[order],
        min(donors, len(donor_rows)),
        uniform_draws,
        sampled,
    )
    donor_indices[order] = sampled
    return donor_rows[donor_indices]


@njit(cache=True, nogil=True)
def _sample_donors(
    donor_means: Floats,
    cumulative_weight: Floats,
    tie_bounds: Ints,
    recipient_means: Floats,
    donor_count: int,
    uniform_draws: Floats,
    out: Ints,
) -> None:
    """Sample a donor per recipient. Both means are ascending; tied donors are sampled by weight."""
    first = 0
    for i in range(len(recipient_means)):
        while (
            first + donor_count < len(donor_means)
            and donor_means[first + donor_count] + donor_means[first] < 2 * recipient_means[i]
        ):
            first += 1
        nearest = _sample_by_weight(
            cumulative_weight, first, first + donor_count, uniform_draws[i, 0]
        )
        out[i] = _sample_by_weight(
            cumulative_weight, tie_bounds[nearest, 0], tie_bounds[nearest, 1], uniform_draws[i, 1]
        )


@njit(cache=True, nogil=True)
def _find_tie_bounds(sorted_values: Floats, radius: float, out: Ints) -> None:
    """Write, for each of `sorted_values`, the bounds of the slice within `radius` of it."""
    low = high = 0
    for i in range(len(sorted_values)):
        while sorted_values[low] < sorted_values[i] - radius:
            low += 1
        while high < len(sorted_values) and sorted_values[high] <= sorted_values[i] + radius:
            high += 1
        out[i, 0], out[i, 1] = low, high


@register_jitable
def _sample_by_weight(cumulative_weight: Floats, first: int, last: int, uniform_draw: float) -> int:
    point = cumulative_weight[first] + uniform_draw * (
        cumulative_weight[last] - cumulative_weight[first]
    )
    index = first + int(uniform_draw * (last - first))  # correct if the weights are equal
    if cumulative_weight[index] <= point < cumulative_weight[index + 1]:
        return index
    while last - first > 1:  # `np.searchsorted` would take longer to compile than all the rest
        middle = (first + last) // 2
        if cumulative_weight[middle] <= point:
            first = middle
        else:
            last = middle
    return first
