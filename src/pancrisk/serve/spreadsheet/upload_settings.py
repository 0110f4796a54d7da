"""Combines the server's site file with the choices that a user made for one upload."""

from collections.abc import Mapping

from pancrisk.core.formula import Formula, quote_name
from pancrisk.core.normalization import find_column
from pancrisk.model import Model
from pancrisk.model.schema import Input
from pancrisk.scoring.column_matching import match_columns
from pancrisk.scoring.input_matching import list_input_sources
from pancrisk.spec.site import ColumnChoice, Site
from pancrisk.tables.cells import Cells


def group_inputs_by_source(model: Model) -> dict[str, list[Input]]:
    """Return the derived inputs by each column that they are computed from, if it is not an input."""
    input_names = {model_input.name for model_input in model.inputs}
    groups: dict[str, list[Input]] = {}
    for model_input in model.inputs:
        for source in list_input_sources(model, model_input.name):
            if source not in input_names:
                groups.setdefault(source, []).append(model_input)
    return groups


def apply_choices(
    model: Model, site: Site, choices: Mapping[str, ColumnChoice], cells: Cells
) -> Site:
    """Return `site` with the user's `choices`, and without entries for columns that `cells` lacks.

    One site file serves every clinic's spreadsheet, so an absent column is not an error. A chosen
    column replaces the input's formula. A choice for a derived input's source becomes a formula.
    """
    headers = cells.frame.columns

    def has_column(name: str) -> bool:
        return find_column(name, headers, cells.source) is not None

    sources = group_inputs_by_source(model)
    formulas = {
        name: Formula(quote_name(choice.column))
        for name, choice in choices.items()
        if name in sources and choice.column and not has_column(name)
    }
    choices = {name: choice for name, choice in choices.items() if name not in sources}
    site_columns = {
        name: choice
        for name, choice in site.columns.items()
        if all(map(has_column, filter(None, (choice.column, choice.on))))
    }
    chosen = {name: choice for name, choice in choices.items() if choice.column}
    matches = match_columns(
        model, headers, Site(columns=site_columns | chosen), cells.source
    ).matches
    for name, formula in site.derived.items():
        if name not in chosen | formulas and all(
            source in formulas or source in matches or has_column(source)
            for source in formula.names
        ):
            formulas[name] = formula
    columns = site_columns | {name: choices[name] for name in choices if name not in formulas}
    return site.model_copy(update={"columns": columns, "derived": formulas})
