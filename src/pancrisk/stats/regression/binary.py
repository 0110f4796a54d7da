"""Logistic regression."""

import numpy as np
from numpy.typing import ArrayLike

from pancrisk.stats import _checks
from pancrisk.stats.regression import _kernels
from pancrisk.stats.regression._linear import compute_cross_products, whiten
from pancrisk.stats.regression.fit import Fit
from pancrisk.stats.regression.outcome import LikelihoodPoint, Outcome
from pancrisk.stats.survival import censoring_weights
from pancrisk.utils.typing import Floats, Ints


class BinaryOutcome(Outcome):
    """A validated binary outcome, reusable across logistic regressions.

    Parameters
    ----------
    y : array-like
        The binary outcome: 1 for the event, otherwise 0.
    weights : array-like, optional
        Frequency weights, one per row.
    sampling : array-like, optional
        Inverse sampling probabilities. They multiply `weights` and add to the variance.
    offset : array-like, optional
        A term of the linear predictor whose coefficient is fixed at 1.
    cluster : array-like, optional
        The cluster label of each row, for the sandwich variance.
    """

    baseline_term_count = 1

    def __init__(
        self,
        y: ArrayLike,
        *,
        weights: ArrayLike | None = None,
        sampling: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        cluster: ArrayLike | None = None,
    ) -> None:
        is_event = _checks.check_binary(y)
        super().__init__(is_event, np.arange(len(is_event)), weights, sampling, offset, cluster)
        _checks.require_both_classes(self.is_event)
        self._signed_weights = np.where(self.is_event, self.weights, -self.weights)
        event_weight = self.weights[self.is_event].sum()
        shift = 0.0 if self.offset is None else np.median(self.offset)
        self.null_start = np.array(
            [np.log(event_weight / (self.weights.sum() - event_weight)) - shift]
        )

    def _take(self, sample: Ints, weights: Floats, offset: Floats | None) -> BinaryOutcome:
        return BinaryOutcome(self.is_event[sample], weights=weights, offset=offset)

    def evaluate(self, eta: Floats, coef: Floats) -> LikelihoodPoint:
        eta = eta if self.offset is None else eta + self.offset
        residual, curvature = np.empty_like(eta), np.empty_like(eta)
        loglik = _kernels.evaluate_logistic(eta, self._signed_weights, residual, curvature)
        return LikelihoodPoint(loglik, residual, curvature)

    def compute_score_products(
        self, values: Floats, columns: Ints, point: LikelihoodPoint, factor: Floats
    ) -> Floats:
        return compute_cross_products(values, columns, factor * point.residual**2, factor)[0]

    def compute_firth_gradient(
        self, values: Floats, point: LikelihoodPoint, inverse: Floats
    ) -> Floats:
        risk = self.is_event - point.residual / self.weights
        leverage = point.curvature * np.square(whiten(values, inverse)).sum(axis=0)
        return values @ (leverage * (0.5 - risk))


def logistic(
    x: ArrayLike,
    y: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    sampling: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    cluster: ArrayLike | None = None,
    firth: bool = False,
    start: ArrayLike | None = None,
) -> Fit:
    """Fit a logistic regression by maximum likelihood.

    Parameters
    ----------
    x : array-like
        The predictors, one row per observation. A data frame's columns name the terms.
    y : array-like
        The binary outcome: 1 for the event, otherwise 0.
    weights : array-like, optional
        Frequency weights, one per row.
    sampling : array-like, optional
        Inverse sampling probabilities. They multiply `weights` and add to the variance.
    offset : array-like, optional
        A term of the linear predictor whose coefficient is fixed at 1.
    cluster : array-like, optional
        The cluster label of each row, for the sandwich variance.
    firth : bool, default False
        Whether to apply Firth's penalty.
    start : array-like, optional
        Initial coefficients, such as an earlier fit's `coef`.

    Returns
    -------
    Fit
        The intercept is the first coefficient.

    Raises
    ------
    SeparationError
        If a coefficient has no finite estimate and `firth` is False.
    CollinearityError
        If a column is constant or a linear combination of earlier ones.
    """
    outcome = BinaryOutcome(y, weights=weights, sampling=sampling, offset=offset, cluster=cluster)
    return outcome.fit(x, firth=firth, start=start)


def horizon_outcome(
    time: ArrayLike,
    event: ArrayLike,
    horizon: float,
    *,
    weights: ArrayLike | None = None,
    sampling: ArrayLike | None = None,
    cluster: ArrayLike | None = None,
) -> BinaryOutcome:
    """Build the binary outcome "event by `horizon`", with inverse censoring weights.

    A row with a competing event is a non-case.

    Parameters
    ----------
    time : array-like
        The time from the start of follow-up to the event or to censoring.
    event : array-like
        0 for censoring, 1 for the event and 2 for a competing event.
    horizon : float
        The prediction horizon, in the unit of `time`.
    weights : array-like, optional
        Frequency weights, one per row.
    sampling : array-like, optional
        Inverse sampling probabilities. They multiply `weights` and add to the variance.
    cluster : array-like, optional
        The cluster label of each row, for the sandwich variance.

    Returns
    -------
    BinaryOutcome
    """
    days, codes = _checks.check_times(time), _checks.check_event_codes(event)
    frequency = _checks.check_weights(weights, len(days))
    total = frequency * _checks.check_weights(sampling, len(days))
    inverse_probability = censoring_weights(days, codes, horizon, total) / np.where(
        frequency, frequency, 1
    )
    is_case = (codes == 1) & (days <= horizon)
    return BinaryOutcome(is_case, weights=weights, sampling=inverse_probability, cluster=cluster)


def censored_logistic(
    x: ArrayLike,
    time: ArrayLike,
    event: ArrayLike,
    horizon: float,
    *,
    weights: ArrayLike | None = None,
    cluster: ArrayLike | None = None,
    firth: bool = False,
) -> Fit:
    """Fit a censoring-weighted logistic regression for the cumulative incidence at `horizon`.

    Parameters
    ----------
    x : array-like
        The predictors, one row per observation.
    time : array-like
        The time from the start of follow-up to the event or to censoring.
    event : array-like
        0 for censoring, 1 for the event and 2 for a competing event.
    horizon : float
        The prediction horizon, in the unit of `time`.
    weights : array-like, optional
        Frequency weights, one per row.
    cluster : array-like, optional
        The cluster label of each row, for the sandwich variance.
    firth : bool, default False
        Whether to apply Firth's penalty.

    Returns
    -------
    Fit
    """
    outcome = horizon_outcome(time, event, horizon, weights=weights, cluster=cluster)
    return outcome.fit(x, firth=firth)
