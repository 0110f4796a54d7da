"""Describe a cohort, its features and its code lists in prose."""

from collections.abc import Iterator, Mapping, Sequence

from pancrisk.cohort.labels import format_findings
from pancrisk.core.formatting import format_duration
from pancrisk.core.formula import Formula
from pancrisk.document.blocks import Block, Paragraph, ReportTable, Row, Section
from pancrisk.spec.cohort import Cohort
from pancrisk.spec.concepts import ConceptSpec
from pancrisk.spec.features import Feature, resolve_dependencies

_PICK_DESCRIPTIONS = {
    "first": "the first record of",
    "first-eligible": "the first eligible record of",
    "random-date": "the first eligible record, from a seeded random date on, of",
    "random": "a seeded random choice among the records of",
}
_TAKE_DESCRIPTIONS = {
    "any": "Any record of",
    "count": "Days with a record of",
    "days_since": "Days since the last record of",
    "days_since_first": "Days since the first record of",
    "change": "Change in",
    "rate": "Yearly rate of change in",
    "which": "The latest of",
    "text": "Recorded text of",
}


def iter_cohort_sentences(cohort: Cohort) -> Iterator[str]:
    index = cohort.index
    together_clause = ""
    if index.within is not None:
        together_clause = (
            f", with {format_findings(index.together_with)} within {format_duration(index.within)}"
        )
    dates = f" from {cohort.start}" if cohort.start else ""
    dates += f" up to {cohort.end}" if cohort.end else ""
    if index.every:
        yield (
            f"The index dates were every {index.every.removeprefix('1 ')}{dates}, and each person "
            "had a row for each date on which they were eligible."
        )
    else:
        yield (
            f"The index date was {_PICK_DESCRIPTIONS[index.pick]} "
            f"{format_findings(index.events)}{together_clause}{dates}."
        )
    criteria = [] if cohort.min_age is None else [f"age {cohort.min_age} or more"]
    if cohort.max_age is not None:
        criteria.append(f"age {cohort.max_age} or less")
    if cohort.registered:
        criteria.append(f"{format_duration(cohort.registered)} of registration")
    criteria += [
        f"{'' if rule.require else 'no '}{format_findings(rule.require or rule.exclude)}"
        + (f" on {rule.times} or more days" if rule.times > 1 else "")
        + f" {_describe_window(rule.window)}"
        for rule in cohort.rules
    ]
    yield f"Entry needed: {'; '.join([*criteria, 'no earlier outcome'])}."
    outcome = cohort.outcome
    follow_up_clause = f", within {format_duration(outcome.follow_up)}" if outcome.follow_up else ""
    yield (
        f"The outcome was the first record of {format_findings(outcome.events)} "
        f"after the index date{follow_up_clause}."
    )
    if outcome.morphology:
        yield f"Where morphology was recorded, it had to be one of: {', '.join(outcome.morphology)}."
    if cohort.gap_days:
        yield (
            f"A row was left out if the outcome came within {format_duration(cohort.gap_days)}, so "
            "that the investigation of the cancer itself is not what the model detects. The risks "
            "are of a diagnosis after that gap."
        )
    if cohort.landmark:
        yield f"Only people followed and free of the outcome through day {cohort.landmark} were kept."
    if cohort.complete_follow_up or cohort.drop_later_outcomes:
        yield "Eligibility depended on later follow-up, which is not known at the index date."


def build_definitions_section(
    inputs: Sequence[str],
    features: Mapping[str, Feature],
    derived: Mapping[str, Formula],
    concepts: Mapping[str, ConceptSpec],
) -> Section | None:
    """Tabulate the definition of each of `inputs`, and every code list in `concepts`."""
    used_features, formulas = resolve_dependencies(inputs, features, derived)
    definition_rows: list[Row] = [
        [
            name,
            _describe_feature(used_features[name]) if name in used_features else str(derived[name]),
        ]
        for name in dict.fromkeys([*inputs, *formulas, *used_features])
        if name in used_features or name in derived
    ]
    blocks: list[Block] = []
    if definition_rows:
        blocks.append(
            ReportTable(
                "definitions",
                "How each column was made",
                ["Column", "Definition"],
                definition_rows,
                prose=True,
            )
        )
    code_rows = [
        row for name in sorted(concepts) for row in _describe_concept(name, concepts[name])
    ]
    if code_rows:
        note = (
            "An ICD, OPCS or ATC code includes its descendants unless it starts with =. A * marks "
            "a prefix, and a + adds descendants from the vocabulary."
        )
        blocks += [
            Paragraph(
                "The code lists that come with pancrisk are model-labelled and have had no clinical "
                "review. Have a clinician check those below against local coding."
            ),
            ReportTable(
                "codes", "Code lists", ["Concept", "System", "Codes"], code_rows, note, prose=True
            ),
        ]
    return Section("definitions", "Definitions", blocks, part="appendix") if blocks else None


def _describe_concept(name: str, concept: ConceptSpec) -> list[Row]:
    """Return the rows of the table of code lists. CPRD's opaque identifiers are only counted."""
    code_lists = {
        "": concept.codes,
        " (left out)": concept.exclude,
        " (left out as descendants)": concept.exclude_descendants,
    }
    rows: list[Row] = []
    for suffix, lists in code_lists.items():
        for system, entries in lists.items():
            is_counted = system in ("MEDCODE", "PRODCODE") and len(entries) > 20
            count_text = f"{len(entries)} codes: see pancrisk check --concept {name}"
            rows.append([name, system + suffix, count_text if is_counted else ", ".join(entries)])
    subjects = {"History of": concept.history_of, "Family history of": concept.family_history_of}
    return rows + [[name, label, ", ".join(names)] for label, names in subjects.items() if names]


def _describe_window(window: tuple[int, int | None], side: str = "before") -> str:
    start_days, end_days = window
    if end_days is None:
        return (
            f"{format_duration(start_days)} or more {side} the index date"
            if start_days
            else f"at any time {side} the index date"
        )
    if start_days:
        return f"{start_days} to {end_days} days {side} the index date"
    return (
        f"in the {format_duration(end_days).removeprefix('1 ')} {side} the index date"
        if end_days
        else "on the index date"
    )


def _describe_feature(feature: Feature) -> str:
    if feature.person:
        return f"The person's {feature.person.replace('_', ' ')} at the index date"
    take = feature.take[0]
    text = (
        f"{_TAKE_DESCRIPTIONS.get(take, f'{take.capitalize()} value of')} "
        f"{format_findings([feature])} "
    )
    text += _describe_window(feature.span, "after" if feature.after else "before")
    if feature.times:
        text += f", on {feature.times} or more days"
    if feature.baseline:
        text += f", from the last value {_describe_window(feature.baseline)}"
    if feature.nearest_to is not None:
        text += f", taking the value nearest to {format_duration(feature.nearest_to)} from it"
    return text
