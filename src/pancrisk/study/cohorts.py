"""Builds a study's analysis table from records, and explains one person's eligibility."""

from os import PathLike
from pathlib import Path
from typing import Any

from pancrisk.cohort import (
    BuiltCohort,
    EligibilityExplanation,
    build_cohort,
    explain_eligibility,
)
from pancrisk.cohort.extraction import RecordsSource, get_cohort_definition, open_study_records
from pancrisk.spec.loading import StudySource, get_base_directory, list_code_list_paths, load_study
from pancrisk.tables import check_writable, read_simulation_note, write_table
from pancrisk.utils.parallel import limit_jobs


def cohort(
    study: StudySource,
    records: RecordsSource,
    out: str | PathLike[str] | None = None,
    *,
    seed: int = 0,
    jobs: int | None = None,
    memory: str | int | None = None,
    spark: Any = None,
) -> BuiltCohort:
    """Build a study's analysis table from records.

    Parameters
    ----------
    study : str, path or Study
        A bundled study's name, the path of a study file, or a study.
    records : str or path
        A directory of records, or a database.
    out : str or path, optional
        The CSV, Excel or Parquet file to write.
    seed : int, default 0
        The seed for randomly drawn index dates.
    jobs : int, optional
        The number of threads. The default is one per core.
    memory : str or int, optional
        The memory limit for reading records, such as "4GB".
    spark : str or SparkSession, optional
        The Spark master URL or session on which to run the queries.

    Returns
    -------
    BuiltCohort
        The table, with the cohort flow and notes.

    Raises
    ------
    InputError
        If the study has no `[cohort]`, or the records cannot be read.
    """
    loaded_study = load_study(study)
    if out is not None:
        check_writable(Path(out), *list_code_list_paths(loaded_study, get_base_directory(study)))
    definition = get_cohort_definition(loaded_study)
    with (
        limit_jobs(jobs),
        open_study_records(
            loaded_study, records, get_base_directory(study), memory, spark
        ) as opened_records,
    ):
        if out is not None:
            check_writable(Path(out), *opened_records.engine.inputs)
        # A file cannot hold the sparse columns.
        all_codes = loaded_study.all_codes if out is None else None
        built_cohort = build_cohort(
            opened_records, definition, loaded_study.features, loaded_study.derived, seed, all_codes
        )
    if out is not None:
        write_table(built_cohort.table, Path(out), simulated=read_simulation_note(records))
    return built_cohort


def explain_person(
    study: StudySource,
    records: RecordsSource,
    person: str | int,
    *,
    seed: int = 0,
    jobs: int | None = None,
    memory: str | int | None = None,
    spark: Any = None,
) -> EligibilityExplanation:
    """Return the rules that included `person` in the study's cohort, or excluded them."""
    loaded_study = load_study(study)
    definition = get_cohort_definition(loaded_study)
    with (
        limit_jobs(jobs),
        open_study_records(
            loaded_study, records, get_base_directory(study), memory, spark
        ) as opened_records,
    ):
        return explain_eligibility(opened_records, definition, str(person), seed)
