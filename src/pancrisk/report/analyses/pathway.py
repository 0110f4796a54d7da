"""Screening in two steps, the model and then the test, as a diagram."""

from pancrisk.core.formatting import format_exact_percent
from pancrisk.document.blocks import Figure, Section
from pancrisk.document.cells import drop_interval
from pancrisk.document.charts import Node, Phrase, TreeDiagram
from pancrisk.pipeline.study_run import StudyRun
from pancrisk.report.denominators import format_denominator
from pancrisk.report.sections.screening import (
    describe_yield_counts,
    make_flagged_cell,
    make_yield_cells,
)
from pancrisk.spec.analyses import PathwayOptions

_COST_LABEL = "Cost for each one found"


def build_pathway_section(run: StudyRun, options: PathwayOptions) -> Section:
    sample, threshold_text = run.held_out_sample, format_exact_percent(options.threshold)
    flagged = run.held_out_risks[0].values >= options.threshold
    cells, test = make_yield_cells(sample, flagged), sample.report.test
    detection_lines: list[Phrase] = [
        ["Cases: ", cells["Found"]],
        ["Sensitivity: ", drop_interval(cells["Sensitivity"])],
        ["Tested for each: ", cells["Flagged for each one found"]],
    ]
    if _COST_LABEL in cells:
        detection_lines.append(["Cost for each: ", cells[_COST_LABEL]])
    above = Node(
        [[f"{sample.unit.capitalize()}: ", cells["Flagged"]], f"Offered the {test}"],
        [("Found", Node(detection_lines))],
    )
    below = Node(
        [[f"{sample.unit.capitalize()}: ", make_flagged_cell(sample, ~flagged)], "Usual care"],
        [("Missed", Node([["Cases: ", cells["Missed"]]]))],
    )
    root = Node(
        [[f"{sample.unit.capitalize()}: ", sample.count], "The model gives each a risk"],
        [(f"Risk of {threshold_text} or more", above), (f"Risk under {threshold_text}", below)],
    )
    title = f"Screening in two steps, from a risk of {threshold_text}"
    figure = Figure("pathway", title, [TreeDiagram(root)], describe_yield_counts(sample))
    return Section(
        "pathway",
        f"The screening pathway from {threshold_text}",
        [figure],
        denominator=format_denominator(sample),
    )
