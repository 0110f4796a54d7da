"""The OMOP Common Data Model, 5.3 and 5.4: a directory of CSV or Parquet files, or a database."""

import re
from collections.abc import Mapping
from pathlib import Path

from pancrisk.core.table import Note
from pancrisk.errors import InputError
from pancrisk.records import sql
from pancrisk.records.engines import Engine
from pancrisk.records.fields import Field, build_typed_select
from pancrisk.records.files import TEXT_SUFFIXES, FileReader
from pancrisk.records.formats.omop_schemas import find_vocabulary_tables
from pancrisk.records.formats.omop_vocabulary import Vocabulary
from pancrisk.records.source import EventStream, Source
from pancrisk.spec.concepts import ConceptSpec
from pancrisk.spec.sources import Sources

# The table, the start of its columns' names, its date, and its domain.
_EVENTS = (
    ("condition_occurrence", "condition", "condition_start_date", "condition"),
    ("measurement", "measurement", "measurement_date", "measurement"),
    ("observation", "observation", "observation_date", "observation"),
    ("procedure_occurrence", "procedure", "procedure_date", "procedure"),
    ("drug_exposure", "drug", "drug_exposure_start_date", "drug"),
    ("visit_occurrence", "visit", "visit_start_date", "visit"),
    ("death", "cause", "death_date", "condition"),
)
_RACES = {
    8527: "white", 8516: "black", 38003598: "black", 8515: "asian", 8557: "pacific islander",
    8657: "american indian",
}  # fmt: skip
_HISPANIC = 38003563
_UNCONFIRMED_STATUS_IDS = (32899, 32892, 4033240)
"""Preliminary, to be diagnosed by a procedure, and preliminary as it was coded before 2020."""
_REGISTRY = 32879
"""Some mappings call a registered cancer preliminary if it has no histology, as many have not."""
_UNCONFIRMED_STATUS_TEXTS = (
    "rule out", "ruled out", "r/o", "refuted", "entered in error", "preliminary", "provisional",
    "suspected", "possible", "differential", "unconfirmed",
)  # fmt: skip
"""No concept means "ruled out", so a status that was not mapped is read from its source value."""
_NO_OBSERVATIONS = (
    "There is no observation table. OMOP files some symptoms there, such as weight loss, and most "
    "personal and family histories, so these are undercounted."
)
_SMOKING_QUESTIONS = (43054909, 903652, 4041306)
"""Concepts whose value is a smoking status, which some ETLs leave as text."""
_LESS_THAN, _GREATER_THAN, _AT_MOST, _AT_LEAST = 4171756, 4172704, 4171754, 4171755
_RESULT_TEXT = "COALESCE(NULLIF(answer, ''), text)"
_RESULT_COLUMNS = f"""
    CASE WHEN value IS NOT NULL THEN value
        WHEN REGEXP_MATCHES({_RESULT_TEXT}, '^[<>]=? *[0-9]{{1,9}}([.][0-9]+)?$')
        THEN CAST(REGEXP_REPLACE({_RESULT_TEXT}, '^[<>= ]+', '') AS DOUBLE) END AS value,
    CASE WHEN value IS NULL THEN {_RESULT_TEXT} END AS text,
    CASE WHEN operator_id = {_LESS_THAN} THEN -1 WHEN operator_id = {_GREATER_THAN} THEN 1
        WHEN operator_id IN ({_AT_MOST}, {_AT_LEAST}) THEN 0 WHEN comparator <> 0 THEN comparator
        ELSE {sql.parse_comparator(_RESULT_TEXT)} END AS comparator"""
"""Some ETLs leave a result such as `<15` in the source value, with no operator or no number."""
_PERSON = {"person": Field("person_id", "integer")}


def find_table_files(directory: Path) -> dict[str, list[Path]]:
    """Return the paths of each table: `person.csv`, `person_001.csv`, or any under `person/`."""
    files: dict[str, list[Path]] = {}
    for entry in sorted(directory.iterdir()):
        entry_paths = sorted(entry.rglob("*")) if entry.is_dir() else [entry]
        for path in entry_paths:
            readable = path.name.lower().endswith((*TEXT_SUFFIXES, ".parquet"))
            hidden = any(part.startswith((".", "_")) for part in path.relative_to(directory).parts)
            if readable and not hidden and path.is_file():
                files.setdefault(_get_table_name(entry), []).append(path)
    return {
        name: [path for path in paths if path.suffix.lower() == ".parquet"] or paths
        for name, paths in files.items()
    }


def _get_table_name(entry: Path) -> str:
    return re.sub(r"[-_.](part-?)?\d+$", "", entry.name.lower().split(".")[0])


