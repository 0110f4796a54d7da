"""Royston and Parmar's model: the log cumulative hazard is a natural spline in log time."""

import numpy as np
from numpy.typing import ArrayLike

from pancrisk.errors import InputError
from pancrisk.stats import _checks
from pancrisk.stats.regression._kernels import dot
from pancrisk.stats.regression._linear import compute_gram, whiten
from pancrisk.stats.regression.baseline import BaselineHazard
from pancrisk.stats.regression.fit import Fit
from pancrisk.stats.regression.outcome import LikelihoodPoint, Outcome
from pancrisk.utils.typing import Floats, Ints


class SplineOutcome(Outcome):
    """A validated time-to-event outcome, reusable across Royston–Parmar regressions.

    `knots` are equally spaced quantiles of the log event times, without duplicates.

    Parameters
    ----------
    time : array-like
        The time from the start of follow-up to the event or to censoring.
    event : array-like
        0 for censoring, 1 for the event and 2 for a competing event.
    df : int, default 3
        The degrees of freedom of the baseline spline; 1 is the Weibull model.
    weights : array-like, optional
        Frequency weights, one per row.
    sampling : array-like, optional
        Inverse sampling probabilities. They multiply `weights` and add to the variance.
    offset : array-like, optional
        A term of the linear predictor whose coefficient is fixed at 1.
    cluster : array-like, optional
        The cluster label of each row, for the sandwich variance.
    """

    def __init__(
        self,
        time: ArrayLike,
        event: ArrayLike,
        df: int = 3,
        *,
        weights: ArrayLike | None = None,
        sampling: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        cluster: ArrayLike | None = None,
    ) -> None:
        days, is_event = _checks.check_times(time), _checks.check_event_codes(event) == 1
        _checks.check_same_length(time=days, event=is_event)
        if df < 1:
            raise InputError(f"df must be at least 1, got {df}.")
        if zero_time_count := np.count_nonzero(is_event & (days == 0)):
            raise InputError(
                f"{zero_time_count:,} events are at time 0, which has no logarithm. Assign them a time "
                "such as half a day, or use Cox's model."
            )
        # A row censored at time 0 adds nothing to the likelihood.
        super().__init__(is_event, np.flatnonzero(days), weights, sampling, offset, cluster)
        self._log_time = np.log(days[self.rows])
        self._events = np.flatnonzero(self.is_event)
        self._event_weights = self.weights[self._events]
        log_event_times = self._log_time[self._events]
        self.knots = np.unique(
            _compute_weighted_quantiles(
                log_event_times, self._event_weights, np.linspace(0, 1, df + 1)
            )
        )
        self.baseline_term_count = len(self.knots)
        if len(np.unique(log_event_times)) <= df:
            raise InputError(f"df={df} needs events at {df + 1} different times. Lower df.")
        self._slopes = build_spline_basis(log_event_times, self.knots, derivative=True)
        self._constant = -dot(self._event_weights, log_event_times)
        self.null_start = np.zeros(self.baseline_term_count)
        rate = self._event_weights.sum() / dot(self.weights, days[self.rows])
        self.null_start[:2] = np.log(rate), 1

    def build_basis(self, time: ArrayLike) -> Floats:
        """Return the terms that multiply `fit.coef[:fit.baseline_term_count]`, along the last axis."""
        days = np.asarray(time, dtype=float)
        if not (np.isfinite(days) & (days > 0)).all():
            raise InputError("The baseline is defined at times above zero.")
        return np.moveaxis(build_spline_basis(np.log(days), self.knots), 0, -1)

    def log_cumulative_hazard(self, fit: Fit, time: ArrayLike) -> Floats:
        """Return the log cumulative hazard at `time`, with every predictor at zero."""
        return self.build_basis(time) @ fit.coef[: self.baseline_term_count]

    def baseline(self, fit: Fit, times: ArrayLike | None = None) -> BaselineHazard:
        """Return the baseline hazard at ascending `times`; by default, at integer times."""
        if times is None:
            last = np.ceil(np.exp(self._log_time.max()))
            times = np.linspace(1, last, int(min(last, 100_000)))
        hazard = np.exp(self.log_cumulative_hazard(fit, times))
        return BaselineHazard(
            times=np.asarray(times, dtype=float), cumulative=np.maximum.accumulate(hazard)
        )

    def build_baseline_terms(self) -> Floats:
        return build_spline_basis(self._log_time, self.knots)

    def evaluate(self, eta: Floats, coef: Floats) -> LikelihoodPoint:
        eta = eta if self.offset is None else eta + self.offset
        slope = coef[: self.baseline_term_count] @ self._slopes
        expected = self.weights * np.exp(eta)
        residual = -expected
        residual[self._events] += self._event_weights
        event_sum = dot(self._event_weights, eta[self._events] + np.log(slope))
        loglik = event_sum + self._constant - expected.sum()
        return LikelihoodPoint(loglik, residual, expected, (self._slopes / slope,))

    def compute_derivatives(
        self, values: Floats, columns: Ints, point: LikelihoodPoint
    ) -> tuple[Floats, Floats]:
        information, gradient = super().compute_derivatives(values, columns, point)
        information[: self.baseline_term_count, : self.baseline_term_count] += compute_gram(
            point.extra[0], self._event_weights
        )
        gradient[: self.baseline_term_count] += point.extra[0] @ self._event_weights
        return information, gradient

    def compute_gradient(self, values: Floats, columns: Ints, point: LikelihoodPoint) -> Floats:
        gradient = super().compute_gradient(values, columns, point)
        gradient[: self.baseline_term_count] += point.extra[0] @ self._event_weights
        return gradient

    def compute_scores(self, values: Floats, column: int, point: LikelihoodPoint) -> Floats:
        out = super().compute_scores(values, column, point)
        if column < self.baseline_term_count:
            out[self._events] += point.extra[0][column] * self._event_weights
        return out

    def compute_firth_gradient(
        self, values: Floats, point: LikelihoodPoint, inverse: Floats
    ) -> Floats:
        gradient = values @ (point.curvature * np.square(whiten(values, inverse)).sum(axis=0)) / 2
        white = whiten(
            point.extra[0], inverse[: self.baseline_term_count, : self.baseline_term_count]
        )
        lengths = np.square(white).sum(axis=0)
        gradient[: self.baseline_term_count] -= point.extra[0] @ (self._event_weights * lengths)
        return gradient


