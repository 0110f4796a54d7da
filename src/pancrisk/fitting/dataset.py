"""Prepares the rows and columns of a table that a study analyses."""

import hashlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from pancrisk.core.formula import Formula
from pancrisk.core.table import Column, RowSelector, Table
from pancrisk.document.row_counts import ExcludedRowCount
from pancrisk.errors import InputError
from pancrisk.fitting.censoring import UnfollowedRange, analyze_censoring
from pancrisk.fitting.outcome import Outcome, find_known_outcomes, read_outcome
from pancrisk.fitting.person_identifier import find_person_column
from pancrisk.fitting.sampling import (
    compute_sampling_weights,
    has_cohort_weights,
    read_weights,
    resolve_weights_column,
)
from pancrisk.fitting.variables import (
    Variable,
    build_variable,
    choose_candidates,
    get_missing_limit,
    match_columns,
    to_category,
)
from pancrisk.spec.cohort import INDEX_DATE_COLUMN, WEIGHT_COLUMN
from pancrisk.spec.dataset_settings import DatasetSettings
from pancrisk.spec.features import find_post_index_columns, resolve_dependencies
from pancrisk.spec.modelling import OutcomeRules
from pancrisk.spec.study import Study

MIN_EVENT_COUNT = 10

_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True, slots=True)
class Dataset:
    """The analysis data, with rows sorted by content so that a file's order affects no result."""

    table: Table
    """Every column, the derived ones too. `row_numbers` leads back to the user's file."""
    outcome: Outcome
    variables: Mapping[str, Variable]
    """The candidate predictors."""
    forced: Sequence[str]
    person_column: str | None
    removed: Sequence[tuple[str, int]]
    """Each exclusion reason, in order, with its row count."""
    fingerprint: str
    unfollowed_ranges: Sequence[UnfollowedRange] = ()

    def __len__(self) -> int:
        return len(self.outcome.event)

    @property
    def person(self) -> NDArray[np.intp] | None:
        """Each row's person, where some people have more than one row."""
        return self.outcome.person

    @property
    def person_count(self) -> int:
        return len(self) if self.person is None else len(np.unique(self.person))

    def take(self, rows: RowSelector) -> Dataset:
        return replace(self, table=self.table.take(rows), outcome=self.outcome.take(rows))

    def refit_censoring(self) -> Dataset:
        """Return this dataset with a censoring model that is estimated from its own rows only."""
        names = [*self.variables]
        # A code that came into use late marks an unfollowed period, and codes are not screened.
        if self.table.sparse is not None and INDEX_DATE_COLUMN in self.table:
            names.append(INDEX_DATE_COLUMN)
        ratio, ranges = analyze_censoring(self.table, names, self.outcome, find_ranges=True)
        outcome = replace(self.outcome, censoring_ratio=ratio)
        return replace(self, outcome=outcome, unfollowed_ranges=ranges)

    @property
    def unfollowed_names(self) -> list[str]:
        """The columns that have an unfollowed range."""
        return list(dict.fromkeys(unfollowed.name for unfollowed in self.unfollowed_ranges))


@dataclass(slots=True)
class RowFilter:
    """Applies exclusion criteria to a table's rows in sequence, and counts each."""

    is_kept: NDArray[np.bool_]
    removed: list[tuple[str, int]]
    person: NDArray[np.intp] | None = None
    """Each row's person, where some people have more than one row."""

    def require(self, passes: NDArray[np.bool_], reason: str) -> None:
        is_removed = self.is_kept & ~passes
        if count := int(is_removed.sum()):
            if self.person is not None:
                count = ExcludedRowCount.from_mask(is_removed, self.person)
            self.is_kept &= passes
            self.removed.append((reason, count))
        if not self.is_kept.any():
            raise InputError(f"No rows are left after this step: {reason}. Check [rows] keep.")


def add_derived_columns(table: Table, derived: Mapping[str, Formula]) -> Table:
    """Return `table` with the `derived` columns. An existing column is not overwritten."""
    for name, formula in derived.items():
        if name in formula.names:
            raise InputError(f"[derived] cannot change the column {name!r}. Give a new name.")
        if name not in table:
            formula.check_levels(table.__getitem__)
            table = table.with_columns({name: formula.evaluate(table)})
    return table


