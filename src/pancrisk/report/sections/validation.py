"""The internal validation section: performance on held-out rows."""

from collections.abc import Iterator

import numpy as np

from pancrisk.core.formatting import format_exact_percent
from pancrisk.document.blocks import Block, Figure, Paragraph, ReportTable, Row, Section
from pancrisk.document.cells import Interval, Number
from pancrisk.document.charts import Axis, ForestPlot, ForestRow
from pancrisk.evaluation.splits import NO_GROUP
from pancrisk.fitting.variables import to_category
from pancrisk.pipeline.sample import AnalysisSample
from pancrisk.pipeline.study_run import StudyRun
from pancrisk.report.sections import screening
from pancrisk.report.sections.performance import (
    build_performance_table,
    build_roc_figure,
    get_measure_titles,
    make_measure_cells,
)
from pancrisk.report.sections.stability import STABILITY_METHOD, build_stability_blocks
from pancrisk.report.sections.validation_methods import describe_selection
from pancrisk.utils.typing import Bools, Floats

HELD_OUT_NOTE = (
    "Risks are validated ones, which allow for the model's having been fitted to these data."
)

SCHEME_DESCRIPTIONS = {
    "cross-validation": "cross-validation",
    "bootstrap": "the bootstrap",
    "by-group": "holding out each group in turn",
    "by-date": "testing on later people",
}
_FOREST_REFERENCE_VALUES = {"discrimination": None, "slope": 1.0, "intercept": 0.0}
CUTOFF_TITLES = {
    "npv-100": "NPV of 100%",
    "g-mean": "Best G-mean",
    "ppv-top-quartile": "Top quartile of PPV",
}


def get_validation_sample(run: StudyRun) -> AnalysisSample:
    """Return the rows on which the validated performance was measured."""
    return run.apparent_sample if run.evaluation.scheme == "bootstrap" else run.held_out_sample


def build_validation_section(run: StudyRun) -> Section:
    evaluation, best = run.evaluation, run.best_model
    columns = {
        "Apparent": (run.apparent_sample, best.apparent),
        "Validated": (get_validation_sample(run), best.validated),
    }
    note = (
        "Apparent figures are measured on the development sample, and are optimistic. "
        f"Validated ones are from {SCHEME_DESCRIPTIONS[evaluation.scheme]}."
    )
    title = f"Performance: {best.fitted_model.options.title}"
    blocks: list[Block] = [build_performance_table("performance", title, columns, note)]
    if best.optimism is not None:
        blocks.append(
            Paragraph(
                [
                    f"The optimism of the {evaluation.measure} was ",
                    Number(best.optimism, "fixed"),
                    ", with the middle 95% of resamples in brackets.",
                ]
            )
        )
    blocks += [
        *_iter_model_comparison_blocks(run),
        build_roc_figure(run.held_out_sample, run.held_out_risks, HELD_OUT_NOTE),
    ]
    blocks += _iter_group_blocks(run)
    blocks += build_stability_blocks(run.sample, best.stability)
    method = (
        "Plots, yield and subgroups use one validated risk for each person, so their figures can "
        "differ a little from the validated ones, which draw on every resample."
    )
    methods = [] if evaluation.scheme == "by-date" else [method, STABILITY_METHOD]
    return Section("performance", "Performance", blocks, methods)


def _iter_model_comparison_blocks(run: StudyRun) -> Iterator[Block]:
    evaluation, sample = run.evaluation, get_validation_sample(run)
    if len(evaluation.models) == 1:
        return
    saved_title = run.best_model.fitted_model.options.title
    rows: list[Row] = []
    for fitted in evaluation.models:
        title = fitted.fitted_model.options.title
        cells = make_measure_cells(sample, fitted.before_selection or fitted.validated)
        rows.append(
            [
                title,
                str(len(fitted.fitted_model.learner_result.predictors)),
                run.apparent_sample.make_statistic_cell(fitted.apparent.discrimination.estimate),
                cells["discrimination"],
                "saved"
                if title == saved_title
                else sample.make_statistic_cell(evaluation.differences[title]),
                cells.get("brier"),
                cells.get("slope"),
                cells.get("observed_expected"),
            ]
        )
    measure = evaluation.measure
    columns = ["Model", "Predictors", f"Apparent {measure}", f"Validated {measure}"]
    columns += [
        f"Difference from {saved_title}",
        "Brier score",
        "Calibration slope",
        "Observed/expected",
    ]
    note = "Differences are paired, on the same held-out people. Brackets hold 95% intervals."
    if run.best_model.before_selection is not None:
        note += (
            " Each row is that model's own validation. The best of several is optimistic by chance, "
            "so the rest of this report also allows for the choice, and its figures can differ."
        )
    yield Paragraph(
        f"The model saved as model.json is {saved_title}. {describe_selection(evaluation)} "
        "The others are in the "
        "directory models."
    )
    yield ReportTable("models", "The models compared", columns, rows, note)


