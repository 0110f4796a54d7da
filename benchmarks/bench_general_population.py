"""The general-population study from its table to a validated C. The peer script draws no report.

Both sides impute, preselect by minimal depth, select forward and fit the forest: once on everyone,
and again in each fold. The size and the repeats are those that the peers can finish.
"""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import Workload, benchmark
from benchmarks.r_peer import RPeer
from pancrisk.cohort.extraction import build_study_cohort
from pancrisk.fitting.dataset import prepare_dataset
from pancrisk.fitting.training import TrainingData
from pancrisk.pipeline.development import develop_models
from pancrisk.simulate import simulate
from pancrisk.spec.loading import load_study
from pancrisk.tables import write_table

PEOPLE, ENRICH, FOLDS, PRESELECTED, ROUNDS = 8000, 60, 2, 10, 2

PEER = f"""
options(rf.cores = parallel::detectCores()); set.seed(1)
x <- data.frame(x); age <- names(x)[age]; event <- as.numeric(event == 1)

grow <- function(d, names, trees = 20, ...) rfsrc(Surv(time, event) ~ ., d[c(names, "time", "event")],
  ntree = trees, nodedepth = 7, nodesize = 15, splitrule = "logrank", ntime = 12, ...)
c_of <- function(risk, d) concordance(Surv(d$time, d$event) ~ risk, reverse = TRUE)$concordance

impute <- function(d) {{
  d$hazard <- nelsonaalen(d, time, event)
  related <- abs(suppressWarnings(cor(d, use = "pairwise")))
  related[is.na(related)] <- 0; diag(related) <- 0
  uses <- t(apply(related, 1, function(row) 1 * (rank(-row, ties.method = "first") <= 25)))
  uses[, c("event", "hazard")] <- 1; uses[, "time"] <- 0; diag(uses) <- 0
  complete(mice(d, m = 1, maxit = {ROUNDS}, predictorMatrix = uses, printFlag = FALSE,
    remove.collinear = FALSE, ls.meth = "ridge"))
}}

select <- function(d, names) {{
  while (length(names) > {PRESELECTED}) {{
    depth <- max.subtree(grow(d, names, 50, perf.type = "none"))$order[names, 1]
    depth[age] <- -1
    names <- names[order(depth)][seq_len(max(length(names) %/% 2, {PRESELECTED}))]
  }}
  oob <- function(names) c_of(grow(d, names, perf.type = "none")$predicted.oob, d)
  chosen <- age; reached <- oob(chosen)
  while (length(waiting <- setdiff(names, chosen))) {{
    scores <- sapply(waiting, function(name) oob(c(chosen, name)))
    if (max(scores) - reached < 0.005) break
    reached <- max(scores); chosen <- c(chosen, waiting[which.max(scores)])
  }}
  chosen
}}

fit <- function(rows) {{
  names <- names(x)[sapply(x[rows, ], function(values) length(unique(na.omit(values))) > 1)]
  d <- impute(data.frame(x[rows, names], time = time[rows], event = event[rows]))
  grow(d, select(d, names), perf.type = "none")
}}

validated_c <- function() {{
  fit(rep(TRUE, nrow(x)))
  fold <- ave(seq_along(event), event, FUN = function(rows) sample(seq_along(rows)) %% {FOLDS})
  risk <- numeric(nrow(x))
  for (k in unique(fold)) {{
    forest <- fit(fold != k); test <- x[fold == k, forest$xvar.names, drop = FALSE]
    for (name in names(test)) test[is.na(test[[name]]), name] <- mean(forest$xvar[[name]])
    risk[fold == k] <- predict(forest, test)$predicted
  }}
  c_of(risk, data.frame(time, event))
}}
"""


@benchmark("general-population", f"general-population, 6k × 500, {FOLDS} folds", target=10)
def general_population(scale):
    study = load_study("general-population")
    study = study.with_changes({"validation": {"folds": FOLDS}}, "the benchmark")
    once = {"count": 1, "count_in_resamples": 1, "iterations": ROUNDS}
    study = study.model_copy(
        update={
            "imputation": study.imputation.model_copy(update=once),
            "models": (study.models[0].model_copy(update={"preselect": PRESELECTED}),),
        }
    )
    directory = tempfile.TemporaryDirectory()
    size = int(PEOPLE * scale)
    simulation = simulate(
        Path(directory.name, "records"), people=size, study=study, seed=1, enrich=ENRICH
    )
    table = build_study_cohort(study, simulation.data).table
    write_table(table, Path(directory.name, "cohort.parquet"))

    def run_pancrisk():
        context = develop_models(
            study, Path(directory.name, "cohort.parquet"), base_directory=Path()
        )
        return context.best_model.validated.concordance.estimate

    data = prepare_dataset(table, study)
    names = TrainingData(data, study, 0).usable
    peer = RPeer(
        "validated_c()",
        arrays={
            "x": np.column_stack([data.table[name].to_floats() for name in names]),
            "age": np.array([names.index("age") + 1]),
            "time": np.maximum(data.outcome.time, 0.5),
            "event": data.outcome.event,
        },
        packages=("survival", "mice", "randomForestSRC"),
        setup=PEER,
    )
    run_pancrisk()  # compiles

    def agree(pancrisk_result, peer_result):
        # Folds and selection differ by chance, which moves C by a few hundredths at this size.
        print(
            f"    validated C: pancrisk {pancrisk_result[0]:.3f}, the next peer {peer_result[0]:.3f}"
        )
        return pancrisk_result[0] >= peer_result[0] - 0.03

    return Workload(run_pancrisk, {"R mice and randomForestSRC": peer}, agree=agree, once=True)
