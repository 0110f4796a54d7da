"""`RiskClassifier` as scikit-learn and its users call it."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from pancrisk import InputError, RiskClassifier


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 3))
    true_risk = expit(x @ [1.2, -0.8, 0] - 1)
    return x, rng.random(600) < true_risk, true_risk


@pytest.mark.filterwarnings("ignore:A class of y has fewer")
def test_estimator_checks_pass():
    results = check_estimator(RiskClassifier(), on_fail=None, on_skip=None)
    assert len(results) > 40
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}


def test_unpenalized_logistic_equals_scikit_learn(data):
    x, y, _ = data
    classifier = RiskClassifier("logistic", options={"penalty": "none"}).fit(x, y)
    expected = LogisticRegression(alpha=0, tol=1e-10).fit(x, y).predict_proba(x)
    np.testing.assert_allclose(classifier.predict_proba(x), expected, atol=1e-5)


def test_cross_validated_pipeline_is_near_the_auc_of_the_true_risks(data):
    x, y, true_risk = data
    pipeline = make_pipeline(StandardScaler(), RiskClassifier())
    auc = cross_val_score(pipeline, x, y, cv=3, scoring="roc_auc").mean()
    assert auc == pytest.approx(roc_auc_score(y, true_risk), abs=0.03)


@pytest.mark.parametrize("create_frame", [pd.DataFrame, pl.DataFrame])
def test_frame_may_contain_text_categories_and_missing_values(data, create_frame):
    x, y, _ = data
    marker = np.where(np.arange(len(y)) % 10, x[:, 0], np.nan)
    frame = create_frame({"marker": marker, "group": np.where(x[:, 1] > 0, "high", "low")})
    classifier = RiskClassifier("logistic").fit(frame, np.where(y, "yes", "no"))
    assert [model_input.name for model_input in classifier.model_.inputs] == ["marker", "group"]
    assert roc_auc_score(y, classifier.predict_proba(frame)[:, 1]) > 0.7


def test_fit_raises_input_error_for_unknown_option():
    classifier = RiskClassifier("logistic", options={"penalti": "none"})
    with pytest.raises(InputError, match=r"unknown key 'penalti'\. Did you mean 'penalty'"):
        classifier.fit(np.arange(40.0)[:, None], np.arange(40) % 2)
