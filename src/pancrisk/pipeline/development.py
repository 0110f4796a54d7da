"""Model development: load a study's data, then fit and validate its models."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pancrisk.evaluation.evaluate import evaluate
from pancrisk.fitting.dataset import Dataset, prepare_dataset
from pancrisk.pipeline.comparators import LoadedComparator
from pancrisk.pipeline.non_cases import report_non_cases
from pancrisk.pipeline.preflight import check_report_settings, load_study_data
from pancrisk.pipeline.study_run import StudyRun, build_sample
from pancrisk.spec.analyses import DiagnosticsOptions
from pancrisk.spec.study import Study


def develop_models(
    study: Study,
    data: object,
    *,
    base_directory: Path,
    seed: int = 0,
    quick: bool = False,
    memory: str | int | None = None,
    spark: object = None,
    checkpoint_directory: Path | None = None,
) -> StudyRun:
    """Load `data`, then fit and validate the models of `study`.

    Paths in `study` are relative to `base_directory`. Completed resamples are saved in
    `checkpoint_directory`, if it is specified.
    """
    study = study.quick() if quick else study
    comparators: Sequence[LoadedComparator] = [
        LoadedComparator.load(options, base_directory) for options in study.report.compare
    ]
    loaded_data, comparators = load_study_data(
        study,
        data,
        comparators,
        base_directory=base_directory,
        seed=seed,
        memory=memory,
        spark=spark,
    )
    dataset = prepare_dataset(loaded_data.table, study)
    loaded_data = report_non_cases(loaded_data, dataset, study.outcome, study.derived)
    # Drop the reference to the unfiltered table, so that its memory is freed before fitting.
    loaded_data = replace(loaded_data, table=dataset.table, header=dataset.table)
    check_report_settings(build_sample(dataset, study), comparators)
    return StudyRun(
        study=study,
        data=loaded_data,
        evaluation=evaluate(dataset, study, seed, checkpoint_directory),
        seed=seed,
        quick=quick,
        comparators=comparators,
    )


def drop_unused_columns(run: StudyRun) -> StudyRun:
    """Return `run` with only its models' predictors, which suffice to compare it with another run."""
    if any(isinstance(options, DiagnosticsOptions) for options in run.study.analyses):
        return run  # diagnostics refit a model, and the imputation uses every candidate
    evaluation = run.evaluation
    names = [
        name for model in evaluation.models for name in model.fitted_model.learner_result.predictors
    ]

    def select_columns(dataset: Dataset) -> Dataset:
        return replace(dataset, table=dataset.table.select([run.study.outcome.event, *names]))

    dataset = select_columns(evaluation.dataset)
    return replace(
        run,
        data=replace(run.data, table=dataset.table, header=dataset.table),
        evaluation=replace(
            evaluation,
            dataset=dataset,
            development_data=select_columns(evaluation.development_data),
        ),
    )
