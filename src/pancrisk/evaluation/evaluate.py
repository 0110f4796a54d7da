"""Fits a study's models and validates them by refitting the recipe in each resample."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from pancrisk.errors import InputError
from pancrisk.evaluation.assessment import compare_models, evaluate_model, select_and_reassess
from pancrisk.evaluation.checkpoints import prepare_checkpoint_directory, run_resamples
from pancrisk.evaluation.resample import ResampleTask
from pancrisk.evaluation.results import Evaluation
from pancrisk.evaluation.splits import get_development_rows, make_splits
from pancrisk.evaluation.stability import sample_stability_rows
from pancrisk.fitting.dataset import Dataset, require_events
from pancrisk.fitting.horizon_outcomes import build_validation_outcome
from pancrisk.fitting.recipe import FittedModel, Recipe
from pancrisk.fitting.training import TrainingData
from pancrisk.spec.study import Study
from pancrisk.utils.progress import log_progress

_MAX_FAILURE_PROPORTION = 0.2


def evaluate(
    dataset: Dataset, study: Study, seed: int = 0, checkpoint_root: Path | None = None
) -> Evaluation:
    """Fit and validate the models of `study` on `dataset`.

    Resamples are checkpointed under `checkpoint_root`, and reused by a call with the same inputs.
    """
    rules = study.validation
    splits = make_splits(dataset, rules, seed)
    is_by_date = rules.scheme == "by-date"
    is_one_split = is_by_date and len(splits) == 1
    development_data = dataset
    outcome = build_validation_outcome(
        dataset, np.concatenate([split.test for split in splits]) if is_by_date else slice(None)
    )
    if is_by_date:
        development_data = dataset.take(get_development_rows(splits)).refit_censoring()
    require_events(development_data.table, development_data.outcome, study.outcome)
    log_progress("Fitting " + ", ".join(learner.title for learner in study.models))
    fitted_models = Recipe(study, seed).develop(development_data)

    stability_rows = sample_stability_rows(dataset.outcome, seed)
    task = _apply_preprocessing(
        ResampleTask(replace(dataset, outcome=outcome), study, seed, splits, stability_rows),
        fitted_models,
    )
    checkpoint_directory = (
        None
        if checkpoint_root is None or is_one_split
        else prepare_checkpoint_directory(checkpoint_root, task)
    )
    if is_one_split:
        all_resamples = [task.score(fitted_models, task.get_dataset(0), splits[0])]
    else:
        all_resamples = run_resamples(task, checkpoint_directory)
    failed = [resample.failure for resample in all_resamples if resample.failure is not None]
    if len(failed) > _MAX_FAILURE_PROPORTION * len(all_resamples):
        raise InputError(
            f"No model could be fitted in {len(failed)} of {len(all_resamples)} resamples, so none can "
            f"be validated. Use fewer predictors or more data. The first cause: {failed[0]}"
        )
    resamples = [resample for resample in all_resamples if resample.failure is None]
    evaluations = [
        evaluate_model(fitted_model, index, resamples, task)
        for index, fitted_model in enumerate(fitted_models)
    ]
    best, selection_reason, saved = select_and_reassess(evaluations, resamples, task)
    models = [
        saved if index == best else evaluation for index, evaluation in enumerate(evaluations)
    ]
    return Evaluation(
        dataset=dataset,
        validation_outcome=outcome,
        scheme=rules.scheme,
        resample_count=len(all_resamples),
        failure_reasons=failed,
        models=models,
        best_index=best,
        selection_reason=selection_reason,
        differences=compare_models(evaluations, best, outcome),
        development_data=development_data,
        checkpoint_directory=checkpoint_directory,
    )


def _apply_preprocessing(task: ResampleTask, fitted_models: Sequence[FittedModel]) -> ResampleTask:
    """Apply `select_first` and `impute_first`, which use all rows to reproduce a published
    procedure.
    """
    study, dataset = task.study, task.dataset
    if study.validation.select_first:
        models = tuple(
            fitted_model.options.with_fixed_predictors(fitted_model.learner_result.predictors)
            for fitted_model in fitted_models
        )
        used = {
            name
            for fitted_model in fitted_models
            for name in fitted_model.learner_result.predictors
        }
        variables = {name: variable for name, variable in dataset.variables.items() if name in used}
        dataset = replace(dataset, variables=variables or dataset.variables)
        dataset = replace(dataset, forced=[name for name in dataset.forced if name in used])
        task = replace(task, study=study.model_copy(update={"models": models}), dataset=dataset)
    if study.validation.impute_first:
        training = TrainingData(dataset, study, task.seed)
        task = replace(task, imputed_first=training.impute_all_rows(training.usable))
    return task
