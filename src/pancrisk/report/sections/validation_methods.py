"""The methods sentences on the sampling design, imputation, validation and model selection."""

from collections.abc import Iterator
from datetime import date

from pancrisk.core.formatting import format_duration
from pancrisk.evaluation import summary
from pancrisk.evaluation.model_selection import NEGLIGIBLE_AUC
from pancrisk.evaluation.results import Evaluation
from pancrisk.evaluation.splits import get_fold_and_repeat_counts
from pancrisk.fitting.learner_result import WarningKind
from pancrisk.spec.modelling import Validation
from pancrisk.spec.study import Study

_SELECTION_REASONS = {
    "only_model": "It is the study's only model.",
    "specified": "The study file says to save it.",
    "highest_auc": "It has the highest validated AUC.",
    "brier_constraint": "Each model with a higher validated AUC has a clearly worse Brier score.",
}
_TIE_BREAKS = {
    "tie_regression": "a regression is easier to check and to share",
    "tie_brier": "its Brier score is lower",
}


def describe_design(prevalence: float | None, weights_column: str | None) -> str:
    """The sampling design that the analysis assumed, as sentences for the report."""
    if prevalence is None and weights_column is None:
        return (
            "The rows were assumed to be a cohort or a random sample of the population. If cases "
            "and controls were sampled separately, the risks and predictive values do not hold: "
            "state [outcome] prevalence or [rows] weights."
        )
    design = f"a weighted sample, with the sampling weights in “{weights_column}”"
    if prevalence is not None:
        design = (
            ("a case-control sample" if weights_column is None else f"{design},")
            + f" from a population in which {100 * prevalence:g}% have the outcome, a figure that "
            "was supplied and not estimated"
        )
    return (
        f"The rows were assumed to be {design}. Risks, measures of performance and yield are "
        "weighted to that population; counts and participants' characteristics are of the sample."
    )


def describe_selection(evaluation: Evaluation) -> str:
    """Return the reason that the saved model was selected."""
    reason = evaluation.selection_reason
    if reason.rule in _SELECTION_REASONS:
        return _SELECTION_REASONS[reason.rule]
    return (
        f"Its validated AUC is within {NEGLIGIBLE_AUC} of that of {reason.tied_title}, the "
        f"difference could be chance, and {_TIE_BREAKS[reason.rule]}."
    )


def describe_validation(study: Study, evaluation: Evaluation) -> Iterator[str]:
    """Yield the methods sentences on imputation and validation."""
    fitted_models = [model.fitted_model for model in evaluation.models]
    rules, imputation = study.validation, study.imputation
    if imputation.method == "complete-cases":
        yield "People with a missing predictor were left out."
    if any(fitted_model.imputation_count for fitted_model in fitted_models):
        how = (
            "from a multivariate normal model"
            if imputation.method == "normal"
            else f"by chained equations with predictive mean matching ({imputation.donors} donors, "
            f"{imputation.iterations} rounds)"
        )
        outcome = "the outcome and its Nelson–Aalen hazard" if study.outcome.time else "the outcome"
        yield (
            f"Missing predictors were imputed {imputation.count} times {how}, "
            f"{'with' if imputation.with_outcome else 'without'} {outcome}."
        )
        if any(
            warning.kind == WarningKind.UNFOLLOWED_ROWS
            for fitted_model in fitted_models
            for warning in fitted_model.learner_result.warnings
        ):
            yield (
                "For a model that was fitted to the outcome at the horizon, the imputation omitted "
                "that hazard and was weighted for censoring."
            )
        yield (
            "All rows were imputed before they were split, which lets test rows inform the model."
            if rules.impute_first
            else f"Each resample made its own imputations ({imputation.count_in_resamples}) of its "
            "training rows. Test rows were filled as in deployment, by the model's stored regressions, "
            "without their outcome."
        )
    if any(fitted_model.is_subsampled for fitted_model in fitted_models):
        yield (
            f"Any search or tuning used all cases and {study.predictors.search_controls} others for "
            "each, weighted to stand for the rest."
        )
    yield _describe_scheme(rules, evaluation)
    if rules.scheme == "by-date" and study.outcome.horizon:
        yield (
            f"The earlier rows were followed for up to {format_duration(study.outcome.horizon)}, "
            "so their outcomes reach into the test period, and the model could not have been "
            "fitted on that period's first day. No test row's outcome was used, but a change in "
            "incidence or coding within the overlap would make calibration optimistic."
        )
    if evaluation.dataset.person is not None:
        yield "All of a person's rows were kept on one side of each split."
    if rules.scheme == "by-group":
        yield (
            f"Where at least {summary.MIN_GROUPS_TO_POOL} groups gave a figure, it was pooled by "
            "random effects (REML, Hartung–Knapp)."
        )
    if len(fitted_models) > 1 and study.report.save is None:
        yield (
            "Of the models whose Brier score was not clearly worse than the best, the one with the "
            "highest AUC was saved; a near tie went to a regression, then to the lower Brier score. "
            "To validate this choice, each fold was scored by the model chosen from the other folds."
        )
    if rules.scheme in ("cross-validation", "bootstrap"):
        yield (
            "Intervals for discrimination and the calibration slope were widened for the variation "
            "of the risks between refits."
        )
    if rules.select_first:
        yield "Predictors were selected once, on all rows, which makes the validated figures optimistic."
    elif evaluation.resample_count > 1:
        yield "Every step that learns from the data was repeated in each resample."


def _describe_scheme(rules: Validation, evaluation: Evaluation) -> str:
    if rules.scheme == "cross-validation":
        folds, repeats = get_fold_and_repeat_counts(rules, len(evaluation.dataset))
        suffix = f", repeated {repeats} times with the figures averaged" if repeats > 1 else ""
        return f"Validation was by {folds}-fold cross-validation stratified by outcome{suffix}."
    if rules.scheme == "bootstrap":
        size = f" of {rules.size:,} people each" if rules.size else ""
        return (
            f"Validation was by {evaluation.resample_count} bootstrap resamples{size}: each figure and "
            "its interval is the apparent one less the mean optimism. Curves, yield and subgroups "
            "use a weighted mean of each person's apparent and out-of-bag log odds, weighted to "
            "match the corrected AUC and calibration slope."
        )
    if rules.scheme == "by-group":
        return f"Validation was internal–external: each {rules.column} was held out in turn."
    cutoff = rules.test_from if isinstance(rules.test_from, date) else f"{rules.test_from:g}"
    if evaluation.resample_count > 1:
        return (
            f"The model was fitted to the rows with {rules.column} before {cutoff}. People were "
            f"divided into {evaluation.resample_count} folds, and each fold's later rows were scored "
            "by a refit to the earlier rows of the other folds."
        )
    return f"The model was fitted to those with {rules.column} before {cutoff}, and tested on the rest."
