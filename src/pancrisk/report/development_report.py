"""Build the content of a development report from a completed `StudyRun`."""

import re
from dataclasses import replace
from typing import Any

from pancrisk.core.formatting import format_list
from pancrisk.document.blocks import Block, Section, WarningBlock
from pancrisk.document.cells import ByReport
from pancrisk.errors import InputError
from pancrisk.evaluation.results import ModelEvaluation
from pancrisk.pipeline.data_loading import iter_referenced_columns
from pancrisk.pipeline.model_defaults import extract_testing
from pancrisk.pipeline.study_run import StudyRun
from pancrisk.pipeline.training_scope import describe_training_scope
from pancrisk.pipeline.variants import fit_variants
from pancrisk.report.analyses import _weighting
from pancrisk.report.analyses._groups import select_sample
from pancrisk.report.analyses.registry import MODEL_AMENDERS, SECTION_BUILDERS
from pancrisk.report.content import Results, SavedModel, build_predictions_table
from pancrisk.report.denominators import set_default_denominator
from pancrisk.report.sections import development
from pancrisk.report.sections.assessment import (
    Assessment,
    iter_breakdown_sections,
    iter_decision_sections,
)
from pancrisk.report.sections.calibration import build_calibration_section
from pancrisk.report.sections.checklist import build_checklist_section
from pancrisk.report.sections.definitions import build_definitions_section
from pancrisk.report.sections.methods import build_methods_section, get_package_versions
from pancrisk.report.sections.missing import build_missing_data_section
from pancrisk.report.sections.model import build_model_section
from pancrisk.report.sections.model_card import describe_model
from pancrisk.report.sections.participants import (
    build_characteristics_table,
    build_participants_section,
    summarize_column,
)
from pancrisk.report.sections.performance import make_measure_cells
from pancrisk.report.sections.published import build_paper_section
from pancrisk.report.sections.summary import build_summary_section, list_findings
from pancrisk.report.sections.validation import (
    HELD_OUT_NOTE,
    SCHEME_DESCRIPTIONS,
    build_validation_section,
    get_validation_sample,
    iter_cutoff_tables,
)
from pancrisk.report.term_review import find_sparse_terms, is_disclosive
from pancrisk.spec.all_codes import select_code_definitions
from pancrisk.spec.analyses import Analysis, SubsetOptions
from pancrisk.utils.progress import log_progress, log_warning

_MAX_DESCRIBED_CANDIDATES = 60
_WINDOWS_DEVICE_NAME = re.compile(r"con|prn|aux|nul|(com|lpt)\d")


def build_development_report(run: StudyRun) -> Results:
    """Fit any variants of `run`, and return its report's sections, metadata and model files."""
    run = fit_variants(run)
    study, evaluation, sample = run.study, run.evaluation, run.sample
    log_progress("Measuring performance")
    models = evaluation.models
    names = [fitted.fitted_model.options.title for fitted in models]
    file_names = [
        "model.json" if fitted is run.best_model else f"models/{_make_file_stem(name)}.json"
        for fitted, name in zip(models, names, strict=True)
    ]
    if len({*file_names}) < len(file_names):
        file_names = [
            file_name
            if file_name == "model.json"
            else f"models/{number}-{file_name.removeprefix('models/')}"
            for number, file_name in enumerate(file_names, 1)
        ]
    assessment = Assessment(
        sample=run.held_out_sample,
        risks=run.held_out_risks,
        validation_sample=get_validation_sample(run),
        performance=run.best_model.validated,
    )
    validation_description = (
        f"Internal, by {SCHEME_DESCRIPTIONS[evaluation.scheme]}. Not yet externally validated."
    )
    facts = {
        "people": evaluation.dataset.person_count,
        **({} if sample.outcome.person is None else {"rows": len(sample)}),
        "events": sample.events,
        "measure": evaluation.measure,
        "scheme": evaluation.scheme,
        "models": [
            _summarize_model(run, fitted, file_name)
            for fitted, file_name in zip(models, file_names, strict=True)
        ],
        "seed": run.seed,
        "fingerprint": evaluation.dataset.fingerprint,
        "versions": get_package_versions(),
        "study": study.model_dump(mode="json", exclude_unset=True, exclude={"records"}),
        "design": development.describe_study_design(run),
        "findings": list_findings(sample, assessment),
        "model_card": describe_model(
            run.best_model.fitted_model.model, sample, validation_description
        ),
    }
    if (published_run := run.published_run) is not None:
        facts["as_published"] = {
            "models": [
                _summarize_model(published_run, fitted, None)
                for fitted in published_run.evaluation.models
            ]
        }
    risks = {f"risk_{name}": fitted.held_out for name, fitted in zip(names, models, strict=True)}
    return Results(
        title=study.report.title
        or study.title
        or f"Predicting {study.outcome.name or study.outcome.event}",
        about=study.report.about or "",
        hide_small_counts=sample.suppresses_small_counts,
        simulated=run.data.simulated,
        quick=run.quick,
        facts=facts,
        sections=_build_sections(run, assessment),
        models={
            file_name: _build_saved_model(run, fitted)
            for fitted, file_name in zip(models, file_names, strict=True)
        }
        | {
            f"models/variant-{_make_file_stem(name)}.json": _build_saved_model(
                variant_run, variant_run.best_model
            )
            for name, variant_run in run.variants.items()
        },
        predictions=build_predictions_table(sample, evaluation.dataset.person_column, risks),
    )


