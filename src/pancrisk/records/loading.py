"""Open a path, a database URL or in-memory FHIR resources as `Records`."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from pancrisk.errors import InputError
from pancrisk.records.catalogue import count_unused_rows
from pancrisk.records.concepts import resolve_concepts
from pancrisk.records.directory_settings import merge_directory_settings
from pancrisk.records.engines import Engine
from pancrisk.records.engines.duckdb import DuckDBEngine
from pancrisk.records.engines.memory import parse_memory_limit
from pancrisk.records.engines.sqlite import SQLiteEngine, is_sqlite_supported
from pancrisk.records.format_detection import SPARK_CATALOG_PREFIX, detect_format, is_url
from pancrisk.records.formats import aurum, fhir, meds, omop
from pancrisk.records.formats.fhir_files import find_fhir_files
from pancrisk.records.formats.mapped import MappedFiles
from pancrisk.records.parse_cache import open_parse_cache
from pancrisk.records.people import create_person_table
from pancrisk.records.records import Records
from pancrisk.records.source import Source
from pancrisk.spec.concepts import ConceptSpec
from pancrisk.spec.sources import Sources
lazy from pancrisk.records.engines.postgres import PostgresEngine
lazy from pancrisk.records.engines.spark import SparkEngine

_FORMAT_OF_KEY = {
    "database_schema": "omop", "source_systems": "omop", "medical_dictionary": "aurum",
    "product_dictionary": "aurum", "unit_dictionary": "aurum",
    "coverage_is_registration": "fhir", "vocabulary_schema": "omop",
}  # fmt: skip


def open_records(
    source: str | Path,
    sources: Sources | None = None,
    concepts: Mapping[str, ConceptSpec] | None = None,
    *,
    base_concepts: Mapping[str, ConceptSpec] | None = None,
    directory: Path = Path(),
    memory: str | int | None = None,
    spark: Any = None,
    all_ancestors: bool = False,
) -> Records:
    """Open a directory, a DuckDB or FHIR file, or a `postgresql://` URL.

    `concepts` extend `base_concepts`, a result of `resolve_concepts` that defaults to the bundled
    concepts. Their code-list paths are relative to `directory`. `spark` is a master URL or a
    SparkSession on which to run the queries. With `all_ancestors`, an OMOP record has all its
    ancestors, and not only those that `concepts` list.
    """
    sources, limit = sources or Sources(), parse_memory_limit(memory)
    resolved = resolve_concepts(concepts or {}, directory, base_concepts)
    remote = is_url(source) or str(source).startswith(SPARK_CATALOG_PREFIX)
    path = None if remote else Path(source)
    if path is not None and not path.exists():
        raise InputError(f"there is no directory or file {path}.")
    sources = merge_directory_settings(sources, path)
    format = sources.format or (
        "flat" if sources.people else detect_format(path) if path else "omop"
    )
    for key, required_format in _FORMAT_OF_KEY.items():
        if getattr(sources, key) and required_format != format:
            raise InputError(
                f"records.{key} applies to {required_format} records, and these are {format}."
            )
    is_directory = path is not None and path.is_dir()
    if not is_directory and format not in ("omop", "fhir" if path else "omop"):
        raise InputError(
            f"{format} records are a directory. Name the directory that contains the files."
        )
    for key in ("database_schema", "vocabulary_schema"):
        if getattr(sources, key) and is_directory:
            raise InputError(f"records.{key} applies to a database, and this is a directory.")
    if str(source).startswith(SPARK_CATALOG_PREFIX):
        schema = str(source).removeprefix(SPARK_CATALOG_PREFIX)
        sources = sources.model_copy(update={"database_schema": schema})
    database = path if format == "omop" and not is_directory else None
    parse_cache = open_parse_cache()
    engine, name = _create_engine(source, database, limit, spark)
    engine.parse_cache = parse_cache
    engine.inputs += [directory / file for spec in (concepts or {}).values() for file in spec.file]
    data_directory = directory if path is None else path if is_directory else path.parent

    def read(mapped: MappedFiles) -> Source:
        if sources.people is not None:
            return mapped.read_people(sources.people)
        if format == "omop":
            return omop.read_omop(
                engine, path if is_directory else None, sources, resolved, all_ancestors
            )
        if format == "fhir":
            return fhir.read_fhir_files(engine, find_fhir_files(Path(source)), sources)
        if format == "meds":
            return meds.read_meds(engine, data_directory)
        return aurum.read_aurum(engine, data_directory, sources)

    records = _build_records(engine, read, data_directory, name, format, sources, resolved, limit)
    parse_cache.log_hint_if_slow()
    return records


def open_resources(
    resources: Iterable[Any],
    concepts: Mapping[str, ConceptSpec] | None = None,
    *,
    base_concepts: Mapping[str, ConceptSpec] | None = None,
    complete: Iterable[str] = (),
    sources: Sources | None = None,
) -> Records:
    """Open the in-memory FHIR resources and bundles of a few people.

    `complete` lists the resource types that were fetched in full, so that an absent resource means
    an absent event. `sources` contains the site's `[records]` settings. `concepts` and
    `base_concepts` are as for `open_records`.
    """
    sources = sources or Sources()
    resolved = resolve_concepts(concepts or {}, base=base_concepts)
    documents = ((f"resource {index}", resource) for index, resource in enumerate(resources, 1))
    engine = SQLiteEngine() if is_sqlite_supported() else DuckDBEngine()
    return _build_records(
        engine,
        lambda _: fhir.read_fhir(engine, documents, sources, complete),
        Path(), "the FHIR data", "fhir", sources, resolved, None,
    )  # fmt: skip


def _create_engine(
    source: str | Path, database: Path | None, memory: int | None, spark: Any
) -> tuple[Engine, str]:
    """Return the engine for `source`, and a display name that contains no password."""
    if spark is not None:
        if database is not None or is_url(source):
            raise InputError(
                f"Spark reads a directory or {SPARK_CATALOG_PREFIX}SCHEMA, and not a database."
            )
        return SparkEngine(spark), str(source)
    if str(source).startswith(SPARK_CATALOG_PREFIX):
        raise InputError(f"{source} is in Spark's catalogue. Add --spark with the master's URL.")
    if is_url(source):
        engine = PostgresEngine(source)
        return engine, engine.name
    return DuckDBEngine(memory, database), str(source)


def _build_records(
    engine: Engine,
    read: Callable[[MappedFiles], Source],
    directory: Path,
    name: str,
    format: str,
    sources: Sources,
    concepts: Mapping[str, ConceptSpec],
    memory: int | None,
) -> Records:
    try:
        mapped = MappedFiles(engine, directory, sources, concepts)
        source = read(mapped)
        source.people, notes = create_person_table(
            engine, source.people, mapped.select_deaths(), name
        )
        source.notes += notes
        mapped.link_files(source)
        records = Records(
            engine, source,
            name=name, format=format, sources=sources, concepts=concepts, memory=memory,
        )  # fmt: skip
        records.notes += count_unused_rows(records.catalogues)
        return records
    except BaseException:
        engine.close()
        raise
