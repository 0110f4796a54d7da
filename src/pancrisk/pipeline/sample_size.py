"""The one required sample size that a report quotes, by Riley's criteria."""

import math
from dataclasses import dataclass

import numpy as np

from pancrisk.core.dates import DAYS_PER_YEAR
from pancrisk.core.formatting import format_exact_percent, format_plural
from pancrisk.document.row_counts import get_person_count
from pancrisk.fitting.recipe import FittedModel
from pancrisk.pipeline.sample import AnalysisSample, compute_or_none
from pancrisk.pipeline.study_run import StudyRun
from pancrisk.spec.analyses import SampleSizeOptions
from pancrisk.spec.learners import AutoOptions, Regression, SparseLearner
from pancrisk.stats.inference import SampleSize, sample_size

_PLAUSIBLE_AUC = (0.6, 0.9)


@dataclass(frozen=True, slots=True)
class RequiredSample:
    parameter_count: int
    assumptions: str
    size: SampleSize
    is_lower_bound: bool = False
    """Whether `parameter_count` is the number of predictors of a tree-based model or a network."""

    def describe(self, sample: AnalysisSample) -> str:
        needs = f"needs {self.size.people:,} people"
        if not is_simple_cohort(sample):
            needs = f"needs {math.ceil(self.size.events):,} people with the outcome"
        if self.is_lower_bound:
            return (
                f"With {self.assumptions}, even a regression on the "
                f"{format_plural(self.parameter_count, 'predictor')} of this model {needs}"
            )
        return (
            f"With {format_plural(self.parameter_count, 'candidate parameter')}, {self.assumptions}, "
            f"a regression {needs}"
        )

    def is_met_by(self, sample: AnalysisSample) -> bool:
        if is_simple_cohort(sample):
            return len(sample) >= self.size.people
        return get_person_count(sample.events) >= self.size.events


def is_simple_cohort(sample: AnalysisSample) -> bool:
    """Return whether the number of rows is a number of people, none of whom was sampled."""
    return sample.unit == "people" and sample.outcome.weights is None


def is_regression(fitted: FittedModel) -> bool:
    """Return whether Riley's criteria apply to the candidate parameters of `fitted`."""
    return isinstance(fitted.options, Regression | AutoOptions)


def count_parameters(fitted: FittedModel) -> int:
    """Return the candidate parameters of a regression, or the predictors of another model."""
    if is_regression(fitted):
        return fitted.learner_result.parameter_count or len(fitted.candidates)
    return max(len(fitted.learner_result.predictors), 1)


def find_required_sample(run: StudyRun) -> RequiredSample | None:
    """Use the study's `sample-size` analysis if it has one, or else the validated AUC.

    Return None for a sparse learner: its penalty, and not its number of terms, limits overfitting.
    """
    for options in run.study.analyses:
        if isinstance(options, SampleSizeOptions):
            return compute_or_none(compute_planned_sample, run, options)
    sample, fitted = run.development_sample, run.best_model.fitted_model
    if isinstance(fitted.options, SparseLearner):
        return None
    parameter_count = count_parameters(fitted)
    prevalence = _round_to_two_digits(np.average(sample.cases, weights=sample.outcome.weights))
    auc = round(
        float(np.clip(run.best_model.validated.discrimination.estimate, *_PLAUSIBLE_AUC)), 2
    )
    size = compute_or_none(sample_size, parameter_count, prevalence=prevalence, auc=auc)
    assumptions = (
        f"{format_exact_percent(prevalence)} with the outcome and an assumed AUC of {auc:g}"
    )
    if size is None:
        return None
    return RequiredSample(parameter_count, assumptions, size, not is_regression(fitted))


def compute_planned_sample(run: StudyRun, options: SampleSizeOptions) -> RequiredSample:
    """Compute the sample size without using the model's performance, as for a protocol."""
    sample = run.development_sample
    # The code terms of a sparse learner are not parameters of the planned regression.
    parameter_counts = (
        len(fitted.candidates)
        if isinstance(fitted.options, SparseLearner)
        else fitted.learner_result.parameter_count
        for fitted in (model.fitted_model for model in run.evaluation.models)
    )
    parameter_count = options.parameters or max(1, *parameter_counts)
    time, horizon = sample.outcome.time, sample.outcome.horizon
    if time is None or horizon is None:
        prevalence = _round_to_two_digits(sample.events / len(sample))
        size = sample_size(parameter_count, prevalence=prevalence)
        return RequiredSample(
            parameter_count, f"{format_exact_percent(prevalence)} with the outcome", size
        )
    years = np.minimum(time, horizon) / DAYS_PER_YEAR
    rate, mean_follow_up = (
        _round_to_two_digits(sample.events / years.sum()),
        _round_to_two_digits(years.mean()),
    )
    size = sample_size(
        parameter_count, rate=rate, horizon=horizon / DAYS_PER_YEAR, follow_up=mean_follow_up
    )
    assumptions = (
        f"a rate of {format_exact_percent(rate)} a year and a "
        f"mean follow-up of {mean_follow_up:g} years"
    )
    return RequiredSample(parameter_count, assumptions, size)


def _round_to_two_digits(value: float) -> float:
    """Round to two digits, so that no count can be recovered from the result."""
    return float(f"{value:.2g}")
