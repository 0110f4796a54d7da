"""Build the content of an external validation report."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from pancrisk.document.blocks import (
    Paragraph,
    Section,
)
from pancrisk.document.charts import Phrase
from pancrisk.evaluation.performance import Performance, compute_performance
from pancrisk.pipeline.external_validation import ExternalValidation
from pancrisk.pipeline.recalibration import Recalibration, recalibrate_model
from pancrisk.pipeline.sample import AnalysisSample, Risks, compute_or_none
from pancrisk.report.content import Results, SavedModel, build_predictions_table
from pancrisk.report.denominators import format_counts, set_default_denominator
from pancrisk.report.pooling.site_output import build_site_output
from pancrisk.report.sections.assessment import (
    Assessment,
    iter_breakdown_sections,
    iter_decision_sections,
)
from pancrisk.report.sections.calibration import build_calibration_section
from pancrisk.report.sections.checklist import build_checklist_section
from pancrisk.report.sections.definitions import build_definitions_section
from pancrisk.report.sections.external import (
    build_external_model_section,
    build_population_tables,
    build_validation_methods,
    describe_sampling,
    describe_validation,
    iter_validation_warnings,
)
from pancrisk.report.sections.methods import (
    build_methods_section,
    get_package_versions,
)
from pancrisk.report.sections.missing import build_missing_data_section
from pancrisk.report.sections.model_card import describe_model
from pancrisk.report.sections.participants import (
    build_participants_section,
)
from pancrisk.report.sections.performance import (
    build_performance_table,
    build_roc_figure,
    make_measure_cells,
)
from pancrisk.report.sections.recalibration import build_recalibration_section
from pancrisk.report.sections.screening import build_band_table
from pancrisk.report.sections.summary import build_summary_section, list_findings
from pancrisk.spec.report import DEFAULT_SUBGROUP_COLUMNS
from pancrisk.utils.progress import log_progress


def build_validation_report(validation: ExternalValidation, *, recalibrate: bool) -> Results:
    """Return the report's sections and metadata and, if `recalibrate`, the updated model."""
    log_progress("Measuring performance")
    model, sample = validation.model, validation.sample
    risks = (
        None
        if validation.score is None
        else Risks(model.name, validation.score, validation.is_risk)
    )
    performance = None if risks is None else _compute_performance(sample, risks)
    recalibration = recalibrate_model(validation) if recalibrate else None
    model_summaries: list[dict[str, Any]] = [
        {
            "kind": model.kind,
            "name": model.name,
            "validated": make_measure_cells(sample, performance) if performance else {},
        }
    ]
    if risks is not None and (complete_cases := _evaluate_complete_cases(validation, risks)):
        model_summaries[0]["complete_cases"] = make_measure_cells(*complete_cases)
    scores = {} if risks is None else {"risk" if risks.is_risk else "points": risks.values}
    if recalibration is not None:
        cells = make_measure_cells(sample, recalibration.performance)
        model_summaries.append(
            {"kind": model.kind, "name": "updated", "file": "model.json", "validated": cells}
        )
        scores["risk_updated"] = recalibration.risks.values
    assessment = None
    findings: dict[str, Phrase] = {"participants": ["There were ", *format_counts(sample), "."]}
    if risks is not None and performance is not None:
        assessment = Assessment(
            sample=sample, risks=[risks], validation_sample=sample, performance=performance
        )
        findings = list_findings(sample, assessment)
    site_output = build_site_output(validation, assessment)
    validation_description = (
        "External: the figures below are for the model as given, in these data."
    )
    return Results(
        title=validation.site.report.title or f"External validation: {model.title}",
        about=validation.site.report.about or "",
        hide_small_counts=sample.suppresses_small_counts,
        simulated=validation.data.simulated,
        facts={
            "people": validation.dataset.person_count,
            **({} if sample.outcome.person is None else {"rows": len(sample)}),
            "events": sample.events,
            "measure": sample.measure,
            "scheme": "external",
            "models": model_summaries,
            "seed": validation.seed,
            "fingerprint": validation.dataset.fingerprint,
            "versions": get_package_versions(),
            "site": validation.site.model_dump(
                mode="json", exclude_unset=True, exclude={"records"}
            ),
            "design": describe_validation(validation),
            "findings": findings,
            "model_card": describe_model(model, sample, validation_description),
            "pooling": site_output.facts,
        },
        sections=_build_sections(validation, assessment, recalibration, site_output.notice),
        internal_files=site_output.internal_files,
        models={}
        if recalibration is None
        else {"model.json": _build_saved_model(validation, recalibration)},
        predictions=build_predictions_table(sample, validation.dataset.person_column, scores),
    )


