"""Cox's proportional-hazards regression."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from pancrisk.errors import InputError
from pancrisk.stats import _checks
from pancrisk.stats.regression import _kernels
from pancrisk.stats.regression._linear import (
    ALIASING_TOLERANCE,
    compute_cross_products,
    compute_gram,
    map_columns,
    whiten,
)
from pancrisk.stats.regression.fit import Fit
from pancrisk.stats.regression.outcome import LikelihoodPoint, Outcome
from pancrisk.utils.typing import Floats, Ints

Ties = Literal["efron", "breslow"]


class SurvivalOutcome(Outcome):
    """A validated time-to-event outcome, reusable across Cox regressions.

    A competing event is treated as censoring.

    Parameters
    ----------
    time : array-like
        The time from the start of follow-up to the event or to censoring.
    event : array-like
        0 for censoring, 1 for the event and 2 for a competing event.
    ties : {"efron", "breslow"}, default "efron"
        The approximation for tied event times.
    weights : array-like, optional
        Frequency weights, one per row.
    sampling : array-like, optional
        Inverse sampling probabilities. They multiply `weights` and add to the variance.
    offset : array-like, optional
        A term of the linear predictor whose coefficient is fixed at 1.
    strata : array-like, optional
        The stratum label of each row.
    cluster : array-like, optional
        The cluster label of each row, for the sandwich variance.
    """

    # Within a stratum, rows are in descending order of time, in groups: censored rows, then the
    # events of one time. `_edges` contains the start of each part. Each event is one term of the
    # likelihood, and `_efron_fraction` is the fraction of its tied events left in its risk set.

    baseline_term_count = 0
    null_start = np.empty(0)

    def __init__(
        self,
        time: ArrayLike,
        event: ArrayLike,
        *,
        ties: Ties = "efron",
        weights: ArrayLike | None = None,
        sampling: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        strata: ArrayLike | None = None,
        cluster: ArrayLike | None = None,
    ) -> None:
        if ties not in ("efron", "breslow"):
            raise InputError(f'ties is {ties!r}; use "efron" or "breslow".')
        days, is_event = _checks.check_times(time), _checks.check_event_codes(event) == 1
        codes = None if strata is None else _checks.encode_labels(strata, "strata")
        _checks.check_same_length(time=days, event=is_event, strata=codes)
        # Floats of one sign sort as their bits do, which leaves a bit to put events after ties.
        order = np.argsort(~(days.view(np.uint64) << np.uint64(1) | ~is_event))
        if codes is not None:
            order = order[np.argsort(codes[order], kind="stable")]
        super().__init__(is_event, order, weights, sampling, offset, cluster)

        self.time = days[self.rows]
        self.stratum = None if codes is None else codes[self.rows]
        self.events = np.flatnonzero(self.is_event)
        new_stratum = np.zeros(len(self.rows), dtype=bool)
        new_stratum[0] = True
        if self.stratum is not None:
            new_stratum[1:] = self.stratum[1:] != self.stratum[:-1]
        starts_group = new_stratum.copy()
        starts_group[1:] |= self.is_event[:-1] & (self.time[1:] != self.time[:-1])
        starts = np.flatnonzero(starts_group)
        ends = np.append(starts[1:], len(starts_group))
        tie_counts = np.diff(np.searchsorted(self.events, ends), prepend=0)
        self._edges = np.append(np.column_stack([starts, ends - tie_counts]), len(starts_group))
        self._starts_stratum = new_stratum[starts]

        self._group = np.repeat(np.arange(len(tie_counts)), tie_counts)
        self._tie_counts = tie_counts[self._group]
        rank = self.events - (ends - tie_counts)[self._group]
        self._efron_fraction = (
            1 - rank / self._tie_counts if ties == "efron" else np.ones(len(rank))
        )
        self.event_weights = self.weights[self.events]
        self.term_weights = self.average_over_ties(self.event_weights)

    def _take(self, sample: Ints, weights: Floats, offset: Floats | None) -> SurvivalOutcome:
        strata = None if self.stratum is None else self.stratum[sample]
        return SurvivalOutcome(
            self.time[sample], self.is_event[sample], weights=weights, offset=offset, strata=strata
        )

    def average_over_ties(self, terms: Floats) -> Floats:
        """Return, for each event, the mean of `terms` over the events tied with it."""
        return np.bincount(self._group, terms)[self._group] / self._tie_counts

    def sum_at_risk(self, values: Floats, risk: Floats, efron: bool = True) -> Floats:
        """Return, for each event, the sum of `values * risk` over its risk set."""
        out = np.empty(len(self.events))
        efron_fraction = self._efron_fraction if efron else np.ones(len(out))
        _kernels.sum_at_risk(values, risk, self._edges, self._starts_stratum, efron_fraction, out)
        return out

    def sum_while_at_risk(self, terms: Floats) -> Floats:
        """Return, for each row, the sum of `terms` over the risk sets that contain it."""
        out = np.empty(len(self.rows))
        _kernels.sum_while_at_risk(
            terms, self._edges, self._starts_stratum, self._efron_fraction, out
        )
        return out

    def compute_risk_set_means(
        self, values: Floats, columns: Ints, point: LikelihoodPoint
    ) -> Floats:
        """Return the mean of each of `columns` in each event's risk set."""
        risk, totals = point.extra
        sums = map_columns(lambda j: self.sum_at_risk(values[j], risk), columns, len(risk))
        return np.reshape(sums, (len(columns), len(totals))) / totals

    def evaluate(self, eta: Floats, coef: Floats) -> LikelihoodPoint:
        eta = eta if self.offset is None else eta + self.offset
        maximum, risk = eta.max(), np.empty_like(eta)
        event_sum = _kernels.dot(self.event_weights, eta[self.events] - maximum)
        _kernels.compute_relative_risks(eta, maximum, risk)
        totals = self.sum_at_risk(self.weights, risk)
        risk *= self.weights
        expected = self.sum_while_at_risk(self.term_weights / totals)
        expected *= risk
        residual = -expected
        residual[self.events] += self.event_weights
        loglik = event_sum - _kernels.dot(self.term_weights, np.log(totals))
        return LikelihoodPoint(loglik, residual, expected, (risk, totals))

    def compute_derivatives(
        self, values: Floats, columns: Ints, point: LikelihoodPoint
    ) -> tuple[Floats, Floats]:
        squares, gradient = compute_cross_products(values, columns, point.curvature, point.residual)
        information = squares - compute_gram(
            self.compute_risk_set_means(values, columns, point), self.term_weights
        )
        constant = (
            information.diagonal() <= ALIASING_TOLERANCE * squares.diagonal()
        )  # in every risk set
        information[constant] = information[:, constant] = 0
        return information, gradient

    def compute_scores(self, values: Floats, column: int, point: LikelihoodPoint) -> Floats:
        risk, totals = point.extra
        mean = self.sum_at_risk(values[column], risk) / totals
        out = self.sum_while_at_risk(mean * self.term_weights / totals)
        _kernels.scale_and_add_product(out, risk, values[column], point.residual)
        out[self.events] -= self.event_weights * self.average_over_ties(mean)
        return out

    def compute_firth_gradient(
        self, values: Floats, point: LikelihoodPoint, inverse: Floats
    ) -> Floats:
        risk, totals = point.extra
        hazard = self.term_weights / totals
        whitened = whiten(values, inverse)
        means = self.compute_risk_set_means(whitened, np.arange(len(whitened)), point)
        squared_norm = np.square(whitened).sum(axis=0)
        variance_term = (
            2 * np.square(means).sum(axis=0) - self.sum_at_risk(squared_norm, risk) / totals
        )
        slope = self.sum_while_at_risk(hazard * variance_term)
        for column, mean in zip(whitened, means, strict=True):
            slope -= 2 * column * self.sum_while_at_risk(hazard * mean)
        return values @ (squared_norm * point.curvature + risk * slope) / 2


