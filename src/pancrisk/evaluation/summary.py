"""Aggregates resamples into validated metrics."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Literal

import numpy as np
from scipy.special import expit
lazy from scipy.optimize import brentq, minimize_scalar

from pancrisk.core.formula.arithmetic import OPERATORS
from pancrisk.errors import InputError
from pancrisk.evaluation.performance import Performance, compute_performance
from pancrisk.evaluation.resample import ResampleResult
from pancrisk.fitting.outcome import Outcome
from pancrisk.stats.estimate import Estimate
from pancrisk.stats.inference import Pooled, meta_analysis
from pancrisk.stats.performance import auc_at, calibration_slope
from pancrisk.utils.typing import Floats

MIN_GROUPS_TO_POOL = 3
_MAX_OFFSET = 1.0

_UNIT_INTERVAL_METRICS = ("discrimination", "auc", "concordance", "brier", "royston_r2")
_WIDENED_METRICS = ("discrimination", "auc", "concordance", "slope", "royston_d", "royston_r2")
META_ANALYSIS_SCALES: dict[str, Literal["identity", "logit", "log"]] = {
    "discrimination": "logit",
    "auc": "logit",
    "concordance": "logit",
    "slope": "identity",
    "intercept": "identity",
    "observed_expected": "log",
    "royston_d": "identity",
    "royston_r2": "identity",
}


def collect_held_out(
    resamples: Sequence[ResampleResult], model_index: int, row_count: int
) -> tuple[Floats, Floats]:
    """Return each row's risk and band from the first of `resamples` that held it out."""
    risk, band = np.full((2, row_count), np.nan)
    for resample in reversed(resamples):
        risk[resample.rows], band[resample.rows] = (
            resample.risk[model_index],
            resample.band[model_index],
        )
    return risk, band


def compute_held_out_performance(risk: Floats, outcome: Outcome) -> Performance:
    is_held_out = ~np.isnan(risk)
    return compute_performance(risk[is_held_out], outcome.take(is_held_out).to_observed())


def average_performances(repeats: Sequence[Performance]) -> Performance:
    """Average `repeats`. They use the same people, so the interval is the mean interval, no
    narrower.
    """
    metrics_by_name = [repeat.get_estimates() for repeat in repeats]
    means = {}
    for name in metrics_by_name[0]:
        estimates = [metrics[name] for metrics in metrics_by_name if name in metrics]
        field_names = ("estimate", "low", "high", "se")
        means[name] = Estimate(
            **{k: float(np.mean([getattr(e, k) for e in estimates])) for k in field_names}
        )
    return replace(repeats[0], **means)  # type: ignore[arg-type]


def subtract_optimism(apparent: Performance, optimism: Sequence[dict[str, float]]) -> Performance:
    metrics_by_name: dict[str, Estimate | None] = {}
    for name, value in apparent.get_estimates().items():
        shifts = [differences[name] for differences in optimism if name in differences]
        metrics_by_name[name] = None
        if shifts:
            bounds = np.array([value.estimate, value.low, value.high]) - np.mean(shifts)
            estimate, low, high = (
                bounds.clip(0, 1) if name in _UNIT_INTERVAL_METRICS else bounds
            ).tolist()
            metrics_by_name[name] = Estimate(estimate=estimate, low=low, high=high, se=value.se)
    return replace(apparent, **metrics_by_name)  # type: ignore[arg-type]


def widen_intervals(performance: Performance, noise_fraction: float) -> Performance:
    """Allow for refitting in the measures that depend on the fitted ranking.

    Each row is both a test row and a training row for the others. For the part of the log odds
    that is estimation noise, this doubles the variance of a resampled measure.
    """
    factor, widened = (1 + noise_fraction) ** 0.5, {}
    for name, value in performance.get_estimates().items():
        if name in _WIDENED_METRICS:
            bounds = value.estimate + factor * (np.array([value.low, value.high]) - value.estimate)
            low, high = (bounds.clip(0, 1) if name in _UNIT_INTERVAL_METRICS else bounds).tolist()
            widened[name] = replace(value, low=low, high=high, se=factor * value.se)
    return replace(performance, **widened)  # type: ignore[arg-type]


