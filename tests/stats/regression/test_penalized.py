"""Penalized paths against glmnet's, from glmnet_paths.R."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from pancrisk.errors import InputError
from pancrisk.stats import cross_validate_path, fit_penalized_path
from pancrisk.utils.parallel import limit_jobs

GLMNET = json.loads(Path(__file__).with_name("glmnet_paths.json").read_text())
X, TIME, EVENT = (np.array(GLMNET[key]) for key in ("x", "time", "event"))
parametrize_layouts = pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])


@parametrize_layouts
@pytest.mark.parametrize(
    "case", GLMNET["cases"], ids=lambda case: "{family}-{l1_ratio}-{weighted}".format(**case)
)
def test_path_and_cross_validation_equal_glmnet(case, layout):
    is_cox = case["family"] == "cox"
    result = cross_validate_path(
        layout(X),
        EVENT,
        TIME if is_cox else None,
        folds=GLMNET["folds"],
        l1_ratio=case["l1_ratio"],
        penalties=GLMNET["penalties"],
        weights=GLMNET["weights"] if case["weighted"] else None,
        penalty_factors=case["penalty_factors"],
        tolerance=1e-16,
        early_stopping=False,
    )
    assert_allclose(result.path.coef, case["coef"], atol=1e-5)
    assert_allclose(result.path.intercepts, case["intercepts"], atol=1e-4)
    assert np.array_equal(result.path.coef == 0, np.array(case["coef"]) == 0)
    assert result.penalty == case["best_penalty"]
    if not is_cox:  # glmnet subtracts a saturated likelihood from Cox deviances
        assert_allclose(result.deviance, case["deviance"], atol=1e-6)
        assert_allclose(result.deviance_se, case["deviance_se"], atol=1e-6)


@parametrize_layouts
def test_offset_is_subtracted_from_the_intercept_and_an_unpenalized_coefficient(layout):
    options = {
        "folds": GLMNET["folds"], "l1_ratio": 1, "penalties": GLMNET["penalties"],
        "penalty_factors": np.arange(X.shape[1]) > 0, "tolerance": 1e-16,
    }  # fmt: skip
    expected = cross_validate_path(layout(X), EVENT, **options)
    result = cross_validate_path(layout(X), EVENT, offset=0.3 * X[:, 0] - 4, **options)
    assert_allclose(expected.coef - result.coef, 0.3 * np.eye(X.shape[1])[0], atol=1e-5)
    assert result.intercept == pytest.approx(expected.intercept + 4, abs=1e-4)
    assert_allclose(result.deviance, expected.deviance, atol=1e-6)
    assert_allclose(result.held_out_linear_predictor, expected.held_out_linear_predictor, atol=1e-4)


@parametrize_layouts
def test_default_path_starts_at_glmnet_largest_penalty(layout):
    path = fit_penalized_path(layout(X), EVENT, l1_ratio=1)
    assert path.penalties[0] == pytest.approx(GLMNET["largest_lasso_penalty"])
    assert not path.coef[0].any()
    assert path.coef[1].any()


@parametrize_layouts
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_constant_and_duplicate_columns_do_not_change_lasso_predictions(layout, l1_ratio):
    extra = X[:, 3:4] if l1_ratio else np.zeros((len(X), 1))
    wide = np.hstack([X, extra, np.full((len(X), 1), 7.0)])
    options = {"l1_ratio": l1_ratio, "penalties": [0.01], "tolerance": 1e-14}
    expected = fit_penalized_path(X, EVENT, **options)
    path = fit_penalized_path(layout(wide), EVENT, **options)
    assert path.coef[0, -1] == 0
    assert_allclose(wide @ path.coef[0], X @ expected.coef[0], atol=1e-4)


@parametrize_layouts
def test_separating_column_has_finite_coefficient(layout):
    path = fit_penalized_path(layout(np.column_stack([X, EVENT])), EVENT, l1_ratio=1)
    # At the optimum, each class's mean residual times sqrt(p(1-p)) totals the penalty.
    risk = 1 / (1 + np.exp(-path.intercepts[-1] - path.coef[-1, -1] * EVENT))
    assert np.mean((EVENT - risk) * EVENT) / EVENT.std() == pytest.approx(path.penalties[-1], 0.02)


def test_early_stopping_and_thread_count_do_not_change_selected_fit():
    rng = np.random.default_rng(0)
    x = sparse.hstack([X, sparse.random_array((len(X), 60), density=0.1, rng=rng)])
    options = {"folds": GLMNET["folds"], "l1_ratio": 1}
    with limit_jobs(1):
        complete = cross_validate_path(x, EVENT, early_stopping=False, **options)
    stopped = cross_validate_path(x, EVENT, **options)
    assert len(stopped.deviance) < len(complete.deviance)
    assert np.array_equal(stopped.coef, complete.coef)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"l1_ratio": 2}, "l1_ratio"),
        ({"l1_ratio": 1, "penalties": [0.1, 0.2]}, "descending"),
        ({"l1_ratio": 1, "penalty_factors": [1, 1]}, "penalty_factors"),
    ],
)
def test_invalid_parameter_is_rejected(options, message):
    with pytest.raises(InputError, match=message):
        fit_penalized_path(X, EVENT, **options)
