"""Flow and tree diagrams. Coordinates are in inches from the top left corner."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field

from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from pancrisk.document.disclosure_control import Released, get_phrase_text
from pancrisk.report.rendering.figures.style import GREY, NARROW_WIDTH, PAGE_WIDTH

_LINE_HEIGHT, _PADDING, _GAP, _CHARACTER_WIDTH = 0.15, 0.08, 0.2, 0.069
_BOLD_CHARACTER_WIDTH = 0.079
_DEFAULT_FILL, _EMPHASIS_FILL = "#f5f7f9", "#dcebf5"


@dataclass(frozen=True, slots=True)
class _Box:
    left: float
    top: float
    width: float
    lines: list[tuple[str, bool]]
    """Each line's text, and whether it is bold."""
    fill: str

    @property
    def bottom(self) -> float:
        return self.top + len(self.lines) * _LINE_HEIGHT + 2 * _PADDING

    @property
    def middle(self) -> float:
        return (self.top + self.bottom) / 2


def _wrap_lines(heading: str, body: Sequence[str], width: float) -> list[tuple[str, bool]]:
    text_width = width - 2 * _PADDING
    lines = [
        (line, True) for line in textwrap.wrap(heading, int(text_width / _BOLD_CHARACTER_WIDTH))
    ]
    for text in body:
        lines += [(line, False) for line in textwrap.wrap(text, int(text_width / _CHARACTER_WIDTH))]
    return lines


@dataclass(slots=True)
class Diagram:
    boxes: list[_Box] = field(default_factory=list)
    paths: list[list[tuple[float, float]]] = field(default_factory=list)

    def add_box(
        self, left: float, top: float, width: float, heading: str, body: Sequence[str], fill: str
    ) -> _Box:
        self.boxes.append(_Box(left, top, width, _wrap_lines(heading, body, width), fill))
        return self.boxes[-1]

    @property
    def size(self) -> tuple[float, float]:
        right = max(box.left + box.width for box in self.boxes)
        return right + _PADDING, max(box.bottom for box in self.boxes) + _PADDING

    def draw(self, axes: Axes) -> None:
        for path in self.paths:
            axes.plot(
                *zip(*path, strict=True), color=GREY, linewidth=0.9, zorder=0, solid_capstyle="butt"
            )
        for box in self.boxes:
            corner, height = (box.left, box.top), box.bottom - box.top
            axes.add_artist(
                Rectangle(corner, box.width, height, facecolor=box.fill, edgecolor=GREY, lw=0.7)
            )
            for index, (line, bold) in enumerate(box.lines):
                y = box.top + _PADDING + (index + 0.78) * _LINE_HEIGHT
                weight = "bold" if bold else "normal"
                axes.text(box.left + _PADDING, y, line, size=8, weight=weight, in_layout=False)
        width, height = self.size
        axes.set(xlim=(-_PADDING, width), ylim=(height, -_PADDING))
        axes.set_axis_off()


def lay_out_flow(chart: Released) -> Diagram:
    """Lay the steps out in one column, with exclusions and outcomes indented beside a line."""
    diagram, width = Diagram(), NARROW_WIDTH - _GAP - _PADDING
    trunk_x, indent = 0.25, 0.5

    def add_branches(top: float, labels: Sequence[str], fill: str) -> float:
        for label in labels:
            branch = diagram.add_box(indent, top + _PADDING, width - indent, "", [label], fill)
            diagram.paths.append([(trunk_x, 0), (trunk_x, branch.middle), (indent, branch.middle)])
            top = branch.bottom
        return top

    top = 0.0
    if chart["removed"]:
        start_label = f"{get_phrase_text(chart['start'])} {chart['start_label']}"
        start = diagram.add_box(0, 0, width, start_label, [], _DEFAULT_FILL)
        reasons = [f"{reason}: {get_phrase_text(count)}" for reason, count in chart["removed"]]
        top = add_branches(start.bottom, reasons, "white") + _PADDING
        diagram.paths.append([(trunk_x, 0), (trunk_x, top)])
    end = diagram.add_box(
        0, top, width, f"{get_phrase_text(chart['end'])} {chart['end_label']}", [], _EMPHASIS_FILL
    )
    outcomes = [f"{get_phrase_text(count)} {label}" for label, count in chart["outcomes"]]
    add_branches(end.bottom, outcomes, _DEFAULT_FILL)
    return diagram


def _compute_depth(node: Released) -> int:
    return 1 + max((_compute_depth(child) for _, child in node["children"]), default=0)


def lay_out_tree(chart: Released) -> Diagram:
    """Lay the tree out from left to right, so that many leaves extend it down the page."""
    diagram = Diagram()
    column_width = min(max(PAGE_WIDTH / _compute_depth(chart["root"]), 1.7), 2.6)
    width = column_width - 1.5 * _GAP

    def add_subtree(branch: str, node: Released, left: float, top: float) -> tuple[_Box, float]:
        """Return the node's box, and the y coordinate below its subtree."""
        body = [get_phrase_text(line) for line in node["lines"]]
        next_top, children = top, []
        for label, child in node["children"]:
            box, next_top = add_subtree(label, child, left + column_width, next_top)
            children.append(box)
        if children:
            half_height = len(_wrap_lines(branch, body, width)) * _LINE_HEIGHT / 2 + _PADDING
            top = max(top, (children[0].middle + children[-1].middle) / 2 - half_height)
        box_width = width if children else width + _GAP  # no line leaves a leaf
        node_box = diagram.add_box(
            left, top, box_width, branch, body, _DEFAULT_FILL if children else _EMPHASIS_FILL
        )
        fork_x = left + (width + column_width) / 2
        diagram.paths += [
            [
                (left + width, node_box.middle),
                (fork_x, node_box.middle),
                (fork_x, child_box.middle),
                (child_box.left, child_box.middle),
            ]
            for child_box in children
        ]
        return node_box, max(next_top, node_box.bottom + _PADDING)

    add_subtree("", chart["root"], 0, 0)
    return diagram
