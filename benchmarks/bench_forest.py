"""Survival forests of 20 trees, depth 7, mtry 6, leaves of 15. Only growing is timed.

The answer is each side's risk on new rows, and pancrisk's C may be at most 0.005 below the peer's.
With so few trees, C varies by about that much between seeds, so pancrisk's is a mean over several.
scikit-survival needs an older scikit-learn, so add it for one run: `uv run --with scikit-survival`.
"""

from functools import partial

import numpy as np

from benchmarks.bench_regression import load
from benchmarks.data import FOLLOW_UP_DAYS, simulate_cohort
from benchmarks.harness import Workload, benchmark
from benchmarks.r_peer import RPeer
from pancrisk.stats import concordance, survival_forest

NEW_CELLS = 6_000_000
SEEDS = 5
SLOW_PEERS_UP_TO = 5_000  # rows; on the full table, scikit-survival and ranger take many minutes


class Later:
    """An answer that is worked out only when it is read, off the clock."""

    def __init__(self, work):
        self.work = work

    def __array__(self, dtype=None, copy=None):
        return np.asarray(self.work(), dtype=dtype)


def build_workload(scale, rows=100_000, columns=30, **options):
    rows = int(rows * scale)
    data = simulate_cohort(rows + min(NEW_CELLS // columns, 200_000), columns, **options)
    x, time, event, new = data.x[:rows], data.time[:rows], data.event[:rows], data.x[rows:]

    grow = partial(survival_forest, x, time, event, trees=20, depth=7, mtry=6, leaf=15)

    def run_pancrisk():
        forest = grow()
        return Later(lambda: forest.risk(new, FOLLOW_UP_DAYS))

    load("sksurv.ensemble")

    def scikit_survival():
        from sksurv.ensemble import RandomSurvivalForest
        from sksurv.util import Surv

        forest = RandomSurvivalForest(
            20,
            max_depth=7,
            max_features=6,
            min_samples_leaf=15,
            low_memory=True,
            n_jobs=-1,
            random_state=0,
        ).fit(x, Surv.from_arrays(event, time))
        return Later(lambda: forest.predict(new))

    def c_index(risk):
        return concordance(risk, data.time[rows:], data.event[rows:]).estimate

    def agree(pancrisk_risk, peer_risk):
        others = [grow(seed=seed).risk(new, FOLLOW_UP_DAYS) for seed in range(1, SEEDS)]
        pancrisk_c_index, peer_c_index = (
            np.mean([c_index(risk) for risk in (pancrisk_risk, *others)]),
            c_index(peer_risk),
        )
        print(f"    test C: pancrisk {pancrisk_c_index:.4f}, the next peer {peer_c_index:.4f}")
        return pancrisk_c_index >= peer_c_index - 0.005

    in_r = {
        "arrays": {"x": x, "time": time, "event": event, "new": new},
        "setup": "set.seed(1); d <- data.frame(x, time, event); new <- data.frame(new)",
    }
    peers = {
        "scikit-survival": scikit_survival,
        "R ranger": RPeer(
            "ranger(Surv(time, event) ~ ., d, num.trees = 20, max.depth = 7, mtry = 6, "
            "min.node.size = 15, replace = FALSE, oob.error = FALSE, verbose = FALSE)",
            "parts <- split(new, cut(seq_len(nrow(new)), 10)); "
            "unlist(lapply(parts, function(p) rowSums(predict(result, p)$chf)))",
            packages=("ranger", "survival"),
            **in_r,
        ),
        "R randomForestSRC": RPeer(
            "rfsrc(Surv(time, event) ~ ., d, ntree = 20, nodedepth = 7, mtry = 6, nodesize = 15, "
            'splitrule = "logrank", perf.type = "none", save.memory = TRUE)',
            "predict(result, new)$predicted",
            packages=("randomForestSRC",),
            **in_r,
        ),
    }
    if rows > SLOW_PEERS_UP_TO:
        del peers["scikit-survival"], peers["R ranger"]
    return Workload(run_pancrisk, peers, x.nbytes + time.nbytes + event.nbytes, agree=agree)


benchmark("forest", "survival forest, 100k × 30", target=100)(build_workload)
for shape, options in {
    "500-rows": {"rows": 500, "event_rate": 0.2},
    "3m-rows": {"rows": 3_000_000},
    "300-columns": {"rows": 30_000, "columns": 300, "event_rate": 0.01},
    "common-event": {"rows": 20_000, "event_rate": 0.3},
    "no-ties": {"rows": 20_000, "event_rate": 0.03, "ties": False},
}.items():
    benchmark(f"forest-{shape}", f"forest, {options}", shape=True)(
        partial(build_workload, **options)
    )
