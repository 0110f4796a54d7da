"""`[simulation]`: the population that `simulate` and `demo` generate for a study."""

from datetime import date
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, model_validator

from pancrisk.core.formula import Formula
from pancrisk.spec.base import Days, Definition, Names
from pancrisk.spec.site import Site


def _format_number(value: Any) -> Any:
    return repr(value) if type(value) in (int, float) else value


Amount = Annotated[Formula, BeforeValidator(_format_number)]
"""A number, or a formula that gives one for each person."""
Entry = Literal["visit", "raised-glucose", "diabetes", "anaemia"]

_DISTRIBUTION_KEYS = (
    "normal",
    "lognormal",
    "uniform",
    "exponential",
    "chance",
    "levels",
    "dates",
    "formula",
)
_MAX_YEARS = 40
_ENGLISH_REGIONS = (
    "East Midlands", "East of England", "London", "North East", "North West", "South Central",
    "South East", "South West", "West Midlands", "Yorkshire and Humber",
)  # fmt: skip
_RECORD_SETTINGS = (
    "prodrome", "investigations", "background_codes", "late_entries", "coding_conventions",
    "unit_changes", "lost_feeds",
)  # fmt: skip
_ETHNICITY = {"white": 0.8, "asian": 0.1, "black": 0.05, "other": 0.05}
_HAZARD = """0.0003 * exp(
    0.07 * (min(age, 78) - 62) + 0.2 * (sex == "male") + 0.4 * (smoking == "current")
    + 0.25 * min(max(-weight_change - 2, 0), 8) + 0.03 * min(max(hba1c - 42, 0), 40)
    + 0.9 * abdominal_pain + 0.03 * min(max(alt_change, 0), 40))"""
_RISK_FACTOR_HAZARD = """0.00029
    * exp(0.073 * (min(age, 89) - 65) - 0.0015 * (min(age, 89) - 65) ** 2)
    * 1.3 ** (sex == "male") * 1.74 ** (smoking == "current") * 1.2 ** (smoking == "former")
    * 1.5 ** type2_diabetes * 1.1 ** ((bmi - 28) / 5) * 7.9 ** chronic_pancreatitis
    * 1.8 ** family_history_pancreatic_cancer"""
"""The default with `prodrome`. Its sources are in docs/simulation.md."""
_DEATH = '0.007 * exp(0.09 * (age - 62) + 0.3 * (sex == "male") + 0.5 * (smoking == "current"))'


class AgeDistribution(Definition):
    """A truncated normal distribution of age at entry."""

    mean: Annotated[float, Field(ge=0, le=110)] = 60
    sd: Annotated[float, Field(ge=1, le=100)] = 13
    min: Annotated[float, Field(ge=18)] = 30
    max: Annotated[float, Field(le=105)] = 90

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        if self.min >= self.max:
            raise ValueError("min must be below max.")
        return self


class SimulatedColumn(Definition):
    """One column of a simulated table. A formula in it reads the columns above."""

    normal: tuple[Amount, Amount] | None = None
    """The mean and the standard deviation."""
    lognormal: tuple[Amount, Amount] | None = None
    """The median, and the standard deviation of the logarithm."""
    uniform: tuple[Amount, Amount] | None = None
    exponential: Amount | None = None
    """The mean."""
    chance: Amount | None = None
    """The probability of a 1."""
    levels: Annotated[dict[str, Amount], Field(min_length=1)] | None = None
    """The weight of each level."""
    dates: tuple[date, date] | None = None
    formula: Amount | None = None

    min: float | None = None
    max: float | None = None
    decimals: Annotated[int, Field(ge=0, le=10)] | None = None
    missing: Amount | None = None
    """The probability that a value is left blank. Later columns still see the value."""
    hidden: bool = False
    """Use it in later columns, and do not write it."""

    @model_validator(mode="after")
    def _check_one_distribution(self) -> Self:
        if sum(getattr(self, key) is not None for key in _DISTRIBUTION_KEYS) != 1:
            raise ValueError(f"a column has exactly one of: {', '.join(_DISTRIBUTION_KEYS)}.")
        if self.dates and self.dates[0] > self.dates[1]:
            raise ValueError("dates must be [first, last].")
        return self


class DataFault(Definition):
    """A fault in the results dated from `start` to `end`, in `regions` (by default, in all)."""

    start: date
    end: date | None = None
    regions: Names = ()

    @model_validator(mode="after")
    def _check_date_order(self) -> Self:
        if self.end is not None and self.end < self.start:
            raise ValueError(f"end ({self.end}) must not be before start ({self.start}).")
        return self


class UnitChange(DataFault):
    """Results of `concept` are reported in the other of its two units."""

    concept: str
    mislabelled: bool = False
    """Whether the records still name the previous unit."""


class LostFeed(DataFault):
    """Results of `concepts` are missing from the records."""

    concepts: Annotated[Names, Field(min_length=1)]


