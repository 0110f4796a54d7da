"""The interface that format readers implement: SQL for people, periods and events, and code mappings."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import polars as pl

from pancrisk.core.table import Note
from pancrisk.spec.sources import Context as Context

Code = tuple[str, str]
"""A code system, and a code normalised by `normal_code`."""

CLINICAL_DOMAINS = ("condition", "observation", "measurement", "procedure")
"""The domains that one stream of SNOMED or Read codes can contain."""


class Ancestor(NamedTuple):
    """A concept of a vocabulary that is at or above a record's own."""

    codes: tuple[Code, ...]
    name: str


class CodeMapping(NamedTuple):
    """The interpretation of all rows that share one combination of a stream's keys."""

    label: str
    """The display label, used if the code is unrecognised."""
    domains: tuple[str, ...] = ()
    """The domains in which the code can occur."""
    codes: tuple[Code, ...] = ()
    ancestors: tuple[Code, ...] = ()
    answers: tuple[Code, ...] = ()
    """Coded results. They match observations only, as "family history: cancer" is no cancer."""
    concept: str | None = None
    """The concept name, if the user mapped it explicitly."""
    unit: str = ""
    text: str | None = None
    expandable: bool = False
    """Whether a vocabulary provides ancestors, so that a product resolves to its ingredients."""
    unused_reason: str = ""
    """The reason that these rows are not used, as the text that follows their count in a note."""
    context: Context = "current"
    """Set by a reader when a type column or the resource type qualifies `codes` and `concept`.
    A marker code with a coded answer ("history of" + value) needs none: see `records.context`."""
    answer_ancestors: tuple[Code, ...] = ()
    listed_codes: tuple[Code, ...] = ()
    """The subset of `codes` that came from one cell of several codes. Each is a separate finding."""
    name: str = ""
    """The name of the code, from a vocabulary or the records."""
    named_ancestors: tuple[Ancestor, ...] = ()
    """Every ancestor, if the records were opened with `all_ancestors`."""


@dataclass(frozen=True, slots=True)
class EventStream:
    """Dated events that share one schema."""

    name: str
    select: str
    """SQL that selects person, day, value, text and the keys, which are never null."""
    keys: tuple[str, ...]
    describe: Callable[[pl.DataFrame], Sequence[CodeMapping]]
    """Returns one `CodeMapping` for each distinct row of keys."""
    is_complete: bool = True
    """Whether the stream is complete for its domains, so that an absent code is informative."""
    has_values: bool = True
    """False if `value` is always null."""
    single_precision: bool = False
    has_entry_dates: bool = False
    """Whether `select` also returns `entered`: the day on which the record was made, or null."""
    has_comparators: bool = False
    """Whether `select` also returns `comparator`: -1 for `<value`, 1 for `>value`, else 0."""


@dataclass(slots=True)
class Source:
    people: str
    """SQL that selects person (any type), person_id (text), sex, birth, death, acceptable (0 or 1)."""
    streams: list[EventStream]
    periods: str | None = None
    """SQL that selects person, first_day, last_day and collected_to. Null is unknown or not ended."""
    attributes: dict[str, str] = field(default_factory=dict)
    """By name, SQL that selects person and value (text)."""
    ends_every_period: bool = False
    """Whether the format requires an end date even for people who are still registered."""
    inactive: str | None = None
    """SQL that selects each person who has left, on no stated date."""
    extracted: int | None = None
    complete: tuple[str, ...] = ()
    """Domains that are known to be complete, even if they contain no events."""
    notes: list[Note] = field(default_factory=list)


def make_row_describer(
    describe_row: Callable[..., CodeMapping],
) -> Callable[[pl.DataFrame], Sequence[CodeMapping]]:
    """Return a `describe` function that calls `describe_row` with each row's keys, in order."""
    return lambda keys: [describe_row(*row) for row in keys.iter_rows()]


def build_count_notes(counts: Mapping[str, int]) -> list[Note]:
    return [Note(text, count) for text, count in counts.items() if count]
