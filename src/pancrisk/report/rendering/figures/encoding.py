"""Encode figures as SVG, PDF and PNG files."""

import json
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from io import BytesIO

from matplotlib import style
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from pypdf import PageObject, PdfReader, PdfWriter

from pancrisk.document.disclosure_control import Released
from pancrisk.report.rendering.figures.figure import compose_figure
from pancrisk.report.rendering.figures.recording import POINTS_PER_INCH, Recording, RecordingCanvas
from pancrisk.report.rendering.figures.rendered import MANUSCRIPT_FIGURES, RenderedFigure
from pancrisk.report.rendering.figures.style import RC_PARAMS

_MAX_STACKED_PANELS = 4
_PNG_DPI = 200
_BANNER_COLOUR = "#a4161a"
_BANNER_HEIGHT_INCHES = 16 / POINTS_PER_INCH


@dataclass(frozen=True, slots=True)
class Drawing:
    """The part of a `RenderedFigure` that does not depend on its banner."""

    recording: Recording
    narrow_svg: bytes | None
    png: bytes | None


def render_figures(
    figures: Sequence[Released],
    stamp: str = "",
    *,
    banner: str = "",
    cache: dict[str, Drawing] | None = None,
) -> dict[str, RenderedFigure]:
    """Render `figures`, and return them by their key `file`.

    `stamp` is a warning printed on each, so that it survives copying, and `banner` is one above
    its SVG and PDF. Calls that share a `cache` draw equal charts only once.
    """
    cache = {} if cache is None else cache
    # One PDF is made and then split, as embedding a font takes longer than drawing a figure.
    combined_pdf, drawings, svgs = BytesIO(), [], []
    with (
        style.context(["default", RC_PARAMS]),
        warnings.catch_warnings(),
        PdfPages(combined_pdf) as pages,
    ):
        # The SVG keeps its text, which the reader's own fonts draw in any script.
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        for released in figures:
            key = json.dumps([stamp, released["name"], released["part"], released["charts"]])
            if key not in cache:
                cache[key] = _draw_figure(released, stamp)
            page = _create_page(cache[key].recording, banner)
            pages.savefig(page)
            drawings.append(cache[key])
            svgs.append(_encode_svg(page))
    pdfs = map(_encode_pdf_page, PdfReader(combined_pdf).pages if figures else ())
    return {
        released["file"]: RenderedFigure(
            svg, pdf, drawing.recording.width_inches, drawing.narrow_svg, drawing.png
        )
        for released, drawing, svg, pdf in zip(figures, drawings, svgs, pdfs, strict=True)
    }


def _draw_figure(released: Released, stamp: str) -> Drawing:
    charts = released["charts"]
    is_single = len(charts) == 1 and charts[0]["type"] in ("lines", "bars")
    figure = compose_figure(charts, stamp, RecordingCanvas, narrow=is_single)
    narrow_svg = None
    if not is_single and released["part"] == "main" and _can_stack(charts):
        narrow_figure = compose_figure(charts, stamp, RecordingCanvas, narrow=True)
        narrow_svg = _encode_svg(Recording(narrow_figure).create_page())
    png = _encode_png(figure) if released["name"] in MANUSCRIPT_FIGURES.values() else None
    return Drawing(Recording(figure), narrow_svg, png)


def _can_stack(charts: list[Released]) -> bool:
    """Return whether `charts` are legible, and not too tall, in one narrow column."""
    kinds = {chart["type"] for chart in charts}
    return len(charts) <= _MAX_STACKED_PANELS and kinds <= {"lines", "bars", "forest"}


def _create_page(recording: Recording, banner: str) -> Figure:
    if not banner:
        return recording.create_page()
    page = recording.create_page(_BANNER_HEIGHT_INCHES)
    x, y = 0.06, recording.height_inches + 0.3 * _BANNER_HEIGHT_INCHES
    inches = page.dpi_scale_trans
    page.text(x, y, banner, transform=inches, size=8, weight="bold", color=_BANNER_COLOUR)
    return page


def _encode_svg(page: Figure) -> bytes:
    file = BytesIO()
    page.savefig(file, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Type"]))
    return file.getvalue()


def _encode_png(figure: Figure) -> bytes:
    file = BytesIO()
    figure.savefig(file, format="png", dpi=_PNG_DPI, pil_kwargs={"compress_level": 1})
    return file.getvalue()


def _encode_pdf_page(page: PageObject) -> bytes:
    writer, file = PdfWriter(), BytesIO()
    writer.pdf_header = "%PDF-1.4"  # as matplotlib's, for transparency
    writer.add_page(page)
    writer.write(file)
    return file.getvalue()
