"""Build the analysis table from records and from cohort and feature definitions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date

import numpy as np
from numpy.typing import NDArray

from pancrisk.cohort import labels
from pancrisk.cohort.attributes import build_attribute_column, list_row_inputs
from pancrisk.cohort.availability import DataAvailability, assess_availability
from pancrisk.cohort.code_features import compute_code_columns
from pancrisk.cohort.features import FeaturePlan, FeatureValues, check_memory_limit
from pancrisk.cohort.index_rows import IndexRows, load_index_rows
from pancrisk.cohort.list_membership import find_members_on_date
from pancrisk.cohort.membership import (
    FlowStep,
    Membership,
    build_flow,
    find_study_members,
    get_end_day,
)
from pancrisk.core.dates import to_day_number
from pancrisk.core.formula import Formula
from pancrisk.core.normalization import to_sentence_case
from pancrisk.core.table import Column, Note, Table
from pancrisk.errors import InputError, format_suggestion
from pancrisk.records import sql
from pancrisk.records.concepts import collect_dependencies
from pancrisk.records.records import Records
from pancrisk.spec.all_codes import AllCodes
from pancrisk.spec.cohort import WEIGHT_COLUMN, Cohort, get_concept_names
from pancrisk.spec.concepts import ConceptSpec
from pancrisk.spec.features import (
    RESERVED_COLUMNS,
    Feature,
    expand_features,
    find_post_index_columns,
)
from pancrisk.utils.display import SummaryDisplayable
lazy from pancrisk.cohort.summary import describe_cohort


@dataclass(frozen=True, slots=True)
class BuiltCohort(SummaryDisplayable):
    table: Table
    """person_id, index_date, event (1 the outcome, 2 a competing one), time, then the features.

    A cohort with `every` has sampling_weight after time.
    """
    flow: tuple[FlowStep, ...]
    notes: tuple[Note, ...]
    """A note with a count of 0 is informational."""
    unavailable: Mapping[str, str]
    """Columns that the records cannot supply, and why. They are missing throughout."""
    concepts: Mapping[str, ConceptSpec]
    """Every concept that was used, with its code lists resolved."""
    dates: Mapping[str, Column] = field(default_factory=dict)
    """On a worklist, the date of the record behind each feature."""
    population_fingerprint: str | None = None
    """For a study's cohort, the digest of the records' list of people."""

    def __str__(self) -> str:
        return describe_cohort(self)


def build_cohort(
    records: Records,
    cohort: Cohort,
    features: Mapping[str, Feature] | None = None,
    derived: Mapping[str, Formula] | None = None,
    seed: int = 0,
    all_codes: AllCodes | None = None,
) -> BuiltCohort:
    """Return the cohort with one row per included person and index date, sorted by both."""
    expanded_features = expand_features(features or {})
    availability = check_availability(records, cohort, expanded_features, derived or {})
    members = find_study_members(records, availability.concept_events, cohort, seed)
    return _build_table(
        records, cohort, availability, members, expanded_features, derived or {}, None, all_codes
    )


def build_cohort_on_date(
    records: Records,
    cohort: Cohort,
    features: Mapping[str, Feature],
    derived: Mapping[str, Formula],
    on: date,
) -> BuiltCohort:
    """Return the people who can be scored on the date `on`, with no outcome and no later events."""
    expanded_features, derived = drop_post_index_definitions(features, derived)
    availability = check_availability(records, cohort, expanded_features, derived)
    members = find_members_on_date(records, availability.concept_events, cohort, to_day_number(on))
    return _build_table(
        records, cohort, availability, members, expanded_features, derived, to_day_number(on)
    )


def drop_post_index_definitions(
    features: Mapping[str, Feature], derived: Mapping[str, Formula]
) -> tuple[dict[str, Feature], dict[str, Formula]]:
    """Return the single features and the formulas that read nothing after the index date."""
    post_index_names = find_post_index_columns(features, derived)
    return (
        {
            name: item
            for name, item in expand_features(features).items()
            if name not in post_index_names
        },
        {name: item for name, item in derived.items() if name not in post_index_names},
    )


def check_availability(
    records: Records,
    cohort: Cohort,
    features: Mapping[str, Feature],
    derived: Mapping[str, Formula],
) -> DataAvailability:
    """Validate `cohort` and the `derived` formulas before any expensive query runs."""
    valid_names = [*RESERVED_COLUMNS, *features]
    if cohort.index.every and WEIGHT_COLUMN in (*features, *derived):
        raise InputError(f"{WEIGHT_COLUMN} is reserved with index.every. Rename that column.")
    for name, formula in derived.items():
        if name in valid_names:
            raise InputError(f"derived.{name} has the name of another column. Rename it.")
        for input_name in formula.names:
            if input_name not in valid_names:
                raise InputError(
                    f"derived.{name} uses {input_name!r}, which is neither a feature nor derived above "
                    f"it.{format_suggestion(input_name, valid_names)}"
                )
        valid_names.append(name)
    availability = assess_availability(records, cohort, features)
    if availability.blocking:
        causes = "; ".join(
            f"{part} needs {reason}" for part, reason in availability.blocking.items()
        )
        raise InputError(
            f"{records.name} cannot show who belongs in the cohort: {causes}. Add codes under "
            "[concepts], link a file under [[records.events]], or change the definition."
        )
    return availability


def _build_table(
    records: Records,
    cohort: Cohort,
    availability: DataAvailability,
    members: Membership,
    features: Mapping[str, Feature],
    derived: Mapping[str, Formula],
    on: int | None,
    all_codes: AllCodes | None = None,
) -> BuiltCohort:
    engine, names = records.engine, list_row_inputs(features.values())
    if on is None:
        # A scheduled date is a scoring date, so nothing that is entered after it is visible.
        as_of = "day" if cohort.index.every else sql.OPEN_END_DAY
        names += ["event", "duration"]
    else:
        as_of = on
    select = f"""
        SELECT {", ".join(["person", "day", *names])}, {as_of} AS as_of
        FROM ({members.included_query}) m"""
    rows = load_index_rows(records, select, names)
    check_memory_limit(features, len(rows), records.memory)
    builder = TableBuilder(
        records, cohort, availability, features, derived, members.notes, dated=on is not None
    )
    outcome_columns = _create_outcome_columns(cohort, members, rows) if on is None else {}
    row_columns, notes = builder.create_row_columns(rows)
    until = get_end_day(records, cohort) if on is None else on
    blocks = builder.plan.iter_values(records, rows, until)
    values = builder.plan.concatenate(blocks, len(rows))
    table, unavailable = builder.create_table(row_columns | outcome_columns, values, notes)
    if all_codes is not None:
        code_columns, code_notes = compute_code_columns(
            records,
            rows,
            all_codes,
            index_concepts=get_concept_names(cohort.index.events, cohort.index.together_with),
            until=until,
            reserved_names=table.columns,
        )
        notes = (*notes, *code_notes)
        table = replace(table, sparse=code_columns, notes=notes)
    steps = build_flow(records, cohort, members)
    if unsampled_count := steps[-1].remaining - len(rows.people):
        steps += (FlowStep("No row in the sample", unsampled_count, len(rows.people)),)
    for temp_table in (rows.person_table, members.table):
        engine.drop_table(temp_table)
    return BuiltCohort(
        table, steps, notes, unavailable,
        collect_dependencies(availability.concepts, records.concepts),
        builder.plan.create_date_columns(values),
    )  # fmt: skip


class TableBuilder:
    """Assembles tables from index rows and the kernel's output. `features` must be expanded."""

    def __init__(
        self,
        records: Records,
        cohort: Cohort,
        availability: DataAvailability,
        features: Mapping[str, Feature],
        derived: Mapping[str, Formula],
        member_notes: Sequence[Note],
        *,
        dated: bool = False,
    ) -> None:
        self._records, self._features, self._derived = records, features, derived
        self._unavailable = availability.unavailable
        self._notes = (*records.notes, *availability.notes, *member_notes)
        event_features = {
            name: feature
            for name, feature in features.items()
            if not feature.person and name not in self._unavailable
        }
        index_concepts = get_concept_names(cohort.index.events, cohort.index.together_with)
        self.plan = FeaturePlan(
            availability.concept_events, event_features, index_concepts, dated=dated
        )

    def create_row_columns(self, rows: IndexRows) -> tuple[dict[str, Column], tuple[Note, ...]]:
        """Return the columns that need no events, and all the notes."""
        person_ids, notes = rows.people["person_id"].to_list(), list(self._notes)
        columns = {
            "person_id": Column(
                "category", rows.columns["person_index"], person_ids, label="Person"
            ),
            "index_date": Column("date", rows.columns["day"], label="Index date"),
        }
        missing_values = np.full(len(rows) if self._unavailable else 0, np.nan, np.float32)
        for name, feature in self._features.items():
            if name in self._unavailable:
                label = labels.format_feature(name, feature)
                columns[name] = _create_missing_column(feature, missing_values, label)
            elif feature.person:
                column = build_attribute_column(self._records, feature.person, rows, notes)
                columns[name] = replace(column, label=labels.format_feature(name, feature))
        return columns, tuple(notes)

    def create_table(
        self, row_columns: Mapping[str, Column], values: FeatureValues, notes: tuple[Note, ...]
    ) -> tuple[Table, dict[str, str]]:
        """Return the table with its derived columns, and the reason for each unavailable column."""
        columns = {**row_columns, **self.plan.create_columns(values)}
        names = [*(name for name in row_columns if name not in self._features), *self._features]
        source = f"the cohort from {self._records.name}"
        table = Table({name: columns[name] for name in names}, source, notes=notes)
        unavailable = dict(self._unavailable)
        for name, formula in self._derived.items():
            column = formula.evaluate(table)
            unavailable_inputs = [
                input_name for input_name in formula.names if input_name in unavailable
            ]
            if unavailable_inputs and column.get_missing_mask().all():
                unavailable[name] = unavailable[unavailable_inputs[0]]
            table = table.with_columns(
                {name: replace(column, label=to_sentence_case(labels.format_name(name)))}
            )
        return table, unavailable


def _create_outcome_columns(
    cohort: Cohort, members: Membership, rows: IndexRows
) -> dict[str, Column]:
    events = rows.columns["event"].astype(np.int8)
    columns = {
        "event": Column("number", events, label="Event"),
        "time": Column("number", rows.columns["duration"], unit="days", label="Follow-up"),
    }
    if cohort.index.every:
        weights = np.where(events == 1, 1.0, members.control_weight)
        columns[WEIGHT_COLUMN] = Column("number", weights, label="Sampling weight")
    return columns


def _create_missing_column(
    feature: Feature, missing_values: NDArray[np.float32], label: str
) -> Column:
    take = feature.take[0]
    if feature.person in ("ethnicity", "region", "practice") or take in ("which", "text"):
        levels = feature.concept if take == "which" else ()
        return Column("category", missing_values, levels, label=label)
    return Column(
        "flag" if take == "any" and not feature.person else "number", missing_values, label=label
    )
