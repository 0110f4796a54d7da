"""Performance in rows with complete inputs and in rows with imputed inputs."""

from dataclasses import replace

from pancrisk.document.blocks import Block, Figure, Paragraph, Section
from pancrisk.evaluation.performance import compute_performance
from pancrisk.pipeline.sample import compute_or_none
from pancrisk.pipeline.study_run import StudyRun
from pancrisk.pipeline.variants import compute_complete_mask
from pancrisk.report.denominators import format_denominator
from pancrisk.report.sections.calibration import build_calibration_chart
from pancrisk.report.sections.performance import build_performance_table
from pancrisk.report.sections.validation import HELD_OUT_NOTE
from pancrisk.spec.analyses import CompleteInputsOptions

_TITLE = "People with every input recorded"
_MIN_CASES = 10


def build_complete_inputs_section(run: StudyRun, options: CompleteInputsOptions) -> Section:
    sample, risks = run.held_out_sample, run.held_out_risks[0]
    complete = compute_complete_mask(sample, run.best_model.fitted_model.learner_result.predictors)
    if complete.all():
        return Section(
            "complete-inputs", _TITLE, [Paragraph("Nobody lacked an input of the model.")]
        )
    columns, charts, blocks = {}, [], list[Block]()
    for label, rows in (("Every input recorded", complete), ("Some input filled", ~complete)):
        group, group_risks = sample.take(rows), risks.take(rows)
        has_enough_cases = min(group.events, len(group) - group.events) >= _MIN_CASES
        if has_enough_cases and (
            performance := compute_or_none(
                lambda subset, values: compute_performance(values, subset.observed),
                group,
                group_risks.values,
            )
        ):
            columns[label] = (group, performance)
            charts.append(replace(build_calibration_chart(group, group_risks), title=label))
        else:
            blocks.append(Paragraph(f"{label}: too few cases to estimate performance."))
    if columns:
        title = "with and without missing inputs"
        blocks.append(
            build_performance_table(
                "complete-inputs", f"Performance {title}", columns, HELD_OUT_NOTE
            )
        )
        blocks.append(Figure("complete-inputs", f"Calibration {title}", charts, HELD_OUT_NOTE))
    method = "Performance was also measured separately in people with and without a missing input."
    return Section(
        "complete-inputs", _TITLE, blocks, [method], denominator=format_denominator(sample)
    )
