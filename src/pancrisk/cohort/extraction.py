"""Extraction of a study's analysis table from records."""

from collections.abc import Mapping
from dataclasses import replace
from os import PathLike, fspath
from pathlib import Path
from typing import Any, Protocol

from pancrisk.cohort import (
    BuiltCohort,
    build_cohort,
)
from pancrisk.core.formula import Formula
from pancrisk.errors import InputError
from pancrisk.records import Records, open_records
from pancrisk.records.concepts import resolve_concepts
from pancrisk.records.demographics import compute_population_fingerprint
from pancrisk.spec.cohort import Cohort
from pancrisk.spec.concepts import ConceptSpec
from pancrisk.spec.features import Feature
from pancrisk.spec.site import Site

RecordsSource = str | PathLike[str]


class CohortDefinitions(Protocol):
    """The definitions shared by a study and a model."""

    @property
    def concepts(self) -> Mapping[str, ConceptSpec]: ...
    @property
    def cohort(self) -> Cohort | None: ...
    @property
    def features(self) -> Mapping[str, Feature]: ...
    @property
    def derived(self) -> Mapping[str, Formula]: ...


def build_study_cohort(
    study: CohortDefinitions,
    source: RecordsSource,
    *,
    base_directory: Path = Path(),
    seed: int = 0,
    memory: str | int | None = None,
    spark: Any = None,
    site: Site | None = None,
) -> BuiltCohort:
    """Build the cohort.

    `base_directory` is that of the study file, or of the site file if there is a `site`. Its
    `records` replace those of `study`, and its `concepts` extend them.
    """
    definition = get_cohort_definition(study)
    with open_study_records(study, source, base_directory, memory, spark, site) as records:
        all_codes = getattr(study, "all_codes", None)
        cohort = build_cohort(records, definition, study.features, study.derived, seed, all_codes)
        return replace(cohort, population_fingerprint=compute_population_fingerprint(records))


def open_study_records(
    study: CohortDefinitions,
    source: RecordsSource,
    base_directory: Path,
    memory: str | int | None,
    spark: Any,
    site: Site | None = None,
) -> Records:
    return open_records(
        fspath(source),
        site.records if site else getattr(study, "records", None),
        site.concepts if site else study.concepts,
        base_concepts=resolve_concepts(study.concepts) if site else None,
        directory=base_directory,
        memory=memory,
        spark=spark,
        all_ancestors=getattr(study, "all_codes", None) is not None,
    )


def get_cohort_definition(study: CohortDefinitions) -> Cohort:
    if study.cohort is None:
        raise InputError(
            "the study has no [cohort] to define eligibility and index dates. Add one."
        )
    return study.cohort