def _build_sections(run: StudyRun, assessment: Assessment) -> list[Section]:
    study, evaluation, data = run.study, run.evaluation, run.data
    sample, held_out_sample, risks = run.sample, run.held_out_sample, run.held_out_risks
    candidates, inputs = (
        list(evaluation.dataset.variables),
        run.best_model.fitted_model.learner_result.predictors,
    )
    described_columns = _list_described_columns(run)
    period_tables: list[Block] = []
    if evaluation.scheme == "by-date":
        periods = {"Development": run.development_sample, "Validation": run.test_sample}
        period_tables.append(
            build_characteristics_table(
                "periods", "The two periods compared", periods, described_columns, with_tests=True
            )
        )
    summary = build_summary_section(
        sample,
        assessment,
        development.describe_study_design(run),
        list(development.iter_warnings(run)),
        is_new_population=evaluation.scheme == "by-date",
    )
    missing_section = build_missing_data_section(sample, candidates, inputs, data.notes)
    optional_sections = [
        summary,
        *iter_decision_sections(assessment, list(iter_cutoff_tables(run)), HELD_OUT_NOTE),
        set_default_denominator(build_validation_section(run), assessment.validation_sample),
        set_default_denominator(
            build_calibration_section(held_out_sample, risks, HELD_OUT_NOTE), held_out_sample
        ),
        *iter_breakdown_sections(assessment, run.comparators, study.validation.column),
        set_default_denominator(build_model_section(run), run.development_sample),
        build_participants_section(
            sample,
            data,
            evaluation.dataset.removed,
            described_columns,
            extra_blocks=period_tables,
        ),
        *(
            replace(_build_analysis_section(run, options, number), part="analyses")
            for number, options in enumerate(study.analyses, 1)
        ),
        build_paper_section(run),
        replace(set_default_denominator(missing_section, sample), part="appendix"),
    ]
    sections = [section for section in optional_sections if section is not None]
    sections.append(
        build_methods_section(
            development.build_method_paragraphs(run),
            assessment.validation_sample,
            sections,
            _get_provenance(run),
        )
    )
    features = study.features if data.from_records else {}
    code_features, code_concepts = select_code_definitions(sample.source, inputs)
    definitions_section = build_definitions_section(
        [study.outcome.event, *described_columns, *code_features],
        features | code_features,
        study.derived,
        {**data.concepts, **code_concepts},
    )
    sections += filter(None, [definitions_section])
    return [
        *sections,
        build_checklist_section(
            sections, has_clusters=bool(run.best_model.by_group), has_contrast=bool(period_tables)
        ),
    ]


def _list_described_columns(run: StudyRun) -> list[str]:
    """Return the columns that the table of participants describes."""
    names = list(run.evaluation.dataset.variables)
    if len(names) > _MAX_DESCRIBED_CANDIDATES:
        used_names = {
            name
            for fitted in run.evaluation.models
            for name in fitted.fitted_model.learner_result.predictors
        }
        names = [name for name in names if name in used_names]
    requested_names = ["age", "sex", "ethnicity", "deprivation", *names, *run.study.report.describe]
    return [name for name in dict.fromkeys(requested_names) if name in run.sample.source]


