"""`[report]`: the settings and optional content of the report."""

from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from pancrisk.core.formula import Formula
from pancrisk.spec.base import Definition

DEFAULT_SUBGROUP_COLUMNS = ("sex", "age", "ethnicity", "deprivation")


def _validate_fractions(values: tuple[float, ...]) -> tuple[float, ...]:
    for value in values:
        if not 0 < value < 1:
            raise ValueError(f"{value:g} is not a fraction between 0 and 1. Write 1% as 0.01.")
    return tuple(sorted(set(values)))


Fraction = Annotated[float, AfterValidator(lambda value: _validate_fractions((value,))[0])]
Fractions = Annotated[tuple[float, ...], Field(max_length=20), AfterValidator(_validate_fractions)]


class Grouping(Definition):
    """Splits people into groups: by a column's values, a condition, or bands of a number."""

    by: Formula
    cuts: tuple[float, ...] = ()
    """Each band starts at a cut: `[60, 70]` gives under 60, 60 to under 70, and 70 or more."""

    @model_validator(mode="after")
    def _check_cuts_increase(self) -> Self:
        if any(low >= high for low, high in pairwise(self.cuts)):
            raise ValueError("cuts must be increasing, such as cuts = [60, 70].")
        return self


def _parse_grouping(value: Any) -> Any:
    return {"by": value} if isinstance(value, str) else value


AnyGrouping = Annotated[Grouping, BeforeValidator(_parse_grouping)]


class Comparator(Definition):
    """An existing model, rule or score, evaluated on the same people as the fitted models."""

    model: str | None = None
    """A published model's name, or the path of a model file."""
    inputs: dict[str, Formula] = Field(default_factory=dict)
    """How to compute each of that model's inputs that has no column of its own name."""
    score: Formula | None = None
    """A column or formula instead of a model. Higher means more at risk."""
    is_risk: bool = False
    """`score` is a probability of this outcome, so its calibration can be evaluated."""
    positive_from: float | None = None
    """The score, points or risk from which a person would be tested."""
    positive_bands: tuple[str, ...] = ()
    """The model's bands in which a person would be tested."""
    name: str | None = None

    @property
    def title(self) -> str:
        return self.name or self.model or str(self.score)

    @model_validator(mode="after")
    def _check_model_or_score(self) -> Self:
        if (self.model is None) == (self.score is None):
            raise ValueError('give either model = "endpac" or score = "a column or formula".')
        if self.model is None and (self.inputs or self.positive_bands):
            raise ValueError("inputs and positive_bands need model.")
        if self.model is not None and self.is_risk:
            raise ValueError("is_risk needs score; a model declares its own output.")
        if self.positive_from is not None and self.positive_bands:
            raise ValueError("specify positive_from or positive_bands, not both.")
        return self


def _parse_comparator(value: Any) -> Any:
    return {"model": value} if isinstance(value, str) else value


class Paper(Definition):
    """The published study that this one replicates, and its results, shown for comparison."""

    citation: str
    people: int | None = None
    events: int | None = None
    discrimination: str | None = None
    """As printed, such as "0.71 (0.67 to 0.75)"."""
    figures: dict[str, str] = Field(default_factory=dict)
    """Any other result, from its label to its value as printed."""


class Testing(Definition):
    """The keys of `[report]` that a model file keeps, as the defaults of its validations."""

    test: str = "scan"
    thresholds: Fractions = ()
    chosen_threshold: Fraction | None = None
    chosen_share: Fraction | None = None


class Report(Definition):
    """`[report]`."""

    title: str | None = None
    about: str | None = None
    """A few sentences on the setting and purpose, shown under the title."""
    small_counts: Literal["hide", "show"] = "hide"
    """`show` disables disclosure control of the output directory."""
    thresholds: Fractions = ()
    """Risks from which a person would be tested. By default, some around the mean risk."""
    top_shares: Fractions = (0.01, 0.05, 0.1, 0.2)
    """Proportions of people, from the highest risk down, who would be tested."""
    score_thresholds: Annotated[tuple[float, ...], Field(max_length=20)] = ()
    """Instead of `thresholds`, for a model that gives points and no risk."""
    chosen_threshold: Fraction | None = None
    """The risk from which people would be tested: the rule that the summary describes."""
    chosen_share: Fraction | None = None
    """Instead of `chosen_threshold`, the proportion of people at highest risk who would be tested."""
    date: str | None = None
    """The column of dates for performance by calendar period. By default, `index_date`."""
    test: str = "scan"
    """What is done for a person above a threshold."""
    test_cost: Annotated[float, Field(gt=0)] | None = None
    currency: str = "$"
    calibration_groups: Fractions = ()
    """Where risk groups are cut, as proportions of people. By default, up to ten equal groups."""
    subgroups: dict[str, AnyGrouping] | None = None
    """By title. The default is the columns sex, age, ethnicity and deprivation."""
    describe: tuple[str, ...] = ()
    """Columns to add to the table of participants."""
    labels: dict[str, str] = Field(default_factory=dict)
    """Maps a column's name to the text that the report uses for it."""
    compare: tuple[Annotated[Comparator, BeforeValidator(_parse_comparator)], ...] = ()
    paper: Paper | None = None
    save: str | None = None
    """The model to save as model.json. By default, the validation decides."""

    @model_validator(mode="after")
    def _check_one_chosen_rule(self) -> Self:
        if self.chosen_threshold is not None and self.chosen_share is not None:
            raise ValueError("specify chosen_threshold or chosen_share, not both.")
        return self
