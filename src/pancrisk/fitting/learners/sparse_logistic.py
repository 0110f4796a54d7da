"""Lasso logistic regression on a sparse design matrix.

With `[all_codes]` it is a priority lasso (Klau and others, 2018): the named candidates are fitted
first, and their cross-validated log odds are the offset of a lasso on every term. One penalty that
excludes thousands of uninformative codes would also exclude the weaker named candidates.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from pancrisk.fitting.learner_result import (
    ImportanceMeasure,
    LearnerResult,
    Shrinkage,
)
from pancrisk.fitting.sparse_design import SparseDesign, build_sparse_design, build_sparse_result
from pancrisk.fitting.terms import get_variable_names
from pancrisk.fitting.training import TrainingData
from pancrisk.model import schema
from pancrisk.spec.learners import SparseLogisticOptions
from pancrisk.stats.regression import cross_validate_path
from pancrisk.utils.typing import Floats

_TOLERANCE = 1e-6
_MAX_NAMED_L1_RATIO = 0.1
"""Close to ridge regression, because most named candidates are expected to have some effect."""


def fit(
    training: TrainingData, candidates: Sequence[str], options: SparseLogisticOptions
) -> LearnerResult:
    design = build_sparse_design(training, candidates, options, with_hinges=True)
    scales = design.compute_scales(design.weights)
    for (_, values), scale in zip(design.iter_columns(), scales, strict=True):
        values /= scale  # in place, as the matrix can take gigabytes
    intercept, coef, penalty = _fit_coefficients(design, options.l1_ratio)
    selected = np.flatnonzero(coef).tolist()
    terms = [design.build_term(index) for index in selected]
    step = schema.LinearStep(
        name="_log_odds",
        intercept=intercept,
        terms=tuple(
            schema.Term(of=term.formula, times=float(coef[index] / scales[index]))
            for term, index in zip(terms, selected, strict=True)
        ),
    )
    predictors, importance = get_variable_names(terms), {}
    for name in predictors:
        indices = [index for index in selected if design.variables[index] == name]
        contribution = design.matrix[:, indices] @ coef[indices]
        deviation = contribution - np.average(contribution, weights=design.weights)
        importance[name] = float(np.sqrt(np.average(deviation**2, weights=design.weights)))
    return replace(
        build_sparse_result(training, design, step, predictors, options),
        shrinkage=Shrinkage(
            penalty="lasso" if options.l1_ratio == 1 else "elastic-net",
            strength=penalty,
            fold_count=int(design.folds.max()) + 1,
        ),
        importance=importance,
        importance_measure=ImportanceMeasure.LOG_ODDS_SD,
    )


def _fit_coefficients(design: SparseDesign, l1_ratio: float) -> tuple[float, Floats, float]:
    """Return the intercept, the coefficients and the last stage's penalty."""
    fit_path = partial(
        cross_validate_path,
        event=design.is_case,
        folds=design.folds,
        weights=design.weights,
        standardize=False,
        tolerance=_TOLERANCE,
    )
    is_named, is_penalized = ~design.is_code, ~design.is_forced
    intercept, coef, offset = 0.0, np.zeros(len(is_named)), None
    if design.is_code.any() and is_penalized[is_named].any():
        named = fit_path(
            design.matrix[:, np.flatnonzero(is_named)],
            l1_ratio=min(l1_ratio, _MAX_NAMED_L1_RATIO),
            penalty_factors=is_penalized[is_named],
        )
        intercept, offset = named.intercept, named.held_out_linear_predictor
        coef[is_named] = named.coef
    factors = is_penalized if is_penalized.any() else None
    result = fit_path(design.matrix, l1_ratio=l1_ratio, penalty_factors=factors, offset=offset)
    return intercept + result.intercept, coef + result.coef, result.penalty
