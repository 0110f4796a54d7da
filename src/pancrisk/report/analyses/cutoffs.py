"""The saved model's cut-offs on its ROC curves, in development and in validation."""

from pancrisk.core.formatting import format_exact_percent
from pancrisk.document.blocks import Block, Figure, Heading, ReportTable, Row, Section
from pancrisk.document.cells import Cell, Derived, Number
from pancrisk.document.charts import LineChart, Point, Series
from pancrisk.errors import InputError
from pancrisk.pipeline.sample import AnalysisSample, Risks
from pancrisk.pipeline.study_run import StudyRun
from pancrisk.report.analyses._two_by_two import ConfusionMatrix, expand_counts
from pancrisk.report.denominators import format_counts
from pancrisk.report.sections.performance import build_roc_chart, compute_roc_point
from pancrisk.report.sections.screening import make_flagged_cell, make_yield_cells
from pancrisk.report.sections.validation import CUTOFF_TITLES, flag_by_cutoff, get_apparent_risks
from pancrisk.spec.analyses import CutoffsOptions
from pancrisk.stats.estimate import Estimate
from pancrisk.stats.performance import Observed, screening_yield
from pancrisk.utils.typing import Bools


def build_cutoffs_section(run: StudyRun, options: CutoffsOptions) -> Section:
    cutoffs = run.best_model.fitted_model.cutoffs
    if not cutoffs:
        raise InputError('The saved model has no cut-offs. Give it cutoffs = ["g-mean"].')
    by_date = run.evaluation.scheme == "by-date"
    titles = ("Development", "Later people") if by_date else ("Apparent", "Held out")
    datasets = [
        (run.apparent_sample, get_apparent_risks(run)),
        (run.held_out_sample, run.held_out_risks[0].values),
    ]
    flagged = {rule: flag_by_cutoff(run, cutoff) for rule, cutoff in cutoffs.items()}

    charts = []
    for index, (title, (sample, risks)) in enumerate(zip(titles, datasets, strict=True)):
        curve = build_roc_chart(sample, [Risks("ROC curve", risks)])
        markers = []
        for rule, cutoff in cutoffs.items():
            point = compute_roc_point(sample, flagged[rule][index])
            markers.append(
                Series(
                    CUTOFF_TITLES[rule],
                    [Point(point.x, point.y, format_exact_percent(cutoff))],
                    "points",
                )
            )
        charts.append(LineChart(curve.x, curve.y, [*curve.series, *markers], True, title))

    rows: list[Row] = []
    for rule, cutoff in cutoffs.items():
        rows.append(Heading(f"{CUTOFF_TITLES[rule]}: a risk of {format_exact_percent(cutoff)}"))
        for title, (sample, _), is_flagged in zip(titles, datasets, flagged[rule], strict=True):
            below = make_flagged_cell(sample, ~is_flagged)
            rows.append(
                [
                    title,
                    below,
                    make_yield_cells(sample, is_flagged)["Missed"],
                    _make_g_mean_cell(sample, is_flagged),
                ]
            )
    note = (
        "The G-mean is the geometric mean of sensitivity and specificity, with a 95% interval. Each "
        "cut-off's sensitivity, specificity and predictive values are under Screening yield."
    )
    figure_note = (
        "Cut-offs were chosen on the left, and are tested on the right. One with a hidden count is "
        "not marked."
    )
    columns = ["People", "Below the cut-off", "Cases below it", "G-mean"]
    blocks: list[Block] = [
        Figure("roc-cutoffs", "The cut-offs on the ROC curve", charts, figure_note),
        ReportTable("g-mean", "Who falls below each cut-off", columns, rows, note),
    ]
    return Section(
        "cutoffs",
        "The cut-offs",
        blocks,
        denominator=[
            "Development: ",
            *format_counts(run.apparent_sample),
            ". Validation: ",
            *format_counts(run.held_out_sample),
            ".",
        ],
    )


def _make_g_mean_cell(sample: AnalysisSample, flagged: Bools) -> Cell:
    table = ConfusionMatrix.from_labels(sample, flagged, sample.cases)
    if not sample.observed.is_binomial:
        result = screening_yield(flagged, sample.observed, threshold=1)
        return Number(result.g_mean, "percent", table.sizes)
    return Derived(_compute_g_mean, table.counts, "percent")


def _compute_g_mean(*counts: float) -> Estimate:
    flagged, case = expand_counts(counts)
    return screening_yield(flagged, Observed(case), threshold=1).g_mean
