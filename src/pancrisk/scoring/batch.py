"""Batch scoring of a table, whose columns are preserved and followed by the results."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from pancrisk.core.formatting import format_list
from pancrisk.core.normalization import find_column
from pancrisk.core.table import Note, Table
from pancrisk.errors import InputError, format_suggestion
from pancrisk.model import Model, Prediction
from pancrisk.model.prediction import OUTPUT_COLUMNS
from pancrisk.model.schema import Input
from pancrisk.scoring.column_aliases import find_alias_keys, is_birth_date_name
from pancrisk.scoring.column_matching import (
    is_age_input,
    match_columns,
)
from pancrisk.scoring.column_parsing import RowIndices, compute_inputs, parse_column
from pancrisk.scoring.input_matching import (
    check_similar_columns,
    is_derivable,
    is_required,
    list_input_sources,
    list_missing_columns,
)
from pancrisk.scoring.limit_messages import restate_limits
from pancrisk.scoring.text_columns import build_enum_column, join_flagged
from pancrisk.spec.site import Site
from pancrisk.spec.table_options import TableOptions
from pancrisk.tables import check_writable, write_with_added_columns
from pancrisk.tables.cells import Cells
from pancrisk.tables.column_reader import ColumnReader
from pancrisk.tables.reading import check_unique_headers, open_cells
from pancrisk.utils.parallel import map_threads


@dataclass(frozen=True, slots=True)
class ScoredTable:
    cells: Cells
    results: pl.DataFrame
    """The columns to append, with names that the table does not already use."""
    reasons: Mapping[str, int]
    """The number of unscored rows for each reason."""
    notes: Sequence[Note]
    """How the inputs were parsed. A note with a `count` of 0 does not refer to specific rows."""
    inputs: Table
    """The columns that the model was given."""


def score_frame(
    model: Model, source: object, options: TableOptions | None, site: Site | None
) -> Any:
    scored = score_table(model, source, options, site=site)
    if hasattr(source, "iloc"):
        results = scored.results.to_pandas()
        return source.assign(**{name: results[name].array for name in results})  # type: ignore[attr-defined]
    return scored.cells.frame.hstack(scored.results)


def score_file(
    model: Model,
    source: Path,
    out: Path,
    options: TableOptions,
    *,
    explain: bool = False,
    site: Site | None = None,
) -> ScoredTable:
    check_writable(out, source)
    scored = score_table(model, source, options, explain=explain, site=site)
    write_scored_table(scored, out)
    return scored


def write_scored_table(scored: ScoredTable, path: Path, *, escape_original: bool = False) -> None:
    """Write the table and its results. A workbook displays the risks as percentages."""
    risk_names = [OUTPUT_COLUMNS[key] for key in ("risk", "low", "high")]
    percentages = [
        name for name in scored.results.columns if name.replace("pancrisk_", "") in risk_names
    ]
    write_with_added_columns(
        scored.cells, scored.results, path, percentages=percentages, escape_original=escape_original
    )


def override_table_options(site: Site, options: TableOptions | None) -> Site:
    """Return `site` with the keys that are set in `options` replacing those of its `[table]`."""
    overrides = options.model_dump(exclude_unset=True) if options else {}
    return site.model_copy(update={"table": site.table.model_copy(update=overrides)})


def read_input_cells(model: Model, source: object, options: TableOptions) -> Cells:
    """Read every column of `source`, from the sheet that has the most inputs of `model`."""
    names = [name for item in model.inputs for name in (item.name, *find_alias_keys(item))]
    cells = open_cells(source, options, list, names)
    if not cells.frame.height:
        raise InputError(f"{cells.source} has no rows.")
    return cells


def score_table(
    model: Model,
    source: object,
    options: TableOptions | None = None,
    *,
    explain: bool = False,
    site: Site | None = None,
) -> ScoredTable:
    """Score each row of `source`, in order. The keys set in `options` override `site.table`.

    A row that cannot be scored has a reason and no result.
    """
    site = override_table_options(site or Site(), options)
    return score_cells(model, read_input_cells(model, source, site.table), site, explain=explain)


def score_cells(model: Model, cells: Cells, site: Site, *, explain: bool = False) -> ScoredTable:
    model, options = model.mark_unavailable(site.unavailable), site.table
    matched = match_columns(model, cells.frame.columns, site, cells.source)
    matched.check_conflicts(cells.source)
    check_unique_headers(cells, matched.headers)
    matches = {
        name: match
        for name, match in matched.matches.items()
        if not match.on and name not in site.derived
    }
    parsed_columns = map_threads(
        lambda model_input: parse_column(
            model_input, ColumnReader(cells, matches[model_input.name].name, options), matches
        ),
        [model_input for model_input in model.inputs if model_input.name in matches],
    )
    parsed_columns = [*parsed_columns, *compute_inputs(model, cells, site, matched)]
    columns = {parsed.name: parsed.column for parsed in parsed_columns}
    notes = [*cells.notes, *matched.build_notes()]
    notes += [note for parsed in parsed_columns for note in parsed.notes]
    unmatched_columns = [name for name in cells.frame.columns if name not in matched.headers]
    absent_inputs = []
    for model_input in [item for item in model.inputs if item.name not in columns]:
        if not is_derivable(model, model_input.name, [*columns, *cells.frame.columns]):
            absent_inputs.append(model_input)
            continue
        for name in (x for x in list_input_sources(model, model_input.name) if x not in columns):
            header = find_column(name, cells.frame.columns, cells.source) or name
            reader = ColumnReader(cells, header, options)
            columns[name] = reader.read(options.types.get(name))
            notes += reader.notes
    _check_required_inputs(model, absent_inputs, columns, unmatched_columns, cells.source)
    for model_input in absent_inputs:
        if model_input.name not in (*site.columns, *site.unavailable):
            check_similar_columns(model, model_input.name, unmatched_columns, cells.source)
        notes.append(describe_absent_input(model_input))
    if site.rows.keep:
        notes.append(Note("[rows] keep applies to validation only, so every row is scored", 0))
    if not columns:
        raise InputError(f"{cells.source} has none of the inputs of {model.name}.")
    table = Table(columns, cells.source)
    units = {parsed.name: parsed.source_unit or parsed.column.unit for parsed in parsed_columns}
    prediction = restate_limits(model, model.predict(table), units)
    reason = _build_reason_column(
        prediction, [error for parsed in parsed_columns for error in parsed.errors]
    )
    results = _build_result_columns(model, prediction, explain)
    if explain:
        for name, contributions in model.explain(table).contributions.items():
            results.append(pl.Series(f"contribution_{name}", contributions, nan_to_null=True))
    frame = pl.DataFrame(results)
    if reason.count():
        frame = frame.select(pl.when(reason.is_null()).then(pl.all()).name.keep())
    frame = frame.insert_column(frame.get_column_index("notes"), reason)
    counts = Counter(dict(reason.drop_nulls().value_counts().rows()))
    frame.columns = _make_unique_names(frame.columns, cells.frame.columns, notes)
    return ScoredTable(cells, frame, dict(counts.most_common()), notes, table)


def _check_required_inputs(
    model: Model,
    absent_inputs: Sequence[Input],
    read_names: Collection[str],
    unmatched_columns: Sequence[str],
    source: str,
) -> None:
    """Raise `InputError` that names every required input among `absent_inputs`."""
    required = [model_input for model_input in absent_inputs if is_required(model, model_input)]
    if not required:
        return
    input_names = [item.name for item in required]
    names = list_missing_columns(model, input_names, [*read_names, *unmatched_columns])
    derived_names = [repr(name) for name in input_names if name not in names]
    section = "[derived]" if derived_names else "[columns]"
    hints = "".join(format_suggestion(name, unmatched_columns) for name in names)
    if derived_names:
        hints += f" It computes {format_list(derived_names)} unless the table has that column."
    if any(map(is_age_input, required)) and any(map(is_birth_date_name, unmatched_columns)):
        hints += " An age from a birth date needs a second date, such as 'Date referred'."
    raise InputError(
        f"{source} has no column{'s' if names[1:] else ''} "
        f"{format_list(list(map(repr, names)))}, which {model.name} needs.{hints} "
        f"Rename each column, with any unit in brackets, or name it under {section} in a file given "
        "as --site."
    )


def describe_absent_input(model_input: Input) -> Note:
    if model_input.default is not None:
        value = model_input.default
        if model_input.kind == "flag":
            value = "yes" if model_input.default else "no"
        return Note(f"there is no such column, so it is taken as {value}", 0, model_input.name)
    treatment = "left out" if model_input.optional else "estimated from the other inputs"
    return Note(f"there is no such column, so it is {treatment}", 0, model_input.name)


def _build_reason_column(
    prediction: Prediction, errors: Sequence[tuple[str, RowIndices]]
) -> pl.Series:
    texts = [check.text for check in prediction.rejection_rules]
    codes = prediction.rejection_index.copy()
    for text, rows in reversed(errors):
        codes[rows] = len(texts)
        texts.append(text)
    return build_enum_column("reason", codes, texts)


def _build_result_columns(model: Model, prediction: Prediction, explain: bool) -> list[pl.Series]:
    results = [
        pl.Series(name, values, nan_to_null=True)
        for key, name in OUTPUT_COLUMNS.items()
        if (values := getattr(prediction, key)) is not None
    ]
    if prediction.points is not None and (results[-1] == results[-1].floor()).all():
        results[-1] = results[-1].cast(pl.Int64, strict=False)
    row_count = len(prediction.rejection_index)
    if prediction.band is not None:
        codes = np.nan_to_num(prediction.band, nan=-1).astype(np.intp)
        results.append(build_enum_column("band", codes, [band.name for band in model.bands]))
        if explain or any(band.needs_meaning for band in model.bands):
            meanings = [band.meaning for band in model.bands]
            results.append(build_enum_column("band_meaning", codes, meanings))
    common_note_masks = dict.fromkeys(model.standing_notes, np.ones(row_count, np.bool_))
    results.append(
        join_flagged("notes", common_note_masks | dict(prediction.cautions), " ", row_count)
    )
    if model.fills:
        results.append(join_flagged("filled", prediction.filled, ", ", row_count))
    return results


def _make_unique_names(
    names: Sequence[str], existing_names: Sequence[str], notes: list[Note]
) -> list[str]:
    existing_keys, unique_names = {name.casefold() for name in existing_names}, []
    for name in names:
        unique_name = name
        while unique_name.casefold() in existing_keys:
            unique_name = f"pancrisk_{unique_name}"
        if unique_name != name:
            notes.append(
                Note(f"the table has such a column, so the new one is {unique_name}", 0, name)
            )
        unique_names.append(unique_name)
    return unique_names