class OmopTables:
    """Access to OMOP tables in a directory or a database."""

    def __init__(self, engine: Engine, directory: Path | None, sources: Sources) -> None:
        self._engine, self._sources = engine, sources
        self._files = find_table_files(directory) if directory else {}
        self._entries = (
            {_get_table_name(entry): entry for entry in directory.iterdir()} if directory else {}
        )
        self._stored = {} if directory else engine.get_tables(sources.database_schema)
        self.notes: list[Note] = []
        if directory is None:
            self._stored |= find_vocabulary_tables(
                engine, self._stored, sources.vocabulary_schema, self.notes
            )

    def select(
        self, table: str, fields: Mapping[str, Field], missing_fields: set[str] | None = None
    ) -> str | None:
        """Return SQL that selects `fields` from `table`, or None if the table does not exist."""
        if table in self._stored:
            stored = self._stored[table]
            return build_typed_select(
                self._engine, stored, fields, f"the table {table}", missing_fields
            )
        paths, entry = self._files.get(table), self._entries.get(table)
        if entry and (entry / "_delta_log").is_dir():
            raise InputError(
                f"{entry} is a Delta table, whose files include deleted rows. Export it as "
                "Parquet, or read it from Spark's catalogue."
            )
        if entry and not paths and (entry.is_file() or any(entry.glob("[!._]*"))):
            raise InputError(f"{entry} cannot be read. Save the table as CSV or Parquet.")
        if not paths or not any(path.stat().st_size for path in paths):
            return None
        if paths[0].suffix.lower() == ".parquet":
            stored = self._engine.scan_parquet(paths)
            self._engine.inputs += paths
            return build_typed_select(self._engine, stored, fields, str(paths[0]), missing_fields)
        quoted = not table.startswith("concept")
        return FileReader(self._engine, self._sources, quoted=quoted).select(paths, fields)


def read_omop(
    engine: Engine,
    directory: Path | None,
    sources: Sources,
    concepts: Mapping[str, ConceptSpec],
    all_ancestors: bool = False,
) -> Source:
    tables = OmopTables(engine, directory, sources)
    persons = tables.select("person", _PERSON_FIELDS)
    if persons is None:
        raise InputError(f"{directory} has no person table, such as person.csv or person.parquet.")
    source = Source(people="", streams=[], attributes=_select_attributes(tables, persons))
    source.notes += tables.notes
    vocabulary = Vocabulary(engine, tables.select, concepts, sources, source.notes, all_ancestors)
    deaths = f"SELECT person, {sql.NULL_DAY} AS day FROM ({persons}) p WHERE 1 = 0"
    for table, prefix, date, domain in _EVENTS:
        missing_fields: set[str] = set()
        select = tables.select(table, _get_event_fields(table, prefix, date), missing_fields)
        if select is not None:
            deaths = select if table == "death" else deaths
            source.streams.append(_create_stream(table, domain, select, missing_fields, vocabulary))
        elif table == "observation":
            source.notes.append(Note(_NO_OBSERVATIONS, 0))
    mid_year = sql.build_birth_day("birth_year")  # birth_datetime may be a placeholder
    source.people = f"""
        SELECT p.person, CAST(p.person AS VARCHAR) AS person_id, d.day AS death, 1 AS acceptable,
            CASE WHEN gender = 8507 THEN 'male' WHEN gender = 8532 THEN 'female'
                WHEN LOWER(TRIM(sex)) IN ('m', 'male') THEN 'male'
                WHEN LOWER(TRIM(sex)) IN ('f', 'female') THEN 'female' END AS sex,
            CASE WHEN birth_month IS NULL AND COALESCE(ABS(birth_time - {mid_year}), 0) <= 183
                    AND birth_time IS NOT NULL THEN birth_time
                ELSE {sql.build_birth_day("birth_year", "birth_month", "birth_day")} END AS birth
        FROM ({persons}) p LEFT JOIN (
            SELECT person, MIN(COALESCE(day, {sql.UNDATED_DAY})) AS day FROM ({deaths}) d GROUP BY person
        ) d ON d.person = p.person"""
    periods = tables.select("observation_period", _PERIOD_FIELDS)
    if periods and len(engine.fetch(f"{periods} LIMIT 1")):
        source.periods = f"SELECT w.*, {sql.NULL_DAY} AS collected_to FROM ({periods}) w"
        source.ends_every_period = True
    release = tables.select("cdm_source", {"day": Field("source_release_date", "day", False)})
    if release:
        (source.extracted,) = engine.fetch_row(f"SELECT MAX(day) FROM ({release}) r")
    return source


_PERSON_FIELDS = _PERSON | {
    "gender": Field("gender_concept_id", "integer"),
    "sex": Field("gender_source_value", "text", False),
    "birth_year": Field("year_of_birth", "integer"),
    "birth_month": Field("month_of_birth", "integer", False),
    "birth_day": Field("day_of_birth", "integer", False),
    "birth_time": Field("birth_datetime", "day", False),
    "race": Field("race_concept_id", "integer", False),
    "race_text": Field("race_source_value", "text", False),
    "ethnicity": Field("ethnicity_concept_id", "integer", False),
    "location_id": Field("location_id", "integer", False),
    "site": Field("care_site_id", "integer", False),
}
_PERIOD_FIELDS = _PERSON | {
    "first_day": Field("observation_period_start_date", "day"),
    "last_day": Field("observation_period_end_date", "day"),
}


