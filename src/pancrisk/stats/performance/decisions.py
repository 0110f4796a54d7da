"""Metrics of decisions made at a risk threshold. A row is flagged if risk >= threshold."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from pancrisk.errors import InputError
from pancrisk.stats import _checks
from pancrisk.stats.estimate import Z95, Estimate
from pancrisk.stats.inference.proportions import effective_proportion
from pancrisk.stats.performance.observed import Observed
from pancrisk.utils.display import Displayable
from pancrisk.utils.typing import Bools, Floats

CutoffRule = Literal["npv-100", "g-mean", "ppv-top-quartile"]
_UNDEFINED = Estimate(estimate=math.nan, low=math.nan, high=math.nan, se=math.nan)


@dataclass(frozen=True, slots=True, kw_only=True, repr=False)
class Roc(Displayable):
    """An ROC curve, with one point per distinct risk.

    Attributes
    ----------
    threshold : ndarray
        The distinct risks, in descending order.
    sensitivity : ndarray
        The proportion of cases flagged.
    specificity : ndarray
        The proportion of non-cases not flagged.
    ppv : ndarray
        The positive predictive value.
    """

    threshold: Floats
    sensitivity: Floats
    specificity: Floats
    ppv: Floats


@dataclass(frozen=True, slots=True, kw_only=True, repr=False)
class DecisionCurve(Displayable):
    """A decision curve, with one value per threshold.

    Attributes
    ----------
    threshold : ndarray
        The risk thresholds.
    net_benefit : ndarray
        Net true positives per person.
    low : ndarray
        The lower limit of the 95% confidence interval.
    high : ndarray
        The upper limit of the 95% confidence interval.
    treat_all : ndarray
        The net benefit of flagging everyone.
    avoided : ndarray
        Net interventions avoided per person, relative to flagging everyone.
    """

    threshold: Floats
    net_benefit: Floats
    low: Floats
    high: Floats
    treat_all: Floats
    avoided: Floats


@dataclass(frozen=True, slots=True, kw_only=True, repr=False)
class Yield(Displayable):
    """Screening performance at one threshold.

    Counts are of observed rows, and proportions are adjusted for censoring. A proportion with a
    denominator of zero is NaN.

    Attributes
    ----------
    threshold : float
        The lowest risk that is flagged.
    people : int
        The number of rows.
    flagged : int
        The number of rows flagged.
    found : int
        The number of true positives.
    missed : int
        The number of false negatives.
    sensitivity : Estimate
        The proportion of cases flagged.
    specificity : Estimate
        The proportion of non-cases not flagged.
    ppv : Estimate
        The positive predictive value.
    npv : Estimate
        The negative predictive value.
    accuracy : Estimate
        The proportion classified correctly.
    g_mean : Estimate
        The geometric mean of sensitivity and specificity.
    fold : Estimate
        The fold enrichment: `ppv` divided by the overall risk.
    number_needed : Estimate
        The number flagged per true positive.
    """

    threshold: float
    people: int
    flagged: int
    found: int
    missed: int
    sensitivity: Estimate
    specificity: Estimate
    ppv: Estimate
    npv: Estimate
    accuracy: Estimate
    g_mean: Estimate
    fold: Estimate
    number_needed: Estimate


def roc_curve(risk: ArrayLike, observed: Observed) -> Roc:
    """Compute the ROC curve, weighted for censoring.

    Parameters
    ----------
    risk : array-like
        The predicted risk of each row.
    observed : Observed
        The observed outcomes of the same rows.

    Returns
    -------
    Roc
    """
    scores = observed.check_scores(risk)
    observed.require_both_classes()
    is_complete = observed.complete > 0
    negated, rank = np.unique(-scores[is_complete], return_inverse=True)
    weights, case = observed.complete[is_complete], observed.case[is_complete]
    true_positives, false_positives = (
        np.cumsum(np.bincount(rank, weights * side)) for side in (case, ~case)
    )
    return Roc(
        threshold=-negated,
        sensitivity=true_positives / true_positives[-1],
        specificity=1 - false_positives / false_positives[-1],
        ppv=true_positives / (true_positives + false_positives),
    )


def choose_cutoff(risk: ArrayLike, observed: Observed, rule: CutoffRule) -> float:
    """Select a risk threshold.

    Parameters
    ----------
    risk : array-like
        The predicted risk of each row.
    observed : Observed
        The observed outcomes of the same rows.
    rule : {"npv-100", "g-mean", "ppv-top-quartile"}
        "npv-100" selects the highest threshold with no false negative. "g-mean" maximizes the
        geometric mean of sensitivity and specificity. "ppv-top-quartile" selects the lowest
        threshold whose PPV is in the top quartile of all thresholds' PPVs.

    Returns
    -------
    float
    """
    roc = roc_curve(risk, observed)
    if rule == "npv-100":
        return float(roc.threshold[np.argmax(roc.sensitivity)])
    if rule == "g-mean":
        return float(roc.threshold[np.argmax(roc.sensitivity * roc.specificity)])
    if rule == "ppv-top-quartile":
        return float(roc.threshold[roc.ppv >= np.quantile(roc.ppv, 0.75)][-1])
    raise InputError('The rule must be "npv-100", "g-mean" or "ppv-top-quartile".')


def net_benefit(risk: ArrayLike, observed: Observed, thresholds: ArrayLike) -> DecisionCurve:
    """Compute Vickers's decision curve.

    Parameters
    ----------
    risk : array-like
        The predicted risk of each row; 0 or 1 for a binary rule.
    observed : Observed
        The observed outcomes of the same rows.
    thresholds : array-like
        Risk thresholds, strictly between 0 and 1.

    Returns
    -------
    DecisionCurve
    """
    risks, cuts = (
        observed.check_risks(risk),
        _checks.check_vector(thresholds, "thresholds", min_rows=1),
    )
    if not ((cuts > 0) & (cuts < 1)).all():
        raise InputError("Thresholds are risks above 0 and below 1.")
    benefit, se = np.zeros(len(cuts)), np.zeros(len(cuts))
    for index, cut in enumerate(cuts):
        flagged = risks >= cut
        flagged_risk = observed.estimate_risk(flagged)
        flag_rate, (flag_error, risk_error) = _decompose_errors(
            flagged, observed, [(flagged, flagged_risk)]
        )
        gain = (flagged_risk.estimate - cut) / (1 - cut)
        benefit[index] = flag_rate * gain if flag_rate else 0.0
        se[index] = np.linalg.norm(gain * flag_error + flag_rate * risk_error / (1 - cut))
    treat_all = (observed.risk.estimate - cuts) / (1 - cuts)
    return DecisionCurve(
        threshold=cuts,
        net_benefit=benefit,
        low=benefit - Z95 * se,
        high=benefit + Z95 * se,
        treat_all=treat_all,
        avoided=(benefit - treat_all) * (1 - cuts) / cuts,
    )


def screening_yield(
    risk: ArrayLike, observed: Observed, *, threshold: float | None = None, top: float | None = None
) -> Yield:
    """Compute sensitivity, specificity and predictive values at one threshold.

    Proportions follow by Bayes' rule from the Aalen–Johansen risks of the flagged and unflagged
    rows. Without censoring or weights, they are binomial proportions with exact intervals.

    Parameters
    ----------
    risk : array-like
        The predicted risk of each row.
    observed : Observed
        The observed outcomes of the same rows.
    threshold : float, optional
        The lowest risk that is flagged. Specify this or `top`.
    top : float, optional
        The fraction of rows to flag, from the highest risk down, including ties at the boundary.

    Returns
    -------
    Yield
    """
    scores = observed.check_scores(risk)
    observed.require_both_classes()
    if top is not None and threshold is None and 0 < top <= 1:
        boundary = np.quantile(
            -scores, top - 1e-12, weights=observed.weights, method="inverted_cdf"
        )
        threshold = -float(boundary)
    elif top is not None or threshold is None or math.isnan(threshold):
        raise InputError("Specify either threshold, or top as a fraction above 0 and up to 1.")
    flagged = scores >= threshold
    flagged_risk, unflagged_risk = observed.estimate_risk(flagged), observed.estimate_risk(~flagged)
    groups = [(flagged, flagged_risk), (~flagged, unflagged_risk)]
    flag_rate, (flag_error, high_error, low_error) = _decompose_errors(flagged, observed, groups)

    # Each array is a cell of the 2 × 2 table: its proportion of all rows, then the independent
    # components of its error.
    high, low, rest = flagged_risk.estimate, unflagged_risk.estimate, 1 - flag_rate
    true_positive = np.append(flag_rate * high, high * flag_error + flag_rate * high_error)
    false_positive = np.append(flag_rate, flag_error) - true_positive
    false_negative = np.append(rest * low, rest * low_error - low * flag_error)
    true_negative = np.append(rest, -flag_error) - false_negative
    cases = true_positive + false_negative

    def estimate_proportion(numerator: Floats, complement: Floats, rows: Bools) -> Estimate:
        total = float(numerator[0] + complement[0])
        if total <= 0:
            return _UNDEFINED
        se = (
            np.linalg.norm(numerator[1:] * complement[0] - complement[1:] * numerator[0]) / total**2
        )
        person_count = int(np.count_nonzero(observed.sum_by_person(rows.astype(np.float64))))
        return effective_proportion(numerator[0] / total, float(se), person_count)

    true_positive_count, count = int(observed.case[flagged].sum()), int(flagged.sum())
    sensitivity = estimate_proportion(true_positive, false_negative, observed.case)
    specificity = estimate_proportion(true_negative, false_positive, ~observed.case)
    ppv = estimate_proportion(true_positive, false_positive, flagged)
    return Yield(
        threshold=float(threshold),
        people=observed.people,
        flagged=count,
        found=true_positive_count,
        missed=observed.events - true_positive_count,
        sensitivity=sensitivity,
        specificity=specificity,
        ppv=ppv,
        npv=estimate_proportion(true_negative, false_negative, ~flagged),
        accuracy=estimate_proportion(
            true_positive + true_negative, false_positive + false_negative, np.ones_like(flagged)
        ),
        g_mean=_compute_g_mean(sensitivity, specificity),
        fold=_compute_enrichment(true_positive, cases, true_positive + false_positive),
        number_needed=_invert_estimate(ppv),
    )


def _decompose_errors(
    flagged: Bools, observed: Observed, groups: Sequence[tuple[Bools, Estimate]]
) -> tuple[float, Floats]:
    """Return the proportion flagged, and an error matrix: a row for it, and one per group's risk.

    The columns are independent error components, so the norm of a linear combination of the rows
    is its standard error. Weights and repeated rows correlate the estimates; each person is then
    a component.
    """
    if observed.weights is None and observed.person is None:
        flag_rate = float(np.count_nonzero(flagged) / observed.people)
        flag_se = math.sqrt(flag_rate * (1 - flag_rate) / observed.people)
        return flag_rate, np.diag([flag_se, *(risk.se for _, risk in groups)])
    flag_rate, influence = observed.estimate_proportion(flagged, observed.row_weights)
    errors = [observed.sum_by_person(influence)]
    for rows, risk in groups:
        _, influence = observed.estimate_proportion(observed.case, observed.complete, rows)
        error = observed.sum_by_person(influence)
        errors.append(error * risk.se / (np.linalg.norm(error) or 1.0))
    return flag_rate, np.array(errors)


def _compute_g_mean(sensitivity: Estimate, specificity: Estimate) -> Estimate:
    mean = math.sqrt(sensitivity.estimate * specificity.estimate)
    if mean == 0:
        return Estimate(
            estimate=0.0, low=0.0, high=math.sqrt(sensitivity.high * specificity.high), se=0.0
        )
    product_se = math.hypot(
        sensitivity.se * specificity.estimate, specificity.se * sensitivity.estimate
    )
    return Estimate.normal(mean, product_se / (2 * mean), within=(0.0, 1.0))


def _compute_enrichment(true_positive: Floats, cases: Floats, flagged: Floats) -> Estimate:
    if true_positive[0] == 0:
        return _UNDEFINED
    errors = true_positive / true_positive[0] - cases / cases[0] - flagged / flagged[0]
    log_se = float(np.linalg.norm(errors[1:]))
    return Estimate.from_log(math.log(true_positive[0] / cases[0] / flagged[0]), log_se)


def _invert_estimate(proportion: Estimate) -> Estimate:
    with np.errstate(divide="ignore", invalid="ignore"):
        estimate, low, high = 1 / np.array([proportion.estimate, proportion.high, proportion.low])
        se = proportion.se * estimate**2
    return Estimate(estimate=float(estimate), low=float(low), high=float(high), se=float(se))
