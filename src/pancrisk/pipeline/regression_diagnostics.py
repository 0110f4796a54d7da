"""Refits a logistic model on its development sample, to compute its diagnostics."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from pancrisk.errors import InputError
from pancrisk.evaluation.results import ModelEvaluation
from pancrisk.fitting.learners.logistic import create_binary_outcome
from pancrisk.fitting.regression.pooled import PooledFit, fit_pooled
from pancrisk.fitting.terms import Term
from pancrisk.fitting.training import TrainingData
from pancrisk.model.schema import LinearStep
from pancrisk.pipeline.sample import AnalysisSample, compute_or_none
from pancrisk.pipeline.study_run import StudyRun
from pancrisk.stats import performance, regression
from pancrisk.stats.estimate import TestResult
from pancrisk.utils.typing import Floats


@dataclass(frozen=True, slots=True)
class DiagnosticRefit:
    """The terms of a model, refitted in each imputed dataset."""

    sample: AnalysisSample
    outcome: regression.Outcome
    fitted: PooledFit
    values: dict[str, Floats]
    """Each continuous predictor, in the first imputation."""


def refit_logistic_model(run: StudyRun, evaluation: ModelEvaluation) -> DiagnosticRefit:
    development = evaluation.fitted_model
    step = next((item for item in development.model.steps if isinstance(item, LinearStep)), None)
    if step is None or not step.terms:
        raise InputError("The model has no predictor to check.")
    terms = [Term(item.label or str(item.of), tuple(item.of.names), item.of) for item in step.terms]
    names = development.learner_result.predictors
    training = TrainingData(
        run.evaluation.development_data, run.study, run.seed, drop_unfollowed=True
    )
    data = training.impute_all_rows(names)
    clusters = training.get_clusters(getattr(development.options, "cluster", None))
    outcome = create_binary_outcome(data, None if clusters is None else clusters[data.row_indices])
    firth = bool(getattr(development.options, "firth", False))
    values = {
        name: column.to_floats()
        for name, column in data.get_table(0, names).columns.items()
        if column.kind == "number"
    }
    sample = run.development_sample
    if training.dropped_proportion:
        is_kept = np.isin(np.arange(len(sample)), training.rows)
        sample = replace(sample.take(is_kept), outcome=training.outcome)
    return DiagnosticRefit(sample, outcome, fit_pooled(data, outcome, terms, firth=firth), values)


def test_goodness_of_fit(refit: DiagnosticRefit) -> list[TestResult | None]:
    observed = refit.sample.observed

    def test_imputation(imputation: int) -> TestResult:
        fit = refit.fitted.fits[imputation]
        risk = expit(fit.coef[0] + refit.fitted.design(imputation) @ fit.slopes)
        if observed.censored:
            return performance.greenwood_nam_dagostino(
                performance.calibration_groups(risk, observed)
            )
        return performance.hosmer_lemeshow(risk, observed)

    return [
        compute_or_none(test_imputation, imputation) for imputation in range(len(refit.fitted.fits))
    ]


def test_predictor(refit: DiagnosticRefit, name: str) -> tuple[TestResult, float]:
    """Return the likelihood-ratio test of the terms of `name`, and the rise in AIC without them."""
    fitted = refit.fitted
    fit, x = fitted.fits[0], fitted.design(0)
    is_predictor_term = np.array([name in term.variables for term in fitted.terms])
    order = np.argsort(is_predictor_term, kind="stable")  # the test takes the last columns
    full_fit = refit.outcome.fit(x[:, order], firth=fit.firth, start=fit.coef[[0, *(order + 1)]])
    reduced_fit = refit.outcome.fit(x[:, ~is_predictor_term], firth=fit.firth)
    test = full_fit.likelihood_ratio(reduced_fit)
    return test, reduced_fit.aic - full_fit.aic


def fit_linearity_curves(refit: DiagnosticRefit, name: str) -> tuple[regression.Linearity, Floats]:
    """Return the smoothed log odds along the predictor `name`, and a straight line's at its grid."""
    observed, values = refit.sample.observed, refit.values[name]
    weights = observed.complete if observed.censored else None
    smooth = regression.smoothed_logit(values, observed.case, weights)
    line = regression.logistic(values, observed.case, weights=weights)
    return smooth, line.coef[0] + line.coef[1] * smooth.values


def compute_influence(refit: DiagnosticRefit) -> tuple[AnalysisSample, Floats, Floats]:
    """Return the uncensored rows, their Cook's distances and standardized deviance residuals."""
    sample, observed = refit.sample, refit.sample.observed
    is_observed = observed.complete > 0
    x, case, fit = (
        refit.fitted.design(0)[is_observed],
        observed.case[is_observed],
        refit.fitted.fits[0],
    )
    weighted = regression.logistic_diagnostics(x, case, fit, observed.complete[is_observed])
    unweighted = weighted.deviance_residuals / np.sqrt(observed.complete[is_observed])
    residuals = unweighted / np.sqrt(np.maximum(1 - weighted.leverage, 1e-8))
    return sample.take(is_observed), weighted.cooks_distance, residuals
