"""Scoring of the people who are eligible on a date."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date

import numpy as np

from pancrisk.cohort import BuiltCohort, FlowStep, build_cohort_on_date
from pancrisk.cohort.history import iter_cohort_blocks
from pancrisk.core.formula import Formula
from pancrisk.core.table import Column, Note, Table
from pancrisk.errors import InputError
from pancrisk.model import Model, Prediction
from pancrisk.records import Records
from pancrisk.spec.cohort import Cohort
from pancrisk.spec.features import Feature, resolve_dependencies
from pancrisk.utils.typing import Bools


@dataclass(frozen=True, slots=True)
class ScoredCohort:
    model: Model
    """The model, with the inputs that the records cannot supply marked as unavailable."""
    table: Table
    """`person_id`, `index_date` and the features as of each person's index date."""
    prediction: Prediction
    dates: Mapping[str, Column]
    """By feature, the date of the record that supplied its value."""
    flow: Sequence[FlowStep]
    notes: Sequence[Note]
    unavailable: Mapping[str, str]
    """The reason for each column that the records cannot supply."""


def get_cohort_definition(model: Model) -> Cohort:
    """Return the model's cohort definition, raising `InputError` if it cannot be applied to
    records.
    """
    if model.definitions.cohort is None:
        raise InputError(
            f"{model.name} does not define how its inputs are extracted from records. "
            "Score a table with `pancrisk score` instead."
        )
    if any(concept.file for concept in model.definitions.concepts.values()):
        raise InputError(f"{model.name} references a code-list file, but must contain its codes.")
    return model.definitions.cohort


def select_required_definitions(
    model: Model,
) -> tuple[Mapping[str, Feature], Mapping[str, Formula]]:
    """Return the features and derived columns that the inputs and `keep` filters depend on."""
    definitions = model.definitions
    names = [model_input.name for model_input in model.inputs]
    names += [name for formula in definitions.keep.values() for name in formula.names]
    return resolve_dependencies(names, definitions.features, definitions.derived)


def score_eligible(model: Model, records: Records, on: date) -> ScoredCohort:
    """Score the people eligible on the date `on`, ignoring all later records.

    `records` must have been opened with `model.definitions.concepts`.
    """
    features, derived = select_required_definitions(model)
    cohort = build_cohort_on_date(records, get_cohort_definition(model), features, derived, on)
    return _score_cohort(model, cohort)[0]


def iter_scored_blocks(
    model: Model, records: Records, dates: Sequence[date]
) -> Iterator[tuple[ScoredCohort, Table]]:
    """Yield the rows that `score_eligible` returns for each of `dates`, in blocks of people.

    Each block comes with its rows' `CohortBlock.follow_up`, and has no `flow` or `dates`.
    """
    features, derived = select_required_definitions(model)
    blocks = iter_cohort_blocks(records, get_cohort_definition(model), features, derived, dates)
    for block in blocks:
        cohort = BuiltCohort(block.table, (), block.notes, block.unavailable, {})
        scored, keep_mask = _score_cohort(model, cohort)
        yield scored, block.follow_up.take(keep_mask)


def _score_cohort(model: Model, cohort: BuiltCohort) -> tuple[ScoredCohort, Bools]:
    """Return the scores of the rows that pass the model's `keep` filters, and their mask."""
    flow, keep_mask = list(cohort.flow), np.ones(len(cohort.table), np.bool_)
    for label, formula in model.definitions.keep.items():
        # A filter on the outcome or follow-up has no column yet, and is skipped.
        if all(name in cohort.table for name in formula.names):
            keep_mask &= formula.evaluate_mask(cohort.table)
            if flow:
                remaining_count = int(keep_mask.sum())
                flow.append(FlowStep(label, flow[-1].remaining - remaining_count, remaining_count))
    model = model.mark_unavailable(cohort.unavailable.keys() & model.indicator_inputs)
    table = cohort.table if keep_mask.all() else cohort.table.take(keep_mask)
    dates = {name: column.take(keep_mask) for name, column in cohort.dates.items()}
    scored = ScoredCohort(
        model, table, model.predict(table), dates, flow, cohort.notes, cohort.unavailable
    )
    return scored, keep_mask
