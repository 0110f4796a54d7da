"""Queries for the events that match indexed groups of findings."""

import math
from collections.abc import Mapping, Sequence

import polars as pl

from pancrisk.errors import InputError
from pancrisk.records.concept_events import ConceptEvents
from pancrisk.records.records import Records
from pancrisk.spec.cohort import Finding
from pancrisk.spec.features import Feature

_SCHEMA = {
    "selection": pl.Int32, "concept": pl.Int32, "concept_index": pl.Int32, "low": pl.Float64,
    "high": pl.Float64, "text": pl.String, "sex": pl.String,
}  # fmt: skip


def select_findings(
    records: Records,
    concept_events: ConceptEvents,
    selections: Sequence[Sequence[Finding]],
    *,
    undated: bool = False,
    constants: Mapping[str, Sequence[int]] | None = None,
) -> str:
    """Return SQL for person, day, known_from, concept, selection, concept_index, value and text.

    `selection` is an index into `selections`, and `concept_index` into its finding's concepts.
    Each of `constants` is a further column, with one value per selection.
    """
    rows = [
        (
            number,
            concept_events.concept_ids[concept],
            position,
            *_get_limits(finding),
            text and text.strip().lower(),
            finding.sex,
        )
        for number, findings in enumerate(selections)
        for finding in findings
        for position, concept in enumerate(finding.concept)
        for text in finding.text or (None,)
    ]
    frame = pl.DataFrame(rows, schema=_SCHEMA, orient="row")
    constant_columns = ""
    for name, values in (constants or {}).items():
        frame = frame.with_columns(pl.Series(name, values, pl.Int32).gather(frame["selection"]))
        constant_columns += f", s.{name}"
    conditions = {
        "low": "f.compared >= s.low",
        "high": "f.compared <= s.high",
        "text": "f.text = s.text",
        "sex": "p.sex = s.sex",
    }
    used = [
        f"(s.{key} IS NULL OR {test})" for key, test in conditions.items() if frame[key].count()
    ]
    names = [name for findings in selections for finding in findings for name in finding.concept]
    by_sex = f"JOIN {records.person_table} p ON p.person = f.person" if frame["sex"].count() else ""
    return f"""
        SELECT f.person, f.day, f.known_from, f.concept, s.selection, s.concept_index,
            f.value, f.text {constant_columns}
        FROM ({concept_events.select(names, undated=undated)}) f
        JOIN {records.engine.load_frame(frame)} s ON s.concept = f.concept
        {by_sex} WHERE {" AND ".join(used) or "1 = 1"}"""


def get_finding(feature: Feature) -> Finding:
    return Finding.model_construct(**{key: getattr(feature, key) for key in Finding.model_fields})


def _get_limits(finding: Finding) -> tuple[float | None, float | None]:
    above, below = finding.above, finding.below
    return (
        finding.at_least if above is None else math.nextafter(above, math.inf),
        finding.at_most if below is None else math.nextafter(below, -math.inf),
    )


def get_common_unit(
    concept_events: ConceptEvents, concepts: Sequence[str], description: str
) -> str | None:
    """Return the unit of `concepts`. Raise `InputError`, naming `description`, if their units differ."""
    units = {concept_events.quantities[name].unit for name in concepts}
    if len(units) > 1 or "mixed units" in units:
        raise InputError(
            f"{description} pools values of {', '.join(concepts)}, which are in different units. "
            "Give each its own entry."
        )
    return units.pop() or None
