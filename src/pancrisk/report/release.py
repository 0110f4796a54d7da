"""The content of results.json, exact or after disclosure control, and its reader."""

from os import PathLike
from pathlib import Path
from typing import NamedTuple

from pancrisk.document.cells import SuppressionLimits
from pancrisk.document.disclosure_control import Released, apply_disclosure_control
from pancrisk.document.relations import find_relations
from pancrisk.errors import InputError
from pancrisk.model.io import describe_withheld_model
from pancrisk.report.content import Results
from pancrisk.report.model_files import get_model_cells
from pancrisk.report.rendering.layout import iter_blocks, number_exhibits
from pancrisk.spec.versions import parse_versioned_json
from pancrisk.utils.limits import MAX_MODEL_FILE_BYTES, read_bytes_limited

FORMAT_VERSION = 1


class Release(NamedTuple):
    document: Released
    """The content of results.json."""
    model_cells: Released
    """The cells of each model file, by its name."""


def build_document(results: Results, *, is_internal: bool) -> Released:
    """Return the content of results.json: exact if `is_internal`, otherwise releasable."""
    return release_results(results, is_internal=is_internal).document


def release_results(results: Results, *, is_internal: bool) -> Release:
    """Return the content of one report: exact if `is_internal`, otherwise releasable."""
    suppress = results.hide_small_counts and not is_internal
    limits = find_relations(results.sections).limits
    content = {
        "format_version": FORMAT_VERSION,
        "title": results.title,
        "about": results.about,
        "simulated": results.simulated is not None,
        "simulated_note": results.simulated,
        "quick": results.quick,
        "internal": is_internal,
        "small_counts": "hide" if suppress else "show",
        "needs_review": [
            name for name, saved_model in results.models.items() if saved_model.needs_review
        ],
        "review_terms": {
            name: saved_model.sparse_terms
            for name, saved_model in results.models.items()
            if saved_model.sparse_terms
        },
        "withheld_models": [
            name
            for name, saved_model in results.models.items()
            if suppress and saved_model.is_withheld
        ],
        "disclosure_note": _describe_suppression(results, limits) if suppress else "",
        **results.facts,
        "sections": results.sections,
    }
    model_cells = {
        name: get_model_cells(saved_model) for name, saved_model in results.models.items()
    }
    document, released_cells = apply_disclosure_control(
        [content, model_cells], suppress_small_counts=suppress
    )
    if limits != SuppressionLimits():
        _relabel_row_counts(document)
    number_exhibits(document)
    return Release(document, released_cells)


def _relabel_row_counts(document: Released) -> None:
    """Replace the table heading "People" with "Rows", where some people have several rows."""
    for table in iter_blocks(document, "report_table"):
        for cells in [table["columns"], *table["rows"]]:
            if isinstance(cells, list):
                cells[:] = ["Rows" if cell == "People" else cell for cell in cells]


def _describe_suppression(results: Results, limits: SuppressionLimits) -> str:
    note = "“<8” includes zero. Plots draw the middle of each range."
    if limits != SuppressionLimits():
        note += (
            " Some people have several rows, and tables count rows. “<8 people” marks rows that "
            "belong to fewer than 8 people. Where a table does not track people, counts under "
            f"{limits.rows + 1} are suppressed, and counts of cases under {limits.case_rows + 1}."
        )
    for name, saved_model in results.models.items():
        if saved_model.is_withheld:
            note += f" {describe_withheld_model(name)}"
    return note


def load_results(source: str | PathLike[str]) -> Released:
    """Load the results.json of a report.

    Parameters
    ----------
    source : str or path-like
        The file, or the output directory that contains it.

    Returns
    -------
    dict
        The parsed document.

    Raises
    ------
    InputError
        If `source` is unreadable, is not a results file, or has a newer format version.
    """
    path = Path(source) / "results.json" if Path(source).is_dir() else Path(source)
    content = read_bytes_limited(path, MAX_MODEL_FILE_BYTES, "a results file")
    document = parse_versioned_json(content, FORMAT_VERSION, str(path))
    if not isinstance(document, dict) or not {"format_version", "models"} <= document.keys():
        raise InputError(f"{path} is not a results file. Give the results.json that a run wrote.")
    return document
