"""Shared by boosting and the network: pseudo-values, nested tuning and calibration."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import compress
from typing import Protocol

import numpy as np
import optuna
from optuna.distributions import BaseDistribution

from pancrisk.errors import InputError
from pancrisk.fitting.indicators import build_indicator_terms
from pancrisk.fitting.input_imputers import apply_input_imputers, fit_input_imputers
from pancrisk.fitting.learner_result import (
    Detail,
    ImportanceMeasure,
    LearnerResult,
    Procedure,
)
from pancrisk.fitting.terms import (
    Term,
    build_one_hot_terms,
    count_parameters,
    get_formulas,
    parse_cached_formula,
)
from pancrisk.fitting.training import TrainingData
from pancrisk.model import schema
from pancrisk.model.schema import FormulaStep, Step
from pancrisk.spec.learners import Tuned
from pancrisk.stats.performance import Observed, auc_at
from pancrisk.stats.regression import fit_penalized_path, logistic
from pancrisk.stats.survival import pseudo_values
from pancrisk.utils.typing import Floats

Hyperparameters = Mapping[str, float]

_RANDOM_TRIALS = 5
_OFFSET_PRECISION = 4.0  # a prior standard deviation of about 0.5 on the log odds
_MAX_FINAL_ATTEMPTS = 5
_RETRY_AUC_SHORTFALL, _MAX_AUC_SHORTFALL = 0.005, 0.03
_MAX_IMPORTANCE_ROWS = 5_000

optuna.logging.set_verbosity(optuna.logging.WARNING)


class TrainedRegressor(Protocol):
    def predict(self, x: Floats) -> Floats: ...

    def build_step(
        self, name: str, terms: Sequence[Term], training: TrainingData
    ) -> tuple[Step, list[str]]:
        """Return the equivalent model step, and the predictors that it uses."""


@dataclass(frozen=True, slots=True)
class TunableLearner:
    defaults: Hyperparameters
    search_space: Mapping[str, BaseDistribution]
    create_trainer: Callable[
        [Sequence[Floats], Floats, Floats, int], Callable[[Hyperparameters], TrainedRegressor]
    ]
    """Takes each imputation's matrix, the target, the weights and a seed; returns a training
    function.
    """


def fit_tuned(
    training: TrainingData, candidates: Sequence[str], options: Tuned, method: TunableLearner
) -> LearnerResult:
    data, variables = (
        training.impute_search_rows(),
        [training.variables[name] for name in candidates],
    )
    terms = [*build_one_hot_terms(variables), *build_indicator_terms(training, candidates)]
    target = _compute_target(training)[data.row_indices]
    observed = data.outcome.to_observed(data.total_weights)
    weights, folds = observed.row_weights, training.assign_inner_folds(data, options.inner_folds)

    # Held-out rows are imputed as in deployment, or the curve would suit only imputed rows.
    deployed = apply_input_imputers(
        data, variables, fit_input_imputers(data, variables)
    ).build_matrix(0, get_formulas(terms))
    # Only random imputations reach the tails, so a fit to them underestimates risk in deployment.
    matrices = [deployed]
    if not training.study.imputation.indicators:
        matrices = [
            data.build_matrix(k, get_formulas(terms))
            for k in range(data.count_imputations(candidates))
        ]

    @cache
    def create_fold_trainer(fold: int) -> Callable[[Hyperparameters], TrainedRegressor]:
        is_training = folds != fold
        return method.create_trainer(
            [matrices[0][is_training]], target[is_training], weights[is_training], training.seed
        )

    def predict_fold(hyperparameters: Hyperparameters, fold: int) -> Floats:
        return create_fold_trainer(fold)(hyperparameters).predict(deployed[folds == fold])

    hyperparameters, out_of_fold = _tune_hyperparameters(
        predict_fold, folds, observed, method, options.trials, training.seed
    )
    trained, refit_count = _fit_final(
        lambda attempt: method.create_trainer(matrices, target, weights, training.seed + attempt)(
            hyperparameters
        ),
        deployed,
        out_of_fold,
        observed,
    )
    step, predictors = trained.build_step("_raw", terms, training)
    is_adjusted = [term.is_indicator and term.variables[0] in predictors for term in terms]
    curve = _fit_calibration_curve(
        out_of_fold, observed, list(compress(terms, is_adjusted)), deployed[:, is_adjusted]
    )
    return LearnerResult(
        predictors=predictors,
        steps=[step, *curve],
        procedure=Procedure(options=options, imputation_count=len(matrices)),
        parameter_count=count_parameters(variables),
        refit_count=refit_count,
        importance=_compute_permutation_importance(trained, matrices[0], terms, training.seed),
        importance_measure=ImportanceMeasure.PERMUTED_OUTPUT,
        details={
            name.replace("_", " ").capitalize(): Detail(value)
            for name, value in hyperparameters.items()
        },
    )


def _fit_final(
    train: Callable[[int], TrainedRegressor], x: Floats, out_of_fold: Floats, observed: Observed
) -> tuple[TrainedRegressor, int]:
    """Return a fit to all rows that is not far worse than its tuning score, and the refit count.

    A valid fit ranks its own training rows `x` better than the inner folds ranked held-out rows,
    so one that does not is repeated with another seed. `train` takes the attempt's index.
    """
    tuning_auc = auc_at(out_of_fold, observed)
    attempts: list[tuple[float, TrainedRegressor]] = []
    for attempt in range(_MAX_FINAL_ATTEMPTS):
        trained = train(attempt)
        attempts.append((auc_at(trained.predict(x), observed).estimate, trained))
        if attempts[-1][0] >= tuning_auc.estimate - _RETRY_AUC_SHORTFALL:
            break
    best_auc, best_regressor = max(attempts, key=lambda pair: pair[0])
    if best_auc < tuning_auc.estimate - max(_MAX_AUC_SHORTFALL, 2 * tuning_auc.se):
        raise InputError(
            f"The final fit reached an AUC of {best_auc:.2f} on its training rows in "
            f"{len(attempts)} attempts, against {tuning_auc.estimate:.2f} in tuning, so it was not "
            "saved. Use more trials, or another kind of model."
        )
    return best_regressor, len(attempts) - 1


def _compute_target(training: TrainingData) -> Floats:
    """Return the regression target, computed on all training rows before any subsampling."""
    outcome = training.outcome
    if outcome.time is None or outcome.horizon is None:
        return outcome.event.astype(np.float64)
    if outcome.weights is not None or outcome.censoring_ratio is not None:
        # The jack-knife assumes a simple random sample with independent censoring.
        return outcome.cases * outcome.compute_censoring_weights(training.weights)
    return pseudo_values(outcome.time, outcome.event, outcome.horizon)


def _tune_hyperparameters(
    predict_fold: Callable[[Hyperparameters, int], Floats],
    folds: Floats,
    observed: Observed,
    method: TunableLearner,
    trial_count: int,
    seed: int,
) -> tuple[Hyperparameters, Floats]:
    """Return the best hyperparameters and their out-of-fold predictions."""
    search = optuna.create_study(
        direction="maximize",
        sampler=optuna.samplers.TPESampler(seed=seed % 2**32, n_startup_trials=_RANDOM_TRIALS),
        pruner=optuna.pruners.MedianPruner(n_startup_trials=2),
    )
    search.enqueue_trial(dict(method.defaults))
    fold_count = int(folds.max()) + 1
    fold_outcomes = [observed.take(folds == fold) for fold in range(fold_count)]
    predictions = {}
    for _ in range(trial_count):
        trial, predicted, scores = search.ask(dict(method.search_space)), np.empty(len(folds)), []
        for fold in range(fold_count):
            predicted[folds == fold] = predict_fold(trial.params, fold)
            scores.append(auc_at(predicted[folds == fold], fold_outcomes[fold]).estimate)
            trial.report(float(np.mean(scores)), fold)
            if fold < fold_count - 1 and trial.should_prune():
                search.tell(trial, state=optuna.trial.TrialState.PRUNED)
                break
        else:
            search.tell(trial, float(np.mean(scores)))
            predictions[trial.number] = predicted
    return search.best_params, predictions[search.best_trial.number]


def _fit_calibration_curve(
    raw: Floats, observed: Observed, indicators: Sequence[Term], indicator_values: Floats
) -> list[Step]:
    """Return steps for log odds that increase with the output `raw` and its inverse hyperbolic
    sine.

    For a rare outcome the sine acts as the logarithm would, yet has a value below zero. Each of
    `indicators` adds a shrunk offset, since one curve cannot suit both the tested and the untested.
    """
    asinh_scale = float(f"{observed.risk.estimate / 2:.3g}")
    names, x = ("_bent", "_raw"), np.column_stack([np.arcsinh(raw / asinh_scale), raw])
    fits = []
    for columns in ([0, 1], [0], [1], []):
        with suppress(InputError):  # collinear or separated: a simpler curve will do
            fit = logistic(x[:, columns], observed.case, weights=observed.complete, firth=True)
            if (fit.coef[1:] > 0).all():
                fits.append((fit, columns))
    best_fit, columns = max(fits, key=lambda pair: len(pair[1]))
    intercept, *slopes = best_fit.coef.tolist()
    slope_terms = "".join(
        f" + {slope!r} * {names[index]}" for slope, index in zip(slopes, columns, strict=True)
    )
    formula_texts = {
        "_size": f"abs(_raw) / {asinh_scale!r}",
        "_bent": "(1 if _raw > 0 else -1) * log(_size + sqrt(_size * _size + 1))",
    }
    steps: list[Step] = [
        FormulaStep(name=name, formula=parse_cached_formula(text))
        for name, text in formula_texts.items()
    ]
    if not indicators:
        return [
            *steps,
            FormulaStep(
                name="_risk", formula=parse_cached_formula(f"logistic({intercept!r}{slope_terms})")
            ),
        ]
    weights = observed.complete
    path = fit_penalized_path(
        np.column_stack([x[:, columns] @ slopes, indicator_values]),
        observed.case,
        l1_ratio=0,
        penalties=[_OFFSET_PRECISION * weights[observed.case].mean() / weights.sum()],
        weights=weights,
        penalty_factors=[0] + [1] * len(indicators),
        standardize=False,
    )
    expressions = [parse_cached_formula(f"0{slope_terms}"), *get_formulas(indicators)]
    summands = zip(expressions, path.coef[0].tolist(), strict=True)
    log_odds = schema.LinearStep(
        name="_log_odds",
        intercept=float(path.intercepts[0]),
        terms=tuple(schema.Term(of=expression, times=coef) for expression, coef in summands),
    )
    return [
        *steps,
        log_odds,
        FormulaStep(name="_risk", formula=parse_cached_formula("logistic(_log_odds)")),
    ]


def _compute_permutation_importance(
    trained: TrainedRegressor, x: Floats, terms: Sequence[Term], seed: int
) -> dict[str, float]:
    rng = np.random.default_rng(seed)
    x = x[rng.permutation(len(x))[:_MAX_IMPORTANCE_ROWS]]
    baseline, importance = trained.predict(x), {}
    column_predictors = np.array([term.variables[0] for term in terms])
    for name in dict.fromkeys(column_predictors.tolist()):
        shuffled = np.where(column_predictors == name, np.roll(x, 1, axis=0), x)
        importance[name] = float(np.sqrt(np.mean((trained.predict(shuffled) - baseline) ** 2)))
    return importance
