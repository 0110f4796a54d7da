"""The section that compares a model before and after recalibration."""

from dataclasses import replace

from pancrisk.document.blocks import Block, Figure, Paragraph, Section, Verbatim
from pancrisk.evaluation.recalibration import FOLD_COUNT, SLOPE_LEVEL
from pancrisk.pipeline.recalibration import Recalibration
from pancrisk.report.sections import screening, screening_rules
from pancrisk.report.sections.assessment import Assessment
from pancrisk.report.sections.calibration import build_calibration_chart
from pancrisk.report.sections.performance import build_performance_table


def build_recalibration_section(original: Assessment, recalibration: Recalibration) -> Section:
    """Build the section. `original` is the assessment of the model before recalibration."""
    sample, update = original.sample, recalibration.update
    columns = {
        "As given": (sample, original.performance),
        "New intercept": (sample, recalibration.intercept_only_performance),
        "Updated (saved)": (sample, recalibration.performance),
    }
    update_description = "the intercept was updated: the slope did not clearly differ from 1"
    if update.slope != 1:
        update_description = "both the intercept and the slope were updated"
    note = "Each person's updated risk is from an update that was fitted without them."
    charts = [
        build_calibration_chart(sample, risks, risks.title)
        for risks in (replace(original.risks[0], title="As given"), recalibration.risks)
    ]
    blocks: list[Block] = [
        Paragraph(
            f"In the model saved as model.json, {update_description}. It ranks people as before; "
            "its bands keep their limits, and its intervals do not allow for the update."
        ),
        Verbatim(f"new log odds = {update.intercept:.6g} + {update.slope:.6g} * old log odds"),
        build_performance_table("recalibration", "Before and after recalibration", columns, note),
        Figure("recalibration", "Calibration before and after", charts, note),
        screening.build_yield_table(
            "updated-yield",
            "Screening yield: updated",
            screening_rules.build_threshold_rules(sample, recalibration.risks),
            screening.BRIEF_COLUMNS,
        ),
    ]
    method = (
        "The model's log odds were shifted so that its mean risk was the observed one, and also "
        f"scaled if their slope differed from 1 at p < {SLOPE_LEVEL}. This choice and the fit "
        f"were repeated in each of {FOLD_COUNT} folds."
    )
    return Section("recalibration", "Recalibration", blocks, [method])
