"""The requests of the spreadsheet page, each on a temporary copy of the uploaded file."""

import base64
import re
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import Base64Bytes, Field

from pancrisk.errors import InputError
from pancrisk.model import Model
from pancrisk.scoring.batch import (
    override_table_options,
    read_input_cells,
    score_cells,
    write_scored_table,
)
from pancrisk.serve.middleware import parse_json_object
from pancrisk.serve.spreadsheet.preview import build_preview
from pancrisk.serve.spreadsheet.upload_settings import apply_choices
from pancrisk.spec.base import Definition, parse_definition
from pancrisk.spec.modelling import OutcomeRules
from pancrisk.spec.site import ColumnChoice, Site
from pancrisk.spec.table_options import TableOptions
from pancrisk.tables.cells import Cells
from pancrisk.tables.formats import get_file_format
from pancrisk.utils import limits
from pancrisk.utils.progress import suppress_logging
from pancrisk.utils.temp_directories import create_private_directory
lazy from pancrisk.document.disclosure_control import get_phrase_text
lazy from pancrisk.pipeline.external_validation import run_external_validation
lazy from pancrisk.report.external_report import build_external_report
lazy from pancrisk.report.release import build_document
lazy from pancrisk.report.rendering.figures import render_figures
lazy from pancrisk.report.rendering.html import render_page
lazy from pancrisk.report.rendering.layout import iter_blocks
lazy from pancrisk.report.rendering.writer import format_stamp


class OutcomeChoice(Definition):
    column: str
    time: str | None = None
    """The column of days of follow-up."""
    cases: tuple[str, ...] = ()
    non_cases: tuple[str, ...] = ()
    deaths: tuple[str, ...] = ()
    unknown: tuple[str, ...] = ()


class Upload(Definition):
    filename: Annotated[str, Field(max_length=255)]
    content: Base64Bytes
    table: TableOptions = Field(default_factory=TableOptions)
    columns: dict[str, ColumnChoice] = Field(default_factory=dict)
    outcome: OutcomeChoice | None = None
    is_exact: bool = False
    """Whether the report has exact counts, and so is not for release."""


def run_action(model: Model, site: Site, action: str, body: bytes) -> dict[str, Any]:
    """Run `action` on the upload in the request `body`, and delete every copy of it."""
    upload = parse_definition(Upload, parse_json_object(body), "The request")
    if len(upload.content) > limits.MAX_UPLOAD_BYTES:
        megabytes = limits.MAX_UPLOAD_BYTES // limits.MEGABYTE
        raise InputError(f"The file is over {megabytes} MB, which is the limit. Split it.")
    suffix = re.search(r"\.\w{1,8}$", upload.filename, re.ASCII)
    file_name = f"upload{suffix[0] if suffix else ''}"
    if get_file_format(Path(file_name)) is None:
        raise InputError("This file is not a table. Choose an Excel workbook or a CSV file.")
    # Notices name the values of an outcome column, so none may reach the server's log.
    with create_private_directory() as directory, suppress_logging():
        path = directory / file_name
        path.write_bytes(upload.content)
        try:
            site = override_table_options(site, upload.table)
            cells = replace(read_input_cells(model, path, site.table), source=upload.filename)
            _check_size(cells)
            site = apply_choices(model, site, upload.columns, cells)
            if action == "preview":
                outcome_column = upload.outcome.column if upload.outcome else None
                return build_preview(model, cells, site, outcome_column)
            if action == "score":
                return _score_upload(model, cells, site, path)
            return _validate_upload(model, path, site, upload)
        except InputError as error:
            raise InputError(str(error).replace(str(path), upload.filename)) from None


def _check_size(cells: Cells) -> None:
    if cells.frame.height > limits.MAX_UPLOAD_ROWS:
        raise InputError(
            f"{cells.source} has over {limits.MAX_UPLOAD_ROWS:,} rows, which is the limit. Split it."
        )


def _score_upload(model: Model, cells: Cells, site: Site, path: Path) -> dict[str, Any]:
    output_path = path.with_name("scored.csv" if get_file_format(path) == "text" else "scored.xlsx")
    write_scored_table(score_cells(model, cells, site), output_path, escape_original=True)
    return _encode_download(cells.source, output_path.name, output_path.read_bytes())


def _validate_upload(model: Model, path: Path, site: Site, upload: Upload) -> dict[str, Any]:
    choice = upload.outcome
    if choice is None or not choice.cases:
        raise InputError(
            "Choose the outcome column, and mark at least one of its values as a case."
        )
    keys = {
        "event": choice.column,
        "event_values": choice.cases,
        "competing_values": choice.deaths,
        "non_event_values": choice.non_cases,
        "unknown_values": choice.unknown,
        "time": choice.time,
        "horizon": model.horizon if choice.time else None,
    }
    types = site.table.types | {choice.column: "category"}
    site = site.model_copy(
        update={
            "table": site.table.model_copy(update={"types": types}),
            "outcome": parse_definition(OutcomeRules, keys, "The outcome"),
        }
    )
    results = build_external_report(run_external_validation(model, path, site, seed=0, memory=None))
    document = build_document(results, is_internal=upload.is_exact)
    figures = list(iter_blocks(document, "figure"))
    rendered = render_figures(figures, format_stamp(document, include_internal=True))
    page = render_page(document, rendered, standalone=True)
    headline = [item for block in iter_blocks(document, "headline") for item in block["items"]]
    name = "report-not-for-release.html" if upload.is_exact else "report.html"
    return _encode_download(upload.filename, name, page.encode()) | {
        "headline": [list(map(get_phrase_text, item)) for item in headline]
    }


def _encode_download(upload_name: str, name: str, content: bytes) -> dict[str, Any]:
    return {
        "filename": f"{Path(upload_name).stem}-{name}",
        "content": base64.b64encode(content).decode("ascii"),
    }
