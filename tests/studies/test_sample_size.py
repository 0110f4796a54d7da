"""The sample size statement and its warning, for each kind of model."""

import numpy as np
import polars as pl
import pytest

from pancrisk.report.release import build_document
from tests.studies.test_rule_breakdowns import join_text, run_study

WARNING = "Too few events for a reliable model"
NOISE = [f"noise_{index}" for index in range(30)]


def create_patients(person_count):
    """Every tenth person is a case, and only `marker` predicts that."""
    rng, is_case = np.random.default_rng(0), np.arange(person_count) % 10 == 0
    columns = {name: rng.normal(size=person_count) for name in NOISE}
    marker = rng.normal(size=person_count) + 1.2 * is_case
    return pl.DataFrame(columns | {"marker": marker, "cancer": is_case})


def get_texts(patients, model, candidates=("marker", *NOISE)):
    settings = {"outcome": {"event": "cancer"}, "predictors": {"candidates": candidates}}
    validation = {"folds": 2, "repeats": 1}
    results = run_study(patients, models=[model], validation=validation, **settings)
    document = build_document(results, is_internal=True)
    return join_text(document, "summary"), join_text(document, "methods")


def test_regression_is_judged_by_all_its_candidates():
    summary, methods = get_texts(create_patients(1000), {"kind": "logistic"})
    assert WARNING in summary
    assert "31 candidate parameters, with 3.2" in methods  # 100 events


def test_sparse_model_has_no_required_sample_size():
    summary, methods = get_texts(create_patients(1000), {"kind": "sparse-logistic"})
    assert WARNING not in summary
    assert "No sample size formula applies" in methods
    assert "Riley" not in methods


@pytest.mark.parametrize(("preselect", "has_warning"), [({"preselect": 2}, False), ({}, True)])
def test_forest_is_judged_by_the_predictors_that_it_uses(preselect, has_warning):
    summary, methods = get_texts(create_patients(1000), {"kind": "forest", "trees": 20} | preselect)
    assert (WARNING in summary) == has_warning
    assert f"even a regression on the {preselect.get('preselect', 31)} predictors" in methods


def test_repeated_rows_do_not_add_events():
    """300 rows have the outcome, but they are of 15 people."""
    people = create_patients(150).with_row_index("person_id")
    patients = pl.concat(people.with_columns(pl.col("marker") + i / 1000) for i in range(20))
    summary, methods = get_texts(patients, {"kind": "logistic"}, ("marker", *NOISE[:4]))
    assert WARNING in summary
    assert "Too few events for a precise validation" in summary
    assert "5 candidate parameters, with 3" in methods
