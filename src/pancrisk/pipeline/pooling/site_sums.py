"""Computes the sums that one site contributes to a joint fit."""

from collections.abc import Sequence

import numpy as np

from pancrisk.document.cells import SUPPRESSION_THRESHOLD
from pancrisk.errors import InputError
from pancrisk.fitting.horizon_outcomes import build_training_outcome
from pancrisk.fitting.outcome import Outcome
from pancrisk.model import Model
from pancrisk.model.io import WITHHELD_KEY
from pancrisk.model.prediction import read_inputs
from pancrisk.model.schema import LinearStep
from pancrisk.pipeline.external_validation import ExternalValidation
from pancrisk.pipeline.pooling.identity import SiteIdentity
from pancrisk.pipeline.pooling.regression import (
    DEATH_STEP,
    evaluate_terms,
    find_flag_terms,
    find_regression,
    get_slopes,
    get_term_labels,
)
from pancrisk.pipeline.pooling.sums_file import (
    FORMAT_VERSION,
    HazardSums,
    LogisticSums,
    SiteSums,
    StoredDerivatives,
)
from pancrisk.pipeline.site_imputation import impute_required_inputs
from pancrisk.stats.regression import BinaryOutcome, SurvivalOutcome
from pancrisk.stats.regression.joint import evaluate_baseline, evaluate_derivatives
from pancrisk.utils.typing import Bools, Floats

ROUND_KEY = "joint fit round"
_MAX_DESIGN_CELLS = 250_000_000


def compute_site_sums(validation: ExternalValidation, identity: SiteIdentity) -> SiteSums:
    """Return the site's sums, or raise `InputError` that says why it cannot join a refit."""
    model, outcome = validation.model, validation.sample.outcome
    regression = find_regression(model)
    if len(outcome.event) * len(regression.steps[0].terms) > _MAX_DESIGN_CELLS:
        raise InputError(
            f"The rows times the terms exceed {_MAX_DESIGN_CELLS:,}. Keep every case and a sample "
            "of the other rows, with [rows] weights."
        )
    if regression.family == "cox":
        _check_follow_up(outcome, has_death_step=len(regression.steps) > 1)
    logistic, hazards, terms_without_events = None, [], []
    smallest_counts = _count_levels(validation)
    for step in regression.steps:
        x, offset = _build_design(validation, step)
        is_death = step.name == DEATH_STEP
        if regression.family == "logistic":
            is_event = outcome.cases
            training_outcome = build_training_outcome(validation.dataset)
            logistic = _compute_logistic_sums(training_outcome, step, x, offset)
        else:
            is_event = outcome.event == (2 if is_death else 1)
            hazards.append(
                _compute_hazard_sums(outcome, is_event, step, x, None if is_death else offset)
            )
        terms = zip(get_term_labels(step), x.T, find_flag_terms(model, step), strict=True)
        for label, values, is_flag in terms:
            name = f"{label} (for death)" if is_death else label
            groups = [values == 1, values == 0] if is_flag else [values != 0]
            count = _compute_smallest_count(groups, is_event, outcome)
            smallest_counts[name] = min(count, smallest_counts.get(name, count))
            if is_flag and not values[is_event].any():
                terms_without_events.append(name)
    sparse_counts = {
        name: count for name, count in smallest_counts.items() if count <= SUPPRESSION_THRESHOLD
    }
    return SiteSums(
        format_version=FORMAT_VERSION,
        site=identity,
        people=validation.dataset.person_count,
        events=int(outcome.cases.sum()),
        simulated=validation.data.simulated,
        sparse_terms=tuple(sparse_counts),
        sparse_counts=sparse_counts,
        terms_without_events=tuple(terms_without_events),
        logistic=logistic,
        hazards=tuple(hazards),
        model=_remove_training_data(model),
    )


def _check_follow_up(outcome: Outcome, *, has_death_step: bool) -> None:
    if outcome.time is None or outcome.horizon is None:
        raise InputError("A Cox model needs follow-up times. Set time and horizon in [outcome].")
    if not has_death_step and ((outcome.event == 2) & (outcome.time <= outcome.horizon)).any():
        raise InputError(
            "These data have competing deaths, and the model has no hazard of death, so its risks "
            "would be too high. Start from a model that was fitted at a site that records deaths."
        )


def _build_design(validation: ExternalValidation, step: LinearStep) -> tuple[Floats, Floats]:
    """Return the terms and the offset; for a required input that is missing, their imputed mean."""
    model, table = validation.model, validation.dataset.table
    x, offset = evaluate_terms(model, step, table)
    if validation.has_imputed_inputs:
        rows = ~np.isfinite(x).all(axis=1)
        prediction = model.predict(table, interval=False)
        draws = impute_required_inputs(model, table, prediction, validation.seed)
        if rows.any():
            x[rows] = np.mean(
                [evaluate_terms(model, step, draw.take(rows))[0] for draw in draws], 0
            )
    return x, offset


