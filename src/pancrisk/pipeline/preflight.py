"""Load a study's data and validate its report settings before any model is fitted."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from pancrisk.core.formatting import format_list
from pancrisk.errors import format_suggestion
from pancrisk.pipeline.comparator_inputs import read_with_comparator_inputs
from pancrisk.pipeline.comparators import LoadedComparator
from pancrisk.pipeline.data_loading import (
    LoadedData,
    is_records_source,
    iter_referenced_columns,
    load_records_data,
    load_table_data,
)
from pancrisk.pipeline.sample import AnalysisSample
from pancrisk.pipeline.subgroups import compute_group_masks, find_date_column
from pancrisk.spec.cohort import INDEX_DATE_COLUMN
from pancrisk.spec.study import Study
from pancrisk.utils.progress import log_warning


def load_study_data(
    study: Study,
    data: object,
    comparators: Sequence[LoadedComparator],
    *,
    base_directory: Path,
    seed: int,
    memory: str | int | None,
    spark: object = None,
) -> tuple[LoadedData, Sequence[LoadedComparator]]:
    """Return the loaded data, and `comparators` with any inputs extracted from records."""
    predictors = study.predictors
    if is_records_source(data):
        read = partial(
            load_records_data,
            data=data,
            base_directory=base_directory,
            seed=seed,
            memory=memory,
            spark=spark,
        )
        loaded_data, comparators = read_with_comparator_inputs(study, comparators, read)
    else:
        if study.all_codes is not None:
            log_warning("[all_codes] needs records. The models use this table's candidates alone.")
        referencing_settings = (
            study.outcome,
            predictors.candidates,
            predictors.forced,
            predictors.categorical,
            [*predictors.reference],
            study.rows,
            study.derived,
            [*study.derived],
            study.validation,
            study.models,
            study.analyses,
            study.report.subgroups,
            study.report.describe,
            study.report.date or INDEX_DATE_COLUMN,
        )
        loaded_data = load_table_data(
            data,
            study.table,
            [
                *iter_referenced_columns(referencing_settings),
                *(name for comparator in comparators for name in comparator.columns),
            ],
            person=study.rows.person,
            patterns=[name for name in predictors.candidates if "*" in name],
            excluded=predictors.exclude,
        )
    required_columns = [
        study.outcome.event,
        study.outcome.time,
        study.rows.person,
        study.validation.column,
        study.report.date,
    ]
    required_columns += [
        name for name in (*predictors.candidates, *predictors.forced) if "*" not in name
    ]
    loaded_data.require_columns(
        [*filter(None, required_columns), *iter_referenced_columns(study.rows.keep)], study.derived
    )
    # A study written for records may be run on a table without its report-only columns.
    if study.cohort is None or loaded_data.from_records:
        report_settings = (study.derived, study.report)
        loaded_data.require_columns(
            [*iter_referenced_columns(report_settings, formulas_only=True), *study.report.describe],
            study.derived,
        )
    if study.cohort is None and (
        overriding_columns := [name for name in study.derived if name in loaded_data.table]
    ):
        log_warning(
            f"the table has its own {format_list(overriding_columns)}, "
            "which is used in place of [derived]."
        )
    _warn_missing_analysis_columns(study, loaded_data)
    return loaded_data, comparators


def _warn_missing_analysis_columns(study: Study, loaded_data: LoadedData) -> None:
    referenced_columns = dict.fromkeys(iter_referenced_columns(study.analyses, formulas_only=True))
    if missing_columns := [
        name
        for name in referenced_columns
        if name not in loaded_data.table and name not in study.derived
    ]:
        unused = [name for name in loaded_data.header.columns if name not in loaded_data.table]
        hints = "".join(dict.fromkeys(format_suggestion(name, unused) for name in missing_columns))
        log_warning(
            f"[[analyses]] will be done without {format_list(missing_columns)}: no such column.{hints}"
        )


def check_report_settings(sample: AnalysisSample, comparators: Sequence[LoadedComparator]) -> None:
    """Evaluate each subgroup and comparator once, so that an invalid formula fails early."""
    for grouping in (sample.report.subgroups or {}).values():
        if all(name in sample.source for name in grouping.by.names):
            compute_group_masks(sample, grouping)
    find_date_column(sample)
    for comparator in comparators:
        if not comparator.find_missing_columns(sample):
            comparator.score(sample)
