"""A joint fit releases no coefficient that gives back a count under 8."""

import json

import polars as pl
import pytest

import pancrisk
from pancrisk.model.io import WITHHELD_KEY
from tests.pooling.support import fit_model, get_coefficients, simulate_site, write_sums


def add_group(frame, case_count):
    """Put `case_count` cases and 40 non-cases in the level "a" of `group`."""
    is_case = pl.col("cancer")
    is_member = pl.int_range(pl.len()).over(is_case) < pl.when(is_case).then(case_count).otherwise(
        40
    )
    other = (
        pl.when(pl.int_range(pl.len()).over(is_case) % 2 == 0)
        .then(pl.lit("b"))
        .otherwise(pl.lit("c"))
    )
    return frame.with_columns(group=pl.when(is_member).then(pl.lit("a")).otherwise(other))


@pytest.fixture(scope="module")
def start():
    frame = add_group(simulate_site(9, intercept=-2), 60)
    return fit_model(frame, ["marker_0", "group"], penalty="none")


def refit(model, case_counts, directory, **options):
    frames = [
        add_group(simulate_site(seed, intercept=-2), count)
        for seed, count in enumerate(case_counts)
    ]
    return pancrisk.pool(write_sums(model, frames, directory), refit=True, **options)


@pytest.mark.parametrize(
    ("case_counts", "penalty", "is_sparse", "is_withheld"),
    [((3, 4), "none", True, True), ((4, 4), "none", False, False), ((3, 4), "ridge", True, False)],
)
def test_sparse_level_is_judged_by_its_cases_in_all_sites(
    start, tmp_path, case_counts, penalty, is_sparse, is_withheld
):
    result = refit(start, case_counts, tmp_path, penalty=penalty)
    assert result["review_terms"] == ({"model.json": ["group=a"]} if is_sparse else {})
    assert result["withheld_models"] == ["model.json"] * is_withheld
    assert (result.tables["coefficients"]["After"].dtype == pl.String) == is_withheld
    assert result.internal.tables["coefficients"]["After"].dtype == pl.Float64


def test_unfinished_fit_needs_review_and_releases_no_covariance(start, tmp_path):
    result = refit(start, (20, 20), tmp_path, penalty="none")
    assert not result["converged"]
    assert result["needs_review"] == ["model.json"]
    assert result.model.steps[0].covariance is None
    assert result.internal.model.steps[0].covariance is not None


def test_withheld_start_is_absent_from_validation_and_refit_reports(start, tmp_path):
    model = start.replace_fields(provenance={WITHHELD_KEY: "a reason"})
    intercept = get_coefficients(model)[0]
    validation = pancrisk.validate(model, add_group(simulate_site(0, intercept=-2), 20))
    assert f"{intercept:.8g}" in json.dumps(validation.internal)
    assert f"{intercept:.8g}" not in json.dumps(validation)
    result = refit(model, (20, 20), tmp_path)
    assert set(result.tables["coefficients"]["Before this round"]) == {"hidden"}
    exact = result.internal.tables["coefficients"]["Before this round"]
    assert exact[0] == pytest.approx(intercept)
    assert result["withheld_models"] == []
