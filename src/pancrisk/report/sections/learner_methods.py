"""The methods sentences for each kind of learner, from the `Procedure` that it returned."""

from collections.abc import Iterator

from pancrisk.fitting.learner_result import Procedure
from pancrisk.spec.learners import (
    CoxOptions,
    ForestOptions,
    Regression,
    RoystonParmarOptions,
    SparseBoostingOptions,
    SparseLearner,
    TreeOptions,
    Tuned,
)

_TUNED_DESCRIPTIONS = {
    "xgboost": "a set of gradient-boosted trees (XGBoost)",
    "neural-net": (
        "a dense network with rectified linear units and a linear skip connection, trained by Adam"
    ),
}
_PRUNING_DESCRIPTIONS = {
    "min": "pruned to the fewest misclassified in {}-fold cross-validation",
    "1se": "pruned to within one standard error of the fewest misclassified in {}-fold cross-validation",
    "none": "not pruned",
}
_COMPETING_DESCRIPTIONS = {
    "cox": "a Cox model with the same terms",
    "constant": "one hazard for all, as deaths were few",
}


def describe_procedure(procedure: Procedure, *, has_times: bool) -> Iterator[str]:
    """Yield the sentences for `procedure`. `has_times` says that the outcome has follow-up times."""
    match options := procedure.options:
        case Regression():
            yield from _describe_term_selection(options, procedure)
            yield from _describe_regression(options, procedure, has_times)
        case ForestOptions():
            yield from _describe_forest(options, procedure)
        case TreeOptions():
            yield from _describe_tree(options, procedure, has_times)
        case Tuned():
            yield from _describe_tuned(options, procedure, has_times)
        case SparseLearner():
            yield from _describe_sparse(options, procedure, has_times)
        case None:
            yield "No predictor was left for this model, so it gives everyone the average risk."


def _describe_sparse(
    options: SparseLearner, procedure: Procedure, has_times: bool
) -> Iterator[str]:
    if isinstance(options, SparseBoostingOptions):
        yield (
            "The model is a set of gradient-boosted trees (XGBoost) for the log odds. Their number "
            f"had the least deviance in {procedure.fold_count}-fold cross-validation of the "
            "training rows."
        )
    else:
        yield (
            "The model is a penalised logistic regression, in which a number has a linear term "
            "and a hinge in each tail."
        )
    if has_times:
        yield (
            "It was fitted to the outcome by the horizon, with rows weighted by the inverse "
            "probability of remaining uncensored and any competing deaths as non-cases."
        )
    yield "A missing value was replaced by a constant, such as the median."
    if procedure.code_feature_count:
        yield (
            f"Its further candidates were {procedure.code_feature_count:,} features: "
            "the counts and recency of the commonest codes and groups of codes, and the level and "
            "change of tests. All selection among them used the training rows alone."
        )
    if procedure.code_feature_count and isinstance(options, SparseBoostingOptions):
        yield f"In each fold, the {options.code_terms} with the largest score statistics were kept."
    elif procedure.code_feature_count:
        yield (
            "Any named candidates were fitted first, with a penalty close to ridge regression. "
            "Their cross-validated log odds were the offset of a second fit, to all the terms "
            "(a priority lasso)."
        )


def _describe_term_selection(options: Regression, procedure: Procedure) -> Iterator[str]:
    if screen := options.screen:
        adjusted = f", adjusted for {', '.join(screen.adjust)}," if screen.adjust else ""
        yield (
            f"Each candidate was tested alone{adjusted} and kept at p < {screen.p:g} (the median p "
            "over any imputations)."
        )
    if (forms := options.forms) and procedure.has_form_search:
        yield (
            f"Continuous predictors were given fractional polynomials of up to degree {forms.degree}, "
            f"by the closed test at p < {forms.p:g}, on the first imputation where there were any."
        )
    if (rules := options.selection) and procedure.selection_count:
        text = f"Backward stepwise selection removed predictors with p above {rules.p_remove:g}"
        if rules.ratio_outside:
            low, high = rules.ratio_outside
            text += f", and yes/no or categorical ones with every ratio from {low:g} to {high:g}"
        if rules.p_enter:
            text += f", and re-entered them at p < {rules.p_enter:g}"
        yield f"{text}."
        if procedure.selection_count > 1:
            yield (
                f"This ran in each imputation, and what at least {rules.votes:.0%} of them kept stayed."
            )
    if interactions := options.interactions:
        pairs = "; ".join(" with ".join(pair) for pair in interactions.pairs)
        yield (
            f"Interactions ({pairs}) were each tested beside both of their predictors, selected or "
            f"not, and kept with them at p < {interactions.p:g}."
        )
    if untested := "; ".join(" with ".join(pair) for pair in procedure.untested_pairs):
        yield f"Not tested, as a predictor was not available: {untested}."


