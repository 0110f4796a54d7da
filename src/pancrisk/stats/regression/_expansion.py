"""A quadratic approximation of the likelihood, for models that differ in a few columns."""

from collections.abc import Sequence

import numpy as np

from pancrisk.stats.regression._linear import compute_column_dots, invert
from pancrisk.stats.regression._newton import Solution
from pancrisk.stats.regression._search import EstimatedMaximum, ModelSearch, WarmStart
from pancrisk.utils.typing import Bools, Floats, Ints

_RIDGE = 1e-11  # relative to a candidate's information; keeps collinear subsets solvable
_MAX_EXTREME_ROW_PROPORTION = 0.25


class QuadraticExpansion:
    """The expansion at `anchor`, for models of `shared_columns` and a subset of `candidate_columns`.

    A subset is an array of indices into `candidate_columns`. One information matrix gives every
    subset's approximate maximum, and a warm start from which BFGS finds the exact one.
    `extreme_rows` are the rows at which the candidate columns may have outliers.
    """

    def __init__(
        self,
        search: ModelSearch,
        anchor: EstimatedMaximum | Solution,
        shared_columns: Sequence[int],
        candidate_columns: Sequence[int],
        extreme_rows: Ints,
    ) -> None:
        self.anchor = anchor
        shared = [*range(search.outcome.baseline_term_count), *shared_columns]
        columns, count = np.array([*shared, *candidate_columns]), len(shared)
        self._shared, self._candidates = columns[:count], columns[count:]
        information, gradient = search.outcome.compute_derivatives(
            search.values, columns, anchor.point
        )
        coef = np.zeros(len(search.values))
        coef[anchor.columns] = anchor.coef
        self._shared_coef, self._candidate_coef = coef[self._shared], coef[self._candidates]
        self._shared_inverse = invert(information[:count, :count])[0]
        self._projection = self._shared_inverse @ information[:count, count:]
        self._schur_complement = (
            information[count:, count:] - information[count:, :count] @ self._projection
        )
        self._gradient = gradient[count:] - gradient[:count] @ self._projection
        self._scale = np.sqrt(np.maximum(information.diagonal()[count:], 1e-300))
        extreme = search.values[np.ix_(columns, extreme_rows)]
        if not search.outcome.baseline_term_count:  # the likelihood ignores a common shift
            weights = anchor.point.curvature / anchor.point.curvature.sum()
            extreme -= compute_column_dots(search.values, columns, weights)[:, None]
        self._extreme_residuals = np.sqrt(anchor.point.curvature[extreme_rows]) * (
            extreme[count:] - self._projection.T @ extreme[:count]
        )

    def maximize_subsets(self, subsets: Ints) -> tuple[Floats, Floats, Bools]:
        """Return each subset's maximum log likelihood and coefficients, and if they are unreliable.

        They are if the extreme rows hold much of the curvature, which is then far from constant.
        """
        schur_complement, scale = self._schur_complement, self._scale
        target = self._gradient + schur_complement @ self._candidate_coef
        scaled = schur_complement / np.outer(scale, scale)
        blocks = scaled[subsets[:, :, None], subsets[:, None, :]] + _RIDGE * np.eye(
            subsets.shape[1]
        )
        coef = np.linalg.solve(blocks, (target / scale)[subsets, None])[..., 0] / scale[subsets]
        changes = np.tile(-self._candidate_coef, (len(subsets), 1))
        changes[np.arange(len(subsets))[:, None], subsets] += coef
        curvature = ((changes @ schur_complement) * changes).sum(axis=1)
        extreme_curvature = np.square(changes @ self._extreme_residuals).sum(axis=1)
        logliks = self.anchor.loglik + changes @ self._gradient - curvature / 2
        return logliks, coef, extreme_curvature > _MAX_EXTREME_ROW_PROPORTION * curvature

    def build_start(self, subset: Ints, coef: Floats) -> WarmStart:
        """Return the start at which `subset` has `coef`, and the shared columns are optimal."""
        change = -self._candidate_coef
        change[subset] += coef
        subset_inverse, pivots = invert(self._schur_complement[subset][:, subset])
        slopes = np.vstack([-self._projection[:, subset], np.eye(len(subset))])
        inverse = slopes @ subset_inverse @ slopes.T
        inverse[: len(self._shared), : len(self._shared)] += self._shared_inverse
        is_identified = (pivots > 100 * _RIDGE * self._scale[subset] ** 2).all()
        return WarmStart(
            np.append(self._shared, self._candidates[subset]),
            np.append(self._shared_coef - self._projection @ change, coef),
            inverse if is_identified else None,
        )
