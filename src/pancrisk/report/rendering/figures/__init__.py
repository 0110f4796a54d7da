"""Render the figures of a released document as SVG, PDF and PNG."""

from pancrisk.report.rendering.figures.rendered import MANUSCRIPT_FIGURES, RenderedFigure
lazy from pancrisk.report.rendering.figures.encoding import Drawing, render_figures
lazy from pancrisk.report.rendering.figures.figure import create_figure

__all__ = ["MANUSCRIPT_FIGURES", "Drawing", "RenderedFigure", "create_figure", "render_figures"]
