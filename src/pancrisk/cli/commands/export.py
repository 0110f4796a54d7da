import sys
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from pancrisk.errors import InputError
lazy from pancrisk.model import load_model
lazy from pancrisk.model.export.sql import to_sql
lazy from pancrisk.serve.calculator import render_calculator_page
lazy from pancrisk.utils.atomic_write import atomic_file


def command(
    model: Annotated[str, Argument(help="A published model's name, or a model file.")],
    to: Annotated[
        Literal["sql", "html"],
        Option(help="sql for a query, or html for a calculator in one file."),
    ],
    dialect: Annotated[
        Literal["duckdb", "postgres", "sqlserver", "spark"] | None,
        Option(help="The SQL dialect. Default: duckdb."),
    ] = None,
    table: Annotated[
        str | None, Option(help="The table or view that the query reads. Default: patients.")
    ] = None,
    out: Annotated[Path | None, Option(help="The file to write. Default: standard output.")] = None,
) -> None:
    """Write a model as SQL for your database, or as a calculator that works offline."""
    if to == "sql":
        text = to_sql(load_model(model), dialect or "duckdb", table or "patients")
    elif dialect or table:
        raise InputError("--dialect and --table apply to --to sql.")
    else:
        text = render_calculator_page(load_model(model))
    if out is None:
        sys.stdout.buffer.write(text.encode())  # UTF-8, regardless of the terminal's encoding
    else:
        with atomic_file(out) as temporary_path:
            temporary_path.write_bytes(text.encode())
