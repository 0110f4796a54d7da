"""The design statement, warnings and methods text of a development report."""

from collections.abc import Iterator, Sequence

import numpy as np

from pancrisk.core.formatting import format_list, format_plural
from pancrisk.document.blocks import WarningBlock
from pancrisk.document.cells import Count, Derived
from pancrisk.document.charts import Phrase
from pancrisk.document.row_counts import PersonCount, get_person_count
from pancrisk.fitting.sampling import resolve_weights_column
from pancrisk.pipeline.sample import AnalysisSample
from pancrisk.pipeline.sample_size import count_parameters, find_required_sample, is_regression
from pancrisk.pipeline.study_run import StudyRun
from pancrisk.report.denominators import format_counts
from pancrisk.report.sections.fit_warnings import describe_warning
from pancrisk.report.sections.methods import describe_exclusions, iter_population_sentences
from pancrisk.report.sections.model_methods import describe_development
from pancrisk.report.sections.validation import SCHEME_DESCRIPTIONS
from pancrisk.report.sections.validation_methods import (
    describe_design,
    describe_validation,
)

_AMPLE_EVENTS_PER_PARAMETER = 20
_MAX_PLAUSIBLE_AUC = 0.99
_MAX_OUTLIER_RANGES = 50
_MISSING_VALUE_CODES = (-9999, -999, -99, -9, -1, 99, 999, 9999, 99999)


def describe_study_design(run: StudyRun) -> Phrase:
    sample, development = run.sample, run.best_model.fitted_model
    model_count = len(run.evaluation.models)
    selection_sentence = f" It was chosen from {model_count} models." if model_count > 1 else ""
    return (
        f"A model ({development.options.title}) was developed to predict {sample.outcome_name}"
        f"{sample.horizon_suffix} from "
        f"{format_plural(len(development.learner_result.predictors), 'predictor')}."
        f"{selection_sentence} "
        f"It was validated by {SCHEME_DESCRIPTIONS[run.evaluation.scheme]}, "
        "within these data; it has not "
        f"been externally validated. {_describe_sampling(run)}"
    )


def _describe_sampling(run: StudyRun) -> str:
    weights_column = resolve_weights_column(run.evaluation.dataset.table, run.study.rows.weights)
    return describe_design(run.study.outcome.prevalence, weights_column)


def iter_warnings(run: StudyRun) -> Iterator[WarningBlock]:
    evaluation, rules, best = run.evaluation, run.study.validation, run.best_model
    required, development_sample = find_required_sample(run), run.development_sample
    ample_count = _AMPLE_EVENTS_PER_PARAMETER * count_parameters(best.fitted_model)
    has_few_events = get_person_count(development_sample.events) < ample_count
    if required is not None and has_few_events and not required.is_met_by(development_sample):
        yield WarningBlock(
            "Too few events for a reliable model.",
            f"{required.describe(development_sample)}. Expect the choice of predictors and the "
            "risks to change in new data. Use fewer candidate predictors, or add data.",
        )
    if evaluation.validation_outcome.is_unfollowed is not None:
        names = format_list(evaluation.dataset.unfollowed_names)
        yield WarningBlock(
            "Performance was measured in part of the data.",
            f"Almost nobody is followed to the horizon at some values of {names}. "
            "Those rows have cases but no comparable non-cases, so they are left out of "
            "discrimination, calibration and yield, and the risks at those values are not validated.",
        )
    if best.validated.discrimination.estimate > _MAX_PLAUSIBLE_AUC:
        yield WarningBlock(
            "Almost perfect.", "Check that no predictor is known only after the outcome."
        )
    if rules.impute_first or rules.select_first:
        yield WarningBlock(
            "The validation is optimistic.", "Some steps used the test rows; see the methods."
        )
    if evaluation.failure_reasons:
        failed_count = f"{len(evaluation.failure_reasons)} of {evaluation.resample_count}"
        yield WarningBlock(
            "Some resamples failed.",
            f"No model could be fitted in {failed_count}; they were left out.",
        )
    if outlier_columns := [
        name
        for name in best.fitted_model.learner_result.predictors
        if _has_outlier(run.sample, name)
    ]:
        yield WarningBlock(
            "A data entry error, or a missing-value code, may have been taken as a number.",
            f"A value lies far from the rest in {format_list(outlier_columns)}, "
            f"and can decide the coefficient. "
            "Correct it, or list a code such as 999 under missing in [table], and run again.",
        )
    if evaluation.dataset.person is not None:
        yield WarningBlock(
            "Some people have more than one row.",
            "Counts in this report are of rows. Validation keeps each person's rows together, and "
            "the intervals of performance and yield allow for them.",
        )
    if run.data.unavailable:
        names = ", ".join(run.data.unavailable)
        yield WarningBlock("Some columns could not be drawn from these records:", f"{names:.600}.")
    for warning in best.fitted_model.learner_result.warnings:
        yield WarningBlock("Note.", describe_warning(warning))


