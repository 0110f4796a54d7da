"""Check that the two large studies recover the simulator's true risks.

    python -m benchmarks.truth_check general-population

Each seed runs the study on a small population in which cancer is made commoner. Its saved model is
then scored on an independent sample. The attainable C is estimated by gradient boosting on that
sample's true risks, which are far less noisy than outcomes. Exits with status 1 if a check fails.
"""

import argparse
import sys
import tempfile
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
import polars as pl
import xgboost

from pancrisk.cohort.extraction import build_study_cohort
from pancrisk.fitting.dataset import prepare_dataset
from pancrisk.fitting.recipe import predict_risks
from pancrisk.pipeline.development import develop_models
from pancrisk.simulate import simulate
from pancrisk.spec.loading import load_study
from pancrisk.stats import concordance
from pancrisk.tables import to_frame
from pancrisk.utils.progress import suppress_logging

FRESH_SEED = 1000
MIN_C_GAIN, MAX_C_DIFFERENCE, MAX_CALIBRATION_ERROR = 0.01, 0.02, 0.1


@dataclass(frozen=True)
class Plan:
    people: int
    fresh_people: int
    enrich: float
    true_predictors: tuple[str, ...]
    """For each term of the simulator's hazard, a pattern for the columns that record it."""
    changes: dict


PLANS = {
    "general-population": Plan(
        people=130_000,  # about as many cases as the paper had
        fresh_people=150_000,
        enrich=25,
        true_predictors=("age", "sex", "weight_[cr]*", "hba1c_*", "alt_*", "abdominal_pain_0_6m"),
        changes={"imputation": {"count": 3, "count_in_resamples": 1, "iterations": 3}},
    ),
    "new-onset-diabetes": Plan(
        people=30_000,
        fresh_people=100_000,
        enrich=10,
        true_predictors=(
            *("age", "sex", "smoking", "bmi", "hba1c", "alt", "ppi", "*_pancreatitis", "jaundice"),
            *("family_history_gi_cancer", "abdominal_pain", "weight_loss"),
        ),
        changes={
            "imputation": {"count": 3, "count_in_resamples": 1, "iterations": 3},
            "validation": {"scheme": "cross-validation", "folds": 5, "repeats": 1},
        },
    ),
}


class IndependentSample:
    """A simulated test set, with its true risks and the C that its columns can attain."""

    def __init__(self, study, plan):
        with tempfile.TemporaryDirectory() as directory:
            simulation = simulate(
                directory,
                people=plan.fresh_people,
                study=study,
                seed=FRESH_SEED,
                enrich=plan.enrich,
            )
            self.data = prepare_dataset(build_study_cohort(study, simulation.data).table, study)
            keys = to_frame(self.data.table.select(["person_id", "index_date"]))
            keys = keys.with_columns(pl.col("person_id").cast(pl.String).cast(pl.Int64))
            truth = pl.read_parquet(simulation.truth)
        joined = keys.join(truth, on=keys.columns, how="left", maintain_order="left")
        self.truth = joined["risk"].fill_null(strategy="mean").to_numpy()
        columns = {
            pattern: [name for name in self.data.variables if fnmatchcase(name, pattern)]
            for pattern in plan.true_predictors
        }
        true_columns = [name for pattern_columns in columns.values() for name in pattern_columns]
        true_columns_c = self.estimate_attainable_c(true_columns)
        self.attainable_c = max(
            true_columns_c, self.estimate_attainable_c(list(self.data.variables))
        )
        self.c_gains = {
            pattern: true_columns_c
            - self.estimate_attainable_c(
                [name for name in true_columns if name not in pattern_columns]
            )
            for pattern, pattern_columns in columns.items()
        }

    def compute_c_index(self, risk):
        return concordance(risk, self.data.outcome.time, self.data.outcome.event).estimate

    def estimate_attainable_c(self, names):
        """Return the two-fold cross-fitted C of a model of the true risk from the columns `names`."""
        x = np.column_stack([self.data.table[name].values.astype(np.float32) for name in names])
        is_first_fold, predicted = np.random.default_rng(0).random(len(x)) < 0.5, np.empty(len(x))
        options = {"objective": "reg:logistic", "max_depth": 4, "eta": 0.15, "max_bin": 64}
        options |= {"base_score": float(self.truth.mean()), "nthread": 1}
        for is_training in (is_first_fold, ~is_first_fold):
            data = xgboost.QuantileDMatrix(
                x[is_training], self.truth[is_training], max_bin=64, nthread=1
            )
            predicted[~is_training] = xgboost.train(options, data, 70).inplace_predict(
                x[~is_training]
            )
        return self.compute_c_index(predicted)


def run_checks(study, plan, seeds, log=print):
    """Return whether each check passed, by its description."""
    fresh, rows, selections = IndependentSample(study, plan), [], []
    log(f"On fresh people the true risk has C {fresh.compute_c_index(fresh.truth):.3f}")
    for seed in seeds:
        with tempfile.TemporaryDirectory() as directory:
            simulation = simulate(
                directory, people=plan.people, study=study, seed=seed, enrich=plan.enrich
            )
            run = develop_models(study, simulation.data, base_directory=Path(), seed=seed)
        best, first = run.best_model, run.evaluation.models[0]
        risk, _ = predict_risks(best.fitted_model.model, fresh.data.table)
        validated = (best.validated.concordance or best.validated.discrimination).estimate
        rows.append([validated, fresh.compute_c_index(risk), risk.mean() / fresh.truth.mean()])
        selections.append(first.fitted_model.learner_result.predictors)
        figures = "validated C {:.3f}, fresh C {:.3f}, mean risk × {:.3f}".format(*rows[-1])
        log(f"seed {seed}: {run.sample.events} cases; {best.fitted_model.options.title}; {figures}")
        log(f"  selected: {', '.join(selections[-1])}")
    validated, fresh_c, ratio = np.mean(rows, axis=0)
    results = {
        f"fresh C {fresh_c:.3f}; attainable C {fresh.attainable_c:.3f}": fresh.attainable_c
        - fresh_c
        <= MAX_C_DIFFERENCE,
        f"validated C {validated:.3f}; fresh C {fresh_c:.3f}": abs(validated - fresh_c)
        <= MAX_C_DIFFERENCE,
        f"mean risk is {ratio:.3f} times the true one": abs(ratio - 1) <= MAX_CALIBRATION_ERROR,
    }
    for pattern, c_gain in fresh.c_gains.items():
        selection_count = sum(
            any(fnmatchcase(name, pattern) for name in predictors) for predictors in selections
        )
        criterion = (
            f"{pattern} increases C by {c_gain:.3f}, and was selected with "
            f"{selection_count} of {len(selections)} seeds"
        )
        results[criterion] = c_gain < MIN_C_GAIN or selection_count > len(selections) / 2
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=PLANS)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--models", nargs="*", help="fit only these of the study's models")
    options = parser.parse_args()
    plan = PLANS[options.study]
    study = load_study(options.study).with_changes(plan.changes, "the check")
    models = tuple(
        learner for learner in study.models if learner.title in (options.models or [learner.title])
    )
    study = study.model_copy(update={"models": models})
    with suppress_logging():
        results = run_checks(
            study, plan, range(1, options.seeds + 1), lambda text: print(text, flush=True)
        )
    for criterion, passed in results.items():
        print(f"{'met   ' if passed else 'MISSED'} {criterion}")
    return int(not all(results.values()))


if __name__ == "__main__":
    sys.exit(main())