def _compute_logistic_sums(
    outcome: Outcome, step: LinearStep, x: Floats, offset: Floats
) -> LogisticSums:
    sampling = outcome.weights
    if outcome.time is not None:
        inverse_censoring = outcome.compute_censoring_weights()
        sampling = inverse_censoring if sampling is None else inverse_censoring * sampling
    slopes = get_slopes(step)
    score = step.intercept + x @ slopes + offset
    intercept_only = BinaryOutcome(outcome.cases, sampling=sampling, offset=score)
    shift = float(intercept_only.fit(x[:, :0]).coef[0])
    binary = BinaryOutcome(outcome.cases, sampling=sampling, offset=offset, cluster=outcome.person)

    def evaluate_at(intercept: float) -> StoredDerivatives:
        derivatives = evaluate_derivatives(binary, x, np.append(intercept, slopes))
        return StoredDerivatives.from_arrays(derivatives)

    return LogisticSums(
        total_weight=float(binary.weights.sum()),
        risk=float(np.average(binary.is_event, weights=binary.weights)),
        at_model_intercept=evaluate_at(step.intercept),
        intercept_shift=shift,
        at_site_intercept=evaluate_at(step.intercept + shift),
    )


def _compute_hazard_sums(
    outcome: Outcome, is_event: Bools, step: LinearStep, x: Floats, offset: Floats | None
) -> HazardSums:
    assert outcome.time is not None and outcome.horizon is not None
    slopes, term_count = get_slopes(step), len(step.terms)
    weights = np.ones(len(x)) if outcome.weights is None else outcome.weights
    score = step.intercept + x @ slopes + (0.0 if offset is None else offset)
    events = float(weights[is_event & (outcome.time <= outcome.horizon)].sum())
    # Without an event there is no estimate of the baseline, so it is taken to be constant.
    row_exposures = weights * np.exp(score) * np.minimum(outcome.time / outcome.horizon, 1)
    exposure, means = float(row_exposures.sum()), row_exposures @ x / row_exposures.sum()
    derivatives = StoredDerivatives(
        weight=0.0, gradient=(0.0,) * term_count, information=((0.0,) * term_count,) * term_count
    )
    if is_event.any():
        survival = SurvivalOutcome(
            outcome.time, is_event, sampling=outcome.weights, offset=offset, cluster=outcome.person
        )
        if term_count:
            derivatives = StoredDerivatives.from_arrays(evaluate_derivatives(survival, x, slopes))
        if events:
            hazard, means = evaluate_baseline(survival, x, score, outcome.horizon)
            exposure = events / hazard
    return HazardSums(
        derivatives=derivatives, events=events, exposure=exposure, means=means.tolist()
    )


def _count_levels(validation: ExternalValidation) -> dict[str, int]:
    """Return `_compute_smallest_count` for each level and flag, including those with no term."""
    model, outcome, counts = validation.model, validation.sample.outcome, {}
    inputs = read_inputs(model, validation.sample.source)
    for model_input, values in zip(model.inputs, inputs, strict=True):
        groups_by_name = {
            f"{model_input.name}={level}": [values == code]
            for code, level in enumerate(model_input.levels)
        }
        if model_input.kind == "flag":
            groups_by_name = {model_input.name: [values == 1, values == 0]}
        for name, groups in groups_by_name.items():
            counts[name] = _compute_smallest_count(groups, outcome.cases, outcome)
    return counts


def _compute_smallest_count(groups: Sequence[Bools], is_event: Bools, outcome: Outcome) -> int:
    """Return the fewest people in any of `groups` who have the event, or who do not."""
    return min(
        int(rows.sum()) if outcome.person is None else len(np.unique(outcome.person[rows]))
        for group in groups
        for rows in (group & is_event, group & ~is_event)
    )


def _remove_training_data(model: Model) -> Model:
    """Return `model` without what describes the people that it was fitted to.

    A covariance becomes zeros, since other steps can refer to it.
    """
    steps = [
        step.model_copy(
            update={"covariance": ((0.0,) * (len(step.terms) + 1),) * (len(step.terms) + 1)}
        )
        if isinstance(step, LinearStep) and step.covariance is not None
        else step
        for step in model.steps
    ]
    return model.replace_fields(
        inputs=[model_input.model_copy(update={"summary": {}}) for model_input in model.inputs],
        fills=[imputer.update_indicator(unavailable=False) for imputer in model.fills],
        steps=steps,
        performance={},
        provenance={
            key: text for key, text in model.provenance.items() if key in (ROUND_KEY, WITHHELD_KEY)
        },
    )