def _compute_weighted_quantiles(values: Floats, weights: Floats, probabilities: Floats) -> Floats:
    """Return NumPy's default quantiles of `values` repeated by their `weights`."""
    order = np.argsort(values)
    copies = weights[order] / min(weights.min(), 1)
    last = copies.cumsum() - 1
    positions = np.column_stack([last - (copies - 1), last]).ravel()
    return np.interp(probabilities * last[-1], positions, values[order].repeat(2))


def build_spline_basis(log_time: Floats, knots: Floats, derivative: bool = False) -> Floats:
    """Return the restricted cubic spline basis or its derivative, one term per row."""

    def compute_truncated_power(knot: float) -> Floats:
        excess = np.maximum(log_time - knot, 0)
        return excess * excess * (3 if derivative else excess)

    one = np.ones_like(log_time)
    terms = [0 * one, one] if derivative else [one, log_time]
    first, last = compute_truncated_power(knots[0]), compute_truncated_power(knots[-1])
    for knot in knots[1:-1]:
        fraction = (knots[-1] - knot) / (knots[-1] - knots[0])
        terms.append(compute_truncated_power(knot) - fraction * first - (1 - fraction) * last)
    return np.array(terms)


def royston_parmar(
    x: ArrayLike,
    time: ArrayLike,
    event: ArrayLike,
    df: int = 3,
    *,
    weights: ArrayLike | None = None,
    sampling: ArrayLike | None = None,
    cluster: ArrayLike | None = None,
    firth: bool = False,
) -> Fit:
    """Fit a proportional-hazards model whose log cumulative baseline hazard is a spline.

    Parameters
    ----------
    x : array-like
        The predictors, one row per observation.
    time : array-like
        The time from the start of follow-up to the event or to censoring.
    event : array-like
        0 for censoring, 1 for the event and 2 for a competing event.
    df : int, default 3
        The degrees of freedom of the baseline spline; 1 is the Weibull model.
    weights : array-like, optional
        Frequency weights, one per row.
    sampling : array-like, optional
        Inverse sampling probabilities. They multiply `weights` and add to the variance.
    cluster : array-like, optional
        The cluster label of each row, for the sandwich variance.
    firth : bool, default False
        Whether to apply Firth's penalty.

    Returns
    -------
    Fit
        The spline's coefficients come first.
    """
    outcome = SplineOutcome(time, event, df, weights=weights, sampling=sampling, cluster=cluster)
    return outcome.fit(x, firth=firth)