def _describe_regression(
    options: Regression, procedure: Procedure, has_times: bool
) -> Iterator[str]:
    if isinstance(options, CoxOptions):
        yield f"The model is a Cox regression, with {options.ties.title()}'s method for ties."
    elif isinstance(options, RoystonParmarOptions):
        yield (
            "The model is a Royston–Parmar regression: the log cumulative hazard is a restricted cubic "
            f"spline in log time with {options.df} degrees of freedom, and day 0 counts as half a day."
        )
    elif has_times:
        yield (
            "The model is a logistic regression for the outcome by the horizon, with rows weighted by "
            "the inverse probability of remaining uncensored and any competing deaths as non-cases."
        )
    else:
        yield "The model is a logistic regression."
    if procedure.has_firth_penalty:
        yield "The likelihood had Firth's penalty."
    if procedure.is_clustered:
        yield f"Standard errors are robust to clustering by {options.cluster or 'person'}."
    if procedure.imputation_count > 1:
        yield "Coefficients were pooled over the imputations by Rubin's rules."
    if procedure.competing_model is not None:
        description = _COMPETING_DESCRIPTIONS[procedure.competing_model]
        yield (
            f"Risk is cumulative incidence, with death from other causes competing by {description}. "
            "The hazard ratios are cause-specific."
        )


def _describe_forest(options: ForestOptions, procedure: Procedure) -> Iterator[str]:
    if options.preselect:
        yield f"Candidates were halved repeatedly by mean minimal depth, down to {options.preselect}."
    if options.forward_gain:
        yield (
            "Predictors were added one by one while the best raised the out-of-bag C by at least "
            f"{options.forward_gain:g}."
        )
    if procedure.selection_count > 1:
        yield (
            "This ran in each imputation, made without the outcome, and the most frequent set won "
            "(in a tie, the one most like the others)."
        )
    yield (
        f"The model is a random survival forest of {procedure.tree_count} trees, with log-rank splits, "
        f"depth up to {options.depth}, leaves of at least {options.leaf} and 63.2% subsamples. Each "
        "leaf holds its cumulative incidence."
    )
    if procedure.uses_input_imputers:
        yield "It was grown on rows filled as in deployment, by the stored regressions."


def _describe_tree(options: TreeOptions, procedure: Procedure, has_times: bool) -> Iterator[str]:
    yield (
        f"The model is a classification tree with Gini splits and leaves of at least {options.leaf}, "
        f"{_PRUNING_DESCRIPTIONS[options.prune].format(options.folds)}."
    )
    if procedure.imputation_count > 1:
        yield "It was grown on the stacked imputations."
    if has_times:
        yield "Rows were weighted by the inverse probability of remaining uncensored."


def _describe_tuned(options: Tuned, procedure: Procedure, has_times: bool) -> Iterator[str]:
    target = "pseudo-values of the risk" if has_times else "the outcome"
    if procedure.imputation_count > 1:
        target += ", over the stacked imputations, equally weighted"
    yield f"The model is {_TUNED_DESCRIPTIONS[options.kind]}, fitted by least squares to {target}."
    if options.trials > 1:
        yield (
            f"Its settings were chosen by Bayesian optimisation of the AUC ({options.trials} trials "
            f"with pruning, {options.inner_folds} inner folds)."
        )
    yield "Its output was mapped to a risk by a smooth monotonic curve, fitted out of fold."
