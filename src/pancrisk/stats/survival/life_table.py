"""Life tables of exits by time and event code, from which the survival estimators are computed."""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pancrisk.errors import InputError
from pancrisk.stats import _checks
from pancrisk.stats._ranks import compute_rank_indices
from pancrisk.utils.typing import Floats, Ints

CENSORED, EVENT, COMPETING = 0, 1, 2


def check_follow_up(
    time: ArrayLike, event: ArrayLike, weights: ArrayLike | None = None
) -> tuple[Floats, Ints, Floats | None]:
    """Return the validated `time`, `event` and `weights`."""
    times, codes = _checks.check_times(time), _checks.check_event_codes(event)
    _checks.check_same_length(time=times, event=codes)
    return times, codes, None if weights is None else _checks.check_weights(weights, len(times))


def check_horizon(horizon: float) -> float:
    """Return `horizon`, which must be positive and finite, as a float."""
    if not 0 < horizon < math.inf:
        raise InputError("The horizon must be a time above zero, in the unit of `time`.")
    return float(horizon)


@dataclass(frozen=True, slots=True)
class Exits:
    """Each row's cell in the table of distinct times (plus one for "later") by event code."""

    time: Floats
    cell: NDArray[np.int32]

    @staticmethod
    def from_follow_up(time: Floats, event: Ints, horizon: float = math.inf) -> Exits:
        """Tabulate the rows. A row with `time` after `horizon` is censored at "later"."""
        is_within_horizon = time <= horizon
        distinct = np.unique(time[is_within_horizon])
        cell = compute_rank_indices(distinct, time)
        cell //= 2
        cell *= 3
        np.add(cell, event, out=cell, where=is_within_horizon, casting="unsafe")
        return Exits(distinct, cell)

    def sum_by_cell(self, values: Floats | None = None, rows: ArrayLike | None = None) -> Floats:
        """Return the sum of `values` in each cell over `rows`; the count if `values` is None."""
        cell = self.cell
        if rows is not None:
            indices = np.asarray(rows)
            cell, values = cell[indices], None if values is None else values[indices]
        sums = np.bincount(cell, values, minlength=3 * len(self.time) + 3)
        return sums.astype(np.float64, copy=False).reshape(-1, 3)

    def build_life_table(
        self, weights: Floats | None = None, rows: ArrayLike | None = None
    ) -> LifeTable:
        exit_weights = self.sum_by_cell(weights, rows)
        squares = exit_weights if weights is None else self.sum_by_cell(weights**2, rows)
        return LifeTable(
            self.time, exit_weights, squares, compute_reverse_cumsum(exit_weights.sum(axis=1))[:-1]
        )


