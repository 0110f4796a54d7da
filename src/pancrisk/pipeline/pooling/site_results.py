"""The part of a site's releasable results.json that `pool` reads."""

from typing import Any

from pydantic import BaseModel, ConfigDict, NonNegativeFloat, PositiveInt

from pancrisk.pipeline.pooling.identity import SiteIdentity


class _Record(BaseModel):
    """A schema that ignores unknown keys, since results.json gains keys within a version."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)


class ReleasedValue(_Record):
    """A cell after disclosure control. `estimate` is None if it was suppressed."""

    estimate: float | None = None
    low: float | None = None
    high: float | None = None
    minimum: float | None = None
    maximum: float | None = None
    text: str = ""

    def get_range(self, scale: float = 1.0) -> tuple[float, float] | None:
        """Return the bounds of the exact value times `scale`, or None if there are none."""
        if self.minimum is not None and self.maximum is not None:
            return scale * self.minimum, scale * self.maximum
        return None if self.estimate is None else (scale * self.estimate, scale * self.estimate)


class SiteMeasure(_Record):
    value: ReleasedValue
    se: ReleasedValue


class SiteRule(_Record):
    """The yield of one rule for testing."""

    threshold: float | None
    """The risk from which people are flagged; None for a rule of another kind."""
    flagged: ReleasedValue
    """A count; in a weighted sample, a proportion of the population."""
    found: ReleasedValue
    sensitivity: ReleasedValue
    design_effects: dict[str, ReleasedValue] = {}
    """By measure, the factor by which people's repeated rows increase its variance."""


class PoolingFacts(_Record):
    """The key `pooling` of the results.json that `validate` writes."""

    site: SiteIdentity
    model_title: str
    is_simulated_model: bool
    outcome: str
    rows: PositiveInt
    case_people: PositiveInt | None = None
    """The number of people with the outcome."""
    case_cluster_size: ReleasedValue | None = None
    """The mean, over the rows with the outcome, of their person's number of such rows."""
    weighted_rows: NonNegativeFloat | None
    """The size of the population that a weighted sample represents."""
    is_binomial: bool
    """Whether there is neither censoring nor weighting."""
    observed_risk: ReleasedValue
    predicted_risk: ReleasedValue | None
    """The median, with the quartiles as its interval."""
    measures: dict[str, SiteMeasure]
    rules: dict[str, SiteRule]
    inputs: dict[str, dict[str, dict[str, Any]]]
    """By input, the cells of its summary."""
    input_labels: dict[str, str]
    refit_problem: str | None
    """Why no file of sums was written."""


class SiteResults(_Record):
    people: PositiveInt
    events: PositiveInt
    internal: bool
    small_counts: str
    simulated_note: str | None
    pooling: PoolingFacts

    @property
    def population_size(self) -> float:
        return self.pooling.weighted_rows or self.pooling.rows

    @property
    def case_person_count(self) -> int:
        return self.pooling.case_people or self.events

    def get_design_effect(self, rule_label: str, measure: str) -> float:
        """Return the released design effect or, if there is none, that of identical rows."""
        for value in (
            self.pooling.rules[rule_label].design_effects.get(measure),
            self.pooling.case_cluster_size,
        ):
            if value is not None and value.estimate is not None:
                return max(value.estimate, 1.0)
        return max(self.pooling.rows / self.people, 1.0)

    @property
    def case_count(self) -> float | None:
        """The cases in the population, allowing for censoring; None if that was suppressed."""
        if self.pooling.is_binomial:
            return self.events
        risk = self.pooling.observed_risk.estimate
        return None if risk is None else risk * self.population_size
