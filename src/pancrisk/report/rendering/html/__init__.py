"""The report and the model card, each one HTML file with no script and no external resource."""

from base64 import b64encode
from collections.abc import Mapping
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from pancrisk.document.disclosure_control import Released, get_phrase_text
from pancrisk.report.rendering.equity_summary import list_sensitivity_ranges
from pancrisk.report.rendering.figures import RenderedFigure
from pancrisk.report.rendering.layout import (
    describe_disclosure_control,
    find_section,
    format_warnings,
)


def render_page(
    document: Released, rendered_figures: Mapping[str, RenderedFigure], *, standalone: bool = False
) -> str:
    """Render the report. If `standalone`, it shows no link to another file of its directory."""
    return _render_template("report.html", document, drawn=rendered_figures, standalone=standalone)


def render_model_card(document: Released) -> str:
    summary = find_section(document, "summary")
    assert summary is not None
    return _render_template(
        "model-card.html",
        document,
        summary=summary,
        sensitivity_ranges=list_sensitivity_ranges(document),
    )


def _render_template(name: str, document: Released, **variables: Any) -> str:
    return (
        _create_environment()
        .get_template(name)
        .render(
            document,
            warnings=format_warnings(document),
            disclosure_control=describe_disclosure_control(document),
            **variables,
        )
    )


@cache
def _create_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__name__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "text": get_phrase_text,
        "split_cell": _split_cell,
        "base64": _encode_base64,
    }
    return environment


def _split_cell(cell: Any) -> tuple[str, str]:
    """Split a cell's text before its brackets, the only position where a line may break."""
    first, bracket, rest = get_phrase_text(cell).partition(" (")
    return first, bracket.lstrip() + rest


def _encode_base64(content: bytes) -> str:
    return b64encode(content).decode("ascii")
