"""What only an external validation describes: its design, warnings, model and populations."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pancrisk.core.formatting import format_list
from pancrisk.document.blocks import (
    Block,
    Paragraph,
    ReportTable,
    Row,
    Section,
    WarningBlock,
)
from pancrisk.document.cells import make_proportion
from pancrisk.document.charts import Phrase
from pancrisk.fitting.sampling import resolve_weights_column
from pancrisk.model.io import WITHHELD_KEY
from pancrisk.pipeline.external_validation import ExternalValidation
from pancrisk.pipeline.site_imputation import IMPUTATION_COUNT
from pancrisk.report.pooling.site_output import convert_to_model_inputs
from pancrisk.report.sections.equation import build_equation_block
from pancrisk.report.sections.methods import (
    describe_exclusions,
    iter_population_sentences,
)
from pancrisk.report.sections.participants import (
    iter_summary_rows,
    summarize_column,
)
from pancrisk.report.sections.validation_methods import describe_design

_MIN_WARNING_FRACTION = 0.01


def describe_sampling(validation: ExternalValidation) -> str:
    weights_column = resolve_weights_column(validation.dataset.table, validation.site.rows.weights)
    return describe_design(validation.outcome.prevalence, weights_column)


def describe_validation(validation: ExternalValidation) -> str:
    return (
        f"An existing model, “{validation.model.title}”, was applied unchanged to these people, to "
        f"predict {validation.sample.outcome_name}{validation.sample.horizon_suffix}."
    )


def build_population_tables(validation: ExternalValidation) -> list[Block]:
    """Compare each input, in the model's units and levels, with its summary in the model file."""
    model, sample = validation.model, validation.sample
    if not any(model_input.summary for model_input in model.inputs):
        return []
    converted_sample = convert_to_model_inputs(model, sample)
    rows: list[Row] = []
    for model_input in model.inputs:
        summaries: list[Any] = [
            model_input.summary,
            summarize_column(converted_sample, model_input.name),
        ]
        rows += iter_summary_rows(
            converted_sample.get_label(model_input.name, unit=True), summaries
        )
    note = "A blank in the table means none. " + "; ".join(
        f"{key}: {value}" for key, value in model.performance.items() if key == "Developed on"
    )
    title = "This sample compared with the development sample"
    columns = ["Input", "Development sample", "This sample"]
    return [ReportTable("populations", title, columns, rows, note)]


def build_external_model_section(
    validation: ExternalValidation, pooling_notice: Paragraph
) -> Section:
    model = validation.model
    metadata = {
        "Title": model.title,
        "For": model.population,
        "Source": model.citation,
        **model.performance,
    }
    rows: list[Row] = [[key, value] for key, value in metadata.items() if value]
    table = ReportTable(
        "model", "The model's reported performance", ["Item", "Value"], rows, prose=True
    )
    blocks: list[Block] = [table, *map(Paragraph, model.notes)]
    if model.steps:
        blocks.append(build_equation_block(model, is_withheld=WITHHELD_KEY in model.provenance))
    return Section("model", "The model", [*blocks, pooling_notice], denominator="")


def iter_validation_warnings(validation: ExternalValidation) -> Iterator[WarningBlock]:
    model, sample = validation.model, validation.sample
    if model.simulated:
        yield WarningBlock(
            "The model was fitted to simulated data.", "It must not guide anyone's care."
        )
    if validation.is_development_data:
        yield WarningBlock(
            "These are the data that the model was fitted to.",
            "The performance estimates are optimistic.",
        )
    if not validation.is_complete.all():
        imputed_proportion = make_proportion(sample.count_rows(~validation.is_complete), sample.all)
        message: Phrase = [
            "They were imputed for ",
            imputed_proportion,
            f" {sample.unit}. Compare the complete cases.",
        ]
        yield WarningBlock("Some inputs were missing.", message)
    if missing_inputs := [
        model_input.title for model_input in model.inputs if model_input.name not in sample.source
    ]:
        yield WarningBlock(
            "Some inputs are not in these data.",
            f"Nobody has a value of: {format_list(missing_inputs)}.",
        )
    if validation.unchecked_conditions:
        message = f"These data cannot tell: {format_list(list(validation.unchecked_conditions))}."
        yield WarningBlock("Some of the model's conditions were not checked.", message)
    if model.horizon and not sample.outcome.horizon:
        message = (
            f"The outcome is taken to be by {model.horizon:,} days, with everyone followed so long."
        )
        yield WarningBlock("No follow-up time was given.", message)
    for text, mask in validation.warning_masks.items():
        if np.mean(mask) >= _MIN_WARNING_FRACTION:
            yield WarningBlock(
                "Note.",
                [
                    f"{text} This applies to ",
                    make_proportion(sample.count_rows(mask), sample.all),
                    f" {sample.unit}.",
                ],
            )


def build_validation_methods(validation: ExternalValidation) -> dict[str, Sequence[Phrase]]:
    model = validation.model
    cohort = (
        (validation.site.cohort or model.definitions.cohort)
        if validation.data.from_records
        else None
    )
    population_text = iter_population_sentences(
        validation.sample, validation.outcome, validation.keep, cohort, model.population
    )
    prediction_sentences = [
        "Risks were calculated from the model file, by the code that scores a new patient."
    ]
    if model.fills:
        prediction_sentences.append(
            "A missing input was imputed by the model's stored regressions."
        )
    if validation.has_imputed_inputs:
        prediction_sentences.append(
            f"The model's required inputs were imputed {IMPUTATION_COUNT} times from its "
            "other inputs, by predictive mean matching and without the outcome, and each person's "
            "results were averaged. Intervals do not allow for this."
        )
    # Exclusions from records define eligibility; those from a table are unreadable rows.
    unreadable = () if validation.data.from_records else validation.data.removed
    return {
        "Participants and outcome": [" ".join([*population_text, describe_sampling(validation)])],
        "Sample size": [
            [
                *describe_exclusions(validation.sample, [*unreadable, *validation.dataset.removed]),
                " No correction was made for class imbalance.",
            ]
        ],
        "Predictions and missing data": [" ".join(prediction_sentences)],
    }
