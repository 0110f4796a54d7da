"""Selection of the sample, groups and model that the options of an analysis specify."""

import numpy as np

from pancrisk.core.formula import Formula
from pancrisk.core.normalization import to_sentence_case
from pancrisk.errors import InputError, format_suggestion
from pancrisk.pipeline.sample import AnalysisSample
from pancrisk.pipeline.study_run import StudyRun
from pancrisk.pipeline.subgroups import NOT_RECORDED, compute_group_masks
from pancrisk.spec.analyses import GroupingOptions, SubsetOptions
from pancrisk.utils.typing import Bools, Floats


def evaluate_condition(sample: AnalysisSample, formula: Formula) -> Floats:
    """Evaluate `formula` on each row of `sample`: 1, 0, or NaN if an input is missing."""
    formula.check_levels(sample.source.__getitem__)
    return formula.evaluate_condition(sample.select_columns(*formula.names))


def filter_sample(sample: AnalysisSample, formula: Formula | None) -> AnalysisSample:
    if formula is None:
        return sample
    rows = evaluate_condition(sample, formula) == 1
    return sample.split_by_outcome()[0] if np.array_equal(rows, sample.cases) else sample.take(rows)


def select_sample(run: StudyRun, options: SubsetOptions) -> AnalysisSample:
    samples = {
        "all": run.sample,
        "development": run.development_sample,
        "validation": run.test_sample,
    }
    sample = filter_sample(samples[options.people], options.among)
    if not len(sample):
        raise InputError(f"Nobody meets the condition {options.among}.")
    return sample


def describe_sample(run: StudyRun, options: SubsetOptions) -> str:
    """Return a sentence that describes the selected subset, or "" for the full sample."""
    period = ""
    if run.evaluation.scheme == "by-date" and options.people != "all":
        period = f" in the {options.people} period"
    restriction = f" who meet: {run.sample.get_label(str(options.among))}" if options.among else ""
    return f"These are the people{period}{restriction}. " if period or restriction else ""


def split_into_groups(
    run: StudyRun, options: GroupingOptions, sample: AnalysisSample
) -> dict[str, Bools]:
    """Return a mask over `sample` for each non-empty group, or {} if `options` has no grouping."""
    groups: dict[str, Bools] = {}
    if options.by is not None:
        groups = compute_group_masks(sample, options.by)
    elif options.by_period:
        if run.evaluation.scheme != "by-date":
            raise InputError('by_period needs scheme = "by-date" in [validation].')
        is_validation = sample.restrict_values(~np.isnan(run.best_model.held_out))
        groups = {"Development": ~is_validation, "Validation": is_validation}
    elif options.by_model is not None:
        groups = get_band_masks(run, options.by_model, sample)
        groups[NOT_RECORDED] = ~np.any(list(groups.values()), axis=0)
    return {
        options.names.get(label, to_sentence_case(label)): rows
        for label, rows in groups.items()
        if rows.any()
    }


def get_band_masks(run: StudyRun, name: str, sample: AnalysisSample) -> dict[str, Bools]:
    """Return a mask for each risk band of the model or comparator `name`.

    Out-of-sample bands are used where they exist.
    """
    evaluations = {model.fitted_model.options.title: model for model in run.evaluation.models}
    comparators = {
        comparator.options.title: comparator
        for comparator in run.comparators
        if comparator.model is not None
    }
    full_sample = run.sample
    if name in evaluations:
        model, band = evaluations[name].fitted_model.model, evaluations[name].held_out_band
        if np.isnan(band).any():
            fitted = model.predict(full_sample.source, interval=False).band
            assert fitted is not None
            band = np.where(np.isnan(band), fitted, band)
        order = list(enumerate(model.bands))[::-1]
    elif name in comparators:
        scores, comparator_model = comparators[name].score(full_sample), comparators[name].model
        if scores.band is None or comparator_model is None:
            raise InputError(f"{name} has no bands.")
        band = np.full(len(full_sample), np.nan)
        band[scores.is_scored] = scores.band
        order = list(enumerate(comparator_model.bands))[::-1]
    else:
        raise InputError(
            f"{name!r} is neither one of [[models]] nor in [report] compare."
            f"{format_suggestion(name, [*evaluations, *comparators])}"
        )
    return {risk_band.name: sample.restrict_values(band == index) for index, risk_band in order}
