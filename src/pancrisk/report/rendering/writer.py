"""Writes a job's two reports: DIR, which can be released, and the exact DIR.internal."""

import json
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pancrisk.document.disclosure_control import Released
from pancrisk.errors import InputError
from pancrisk.model import model_json
from pancrisk.model.io import describe_withheld_model, get_withheld_notice_path
from pancrisk.records.parse_cache import CACHE_VARIABLE, get_cache_directory
from pancrisk.report.content import Results
from pancrisk.report.marking import (
    INTERNAL_COLUMN,
    INTERNAL_FILE,
    INTERNAL_MARK,
    INTERNAL_NOTICE,
)
from pancrisk.report.model_files import build_model
from pancrisk.report.release import Release, release_results
from pancrisk.report.rendering.csv_tables import write_csv
from pancrisk.report.rendering.documents import render_documents
from pancrisk.report.rendering.figures.worker import render_in_worker, take_worker
from pancrisk.report.rendering.layout import iter_blocks
from pancrisk.tables import mark_simulated
from pancrisk.tables.simulation_marker import MARKER_COLUMN
from pancrisk.utils.atomic_write import MANIFEST, atomic_directory, check_replaceable
from pancrisk.utils.progress import log_warning
lazy from pancrisk.report.rendering.figures import Drawing, RenderedFigure, render_figures


def get_internal_directory(output_directory: Path) -> Path:
    """Return the directory of the exact report that accompanies `output_directory`."""
    is_named = output_directory.name not in ("", "..")
    return Path(f"{output_directory if is_named else output_directory.resolve()}.internal")


def check_report_directories(output_directory: Path) -> None:
    """Raise `InputError` unless `write_reports` can replace both of its directories."""
    if output_directory.resolve().name.endswith(".internal"):
        raise InputError(
            f"The output directory {output_directory} ends in .internal, which is reserved for "
            "exact reports. Give the name without that suffix."
        )
    cache_directory = get_cache_directory()
    for directory in (output_directory, get_internal_directory(output_directory)):
        if cache_directory and cache_directory.is_relative_to(directory.resolve()):
            raise InputError(
                f"the cache {cache_directory} contains patient data, so it cannot be inside the "
                f"report directory {directory}. Specify another for --cache or {CACHE_VARIABLE}."
            )
        check_replaceable(directory)


def write_reports(results: Results, output_directory: Path) -> Release:
    """Write the releasable report to `output_directory`, and the exact one beside it.

    Neither directory is replaced until both are complete. Return the releasable content.
    """
    internal_directory = get_internal_directory(output_directory)
    release, exact = (release_results(results, is_internal=value) for value in (False, True))
    figures, exact_figures = _render_reports_figures([release.document, exact.document])
    with (
        atomic_directory(output_directory) as staging_directory,
        atomic_directory(internal_directory) as internal,
    ):
        _write_report(results, release, figures, staging_directory)
        _write_report(results, exact, exact_figures, internal)
        for path in [internal, *internal.rglob("*")]:
            _restrict_to_owner(path)
    # A directory that existed keeps its mode, and the manifest is written last.
    for path in [internal_directory, internal_directory / MANIFEST]:
        _restrict_to_owner(path)
    return release


def _render_reports_figures(documents: Sequence[Released]) -> list[dict[str, RenderedFigure]]:
    """Render the figures of each of `documents`: in a worker if one is ready, otherwise here."""
    requests = [
        (
            list(iter_blocks(document, "figure")),
            format_stamp(document),
            INTERNAL_MARK if document["internal"] else "",
        )
        for document in documents
    ]
    with ThreadPoolExecutor(len(requests)) as executor:
        futures = [executor.submit(render_in_worker, take_worker(), *item) for item in requests]
    drawings: dict[str, Drawing] = {}
    return [
        future.result() or render_figures(figures, stamp, banner=banner, cache=drawings)
        for future, (figures, stamp, banner) in zip(futures, requests, strict=True)
    ]


def _write_report(
    results: Results, release: Release, figures: Mapping[str, RenderedFigure], directory: Path
) -> None:
    document, model_cells = release
    is_internal = document["internal"]
    marks = [MARKER_COLUMN] if document["simulated"] else []
    if is_internal:
        marks.append(INTERNAL_COLUMN)
    for name in ("tables", "figures"):
        (directory / name).mkdir()
    for table in iter_blocks(document, "report_table"):
        write_csv(table, directory / f"{table['file']}.csv", marks)
    for name, figure in figures.items():
        (directory / f"{name}.svg").write_bytes(figure.svg)
        (directory / f"{name}.pdf").write_bytes(figure.pdf)
    texts = {
        name: model_json(build_model(saved_model, model_cells[name], document))
        for name, saved_model in results.models.items()
    }
    for name in document["withheld_models"]:
        del texts[name]
        texts[str(get_withheld_notice_path(Path(name)))] = f"{describe_withheld_model(name)}\n"
    texts["results.json"] = json.dumps(document, ensure_ascii=False, allow_nan=False, indent=1)
    for name, content in render_documents(document, figures).items():
        (directory / name).write_bytes(content)
    if is_internal:
        texts |= results.internal_files
        texts[INTERNAL_FILE] = f"{INTERNAL_NOTICE}\n"
    for name, text in texts.items():
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_text(text, encoding="utf-8", newline="\n")
    if results.simulated is not None:
        mark_simulated(directory, results.simulated)


def format_stamp(document: Released, *, include_internal: bool = False) -> str:
    """Return the warnings to print on each figure of `document`."""
    labels = {
        "Simulated data": document["simulated"],
        "Quick run": document["quick"],
        "Not for release": include_internal and document["internal"],
    }
    return ", ".join(label for label, applies in labels.items() if applies)


def _restrict_to_owner(path: Path) -> None:
    try:
        path.chmod(0o700 if path.is_dir() else 0o600)
    except OSError as error:  # Some network file systems have no modes.
        if path.is_dir():
            log_warning(f"{path.name} could not be made private: {error.strerror}.")
