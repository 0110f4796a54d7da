"""The section on the fitted models, and on the selection of their predictors."""

from collections.abc import Collection, Iterator

from pancrisk.core.formatting import Style, format_list, format_plural
from pancrisk.core.normalization import to_sentence_case
from pancrisk.document.blocks import (
    Block,
    Figure,
    Heading,
    Paragraph,
    ReportTable,
    Row,
    Section,
)
from pancrisk.document.cells import Number
from pancrisk.document.charts import Axis, BarChart
from pancrisk.evaluation.results import ModelEvaluation
from pancrisk.fitting.learner_result import PredictorStatistic
from pancrisk.pipeline.study_run import StudyRun
from pancrisk.report.sections.coefficients import build_coefficient_table
from pancrisk.report.sections.effect_curves import build_effect_charts
from pancrisk.report.sections.equation import build_equation_block
from pancrisk.report.sections.fit_warnings import describe_importance, describe_warning
from pancrisk.report.sections.model_methods import describe_ensemble
from pancrisk.report.term_review import is_disclosive

_MAX_BAR_COUNT = 20
_MAX_LISTED_INPUTS = 12

_STATISTIC_LABELS = {
    PredictorStatistic.SCREENING_P: "Screening p",
    PredictorStatistic.SELECTION_PROPORTION: "Share of imputations that kept it",
    PredictorStatistic.MINIMAL_DEPTH: "Minimal depth",
    PredictorStatistic.VARIANCE_INFLATION: "Variance inflation",
    PredictorStatistic.PROPORTIONAL_HAZARDS_P: "Proportional hazards p",
}
_STATISTIC_STYLES: dict[PredictorStatistic, Style] = {
    PredictorStatistic.SCREENING_P: "p",
    PredictorStatistic.SELECTION_PROPORTION: "percent",
    PredictorStatistic.MINIMAL_DEPTH: "number",
    PredictorStatistic.VARIANCE_INFLATION: "number",
    PredictorStatistic.PROPORTIONAL_HAZARDS_P: "p",
}


def build_model_section(run: StudyRun) -> Section:
    models = sorted(
        run.evaluation.models, key=lambda model_evaluation: model_evaluation is not run.best_model
    )
    blocks: list[Block] = []
    for number, model_evaluation in enumerate(models, 1):
        if len(models) > 1:
            blocks.append(Heading(model_evaluation.fitted_model.options.title))
        blocks += _iter_model_blocks(run, model_evaluation, "" if number == 1 else f"-{number}")
    return Section("model", "The models" if len(models) > 1 else "The model", blocks)


def _iter_model_blocks(
    run: StudyRun, model_evaluation: ModelEvaluation, suffix: str
) -> Iterator[Block]:
    sample, fitted_model = run.sample, model_evaluation.fitted_model
    learner_result, model = fitted_model.learner_result, fitted_model.model
    predictor_list = (
        format_list([sample.get_label(name) for name in learner_result.predictors]) or "none"
    )
    candidate_count = learner_result.procedure.code_feature_count + sum(
        name in run.evaluation.dataset.variables for name in fitted_model.candidates
    )
    count_text = (
        f"{len(learner_result.predictors)} of {format_plural(candidate_count, 'candidate')}"
    )
    yield Paragraph(f"The model uses {count_text}: {predictor_list}.")
    if model_evaluation is not run.best_model:
        yield from (Paragraph(describe_warning(warning)) for warning in learner_result.warnings)
    if learner_result.ensemble:
        yield Paragraph(describe_ensemble(learner_result.ensemble))
    if learner_result.coefficients:
        yield build_coefficient_table(f"coefficients{suffix}", run, model_evaluation, model.name)
    yield Paragraph(
        f"The full equation for the risk{sample.horizon_suffix}, from inputs in their own units:"
    )
    is_withheld = is_disclosive(fitted_model, run.development_sample)
    yield build_equation_block(model, is_withheld=is_withheld)
    if model.fills:
        imputed_inputs = _format_inputs(run, [imputer.input for imputer in model.fills])
        text = f"The model file also contains the equations that impute {imputed_inputs}."
        if any(imputer.odds_ratio != 1 for imputer in model.fills):
            text += " Each then multiplies the odds by a stored ratio, to allow for uncertainty."
        yield Paragraph(text)
    if model.indicator_inputs:
        names = _format_inputs(run, model.indicator_inputs)
        yield Paragraph(
            f"A blank means not tested, and itself affects the risk, for {names}. That effect "
            "reflects who was tested here. A site that cannot supply one of these should leave its "
            "column out or list it as unavailable, and it is then imputed with no such effect."
        )
    if learner_result.details:
        rows: list[Row] = [
            [label, _make_detail_cell(detail.value, detail.style)]
            for label, detail in learner_result.details.items()
        ]
        yield ReportTable(
            f"details{suffix}",
            f"Details of the fit: {model.name}",
            ["Detail", "Value"],
            rows,
            appendix=True,
        )
    if effect_charts := build_effect_charts(sample, model, learner_result):
        note = (
            "The other inputs are held at typical values. Each curve covers the middle 90% of "
            "people, and a band, where there is one, is a 95% interval."
        )
        yield Figure(
            f"effects{suffix}", f"The shape of each effect: {model.name}", effect_charts, note
        )
    yield from _iter_selection_blocks(run, model_evaluation, suffix)


