import json
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from pancrisk.errors import InputError
lazy from pancrisk.model import load_model
lazy from pancrisk.scoring.batch import score_file
lazy from pancrisk.scoring.formatting import iter_note_lines, iter_score_lines
lazy from pancrisk.spec.base import parse_definition
lazy from pancrisk.spec.loading import load_site
lazy from pancrisk.spec.table_options import TableOptions
lazy from pancrisk.study.score import score

_TABLE_PANEL = "Reading a table"


def command(
    model: Annotated[str, Argument(help="A published model's name, or a model file.")],
    values: Annotated[
        list[str] | None,
        Argument(metavar="NAME=VALUE... | TABLE", help="Such as age=70 ldl=116mg/dL, or a table."),
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print one patient's result as JSON.")] = False,
    out: Annotated[
        Path | None, Option(help="Where to write the table: .csv, .xlsx or .parquet.")
    ] = None,
    explain: Annotated[
        bool, Option("--explain", help="For a table, add contributions and the bands' meanings.")
    ] = False,
    site: Annotated[
        Path | None,
        Option(help="A site file, as for validate.", rich_help_panel=_TABLE_PANEL),
    ] = None,
    sheet: Annotated[
        str | None, Option(help="The worksheet to read.", rich_help_panel=_TABLE_PANEL)
    ] = None,
    header_row: Annotated[
        int | None, Option(help="The row of column names.", rich_help_panel=_TABLE_PANEL)
    ] = None,
    first_row: Annotated[
        int | None, Option(help="The first row of data.", rich_help_panel=_TABLE_PANEL)
    ] = None,
    separator: Annotated[
        str | None, Option(help="The field delimiter.", rich_help_panel=_TABLE_PANEL)
    ] = None,
    decimal: Annotated[
        str | None, Option(help="The decimal separator: . or ,", rich_help_panel=_TABLE_PANEL)
    ] = None,
    date_order: Annotated[
        str | None, Option(help="day-first or month-first.", rich_help_panel=_TABLE_PANEL)
    ] = None,
    missing: Annotated[
        list[str] | None,
        Option(help="A missing-value code, such as -99.", rich_help_panel=_TABLE_PANEL),
    ] = None,
) -> None:
    """Score one patient, or every row of a table."""
    read_options = {
        "sheet": sheet,
        "header_row": header_row,
        "first_row": first_row,
        "separator": separator,
        "decimal": decimal,
        "date_order": date_order,
        "missing": missing,
    }
    read_options = {key: value for key, value in read_options.items() if value is not None}
    arguments = values or []
    if len(arguments) == 1 and ("=" not in arguments[0] or Path(arguments[0]).is_file()):
        if out is None or as_json:
            raise InputError("a table needs --out FILE and no --json; a patient needs name=value.")
        _score_table(model, Path(arguments[0]), out, read_options, explain, site)
    elif out is not None or read_options or site is not None:
        raise InputError("--out and the options for reading apply to a table, not to name=value.")
    else:
        _score_patient(model, arguments, as_json)


def _score_patient(name: str, arguments: list[str], as_json: bool) -> None:
    values: dict[str, str] = {}
    for position, argument in enumerate(arguments, 1):
        key, equals_sign, value = argument.partition("=")
        if not equals_sign:
            raise InputError(
                f"value {position} is not name=value. Join a unit to its number, as in ldl=116mg/dL."
            )
        if key in values:
            raise InputError(f"{key} is given twice.")
        values[key] = value
    model = load_model(name)
    result = score(model, **values)
    print(
        json.dumps(result.as_json(), indent=2)
        if as_json
        else "\n".join(iter_score_lines(model, result))
    )


def _score_table(
    name: str,
    table: Path,
    out: Path,
    read_options: dict[str, Any],
    explain: bool,
    site_file: Path | None,
) -> None:
    model = load_model(name)
    options = parse_definition(TableOptions, read_options, "the options")
    site = None if site_file is None else load_site(site_file)
    scored = score_file(model, table, out, options, explain=explain, site=site)
    for line in (*model.standing_notes, *iter_note_lines(scored.notes)):
        print(line, file=sys.stderr)
    row_count = scored.results.height
    print(f"Scored {row_count - sum(scored.reasons.values()):,} of {row_count:,} rows, in {out}")
    for reason, count in scored.reasons.items():
        print(f"  {count:,} not scored: {reason}")
