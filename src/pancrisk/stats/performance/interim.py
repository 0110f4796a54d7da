"""Observed against expected events before follow-up has reached a model's horizon."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from pancrisk.errors import InputError
from pancrisk.stats import _checks
from pancrisk.stats.estimate import Estimate
from pancrisk.stats.performance.observed import Observed
from pancrisk.stats.survival.curves import aalen_johansen, kaplan_meier
from pancrisk.stats.survival.life_table import CENSORED, COMPETING, EVENT
from pancrisk.utils.typing import Floats

_MAX_RISK = 1 - 1e-9
_MIN_CASES_PER_INTERVAL = 15
_MAX_INTERVAL_COUNT = 10
_QUANTILE_RESOLUTION_DAYS = 7


@dataclass(frozen=True, slots=True, kw_only=True)
class InterimCalibration:
    """Observed and expected events in the time followed so far.

    Attributes
    ----------
    observed : int
        The number of people with the event.
    expected : float
        The number that the risks predict for the same follow-up. With weights or repeated rows,
        it is the weighted sum over rows divided by the mean total weight of a person with the event.
    ratio : Estimate or None
        `observed / expected` with its 95% interval; None if `expected` is 0.
    person_count : int
        The number of people who contribute follow-up.
    followed_time : float
        The weighted total follow-up of their rows, in the unit of `time`.
    """

    observed: int
    expected: float
    ratio: Estimate | None
    person_count: int
    followed_time: float


def estimate_hazard_quantiles(observed: Observed) -> tuple[int, ...]:
    """Return the days that divide the cumulative hazard up to the horizon into equal parts.

    The hazard is that of the cumulative incidence. So that no person's date can be inferred, there
    are 15 or more cases for each part, and the days are rounded to whole weeks.
    """
    if observed.time is None or observed.horizon is None:
        return ()
    case_count = int(np.count_nonzero(observed.sum_by_person(observed.case.astype(np.float64))))
    interval_count = min(case_count // _MIN_CASES_PER_INTERVAL, _MAX_INTERVAL_COUNT)
    if interval_count < 2:
        return ()
    curve = aalen_johansen(observed.time, observed.event, observed.weights)
    hazards = -np.log1p(-np.minimum(curve.risk[curve.time <= observed.horizon], _MAX_RISK))
    targets = hazards[-1] * np.arange(1, interval_count) / interval_count
    weeks = np.round(curve.time[np.searchsorted(hazards, targets)] / _QUANTILE_RESOLUTION_DAYS)
    days = np.clip(weeks * _QUANTILE_RESOLUTION_DAYS, 1, observed.horizon)
    return tuple(map(int, days))


def compute_interim_calibration(
    risk: ArrayLike,
    event: ArrayLike,
    time: ArrayLike,
    horizon: float,
    *,
    start: float = 0.0,
    entry: ArrayLike | None = None,
    hazard_quantiles: Sequence[float] = (),
    weights: ArrayLike | None = None,
    person: ArrayLike | None = None,
) -> InterimCalibration:
    """Compare the events so far with the sum of each row's predicted cumulative hazard.

    The interval is the exact Poisson one. With `weights` or `person`, it is that of a scaled
    Poisson count whose variance allows for the sampling and for clustering by person.

    Parameters
    ----------
    risk : array-like
        The predicted probability of the event between `start` and `horizon`.
    event : array-like
        0 for censoring, 1 for the event and 2 for a competing event. As `risk` is a cumulative
        incidence, a row with a competing event stays at risk for as long as the other rows'
        censoring times suggest that it would have been followed.
    time : array-like
        The time from the prediction to the event or to censoring.
    horizon : float
        The time at which `risk` applies.
    start : float, default 0
        The landmark or gap, up to which the model counts no event.
    entry : array-like, optional
        The time at which each row came under observation, if it is after the prediction.
    hazard_quantiles : sequence of float, optional
        The times that divide the cumulative hazard into equal parts. By default the hazard is
        constant from `start` to `horizon`, so the ratio is too high if events cluster early.
    weights : array-like, optional
        Sampling weights, each at least 1.
    person : array-like, optional
        The person id of each row.

    Returns
    -------
    InterimCalibration
    """
    if not 0 <= start < horizon:
        raise InputError(f"start must be from 0 to under horizon ({horizon}), got {start}.")
    risks = _checks.check_vector(risk, "risk", min_rows=0)
    events = _checks.check_vector(event, "event", min_rows=0)
    times = _checks.check_times(time, min_rows=0)
    entries = (
        np.zeros_like(times) if entry is None else _checks.check_times(entry, "entry", min_rows=0)
    )
    people = np.arange(len(times)) if person is None else _checks.encode_labels(person, "person")
    _checks.check_same_length(risk=risks, event=events, time=times, entry=entries, person=people)
    row_weights = _checks.check_weights(weights, len(times))
    if ((risks < 0) | (risks > 1)).any():
        raise InputError("risk has values outside 0 to 1. Pass risks as fractions.")
    if (row_weights < 1).any():
        raise InputError("weights has values under 1. Pass inverse sampling probabilities.")
    knots = [start, *np.clip(sorted(hazard_quantiles), np.nextafter(start, math.inf), horizon)]

    def get_fraction(values: Floats) -> Floats:
        return np.asarray(np.interp(values, [*knots, horizon], np.linspace(0, 1, len(knots) + 1)))

    fractions = np.maximum(get_fraction(times) - get_fraction(entries), 0)
    if (is_competing := events == COMPETING).any():
        fractions += is_competing * _get_later_fractions(times, events, row_weights, get_fraction)
    durations = np.maximum(np.minimum(times, horizon) - np.maximum(entries, start), 0)
    hazards = -np.log1p(-np.minimum(risks, _MAX_RISK)) * fractions
    is_case = (events == EVENT) & (times <= horizon) & (durations > 0)

    case_weights = np.bincount(people, row_weights * is_case)
    followed_weights = np.bincount(people, row_weights * (durations > 0))
    case_count, expected = int(np.count_nonzero(case_weights)), float(row_weights @ hazards)
    ratio = None
    if expected > 0:
        sampling_errors = np.bincount(people, np.sqrt(row_weights * (row_weights - 1)) * hazards)
        # Without a case, the weight of one is estimated from the people who could have been one.
        known_weights = case_weights if case_count else followed_weights
        mean_weight = float(known_weights.sum() / max(np.count_nonzero(known_weights), 1)) or 1.0
        ratio = _estimate_ratio(case_weights, expected, sampling_errors, mean_weight)
        expected /= mean_weight
    return InterimCalibration(
        observed=case_count,
        expected=expected,
        ratio=ratio,
        person_count=int(np.count_nonzero(followed_weights)),
        followed_time=float(row_weights @ durations),
    )


def _get_later_fractions(
    times: Floats, events: Floats, weights: Floats, get_fraction: Callable[[Floats], Floats]
) -> Floats:
    """Return the expected fraction of the cumulative hazard between each time and its censoring."""
    censoring = kaplan_meier(times, events == CENSORED, weights)
    increments = censoring.survival[:-1] * np.diff(get_fraction(censoring.time))
    tail_sums = np.append(np.cumsum(increments[::-1])[::-1], 0.0)
    indices = np.searchsorted(censoring.time, times)
    return np.asarray(tail_sums[indices] / np.append(1.0, censoring.survival)[indices])


def _estimate_ratio(
    case_weights: Floats, expected: float, sampling_errors: Floats, mean_weight: float
) -> Estimate:
    """Treat the sum of `case_weights` as a multiple of a Poisson count with the same variance."""
    observed = float(case_weights.sum())
    ratio = observed / expected
    variance = float(case_weights @ case_weights + ratio**2 * sampling_errors @ sampling_errors)
    scale = variance / observed if observed else mean_weight
    count = observed / scale
    return Estimate(
        estimate=ratio,
        low=float(special.gammaincinv(count, 0.025)) * scale / expected if observed else 0.0,
        high=float(special.gammaincinv(count + 1, 0.975)) * scale / expected,
        se=math.sqrt(variance) / expected,
    )
