"""One round of a joint fit: from every site's sums to the next model."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit

from pancrisk.core.formatting import format_list
from pancrisk.document.cells import SUPPRESSION_THRESHOLD
from pancrisk.errors import InputError
from pancrisk.fitting.learners.logistic import build_output_steps
from pancrisk.fitting.regression.shrinkage import build_penalty_basis
from pancrisk.fitting.terms import Term
from pancrisk.model import Model
from pancrisk.model.io import WITHHELD_KEY
from pancrisk.model.schema import LinearStep, Step
from pancrisk.pipeline.pooling.regression import (
    DEATH_STEP,
    compute_baseline_hazard,
    find_flag_terms,
    find_regression,
    get_slopes,
    get_term_labels,
)
from pancrisk.pipeline.pooling.site_sums import ROUND_KEY
from pancrisk.pipeline.pooling.sums_file import HazardSums, LogisticSums, SiteSums
from pancrisk.stats.regression.joint import Derivatives, Intercepts, JointStep, compute_joint_step
from pancrisk.utils.typing import Bools, Floats

Baseline = Literal["common", "site"]
Penalty = Literal["ridge", "none"]

TOLERANCES = {"none": 2e-4, "ridge": 0.1}
"""The largest final step. The error that remains is about its square: under 1e-6 without a
penalty, and far under a standard error with one."""
_MAX_COMMON_SHIFT = 0.25
"""If the sites' mean intercept is further than this from the model's, the sums at their own
intercepts give the better step, whatever the baseline."""
_JOINT_NOTE = "Refitted to several sites. Its terms, imputers and bands are the first site's."
_UNFINISHED_NOTE = "An unfinished joint fit, for the next round only. Do not use it for patients."


@dataclass(frozen=True, slots=True, kw_only=True)
class RefittedStep:
    """A linear predictor before and after one round."""

    before: LinearStep
    after: LinearStep
    by_site: Sequence[LinearStep]
    """`after`, with each site's own baseline."""
    newton_step: JointStep | None
    """None if it has no terms, or no site has an event."""
    size: float


@dataclass(frozen=True, slots=True, kw_only=True)
class JointFit:
    family: Literal["logistic", "cox"]
    baseline: Baseline
    penalty: Penalty
    round_number: int
    has_converged: bool
    steps: Sequence[RefittedStep]
    model: Model
    site_models: Mapping[str, Model]
    """By site, if the baseline is site-specific."""
    sparse_terms: Sequence[str]
    """The terms that may rest on under 8 cases or non-cases in all the sites together."""
    is_start_withheld: bool
    """Whether the starting model's coefficients would reveal a count under 8."""

    @property
    def is_disclosive(self) -> bool:
        """Whether the new coefficients would: unpenalised and sparse, or kept from such a start."""
        kept_names = _list_term_names(self.steps, is_estimable=False)
        if self.penalty == "none" and set(self.sparse_terms).difference(kept_names):
            return True
        return self.is_start_withheld and bool(kept_names)


