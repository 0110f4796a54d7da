"""Proposes the columns and units of an uploaded table, and previews the result."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pancrisk.core.formatting import format_list, format_measurement
from pancrisk.core.formula.nodes import Name
from pancrisk.core.normalization import find_column, normalize_name, parse_flag, to_sentence_case
from pancrisk.errors import InputError
from pancrisk.fitting.outcome_values import means_unknown, resembles_case
from pancrisk.model import Model
from pancrisk.model.input_conversion import (
    add_derived_columns,
    get_unit_conversion,
    get_unit_conversions,
)
from pancrisk.model.input_limits import INVALID_VALUE
from pancrisk.model.prediction import read_inputs
from pancrisk.model.schema import Input
from pancrisk.scoring.batch import ScoredTable, describe_absent_input, score_cells
from pancrisk.scoring.column_aliases import is_birth_date_name
from pancrisk.scoring.column_matching import is_age_input, match_columns
from pancrisk.scoring.formatting import format_label, iter_note_lines
from pancrisk.scoring.input_matching import (
    InputMatch,
    find_column_unit_error,
    find_likely_units,
    find_similar_column,
    is_derivable,
    is_required,
    is_within_limits,
    list_absent_sources,
    list_input_sources,
)
from pancrisk.serve.spreadsheet.upload_settings import group_inputs_by_source
from pancrisk.spec.site import ColumnChoice, Site
from pancrisk.tables.cells import Cells
from pancrisk.tables.column_reader import ColumnReader

_PREVIEW_ROW_COUNT = 5
_MAX_LISTED_ROWS = 10
_MAX_OUTCOME_VALUES = 60
_OUTCOME_KEYS = frozenset({"outcome", "diagnosis", "finaldiagnosis", "cancer", "cancer?"})


def build_preview(
    model: Model, cells: Cells, site: Site, outcome_column: str | None
) -> dict[str, Any]:
    """Complete `site.columns` with a proposal, and score `cells` with it.

    An `outcome_column` of None is proposed too. What the user can correct is returned as a
    `message` or an `error`, so that the form stays usable.
    """
    headers = cells.frame.columns
    matched = match_columns(model, headers, site, cells.source)
    choices: dict[str, ColumnChoice] = {}
    unused_headers = [header for header in headers if header not in matched.headers]
    available_names = [
        *headers,
        *(name for name in (*site.derived, *matched.matches) if name not in headers),
    ]
    fields = _describe_sources(model, cells, site, {*matched.matches, *site.derived})
    is_complete = True
    for model_input in model.inputs:
        name, problem, hint = model_input.name, "", ""
        empty_label = "Not in this sheet"
        formula = model.definitions.derived[name] if list_input_sources(model, name) else None
        if name in site.derived:
            empty_label = "From the site's formula"
            hint = f"The site's settings compute it as {site.derived[name]}."
        elif match := matched.matches.get(name):
            unit, hint = _propose_unit(model_input, match, cells, site)
            choices[name] = ColumnChoice(column=match.name, unit=unit, on=match.on)
            if is_age_input(model_input) and is_birth_date_name(match.name) and not match.on:
                problem = "Choose the date on which to work out the age."
            elif formula is not None:
                hint = f"This column must already contain {formula}. {hint}".strip()
        elif name in matched.conflicts:
            problem = f"Choose between {format_list([f'“{x}”' for x in matched.conflicts[name]])}."
        elif is_derivable(model, name, available_names):
            empty_label, hint = "Computed for you", f"It is computed as {formula}."
        elif formula is not None:
            absent = format_list(list_absent_sources(model, name, available_names))
            hint = f"It is computed as {formula}, so choose the column for {absent}."
            if is_required(model, model_input):
                problem = hint
            else:
                hint += f" For now {describe_absent_input(model_input).text}."
        elif is_required(model, model_input):
            problem = "Choose the column that has this."
        elif name not in (*site.columns, *site.unavailable) and (
            similar := find_similar_column(name, unused_headers)
        ):
            unit, _ = _propose_unit(model_input, InputMatch(similar), cells, site)
            choices[name] = ColumnChoice(column=similar, unit=unit)
            hint = "The name is only similar. Check the column, and any unit."
        else:
            hint = f"{to_sentence_case(describe_absent_input(model_input).text)}."
        is_complete &= not problem
        choice = choices.setdefault(name, ColumnChoice(column=""))
        fields[name] = choice.model_dump() | {
            "message": problem or hint,
            "isInvalid": bool(problem),
            "emptyLabel": empty_label,
        }
    preview = {
        "headers": headers,
        "rowCount": cells.frame.height,
        "fields": fields,
        "outcome": _describe_outcome(model, cells, site, outcome_column),
    }
    if not is_complete:
        return preview | {"error": "Some columns are still to be chosen, above."}
    columns = site.columns | {name: choices[name] for name in choices if name not in site.derived}
    try:
        scored = score_cells(model, cells, site.model_copy(update={"columns": columns}))
        return preview | {"result": _describe_result(model, scored)}
    except InputError as error:
        return preview | {"error": str(error)}


def _describe_sources(
    model: Model, cells: Cells, site: Site, supplied_names: Collection[str]
) -> dict[str, dict[str, Any]]:
    """Return a field for each source that `cells` lacks, unless its inputs are in `supplied_names`."""
    fields = {}
    for name, inputs in group_inputs_by_source(model).items():
        labels = [format_label(item) for item in inputs if item.name not in supplied_names]
        if not labels or find_column(name, cells.frame.columns, cells.source):
            continue
        formula = site.derived.get(name)
        column = None
        if formula and isinstance(formula.node, Name):
            column = find_column(formula.node.name, cells.frame.columns, cells.source)
        fields[name] = ColumnChoice(column=column or "").model_dump() | {
            "message": f"It is used to compute {format_list(labels)}.",
            "isInvalid": False,
            "emptyLabel": "From the site's formula"
            if formula and not column
            else "Not in this sheet",
        }
    return fields


def _propose_unit(
    model_input: Input, match: InputMatch, cells: Cells, site: Site
) -> tuple[str | None, str]:
    """Return one of the input's units for the column, and a hint if it is only inferred."""
    conversions = get_unit_conversions(model_input)
    if match.on or not conversions:
        return None, ""
    reader = ColumnReader(cells, match.name, site.table)
    try:
        numerals = reader.read_numerals()
    except InputError:  # Scoring reports it.
        return None, ""
    for unit in filter(None, (match.unit, reader.get_unit(), *numerals["unit"].drop_nulls()[:1])):
        try:
            conversion = get_unit_conversion(model_input, unit)
        except InputError:
            continue
        return next((name for name, other in conversions.items() if other == conversion), unit), ""
    values = numerals["value"].drop_nulls().to_numpy()
    if len(conversions) == 1:
        return model_input.unit, ""
    units, indices = find_likely_units(model_input, values)
    needs_other_unit = (indices >= 0).any() and not is_within_limits(model_input, values).any()
    if not (needs_other_unit or find_column_unit_error(model_input, values)):
        return model_input.unit, "The sheet gives no unit. Check that this one is right."
    unit = units[int(np.bincount(indices[indices >= 0]).argmax())]
    return unit, f"The sheet gives no unit, and the values look like {unit}. Check it."


