"""A site file: how another site's data differ from a model's development data."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from pancrisk.core.formula import Formula
from pancrisk.spec.base import Definition, Names
from pancrisk.spec.cohort import Cohort
from pancrisk.spec.concepts.user_entries import UserConcept
from pancrisk.spec.modelling import OutcomeRules, RowRules
from pancrisk.spec.report import Report
from pancrisk.spec.sources import Sources
from pancrisk.spec.table_options import TableOptions

_VALUE_KEYS = {"event_values", "competing_values", "non_event_values", "unknown_values"}
_TIME_KEYS = {"time", "horizon", "stop_at_horizon", "death"}


class ColumnChoice(Definition):
    """An entry of `[columns]`: where a table has one input. Text is shorthand for `column`."""

    column: str
    """The header, or "" if no column is this input."""
    unit: str | None = None
    on: str | None = None
    """For an age: the column of dates at which it is computed. `column` is then the birth date."""

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, data: Any) -> Any:
        return {"column": data} if isinstance(data, str) else data

    @model_validator(mode="after")
    def _check_consistent_keys(self) -> Self:
        if self.on and self.unit:
            raise ValueError("unit does not apply with on, which gives an age in years.")
        return self


class Site(Definition):
    """Site-specific settings. Any that is omitted is taken from the model's definitions."""

    format_version: Literal[1] = 1
    name: Annotated[str, Field(min_length=1, max_length=100)] | None = None
    """The site's label in a pooled report."""
    unavailable: Names = ()
    """Inputs that the site cannot supply. They are imputed, and not taken as "not tested"."""
    table: TableOptions = Field(default_factory=TableOptions)
    columns: dict[str, ColumnChoice] = Field(default_factory=dict)
    """By input, the column of a table that contains it, where matching by name does not suffice."""
    records: Sources = Field(default_factory=Sources)
    concepts: dict[str, UserConcept] = Field(default_factory=dict)
    """Local codes. They add to the model's list of the same name, unless `replace` is set."""
    cohort: Cohort | None = None
    derived: dict[str, Formula] = Field(default_factory=dict)
    """Columns as the model knows them. A formula may replace a column of the same name."""
    rows: RowRules = Field(default_factory=RowRules)
    outcome: OutcomeRules | None = None
    report: Report = Field(default_factory=Report)


def merge_outcome_keys(
    keys: Mapping[str, Any], inherited: OutcomeRules | None, horizon: int | None
) -> dict[str, Any]:
    """Return a site's `[outcome]` `keys`, with the others from the model's `inherited` outcome.

    `prevalence` describes one sample, so it is not inherited. Nor are the values of another column.
    """
    excluded = {"prevalence"}
    if {"event", "event_values"} <= keys.keys():
        excluded |= _VALUE_KEYS
    if "time" in keys and keys["time"] is None:
        excluded |= _TIME_KEYS
    merged = inherited.model_dump(exclude=excluded, exclude_defaults=True) if inherited else {}
    merged |= keys
    if horizon and merged.get("time"):
        merged.setdefault("horizon", horizon)
    return merged
