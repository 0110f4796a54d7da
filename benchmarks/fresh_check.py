"""Is the validated AUC of `prediabetes` what the model then achieves on new people?

    python -m benchmarks.fresh_check

Each seed simulates records at the paper's size and runs the study on them. Its saved model is then
scored on one large fresh simulation, in which cancer is made commoner so that the AUC is precise.
Exits with status 1 if the mean difference is over 0.02.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np

from pancrisk.cohort.extraction import build_study_cohort
from pancrisk.fitting.dataset import prepare_dataset
from pancrisk.fitting.recipe import predict_risks
from pancrisk.pipeline.development import develop_models
from pancrisk.simulate import simulate
from pancrisk.spec.loading import load_study
from pancrisk.stats.performance import auc_at

MAX_AUC_DIFFERENCE = 0.02
FRESH_SEED = 1000


def iter_aucs(study, seeds, *, people, enrich, fresh_people, fresh_enrich):
    """Yield, for each of `seeds`, the apparent, validated and independent-sample AUC."""
    with tempfile.TemporaryDirectory() as directory:
        simulation = simulate(
            directory, people=fresh_people, study=study, seed=FRESH_SEED, enrich=fresh_enrich
        )
        fresh = prepare_dataset(build_study_cohort(study, simulation.data).table, study)
    for seed in seeds:
        with tempfile.TemporaryDirectory() as directory:
            simulation = simulate(directory, people=people, study=study, seed=seed, enrich=enrich)
            best = develop_models(
                study, simulation.data, base_directory=Path(), seed=seed
            ).best_model
        independent = auc_at(
            predict_risks(best.fitted_model.model, fresh.table)[0], fresh.outcome.to_observed()
        )
        yield (
            best.apparent.discrimination.estimate,
            best.validated.discrimination.estimate,
            independent.estimate,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--people", type=int, default=151_000)
    parser.add_argument("--resamples", type=int, default=20)
    options = parser.parse_args()
    scheme = {"scheme": "bootstrap", "resamples": options.resamples}
    study = load_study("prediabetes").with_changes({"validation": scheme}, "the check")
    sizes = {"people": options.people, "enrich": 1, "fresh_people": 200_000, "fresh_enrich": 10}
    rows = []
    print("seed  apparent  validated  fresh")
    for seed, row in enumerate(iter_aucs(study, range(1, options.seeds + 1), **sizes), 1):
        rows.append(row)
        print("{:>4}  {:8.3f}  {:9.3f}  {:5.3f}".format(seed, *row), flush=True)
    apparent, validated, fresh = np.mean(rows, axis=0)
    print(f"mean  {apparent:8.3f}  {validated:9.3f}  {fresh:5.3f}")
    print(f"Validated minus fresh: {validated - fresh:+.3f}; allowed: {MAX_AUC_DIFFERENCE}")
    return int(abs(validated - fresh) > MAX_AUC_DIFFERENCE)


if __name__ == "__main__":
    sys.exit(main())