def average_out_of_bag(
    resamples: Sequence[ResampleResult], model_index: int, row_count: int
) -> Floats:
    """Return each row's risk at its mean out-of-bag log odds, or NaN if it was never out of bag."""
    total, count = np.zeros((2, row_count))
    for resample in resamples:
        total[resample.rows] += OPERATORS["logit"](resample.risk[model_index])
        count[resample.rows] += 1
    return expit(total / np.where(count, count, np.nan))


def correct_risks(
    apparent: Floats, out_of_bag: Floats, outcome: Outcome, validated: Performance
) -> Floats:
    """Return risks that have the optimism-corrected performance, for plots, yield and subgroups.

    Apparent risks are optimistic and out-of-bag ones pessimistic. As in the .632 estimator, the
    result is a weighted mean of the two, here of their log odds. The weight is the one whose AUC
    and calibration slope are nearest to those of `validated`, in standard errors. A constant is
    then added, so that their observed/expected is that of `validated` too.
    """
    auc, slope = validated.discrimination, validated.slope
    if slope is None or not auc.se * slope.se > 0:
        return out_of_bag
    is_out_of_bag = ~np.isnan(out_of_bag)
    observed = outcome.take(is_out_of_bag).to_observed()
    apparent_log_odds = OPERATORS["logit"](apparent)
    shift = OPERATORS["logit"](out_of_bag) - apparent_log_odds

    def compute_distance(weight: float) -> float:
        risk = expit(apparent_log_odds + weight * shift)[is_out_of_bag]
        pairs = ((auc_at(risk, observed), auc), (calibration_slope(risk, observed), slope))
        return sum(
            ((actual.estimate - target.estimate) / target.se) ** 2 for actual, target in pairs
        )

    try:
        result = minimize_scalar(compute_distance, bounds=(0, 1), options={"xatol": 0.01})
    except InputError:  # no finite slope
        return out_of_bag
    log_odds = apparent_log_odds + result.x * shift
    if (ratio := validated.observed_expected) is not None and ratio.estimate > 0:
        expected_risk = observed.risk.estimate / ratio.estimate

        def compute_excess_risk(offset: float) -> float:
            risk = expit(log_odds[is_out_of_bag] + offset)
            return float(np.average(risk, weights=observed.weights)) - expected_risk

        if compute_excess_risk(-_MAX_OFFSET) < 0 < compute_excess_risk(_MAX_OFFSET):
            log_odds += brentq(compute_excess_risk, -_MAX_OFFSET, _MAX_OFFSET)
    return expit(log_odds)


def summarize_distribution(values: Sequence[float]) -> Estimate:
    low, high = np.quantile(values, [0.025, 0.975]).tolist()
    return Estimate(estimate=float(np.mean(values)), low=low, high=high, se=float(np.std(values)))


def compute_group_performances(
    resamples: Sequence[ResampleResult], model_index: int, outcome: Outcome
) -> dict[str, Performance]:
    performances = {}
    for resample in resamples:
        with suppress(InputError):  # a group with no events has no figures of its own
            observed = outcome.take(resample.rows).to_observed()
            performances[resample.label] = compute_performance(resample.risk[model_index], observed)
    return performances


def pool_groups(groups: Sequence[Performance]) -> dict[str, Pooled]:
    pooled = {}
    for name, scale in META_ANALYSIS_SCALES.items():
        group_estimates = [
            estimate
            for group in groups
            if (estimate := group.get_estimates().get(name)) and estimate.se > 0
        ]
        if len(group_estimates) >= MIN_GROUPS_TO_POOL:
            with suppress(InputError):
                estimates, errors = (
                    [estimate.estimate for estimate in group_estimates],
                    [estimate.se for estimate in group_estimates],
                )
                pooled[name] = meta_analysis(estimates, errors, scale=scale)
    return pooled
