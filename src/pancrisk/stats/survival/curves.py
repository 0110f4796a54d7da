"""Kaplan-Meier, Nelson-Aalen and Aalen-Johansen curves. Events precede tied censorings."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from pancrisk.errors import InputError
from pancrisk.stats import _checks
from pancrisk.stats.estimate import Z95, Estimate
from pancrisk.stats.inference.proportions import effective_proportion
from pancrisk.stats.survival.life_table import Exits, LifeTable, check_follow_up, divide_or_zero
from pancrisk.utils.display import Displayable
from pancrisk.utils.typing import Floats, Ints


@dataclass(frozen=True, slots=True, kw_only=True, repr=False)
class _StepFunction(Displayable):
    """A step function of `time`, with the weight `at_risk` and of `events` at each step."""

    time: Floats
    at_risk: Floats
    events: Floats
    se: Floats

    def _evaluate(self, values: Floats, times: ArrayLike, start: float = 0.0) -> Floats:
        requested = np.asarray(times, dtype=np.float64)
        if np.isnan(requested).any():
            raise InputError("A curve cannot be read at a missing (NaN) time.")
        return np.concatenate([[start], values])[
            np.searchsorted(self.time, requested, side="right")
        ]

    def at_risk_at(self, times: ArrayLike) -> Floats:
        """Return the number at risk at `times`."""
        return np.append(self.at_risk, 0.0)[np.searchsorted(self.time, np.asarray(times))]


@dataclass(frozen=True, slots=True, kw_only=True, repr=False)
class KaplanMeier(_StepFunction):
    """A survival curve. `at(times)` evaluates it, and carries the last value forward.

    Attributes
    ----------
    time, at_risk, events, se : ndarray
        The distinct times, with the number at risk, the events and the standard error at each.
    survival : ndarray
        The survival probability after each time.
    low : ndarray
        The lower limit of the 95% confidence interval.
    high : ndarray
        The upper limit of the 95% confidence interval.
    """

    survival: Floats
    low: Floats
    high: Floats

    def at(self, times: ArrayLike) -> Floats:
        """Return the survival probability at `times`."""
        return self._evaluate(self.survival, times, 1.0)

    def estimate(self, time: float) -> Estimate:
        """Return the survival probability at `time`, with its confidence interval."""
        return Estimate(
            estimate=float(self.at(time)),
            low=float(self._evaluate(self.low, time, 1.0)),
            high=float(self._evaluate(self.high, time, 1.0)),
            se=float(self._evaluate(self.se, time)),
        )

    @property
    def median(self) -> Estimate:
        """The median survival time and its interval; NaN where not reached. `se` is NaN."""
        estimate, low, high = map(self._find_median_time, (self.survival, self.low, self.high))
        return Estimate(estimate=estimate, low=low, high=high, se=math.nan)

    def _find_median_time(self, curve: Floats) -> float:
        reached, passed = self.time[curve <= 0.5 + 1e-9], self.time[curve < 0.5 - 1e-9]
        if not len(reached):
            return math.nan
        return float(reached[0] + (passed[0] if len(passed) else self.time[-1])) / 2


@dataclass(frozen=True, slots=True, kw_only=True, repr=False)
class NelsonAalen(_StepFunction):
    """A cumulative hazard curve. `at(times)` evaluates it.

    Attributes
    ----------
    time, at_risk, events, se : ndarray
        The distinct times, with the number at risk, the events and the standard error at each.
    hazard : ndarray
        The cumulative hazard after each time.
    """

    hazard: Floats

    def at(self, times: ArrayLike) -> Floats:
        """Return the cumulative hazard at `times`."""
        return self._evaluate(self.hazard, times)


@dataclass(frozen=True, slots=True, kw_only=True, repr=False)
class AalenJohansen(_StepFunction):
    """A cumulative incidence curve. `at(times)` evaluates it.

    Attributes
    ----------
    time, at_risk, events, se : ndarray
        The distinct times, with the number at risk, the events and the standard error at each.
    risk : ndarray
        The cumulative incidence after each time.
    """

    risk: Floats

    def at(self, times: ArrayLike) -> Floats:
        """Return the cumulative incidence at `times`."""
        return self._evaluate(self.risk, times)

    def estimate(self, time: float) -> Estimate:
        """Return the cumulative incidence at `time`, with its confidence interval."""
        risk, se = float(self.at(time)), float(self._evaluate(self.se, time))
        return effective_proportion(risk, se, float(self.at_risk_at(min(time, self.time[-1]))))


def kaplan_meier(
    time: ArrayLike,
    event: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    interval: Literal["log", "log-log", "plain"] = "log",
    cluster: ArrayLike | None = None,
) -> KaplanMeier:
    """Estimate cause-specific survival, with Greenwood's standard error (robust if weighted).

    Parameters
    ----------
    time : array-like
        The time from the start of follow-up to the event or to censoring.
    event : array-like
        0 for censoring, 1 for the event and 2 for a competing event.
    weights : array-like, optional
        Sampling weights, one per row.
    interval : {"log", "log-log", "plain"}, default "log"
        The scale on which the confidence interval is symmetric.
    cluster : array-like, optional
        The cluster label of each row, for a cluster-robust standard error.

    Returns
    -------
    KaplanMeier
    """
    times, codes, row_weights = check_follow_up(time, event, weights)
    table, _, se = _estimate_incidence(times, codes % 2, row_weights, cluster)
    survival = table.compute_survival()[1:]
    margin = Z95 * divide_or_zero(se, survival)
    with np.errstate(divide="ignore", invalid="ignore"):
        if interval == "log":
            low, high = survival * np.exp(-margin), survival * np.exp(margin)
        elif interval == "log-log":
            power = np.exp(divide_or_zero(margin, -np.log(survival)))
            low, high = survival**power, survival ** (1 / power)
        elif interval == "plain":
            low, high = survival - Z95 * se, survival + Z95 * se
        else:
            raise InputError('interval must be "log", "log-log" or "plain".')
    low, high = (np.where(survival > 0, np.clip(limit, 0, 1), np.nan) for limit in (low, high))
    return KaplanMeier(**_get_counts(table), survival=survival, se=se, low=low, high=high)


def nelson_aalen(
    time: ArrayLike, event: ArrayLike, weights: ArrayLike | None = None
) -> NelsonAalen:
    """Estimate the cause-specific cumulative hazard, with Aalen's standard error.

    Parameters
    ----------
    time : array-like
        The time from the start of follow-up to the event or to censoring.
    event : array-like
        0 for censoring, 1 for the event and 2 for a competing event.
    weights : array-like, optional
        Sampling weights, one per row.

    Returns
    -------
    NelsonAalen
    """
    times, codes, row_weights = check_follow_up(time, event, weights)
    table = Exits.from_follow_up(times, codes % 2).build_life_table(row_weights)
    return NelsonAalen(
        **_get_counts(table),
        hazard=np.cumsum(divide_or_zero(table.events, table.at_risk)),
        se=np.sqrt(np.cumsum(divide_or_zero(table.squared_weights[:-1, 1], table.at_risk**2))),
    )


def aalen_johansen(
    time: ArrayLike, event: ArrayLike, weights: ArrayLike | None = None, *, cause: int = 1
) -> AalenJohansen:
    """Estimate the cumulative incidence of one cause, with the other as a competing risk.

    Parameters
    ----------
    time : array-like
        The time from the start of follow-up to the event or to censoring.
    event : array-like
        0 for censoring, 1 for the event and 2 for a competing event.
    weights : array-like, optional
        Sampling weights, one per row.
    cause : int, default 1
        The event code, 1 or 2.

    Returns
    -------
    AalenJohansen
    """
    if cause not in (1, 2):
        raise InputError(f"cause must be 1 or 2, got {cause}.")
    times, codes, row_weights = check_follow_up(time, event, weights)
    codes = codes if cause == 1 else (3 - codes) % 3
    table, risk, se = _estimate_incidence(times, codes, row_weights, None)
    return AalenJohansen(**_get_counts(table), risk=risk, se=se)


def median_follow_up(time: ArrayLike, event: ArrayLike) -> float:
    """Estimate the median follow-up by the reverse Kaplan–Meier method.

    Parameters
    ----------
    time : array-like
        The time from the start of follow-up to the event or to censoring.
    event : array-like
        0 for censoring, 1 for the event and 2 for a competing event.

    Returns
    -------
    float
        NaN if the median is not reached.
    """
    return kaplan_meier(time, _checks.check_event_codes(event) == 0).median.estimate


def _estimate_incidence(
    times: Floats, codes: Ints, weights: Floats | None, cluster: ArrayLike | None
) -> tuple[LifeTable, Floats, Floats]:
    """Return the life table, the cumulative incidence of code 1 and its standard error."""
    exits = Exits.from_follow_up(times, codes)
    table = exits.build_life_table(weights)
    risk, se = table.compute_incidence()
    if cluster is not None:
        clusters = _checks.encode_labels(cluster, "cluster")
        _checks.check_same_length(time=times, cluster=clusters)
        row_weights = np.ones(len(times)) if weights is None else weights
        se = table.compute_clustered_error(exits, row_weights, clusters)
    return table, risk, se


def _get_counts(table: LifeTable) -> dict[str, Floats]:
    return {"time": table.time, "at_risk": table.at_risk, "events": table.events}