def fit_jointly(sites: Mapping[str, SiteSums], *, baseline: Baseline, penalty: Penalty) -> JointFit:
    """Take one Newton step from the model at which all of `sites` took their sums."""
    sums = list(sites.values())
    start = sums[0].model
    regression = find_regression(start)
    if regression.family == "logistic":
        logistic_sums = [site.logistic for site in sums if site.logistic]
        steps = [_refit_logistic(start, regression.steps[0], logistic_sums, baseline, penalty)]
    else:
        steps = [
            _refit_hazard(start, step, [site.hazards[index] for site in sums], penalty)
            for index, step in enumerate(regression.steps)
        ]
    if penalty == "none":
        _check_finite_estimates(steps, sums)
    has_converged = max(step.size for step in steps) <= TOLERANCES[penalty]
    previous_round = start.provenance.get(ROUND_KEY, "")
    round_number = int(previous_round) + 1 if previous_round.isdecimal() else 1
    notes = [note for note in start.notes if note not in (_JOINT_NOTE, _UNFINISHED_NOTE)]
    template = start.replace_fields(
        name=start.name if round_number > 1 else f"{start.name}-joint",
        simulated=start.simulated or any(site.simulated is not None for site in sums),
        kind=regression.family if start.kind == "published" else start.kind,
        # With its covariance, an unfinished step gives back the sites' total gradient.
        needs_review=not has_converged,
        notes=(*notes, _JOINT_NOTE if has_converged else _UNFINISHED_NOTE),
        provenance={
            ROUND_KEY: str(round_number),
            "joint fit": f"{baseline} baseline, penalty {penalty}",
            "data fingerprint": " ".join(sorted(site.site.data_fingerprint for site in sums)),
        },
    )

    def build_model(linear_steps: Sequence[LinearStep]) -> Model:
        by_name: dict[str, Step] = {step.name: step for step in template.steps}
        by_name |= {step.name: step for step in linear_steps}
        if regression.family == "logistic":  # disclosure control may have removed the intervals
            for step in build_output_steps(linear_steps[0].name):
                by_name.setdefault(step.name, step)
        return template.replace_fields(steps=list(by_name.values()))

    return JointFit(
        family=regression.family,
        baseline=baseline,
        penalty=penalty,
        round_number=round_number,
        has_converged=has_converged,
        steps=steps,
        model=build_model([step.after for step in steps]),
        site_models={
            label: build_model([step.by_site[index] for step in steps])
            for index, label in enumerate(sites if baseline == "site" else ())
        },
        sparse_terms=_find_sparse_terms(sums),
        is_start_withheld=any(WITHHELD_KEY in site.model.provenance for site in sums),
    )


def _find_sparse_terms(sites: Sequence[SiteSums]) -> list[str]:
    """Name the sparse terms, by a lower bound: the sum of each site's smallest count."""
    return [
        name
        for name in sites[0].sparse_terms
        if all(name in site.sparse_terms for site in sites)
        and sum(site.sparse_counts.get(name, 0) for site in sites) <= SUPPRESSION_THRESHOLD
    ]


def _take_step(
    model: Model,
    step: LinearStep,
    sites: Sequence[Derivatives],
    intercepts: Intercepts,
    penalty: Penalty,
) -> JointStep:
    is_flag = find_flag_terms(model, step)
    terms = [
        Term(label, tuple(term.of.names), term.of)
        for label, term in zip(get_term_labels(step), step.terms, strict=True)
    ]

    def build_basis(covariance: Floats, varies: Bools) -> Floats:
        varying_terms = [terms[index] for index in np.flatnonzero(varies)]
        return build_penalty_basis(covariance, is_flag[varies], varying_terms)

    return compute_joint_step(
        sites,
        get_slopes(step),
        intercepts=intercepts,
        is_flag=is_flag,
        build_basis=build_basis if penalty == "ridge" else None,
    )


def _shift_step(
    step: LinearStep, shift: float, slope_changes: Floats, covariance: Floats | None = None
) -> LinearStep:
    """Return `step` with `shift` added to its intercept and `slope_changes` to its slopes."""
    terms = [
        term.model_copy(update={"times": term.times + change})
        for term, change in zip(step.terms, slope_changes.tolist(), strict=True)
    ]
    return LinearStep(
        name=step.name,
        intercept=step.intercept + shift,
        terms=tuple(terms),
        covariance=None if covariance is None else covariance.tolist(),
    )


