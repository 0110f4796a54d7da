"""A model that is developed and validated again on a subset of the sample."""

import re

import numpy as np

from pancrisk.core.formatting import format_list
from pancrisk.core.normalization import to_sentence_case
from pancrisk.document.blocks import Block, Figure, Paragraph, ReportTable, Row, Section
from pancrisk.document.cells import Number
from pancrisk.errors import InputError
from pancrisk.evaluation.summary import compute_held_out_performance
from pancrisk.pipeline.study_run import StudyRun
from pancrisk.pipeline.variants import compute_variant_mask
from pancrisk.report.denominators import format_denominator
from pancrisk.report.sections import screening, screening_rules
from pancrisk.report.sections.calibration import build_calibration_section
from pancrisk.report.sections.coefficients import build_coefficient_table
from pancrisk.report.sections.performance import build_performance_table
from pancrisk.report.sections.validation import HELD_OUT_NOTE, get_validation_sample
from pancrisk.spec.analyses import VariantOptions

_MIN_SELECTION_FREQUENCY = 0.1


def build_variant_section(run: StudyRun, options: VariantOptions) -> Section:
    if options.name not in run.variants:
        raise InputError("Its model could not be fitted.")
    variant, original = run.variants[options.name], run.get_model(options.model)
    sample, risks, learner_result = (
        variant.held_out_sample,
        variant.held_out_risks[0],
        variant.best_model.fitted_model.learner_result,
    )
    title, key = original.fitted_model.options.title, re.sub(r"\W+", "-", options.name.lower())
    if options.landmark:
        method = (
            f"The {title} model was developed and validated again on those still followed and free "
            f"of {sample.outcome_name} on day {options.landmark}, with predictors from the index date."
        )
    else:
        method = (
            f"The {title} model was fitted and validated again on those with all its predictors "
            "recorded. They were selected on all rows, which makes this validation slightly optimistic."
        )
    original_risks = original.held_out[compute_variant_mask(run, options)]
    columns = {
        to_sentence_case(options.name): (
            get_validation_sample(variant),
            variant.best_model.validated,
        ),
        f"The {title} model, on the same people": (
            variant.restrict_to_followed(variant.sample.take(~np.isnan(original_risks))),
            compute_held_out_performance(original_risks, variant.evaluation.validation_outcome),
        ),
    }
    predictor_list = (
        format_list([sample.get_label(name) for name in learner_result.predictors])
        or "no predictor"
    )
    blocks: list[Block] = [
        Paragraph(f"{method} It uses {predictor_list}, and is saved in the directory models."),
        build_performance_table(
            f"{key}-performance", f"Validated performance: {options.name}", columns
        ),
    ]
    if learner_result.coefficients:
        blocks.append(
            build_coefficient_table(
                f"{key}-coefficients", variant, variant.best_model, options.name
            )
        )
    if options.landmark:
        frequencies = sorted(
            variant.best_model.selection_proportions.items(), key=lambda item: -item[1]
        )
        rows: list[Row] = [
            [sample.get_label(predictor), Number(frequency, "percent")]
            for predictor, frequency in frequencies
            if frequency >= _MIN_SELECTION_FREQUENCY
        ]
        headings = ["Predictor", "Resamples that used it"]
        blocks.append(ReportTable(f"{key}-selected", f"Predictors: {options.name}", headings, rows))
        rules = screening_rules.build_top_fraction_rules(sample, risks)
        yield_columns = (
            *screening.BRIEF_COLUMNS,
            "Times the overall risk",
            "Flagged for each one found",
        )
        blocks.append(
            screening.build_yield_table(
                f"{key}-yield", f"Yield: {options.name}", rules, yield_columns
            )
        )
    for block in build_calibration_section(sample, [risks], HELD_OUT_NOTE).blocks:
        if isinstance(block, Figure) and block.name == "calibration":
            blocks.append(
                Figure(
                    f"{key}-calibration", f"Calibration: {options.name}", block.charts, block.note
                )
            )
        elif isinstance(block, Paragraph):
            blocks.append(block)
    return Section(
        "variant", to_sentence_case(options.name), blocks, [method], format_denominator(sample)
    )