def filter_eligible_rows(
    table: Table, keep: Mapping[str, Formula], outcome: OutcomeRules, person: str | None
) -> RowFilter:
    """Select the rows that satisfy `keep`, have a recorded outcome and are not duplicates."""
    if not len(table):
        raise InputError(f"{table.source} has no rows.")
    row_filter = RowFilter(np.ones(len(table), np.bool_), [])
    if person is not None and (codes := encode_persons(table, person)) is not None:
        row_filter.person = codes
        if codes.max() + 1 < 2 * MIN_EVENT_COUNT <= len(codes):
            raise InputError(
                f"{table.source}: too few people. {person!r} has only {codes.max() + 1} distinct "
                f"values, and at least {2 * MIN_EVENT_COUNT} people are needed. Add data or, if that "
                "column does not identify people, name the right one as person in [rows]."
            )
        is_first = np.zeros(len(table), np.bool_)
        is_first[np.unique(_hash_rows(table, table.columns), return_index=True)[1]] = True
        row_filter.require(
            is_first | table[person].get_missing_mask(), "Repeats a row in every column used"
        )
    for label, formula in keep.items():
        formula.check_levels(table.__getitem__)
        row_filter.require(formula.evaluate_mask(table), f"Does not meet: {label}")
    row_filter.require(find_known_outcomes(table, outcome), "Outcome not recorded")
    return row_filter


def exclude_zero_weights(row_filter: RowFilter, weights: Column) -> None:
    row_filter.require((weights.values != 0) | (weights.kind == "category"), "Has a weight of 0")


def resolve_person_column(
    table: Table, named: str | None, excluded: Collection[str] = ()
) -> str | None:
    """Return the column `named`, else one detected outside `excluded`. An empty `named` disables
    it.
    """
    name = table.person_column if named is None else named
    if name is None:
        return find_person_column(table, excluded)
    if name:
        table[name]
    return name or None


def prepare_dataset(table: Table, study: Study | DatasetSettings) -> Dataset:
    table = add_derived_columns(table, _filter_available_formulas(table, study))
    rules = study.predictors
    other_roles = {*rules.candidates, *rules.forced, *study.derived, study.outcome.time or ""}
    weights_column = resolve_weights_column(table, study.rows.weights)
    other_roles.add(weights_column or "")
    person = resolve_person_column(table, study.rows.person, other_roles)
    row_filter = filter_eligible_rows(table, study.rows.keep, study.outcome, person)
    if weights_column is not None:
        exclude_zero_weights(row_filter, table[weights_column])
    outcome_formulas = resolve_dependencies(
        [study.outcome.event, study.outcome.time or ""], {}, study.derived
    )[1]
    outcome_sources = {name for formula in outcome_formulas.values() for name in formula.names}
    names = choose_candidates(
        table, rules, _get_prohibited_columns(table, study, person), outcome_sources
    )
    forced = [name for name in names if name in rules.forced]
    for name in (*rules.categorical, *rules.reference):
        table[name]
    if isinstance(rules.max_missing, dict) and study.cohort is None:
        for pattern in rules.max_missing:
            match_columns(table, pattern)
    if study.imputation.method == "complete-cases":
        missing_masks = [(name, table[name].get_missing_mask()) for name in names]
        required_masks = [
            mask
            for n, mask in missing_masks
            if mask[row_filter.is_kept].mean() < get_missing_limit(n, rules, forced)
        ]
        row_filter.require(~np.any(required_masks, axis=0), "A predictor is missing")

    outcome_columns = [name for name in (study.outcome.event, study.outcome.time) if name]
    model_hashes = _hash_rows(table, [*names, *outcome_columns])[row_filter.is_kept]
    other_hashes = _hash_rows(table, table.columns.keys() - {*names, *outcome_columns})[
        row_filter.is_kept
    ]
    order = np.lexsort((other_hashes, model_hashes))
    table = table.take(np.flatnonzero(row_filter.is_kept)[order])
    categories = [n for n in names if table[n].kind == "category" or n in rules.categorical]
    table = table.with_columns({name: to_category(table[name]) for name in categories})

    outcome = read_outcome(table, study.outcome)
    require_events(table, outcome, study.outcome)
    variables = {
        name: build_variable(name, table[name], rules.reference.get(name)) for name in names
    }
    weights = None if weights_column is None else read_weights(table, weights_column)
    outcome = replace(outcome, person=None if person is None else encode_persons(table, person))
    prevalence = study.outcome.prevalence
    outcome = replace(outcome, weights=compute_sampling_weights(outcome, weights, prevalence))
    layout = [
        (name, variable.kind, variable.unit, variable.levels)
        for name, variable in variables.items()
    ]
    digest = hashlib.sha256(repr(layout).encode() + (model_hashes ^ other_hashes)[order].tobytes())
    for name, stored in table.sparse.columns.items() if table.sparse else ():
        digest.update(name.encode() + stored.row_indices.tobytes())
        digest.update(stored.entries.values.tobytes())
    dataset = Dataset(
        table=table,
        outcome=outcome,
        variables=variables,
        forced=forced,
        person_column=person,
        removed=row_filter.removed,
        fingerprint=digest.hexdigest()[:16],
    ).refit_censoring()
    if dataset.outcome.censoring_ratio is None or prevalence is None:
        return dataset
    # The model of censoring changes the estimated risk, which must again equal `prevalence`.
    weights = compute_sampling_weights(dataset.outcome, weights, prevalence)
    return replace(dataset, outcome=replace(dataset.outcome, weights=weights))


