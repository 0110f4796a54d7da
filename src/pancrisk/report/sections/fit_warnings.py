"""The wording of a learner's warnings and of its measure of importance."""

from pancrisk.fitting.learner_result import FitWarning, ImportanceMeasure, WarningKind

_WARNING_TEMPLATES = {
    WarningKind.SEPARATION: (
        "The outcome is separated by {names}, so there is no finite maximum-likelihood estimate. "
        "Firth's penalty was used for it instead. Check that the value is known before the outcome; "
        "if it is rare, merge it with another or leave it out."
    ),
    WarningKind.RARE_TERMS: (
        "Very few people differ from the rest in {names}. Such a coefficient is unreliable and can "
        "reveal their outcomes: merge the value with another, or leave it out."
    ),
    WarningKind.COLLINEARITY: (
        "Left out as collinear with the other terms: {names}. To keep one of these, list it earlier "
        "in the candidates."
    ),
    WarningKind.VARIANCE_INFLATION: (
        "Variance inflation is above {threshold} for {names}, so their separate coefficients are "
        "unstable. The risks are not affected."
    ),
    WarningKind.NON_PROPORTIONAL_HAZARDS: (
        "Hazards are not proportional for {names} (p < {threshold}), so each hazard ratio is an "
        "average over follow-up. Check the calibration, and consider stop_at_horizon = true or a "
        "logistic model."
    ),
    WarningKind.NO_TERMS: "No predictor was kept, so the model gives everyone the same risk.",
    WarningKind.NO_CANDIDATES: (
        "No predictor was left for this model, so it gives everyone the average risk."
    ),
    WarningKind.NO_SPLITS: (
        "No split lowered misclassification, so the tree gives everyone the same risk. That is usual "
        "for a rare outcome, which a forest or a regression suits better."
    ),
    WarningKind.UNFOLLOWED_ROWS: (
        "Almost nobody is followed to the horizon at some values of {names}, so those rows (about "
        "{threshold:.0%}) were left out of this fit. A Cox model or a forest can use them."
    ),
}
_IMPORTANCE_DESCRIPTIONS = {
    ImportanceMeasure.WALD: "Wald χ², summed over the predictor's terms",
    ImportanceMeasure.PERMUTED_CONCORDANCE: "the fall in out-of-bag C when the predictor is shuffled",
    ImportanceMeasure.PERMUTED_OUTPUT: (
        "the root mean square change in the output when the predictor is shuffled"
    ),
    ImportanceMeasure.SPLIT_GAIN: "the predictor's proportion of the gain of all splits",
    ImportanceMeasure.LOG_ODDS_SD: "the standard deviation of the predictor's part of the log odds",
}


def describe_warning(warning: FitWarning) -> str:
    template = _WARNING_TEMPLATES[warning.kind]
    return template.format(names=", ".join(warning.names), threshold=warning.threshold)


def describe_importance(measure: ImportanceMeasure) -> str:
    return f"Importance is: {_IMPORTANCE_DESCRIPTIONS[measure]}."
