"""The Recipe: everything that learns from data, from a table to a Model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np
from numpy.typing import NDArray

from pancrisk.core.formula import Formula
from pancrisk.core.table import Table
from pancrisk.errors import InputError
from pancrisk.fitting import bands, inputs
from pancrisk.fitting.dataset import Dataset, prepare_dataset
from pancrisk.fitting.imputation_offsets import add_imputation_offsets
from pancrisk.fitting.indicators import attach_indicators, calibrate_unavailable_inputs
from pancrisk.fitting.input_checks import add_input_checks
from pancrisk.fitting.input_imputers import fit_input_imputers
from pancrisk.fitting.learner_result import (
    FitWarning,
    LearnerResult,
    Procedure,
    WarningKind,
)
from pancrisk.fitting.learners.registry import LEARNER_LOADERS
from pancrisk.fitting.selection_variance import add_selection_variance
from pancrisk.fitting.training import TrainingData
from pancrisk.fitting.variables import match_columns
from pancrisk.model import Model
from pancrisk.model.model import FORMAT_VERSION
from pancrisk.model.schema import FormulaStep, NetworkStep, TreeEnsembleStep
from pancrisk.spec.features import expand_features
from pancrisk.spec.learners import (
    AutoOptions,
    CoxOptions,
    ForestOptions,
    Learner,
    RoystonParmarOptions,
    SparseLearner,
)
from pancrisk.spec.study import Study
from pancrisk.stats.performance import choose_cutoff
from pancrisk.stats.performance.interim import estimate_hazard_quantiles
from pancrisk.utils.typing import Floats
lazy from pancrisk.tables import read_table

_HAZARD_LEARNERS = AutoOptions, CoxOptions, ForestOptions, RoystonParmarOptions
"""The learners that use follow-up times directly, and no censoring weights."""


@dataclass(frozen=True, slots=True, kw_only=True)
class FittedModel:
    """A fitted model with the details of its development."""

    options: Learner
    model: Model
    learner_result: LearnerResult
    candidates: Sequence[str]
    exclusion_reasons: Mapping[str, str]
    """Maps an excluded candidate to the reason."""
    imputation_count: int
    """0 if no candidate was ever missing."""
    is_subsampled: bool
    """Whether searches and tuning used all cases and a weighted sample of the non-cases."""
    cutoffs: Mapping[str, float] = field(default_factory=dict)
    """Maps a cut-off rule to the risk that it selected."""


@dataclass(frozen=True, slots=True)
class Recipe:
    """Every step that learns from data: imputation, selection, tuning and fitting.

    Parameters
    ----------
    study : Study
    seed : int, default 0
    """

    study: Study
    seed: int = 0

    def fit(self, table: object) -> Model:
        """Fit the study's models without validation.

        Parameters
        ----------
        table : Table, data frame or path

        Returns
        -------
        Model
            The model that `[report] save` names, or else the study's first.
        """
        if not isinstance(table, Table):
            table = read_table(table, self.study.table)
        fitted_models = self.develop(prepare_dataset(table, self.study))
        saved = self.study.report.save or self.study.models[0].title
        return next(
            fitted_model.model
            for fitted_model in fitted_models
            if fitted_model.options.title == saved
        )

    def develop(
        self, dataset: Dataset, rows: NDArray[np.intp] | None = None, weights: Floats | None = None
    ) -> list[FittedModel]:
        """Fit every model of the study to `dataset`; in a resample, to `rows` with bootstrap
        `weights`.
        """

        @cache
        def get_training(drop_unfollowed: bool) -> TrainingData:
            training = TrainingData(
                dataset, self.study, self.seed, rows, weights, drop_unfollowed=drop_unfollowed
            )
            if not training.usable:
                reasons = "; ".join(
                    f"{name}: {reason}" for name, reason in training.exclusion_reasons.items()
                )
                raise InputError(f"No candidate can be used ({reasons:.600}). Name other columns.")
            return training

        fitted_by_title: dict[str, FittedModel] = {}
        for options in self.study.models:
            training = get_training(
                bool(dataset.unfollowed_ranges) and not isinstance(options, _HAZARD_LEARNERS)
            )
            fitted_by_title[options.title] = _fit_model(options, training, dataset, fitted_by_title)
        return list(fitted_by_title.values())


def predict_risks(
    model: Model, table: Table, rows: NDArray[np.intp] | None = None
) -> tuple[Floats, Floats]:
    """Return the risks and band indices for `rows` of the development `table`, as in deployment."""
    # The first column stands in where a model has no inputs, to give the number of rows.
    table = table.select(
        [model_input.name for model_input in model.inputs] or list(table.columns)[:1]
    )
    prediction = model.predict(table if rows is None else table.take(rows), interval=False)
    if not prediction.scored.all():
        reason = prediction.get_reason(int(prediction.scored.argmin()))
        raise InputError(f"The {model.name} model cannot score its own data. {reason}")
    assert prediction.risk is not None
    no_bands = np.full(len(prediction.risk), np.nan)
    return prediction.risk, no_bands if prediction.band is None else prediction.band


def _fit_model(
    options: Learner,
    training: TrainingData,
    dataset: Dataset,
    previous_models: Mapping[str, FittedModel],
) -> FittedModel:
    requested = _resolve_candidates(options, dataset, previous_models)
    candidates = [name for name in requested if name not in training.exclusion_reasons]
    if candidates:
        result = LEARNER_LOADERS[options.kind]()(training, candidates, options)
    else:
        result = _fit_null_model(training)
    if training.dropped_proportion:
        proportion = max(round(training.dropped_proportion, 2), 0.01)
        warning = FitWarning(WarningKind.UNFOLLOWED_ROWS, dataset.unfollowed_names, proportion)
        result = replace(result, warnings=[*result.warnings, warning])
    model = _assemble_model(options, result, training, dataset)
    is_sparse = isinstance(options, SparseLearner)
    if any(imputer.input in result.inputs_to_calibrate for imputer in model.fills):
        imputed = training.get_latest_imputed(result.predictors)
        model = add_imputation_offsets(model, imputed, result.inputs_to_calibrate)
    if model.indicator_inputs and not training.in_resample:  # test rows have every column
        model = calibrate_unavailable_inputs(model, training.get_unimputed(result.predictors))
    if not training.in_resample:
        quantiles = estimate_hazard_quantiles(training.outcome.to_observed())
        model = model.model_copy(update={"hazard_quantiles": quantiles})
    model = add_selection_variance(model, training, candidates)
    model = add_input_checks(model, dataset.table)
    cutoffs = {}
    if options.cutoffs:
        risk, _ = predict_risks(model, dataset.table, training.rows)
        observed = training.outcome.to_observed(training.weights)
        for rule in options.cutoffs:
            cutoffs[str(rule)] = bands.round_down_risk(choose_cutoff(risk, observed, rule))
        cutoff_descriptions = {
            cut: bands.CUTOFF_DESCRIPTIONS[rule] for rule, cut in cutoffs.items()
        }
        model = model.replace_fields(bands=bands.build_bands(cutoff_descriptions))
    has_missing_values = any(dataset.variables[name].missing_proportion for name in candidates)
    return FittedModel(
        options=options,
        model=model,
        learner_result=result,
        candidates=list(dict.fromkeys([*requested, *result.predictors])),
        exclusion_reasons={
            n: reason for n, reason in training.exclusion_reasons.items() if n in requested
        }
        | {**result.exclusion_reasons},
        imputation_count=training.imputation_count if has_missing_values and not is_sparse else 0,
        is_subsampled=training.sample is not None and not is_sparse,
        cutoffs=cutoffs,
    )


def _fit_null_model(training: TrainingData) -> LearnerResult:
    risk = training.outcome.to_observed(training.weights).risk.estimate
    step = FormulaStep(name="_risk", formula=Formula(repr(risk)))
    return LearnerResult(
        predictors=(),
        steps=[step],
        procedure=Procedure(options=None),
        warnings=[FitWarning(WarningKind.NO_CANDIDATES)],
    )


def _resolve_candidates(
    options: Learner, dataset: Dataset, previous_models: Mapping[str, FittedModel]
) -> list[str]:
    names = set(dataset.variables)
    if options.predictors is not None:
        names = {
            name for pattern in options.predictors for name in match_columns(dataset.table, pattern)
        }
        if unknown_names := set(options.predictors) & (names - dataset.variables.keys()):
            raise InputError(
                f"The {options.title} model names {min(unknown_names)!r}, which is not a candidate. "
                "Add it to [predictors]."
            )
    if options.predictors_from is not None:
        source = previous_models[options.predictors_from].learner_result
        names &= set(source.predictors)
        if options.min_importance is not None:
            min_importance = options.min_importance * max(source.importance.values(), default=0)
            names = {name for name in names if source.importance.get(name, 0) >= min_importance}
    names.update(dataset.forced, options.forced)
    if unknown_names := set(options.forced) - dataset.variables.keys():
        raise InputError(
            f"{min(unknown_names)!r} is forced but is not a candidate. Add it to [predictors]."
        )
    return [name for name in dataset.variables if name in names]


def _assemble_model(
    options: Learner, result: LearnerResult, training: TrainingData, dataset: Dataset
) -> Model:
    study, table = training.study, dataset.table.select(result.predictors)
    variables = [training.get_variable(name) for name in result.predictors]
    definitions = inputs.build_definitions(study, result.predictors, dataset.table)
    features = expand_features(study.features) | definitions.features
    reserved_names = {step.name + suffix for step in result.steps for suffix in ("", "_variance")}
    reserved_names |= {
        coefficient.term for coefficient in result.coefficients if not coefficient.variables
    }
    if conflicts := reserved_names.intersection(result.predictors):
        raise InputError(
            f"The {options.title} model has its own {min(conflicts)!r}. Rename the column of that name."
        )
    imputers = result.imputers
    if imputers is None and any(variable.missing_proportion for variable in variables):
        imputers = fit_input_imputers(training.get_latest_imputed(result.predictors), variables)
    cutoff_descriptions = result.cutoffs or dict.fromkeys(
        study.report.thresholds, "a threshold of the study"
    )
    if not cutoff_descriptions:
        cutoff_descriptions = bands.compute_default_cutoffs(
            training.outcome.to_observed(training.weights).risk.estimate
        )
    outcome = study.outcome.name or study.outcome.event
    return Model(
        format_version=FORMAT_VERSION,
        name=options.title,
        title=study.title or f"Risk of {outcome}",
        kind=options.kind,
        outcome=outcome,
        horizon=study.outcome.horizon,
        population=study.population or "",
        needs_review=result.has_rare_terms
        or any(isinstance(s, TreeEnsembleStep | NetworkStep) for s in result.steps),
        inputs=tuple(
            inputs.build_input(v, study, features.get(v.name), result.optional_inputs.get(v.name))
            for v in variables
        ),
        fills=attach_indicators(imputers or (), result.steps, training),
        steps=tuple(result.steps),
        scope=inputs.build_scope_rules(study, features, table),
        bands=bands.build_bands(cutoff_descriptions),
        definitions=definitions,
    )
