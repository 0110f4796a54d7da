"""Load a table file, a data frame or a set of records as one analysis table."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from pancrisk.core.formula import Formula
from pancrisk.core.normalization import find_column
from pancrisk.core.table import Column, Note, Table
from pancrisk.errors import InputError
from pancrisk.fitting.person_identifier import find_person_name, is_identifier_name
from pancrisk.pipeline.person_search import add_person_column
from pancrisk.spec.cohort import INDEX_DATE_COLUMN, WEIGHT_COLUMN
from pancrisk.spec.concepts import ConceptSpec
from pancrisk.spec.report import DEFAULT_SUBGROUP_COLUMNS
from pancrisk.spec.site import Site
from pancrisk.spec.table_options import ColumnType, TableOptions
from pancrisk.tables import read_column_names, read_simulation_note, read_table
from pancrisk.tables.simulation_marker import MARKER_COLUMN
from pancrisk.utils.progress import log_progress, log_warning
lazy from pancrisk.cohort.extraction import CohortDefinitions, build_study_cohort
lazy from pancrisk.cohort.summary import format_flow_lines
lazy from pancrisk.records import is_records

_EMPTY_COLUMN = Column("number", np.empty(0))


@dataclass(frozen=True, slots=True, kw_only=True)
class LoadedData:
    """An analysis table, with metadata on how it was loaded."""

    table: Table
    header: Table
    """All the columns of the source, used to suggest a correction for a misspelt name."""
    simulated: str | None = None
    from_records: bool = False
    population_fingerprint: str | None = None
    removed: Sequence[tuple[str, int]] = ()
    """The reason and row count of each exclusion that was applied during loading."""
    cohort_size: int | None = None
    """For records, the number of people who remain after `removed`."""
    notes: Sequence[Note] = ()
    concepts: Mapping[str, ConceptSpec] = field(default_factory=dict)
    unavailable: Mapping[str, str] = field(default_factory=dict)

    def require_columns(self, names: Iterable[str], derived: Collection[str] = ()) -> None:
        """Raise `InputError` if one of `names` is neither in `table` nor in `derived`."""
        for name in names:
            if name not in self.table and name not in derived:
                self.header[name]  # Raises, suggesting the closest column name.


def is_records_source(data: object) -> bool:
    if not isinstance(data, str | PathLike):
        return False
    return is_records(fspath(data))


def load_records_data(
    definitions: CohortDefinitions,
    data: Any,
    *,
    base_directory: Path,
    seed: int,
    memory: str | int | None,
    spark: object = None,
    site: Site | None = None,
) -> LoadedData:
    """Build the cohort and features of `definitions` from the records in `data`."""
    if definitions.cohort is None:
        raise InputError(
            "These are records, and there is no [cohort] to say who enters and when. "
            "Add one, or pass a table with a row for each person."
        )
    log_progress("Building the cohort")
    cohort = build_study_cohort(
        definitions,
        data,
        base_directory=base_directory,
        seed=seed,
        memory=memory,
        spark=spark,
        site=site,
    )
    if not len(cohort.table):
        raise InputError(
            "\n".join([f"{cohort.table.source} has no rows:", *format_flow_lines(cohort.flow)])
        )
    return LoadedData(
        table=cohort.table,
        header=cohort.table,
        simulated=read_simulation_note(data),
        from_records=True,
        population_fingerprint=cohort.population_fingerprint,
        removed=[(step.label, step.removed) for step in cohort.flow[1:]],
        cohort_size=cohort.flow[-1].remaining,
        notes=cohort.notes,
        concepts=cohort.concepts,
        unavailable=cohort.unavailable,
    )


def load_table_data(
    data: object,
    options: TableOptions,
    names: Iterable[str],
    *,
    person: str | None = None,
    patterns: Sequence[str] = (),
    excluded: Sequence[str] = (),
    skip_unreadable: Collection[str] = (),
    strict: Collection[str] = (),
) -> LoadedData:
    """Read the columns that match `names` or `patterns`, and the person identifier.

    Rows with an unparseable cell in a `skip_unreadable` column are dropped and counted. If
    `skip_unreadable` is not empty, an unparseable cell in any other column is read as missing,
    except in a `strict` column, where it raises `InputError`.
    """
    log_progress("Reading the table")
    source_name = fspath(data) if isinstance(data, str | PathLike) else "the table"
    headers = [name for name in read_column_names(data, options) if name != MARKER_COLUMN]
    header = Table(dict.fromkeys(headers, _EMPTY_COLUMN), str(source_name))
    person = find_person_name(headers) if person is None else person
    if WEIGHT_COLUMN in headers:
        names = [*names, WEIGHT_COLUMN, INDEX_DATE_COLUMN]
    requested_names = dict.fromkeys([*names, *DEFAULT_SUBGROUP_COLUMNS, *filter(None, [person])])
    header_by_name = {name: find_column(name, headers, header.source) for name in requested_names}
    matched_headers = set(header_by_name.values())
    pattern_matches = [
        name
        for name in headers
        if _matches_any(name, patterns) and not _matches_any(name, excluded)
    ]
    columns = [name for name in requested_names if header_by_name[name]] + [
        name for name in pattern_matches if name not in matched_headers
    ]
    unreadable: dict[str, NDArray[np.bool_]] | None = {} if skip_unreadable else None
    types: dict[str, ColumnType] = {person: "text"} if person else {}
    table = read_table(data, options, columns=columns, types=types, unreadable=unreadable)
    if invalid_columns := [name for name in strict if name in (unreadable or ())]:
        read_table(data, options, columns=[*invalid_columns, *columns])
    if person is None:
        unused = [name for name in headers if name not in matched_headers and name not in table]
        other_roles = [name for name in requested_names if not is_identifier_name(name)]
        table = add_person_column(table, data, options, unused, other_roles)
    unread_columns = [
        name for name in headers if _matches_any(name, excluded) and name not in table
    ]
    blank_column = Column("number", np.full(len(table), np.nan, np.float32))
    table = table.with_columns(
        dict.fromkeys(unread_columns, blank_column)
    )  # so that `exclude` finds them
    removed = []
    if masks := {
        name: mask for name, mask in (unreadable or {}).items() if name in skip_unreadable
    }:
        skipped = np.logical_or.reduce(list(masks.values()))
        log_warning(
            f"{skipped.sum():,} rows are left out for an unreadable cell in "
            f"{', '.join(map(repr, masks))}. The first is "
            f"{table.format_location(int(skipped.argmax()))}."
        )
        table, removed = table.take(~skipped), [("A cell cannot be read", int(skipped.sum()))]
    simulated = read_simulation_note(data, options)
    return LoadedData(
        table=table, header=header, simulated=simulated, removed=removed, notes=table.notes
    )


def iter_referenced_columns(item: object, *, formulas_only: bool = False) -> Iterator[str]:
    """Yield the columns referenced by the formulas in `item`, recursively.

    Unless `formulas_only`, also yield each string in `item`, since it may be a column name.
    """
    if isinstance(item, Formula):
        yield from item.names
    elif isinstance(item, str):
        if not formulas_only:
            yield item
    elif isinstance(item, BaseModel):
        for key in sorted(item.model_fields_set - {"kind", "name", "title", "label"}):
            yield from iter_referenced_columns(getattr(item, key), formulas_only=formulas_only)
    elif isinstance(item, Mapping | list | tuple):
        for part in item.values() if isinstance(item, Mapping) else item:
            yield from iter_referenced_columns(part, formulas_only=formulas_only)


def _matches_any(name: str, patterns: Sequence[str]) -> bool:
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns)