def _has_outlier(sample: AnalysisSample, name: str) -> bool:
    """Return whether column `name` has an extreme outlier or a likely missing-value code."""
    column = sample.source[name]
    if column.kind != "number":
        return False
    values = column.to_floats()[~column.get_missing_mask()]
    lower, upper = np.quantile(values, [0.01, 0.99], method="nearest")
    if max(lower - values.min(), values.max() - upper) > _MAX_OUTLIER_RANGES * (upper - lower) > 0:
        return True
    is_code = np.isin(values, _MISSING_VALUE_CODES)
    if not is_code.any() or is_code.all():
        return False
    low, high = values[~is_code].min(), values[~is_code].max()
    is_distant = np.maximum(low - values[is_code], values[is_code] - high) > high - low
    return bool(is_distant.any() or values[is_code].min() < 0 <= low)


def build_method_paragraphs(run: StudyRun) -> dict[str, Sequence[Phrase]]:
    study, evaluation = run.study, run.evaluation
    cohort = study.cohort if run.data.from_records else None
    population_text = iter_population_sentences(
        run.sample, study.outcome, study.rows.keep, cohort, study.population
    )
    has_several_models = len(evaluation.models) > 1
    models = [
        (f"{fitted.fitted_model.options.title}: " if has_several_models else "")
        + describe_development(fitted.fitted_model)
        for fitted in evaluation.models
    ]
    return {
        "Participants and outcome": [" ".join([*population_text, _describe_sampling(run)])],
        "Sample size": [_describe_sample_size(run)],
        "Model development": [
            *models,
            "No correction was made for class imbalance. All risks were calculated from the model "
            "file, by the code that scores a new patient.",
        ],
        "Missing data and validation": [" ".join(describe_validation(run.study, evaluation))],
    }


def _describe_sample_size(run: StudyRun) -> Phrase:
    sample, fitted = run.development_sample, run.best_model.fitted_model
    phrase = describe_exclusions(run.sample, run.evaluation.dataset.removed)
    if sample is not run.sample:
        phrase += [" The model was developed on ", *format_counts(sample), "."]
    if is_regression(fitted):
        parameter_count, cases = count_parameters(fitted), sample.case_count
        if sample.unit != "people":
            cases = Count(PersonCount(get_person_count(sample.events)))
        phrase += [
            f" The saved model had {format_plural(parameter_count, 'candidate parameter')}, with ",
            Derived(lambda events: events / parameter_count, [cases]),
            " events for each.",
        ]
    else:
        result = fitted.learner_result
        phrase.append(
            f" The saved model uses {format_plural(len(result.predictors), 'predictor')}, from "
            f"{format_plural(result.parameter_count or len(fitted.candidates), 'candidate term')}. "
            "No sample size formula applies to this kind of model. Its validated calibration slope "
            "measures any overfitting, and should be at least 0.9."
        )
    if required := find_required_sample(run):
        phrase.append(f" {required.describe(sample)}, by Riley's criteria.")
    return phrase
