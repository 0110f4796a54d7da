"""The table of a regression's coefficients."""

import math

from pancrisk.core.formatting import Style
from pancrisk.core.normalization import to_sentence_case
from pancrisk.document.blocks import (
    ReportTable,
    Row,
)
from pancrisk.document.cells import Interval, Number
from pancrisk.evaluation.results import ModelEvaluation
from pancrisk.fitting.learner_result import Coefficient
from pancrisk.pipeline.sample import AnalysisSample
from pancrisk.pipeline.study_run import StudyRun
from pancrisk.report.term_review import find_sparse_terms, is_disclosive
from pancrisk.stats.estimate import Estimate

_MAX_EXPONENT = 700


def build_coefficient_table(
    name: str, run: StudyRun, model_evaluation: ModelEvaluation, title: str
) -> ReportTable:
    sample, learner_result = run.sample, model_evaluation.fitted_model.learner_result
    sparse_terms = set(
        find_sparse_terms(model_evaluation.fitted_model.model, run.development_sample)
    )
    # A sparse level with no coefficient is the reference, on which all the other levels rest.
    references = sparse_terms - {coefficient.term for coefficient in learner_result.coefficients}
    sparse_variables = {name.partition("=")[0] for name in references}

    is_withheld = is_disclosive(model_evaluation.fitted_model, run.development_sample)

    def build_row(coefficient: Coefficient) -> Row:
        has_ratio = coefficient.variables and ", spline term " not in coefficient.term
        ratio = _exponentiate(coefficient.value) if has_ratio else None
        is_narrow = coefficient.value.se < 0.02
        # A standard error near 1/√n would give the number of cases.
        is_sparse = coefficient.term in sparse_terms or not sparse_variables.isdisjoint(
            coefficient.variables
        )
        # The intercept gives the odds of the reference levels.
        group_sizes = [1] if is_sparse or (is_withheld and not coefficient.variables) else []
        value = [
            Number(coefficient.value.estimate, "coefficient", group_sizes if is_withheld else []),
            Number(coefficient.value.se, group_sizes=group_sizes),
        ]
        style: Style = "fixed" if is_narrow else "number"
        unpenalized: list[Number] = []
        if learner_result.shrinkage:
            unpenalized_value = coefficient.unpenalized
            unpenalized = [
                Number(
                    unpenalized_value and unpenalized_value.estimate, "coefficient", group_sizes
                ),
                Number(
                    _exponentiate(unpenalized_value) if unpenalized_value and has_ratio else None,
                    style,
                    group_sizes,
                ),
            ]
        return [
            _format_term(sample, coefficient),
            *value,
            Number(ratio, style, group_sizes),
            *unpenalized,
            Number(None if math.isnan(coefficient.p) else coefficient.p, "p", group_sizes),
        ]

    columns = [
        "Term",
        "Coefficient",
        "Standard error",
        to_sentence_case(learner_result.ratio or "ratio"),
        *(
            ["Unpenalised coefficient", f"Unpenalised {learner_result.ratio}"]
            if learner_result.shrinkage
            else []
        ),
        "p",
    ]
    note = (
        "A ratio is for one unit of its term, with a 95% interval; a level is compared with the one "
        "not listed. Intervals and p-values do not allow for any selection."
    )
    if learner_result.shrinkage:
        note += (
            f" The model uses the coefficients shrunk by the "
            f"{learner_result.shrinkage.penalty} penalty, "
            "whose intervals are Bayesian. The p-values are those of the unpenalised fit."
        )
    if learner_result.knot_count:
        note += " A spline's terms have no meaning one by one: read the shape of its effect."
    if learner_result.ensemble and learner_result.ensemble.forest_weight:
        note += " These are of the regression alone, before it is averaged with the forest."
    rows = [build_row(coefficient) for coefficient in learner_result.coefficients]
    return ReportTable(name, f"Coefficients: {title}", columns, rows, note)


def _format_term(sample: AnalysisSample, coefficient: Coefficient) -> str:
    if len(coefficient.variables) != 1:
        return coefficient.term if coefficient.variables else to_sentence_case(coefficient.term)
    (name,) = coefficient.variables
    if coefficient.term == name:
        return sample.get_label(name, unit=True)
    if coefficient.term == f"missing({name})":
        return f"{sample.get_label(name)}: not recorded"
    if coefficient.term.startswith(f"{name}, "):
        return sample.get_label(name) + coefficient.term.removeprefix(name)
    if coefficient.term.startswith(f"{name}="):
        return f"{sample.get_label(name)}: {coefficient.term[len(name) + 1 :]}"
    return coefficient.term


def _exponentiate(value: Estimate) -> Interval:
    return Interval(
        *(math.exp(min(x, _MAX_EXPONENT)) for x in (value.estimate, value.low, value.high))
    )
