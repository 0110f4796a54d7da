"""Harrell's C and exact pseudo-values, beside R."""

import numpy as np

from benchmarks.data import FOLLOW_UP_DAYS, simulate_cohort
from benchmarks.harness import Workload, benchmark
from benchmarks.r_peer import RPeer
from pancrisk import stats

SHAPES = {
    "500-rows": (500, {"event_rate": 0.1}),
    "3m-rows": (3_000_000, {}),
    "common-event": (300_000, {"event_rate": 0.3}),
    "no-ties": (300_000, {"ties": False}),
}


def concordance(rows, **shape):
    data = simulate_cohort(int(rows), 2, **shape)

    def run_pancrisk():
        concordance = stats.concordance(data.score, data.time, data.event)
        return concordance.estimate, concordance.se

    peer = RPeer(
        "concordancefit(Surv(time, event), score, reverse = TRUE, timefix = FALSE)",
        "c(result$concordance, sqrt(result$var))",
        {"score": data.score, "time": data.time, "event": data.event},
        ("survival",),
    )
    return Workload(
        run_pancrisk, {"R concordance": peer}, input_bytes=3 * data.time.nbytes, rtol=1e-8
    )


def pseudo_values(rows, **shape):
    data = simulate_cohort(int(rows), 2, **shape)
    horizon = float(np.minimum(FOLLOW_UP_DAYS - 1, data.time.max()))
    peer = RPeer(
        f"1 - jackknife(prodlim(Hist(time, event) ~ 1), times = {horizon})",
        arrays={"time": data.time, "event": data.event},
        packages=("prodlim",),
    )
    return Workload(
        lambda: stats.pseudo_values(data.time, data.event, horizon),
        {"R prodlim": peer},
        input_bytes=3 * data.time.nbytes,
    )


benchmark("concordance", "Harrell's C with its error, 1.8M rows", target=10)(
    lambda scale: concordance(1_800_000 * scale)
)
benchmark("pseudo-values", "exact pseudo-values, 300,000 rows", target=50)(
    lambda scale: pseudo_values(300_000 * scale)
)
for _name, (_rows, _shape) in SHAPES.items():
    benchmark(f"concordance-{_name}", f"Harrell's C, {_rows:,} rows", shape=True)(
        lambda scale, rows=_rows, shape=_shape: concordance(rows * scale, **shape)
    )
    # prodlim holds rows × event times, which must fit in memory.
    _few = {"3m-rows": 600_000, "no-ties": 20_000}.get(_name, _rows)
    benchmark(
        f"pseudo-values-{_name.replace('3m', '600k')}", f"pseudo-values, {_few:,} rows", shape=True
    )(lambda scale, rows=_few, shape=_shape: pseudo_values(rows * scale, **shape))
