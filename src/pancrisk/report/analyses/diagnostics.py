"""Diagnostics of a logistic regression on its development sample."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from pancrisk.document.blocks import Block, Figure, Paragraph, ReportTable, Row, Section
from pancrisk.document.cells import ByReport, Cell, Count, Number
from pancrisk.document.charts import Axis, BarChart, LineChart, Point, Series
from pancrisk.evaluation.results import ModelEvaluation
from pancrisk.fitting.learner_result import PredictorStatistic
from pancrisk.pipeline.regression_diagnostics import (
    DiagnosticRefit,
    compute_influence,
    fit_linearity_curves,
    refit_logistic_model,
    test_goodness_of_fit,
    test_predictor,
)
from pancrisk.pipeline.sample import AnalysisSample, compute_or_none
from pancrisk.pipeline.study_run import StudyRun
from pancrisk.report.denominators import format_denominator
from pancrisk.report.repeated_rows import OMITTED_FIT_TEST_NOTE, has_repeated_rows
from pancrisk.spec.analyses import DiagnosticsOptions
from pancrisk.stats import regression
from pancrisk.utils.parallel import map_threads
from pancrisk.utils.typing import Floats

_SIGNIFICANCE_LEVEL = 0.05
_MAX_PANELS = 12
_COOK_EDGES = (0.0001, 0.001, 0.01, 0.1, 0.5)
_RESIDUAL_EDGES = (-3, -2, -1, 0, 1, 2, 3)


def build_diagnostics_section(run: StudyRun, options: DiagnosticsOptions) -> Section:
    evaluation = run.get_model(options.model, ["logistic"])
    refit = refit_logistic_model(run, evaluation)
    is_imputed = len(refit.fitted.fits) > 1
    imputation_note = "These are from the first imputation. " if is_imputed else ""
    weighting_note = ""
    if refit.sample.observed.censored:
        weighting_note = "Rows are weighted for censoring, so likelihoods and AIC are approximate. "
    if has_repeated_rows(refit.sample):
        weighting_note += "Tests allow for each person's repeated rows, but AIC does not. "
    procedures = {"This report": refit}
    if run.published_run is not None:
        published_model = compute_or_none(run.published_run.get_model, options.model, ["logistic"])
        if published_model and (
            refitted := compute_or_none(refit_logistic_model, run.published_run, published_model)
        ):
            procedures["The paper's procedure"] = refitted
    blocks: list[Block] = [
        _build_fit_table(refit, imputation_note + weighting_note),
        _build_deviance_table(refit, evaluation, imputation_note + weighting_note),
        *_iter_goodness_of_fit_blocks(procedures),
        *_iter_linearity_blocks(refit, imputation_note),
        *_iter_influence_figures(refit, imputation_note),
    ]
    fit_test = "" if has_repeated_rows(refit.sample) else ", a test of fit in tenths of risk"
    method = (
        "The logistic model was checked by smoothed plots, Cook's distance, residuals, variance "
        f"inflation, AIC, likelihood-ratio tests{fit_test} and pseudo-R²."
    )
    return Section(
        "diagnostics",
        "Checks on the regression",
        blocks,
        [method],
        denominator=format_denominator(run.development_sample),
    )


def _build_fit_table(refit: DiagnosticRefit, note: str) -> ReportTable:
    fit, sample = refit.fitted.fits[0], refit.sample
    test, r2 = fit.likelihood_ratio(), regression.pseudo_r2(fit)
    # A full-precision deviance would disclose the number of cases, which may be shown only rounded.
    aic = ByReport(
        ["about ", sample.make_statistic_cell(float(f"{fit.aic:.3g}"), "whole")],
        sample.make_statistic_cell(fit.aic, "whole"),
    )
    rows: list[Row] = [
        ["AIC", aic],
        [
            f"Likelihood-ratio χ², on {test.df} degrees of freedom",
            sample.make_statistic_cell(test.statistic, "number"),
        ],
        ["Likelihood-ratio p", sample.make_statistic_cell(test.p, "p")],
        ["McFadden's pseudo-R²", sample.make_statistic_cell(r2.mcfadden, "number")],
        ["Nagelkerke's pseudo-R²", sample.make_statistic_cell(r2.nagelkerke, "number")],
    ]
    return ReportTable("fit", "The fit as a whole", ["Measure", "Value"], rows, note.strip())


def _build_deviance_table(
    refit: DiagnosticRefit, evaluation: ModelEvaluation, note: str
) -> ReportTable:
    sample, learner_result = refit.sample, evaluation.fitted_model.learner_result
    inflation = learner_result.predictor_statistics.get(PredictorStatistic.VARIANCE_INFLATION, {})
    rows: list[Row] = []
    for name in learner_result.predictors:
        test, aic_increase = test_predictor(refit, name)
        rows.append(
            [
                sample.get_label(name),
                str(test.df),
                sample.make_statistic_cell(test.statistic, "number"),
                sample.make_statistic_cell(test.p, "p"),
                sample.make_statistic_cell(aic_increase, "number"),
                Number(inflation.get(name)),
            ]
        )
    columns = ["Predictor left out", "Terms", "χ²", "p", "Rise in AIC", "Variance inflation"]
    note += (
        "Tests are likelihood ratios, and do not allow for any selection. Variance inflation above "
        "10 marks collinearity; it is given for predictors with one term."
    )
    return ReportTable("deviance", "Analysis of deviance", columns, rows, note)


def _iter_goodness_of_fit_blocks(procedures: dict[str, DiagnosticRefit]) -> Iterator[Block]:
    if any(has_repeated_rows(refit.sample) for refit in procedures.values()):
        yield Paragraph(OMITTED_FIT_TEST_NOTE)
        return
    rows: list[Row] = []
    for title, refit in procedures.items():
        if tests := [value for value in test_goodness_of_fit(refit) if value is not None]:
            p = [value.p for value in tests]
            passed = f"{sum(value > _SIGNIFICANCE_LEVEL for value in p)} of {len(p)}"
            p_cells = [
                refit.sample.make_statistic_cell(float(value), "p")
                for value in np.quantile(p, [0.5, 0, 1])
            ]
            rows.append([title, tests[0].name, passed, *p_cells])
    if not rows:
        yield Paragraph("No test of fit could be made: some tenth of risk had no case.")
        return
    columns = [
        "Procedure",
        "Test",
        f"Data sets with p > {_SIGNIFICANCE_LEVEL:g}",
        "Median p",
        "Lowest",
        "Highest",
    ]
    note = (
        "Each imputed data set is tested in up to ten groups of risk; a low p marks a poor fit. "
        "Under censoring the Greenwood–Nam–D'Agostino test takes the place of Hosmer–Lemeshow."
    )
    if all(len(refit.fitted.fits) == 1 for refit in procedures.values()):
        rows = [[row[0], row[1], row[3]] for row in rows if isinstance(row, list)]
        columns, note = (
            [*columns[:2], "p"],
            "People are in up to ten groups of risk. A low p marks a poor fit.",
        )
    yield ReportTable("goodness-of-fit", "Goodness of fit, in development", columns, rows, note)


def _iter_linearity_blocks(refit: DiagnosticRefit, note: str) -> Iterator[Block]:
    sample = refit.sample

    def build_panel(name: str) -> LineChart | None:
        curves = compute_or_none(fit_linearity_curves, refit, name)
        if curves is None:
            return None
        smooth, linear_logits = curves
        grid = [float(f"{x:.3g}") for x in smooth.values]  # The extremes are patient values.

        def build_points(logits: Floats) -> list[Point]:
            grid_logits = np.interp(grid, smooth.values, logits).tolist()
            return [
                Point(x, sample.make_statistic_cell(y))
                for x, y in zip(grid, grid_logits, strict=True)
            ]

        series = [
            Series("Smoothed", build_points(smooth.logit)),
            Series("Straight line", build_points(linear_logits), "reference"),
        ]
        return LineChart(Axis(sample.get_label(name, unit=True)), Axis("Log odds"), series)

    if charts := [
        chart for chart in map_threads(build_panel, list(refit.values)[:_MAX_PANELS]) if chart
    ]:
        note += (
            "Each predictor is taken alone, over the middle 95% of people. A curve near the straight "
            "line supports a linear term."
        )
        yield Figure("linearity", "Smoothed log odds along each predictor", charts, note)


def _iter_influence_figures(refit: DiagnosticRefit, note: str) -> Iterator[Figure]:
    observed_sample, cooks_distance, residuals = compute_influence(refit)
    yield Figure(
        "influence",
        "The influence of each person on the fit",
        [_build_histogram("Cook's distance", cooks_distance, _COOK_EDGES, observed_sample)],
        f"{note}A distance above 0.5 marks an influential observation.",
    )
    yield Figure(
        "residuals",
        "Standardised deviance residuals",
        [_build_histogram("Residual", residuals, _RESIDUAL_EDGES, observed_sample)],
        f"{note}With a rare outcome, most cases have a large residual however good the model.",
    )


def _build_histogram(
    label: str, values: Floats, edges: Sequence[float], sample: AnalysisSample
) -> BarChart:
    counts = np.bincount(np.searchsorted(edges, values), minlength=len(edges) + 1).tolist()
    inner = [f"{low:g} to {high:g}" for low, high in pairwise(edges)]
    bins = [f"Up to {edges[0]:g}", *inner, f"Above {edges[-1]:g}"]
    cells: list[Cell] = [Count(count, sample.all, counts) for count in counts]
    return BarChart(label, bins, Axis("People", log=True, low=1), {"": cells}, horizontal=True)