def _build_analysis_section(run: StudyRun, options: Analysis, number: int) -> Section:
    """Build one analysis's section, or a warning section if the data do not support it."""
    title = options.title or options.kind.replace("-", " ").capitalize()
    required_options = options.model_copy(update=dict.fromkeys(options.can_lack))
    if missing_columns := run.sample.find_missing_columns(
        iter_referenced_columns(required_options, formulas_only=True)
    ):
        return Section(
            f"analysis-{number}",
            title,
            [WarningBlock("Not done.", f"The data lack {format_list(missing_columns)}.")],
        )
    is_weighted = run.sample.outcome.weights is not None
    if is_weighted and not _weighting.supports_weights(options.kind):
        return Section(f"analysis-{number}", title, [_weighting.UNSUPPORTED_WARNING])
    try:
        section = SECTION_BUILDERS[options.kind](run, options)
    except InputError as error:
        log_warning(f"the analysis {title!r} was not done. {error}")
        message = "These data could not give it. The reason was printed as the study ran."
        return Section(f"analysis-{number}", title, [WarningBlock("Not done.", message)])
    section = _weighting.mark_if_unweighted(section, options.kind) if is_weighted else section
    sample = select_sample(run, options) if isinstance(options, SubsetOptions) else run.sample
    section = set_default_denominator(section, sample)
    return replace(section, name=f"analysis-{number}", title=options.title or section.title)


def _get_provenance(run: StudyRun) -> dict[str, str]:
    return {"seed": str(run.seed), "data fingerprint": run.evaluation.dataset.fingerprint}


def _summarize_model(
    run: StudyRun, model_evaluation: ModelEvaluation, file_name: str | None
) -> dict[str, Any]:
    """Return one entry of `models` in results.json."""
    fitted = model_evaluation.fitted_model
    coefficients: Any = {
        coefficient.term: coefficient.value.estimate
        for coefficient in fitted.learner_result.coefficients
    }
    if coefficients and is_disclosive(fitted, run.development_sample):
        coefficients = ByReport(dict.fromkeys(coefficients), coefficients)
    return {
        "kind": fitted.options.kind,
        "name": fitted.options.title,
        "file": file_name,
        "predictors": fitted.learner_result.predictors,
        **({"coefficients": coefficients} if coefficients else {}),
        "apparent": make_measure_cells(run.apparent_sample, model_evaluation.apparent),
        "validated": make_measure_cells(get_validation_sample(run), model_evaluation.validated),
        "selected": model_evaluation.selection_proportions,
        "band_change_rate": run.sample.make_statistic_cell(
            model_evaluation.stability.band_change_rate if model_evaluation.stability else None,
            "percent",
        ),
        "cutoffs": fitted.cutoffs,
    }


def _build_saved_model(run: StudyRun, model_evaluation: ModelEvaluation) -> SavedModel:
    model, sample = model_evaluation.fitted_model.model, run.development_sample
    concepts = {**(run.data.concepts or run.study.concepts), **model.definitions.concepts}
    notes = ["From a quick run: a first look, not for use on patients."] if run.quick else []
    model = model.replace_fields(
        simulated=run.data.simulated is not None,
        notes=(*model.notes, *notes),
        testing=extract_testing(run.study.report),
        provenance={
            "made with": f"pancrisk {get_package_versions()['pancrisk']}",
            **_get_provenance(run),
            **describe_training_scope(
                run.evaluation.development_data.table,
                model.horizon,
                run.data.population_fingerprint,
            ),
        },
        definitions=model.definitions.model_copy(update={"concepts": concepts}),
    )
    for options in run.study.analyses if model_evaluation is run.best_model else ():
        if amend_model := MODEL_AMENDERS.get(options.kind):
            model = amend_model(run, options, model)
    performance = {
        run.evaluation.measure: get_validation_sample(run).make_statistic_cell(
            model_evaluation.validated.discrimination
        ),
        "Developed on": [sample.count, f" {sample.unit}, ", sample.case_count, " with the outcome"],
        "Validation": f"internal, by {SCHEME_DESCRIPTIONS[run.evaluation.scheme]}",
    }
    summaries = {
        model_input.name: summarize_column(sample, model_input.name) for model_input in model.inputs
    }
    return SavedModel(
        model=model,
        performance=performance,
        summaries=summaries,
        sparse_terms=find_sparse_terms(model, sample),
        is_disclosive=is_disclosive(model_evaluation.fitted_model, sample),
    )


def _make_file_stem(title: str) -> str:
    name = re.sub(r"[\s_]+", "-", title.strip().lower())
    return f"{name}-model" if _WINDOWS_DEVICE_NAME.fullmatch(name) else name
