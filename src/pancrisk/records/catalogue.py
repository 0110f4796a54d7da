"""The distinct codes and units of each event stream, with row counts and date ranges."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import cast

import polars as pl

from pancrisk.core.table import Note
from pancrisk.records import sql
from pancrisk.records.code_cells import split_codes
from pancrisk.records.engines import Engine
from pancrisk.records.source import Code, CodeMapping, EventStream, build_count_notes

_LIST_DELIMITER = re.compile("[,;|]")


@dataclass(frozen=True, slots=True)
class Catalogue:
    stream: EventStream
    counts: pl.DataFrame
    """The keys, then: n (usable rows), valued, lowest, highest, undated and unlinked."""
    meanings: Sequence[CodeMapping]
    latest_day: int | None
    latest_past_day: int | None
    """The latest day that is not in the future."""
    future_count: int

    def sum_column(self, column: str) -> int:
        return int(self.counts[column].sum())


def build_catalogue(
    engine: Engine, stream: EventStream, people: str, today: int, icd10: str | None
) -> Catalogue:
    """Survey `stream` in one pass. Only future dates and unlinked rows each need another."""
    keys = ", ".join(f"e.{key}" for key in stream.keys)
    linked_rows = f"({stream.select}) e JOIN {people} p ON p.person = e.person"
    counts = engine.fetch(f"""
        SELECT {keys}, COUNT(e.day) AS n, COUNT(*) - COUNT(e.day) AS undated, 0 AS unlinked,
            MAX(e.day) AS latest, {_build_value_aggregates(stream)}
        FROM {linked_rows} GROUP BY {keys}""")
    latest_day = latest_past_day = cast(int | None, counts["latest"].max())
    future_count = 0
    if latest_day is not None and latest_day > today:
        future_count, latest_past_day = engine.fetch_row(f"""
            SELECT {sql.count_if(f"e.day > {today}")} AS future_count,
                MAX(CASE WHEN e.day <= {today} THEN e.day END) AS latest_past FROM {linked_rows}""")
    (row_count,) = engine.fetch_row(f"SELECT COUNT(*) FROM ({stream.select}) e")
    if row_count > int(counts["n"].sum()) + int(counts["undated"].sum()):
        unlinked = engine.fetch(f"""
            SELECT {keys}, COUNT(*) AS unlinked FROM ({stream.select}) e
            WHERE NOT EXISTS (SELECT 1 FROM {people} p WHERE p.person = e.person) GROUP BY {keys}""")
        counts = (
            pl.concat([counts, unlinked], how="diagonal_relaxed")
            .group_by(stream.keys)
            .agg(pl.sum("n", "undated", "unlinked", "valued"), pl.min("lowest"), pl.max("highest"))
        )
    counts = counts.drop("latest", strict=False).sort(stream.keys)
    mappings = stream.describe(counts.select(stream.keys))
    mappings = [_expand_code_lists(mapping) for mapping in mappings]
    if icd10:
        mappings = [_set_icd10_edition(mapping, f"ICD10{icd10.upper()}") for mapping in mappings]
    return Catalogue(stream, counts, mappings, latest_day, latest_past_day, future_count)


def _build_value_aggregates(stream: EventStream) -> str:
    if not stream.has_values:
        return f"0 AS valued, {sql.NULL_NUMBER} AS lowest, {sql.NULL_NUMBER} AS highest"
    is_valued = "e.value IS NOT NULL AND e.day IS NOT NULL"
    return f"{sql.count_if(is_valued)} AS valued, MIN(e.value) AS lowest, MAX(e.value) AS highest"


def count_unused_rows(catalogues: Iterable[Catalogue]) -> list[Note]:
    counts: Counter[str] = Counter()
    for catalogue in catalogues:
        for mapping, rows in zip(catalogue.meanings, catalogue.counts["n"], strict=True):
            if mapping.unused_reason:
                counts[f"{catalogue.stream.name}: {mapping.unused_reason}"] += rows
    return build_count_notes(counts)


def _expand_code_lists(mapping: CodeMapping) -> CodeMapping:
    """Split a code that is a list of codes, as Epic's `K86.1, C25.9` is."""
    if not any(_LIST_DELIMITER.search(code) for _, code in mapping.codes):
        return mapping
    codes: list[Code] = []
    listed_codes = list(mapping.listed_codes)
    for system, code in mapping.codes:
        elements = [code] if system == "LOCAL" else split_codes(code, system)
        codes += [(system, element) for element in elements]
        if len(elements) > 1:
            listed_codes += codes[-len(elements) :]
    return mapping._replace(codes=tuple(codes), listed_codes=tuple(listed_codes))


def _set_icd10_edition(mapping: CodeMapping, edition: str) -> CodeMapping:
    def set_edition(codes: tuple[Code, ...]) -> tuple[Code, ...]:
        return tuple((edition if system == "ICD10" else system, code) for system, code in codes)

    return mapping._replace(
        codes=set_edition(mapping.codes), listed_codes=set_edition(mapping.listed_codes)
    )
