"""Record a figure's drawing commands once, and play them back for each vector format.

Most of Matplotlib's time goes on ticks, legends and text metrics, which it would otherwise compute
again for every file. PDF and SVG share their coordinates: points from the bottom left corner.
"""

from collections.abc import Callable
from copy import copy
from functools import lru_cache
from typing import Any

from matplotlib.artist import Artist
from matplotlib.backend_bases import FigureCanvasBase, GraphicsContextBase, RendererBase
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

POINTS_PER_INCH = 72

type _Command = tuple[str, GraphicsContextBase, tuple[Any, ...], dict[str, Any]]
"""The name of a renderer's method, its graphics context and its other arguments."""


@lru_cache(4096)
def _measure_text(text: str, font: FontProperties) -> tuple[float, float, float]:
    return text_to_path.get_text_width_height_descent(text, font, ismath=False)


def _make_recording_method(name: str) -> Callable[..., None]:
    def record(
        self: _RecordingRenderer, gc: GraphicsContextBase, *args: Any, **kwargs: Any
    ) -> None:
        self.commands.append((name, copy(gc), args, kwargs))

    return record


class _RecordingRenderer(RendererBase):
    def __init__(self) -> None:
        super().__init__()
        self.commands: list[_Command] = []

    draw_path = _make_recording_method("draw_path")
    draw_markers = _make_recording_method("draw_markers")
    draw_path_collection = _make_recording_method("draw_path_collection")
    draw_text = _make_recording_method("draw_text")

    def flipy(self) -> bool:
        return False

    def get_text_width_height_descent(
        self, s: str, prop: FontProperties, ismath: Any
    ) -> tuple[float, float, float]:
        return _measure_text(s, prop)


class RecordingCanvas(FigureCanvasBase):
    """A canvas that measures in points, with text metrics that all figures share."""

    def __init__(self, figure: Figure) -> None:
        figure.set_dpi(POINTS_PER_INCH)
        super().__init__(figure)
        self._renderer = _RecordingRenderer()

    def get_renderer(self) -> _RecordingRenderer:
        return self._renderer


class Recording:
    """The drawing commands of `figure`. They refer to its artists, so it must not change later."""

    def __init__(self, figure: Figure) -> None:
        renderer = RecordingCanvas(figure).get_renderer()
        figure.draw(renderer)
        self._commands = renderer.commands
        self.width_inches, self.height_inches = figure.get_figwidth(), figure.get_figheight()

    def create_page(self, top_margin_inches: float = 0.0) -> Figure:
        """Return a figure that plays the commands back. It can be saved as PDF or SVG only."""
        size = (self.width_inches, self.height_inches + top_margin_inches)
        page = Figure(size, dpi=POINTS_PER_INCH)
        page.add_artist(_Playback(self._commands))
        return page


class _Playback(Artist):
    def __init__(self, commands: list[_Command]) -> None:
        super().__init__()
        self._commands = commands

    def draw(self, renderer: RendererBase) -> None:
        for name, recorded_context, args, kwargs in self._commands:
            context = renderer.new_gc()
            context.copy_properties(recorded_context)
            if name == "draw_text" and renderer.flipy():
                x, y, *rest = args
                args = (x, renderer.get_canvas_width_height()[1] - y, *rest)
            getattr(renderer, name)(context, *args, **kwargs)