def _describe_result(model: Model, scored: ScoredTable) -> dict[str, Any]:
    """Return the counts, and the first rows as the model reads them."""
    rows = np.arange(min(_PREVIEW_ROW_COUNT, scored.results.height))
    numbers = scored.cells.row_numbers
    numbers = np.arange(1, scored.results.height + 1) if numbers is None else numbers
    columns = [["Row", *map(str, numbers[rows])]]
    results = scored.results.rename(lambda name: name.replace("pancrisk_", ""))
    columns.append(["Result", *map(_format_result, results.head(len(rows)).iter_rows(named=True))])
    table = add_derived_columns(model.definitions, scored.inputs.take(rows))
    for model_input, values in zip(model.inputs, read_inputs(model, table), strict=True):
        if model_input.name in table:
            unit = f" ({model_input.unit})" if model_input.unit else ""
            texts = (_format_value(model_input, float(value)) for value in values)
            columns.append([format_label(model_input) + unit, *texts])
    return {
        "scoredCount": scored.results.height - sum(scored.reasons.values()),
        "reasons": [
            (reason, count, _format_rows(numbers[(results["reason"] == reason).arg_true()]))
            for reason, count in scored.reasons.items()
        ],
        "notes": list(iter_note_lines(scored.notes)),
        "table": list(zip(*columns, strict=True)),
    }


def _format_rows(row_numbers: NDArray[np.integer]) -> str:
    texts = [str(number) for number in row_numbers[:_MAX_LISTED_ROWS]]
    if (other_count := len(row_numbers) - len(texts)) > 0:
        texts.append(f"{other_count:,} more")
    return f"row{'s' if texts[1:] else ''} {format_list(texts)}"


def _format_result(row: dict[str, Any]) -> str:
    if row["reason"]:
        return "Not scored"
    parts = (
        None if row.get("risk") is None else f"{100 * row['risk']:.3g}%",
        None if row.get("points") is None else f"{row['points']:g} points",
        row.get("band"),
    )
    return ", ".join(filter(None, parts))


def _format_value(model_input: Input, value: float) -> str:
    if math.isnan(value):
        return "blank"
    if model_input.kind == "number":
        return "unreadable" if value == INVALID_VALUE else format_measurement(value)
    levels = model_input.levels or ("no", "yes")
    return levels[int(value)] if value in range(len(levels)) else "unreadable"


def _describe_outcome(model: Model, cells: Cells, site: Site, name: str | None) -> dict[str, Any]:
    """Return the values of the outcome column, each with a proposed role if that is evident."""
    if name is None:
        names = [name for name in cells.frame.columns if normalize_name(name) in _OUTCOME_KEYS]
        name = names[0] if len(names) == 1 else ""
    if name not in cells.frame.columns:
        return {"column": "", "values": []}
    column = ColumnReader(cells, name, site.table).read("category")
    if len(column.levels) > _MAX_OUTCOME_VALUES:
        error = f"It has over {_MAX_OUTCOME_VALUES} different values. Choose a column with fewer."
        return {"column": name, "values": [], "error": error}
    codes = column.values[~column.get_missing_mask()].astype(np.intp)
    counts = np.bincount(codes, minlength=len(column.levels)).tolist()
    is_flag = all(parse_flag(x) is not None or means_unknown(x, False) for x in column.levels)
    values = []
    for level, count in sorted(zip(column.levels, counts, strict=True), key=lambda pair: -pair[1]):
        role = "unknown" if means_unknown(level, False) else None
        if is_flag and role is None:
            role = "cases" if parse_flag(level) else "non_cases"
        may_be_case = resembles_case(level, model.outcome)
        values.append({"value": level, "count": count, "role": role, "mayBeCase": may_be_case})
    return {"column": name, "values": values}
