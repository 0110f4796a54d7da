"""Logistic regression; with follow-up times, weighted for censoring."""

from collections.abc import Sequence
from dataclasses import replace

from pancrisk.fitting.imputation import ImputedDataset
from pancrisk.fitting.learner_result import LearnerResult
from pancrisk.fitting.regression.model import RegressionResult, run_regression
from pancrisk.fitting.terms import parse_cached_formula
from pancrisk.fitting.training import TrainingData
from pancrisk.model.schema import FormulaStep, Step
from pancrisk.spec.learners import LogisticOptions
from pancrisk.stats.estimate import Z95
from pancrisk.stats.regression import BinaryOutcome
from pancrisk.utils.typing import Floats


def fit(
    training: TrainingData, candidates: Sequence[str], options: LogisticOptions
) -> LearnerResult:
    return fit_regression(training, candidates, options).learner_result


def fit_regression(
    training: TrainingData,
    candidates: Sequence[str],
    options: LogisticOptions,
    deployed_data: ImputedDataset | None = None,
) -> RegressionResult:
    regression = run_regression(
        training, candidates, options, create_binary_outcome, deployed_data=deployed_data
    )
    outputs = build_output_steps("_score")
    steps: list[Step] = [regression.fitted.build_step("_score", with_intercept=True), *outputs]
    return replace(
        regression,
        learner_result=replace(regression.learner_result, steps=steps, ratio="odds ratio"),
    )


def build_output_steps(score_name: str) -> list[FormulaStep]:
    """Return the steps for the risk and its interval, given the name of the log odds."""
    margin = f"{Z95} * sqrt({score_name}_variance)"
    log_odds = {
        "_risk": score_name,
        "_low": f"{score_name} - {margin}",
        "_high": f"{score_name} + {margin}",
    }
    return [
        FormulaStep(name=name, formula=parse_cached_formula(f"logistic({text})"))
        for name, text in log_odds.items()
    ]


def create_binary_outcome(data: ImputedDataset, cluster: Floats | None) -> BinaryOutcome:
    outcome, sampling = data.outcome, data.sampling_weights
    if outcome.time is not None:
        inverse_censoring = outcome.compute_censoring_weights(data.total_weights)
        sampling = inverse_censoring if sampling is None else inverse_censoring * sampling
    return BinaryOutcome(outcome.cases, weights=data.weights, sampling=sampling, cluster=cluster)
