"""Render the human-readable outputs: the report, the model card and the manuscript."""

from collections.abc import Mapping

from pancrisk.document.disclosure_control import Released
from pancrisk.report.rendering.figures import RenderedFigure
from pancrisk.report.rendering.html import render_model_card, render_page
lazy from pancrisk.report.rendering.manuscript import render_manuscript


def render_documents(
    document: Released, rendered_figures: Mapping[str, RenderedFigure]
) -> dict[str, bytes]:
    """Return each file's content by name. `rendered_figures` is keyed by each figure's `file`."""
    page = {"report.html": render_page(document, rendered_figures).encode()}
    if "model_card" not in document:  # The report is not of one model's development or validation.
        return page
    return page | {
        "model-card.html": render_model_card(document).encode(),
        "manuscript.docx": render_manuscript(document, rendered_figures),
    }