def _format_inputs(run: StudyRun, names: Collection[str]) -> str:
    """Return the labels of `names`, or their number if there are over `_MAX_LISTED_INPUTS`."""
    if len(names) > _MAX_LISTED_INPUTS:
        return f"{len(names)} of its inputs, which the model file lists"
    return f"these inputs: {format_list([run.sample.get_label(name) for name in names])}"


def _make_detail_cell(value: float | None, style: Style) -> Number:
    if style == "number" and value is not None and float(value).is_integer():
        style = "whole"
    return Number(value, style)


def _iter_selection_blocks(
    run: StudyRun, model_evaluation: ModelEvaluation, suffix: str
) -> Iterator[Block]:
    sample, fitted_model = run.sample, model_evaluation.fitted_model
    learner_result, title = fitted_model.learner_result, fitted_model.options.title
    is_resampled = run.evaluation.resample_count > 1
    frequencies = model_evaluation.selection_proportions if is_resampled else {}
    names = sorted(
        fitted_model.candidates,
        key=lambda name: (name not in learner_result.predictors, -frequencies.get(name, 0)),
    )
    rows: list[Row] = [
        [
            sample.get_label(name),
            "Yes" if name in learner_result.predictors else "No",
            *([Number(frequencies[name], "percent")] if frequencies else []),
            *(
                _make_detail_cell(values.get(name), _STATISTIC_STYLES[key])
                for key, values in learner_result.predictor_statistics.items()
            ),
        ]
        for name in names
        if name not in fitted_model.exclusion_reasons
    ]
    columns = [
        "Candidate",
        "In the model",
        *(["Resamples that used it"] if is_resampled else []),
        *(_STATISTIC_LABELS[statistic] for statistic in learner_result.predictor_statistics),
    ]
    yield ReportTable(
        f"candidates{suffix}", f"The candidates: {title}", columns, rows, appendix=True
    )
    if fitted_model.exclusion_reasons:
        reasons: list[Row] = [
            [sample.get_label(name), to_sentence_case(reason)]
            for name, reason in fitted_model.exclusion_reasons.items()
        ]
        table_title = f"Candidates that could not be used: {title}"
        yield ReportTable(
            f"unused{suffix}", table_title, ["Candidate", "Why"], reasons, prose=True, appendix=True
        )
    if any(0 < frequency < 1 for frequency in frequencies.values()):
        top_names = [
            name
            for name in sorted(frequencies, key=lambda name: -frequencies[name])[:_MAX_BAR_COUNT]
            if frequencies[name]
        ]
        axis = Axis("Share of resamples", percent=True, low=0, high=1)
        chart = BarChart(
            "",
            [sample.get_label(name) for name in top_names],
            axis,
            {"": [frequencies[name] for name in top_names]},
            True,
        )
        note = (
            f"At most {_MAX_BAR_COUNT} are shown. One that is seldom chosen may be there by chance."
        )
        yield Figure(
            f"selection{suffix}", f"How often each predictor was selected: {title}", [chart], note
        )
    if len(learner_result.importance) > 1 and not learner_result.coefficients:
        top_names = sorted(
            learner_result.importance, key=lambda name: -learner_result.importance[name]
        )[:_MAX_BAR_COUNT]
        values = {"": [learner_result.importance[name] for name in top_names]}
        chart = BarChart(
            "", [sample.get_label(name) for name in top_names], Axis("Importance"), values, True
        )
        note = describe_importance(learner_result.importance_measure)
        yield Figure(
            f"importance{suffix}", f"The importance of each predictor: {title}", [chart], note
        )
