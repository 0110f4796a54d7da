"""Diagnostic accuracy of binary tests against their reference standards."""

import numpy as np

from pancrisk.document.blocks import Block, ReportTable, Row, Section
from pancrisk.errors import InputError
from pancrisk.pipeline.sample import AnalysisSample
from pancrisk.pipeline.study_run import StudyRun
from pancrisk.report.analyses._groups import (
    describe_sample,
    evaluate_condition,
    get_band_masks,
    select_sample,
)
from pancrisk.report.analyses._two_by_two import (
    CENSORING_NOTE,
    compute_accuracy_cells,
    is_censored_outcome,
)
from pancrisk.report.repeated_rows import describe_clustering
from pancrisk.report.sections.unavailable import filter_available_items
from pancrisk.spec.analyses import AccuracyOptions, Comparison
from pancrisk.utils.typing import Bools

_COUNT_LABELS = ("True positives", "False positives", "False negatives", "True negatives")


def build_accuracy_section(run: StudyRun, options: AccuracyOptions) -> Section:
    sample, title = select_sample(run, options), options.title or "Accuracy"
    tests, notices = filter_available_items(sample, options.tests)
    if not tests:
        return Section("accuracy", title, notices)
    results = [_evaluate_test(run, sample, item) for item in tests.values()]
    columns = [compute_accuracy_cells(*result, _COUNT_LABELS) for result in results]
    keys = dict.fromkeys(["People", *columns[0]])
    rows: list[Row] = [[key, *(column[key] for column in columns)] for key in keys]
    note = (
        f"{describe_sample(run, options)}Each column holds those with both results. Brackets hold exact "
        f"95% intervals.{describe_clustering(sample)}"
    )
    if any(is_censored_outcome(tested_sample, truth) for tested_sample, _, truth in results):
        note += CENSORING_NOTE
    blocks: list[Block] = [ReportTable("test-accuracy", title, ["Measure", *tests], rows, note)]
    return Section("accuracy", title, [*blocks, *notices])


def _evaluate_test(
    run: StudyRun, sample: AnalysisSample, test: Comparison
) -> tuple[AnalysisSample, Bools, Bools]:
    """Return the rows of `sample` with both results, their test result and their reference one."""
    if test.positive is not None:
        positive = evaluate_condition(sample, test.positive)
    else:
        assert test.model is not None
        bands = get_band_masks(run, test.model, sample)
        if unknown_bands := set(test.bands) - bands.keys():
            raise InputError(
                f"{test.model} has no band {min(unknown_bands)!r}. It has: {', '.join(bands)}."
            )
        flagged = np.any([bands[name] for name in test.bands], axis=0)
        positive = np.where(np.any(list(bands.values()), axis=0), flagged, np.nan)
    truth = evaluate_condition(sample, test.truth)
    is_observed = ~np.isnan(positive + truth)
    return sample.take(is_observed), positive[is_observed] == 1, truth[is_observed] == 1