def cox(
    x: ArrayLike,
    time: ArrayLike,
    event: ArrayLike,
    ties: Ties = "efron",
    cluster: ArrayLike | None = None,
    *,
    weights: ArrayLike | None = None,
    sampling: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    strata: ArrayLike | None = None,
    firth: bool = False,
    start: ArrayLike | None = None,
) -> Fit:
    """Fit a Cox model for the cause-specific hazard of event 1.

    Parameters
    ----------
    x : array-like
        The predictors, one row per observation. A data frame's columns name the terms.
    time : array-like
        The time from the start of follow-up to the event or to censoring.
    event : array-like
        0 for censoring, 1 for the event and 2 for a competing event.
    ties : {"efron", "breslow"}, default "efron"
        The approximation for tied event times.
    cluster : array-like, optional
        The cluster label of each row, for the sandwich variance.
    weights : array-like, optional
        Frequency weights, one per row.
    sampling : array-like, optional
        Inverse sampling probabilities. They multiply `weights` and add to the variance.
    offset : array-like, optional
        A term of the linear predictor whose coefficient is fixed at 1.
    strata : array-like, optional
        The stratum label of each row.
    firth : bool, default False
        Whether to apply Firth's penalty.
    start : array-like, optional
        Initial coefficients, such as an earlier fit's `coef`.

    Returns
    -------
    Fit
        The coefficients are log hazard ratios.

    Raises
    ------
    SeparationError
        If a coefficient has no finite estimate and `firth` is False.
    CollinearityError
        If a column is constant or a linear combination of earlier ones.
    """
    outcome = SurvivalOutcome(
        time,
        event,
        ties=ties,
        weights=weights,
        sampling=sampling,
        offset=offset,
        strata=strata,
        cluster=cluster,
    )
    return outcome.fit(x, firth=firth, start=start)
