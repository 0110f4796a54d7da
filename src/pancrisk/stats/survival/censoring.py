"""Inverse probability of censoring weights."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from pancrisk.stats.survival.life_table import (
    CENSORED,
    Exits,
    check_follow_up,
    check_horizon,
    compute_product_limit,
    compute_reverse_cumsum,
    divide_or_zero,
)
from pancrisk.utils.typing import Floats, Ints

_MAX_TIED_RATIO = 0.1
"""Of the weight censored at the horizon to the weight censored later. See `censoring_weights`."""


@dataclass(frozen=True, slots=True)
class CensoringDistribution:
    """The Kaplan-Meier estimate G of the censoring survival function, up to a horizon."""

    exits: Exits
    weights: Floats | None
    censored_weight: Floats
    """The weight censored at each time."""
    at_risk_weight: Floats
    """The weight at risk of censoring at each time. Events precede tied censorings."""
    complete_from: int
    """The first time, as an index, at which a row without an event has been followed in full."""

    @staticmethod
    def from_exits(
        exits: Exits, time: Floats, event: Ints, horizon: float, weights: Floats | None
    ) -> CensoringDistribution:
        table = exits.build_life_table(weights)
        table.require_follow_up(horizon)
        lost, complete_from = table.exit_weights[:-1, CENSORED].copy(), len(exits.time)
        is_censored_later = (time > horizon) & (event == CENSORED)
        later_weight = (is_censored_later if weights is None else weights[is_censored_later]).sum()
        if len(lost) and exits.time[-1] == horizon and lost[-1] > _MAX_TIED_RATIO * later_weight:
            lost[-1], complete_from = 0.0, complete_from - 1
        exposed = table.at_risk - table.failures
        return CensoringDistribution(exits, weights, lost, exposed, complete_from)

    def compute_inverse_survival(self) -> Floats:
        """Return 1 / G just before each time, and then at the horizon."""
        hazard = divide_or_zero(self.censored_weight, self.at_risk_weight)
        return divide_or_zero(1.0, compute_product_limit(hazard))

    def compute_inverse_probability(self) -> Floats:
        """Return 1 / G just before each row's exit or at the horizon; 0 for a row censored by then."""
        cell_values = np.repeat(self.compute_inverse_survival(), 3).reshape(-1, 3)
        cell_values[: self.complete_from, CENSORED] = 0.0
        return cell_values.ravel()[self.exits.cell]

    def compute_influence(self, terms: Floats) -> Floats:
        """Return each row's influence on a sum of weighted `terms`, accounting for estimating G."""
        later_sums = compute_reverse_cumsum(self.exits.sum_by_cell(terms).sum(axis=1))[1:]
        jump = np.append(
            divide_or_zero(later_sums, self.at_risk_weight - self.censored_weight), 0.0
        )
        jump[self.complete_from :] = 0.0
        compensator = jump * np.append(
            divide_or_zero(self.censored_weight, self.at_risk_weight), 0.0
        )
        cell_values = np.repeat(compensator - np.cumsum(compensator), 3).reshape(-1, 3)
        cell_values[:, CENSORED] += jump - compensator
        censoring_influence = cell_values.ravel()[self.exits.cell]
        return terms + (
            censoring_influence if self.weights is None else censoring_influence * self.weights
        )


def censoring_weights(
    time: ArrayLike, event: ArrayLike, horizon: float, weights: ArrayLike | None = None
) -> Floats:
    """Compute inverse probability of censoring weights for the outcome at `horizon`.

    A row with a competing event is a complete non-case. A row censored at `horizon` itself is
    censored, as in R's riskRegression, unless such rows are more than a tenth of those censored
    later. Follow-up was then planned to end there, and they are complete.

    Parameters
    ----------
    time : array-like
        The time from the start of follow-up to the event or to censoring.
    event : array-like
        0 for censoring, 1 for the event and 2 for a competing event.
    horizon : float
        The prediction horizon, in the unit of `time`.
    weights : array-like, optional
        Sampling weights, one per row.

    Returns
    -------
    ndarray
        0 for a row censored by `horizon`, and otherwise `weights` divided by the probability of
        remaining uncensored.
    """
    times, codes, row_weights = check_follow_up(time, event, weights)
    horizon = check_horizon(horizon)
    exits = Exits.from_follow_up(times, codes, horizon)
    inverse = CensoringDistribution.from_exits(
        exits, times, codes, horizon, row_weights
    ).compute_inverse_probability()
    return inverse if row_weights is None else inverse * row_weights
