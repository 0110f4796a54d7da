"""The data check: a summary of what was and was not read from records or a table."""

from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from pancrisk.cohort.availability import assess_availability, build_value_notes
from pancrisk.cohort.extraction import open_study_records
from pancrisk.core.dates import to_date
from pancrisk.core.normalization import find_column
from pancrisk.errors import InputError
from pancrisk.records import Records, is_records, open_records, summary
from pancrisk.records.code_review import review_concepts
from pancrisk.records.concepts import collect_dependencies
from pancrisk.spec.cohort import get_concept_names
from pancrisk.spec.features import expand_features
from pancrisk.spec.loading import StudySource, get_base_directory, list_code_list_paths, load_study
from pancrisk.spec.study import Study
from pancrisk.study.check_result import DataCheckResult
from pancrisk.study.review_workbook import write_review_workbook
from pancrisk.tables import check_writable, read_simulation_note, read_table
from pancrisk.utils.parallel import limit_jobs


def check(
    data: Any,
    study: StudySource | None = None,
    *,
    concept: str | Sequence[str] = (),
    out: str | PathLike[str] | None = None,
    jobs: int | None = None,
    memory: str | int | None = None,
    spark: Any = None,
) -> DataCheckResult:
    """Summarise what can be read from records or a table.

    Parameters
    ----------
    data : str, path or data frame
        A directory of records, a database, or a table.
    study : str, path or Study, optional
        A study whose mappings and concepts are applied, and whose requirements are checked.
    concept : str or sequence of str, optional
        The concepts whose codes are reviewed.
    out : str or path, optional
        An .xlsx workbook to write for the review. Without `concept`, it covers the concepts of
        `study`, or all concepts if there is no study.
    jobs : int, optional
        The number of threads. The default is one per core.
    memory : str or int, optional
        The memory limit for reading records, such as "4GB".
    spark : str or SparkSession, optional
        The Spark master URL or session on which to run the queries.

    Returns
    -------
    DataCheckResult

    Raises
    ------
    InputError
        If `data` cannot be read, or `concept` or `out` is invalid.
    """
    loaded_study = None if study is None else load_study(study)
    base_directory = Path() if study is None else get_base_directory(study)
    requested = [concept] if isinstance(concept, str) else list(concept)
    if out is not None:
        if Path(out).suffix.lower() != ".xlsx":
            raise InputError(f"out must be the path of an .xlsx workbook, got {fspath(out)!r}.")
        code_lists = list_code_list_paths(loaded_study, base_directory) if loaded_study else []
        check_writable(Path(out), data, *code_lists)
    if not isinstance(data, str | PathLike) or not is_records(fspath(data)):
        if requested or out is not None:
            raise InputError("data is a table, which has no codes. concept and out need records.")
        return _check_table(data, loaded_study)
    with limit_jobs(jobs):
        if loaded_study is None:
            opened = open_records(fspath(data), memory=memory, spark=spark)
        else:
            opened = open_study_records(loaded_study, data, base_directory, memory, spark)
        with opened as records:
            records.get_concept_events(requested)  # rejects an unknown name
            result = replace(
                _check_records(records),
                unavailable=_find_unavailable_items(records, loaded_study)
                if loaded_study
                else None,
                simulated=read_simulation_note(data),
            )
            if not requested and out is None:
                return result
            reviews = review_concepts(records, requested or _list_concepts(records, loaded_study))
    if out is not None:
        write_review_workbook(
            Path(out),
            reviews,
            records.concepts,
            result.concepts,
            result.inexpressible,
            result.simulated,
        )
    return replace(result, reviews=reviews if requested else {})


def _list_concepts(records: Records, study: Study | None) -> list[str]:
    if study is None or study.cohort is None:
        return sorted(records.concepts)
    features = tuple(expand_features(study.features).values())
    names = [*study.cohort.concepts, *get_concept_names(features)]
    return list(
        dict.fromkeys([*names, *collect_dependencies(names, records.concepts, context=False)])
    )


def _check_records(records: Records) -> DataCheckResult:
    concept_events = records.get_concept_events(sorted(records.concepts))
    inexpressible = {
        name: reason
        for name in concept_events.concept_ids
        if (reason := records.explain_unavailable(name, concept_events))
    }
    person_counts = summary.count_people_by_concept(records, concept_events)
    return DataCheckResult(
        format=records.format,
        people=records.engine.fetch_row(f"SELECT COUNT(*) FROM {records.person_table}")[0],
        events=records.event_count,
        last_date=str(to_date(records.end_day)),
        concepts={
            name: count for name, count in person_counts.items() if name not in inexpressible
        },
        inexpressible=inexpressible,
        partly_searched={
            name: reason
            for name, count in person_counts.items()
            if not count and name not in inexpressible
            if (reason := records.searchability.explain_partial_search(name))
        },
        unrecognised_codes=summary.list_unrecognised_codes(concept_events),
        unrecognised_units=summary.list_unrecognised_units(concept_events),
        notes=[*records.notes, *summary.check_dates(records), *build_value_notes(concept_events)],
    )


def _find_unavailable_items(records: Records, study: Study) -> dict[str, str]:
    if study.cohort is None:
        return {"cohort": "the study has no [cohort], so it needs a table and not records"}
    availability = assess_availability(records, study.cohort, expand_features(study.features))
    unavailable = availability.blocking | availability.unavailable
    for name, formula in study.derived.items():
        if all(source in unavailable for source in formula.names) and formula.names:
            unavailable[name] = unavailable[formula.names[0]]
    return unavailable


def _check_table(data: object, study: Study | None) -> DataCheckResult:
    table = read_table(data, study.table if study else None)
    unavailable = None
    if study is not None:
        headers = [*table.columns, *study.derived]
        required_names = [study.outcome.event, study.outcome.time, *study.predictors.candidates]
        unavailable = {
            name: "the table has no such column"
            for name in filter(None, required_names)
            if not find_column(name, headers, table.source)
            and not ("*" in name and any(fnmatchcase(header, name) for header in headers))
        }
    return DataCheckResult(
        format="table",
        people=len(table),
        events=0,
        columns={
            name: {
                "kind": column.kind,
                "unit": column.unit,
                "missing": int(column.get_missing_mask().sum()),
            }
            for name, column in table.columns.items()
        },
        notes=[
            replace(note, text=f"{note.column}: {note.text}") if note.column else note
            for note in table.notes
        ],
        unavailable=unavailable,
        simulated=read_simulation_note(data),
    )
