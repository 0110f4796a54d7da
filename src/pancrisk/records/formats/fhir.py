"""FHIR R4: bundles, Bulk Data exports, and resources that are already in memory."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from pancrisk.records import sql
from pancrisk.records.answers import DENIAL_CODES, apply_text_answer
from pancrisk.records.engines import Engine
from pancrisk.records.formats.fhir_encounters import classify_encounter
from pancrisk.records.formats.fhir_files import iter_documents
from pancrisk.records.formats.fhir_parser import (
    AGE_NOTE,
    ATTRIBUTES,
    INACTIVE_NOTE,
    EventKey,
    ParsedResources,
    parse_documents,
)
from pancrisk.records.formats.fhir_resources import EVENTS, Codings
from pancrisk.records.parse_cache import ParsedFiles
from pancrisk.records.source import (
    Code,
    CodeMapping,
    EventStream,
    Source,
    build_count_notes,
    make_row_describer,
)
from pancrisk.records.system_identifiers import resolve_system
from pancrisk.spec.concepts.systems import normalize_code
from pancrisk.spec.sources import Sources

_PAYLOAD = "entered, value, comparator, text, code"


def read_fhir(
    engine: Engine,
    documents: Iterable[tuple[str, Any]],
    sources: Sources,
    complete: Iterable[str] = (),
) -> Source:
    """Read `documents`. `complete` lists the resource types that were fetched in full."""
    parsed = parse_documents(documents, sources.coverage_is_registration, engine.create_temp_path)
    source = _create_source(engine, parsed)
    domains = (EVENTS[kind][0] for kind in complete if kind in EVENTS)
    # Family histories alone are not all of the observations.
    source.complete = tuple(domain for domain in domains if domain != "observation")
    if "measurement" in source.complete:
        source.complete += ("observation",)
    return source


def read_fhir_files(engine: Engine, paths: Sequence[Path], sources: Sources) -> Source:
    def parse_files() -> ParsedFiles:
        parsed = parse_documents(
            iter_documents(paths), sources.coverage_is_registration, engine.create_temp_path
        )
        return _serialize(engine, parsed)

    options = ("fhir", sources.coverage_is_registration)
    files = engine.parse_cache.load_or_parse(paths, options, parse_files)
    return _create_source(engine, _deserialize(files))


def _serialize(engine: Engine, parsed: ParsedResources) -> ParsedFiles:
    paths = []
    for table in (parsed.people, parsed.periods, parsed.events):
        if isinstance(table, list):
            paths += table
        else:
            paths.append(engine.create_temp_path())
            table.write_parquet(paths[-1])
    return ParsedFiles(paths, [parsed.keys, parsed.medications, parsed.merged_ids, parsed.counts])


def _deserialize(files: ParsedFiles) -> ParsedResources:
    people_path, period_path, *event_paths = files.paths
    keys, medications, merged_ids, counts = files.metadata
    return ParsedResources(
        people=pl.read_parquet(people_path, glob=False),
        periods=pl.read_parquet(period_path, glob=False),
        events=event_paths,
        keys=[EventKey(*_to_tuples(key)) for key in keys],
        medications={name: _to_tuples(codings) for name, codings in medications.items()},
        merged_ids=merged_ids,
        counts=counts,
    )


def _to_tuples(value: Any) -> Any:
    return tuple(map(_to_tuples, value)) if isinstance(value, list) else value


def _create_source(engine: Engine, parsed: ParsedResources) -> Source:
    people, keys, medications = engine.load_frame(parsed.people), parsed.keys, parsed.medications
    source = Source(
        people=f"SELECT person, person AS person_id, sex, birth, death, 1 AS acceptable FROM {people}",
        streams=[
            EventStream(
                "FHIR",
                _select_dated_events(engine, parsed, people),
                ("code",),
                make_row_describer(lambda index: _describe_event(keys[index], medications)),
                has_entry_dates=True,
                has_comparators=True,
            )
        ],
        attributes={name: f"SELECT person, {name} AS value FROM {people}" for name in ATTRIBUTES},
        notes=build_count_notes(parsed.counts),
    )
    if len(parsed.periods):
        periods = engine.load_frame(parsed.periods)
        source.periods = f"SELECT w.*, {sql.NULL_DAY} AS collected_to FROM {periods} w"
    if parsed.counts[INACTIVE_NOTE]:
        source.inactive = f"SELECT DISTINCT person FROM {people} WHERE is_inactive = 1"
    return source


def _select_dated_events(engine: Engine, parsed: ParsedResources, people: str) -> str:
    """Return SQL that selects the events with merged patient ids and ages converted to days."""
    if isinstance(parsed.events, list):
        events = engine.scan_temp_parquet(parsed.events)
    else:
        events = engine.load_frame(parsed.events)
    if merged := parsed.merged_ids:
        merge_table = engine.load_frame(
            pl.DataFrame({"old_id": list(merged), "new_id": [*merged.values()]})
        )
        events = f"""(SELECT COALESCE(m.new_id, e.person) AS person,
                day, age, age_end, {_PAYLOAD}
            FROM {events} e LEFT JOIN {merge_table} m ON m.old_id = e.person)"""
    if not parsed.counts.get(AGE_NOTE):
        return f"SELECT person, day, {_PAYLOAD} FROM {events} e"
    return f"""
        SELECT e.person, {_PAYLOAD}, CASE WHEN e.day <= p.birth + e.age_end THEN e.day
            ELSE COALESCE(p.birth + e.age, e.day) END AS day
        FROM {events} e
        LEFT JOIN (SELECT person, MIN(birth) AS birth FROM {people} GROUP BY person) p
            ON p.person = e.person"""


def _describe_event(key: EventKey, medications: Mapping[str, Codings]) -> CodeMapping:
    domain, codings, unit, answer, answer_text, medication, context = key
    if domain == "visit":
        return _describe_encounter(codings)
    codings += medications.get(medication, ())
    names = [display for *_, display in codings if display]
    codes = _resolve_codes(codings, domain)
    if domain == "drug":
        codes += tuple(("INGREDIENT", normalize_code("INGREDIENT", name)) for name in names)
    mapping = CodeMapping(
        label=" ".join([*(codes[0] if codes else ()), *names[:1]]) or f"{domain} with no code",
        name=next(iter(names), ""),
        domains=(domain, "observation") if domain == "measurement" else (domain,),
        codes=() if DENIAL_CODES.intersection(_resolve_codes(answer, "observation")) else codes,
        answers=_resolve_codes(answer, "observation"),
        unit=unit,
        context=context,
    )
    has_standard_answer = any(system != "LOCAL" for system, _ in mapping.answers)
    return mapping if has_standard_answer else apply_text_answer(mapping, answer_text)


def _describe_encounter(codings: Codings) -> CodeMapping:
    texts = [text for _, code, display in codings for text in (code, display) if text]
    label = " ".join(["encounter class", *texts[:2]])
    codes = tuple(("LOCAL", normalize_code("LOCAL", text)) for text in texts)
    kind = classify_encounter(codings) or "other"
    return CodeMapping(label, ("visit",), (("VISIT", kind.upper()), *codes))


def _resolve_codes(codings: Codings, domain: str) -> tuple[Code, ...]:
    systems = [resolve_system(url) or "LOCAL" for url, _, _ in codings]
    if domain == "procedure":  # one URL denotes both ICD-9-CM's diagnoses and its procedures
        systems = ["ICD9PROC" if system == "ICD9CM" else system for system in systems]
    pairs = zip(systems, codings, strict=True)
    return tuple((system, normalize_code(system, code)) for system, (_, code, _) in pairs if code)
