"""`[cohort]`: the eligibility criteria, index date and follow-up of a study."""

from collections.abc import Mapping
from datetime import date
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from pancrisk.spec.base import Days, Definition, Names, as_list
from pancrisk.spec.schedule import Interval

INDEX_DATE_COLUMN = "index_date"
WEIGHT_COLUMN = "sampling_weight"
"""The column of sampling weights in a cohort with `every`."""

_MAX_DAYS = 200 * 366
_DEFAULT_GAP_DAYS = 91

Duration = Annotated[Days, Field(ge=0, le=_MAX_DAYS)]


def _parse_window(value: Any) -> Any:
    pair = value if isinstance(value, list | tuple) else [0, value]
    if len(pair) != 2:
        raise ValueError('a window is a length such as "6 months", or [nearest, furthest] in days.')
    nearest, furthest = pair
    return nearest, None if isinstance(
        furthest, str
    ) and furthest.strip().lower() == "ever" else furthest


def _check_window_order(window: tuple[int, int | None]) -> tuple[int, int | None]:
    nearest, furthest = window
    if furthest is not None and furthest < nearest:
        raise ValueError(f"a window starts at its nearer end. Write [{furthest}, {nearest}].")
    return window


Window = Annotated[
    tuple[Duration, Duration | None],
    BeforeValidator(_parse_window),
    AfterValidator(_check_window_order),
]
"""Days from the index date, nearest then furthest, both included. None is "ever"."""

EVER: Window = (0, None)


class Finding(Definition):
    """Records of any of the listed concepts, optionally restricted by their results."""

    concept: Names = ()
    at_least: float | None = None
    above: float | None = None
    at_most: float | None = None
    below: float | None = None
    text: Names = ()
    """The recorded text must be one of these, in any letter case."""
    sex: Literal["female", "male"] | None = None

    @model_validator(mode="after")
    def _check_limits(self) -> Self:
        lower_limits = [limit for limit in (self.at_least, self.above) if limit is not None]
        upper_limits = [limit for limit in (self.at_most, self.below) if limit is not None]
        if len(lower_limits) > 1 or len(upper_limits) > 1:
            raise ValueError("specify one of at_least and above, and one of at_most and below.")
        is_closed = self.at_least is not None and self.at_most is not None
        if (
            lower_limits
            and upper_limits
            and (
                lower_limits[0] > upper_limits[0]
                or (lower_limits == upper_limits and not is_closed)
            )
        ):
            raise ValueError("no value lies between these limits. Are they the wrong way round?")
        return self


def _parse_findings(value: Any) -> Any:
    return [{"concept": item} if isinstance(item, str) else item for item in as_list(value)]


def _require_concepts(findings: tuple[Finding, ...]) -> tuple[Finding, ...]:
    if not all(finding.concept for finding in findings):
        raise ValueError('each entry needs a concept, such as {concept = "ferritin", below = 15}.')
    return findings


Findings = Annotated[
    tuple[Finding, ...], BeforeValidator(_parse_findings), AfterValidator(_require_concepts)
]
"""Alternatives, of which any one matches. A bare name denotes every record of that concept."""


def get_concept_names(*groups: tuple[Finding, ...]) -> tuple[str, ...]:
    """Return the distinct concept names in `groups`, in order of first use."""
    names = (name for group in groups for finding in group for name in finding.concept)
    return tuple(dict.fromkeys(names))


class Index(Definition):
    """`[cohort.index]`: the candidate index dates of a person, and which one is selected."""

    events: Findings = ()
    every: Interval | None = None
    """In place of events: everyone has an index date at this interval from `[cohort] start`."""
    together_with: Findings = ()
    """A second finding that is also required. The index is the later of the two."""
    within: Duration | None = None
    """The maximum number of days between the two."""
    washout: Duration | None = None
    """A date counts only if there was no other such date in this many days before it."""
    pick: Literal["first", "first-eligible", "random-date", "random"] = "first"
    label: str | None = None
    """The index event as text, for the flow diagram."""

    @model_validator(mode="after")
    def _check_consistent_keys(self) -> Self:
        if self.every:
            if extra_keys := set(self.model_dump(exclude_defaults=True)) - {"every"}:
                raise ValueError(
                    f"{min(extra_keys)} does not apply with every, where each date is an index "
                    "date. To require a finding, add it to [[cohort.rules]]."
                )
        elif not self.events:
            raise ValueError('specify events, or an interval such as every = "1 month".')
        if bool(self.together_with) != (self.within is not None):
            raise ValueError('together_with and within go together, as in within = "90 days".')
        if self.washout is not None and self.pick == "first":
            raise ValueError(
                'a first event has none before it, so washout needs pick = "first-eligible".'
            )
        return self


