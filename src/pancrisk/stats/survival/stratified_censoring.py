"""Censoring that depends on covariates: a Kaplan-Meier estimate in each stratum of its hazard.

A Cox model only orders the rows. Its own survival curves would give biased weights, because
hazards of censoring are far from proportional when follow-up ends on a common date.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pancrisk.stats.survival.censoring import CensoringDistribution
from pancrisk.stats.survival.life_table import (
    CENSORED,
    COMPETING,
    EVENT,
    Exits,
    compute_product_limit,
    compute_reverse_cumsum,
    divide_or_zero,
)
from pancrisk.utils.typing import Bools, Floats, Ints

MAX_STRATUM_COUNT = 20
MIN_FOLLOWED_ROWS = 10
"""The fewest rows of a stratum that are followed to the horizon."""
MAX_RELATIVE_WEIGHT = 20.0
"""A stratum's proportion followed to the horizon is at least the overall one divided by this."""


@dataclass(frozen=True, slots=True)
class StratifiedCensoring:
    """The censoring distribution G of each stratum."""

    row_count: int
    strata: Sequence[tuple[Ints, CensoringDistribution]]
    """The row indices and the distribution of each stratum."""

    @staticmethod
    def from_hazard_ratio(
        hazard_ratio: Floats, time: Floats, event: Ints, horizon: float, weights: Floats | None
    ) -> StratifiedCensoring | None:
        """Return None if the rows support only one stratum."""
        stratum_indices = _assign_strata(hazard_ratio, time, event, horizon, weights)
        if not stratum_indices.any():
            return None
        order = np.argsort(stratum_indices, kind="stable")
        strata = []
        for rows in np.split(order, np.cumsum(np.bincount(stratum_indices))[:-1]):
            times, codes = time[rows], event[rows]
            exits = Exits.from_follow_up(times, codes, horizon)
            stratum_weights = None if weights is None else weights[rows]
            strata.append(
                (
                    rows,
                    CensoringDistribution.from_exits(exits, times, codes, horizon, stratum_weights),
                )
            )
        return StratifiedCensoring(len(time), strata)

    def compute_inverse_probability(self) -> Floats:
        """Return 1 / G just before each row's exit or at the horizon; 0 for a row censored by then."""
        inverse_probability = np.empty(self.row_count)
        for rows, distribution in self.strata:
            inverse_probability[rows] = distribution.compute_inverse_probability()
        return inverse_probability

    def compute_influence(self, terms: Floats) -> Floats:
        """Return each row's influence on a sum of weighted `terms`, accounting for estimating G."""
        influence = np.empty(self.row_count)
        for rows, distribution in self.strata:
            influence[rows] = distribution.compute_influence(terms[rows])
        return influence

    def compute_risk(self, mask: Bools, distinct_times: Floats) -> float:
        """Return the Aalen-Johansen risk in `mask`, with the time-varying weights 1 / G(t).

        Each hazard is a ratio within one risk set (Robins and Finkelstein), so the risk is
        unbiased even in a group that is censored earlier than the rest of its strata.
        `distinct_times` are the exit times of all rows, up to the horizon.
        """
        events, competing_events, exit_weights = np.zeros((3, len(distinct_times) + 1))
        for rows, distribution in self.strata:
            exits = distribution.exits
            cell_weights = exits.sum_by_cell(distribution.weights, mask[rows])
            inverse_survival = distribution.compute_inverse_survival()
            at_risk = compute_reverse_cumsum(cell_weights.sum(axis=1)) * inverse_survival
            indices = np.append(np.searchsorted(distinct_times, exits.time), len(distinct_times))
            exit_weights[indices] += at_risk - np.append(at_risk[1:], 0.0)
            events[indices] += cell_weights[:, EVENT] * inverse_survival
            competing_events[indices] += cell_weights[:, COMPETING] * inverse_survival
        at_risk = compute_reverse_cumsum(exit_weights)
        survival = compute_product_limit(divide_or_zero(events + competing_events, at_risk))[:-1]
        return float(np.clip((survival * divide_or_zero(events, at_risk)).sum(), 0.0, 1.0))


def _assign_strata(
    hazard_ratio: Floats, time: Floats, event: Ints, horizon: float, weights: Floats | None
) -> np.typing.NDArray[np.uint8]:
    """Return each row's stratum: quantile groups of `hazard_ratio`, merged until well followed."""
    weights = np.ones(len(time)) if weights is None else weights
    has_weight = weights > 0
    is_followed = (time >= horizon) & has_weight
    is_censored = (time < horizon) & (event == CENSORED) & has_weight
    smaller_count = min(int(is_followed.sum()), int(is_censored.sum()))
    group_count = min(MAX_STRATUM_COUNT, smaller_count // MIN_FOLLOWED_ROWS)
    if group_count < 2:
        return np.zeros(len(time), np.uint8)
    sorted_ratios = np.sort(hazard_ratio[has_weight])
    cuts = np.unique(sorted_ratios[np.arange(1, group_count) * len(sorted_ratios) // group_count])
    # Rows that equal a cut form their own group, which separates the values of a discrete ratio.
    edges = np.column_stack([cuts, np.nextafter(cuts, np.inf)]).ravel()
    groups = np.searchsorted(edges, hazard_ratio, "right")
    totals = np.column_stack(
        [
            np.bincount(groups, values, len(edges) + 1)
            for values in (is_followed, weights * is_followed, weights * is_censored)
        ]
    )
    min_proportion = totals[:, 1].sum() / totals[:, 1:].sum() / MAX_RELATIVE_WEIGHT
    group_strata, stratum_count, pending = np.zeros(len(totals), np.uint8), 0, np.zeros(3)
    for group in reversed(range(len(totals))):
        group_strata[group] = stratum_count
        pending += totals[group]
        followed_count, followed_weight, censored_weight = pending
        if followed_count >= MIN_FOLLOWED_ROWS and followed_weight >= min_proportion * (
            followed_weight + censored_weight
        ):
            stratum_count, pending = stratum_count + 1, np.zeros(3)
    return np.minimum(group_strata, max(stratum_count - 1, 0))[groups]
