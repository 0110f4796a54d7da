"""The base class of outcomes, which are validated and sorted once and reused across fits."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from pancrisk.errors import InputError
from pancrisk.stats import _checks
from pancrisk.stats.regression import _kernels
from pancrisk.stats.regression._linear import (
    ALIASING_TOLERANCE,
    center_columns,
    compute_column_dots,
    compute_cross_products,
    compute_gram,
    invert,
    map_columns,
)
from pancrisk.stats.regression._newton import Solution, maximize_likelihood
from pancrisk.stats.regression.errors import CollinearityError, SeparationError
from pancrisk.stats.regression.fit import Fit
from pancrisk.utils.typing import Bools, Floats, Ints

_MIN_PILOT_FIT_CELLS = 1_000_000
_PILOT_CONTROLS_PER_EVENT = 20
_MIN_PILOT_STRIDE = 5


@dataclass(frozen=True, slots=True)
class LikelihoodPoint:
    """The log likelihood at one linear predictor, with its weighted derivatives for each row."""

    loglik: float
    residual: Floats
    curvature: Floats
    extra: tuple[Floats, ...] = ()


class Outcome(ABC):
    """The base of `BinaryOutcome`, `SurvivalOutcome` and `SplineOutcome`.

    Methods other than `fit` are internal to this package, and take arrays in the order of `rows`.

    Parameters
    ----------
    is_event : ndarray of bool
        Whether each row has the event.
    order : ndarray of int
        The row indices, in the order that the likelihood requires.
    weights : array-like or None
        Frequency weights, one per row.
    sampling : array-like or None
        Inverse sampling probabilities. They multiply `weights` and add to the variance.
    offset : array-like or None
        A term of the linear predictor whose coefficient is fixed at 1.
    cluster : array-like or None
        The cluster label of each row, for the sandwich variance.
    """

    baseline_term_count: int
    null_start: Floats

    def __init__(
        self,
        is_event: Bools,
        order: Ints,
        weights: ArrayLike | None,
        sampling: ArrayLike | None,
        offset: ArrayLike | None,
        cluster: ArrayLike | None,
    ) -> None:
        self.size = len(is_event)
        frequency = _checks.check_weights(weights, self.size)
        sampling_weights = None if sampling is None else _checks.check_weights(sampling, self.size)
        total = frequency if sampling_weights is None else frequency * sampling_weights
        offsets = None if offset is None else _checks.check_vector(offset, "offset")
        clusters = None if cluster is None else _checks.encode_labels(cluster, "cluster")
        _checks.check_same_length(outcome=is_event, offset=offsets, cluster=clusters)
        _checks.require_events(is_event, total, "the outcome")

        self.rows = order if total.all() else order[total[order] > 0]
        self.is_event, self.weights = is_event[self.rows], total[self.rows]
        self.offset = None if offsets is None else offsets[self.rows]
        self.cluster = None if clusters is None else clusters[self.rows]
        if self.cluster is not None and not np.ptp(self.cluster):
            raise InputError("All the rows are in one cluster. Robust errors need several.")
        self.mean_event_weight = float(self.weights[self.is_event].mean())
        self._sampling_variance_factor = None
        if sampling_weights is not None and (sampling_weights != 1).any():
            included_weights = sampling_weights[self.rows]
            if included_weights.min() < 1 - 1e-9:
                raise InputError("A sampling weight is 1 over a probability, so it is 1 or more.")
            self._sampling_variance_factor = (included_weights - 1) / self.weights

    def fit(self, x: ArrayLike, *, firth: bool = False, start: ArrayLike | None = None) -> Fit:
        """Fit the regression of this outcome on `x`.

        Parameters
        ----------
        x : array-like
            The predictors, one row per observation. A data frame's columns name the terms.
        firth : bool, default False
            Whether to apply Firth's penalty.
        start : array-like, optional
            Initial coefficients, such as an earlier fit's `coef`.

        Returns
        -------
        Fit

        Raises
        ------
        SeparationError
            If a coefficient has no finite estimate and `firth` is False.
        CollinearityError
            If a column is constant or a linear combination of earlier ones.
        """
        table = _checks.check_matrix(x, finite=False, order="K")
        values, centre = self.build_design(table)
        columns = np.arange(len(values))
        if firth:
            self._raise_if_aliased(values)
        if start is None and (pilot := self._fit_pilot(table)):
            start = pilot.coef
        centered_start = None if start is None else self.center_coefficients(start, centre)
        solution = maximize_likelihood(self, values, columns, centered_start, firth=firth)
        if solution.unbounded.any():
            self._raise_if_aliased(values)
            if not solution.unbounded[self.baseline_term_count :].any():
                raise InputError("There are too few events to estimate the baseline.")
            raise SeparationError(np.flatnonzero(solution.unbounded[self.baseline_term_count :]))

        uncenter = np.eye(len(columns))
        if self.baseline_term_count:
            uncenter[0, self.baseline_term_count :] = -centre
        cov, model_cov = (
            self.compute_covariance(values, solution),
            uncenter @ solution.inverse @ uncenter.T,
        )
        return Fit(
            coef=uncenter @ solution.coef,
            cov=model_cov if cov is solution.inverse else uncenter @ cov @ uncenter.T,
            model_cov=model_cov,
            baseline_term_count=self.baseline_term_count,
            loglik=solution.loglik,
            loglik_null=self.null_loglik,
            n=float(self.weights.sum()),
            events=float(self.weights[self.is_event].sum()),
            firth=firth,
            column_names=_checks.get_column_names(x),
        )

    def _fit_pilot(self, x: Floats) -> Fit | None:
        """Return a starting point: the fit to all events and a systematic sample of other rows.

        None if the table is small, the event is common, or the sample has no finite estimate.
        """
        if x.size < _MIN_PILOT_FIT_CELLS:
            return None
        stride = len(self.rows) // (_PILOT_CONTROLS_PER_EVENT * np.count_nonzero(self.is_event))
        if stride < _MIN_PILOT_STRIDE:
            return None
        is_sampled = self.is_event.copy()
        is_sampled[::stride] = True
        sample = np.flatnonzero(is_sampled)
        weights = self.weights[sample] * np.where(self.is_event[sample], 1, stride)
        try:
            outcome = self._take(
                sample, weights, None if self.offset is None else self.offset[sample]
            )
            return outcome.fit(x[self.rows[sample]]) if outcome else None
        except InputError:
            return None

    def _take(self, sample: Ints, weights: Floats, offset: Floats | None) -> Outcome | None:
        """Return the outcome of `rows[sample]`, or None if its coefficients would not be comparable."""
        return None

    def build_design(self, x: ArrayLike, extra_column_count: int = 0) -> tuple[Floats, Floats]:
        """Return the transposed design matrix and the centers of the columns of `x`.

        Its rows are the baseline terms, the centered columns, and `extra_column_count`
        uninitialized rows.
        """
        table = _checks.check_matrix(x, finite=False, order="K")
        _checks.check_same_length(x=table, outcome=range(self.size))
        term_count = self.baseline_term_count + table.shape[1]
        values = np.empty((term_count + extra_column_count, len(self.rows)))
        values[: self.baseline_term_count] = self.build_baseline_terms()
        return values, center_columns(
            table, self.rows, values[self.baseline_term_count : term_count]
        )

    def center_coefficients(self, coef: ArrayLike, centre: Floats) -> Floats:
        """Convert `coef` to the equivalent coefficients of the centered design matrix."""
        centered_coef = np.array(coef, dtype=np.float64)
        if centered_coef.shape != (self.baseline_term_count + len(centre),):
            raise InputError(
                f"Pass {self.baseline_term_count + len(centre)} coefficients, as in a fit to x."
            )
        if self.baseline_term_count:
            centered_coef[0] += centre @ centered_coef[self.baseline_term_count :]
        return centered_coef

    @cached_property
    def null_loglik(self) -> float:
        """The log likelihood with no predictors."""
        values = self.build_design(np.empty((self.size, 0)))[0]
        return maximize_likelihood(self, values, np.arange(self.baseline_term_count)).loglik

    def find_aliased(self, values: Floats, columns: Ints) -> Bools:
        """Return a mask of the `columns` that are linear combinations of earlier ones."""
        eta = self.null_start @ values[: self.baseline_term_count]
        information = self.compute_derivatives(
            values, columns, self.evaluate(eta, self.null_start)
        )[0]
        return invert(information, 10 * ALIASING_TOLERANCE)[1] == 0

    def _raise_if_aliased(self, values: Floats) -> None:
        aliased = self.find_aliased(values, np.arange(len(values)))[self.baseline_term_count :]
        if aliased.any():
            raise CollinearityError(np.flatnonzero(aliased))

    def compute_covariance(self, values: Floats, solution: Solution) -> Floats:
        """Return the cluster sandwich, or the inverse information plus any sampling variance."""
        inverse, columns, point = solution.inverse, solution.columns, solution.point
        if self.cluster is not None and len(columns):
            cluster, sums = self.cluster, np.zeros((len(columns), self.cluster.max() + 1))
            map_columns(
                lambda k: _kernels.add_by_group(
                    self.compute_scores(values, columns[k], point), cluster, sums[k]
                ),
                np.arange(len(columns)),
                len(self.rows),
            )
            return inverse @ compute_gram(sums, np.ones(sums.shape[1])) @ inverse
        if self._sampling_variance_factor is not None and len(columns):
            sampling_variance = self.compute_score_products(
                values, columns, point, self._sampling_variance_factor
            )
            return inverse + inverse @ sampling_variance @ inverse
        return inverse

    def compute_score_products(
        self, values: Floats, columns: Ints, point: LikelihoodPoint, factor: Floats
    ) -> Floats:
        """Return the sum over rows of `factor` times the outer product of the score."""
        scores = np.empty((len(columns), len(factor)))
        for position, column in enumerate(columns):
            scores[position] = self.compute_scores(values, column, point)
        return compute_gram(scores, factor)

    def build_baseline_terms(self) -> Floats | float:
        """Return the values of the baseline terms."""
        return 1.0

    def compute_derivatives(
        self, values: Floats, columns: Ints, point: LikelihoodPoint
    ) -> tuple[Floats, Floats]:
        """Return the information matrix and the gradient."""
        return compute_cross_products(values, columns, point.curvature, point.residual)

    def compute_gradient(self, values: Floats, columns: Ints, point: LikelihoodPoint) -> Floats:
        return compute_column_dots(values, columns, point.residual)

    def compute_scores(self, values: Floats, column: int, point: LikelihoodPoint) -> Floats:
        """Return each row's weighted contribution to the gradient of `column`."""
        return values[column] * point.residual

    @abstractmethod
    def evaluate(self, eta: Floats, coef: Floats) -> LikelihoodPoint:
        """Evaluate the likelihood at the linear predictor `eta`, which excludes the offset."""

    @abstractmethod
    def compute_firth_gradient(
        self, values: Floats, point: LikelihoodPoint, inverse: Floats
    ) -> Floats:
        """Return the gradient of half the log determinant of the information matrix."""


def aliased_columns(x: ArrayLike, weights: ArrayLike | None = None) -> tuple[int, ...]:
    """Find the columns that are constant, or linear combinations of earlier columns.

    Parameters
    ----------
    x : array-like
        The predictors, one row per observation.
    weights : array-like, optional
        Frequency weights, one per row.

    Returns
    -------
    tuple[int, ...]
        Their indices.
    """
    table = _checks.check_matrix(x, finite=False, order="K")
    weight = _checks.check_weights(weights, len(table))
    rows = np.flatnonzero(weight)
    values = np.ones((table.shape[1] + 1, len(rows)))
    center_columns(table, rows, values[1:])
    pivots = invert(compute_gram(values, weight[rows]), 10 * ALIASING_TOLERANCE)[1]
    return tuple(np.flatnonzero(pivots[1:] == 0).tolist())
