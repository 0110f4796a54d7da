"""The files of a rendered figure, for code that does not import Matplotlib."""

from dataclasses import dataclass

MANUSCRIPT_FIGURES = {
    "participants": "flow",
    "performance": "roc",
    "calibration": "calibration",
    "decision": "decision-curve",
}
"""By section, the name of the figure that the manuscript embeds as a PNG."""


@dataclass(frozen=True, slots=True)
class RenderedFigure:
    svg: bytes
    pdf: bytes
    width_inches: float
    narrow_svg: bytes | None
    """The same charts in one column, for a wide figure in the main part. Others scroll."""
    png: bytes | None
