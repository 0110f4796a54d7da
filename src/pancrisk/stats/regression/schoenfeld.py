"""The residuals of a Cox model, and the test that its hazards are proportional."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from pancrisk.errors import InputError
from pancrisk.stats.estimate import TestResult
from pancrisk.stats.inference.design_effects import compute_score_design_effect
from pancrisk.stats.regression._linear import compute_gram, compute_quadratic_form, invert
from pancrisk.stats.regression._search import Groups, check_groups
from pancrisk.stats.regression.fit import Fit, build_chi_squared_test
from pancrisk.stats.regression.outcome import LikelihoodPoint
from pancrisk.stats.regression.proportional import SurvivalOutcome
from pancrisk.utils.display import Displayable
from pancrisk.utils.typing import Floats

Transform = Literal["km", "rank", "identity", "log"]


@dataclass(frozen=True, slots=True, kw_only=True, repr=False)
class ProportionalHazards(Displayable):
    """Tests of proportional hazards, and the Schoenfeld residuals.

    Attributes
    ----------
    terms : tuple[TestResult, ...]
        One test per group.
    overall : TestResult
        The global test.
    times : ndarray
        The event times, in ascending order.
    schoenfeld : ndarray
        The residuals, one row per event.
    scaled : ndarray
        The scaled residuals, which estimate the coefficients at each event time.
    """

    terms: tuple[TestResult, ...]
    overall: TestResult
    times: Floats
    schoenfeld: Floats
    scaled: Floats


def proportional_hazards(
    outcome: SurvivalOutcome,
    x: ArrayLike,
    fit: Fit,
    groups: Groups | None = None,
    transform: Transform = "km",
) -> ProportionalHazards:
    """Test that coefficients are constant in time, by Grambsch and Therneau's score test.

    Parameters
    ----------
    outcome : SurvivalOutcome
        The outcome and its weights. With clusters, each statistic is divided by its design effect.
    x : array-like
        The predictors, one row per observation.
    fit : Fit
        The regression of the outcome on `x`.
    groups : sequence of sequences of int, optional
        Lists of column indices that are tested together. By default, one group per column.
    transform : {"km", "rank", "identity", "log"}, default "km"
        The time scale, as in R's `cox.zph`.

    Returns
    -------
    ProportionalHazards
    """
    values, point = _evaluate_fit(outcome, x, fit)
    column_count, events = len(values), outcome.events
    transformed_time = _transform_times(outcome, transform)
    transformed_time = transformed_time - transformed_time.mean()
    means = outcome.compute_risk_set_means(values, np.arange(column_count), point)
    residuals = values[:, events] - np.reshape(
        [outcome.average_over_ties(m) for m in means], means.shape
    )
    risk, totals = point.extra

    def compute_information(factor: Floats) -> Floats:
        weight = outcome.term_weights * factor
        return compute_gram(
            values, risk * outcome.sum_while_at_risk(weight / totals)
        ) - compute_gram(means, weight)

    inverse, cross = (
        invert(compute_information(np.ones(len(transformed_time))))[0],
        compute_information(transformed_time),
    )
    variance = compute_information(transformed_time**2) - cross @ inverse @ cross
    # The second part is zero at the maximum, but not after Firth's penalty.
    score = residuals @ (outcome.event_weights * transformed_time)
    score -= cross @ inverse @ (residuals @ outcome.event_weights)

    def compute_row_scores(factor: Floats) -> Floats:
        hazard = outcome.term_weights * factor / totals
        scores = np.array([outcome.sum_while_at_risk(hazard * mean) for mean in means])
        scores = risk * (scores - values * outcome.sum_while_at_risk(hazard))
        scores[:, events] += residuals * outcome.event_weights * factor
        return scores

    row_scores = np.empty((column_count, 0))
    if outcome.cluster is not None:
        row_scores = compute_row_scores(transformed_time)
        row_scores -= cross @ inverse @ compute_row_scores(np.ones(len(events)))

    def test_columns(columns: list[int]) -> TestResult:
        statistic, rank = compute_quadratic_form(score[columns], variance[np.ix_(columns, columns)])
        statistic /= compute_score_design_effect(row_scores[columns], outcome.cluster)
        return build_chi_squared_test("Proportional hazards", statistic, rank)

    order = np.lexsort((outcome.rows[events], outcome.time[events]))
    return ProportionalHazards(
        terms=tuple(map(test_columns, check_groups(groups, column_count))),
        overall=test_columns(list(range(column_count))),
        times=outcome.time[events][order],
        schoenfeld=residuals.T[order],
        scaled=fit.coef + fit.events * residuals.T[order] @ inverse,
    )


def martingale_residuals(outcome: SurvivalOutcome, x: ArrayLike, fit: Fit) -> Floats:
    """Compute the martingale residuals of a Cox model.

    Parameters
    ----------
    outcome : SurvivalOutcome
        The outcome and its weights.
    x : array-like
        The predictors, one row per observation.
    fit : Fit
        The regression of the outcome on `x`.

    Returns
    -------
    ndarray
        Observed minus expected events for each row; 0 for a row of weight 0.
    """
    residuals = np.zeros(outcome.size)
    residuals[outcome.rows] = _evaluate_fit(outcome, x, fit)[1].residual / outcome.weights
    return residuals


def _evaluate_fit(
    outcome: SurvivalOutcome, x: ArrayLike, fit: Fit
) -> tuple[Floats, LikelihoodPoint]:
    values, centre = outcome.build_design(x)
    coef = outcome.center_coefficients(fit.coef, centre)
    return values, outcome.evaluate(coef @ values, coef)


def _transform_times(outcome: SurvivalOutcome, transform: Transform) -> Floats:
    """Return the transformed time of each event."""
    times = outcome.time[outcome.events]
    if transform == "identity":
        return times
    if transform == "log" and times.min() > 0:
        return np.log(times)
    if transform not in ("km", "rank"):
        raise InputError('transform is "km", "rank", "identity" or, with no event at 0, "log".')
    distinct, position = np.unique(outcome.time, return_inverse=True)
    exit_weights = np.bincount(position, outcome.weights)
    if transform == "rank":
        return (exit_weights.cumsum() - exit_weights / 2)[position[outcome.events]]
    event_weights = np.bincount(position[outcome.events], outcome.event_weights, len(distinct))
    survival = np.cumprod(1 - event_weights / exit_weights[::-1].cumsum()[::-1])
    return 1 - np.append(1.0, survival)[position[outcome.events]]
