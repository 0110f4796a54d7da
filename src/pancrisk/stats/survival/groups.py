"""The log-rank test, and incidence rates."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from pancrisk.errors import InputError
from pancrisk.stats import _checks
from pancrisk.stats.estimate import Estimate
from pancrisk.stats.inference.design_effects import compute_score_design_effect
from pancrisk.stats.survival.life_table import EVENT, Exits, check_follow_up, divide_or_zero
from pancrisk.utils.display import Displayable
from pancrisk.utils.typing import Floats, Ints


@dataclass(frozen=True, slots=True, kw_only=True, repr=False)
class LogRank(Displayable):
    """The result of a log-rank test. Groups are in the sorted order of their labels.

    Attributes
    ----------
    observed : ndarray
        The number of events in each group.
    expected : ndarray
        The number expected under equal hazards.
    statistic : float
        The test statistic.
    df : int
        The degrees of freedom.
    p : float
        The two-sided p-value.
    """

    observed: Floats
    expected: Floats
    statistic: float
    df: int
    p: float


def log_rank(
    time: ArrayLike,
    event: ArrayLike,
    group: ArrayLike,
    strata: ArrayLike | None = None,
    *,
    cluster: ArrayLike | None = None,
) -> LogRank:
    """Test whether the cause-specific hazards of groups differ.

    Parameters
    ----------
    time : array-like
        The time from the start of follow-up to the event or to censoring.
    event : array-like
        0 for censoring, 1 for the event and 2 for a competing event.
    group : array-like
        The group label of each row.
    strata : array-like, optional
        The stratum label of each row.
    cluster : array-like, optional
        The cluster label of each row. The statistic is then the Cox score statistic with Breslow's
        ties, divided by the design effect of the score residuals.

    Returns
    -------
    LogRank
    """
    times, codes, _ = check_follow_up(time, event)
    groups = _checks.encode_labels(group, "group")
    stratum_indices = (
        np.zeros(len(times), int) if strata is None else _checks.encode_labels(strata, "strata")
    )
    clusters = None if cluster is None else _checks.encode_labels(cluster, "cluster")
    _checks.check_same_length(time=times, group=groups, strata=stratum_indices, cluster=clusters)
    _checks.require_events(codes == 1)
    group_count = int(groups.max()) + 1
    observed, expected, variance = (
        np.zeros(group_count),
        np.zeros(group_count),
        np.zeros((group_count, group_count)),
    )
    scores = np.zeros((group_count, 0 if clusters is None else len(times)))
    for rows in np.split(np.argsort(stratum_indices), np.cumsum(np.bincount(stratum_indices))[:-1]):
        exits = Exits.from_follow_up(times[rows], codes[rows])
        tables = [
            exits.build_life_table(rows=groups[rows] == group_index)
            for group_index in range(group_count)
        ]
        at_risk = np.array([table.at_risk for table in tables])
        events = np.array([table.events for table in tables])
        total_at_risk, all_events = at_risk.sum(axis=0), events.sum(axis=0)
        fraction = at_risk / total_at_risk
        variance_terms = fraction * all_events
        if clusters is None:  # the hypergeometric correction for ties assumes independent rows
            variance_terms *= divide_or_zero(total_at_risk - all_events, total_at_risk - 1)
        else:
            hazard = all_events / total_at_risk
            scores[:, rows] = _compute_score_residuals(exits, groups[rows], fraction, hazard)
        observed += events.sum(axis=1)
        expected += fraction @ all_events
        variance += np.diag(variance_terms.sum(axis=1)) - variance_terms @ fraction.T
    df = int(np.linalg.matrix_rank(variance, tol=1e-9 * max(variance.max(), 1.0)))
    if df == 0:
        raise InputError("The log-rank test needs two groups that are at risk at the same time.")
    difference = observed - expected
    statistic = float(difference @ np.linalg.pinv(variance, rtol=1e-9, hermitian=True) @ difference)
    # A robust score test would reject whenever a small group has no events.
    statistic /= compute_score_design_effect(scores, clusters)
    p = float(special.chdtrc(df, statistic))
    return LogRank(observed=observed, expected=expected, statistic=statistic, df=df, p=p)


def _compute_score_residuals(
    exits: Exits, groups: Ints, fraction: Floats, hazard: Floats
) -> Floats:
    """Return the residuals by group and row. `fraction` is each group's proportion at risk."""
    index, code = np.divmod(exits.cell, 3)
    is_member = groups == np.arange(len(fraction))[:, None]
    return (
        (code == EVENT) * (is_member - fraction[:, index])
        - is_member * np.cumsum(hazard)[index]
        + np.cumsum(fraction * hazard, axis=1)[:, index]
    )


def rate(events: float, exposure: float) -> Estimate:
    """Estimate an incidence rate, with Garwood's exact interval.

    Parameters
    ----------
    events : float
        The number of events.
    exposure : float
        The person-time at risk.

    Returns
    -------
    Estimate
    """
    if not (0 <= events < math.inf and 0 < exposure < math.inf):
        raise InputError("A rate needs zero or more events and an exposure above zero.")
    return Estimate(
        estimate=events / exposure,
        low=float(special.gammaincinv(events, 0.025)) / exposure if events else 0.0,
        high=float(special.gammaincinv(events + 1, 0.975)) / exposure,
        se=math.sqrt(events) / exposure,
    )