class DemoReplay(Definition):
    """`[simulation.replay]`: the arguments of `replay`.

    A comparator may be one of the study's models, or a bundled study to fit to the same records.
    """

    start: date
    end: date
    top: PositiveInt
    compare: Names = ()
    compare_once: Names = ()
    scan_cost: PositiveFloat | None = None


class Simulation(Definition):
    people: PositiveInt = 20_000
    enrich: PositiveFloat = 1.0
    """How many times `demo` multiplies the hazard, so that a small population has enough cases."""

    entry: Entry | None = None
    """The event at which people enter. By default, records are of people who may enter at any visit."""
    cancer: Literal["pancreatic", "gastrointestinal"] = "pancreatic"
    horizon: Annotated[Days, Field(ge=30, le=3653)] = 730
    start: date = date(2014, 7, 1)
    end: date = date(2018, 12, 31)
    """The first and last dates of entry. With entry at any visit, of the records as a whole."""
    age: AgeDistribution = Field(default_factory=AgeDistribution)
    female: Annotated[float, Field(ge=0, le=1)] = 0.52
    ethnicity: Annotated[dict[str, PositiveFloat], Field(min_length=1)] = _ETHNICITY
    regions: Annotated[tuple[str, ...], Field(min_length=1, max_length=100)] = _ENGLISH_REGIONS

    hazard: Amount = Field(default_factory=lambda: Formula(_HAZARD))
    """Cancers per person-year."""
    risk: Amount | None = None
    """Instead of `hazard`: the probability of cancer within the horizon, in the absence of death."""
    death: Amount = Field(default_factory=lambda: Formula(_DEATH))
    """Deaths from other causes per person-year."""
    endocrine: Annotated[float, Field(ge=0, le=1)] = 0.0
    """Endocrine tumours for each ductal one. They are no part of the true risk."""

    prodrome: bool = False
    """Draw cancers from risk factors, and then the signs that precede each diagnosis."""
    investigations: bool = False
    """Add tests ordered on suspicion, and diagnostic work-ups with and without cancer."""
    background_codes: bool = False
    """Add thousands of diagnoses, drugs, procedures and tests that are in no bundled list."""
    late_entries: bool = False
    """Add entry dates and backdated symptoms, in the formats that have entry dates."""
    coding_conventions: bool = False
    """Write half of the practices' records with coded answers, operators and other spellings."""
    unit_changes: tuple[UnitChange, ...] = ()
    lost_feeds: tuple[LostFeed, ...] = ()

    second_site: Site | None = None
    """The site file with which `demo` validates its model in a second health system."""
    replay: DemoReplay | None = None
    """How `demo` replays its model on newly simulated people."""

    columns: dict[str, SimulatedColumn] = Field(default_factory=dict)
    """The columns of a simulated table, in order."""
    truth: Amount | None = None
    """A table's true risk."""

    @model_validator(mode="after")
    def _check_consistent_keys(self) -> Self:
        if not 365 <= (self.end - self.start).days <= 366 * _MAX_YEARS:
            raise ValueError(f"end must be from 1 to {_MAX_YEARS} years after start.")
        if self.risk is not None and "hazard" in self.model_fields_set:
            raise ValueError("specify either hazard or risk.")
        if self.risk is not None and self.entry in (None, "visit"):
            raise ValueError("risk counts from one date of entry. With visits, specify hazard.")
        if self.truth is not None and not self.columns:
            raise ValueError("truth is for a table, and needs [simulation.columns].")
        if self.endocrine and self.cancer != "pancreatic":
            raise ValueError('endocrine applies only to cancer = "pancreatic".')
        return self

    @model_validator(mode="after")
    def _check_record_settings(self) -> Self:
        for key in _RECORD_SETTINGS:
            if getattr(self, key) and self.columns and self.entry is None:
                raise ValueError(f"{key} applies to records. With columns, also specify entry.")
        for key in ("prodrome", "investigations"):
            if getattr(self, key) and self.entry not in (None, "visit"):
                raise ValueError(f'{key} requires entry = "visit", got "{self.entry}".')
        if self.prodrome and self.cancer != "pancreatic":
            raise ValueError(f'prodrome requires cancer = "pancreatic", got "{self.cancer}".')
        for fault in (*self.unit_changes, *self.lost_feeds):
            if not self.start <= fault.start <= self.end:
                raise ValueError(
                    f"the start of a unit change or lost feed must be from {self.start} to "
                    f"{self.end}, got {fault.start}."
                )
            if unknown_regions := [name for name in fault.regions if name not in self.regions]:
                raise ValueError(
                    f"unknown region {unknown_regions[0]!r}. "
                    f"The regions are: {', '.join(self.regions)}."
                )
        return self

    def get_hazard(self) -> Formula:
        """Return `hazard`. With `prodrome`, its default depends only on risk factors."""
        if self.prodrome and "hazard" not in self.model_fields_set:
            return Formula(_RISK_FACTOR_HAZARD)
        return self.hazard
