"""The prediabetes study from its table to a validated AUC. The peer script draws no report."""

import tempfile
from pathlib import Path

from benchmarks.harness import Workload, benchmark
from pancrisk.cohort.extraction import build_study_cohort
from pancrisk.pipeline.development import develop_models
from pancrisk.simulate import simulate
from pancrisk.spec.loading import load_study
from pancrisk.tables import write_table

IMPUTATIONS, RESAMPLES = 20, 4  # the study's imputations; the peer takes minutes, on both cores


@benchmark(
    "prediabetes",
    f"prediabetes, 138k × 49, {IMPUTATIONS} imputations, {RESAMPLES} bootstraps",
    target=15,
)
def prediabetes(scale):
    scheme = {"scheme": "bootstrap", "resamples": RESAMPLES}
    fewer = {"validation": scheme, "imputation": {"count": IMPUTATIONS}}
    study = load_study("prediabetes").with_changes(fewer, "the benchmark")
    directory = tempfile.TemporaryDirectory()
    simulation = simulate(
        Path(directory.name, "records"), people=int(151_000 * scale), study=study, seed=1
    )
    write_table(
        build_study_cohort(study, simulation.data).table, Path(directory.name, "cohort.parquet")
    )

    def run_pancrisk(settings=study):
        table = Path(directory.name, "cohort.parquet")
        return develop_models(
            settings, table, base_directory=Path()
        ).best_model.validated.discrimination.estimate

    def scikit_learn():
        from benchmarks.prediabetes_peer import validated_auc

        return validated_auc(
            Path(directory.name, "cohort.parquet"),
            study.predictors.candidates,
            imputations=study.imputation.count,
            in_resamples=study.imputation.count_in_resamples,
            resamples=RESAMPLES,
        )

    run_pancrisk(study.quick())  # compiles
    # The two draw different resamples, which moves a corrected AUC by about 0.02.
    return Workload(
        run_pancrisk, {"scikit-learn script": scikit_learn}, rtol=0, atol=0.05, once=True
    )