def _compute_performance(sample: AnalysisSample, risks: Risks) -> Performance:
    performance = compute_performance(risks.values, sample.observed)
    if risks.is_risk:
        return performance
    return replace(performance, slope=None, intercept=None, observed_expected=None, brier=None)


def _evaluate_complete_cases(
    validation: ExternalValidation, risks: Risks
) -> tuple[AnalysisSample, Performance] | None:
    subsample = validation.sample.take(validation.is_complete)
    performance = (
        None
        if validation.is_complete.all()
        else compute_or_none(_compute_performance, subsample, risks.take(validation.is_complete))
    )
    return None if performance is None else (subsample, performance)


def _build_sections(
    validation: ExternalValidation,
    assessment: Assessment | None,
    recalibration: Recalibration | None,
    pooling_notice: Paragraph,
) -> list[Section]:
    model, sample, data = validation.model, validation.sample, validation.data
    inputs = [model_input.name for model_input in model.inputs if model_input.name in sample.source]
    described_columns = dict.fromkeys([*DEFAULT_SUBGROUP_COLUMNS, *inputs, *sample.report.describe])
    contrast_tables = build_population_tables(validation)
    band_tables = (
        []
        if validation.band is None
        else [build_band_table("bands", sample, model, validation.band)]
    )
    design, cautions = (
        f"{describe_validation(validation)} {describe_sampling(validation)}",
        list(iter_validation_warnings(validation)),
    )
    if assessment is None:
        text = "This rule gives only a band. The summary has the cases in each."
        sections = [
            Section("summary", "Summary", [Paragraph(design), *cautions, *band_tables]),
            Section("performance", "Performance", [Paragraph(text)]),
        ]
    else:
        sections = [
            build_summary_section(sample, assessment, design, cautions, is_new_population=True),
            *iter_decision_sections(assessment, band_tables),
            *_iter_performance_sections(validation, assessment.risks[0], assessment.performance),
            *iter_breakdown_sections(assessment, validation.comparators),
        ]
        if recalibration is not None:
            sections.append(build_recalibration_section(assessment, recalibration))
    sections += [
        build_external_model_section(validation, pooling_notice),
        build_participants_section(
            sample,
            data,
            validation.dataset.removed,
            [
                name
                for name in described_columns
                if name in sample.source and not sample.find_missing_columns([name])
            ],
            extra_blocks=contrast_tables,
        ),
        replace(build_missing_data_section(sample, inputs, inputs, data.notes), part="appendix"),
    ]
    sections = [set_default_denominator(section, sample) for section in sections]
    provenance = {"seed": str(validation.seed), "data fingerprint": validation.dataset.fingerprint}
    sections.append(
        build_methods_section(build_validation_methods(validation), sample, sections, provenance)
    )
    features = model.definitions.features if data.from_records else {}
    derived = model.definitions.derived | validation.site.derived
    sections += filter(
        None, [build_definitions_section([*described_columns], features, derived, data.concepts)]
    )
    return [
        *sections,
        build_checklist_section(sections, has_clusters=False, has_contrast=bool(contrast_tables)),
    ]


def _iter_performance_sections(
    validation: ExternalValidation, risks: Risks, performance: Performance
) -> Iterator[Section]:
    sample = validation.sample
    columns = {
        "Everyone" if validation.is_complete.all() else "Everyone, with inputs imputed": (
            sample,
            performance,
        )
    }
    if complete_cases := _evaluate_complete_cases(validation, risks):
        columns["Complete cases"] = complete_cases
    table = build_performance_table("performance", f"Performance: {risks.title}", columns)
    yield Section("performance", "Performance", [table, build_roc_figure(sample, [risks])])
    if risks.is_risk:
        yield build_calibration_section(sample, [risks])


def _build_saved_model(validation: ExternalValidation, recalibration: Recalibration) -> SavedModel:
    model, sample = recalibration.model, validation.sample
    model = model.replace_fields(
        name=f"{model.name}-updated",
        simulated=model.simulated or validation.data.simulated is not None,
        notes=(*model.notes, "Recalibrated to another population than it was developed in."),
        provenance=model.provenance | {"recalibrated on": validation.dataset.fingerprint},
    )
    performance = {f"Before updating: {key}": value for key, value in model.performance.items()} | {
        sample.measure: sample.make_statistic_cell(recalibration.performance.discrimination),
        "Recalibrated on": [
            sample.count,
            f" {sample.unit}, ",
            sample.case_count,
            " with the outcome",
        ],
    }
    return SavedModel(model=model, performance=performance)
