"""Cross-validated lasso paths on sparse counts. Each side returns its selected coefficients."""

from functools import partial

import numpy as np
from scipy import sparse
from scipy.special import expit

from benchmarks.harness import Workload, benchmark
from benchmarks.r_peer import RPeer
from pancrisk.stats import cross_validate_path, fit_penalized_path


def simulate_code_counts(row_count, column_count, codes_per_row):
    """Return counts of codes with Zipf frequencies, and an outcome that 100 of them predict."""
    rng = np.random.default_rng(0)
    frequencies = 1 / (np.arange(column_count) + 50)
    entry_count = row_count * codes_per_row
    columns = rng.choice(column_count, entry_count, p=frequencies / frequencies.sum())
    rows = rng.integers(row_count, size=entry_count)
    x = sparse.csc_array((np.ones(entry_count), (rows, columns)), (row_count, column_count))
    coef = np.zeros(column_count)
    coef[rng.choice(1000, 100, replace=False)] = rng.normal(0, 0.7, 100)
    return x, (rng.random(row_count) < expit(x @ coef - 3.8)).astype(float)


def build_lasso_workload(scale, early_stopping):
    x, event = simulate_code_counts(int(200_000 * scale), 5000, 20)
    folds = np.arange(len(event)) % 5 + 1
    largest_penalty = fit_penalized_path(x, event, l1_ratio=1, penalty_count=1).penalties[0]
    penalties = np.geomspace(largest_penalty, largest_penalty / 100, 30)

    def run_pancrisk():
        return cross_validate_path(
            x, event, folds=folds, l1_ratio=1, penalties=penalties, early_stopping=early_stopping
        ).coef

    peer = RPeer(
        'cv.glmnet(x, event, family = "binomial", lambda = penalties, foldid = folds)',
        'coef(result, s = "lambda.min")[-1]',
        {"i": x.indices, "p": x.indptr, "v": x.data, "event": event}
        | {"folds": folds, "penalties": penalties},
        ("glmnet",),
        f"x <- sparseMatrix(i = i + 1, p = p, x = v, dims = c{x.shape})",
    )
    return Workload(run_pancrisk, {"R cv.glmnet": peer}, atol=0.01)


_WORK = "lasso logistic, 200k × 5,000 sparse, 30 penalties, 5 folds"
benchmark("lasso", _WORK, target=3)(partial(build_lasso_workload, early_stopping=False))
benchmark("lasso-early-stopping", f"{_WORK}, ending past the best penalty", target=3)(
    partial(build_lasso_workload, early_stopping=True)
)