def _get_event_fields(table: str, prefix: str, date: str) -> dict[str, Field]:
    fields = _PERSON | {
        "day": Field(date, "day"),
        "standard": Field(f"{prefix}_concept_id", "integer", table != "death"),
    }
    if table != "visit_occurrence":
        fields["source_concept_id"] = Field(f"{prefix}_source_concept_id", "integer", False)
        fields["source_value"] = Field(f"{prefix}_source_value", "code", False)
    if table == "condition_occurrence":
        fields["status_id"] = Field("condition_status_concept_id", "integer", False)
        fields["provenance"] = Field("condition_type_concept_id", "integer", False)
        fields["status"] = Field("condition_status_source_value", "text", False)
    if table in ("measurement", "observation"):
        fields |= {
            "value": Field("value_as_number", "number", table == "measurement"),
            "operator_id": Field("operator_concept_id", "integer", False),
            "comparator": Field("value_as_number", "comparator", False),
            "answer": Field("value_as_string", "text", False),
            "text": Field("value_source_value", "text", False),
            "answer_id": Field("value_as_concept_id", "integer", False),
            "unit_id": Field("unit_concept_id", "integer", False),
            "unit": Field("unit_source_value", "code", False),
        }
    return fields


def _create_stream(
    table: str, domain: str, select: str, missing_fields: set[str], vocabulary: Vocabulary
) -> EventStream:
    keys = {"standard": "0"}
    if domain != "visit":
        keys |= {"source_concept_id": "0", "source_value": "''"}
    results = f"{sql.NULL_NUMBER} AS value, {sql.NULL_TEXT} AS text"
    if domain in ("measurement", "observation"):
        keys = {"standard": "0", "unit_id": "0", "answer_id": "0"} | keys | {"unit": "''"}
        results = _RESULT_COLUMNS
    keys = {
        key: default
        for key, default in keys.items()
        if key == "standard" or key not in missing_fields
    }
    keys = {key: f"COALESCE({key}, {default})" for key, default in keys.items()}
    if table == "condition_occurrence" and not missing_fields >= {"status_id", "status"}:
        status_literals = ", ".join(map(sql.quote_literal, _UNCONFIRMED_STATUS_TEXTS))
        keys["is_unconfirmed"] = f"""CASE WHEN provenance = {_REGISTRY} THEN 0
            WHEN status_id IN {_UNCONFIRMED_STATUS_IDS} THEN 1
            WHEN status_id <> 0 THEN 0
            WHEN REPLACE(LOWER(TRIM(status)), '-', ' ') IN ({status_literals}) THEN 1 ELSE 0 END"""
    if domain in ("measurement", "observation") and not missing_fields >= {"answer", "text"}:
        keys["smoking_text"] = f"""CASE WHEN standard IN {_SMOKING_QUESTIONS}
            AND COALESCE(answer_id, 0) = 0 THEN COALESCE({_RESULT_TEXT}, '') ELSE '' END"""
    key_columns = ", ".join(f"{value} AS {key}" for key, value in keys.items())
    return EventStream(
        table,
        f"SELECT person, day, {results}, {key_columns} FROM ({select}) t",
        tuple(keys),
        lambda rows: vocabulary.describe(table, domain, rows),
        is_complete=table != "death",
        has_values=domain in ("measurement", "observation"),
        has_comparators=domain in ("measurement", "observation"),
    )


def _select_attributes(tables: OmopTables, persons: str) -> dict[str, str]:
    races = " ".join(f"WHEN race = {number} THEN '{name}'" for number, name in _RACES.items())
    attributes = {
        "practice": f"SELECT person, CAST(NULLIF(site, 0) AS VARCHAR) AS value FROM ({persons}) p",
        "ethnicity": f"""
            SELECT person, CASE WHEN ethnicity = {_HISPANIC} THEN 'hispanic' {races}
                ELSE NULLIF(LOWER(TRIM(race_text)), '') END AS value FROM ({persons}) p""",
    }
    location_field = {"location_id": Field("location_id", "integer", False)}
    locations = tables.select("location", location_field | {"state": Field("state", "text", False)})
    sites = tables.select(
        "care_site", location_field | {"site": Field("care_site_id", "integer", False)}
    )
    if locations:
        location_id = "p.location_id"
        if sites:
            location_id = "COALESCE(NULLIF(p.location_id, 0), s.location_id)"
        attributes["region"] = f"""
            SELECT p.person, NULLIF(l.state, '') AS value FROM ({persons}) p
            {f"LEFT JOIN ({sites}) s ON s.site = p.site" if sites else ""}
            JOIN ({locations}) l
                ON l.location_id = {location_id}"""
    return attributes
