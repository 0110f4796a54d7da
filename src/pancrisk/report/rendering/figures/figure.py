"""Lay out a figure's panels and legend."""

import io
import math
from typing import Any

from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from pancrisk.document.disclosure_control import Released
from pancrisk.report.rendering.figures import diagrams, plots
from pancrisk.report.rendering.figures.style import (
    GREY,
    NARROW_WIDTH,
    PAGE_WIDTH,
    RC_PARAMS,
    Legend,
    wrap_text,
)

_PLOTS = {
    "lines": plots.draw_lines,
    "forest": plots.draw_forest,
    "bars": plots.draw_bars,
    "heat_map": plots.draw_heat_map,
}
_DIAGRAMS = {"flow": diagrams.lay_out_flow, "tree": diagrams.lay_out_tree}
_LEGEND_CHARACTERS = 96


class _DisplayableFigure(Figure):
    """A figure that Jupyter displays even if pyplot, which registers its formatter, is not in use."""

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=2 * self.dpi)  # for high-density screens
        return buffer.getvalue(), {"width": round(self.bbox.width)}


def create_figure(released: Released, stamp: str = "") -> Figure:
    """Return one figure block as a Matplotlib figure, which the caller may change and save."""
    with style.context(["default", RC_PARAMS]):
        return compose_figure(released["charts"], stamp, FigureCanvasAgg, narrow=False)


def compose_figure(
    charts: list[Released], stamp: str, canvas_type: type[FigureCanvasBase], *, narrow: bool
) -> Figure:
    """Return the figure of `charts`, laid out with the text metrics of `canvas_type`."""
    column_count = 1 if narrow else _count_columns(charts)
    rows = [charts[start : start + column_count] for start in range(0, len(charts), column_count)]
    sizes = [
        [_compute_panel_size(chart, column_count, narrow=narrow) for chart in row] for row in rows
    ]
    heights = [max(height for _, height in row) for row in sizes]
    total_width = max(sum(width for width, _ in row) for row in sizes)
    figure = _DisplayableFigure((total_width, sum(heights)))
    canvas_type(figure)
    grid, legend = figure.add_gridspec(len(rows), column_count, height_ratios=heights), Legend()
    for index, chart in enumerate(charts):
        _draw_panel(
            figure.add_subplot(grid[divmod(index, column_count)]), chart, legend, column_count
        )
    _add_legend(figure, legend)
    if stamp:
        figure.suptitle(stamp, x=0.995, ha="right", size=8, color=GREY)
    # Laid out once here; as the figure's own engine it would draw everything again for each file.
    ConstrainedLayoutEngine(h_pad=0.06, w_pad=0.06).execute(figure)
    return figure


def _count_columns(charts: list[Released]) -> int:
    if any(chart["type"] in {"forest", *_DIAGRAMS} for chart in charts):
        return 1
    if len(charts) in {1, 2, 4} or any(chart["type"] != "lines" for chart in charts):
        return min(len(charts), 2)
    return 3


def _compute_panel_size(chart: Released, column_count: int, *, narrow: bool) -> tuple[float, float]:
    width = NARROW_WIDTH if narrow else PAGE_WIDTH / column_count
    title_height = 0.25 if chart["title"] else 0.0
    if chart["type"] in _DIAGRAMS:
        width, height = _DIAGRAMS[chart["type"]](chart).size
        return width + 0.2, height + 0.2 + title_height
    if chart["type"] == "forest" or chart.get("horizontal"):
        labels = plots.format_row_labels(chart, narrow=narrow)
        return width, plots.compute_rows_height(labels) + title_height
    if chart["type"] == "heat_map":
        return width, 0.7 + 0.24 * len(chart["rows"]) + title_height
    if chart.get("diagonal"):
        return min(width, 4.8), min(width, 4.3) - 0.1 + title_height
    return width, {1: 3.0, 2: 2.6, 3: 1.9}[column_count] + title_height


def _draw_panel(axes: Axes, chart: Released, legend: Legend, column_count: int) -> None:
    if chart["type"] in _DIAGRAMS:
        _DIAGRAMS[chart["type"]](chart).draw(axes)
    else:
        _PLOTS[chart["type"]](axes, chart, legend)
    if chart["title"]:
        panel_width = axes.figure.bbox.width / axes.figure.dpi / column_count
        axes.set_title(wrap_text(chart["title"], int(9.7 * panel_width)))
    if column_count == 3:
        axes.set_xlabel(wrap_text(axes.get_xlabel(), 26))
        axes.set_ylabel(wrap_text(axes.get_ylabel(), 22))


def _add_legend(figure: Figure, legend: Legend) -> None:
    if len(legend.entries) < 2:
        return
    character_count = _LEGEND_CHARACTERS * figure.get_figwidth() / PAGE_WIDTH
    labels = [wrap_text(label, min(60, int(character_count) - 8)) for label in legend.entries]
    column_count = max(min(len(labels), int(character_count // (max(map(len, labels)) + 8))), 1)
    handles: list[Any] = [tuple(artists) for artists in legend.entries.values()]
    figure.legend(handles, labels, loc="outside lower center", ncols=column_count)
    figure.set_figheight(figure.get_figheight() + 0.1 + 0.2 * math.ceil(len(labels) / column_count))