@dataclass(frozen=True, slots=True)
class LifeTable:
    """`exit_weights` is the sum of the weights in each cell, and `squared_weights` of their squares."""

    time: Floats
    exit_weights: Floats
    squared_weights: Floats
    at_risk: Floats

    @property
    def events(self) -> Floats:
        return self.exit_weights[:-1, EVENT]

    @property
    def failures(self) -> Floats:
        """Events of either kind."""
        return self.exit_weights[:-1, EVENT] + self.exit_weights[:-1, COMPETING]

    def compute_survival(self) -> Floats:
        """Return the probability of neither event: 1 at the start, then after each time."""
        return compute_product_limit(divide_or_zero(self.failures, self.at_risk))

    def _compute_influence_terms(self) -> tuple[Floats, Floats, Floats]:
        """Return the Aalen-Johansen risk F(t), and A and B by exit time and event code.

        A row's influence on F(t) is A - F(t) B, where A and B stop changing when the row leaves.
        Until then they are those of a row that is censored at t.
        """
        hazard, total_hazard = (
            divide_or_zero(self.events, self.at_risk),
            divide_or_zero(self.failures, self.at_risk),
        )
        prior_survival = self.compute_survival()[:-1]
        risk = np.minimum(np.cumsum(prior_survival * hazard), 1.0)
        event_term, risk_set_term = (
            divide_or_zero(prior_survival, self.at_risk),
            divide_or_zero(1.0, self.at_risk - self.failures),
        )
        stay_a, stay_b = (
            -np.cumsum(event_term * hazard + risk * risk_set_term * total_hazard),
            -np.cumsum(risk_set_term * total_hazard),
        )
        a = np.column_stack(
            [stay_a, stay_a + event_term + risk * risk_set_term, stay_a + risk * risk_set_term]
        )
        b = np.column_stack([stay_b, stay_b + risk_set_term, stay_b + risk_set_term])
        return risk, a, b

    def compute_incidence(self) -> tuple[Floats, Floats]:
        """Return the Aalen-Johansen risk after each time, and its infinitesimal jackknife error.

        Running sums of A², AB and B² give the variance at every time at once.
        """
        risk, a, b = self._compute_influence_terms()
        aa, ab, bb = (
            np.cumsum((self.squared_weights[:-1] * x).sum(axis=1)) for x in (a * a, a * b, b * b)
        )
        at_risk_squares = compute_reverse_cumsum(self.squared_weights.sum(axis=1))[1:]
        at_risk_influence = a[:, CENSORED] - risk * b[:, CENSORED]
        variance = aa - 2 * risk * ab + risk**2 * bb + at_risk_squares * at_risk_influence**2
        return risk, np.sqrt(np.maximum(variance, 0.0))

    def compute_clustered_error(self, exits: Exits, weights: Floats, cluster: Ints) -> Floats:
        """Return the error of `compute_incidence`, with the influences summed within `cluster`.

        `exits` must have no horizon. A cluster's influence is linear in its state: the sums of A and
        B over its rows that have left, and its weight at risk. The state changes only at its exits.
        """
        risk, a, b = self._compute_influence_terms()
        order = np.lexsort((exits.cell, cluster))
        cell, cluster, weights = exits.cell[order], cluster[order], weights[order]
        cluster_weights = np.bincount(cluster, weights)
        change = weights * np.array([a.ravel()[cell], b.ravel()[cell], np.full(len(cell), -1.0)])
        before = np.cumsum(change, axis=1) - change
        before -= before[:, np.searchsorted(cluster, cluster)]
        before[2] += cluster_weights[cluster]
        after = before + change
        factors = [np.ones(len(risk)), -risk, a[:, CENSORED] - risk * b[:, CENSORED]]
        variance = factors[2] ** 2 * np.square(cluster_weights).sum()
        for j, k in product(range(3), repeat=2):
            steps = np.bincount(cell // 3, after[j] * after[k] - before[j] * before[k], len(risk))
            variance += factors[j] * factors[k] * np.cumsum(steps)
        return np.sqrt(np.maximum(variance, 0.0))

    def require_follow_up(self, horizon: float) -> None:
        """Raise `InputError` if every event-free row is censored before `horizon`."""
        last = np.flatnonzero(self.exit_weights.any(axis=1))[-1]
        if (
            last < len(self.time)
            and self.time[last] < horizon
            and self.exit_weights[last, CENSORED]
        ):
            raise InputError(
                f"Nobody is followed to the horizon of {horizon:g}. "
                f"The last usable horizon is {self.time[last]:g}."
            )


def divide_or_zero(numerator: Floats | float, denominator: Floats) -> Floats:
    """Return `numerator / denominator`, with 0 where `denominator` is not positive."""
    return np.divide(numerator, denominator, out=np.zeros(denominator.shape), where=denominator > 0)


def compute_reverse_cumsum(values: Floats) -> Floats:
    """Return the sum of each of `values` and all later ones."""
    return np.cumsum(values[::-1])[::-1]


def compute_product_limit(hazard: Floats) -> Floats:
    """Return the product-limit curve of `hazard`, starting with 1."""
    return np.concatenate([[1.0], np.cumprod(1 - hazard)])