def _filter_available_formulas(table: Table, study: Study | DatasetSettings) -> dict[str, Formula]:
    """Return the derived formulas, except those of a cohort study whose columns `table` lacks."""
    available_columns, usable = set(table.columns), {}
    for name, formula in study.derived.items():
        if study.cohort is None or available_columns.issuperset(formula.names):
            usable[name] = formula
            available_columns.add(name)
    return usable


def _get_prohibited_columns(
    table: Table, study: Study | DatasetSettings, person: str | None
) -> dict[str, str]:
    outcome_columns = {study.outcome.event: "it is the outcome"}
    if study.outcome.time is not None:
        outcome_columns[study.outcome.time] = "it is the time to the outcome"
    reasons = {} if person is None else {person: "it is the identifier of a person"}
    if study.rows.weights is not None:
        reasons[study.rows.weights] = "it is the sampling weight"
    if has_cohort_weights(table):
        reasons[WEIGHT_COLUMN] = "it is the sampling weight"
    if study.cohort is not None:
        post_index_names = find_post_index_columns(study.features, study.derived)
        reasons |= dict.fromkeys(post_index_names, "it is not known until after the index date")
    outcome_dependent, source = set(outcome_columns), study.outcome.event
    for name, formula in reversed([*study.derived.items()]):
        if name == source and len(formula.names) == 1:
            source = formula.names[0]
            reasons[source] = "the outcome is derived from it"
            outcome_dependent.add(source)
    for name, formula in study.derived.items():
        if outcome_dependent.intersection(formula.names):
            outcome_dependent.add(name)
            reasons[name] = "it is derived from the outcome"
    return reasons | outcome_columns


def require_events(table: Table, outcome: Outcome, rules: OutcomeRules) -> None:
    cases = int(outcome.cases.sum())
    for count, side in ((cases, "with"), (len(table) - cases, "without")):
        if count < MIN_EVENT_COUNT:
            by = " by the horizon" if rules.horizon else ""
            raise InputError(
                f"{table.source}: too few events. {rules.event!r} has {count} rows {side} the "
                f"outcome{by}, and a model needs at least {MIN_EVENT_COUNT}. Check [outcome], add "
                "data, or use a published model with `pancrisk score`."
            )


def encode_persons(table: Table, name: str) -> NDArray[np.intp] | None:
    """Return each row's person code, or None if no person repeats. A missing identifier is unique."""
    ids, codes = np.unique(table[name].values, return_inverse=True, equal_nan=False)
    return None if len(ids) == len(codes) else codes


def _hash_rows(table: Table, names: Iterable[str]) -> NDArray[np.uint64]:
    hashes = np.zeros(len(table), np.uint64)
    for name in sorted(names):
        values = np.add(table[name].values, 0.0, dtype=np.float64)  # a copy, with no -0
        values[np.isnan(values)] = np.inf
        hashes ^= values.view(np.uint64)
        hashes ^= hashes >> np.uint64(32)
        hashes *= _HASH_MULTIPLIER
        hashes ^= hashes >> np.uint64(29)
        hashes += _HASH_MULTIPLIER
    return hashes
