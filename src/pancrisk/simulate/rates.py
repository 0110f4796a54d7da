"""Parameter tables from which histories are drawn, and the differences between sites.

The values are not estimated from data. They approximate the baseline tables of the bundled studies'
papers.
"""

import csv
from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cache
from importlib.resources import files
from typing import Any

import polars as pl

from pancrisk.core.dates import DAYS_PER_YEAR

YEAR = DAYS_PER_YEAR
CHANNELS = ("weight", "glucose", "liver", "pain", "blood")
"""The groups of signs that an illness affects. Each illness has a random strength in each."""


@dataclass(frozen=True, slots=True)
class Lab:
    """A log-normal measurement. Effects are added to its logarithm."""

    concept: str
    panel: str
    proportion: float
    """The proportion of its panel's tests that include it."""
    median: float
    """In a woman of 60, in the concept's canonical unit."""
    log_sd: float
    male: float
    decade: float
    correlated_with: str
    correlation: float
    oscillation: float
    noise: float
    channel: str
    drift: float
    diabetes: float
    decimals: float
    other_unit: str
    other_decimals: float


@dataclass(frozen=True, slots=True)
class Condition:
    concept: str
    prevalence: float
    decade: float
    male: float
    """The ratio of male to female prevalence."""
    repeat_probability: float
    """The probability that a later visit records it again."""


@dataclass(frozen=True, slots=True)
class Finding:
    """A symptom, a procedure or a hospital visit."""

    concept: str
    per_visit: float
    prior_prevalence: float
    """The proportion of people with a record of it before their first visit."""
    channel: str
    illness_probability: float
    """The additional probability per visit, at the peak of an illness."""


@dataclass(frozen=True, slots=True)
class Drug:
    concept: str
    ingredient: str
    rxnorm: str
    indication: str
    prevalence: float
    decade: float


@dataclass(frozen=True, slots=True)
class Site:
    """How a health system departs from the study's own population."""

    age_shift: float = 0.0
    female_factor: float = 1.0
    smoking: tuple[float, float, float] = (0.58, 0.28, 0.14)
    diabetes: float = 0.2
    hazard: float = 1.0
    symptoms: float = 1.0
    """The proportion of symptoms that are recorded."""
    other_units: float = 0.3
    """The proportion of practices that report in conventional units."""
    staged_proportion: float = 0.9


SITES = {
    1: Site(),
    2: Site(
        age_shift=6.0, female_factor=0.11, smoking=(0.29, 0.44, 0.27), diabetes=0.29, hazard=1.25,
        symptoms=0.55, other_units=1.0, staged_proportion=0.55,
    ),
}  # fmt: skip

PANELS = {
    "height": (0.04, 0.3), "weight": (0.7, 0.85), "hba1c": (0.25, 0.25), "glucose": (0.08, 0.3),
    "alt": (0.35, 0.65), "liver": (0.08, 0.65), "renal": (0.31, 0.7), "lipids": (0.31, 0.7),
    "blood": (0.31, 0.6), "iron": (0.025, 0.04), "rare": (0.04, 0.12),
}  # fmt: skip
"""The probability of each group of tests at an ordinary visit, and on a day of entry."""


@cache
def _read_parameter_table(row_type: type[Any], name: str) -> dict[str, Any]:
    lines = files("pancrisk.simulate").joinpath(name).read_text(encoding="utf-8").splitlines()
    types: dict[str, Any] = {field.name: field.type for field in fields(row_type)}
    return {
        row["concept"]: row_type(**{key: types[key](text) for key, text in row.items()})
        for row in csv.DictReader(lines)
    }


@cache
def read_parameter_frame(name: str) -> pl.DataFrame:
    """Return the package's CSV file `name` as a data frame."""
    content = files("pancrisk.simulate").joinpath(name).read_bytes()
    return pl.read_csv(content, infer_schema_length=None)


def load_labs() -> Mapping[str, Lab]:
    return _read_parameter_table(Lab, "labs.csv")


def load_conditions() -> Mapping[str, Condition]:
    return _read_parameter_table(Condition, "conditions.csv")


def load_findings() -> Mapping[str, Finding]:
    return _read_parameter_table(Finding, "findings.csv")


def load_drugs() -> Mapping[str, Drug]:
    return _read_parameter_table(Drug, "drugs.csv")
