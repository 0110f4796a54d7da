"""`[records]`: settings that cannot be detected from the records, and the files linked to them.

A file name is relative to the records' directory, and may contain `*`. Other strings name columns.
"""

from datetime import date
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from pancrisk.spec.base import Definition
from pancrisk.spec.concepts import Domain, Texts
from pancrisk.spec.concepts.systems import System
from pancrisk.spec.table_options import DateOrder

Format = Literal["omop", "meds", "fhir", "aurum", "flat"]
Context = Literal["current", "history", "family", "absent"]
"""What a code asserts: the patient has it, had it, has a relative with it, or does not have it."""
AttributeName = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]{0,59}$")]


class PersonFile(Definition):
    file: str
    person: str
    where: dict[str, Texts] = Field(default_factory=dict)
    """Use only the rows in which each of these columns contains one of the values."""


class PeopleFile(PersonFile):
    """`[records.people]`: one row for each person. It makes the format `flat`."""

    sex: str
    male: Texts = ("male", "m", "man")
    female: Texts = ("female", "f", "woman")
    birth: str | None = None
    birth_year: str | None = None
    age: str | None = None
    """Completed years on the date `origin`."""
    death: str | None = None
    attributes: dict[AttributeName, str] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check_one_birth_key(self) -> Self:
        if sum(key is not None for key in (self.birth, self.birth_year, self.age)) != 1:
            raise ValueError("specify one of birth, birth_year and age.")
        return self


class PeriodsFile(PersonFile):
    """`[[records.periods]]`: registrations. They replace those of the format."""

    start: str | None = None
    """By default, a person's period starts at their first record."""
    end: str | None = None
    """A blank end means that the person is still registered."""


class DeathsFile(PersonFile):
    """`[[records.deaths]]`. Where sources disagree, the earliest date counts."""

    date: str


class AttributesFile(PersonFile):
    """`[[records.attributes]]`: facts without a date, such as region or deprivation."""

    columns: Annotated[dict[AttributeName, str], Field(min_length=1)]
    """Maps the attribute's name to the column that contains it."""


class EventsFile(PersonFile):
    """`[[records.events]]`: dated records, such as a cancer registry or causes of death."""

    date: str | None = None
    """By default, every row is dated `origin`."""
    entered: str | None = None
    """The date on which each row was recorded, if that can be later than `date`."""
    code: Texts = ()
    """One column of codes, or several that are read alike."""
    system: System | None = None
    system_column: str | None = None
    concepts: dict[str, str] = Field(default_factory=dict)
    """Maps the file's own codes to concepts. Without this or a system, codes are concept names."""
    concept: str | None = None
    """Every row is a record of this concept."""
    value: str | None = None
    unit: str | None = None
    """The unit of every value."""
    unit_column: str | None = None
    context: Context | None = None
    """What every row asserts, if not that the patient has the condition."""
    context_column: str | None = None
    """A column of record types, such as `Family history`."""
    contexts: dict[str, Context] = Field(default_factory=dict)
    """Maps the values of `context_column` to contexts, for those that are not recognised."""
    holds: tuple[Domain, ...] = ()
    """The kinds of record in the file, where its code system serves several, as SNOMED does."""

    @model_validator(mode="after")
    def _check_consistent_keys(self) -> Self:
        if bool(self.code) == bool(self.concept):
            raise ValueError("specify either code (a column) or concept (for every row).")
        if self.concept and (self.system or self.system_column or self.concepts):
            raise ValueError("system, system_column and concepts apply to code, not to concept.")
        if (self.system and self.system_column) or (self.unit and self.unit_column):
            raise ValueError("specify a system or a unit once: as a name, or as a column.")
        if (self.unit or self.unit_column) and not self.value:
            raise ValueError("a unit needs value, the column of numbers.")
        if self.context and self.context_column:
            raise ValueError("specify either context (for every row) or context_column.")
        if self.contexts and not self.context_column:
            raise ValueError("contexts needs context_column, the column whose values it maps.")
        return self


class Sources(Definition):
    format: Format | None = None
    extracted: date | None = None
    """The last day that the records cover. Otherwise the day of the latest records."""
    origin: date | None = None
    """In mapped files, dates are numbers of days from this date."""
    date_order: DateOrder | None = None
    decimal: Literal[".", ","] | None = None
    icd10: Literal["who", "cm"] | None = None
    """The edition of ICD-10, where the records do not name it."""
    missing_units: dict[str, str] = Field(default_factory=dict)
    """By concept, the unit of values that are recorded without one."""
    unit_spellings: dict[str, str] = Field(default_factory=dict)
    """Maps the records' alias of a unit to a known unit."""

    database_schema: str | None = None
    """OMOP: the schema that contains the tables."""
    vocabulary_schema: str | None = None
    """OMOP: the schema that contains `concept` and `concept_ancestor`, if it is another."""
    source_systems: dict[Domain, System] = Field(default_factory=dict)
    """OMOP: the system of each table's source values, where no vocabulary says."""
    medical_dictionary: str | None = None
    product_dictionary: str | None = None
    unit_dictionary: str | None = None
    """CPRD Aurum: the lookup files, if they are not in the directory under their default names."""
    coverage_is_registration: bool = False
    """FHIR: `Coverage.period` is the period of observation, as it is in an insurer's claims."""

    people: PeopleFile | None = None
    periods: tuple[PeriodsFile, ...] = ()
    events: tuple[EventsFile, ...] = ()
    deaths: tuple[DeathsFile, ...] = ()
    attributes: tuple[AttributesFile, ...] = ()

    @model_validator(mode="after")
    def _check_consistent_keys(self) -> Self:
        if self.format is not None and (self.format == "flat") != (self.people is not None):
            raise ValueError('[records.people] and format = "flat" go together.')
        needs_origin = (self.people and self.people.age) or any(
            not source.date for source in self.events
        )
        if needs_origin and self.origin is None:
            raise ValueError("age, and events with no date, need origin, such as 2000-01-01.")
        return self