class Rule(Definition):
    """`[[cohort.rules]]`: a finding that is required or excluded by the index date."""

    label: str | None = None
    """The exclusion reason, for the flow diagram."""
    require: Findings = ()
    exclude: Findings = ()
    window: Window = EVER
    times: Annotated[int, Field(ge=1)] = 1

    @model_validator(mode="after")
    def _check_one_condition(self) -> Self:
        if bool(self.require) == bool(self.exclude):
            raise ValueError("a rule has either require or exclude.")
        return self


class CohortOutcome(Definition):
    """`[cohort.outcome]`: the first of these, in any source or as a cause of death."""

    events: Annotated[Findings, Field(min_length=1)]
    follow_up: Annotated[Duration, Field(gt=0)] | None = None
    """The last day on which an outcome counts. By default, people are followed to the end."""
    gap: Duration | None = None
    """Leave out rows with the outcome in this many days. By default 3 months with `every`, else 0."""
    morphology: Names = ()
    """ICD-O codes that count, for people whose tumour has one on record."""


class Cohort(Definition):
    """`[cohort]`."""

    index: Index
    outcome: CohortOutcome
    start: date | None = None
    end: date | None = None
    """The first and last index dates allowed."""
    records_end: date | None = None
    """The end of follow-up for everyone. By default, the last date in the records."""
    min_age: Annotated[int, Field(ge=0, le=150)] | None = None
    max_age: Annotated[int, Field(ge=0, le=150)] | None = None
    registered: Duration = 0
    """Days of registration needed before the index date."""
    allowed_gap: Duration = 0
    """The longest gap, in days, that does not interrupt a registration."""
    rules: tuple[Rule, ...] = ()
    landmark: Duration = 0
    """Keep only those who are followed, alive and free of the outcome, through this day."""
    complete_follow_up: bool = False
    """Drop non-cases who are not followed to the end. This uses future information."""
    drop_later_outcomes: bool = False
    """Drop people whose outcome is after the end of follow-up. This uses future information."""
    valid_for: Duration = 90
    """How long after the index date a person stays on a worklist."""
    max_control_rows: Annotated[int, Field(ge=1)] = 500_000
    """With `every`: rows without the outcome are sampled, with weights, down to about this many."""

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        shorthand_keys = [
            key for key in ("index", "outcome") if isinstance(data.get(key), str | list)
        ]
        return {**data, **{key: {"events": data[key]} for key in shorthand_keys}}

    @model_validator(mode="after")
    def _check_ranges(self) -> Self:
        follow_up = self.outcome.follow_up
        if self.start and self.end and self.start > self.end:
            raise ValueError("start is after end.")
        if self.min_age is not None and self.max_age is not None and self.min_age > self.max_age:
            raise ValueError("min_age is above max_age.")
        if follow_up is None and (self.complete_follow_up or self.drop_later_outcomes):
            raise ValueError("complete_follow_up and drop_later_outcomes need outcome.follow_up.")
        if follow_up is not None and self.landmark >= follow_up:
            raise ValueError("landmark must come before the end of outcome.follow_up.")
        if follow_up is not None and self.gap_days >= follow_up:
            raise ValueError(
                f"outcome.gap ({self.gap_days} days) must be shorter than outcome.follow_up "
                f"({follow_up} days)."
            )
        return self

    @model_validator(mode="after")
    def _check_schedule(self) -> Self:
        if not self.index.every:
            if self.max_control_rows != Cohort.model_fields["max_control_rows"].default:
                raise ValueError("max_control_rows applies only with index.every.")
        elif self.start is None:
            raise ValueError("index.every needs start, the first index date.")
        elif self.landmark:
            raise ValueError("landmark does not apply with index.every. Use outcome.gap.")
        return self

    @property
    def gap_days(self) -> int:
        """The number of days after an index date in which an outcome excludes the row."""
        if self.outcome.gap is None:
            return _DEFAULT_GAP_DAYS if self.index.every else 0
        return self.outcome.gap

    @property
    def concepts(self) -> tuple[str, ...]:
        """Every concept that the cohort reads."""
        rules = (rule.require or rule.exclude for rule in self.rules)
        return get_concept_names(
            self.index.events, self.index.together_with, *rules, self.outcome.events
        )
