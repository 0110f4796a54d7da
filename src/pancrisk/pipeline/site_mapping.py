"""Map an external site's columns to a model's inputs, and validate their names and units."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from pancrisk.core.formula import Formula
from pancrisk.core.normalization import normalize_name
from pancrisk.core.table import Table
from pancrisk.errors import InputError
from pancrisk.model import Model
from pancrisk.model.schema import Input
from pancrisk.pipeline.data_loading import LoadedData
from pancrisk.scoring.column_matching import ColumnMatches, add_matched_inputs
from pancrisk.scoring.formatting import iter_note_lines
from pancrisk.scoring.input_matching import (
    check_similar_columns,
    find_column_unit_error,
    is_required,
    list_missing_columns,
)
from pancrisk.scoring.site_columns import compute_site_columns
from pancrisk.spec.modelling import OutcomeRules
from pancrisk.spec.site import Site
from pancrisk.utils.progress import log_notice

_MAX_LISTED_COLUMNS = 20


def add_matched_columns(
    model: Model, loaded_data: LoadedData, site: Site, matched: ColumnMatches
) -> LoadedData:
    """Add the `matched` columns under their inputs' names, and log those that are renamed."""
    table = add_matched_inputs(model, loaded_data.table, matched.matches)
    absent_names = {name for name, choice in site.columns.items() if not choice.column}
    columns = {name: column for name, column in table.columns.items() if name not in absent_names}
    notes = matched.build_notes()
    for line in iter_note_lines(notes):
        log_notice(line)
    return replace(
        loaded_data, table=replace(table, columns=columns), notes=[*loaded_data.notes, *notes]
    )


def add_site_columns(
    model: Model, loaded_data: LoadedData, derived: Mapping[str, Formula]
) -> LoadedData:
    for index, formula in enumerate(derived.values()):
        loaded_data.require_columns(formula.names, list(derived)[:index])
    table, notes = compute_site_columns(model, loaded_data.table, derived)
    return replace(loaded_data, table=table, notes=[*loaded_data.notes, *notes])


def drop_stale_columns(
    table: Table, derived: Mapping[str, Formula], replaced_names: Collection[str]
) -> Table:
    """Drop the `derived` columns that were computed from earlier values of `replaced_names`."""
    stale_names: set[str] = set()
    for name, formula in derived.items():
        if name not in replaced_names and {*replaced_names, *stale_names} & {*formula.names}:
            stale_names.add(name)
    columns = {name: column for name, column in table.columns.items() if name not in stale_names}
    return replace(table, columns=columns)


def check_required_columns(model: Model, loaded_data: LoadedData, outcome: OutcomeRules) -> None:
    """Raise `InputError` listing all missing columns, with a site file template that maps them."""
    inputs = [model_input.name for model_input in model.inputs if is_required(model, model_input)]
    absent_names = [name for name in inputs if name not in loaded_data.table]
    missing_inputs = list_missing_columns(model, absent_names, loaded_data.table.columns)
    outcome_columns = {"event": outcome.event, "time": outcome.time}
    missing_outcome_columns = {
        key: name for key, name in outcome_columns.items() if name and name not in loaded_data.table
    }
    if not (missing_columns := [*missing_outcome_columns.values(), *missing_inputs]):
        return
    lines = []
    if missing_outcome_columns:
        lines += ["[outcome]", *(f'{key} = "its column"' for key in missing_outcome_columns)]
    if missing_inputs:
        lines += ["[derived]", *(f'{name} = "`its column`"' for name in missing_inputs)]
    columns = ", ".join(list(loaded_data.header.columns)[:_MAX_LISTED_COLUMNS])
    raise InputError(
        f"{loaded_data.header.source} has no column "
        f"{' or '.join(map(repr, missing_columns))}. Its columns "
        f"start: {columns}. Name or compute each in a file given as --site:\n" + "\n".join(lines)
    )


def check_inputs(model: Model, loaded_data: LoadedData, site: Site) -> None:
    """Raise `InputError` if an input's unit is implausible or its column seems misspelt."""
    read_keys = set(map(normalize_name, loaded_data.table.columns))
    unmatched_columns = [
        name for name in loaded_data.header.columns if normalize_name(name) not in read_keys
    ]
    for model_input in model.inputs:
        if model_input.name in loaded_data.table:
            _check_unit(model_input, loaded_data.table)
        elif model_input.name not in (*site.columns, *site.unavailable):
            check_similar_columns(
                model, model_input.name, unmatched_columns, loaded_data.table.source
            )


def _check_unit(model_input: Input, table: Table) -> None:
    column = table[model_input.name]
    if model_input.kind != "number" or column.kind != "number" or column.unit:
        return
    if message := find_column_unit_error(
        model_input, column.to_floats()[~column.get_missing_mask()]
    ):
        raise InputError(f"{table.source}: {message}")