def _refit_logistic(
    model: Model,
    step: LinearStep,
    sites: Sequence[LogisticSums],
    baseline: Baseline,
    penalty: Penalty,
) -> RefittedStep:
    site_shifts = np.array([site.intercept_shift for site in sites])
    mean_shift = _solve_common_shift(sites, site_shifts)
    if baseline == "common" and abs(mean_shift) <= _MAX_COMMON_SHIFT:
        derivatives = [site.at_model_intercept.to_arrays() for site in sites]
        newton_step = _take_step(model, step, derivatives, "common", penalty)
        change = newton_step.change
        after = _shift_step(step, float(change[0]), change[1:], newton_step.covariance)
        return RefittedStep(
            before=step, after=after, by_site=(), newton_step=newton_step, size=newton_step.size
        )

    derivatives = [site.at_site_intercept.to_arrays() for site in sites]
    newton_step = _take_step(model, step, derivatives, "site", penalty)
    intercept_changes, slope_changes = np.split(newton_step.change, [len(sites)])
    site_shifts += intercept_changes

    def build_step(shift: float, site_weights: Floats) -> LinearStep:
        transform = np.eye(len(newton_step.change))[len(sites) - 1 :]
        transform[0, : len(sites)] = site_weights / site_weights.sum()
        covariance = transform @ newton_step.covariance @ transform.T
        return _shift_step(step, shift, slope_changes, covariance)

    weights = np.array([site.weight for site in derivatives])
    return RefittedStep(
        before=step,
        after=build_step(_solve_common_shift(sites, site_shifts), weights),
        by_site=list(map(build_step, site_shifts.tolist(), np.eye(len(sites)), strict=True)),
        newton_step=newton_step,
        size=max(newton_step.size, abs(mean_shift) if baseline == "common" else 0),
    )


def _solve_common_shift(sites: Sequence[LogisticSums], site_shifts: Floats) -> float:
    """Return the one shift of the intercept at which all sites' expected cases equal the observed.

    A site's mean risk is taken to be logistic in the shift, with its true slope at `site_shifts`.
    """
    totals, risks, weights = np.array(
        [(site.total_weight, site.risk, site.at_site_intercept.weight) for site in sites]
    ).T
    slopes = weights / (totals * risks * (1 - risks))

    def compute_excess_cases(shift: float) -> float:
        return float(totals @ (expit(logit(risks) + slopes * (shift - site_shifts)) - risks))

    return float(brentq(compute_excess_cases, site_shifts.min() - 1, site_shifts.max() + 1))


def _refit_hazard(
    model: Model, step: LinearStep, sites: Sequence[HazardSums], penalty: Penalty
) -> RefittedStep:
    """Step the stratified partial likelihood, and rescale the baseline through the intercept."""
    derivatives = [site.derivatives.to_arrays() for site in sites]
    weight = sum(site.weight for site in derivatives)
    newton_step, change, curvature = None, np.zeros(len(step.terms)), 0.0
    if weight:
        newton_step = _take_step(model, step, derivatives, "none", penalty)
        change = newton_step.change
        curvature = sum(float(change @ site.information @ change) for site in derivatives) / weight
    events = np.array([site.events for site in sites])
    exposures = np.array(
        [site.exposure * math.exp(np.dot(site.means, change) + curvature / 2) for site in sites]
    )
    model_hazard = compute_baseline_hazard(model, step)

    def build_step(hazard: float) -> LinearStep:
        return _shift_step(step, math.log(hazard / model_hazard), change)

    common_hazard = events.sum() / exposures.sum() or model_hazard
    return RefittedStep(
        before=step,
        after=build_step(common_hazard),
        by_site=[build_step(hazard or common_hazard) for hazard in events / exposures],
        newton_step=newton_step,
        size=newton_step.size if newton_step else 0.0,
    )


def _list_term_names(steps: Sequence[RefittedStep], *, is_estimable: bool) -> list[str]:
    """Name the terms whose coefficients the sums determine, or those that they do not."""
    return [
        f"{label} (for death)" if step.before.name == DEATH_STEP else label
        for step in steps
        for index, label in enumerate(get_term_labels(step.before))
        if bool(step.newton_step and step.newton_step.is_estimable[index]) == is_estimable
    ]


def _check_finite_estimates(steps: Sequence[RefittedStep], sites: Sequence[SiteSums]) -> None:
    names = _list_term_names(steps, is_estimable=True)
    if separating := [
        name for name in names if all(name in site.terms_without_events for site in sites)
    ]:
        raise InputError(
            f"No case at any site has {format_list(separating)}, so there is no finite "
            "unpenalised estimate. Use --penalty ridge."
        )
