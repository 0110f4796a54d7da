"""The result of the data check, and its text form."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from pancrisk.cohort.summary import format_note_lines
from pancrisk.core.table import Note
from pancrisk.records.code_review import CodeUsage, ConceptReview
from pancrisk.records.summary import Unrecognised
from pancrisk.utils.display import SummaryDisplayable

_FORMAT_LABELS = {"omop": "OMOP", "meds": "MEDS", "fhir": "FHIR", "aurum": "CPRD Aurum"}


@dataclass(frozen=True, slots=True, kw_only=True)
class DataCheckResult(SummaryDisplayable):
    """The result of `check`. Its counts are exact, so it must not leave the secure environment.

    Attributes
    ----------
    format : str
        The format of the records, or "table".
    people, events : int
        The number of people (or table rows), and of dated records.
    last_date : str or None
        The date on which the records end.
    concepts : mapping
        The number of people with each concept that the records can express.
    inexpressible : mapping
        The reason why each other concept cannot be counted.
    partly_searched : mapping
        For a concept with no match, the reason why only some records could be searched.
    reviews : mapping
        The matched and similar codes of each reviewed concept.
    unrecognised_codes, unrecognised_units : sequence
        The most frequent codes that are in no concept, and units that cannot be converted.
    columns : mapping
        The kind, unit and missing count of each table column.
    notes : sequence of Note
        Rows and values that were excluded or changed.
    unavailable : mapping or None
        With a study, the reason for each variable or rule that the data cannot supply.
    simulated : str or None
        The warning to display if the data are simulated.
    """

    format: str
    people: int
    events: int
    last_date: str | None = None
    concepts: Mapping[str, int] = field(default_factory=dict)
    inexpressible: Mapping[str, str] = field(default_factory=dict)
    partly_searched: Mapping[str, str] = field(default_factory=dict)
    reviews: Mapping[str, ConceptReview] = field(default_factory=dict)
    unrecognised_codes: Sequence[Unrecognised] = ()
    unrecognised_units: Sequence[Unrecognised] = ()
    columns: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    notes: Sequence[Note] = ()
    unavailable: Mapping[str, str] | None = None
    simulated: str | None = None

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        name = _FORMAT_LABELS.get(self.format, "Mapped files")
        lines = [f"{name}: {self.people:,} people, {self.events:,} records, to {self.last_date}"]
        if self.format == "table":
            lines = [f"A table of {self.people:,} rows"]
        lines += [self.simulated] if self.simulated else []
        if self.reviews:
            return _join_printable([*lines, *self._format_reviews()])
        present_counts = {name: count for name, count in self.concepts.items() if count}
        lines += _format_section(
            "People with each concept", [(count, name) for name, count in present_counts.items()]
        )
        if absent_names := [
            name for name in self.concepts if name not in {*present_counts, *self.partly_searched}
        ]:
            lines += ["", f"Looked for, and found in nobody: {', '.join(absent_names)}"]
        lines += _format_causes("Not found, but", self.partly_searched)
        lines += _format_causes("Cannot be looked for, as", self.inexpressible)
        codes = [(entry.rows, f"{entry.where}: {entry.what}") for entry in self.unrecognised_codes]
        units = [
            (entry.rows, f"{entry.where}: {entry.what or 'no unit'}")
            for entry in self.unrecognised_units
        ]
        missing_counts = [
            (column["missing"], f"{name} ({column['kind']})")
            for name, column in self.columns.items()
        ]
        lines += _format_section("Rows with the commonest codes that are in no concept", codes)
        lines += _format_section(
            "Values not used for their unit (see unit_spellings, missing_units)", units
        )
        lines += _format_section("Missing values in each column", missing_counts)
        lines += format_note_lines(self.notes, self.unavailable or {})
        if self.unavailable == {}:
            lines += ["", "These data can supply everything that the study asks for."]
        return _join_printable(lines)

    def _format_reviews(self) -> Iterator[str]:
        for name, review in self.reviews.items():
            if name in self.inexpressible:
                yield from ["", f"{name} cannot be looked for, as {self.inexpressible[name]}"]
            else:
                yield from ["", f"{name}: {self.concepts[name]:,} people"]
            if name in self.partly_searched:
                yield f"Not found, but {self.partly_searched[name]}"
            yield from _format_codes("People with each matched code", review.matched)
            yield from _format_codes(
                "People with similar codes that are not matched", review.similar
            )


def _format_codes(title: str, usages: Sequence[CodeUsage]) -> list[str]:
    rows = []
    for usage in usages:
        parts = (f"{usage.table}:", usage.system, usage.code, usage.description)
        rows.append((usage.person_count, " ".join(filter(None, parts))))
    return _format_section(title, rows)


def _join_printable(lines: Sequence[str]) -> str:
    return "\n".join("".join(filter(str.isprintable, line)) for line in lines)


def _format_causes(heading: str, cause_by_concept: Mapping[str, str]) -> Iterator[str]:
    for cause in dict.fromkeys(cause_by_concept.values()):
        names = [name for name, other in cause_by_concept.items() if other == cause]
        yield from ["", f"{heading} {cause}: {', '.join(names)}"]


def _format_section(title: str, rows: Sequence[tuple[int, str]]) -> list[str]:
    return ["", title, *(f"{count:>12,}  {text}" for count, text in rows)] if rows else []
