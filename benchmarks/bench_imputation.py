"""One imputation by matching. The answer is how well the filled cells mimic the true ones."""

from functools import partial

import numpy as np

from benchmarks.data import simulate_cohort
from benchmarks.harness import Workload, benchmark
from benchmarks.r_peer import RPeer
from pancrisk.stats import impute

INCOMPLETE = 5


def build_workload(scale, rows=300_000, columns=32):
    x = simulate_cohort(int(rows * scale), columns).x
    x[:, :INCOMPLETE] += x[:, [INCOMPLETE]]
    random = np.random.default_rng(1)
    missing = random.random((len(x), INCOMPLETE)) < 0.2 + 0.2 * (x[:, [INCOMPLETE]] > 0)
    x[:, :INCOMPLETE][missing] = np.nan

    def run_pancrisk():
        completed = impute(x, m=1, iterations=5)[0]
        filled, other = completed[missing[:, 0], 0], completed[missing[:, 0], INCOMPLETE]
        return filled.mean(), filled.std(), np.corrcoef(filled, other)[0, 1]

    mice = RPeer(
        'complete(mice(frame, m = 1, maxit = 5, method = "pmm", seed = 1, printFlag = FALSE))',
        "gap <- is.na(x[, 1]); v <- result[gap, 1]; "
        f"c(mean(v), sd(v), cor(v, result[gap, {INCOMPLETE + 1}]))",
        {"x": x},
        ("mice",),
        "frame <- as.data.frame(x)",
    )
    return Workload(
        run_pancrisk, {"R mice": mice}, 2 * x.nbytes, atol=6 / np.sqrt(missing[:, 0].sum())
    )


benchmark("impute", "one imputation by matching, 300k × 32, 5 incomplete", target=15)(
    build_workload
)
for shape, size in {
    "500-rows": {"rows": 500},
    "3m-rows": {"rows": 3_000_000, "columns": 12},
    "300-columns": {"rows": 20_000, "columns": 300},
}.items():
    benchmark(f"impute-{shape}", f"one imputation, {size}", shape=True)(
        partial(build_workload, **size)
    )
