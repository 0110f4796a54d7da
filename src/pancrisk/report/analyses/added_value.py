"""The crude and adjusted association of an additional binary test with the outcome."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy.special import expit

from pancrisk.core.formatting import format_list
from pancrisk.core.formula import Formula, quote_name
from pancrisk.core.table import Table
from pancrisk.document.blocks import Block, ReportTable, Row, Section
from pancrisk.document.cells import Derived, Interval, Number
from pancrisk.errors import InputError
from pancrisk.fitting.terms import build_linear_terms, parse_cached_formula
from pancrisk.fitting.variables import build_variable, to_category
from pancrisk.pipeline.sample import AnalysisSample, compute_or_none
from pancrisk.pipeline.study_run import StudyRun
from pancrisk.report.analyses._groups import describe_sample, evaluate_condition, select_sample
from pancrisk.report.analyses._two_by_two import (
    CENSORING_NOTE,
    ConfusionMatrix,
    compute_accuracy_cells,
    expand_counts,
)
from pancrisk.report.repeated_rows import describe_clustering, get_clusters, has_repeated_rows
from pancrisk.report.sections.unavailable import filter_available_items
from pancrisk.spec.analyses import AddedValueOptions
from pancrisk.stats import regression
from pancrisk.stats.inference.design_effects import compute_score_design_effect
from pancrisk.utils.typing import Bools, Floats


def build_added_value_section(run: StudyRun, options: AddedValueOptions) -> Section:
    sample, name = select_sample(run, options), run.sample.get_label(str(options.test))
    result = evaluate_condition(sample, options.test)
    is_tested = ~np.isnan(result)
    is_observed = is_tested & (sample.observed.complete > 0)
    tested_sample = sample.take(is_tested)
    sample, positive = sample.take(is_observed), result[is_observed] == 1
    if positive.all() or not positive.any() or sample.events in (0, len(sample)):
        raise InputError(
            f"Those with a result of {name} must include both results, and both outcomes."
        )
    table = ConfusionMatrix.from_labels(sample, positive, sample.cases)
    a, b, c, d = table.count_cells
    note = (
        f"{describe_sample(run, options)}Only those with a result and a known outcome are counted."
    )
    header = [f"{name} result", f"With {sample.outcome_name}", "Without"]
    rows: list[Row] = [["Positive", a, b], ["Negative", c, d]]

    covariates = options.adjust
    if covariates is None:
        covariates = tuple(
            parse_cached_formula(quote_name(n))
            for n in run.best_model.fitted_model.learner_result.predictors
        )
    exclusions, notices = filter_available_items(sample, options.without)
    blocks: list[Block] = [
        ReportTable("added-test", f"The outcome by the result of {name}", header, rows, note),
        _build_odds_ratio_table(sample, positive, table, covariates, name),
        _build_accuracy_table(tested_sample, result[is_tested] == 1, exclusions, name),
    ]
    method = (
        f"The added value of {name} was tested by logistic regression, with profile-likelihood "
        "intervals and likelihood-ratio tests."
    )
    if has_repeated_rows(sample):
        method += " The log likelihood was divided by the design effect of clustering by person."
    return Section("added-value", f"The added value of {name}", [*blocks, *notices], [method])


def _build_odds_ratio_table(
    sample: AnalysisSample,
    positive: Bools,
    table: ConfusionMatrix,
    covariates: Sequence[Formula],
    name: str,
) -> ReportTable:
    no_covariates = np.empty((len(sample), 0))
    design_effect = _compute_design_effect(sample, no_covariates, positive)
    _, p, penalised = _estimate_effect(no_covariates, positive, sample.cases, design_effect)
    rows: list[Row] = [
        [
            "Crude",
            sample.count,
            Derived(partial(_compute_crude_odds_ratio, design_effect), table.counts),
            Number(p, "p", table.sizes),
        ]
    ]
    if covariates:
        x = np.column_stack([_build_design_matrix(sample, covariate) for covariate in covariates])
        is_complete = ~np.isnan(x.sum(axis=1))
        complete, x, positive = sample.take(is_complete), x[is_complete], positive[is_complete]
        sizes = ConfusionMatrix.from_labels(complete, positive, complete.cases).sizes
        result = compute_or_none(
            lambda: _estimate_effect(
                x, positive, complete.cases, _compute_design_effect(complete, x, positive)
            )
        )
        ratio, adjusted_p, used_firth = result or (None, None, False)
        penalised |= used_firth
        label = (
            "Adjusted for: "
            f"{format_list([sample.get_label(str(covariate)) for covariate in covariates])}"
        )
        cells = [Number(ratio, group_sizes=sizes), Number(adjusted_p, "p", sizes)]
        rows.append([label, complete.count, *cells])
    note = f"Brackets hold 95% profile-likelihood intervals.{describe_clustering(sample)}"
    if penalised:
        note += " Firth's penalty was used where the outcome was separated."
    title = f"Odds of {sample.outcome_name} after a positive {name}, against a negative"
    return ReportTable("added-odds", title, ["Model", "People", "Odds ratio", "p"], rows, note)


def _build_design_matrix(sample: AnalysisSample, covariate: Formula) -> Floats:
    column = covariate.evaluate(sample.select_columns(*covariate.names))
    column = to_category(column) if column.kind == "category" else column
    if column.kind != "category" or len(column.levels) < 2:
        return column.to_floats()
    terms, table = build_linear_terms(build_variable("x", column, None)), Table({"x": column})
    return np.column_stack([term.formula.evaluate(table).to_floats() for term in terms])


def _fit_nested_models(
    outcome: regression.BinaryOutcome, covariates: Floats, positive: Bools
) -> tuple[Floats, regression.Fit, regression.Fit]:
    """Return the design matrix, whose last column is `positive`, and fits with and without it."""
    covariates = np.delete(covariates, regression.aliased_columns(covariates), axis=1)
    x = np.column_stack([covariates, positive])
    try:
        return x, outcome.fit(x), outcome.fit(covariates)
    except regression.SeparationError:
        return x, outcome.fit(x, firth=True), outcome.fit(covariates, firth=True)


def _compute_design_effect(sample: AnalysisSample, covariates: Floats, positive: Bools) -> float:
    """Return the design effect of the log odds ratio of `positive`."""
    if (clusters := get_clusters(sample)) is None:
        return 1.0
    x, fit, _ = _fit_nested_models(regression.BinaryOutcome(sample.cases), covariates, positive)
    residuals = sample.cases - expit(fit.coef[0] + x @ fit.slopes)
    influence = residuals * (fit.model_cov[-1, 0] + x @ fit.model_cov[-1, 1:])
    return compute_score_design_effect(influence[None], clusters)


def _estimate_effect(
    covariates: Floats, positive: Bools, case: Bools, design_effect: float
) -> tuple[Interval, float, bool]:
    """Return the odds ratio of `positive`, its p-value, and whether Firth's penalty was used."""
    outcome = regression.BinaryOutcome(case, weights=np.full(len(case), 1 / design_effect))
    x, fit, reduced_fit = _fit_nested_models(outcome, covariates, positive)
    log_bounds = regression.profile_interval(outcome, x, fit, x.shape[1] - 1)
    ratio = Interval(*map(math.exp, (fit.coef[-1], *log_bounds)))
    return ratio, fit.likelihood_ratio(reduced_fit).p, fit.firth


def _compute_crude_odds_ratio(design_effect: float, *counts: float) -> Interval:
    positive, case = expand_counts(counts)
    return _estimate_effect(np.empty((len(case), 0)), positive, case, design_effect)[0]


def _build_accuracy_table(
    sample: AnalysisSample, positive: Bools, exclusions: dict[str, Formula], name: str
) -> ReportTable:
    groups = {"Everyone tested": np.ones(len(sample), np.bool_)}
    groups |= {
        f"Without {label}": evaluate_condition(sample, exclusion) != 1
        for label, exclusion in exclusions.items()
    }
    columns = [
        compute_accuracy_cells(sample.take(rows), positive[rows], sample.cases[rows])
        for rows in groups.values()
    ]
    rows: list[Row] = [[key, *(column[key] for column in columns)] for key in columns[0]]
    note = f"Brackets hold exact 95% intervals.{describe_clustering(sample)}"
    if sample.observed.censored:
        note += CENSORING_NOTE
    return ReportTable("added-accuracy", f"Accuracy of {name}", ["Measure", *groups], rows, note)