def _iter_group_blocks(run: StudyRun) -> Iterator[Block]:
    best, sample, column = run.best_model, run.sample, run.study.validation.column
    if not best.by_group or column is None:
        return
    group_column = to_category(sample.source[column])
    labels = np.array([*group_column.levels, NO_GROUP])
    row_labels = labels[
        np.nan_to_num(group_column.values, nan=len(group_column.levels)).astype(np.intp)
    ]
    groups = {
        label: run.restrict_to_followed(sample.take(row_labels == label)) for label in best.by_group
    }
    cells = {
        label: make_measure_cells(groups[label], performance)
        for label, performance in best.by_group.items()
    }
    titles = get_measure_titles(sample) | {"discrimination": sample.measure}
    fields = [
        *_FOREST_REFERENCE_VALUES,
        *(name for name in ("royston_d", "royston_r2") if name in best.pooled),
    ]
    summary: dict[str, dict[str, Number]] = (
        {
            "Pooled": {name: Number(pooled, "fixed") for name, pooled in best.pooled.items()},
            "Expected in a new group": {
                name: Number(
                    Interval(pooled.estimate, pooled.prediction_low, pooled.prediction_high),
                    "fixed",
                )
                for name, pooled in best.pooled.items()
            },
        }
        if best.pooled
        else {}
    )
    rows: list[Row] = [
        [label, group.count, group.case_count, *(cells[label].get(name) for name in fields)]
        for label, group in groups.items()
    ]
    rows += [
        [label, None, None, *map(row_cells.get, fields)] for label, row_cells in summary.items()
    ]
    if best.pooled:
        heterogeneity = [
            Number(best.pooled[name].i2, "percent") if name in best.pooled else None
            for name in fields
        ]
        rows.append(["I²", None, None, *heterogeneity])
    charts = [
        ForestPlot(
            Axis(titles[name]),
            [
                ForestRow(label, row_cells.get(name, Number(None)))
                for label, row_cells in cells.items()
            ]
            + [
                ForestRow(label, row_cells[name], True)
                for label, row_cells in summary.items()
                if name in row_cells
            ],
            reference,
        )
        for name, reference in _FOREST_REFERENCE_VALUES.items()
    ]
    title = f"Each value of {sample.get_label(column)}, held out in turn"
    note = "Brackets hold 95% intervals; for a new group, the 95% prediction interval."
    if len(groups) < run.evaluation.resample_count:
        note += " A group with no case, or with nobody followed to the horizon, is not shown."
    columns = ["Group", "People", "Cases", *(titles[name] for name in fields)]
    yield ReportTable("groups", title, columns, rows, note)
    for name, chart in zip(_FOREST_REFERENCE_VALUES, charts, strict=True):
        yield Figure(f"groups-{name}", f"{titles[name]} in each held-out group", [chart], note)


def get_apparent_risks(run: StudyRun) -> Floats:
    """Return the saved model's risks for `run.apparent_sample`."""
    return run.apparent_sample.restrict_values(run.best_model.apparent_risk)


def flag_by_cutoff(run: StudyRun, cutoff: float) -> tuple[Bools, Bools]:
    """Return the flag masks of the development sample and of the held-out sample.

    Held-out rows are flagged by the corresponding cut-off of the resample that excluded them.
    """
    best = run.best_model
    cutoffs = sorted(set(best.fitted_model.cutoffs.values()), reverse=True)
    band = run.held_out_sample.restrict_values(best.held_out_band)
    return get_apparent_risks(run) >= cutoff, band <= cutoffs.index(cutoff)


def iter_cutoff_tables(run: StudyRun) -> Iterator[Block]:
    """Yield the apparent and validated screening yield of each data-driven cut-off."""
    rules: dict[str, tuple[AnalysisSample, Bools] | None] = {}
    for index, (rule, cutoff) in enumerate(run.best_model.fitted_model.cutoffs.items()):
        apparent, validated = flag_by_cutoff(run, cutoff)
        rules[f"{CUTOFF_TITLES[rule]}: a risk of {format_exact_percent(cutoff)} or more"] = None
        rules["Apparent" + " " * index] = (run.apparent_sample, apparent)
        rules["Validated" + " " * index] = (run.held_out_sample, validated)
    if rules:
        note = "Validated rows use the cut-offs that were chosen without those people."
        columns = (*screening.BRIEF_COLUMNS, "NPV")
        yield screening.build_yield_table(
            "cutoffs", "Cut-offs chosen from the data", rules, columns, note
        )
