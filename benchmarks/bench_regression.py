"""Logistic and Cox regression. Each side returns coefficients; with clusters, their errors."""

from contextlib import suppress
from functools import partial
from importlib import import_module

import numpy as np

from benchmarks.data import simulate_cohort
from benchmarks.harness import Workload, benchmark
from benchmarks.r_peer import RPeer
from pancrisk.stats import cox, logistic

SHAPES = {
    "500-rows": {"rows": 500, "columns": 6, "event_rate": 0.2},
    "3m-rows": {"rows": 3_000_000, "columns": 20},
    "300-columns": {"rows": 50_000, "columns": 300, "event_rate": 0.03},
    "common-event": {"event_rate": 0.3},
    "no-ties": {"ties": False, "event_rate": 0.3},
}


def load(*modules):
    """Import peers off the clock. One that is absent is reported when it is run."""
    for module in modules:
        with suppress(ImportError):
            import_module(module)


def build_logistic_workload(scale, rows=138_000, columns=20, **options):
    data = simulate_cohort(int(rows * scale), columns, **options)
    x, y = data.x, data.event
    load("sklearn.linear_model", "statsmodels.api")

    def scikit_learn():
        from sklearn.linear_model import LogisticRegression

        model = LogisticRegression(alpha=0, solver="newton-cholesky", tol=1e-8).fit(x, y)
        return np.append(model.intercept_, model.coef_)

    def statsmodels():
        from statsmodels.api import Logit, add_constant

        return Logit(y, add_constant(x)).fit(disp=False).params

    peers = {
        "scikit-learn": scikit_learn,
        "statsmodels": statsmodels,
        "R glm.fit": RPeer(
            "glm.fit(cbind(1, x), y, family = binomial())", "result$coef", {"x": x, "y": y}
        ),
    }
    return Workload(lambda: logistic(x, y).coef, peers, x.nbytes + y.nbytes, atol=1e-4)


def build_cox_workload(scale, rows=300_000, columns=60, clustered=False, **options):
    data = simulate_cohort(int(rows * scale), columns, **options)
    x, time, event = data.x, data.time, data.event
    arrays = {"x": x, "time": time, "event": event, "practice": data.cluster}
    size = x.nbytes + time.nbytes + event.nbytes
    call = "coxph(Surv(time, event) ~ x, control = coxph.control(timefix = FALSE){})"
    if clustered:
        peer = RPeer(
            call.format(", cluster = practice"), "sqrt(diag(result$var))", arrays, ("survival",)
        )
        return Workload(
            lambda: cox(x, time, event, cluster=data.cluster).se, {"R coxph": peer}, size
        )

    load("lifelines")

    def lifelines():
        import pandas as pd
        from lifelines import CoxPHFitter

        frame = pd.DataFrame(x).rename(columns=str).assign(time=time, event=event)
        return CoxPHFitter().fit(frame, "time", "event").params_

    peers = {
        "lifelines": lifelines,
        "R coxph": RPeer(call.format(""), "coef(result)", arrays, ("survival",)),
    }
    return Workload(lambda: cox(x, time, event).coef, peers, size, atol=1e-3)


benchmark("logistic", "logistic, 138k × 20", target=4)(build_logistic_workload)
benchmark("cox", "Cox, 300k × 60", target=10)(build_cox_workload)
benchmark("cox-robust", "Cox with cluster-robust errors, 300k × 60", target=30)(
    partial(build_cox_workload, clustered=True)
)
for shape, options in SHAPES.items():
    for name, build_workload in ("logistic", build_logistic_workload), ("cox", build_cox_workload):
        if (name, shape) != ("logistic", "no-ties"):
            benchmark(f"{name}-{shape}", f"{name}, {options}", shape=True)(
                partial(build_workload, **options)
            )
