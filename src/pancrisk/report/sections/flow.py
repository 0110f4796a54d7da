"""The diagrams of the flow of participants."""

from collections.abc import Sequence

from pancrisk.document.blocks import Figure
from pancrisk.document.cells import Cell, Count, Total
from pancrisk.document.charts import FlowDiagram
from pancrisk.document.row_counts import PersonCount, get_person_count
from pancrisk.pipeline.data_loading import LoadedData
from pancrisk.pipeline.sample import AnalysisSample

type Exclusions = Sequence[tuple[str, int]]


def build_flow_figures(
    sample: AnalysisSample,
    data: LoadedData,
    removed_rows: Exclusions,
    outcomes: Sequence[tuple[str, Cell]] = (),
) -> list[Figure]:
    """Return the flow from `data` to `sample`, which lacks `removed_rows`.

    Records are excluded by person. If their cohort does not have one row for each person, the
    people and the rows have separate diagrams, since each diagram's start is the sum of its steps.
    """
    title, row_total = "Flow of participants", Total(sample.row_count)
    start_label = "people in the records" if data.from_records else "rows in the table"
    row_label = "analysed" if sample.unit == "people" else "rows analysed"
    if data.cohort_size in (None, len(sample) + sum(count for _, count in removed_rows)):
        steps = _build_steps([*data.removed, *removed_rows])
        flow = FlowDiagram(start_label, steps, row_label, row_total, outcomes)
        return [Figure("flow", title, [flow], denominator="")]
    assert data.cohort_size is not None
    person_count = get_person_count(sample.row_count)
    unused = ("No row was sampled and analysed", data.cohort_size - person_count)
    steps = _build_steps([(reason, PersonCount(n)) for reason, n in (*data.removed, unused)])
    people = FlowDiagram(start_label, steps, "people analysed", Total(person_count))
    steps = _build_steps(removed_rows)
    rows = FlowDiagram("rows in the cohort", steps, row_label, row_total, outcomes)
    return [
        Figure("flow", title, [people], denominator=""),
        Figure("row-flow", "Flow of their rows", [rows], denominator=""),
    ]


def _build_steps(removed: Exclusions) -> list[tuple[str, Count]]:
    return [(reason, Count(count)) for reason, count in removed if count]
