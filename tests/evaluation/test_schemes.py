import joblib
import numpy as np
import pytest

from pancrisk.errors import InputError
from pancrisk.evaluation import resample
from pancrisk.evaluation.checkpoints import discard_checkpoints
from pancrisk.evaluation.evaluate import evaluate
from pancrisk.fitting.dataset import prepare_dataset
from pancrisk.stats import concordance
from pancrisk.utils.parallel import limit_jobs
from tests.fitting.support import make_binary_study, make_study, make_table, simulate_clinic

SELECTING = {"kind": "logistic", "screen": {"p": 0.25}, "selection": {"p_remove": 0.1}}


def run_evaluation(table, study, seed=0, checkpoint_root=None):
    return evaluate(prepare_dataset(table, study), study, seed, checkpoint_root)


def compute_aucs_on_noise(validation, seeds):
    """Mean apparent and validated AUC for 50 candidates that have nothing to do with the outcome."""
    aucs = []
    for seed in range(seeds):
        rng = np.random.default_rng(seed)
        columns = {f"x{index}": rng.normal(size=200) for index in range(50)}
        study = make_binary_study(["x*"], SELECTING, validation=validation)
        model = run_evaluation(
            make_table(y=rng.random(200) < 0.3, **columns), study, seed=seed
        ).models[0]
        aucs.append(
            [model.apparent.discrimination.estimate, model.validated.discrimination.estimate]
        )
    return np.mean(aucs, axis=0)


def test_on_pure_noise_the_apparent_auc_is_high_and_the_validated_one_is_a_half():
    apparent, validated = compute_aucs_on_noise({"folds": 5, "repeats": 1}, seeds=20)
    assert apparent > 0.68
    assert validated == pytest.approx(0.5, abs=0.03)


def test_selecting_on_all_rows_first_makes_noise_look_predictive():
    assert compute_aucs_on_noise({"folds": 5, "repeats": 1, "select_first": True}, seeds=6)[1] > 0.6


def test_bootstrap_corrects_most_optimism_on_noise():
    apparent, validated = compute_aucs_on_noise({"scheme": "bootstrap", "resamples": 20}, seeds=6)
    assert apparent - validated > 0.6 * (apparent - 0.5)


def test_imputing_with_the_outcome_before_splitting_leaks_it():
    table = simulate_clinic(3000, missing=0.7)
    scores = [
        run_evaluation(
            table, make_study("cox", predictors={"candidates": ["marker"]}, validation=rules)
        )
        .models[0]
        .validated.discrimination.estimate
        for rules in ({"folds": 3, "repeats": 1}, {"folds": 3, "repeats": 1, "impute_first": True})
    ]
    assert scores[1] > scores[0] + 0.05


def test_person_is_never_in_both_train_and_test():
    """A deep forest would recognise each person, and so know their outcome."""
    rng = np.random.default_rng(0)
    person = np.repeat(np.arange(300), 4)
    x = rng.normal(size=(2, 300))[:, person] + rng.normal(0, 1e-3, (2, 1200))
    table = make_table(person_id=person, a=x[0], b=x[1], y=(rng.random(300) < 0.5)[person])
    study = make_binary_study(["a", "b"], {"kind": "forest", "leaf": 1, "depth": 15, "trees": 20})
    model = run_evaluation(table, study).models[0]
    assert model.apparent.discrimination.estimate > 0.85
    assert model.validated.discrimination.estimate < 0.6


@pytest.mark.parametrize(
    "validation",
    [{}, {"scheme": "bootstrap", "resamples": 20}, {"scheme": "by-group", "column": "region"}],
    ids=["folds", "bootstrap", "by-group"],
)
def test_the_validated_c_is_the_c_on_new_people(validation):
    model = run_evaluation(simulate_clinic(6000), make_study("cox", validation=validation)).models[
        0
    ]
    new = simulate_clinic(30_000, seed=9)
    risk = model.fitted_model.model.predict(new).risk
    fresh = concordance(risk, new["days"].values, new["status"].values).estimate
    assert model.validated.concordance.estimate == pytest.approx(fresh, abs=0.015)
    assert model.validated.observed_expected.estimate == pytest.approx(1, abs=0.04)
    assert np.isnan(model.held_out).mean() < 0.001
    assert list(model.by_group) == (
        ["east", "north", "south", "west"] if "column" in validation else []
    )


def test_a_split_by_date_saves_the_model_that_it_tests():
    table = simulate_clinic(1000).with_columns(make_table(year=2010 + np.arange(1000) % 10).columns)
    rules = {"scheme": "by-date", "column": "year", "test_from": 2017}
    evaluation = run_evaluation(table, make_study("cox", validation=rules))
    later, model = evaluation.dataset.table["year"].values >= 2017, evaluation.models[0]
    assert (model.apparent.people, model.validated.people) == (700, 300)
    np.testing.assert_array_equal(model.held_out[later], model.apparent_risk[later])


def test_the_better_model_is_saved_and_the_other_is_compared_with_it():
    poor = {"kind": "cox", "name": "poor", "predictors": ["noise"]}
    evaluation = run_evaluation(simulate_clinic(), make_study(poor, "cox"))
    assert evaluation.best_index == 1
    assert evaluation.differences["poor"].high < 0


def test_bootstrap_is_rejected_for_forest():
    with pytest.raises(InputError, match="optimistically biased for a forest"):
        make_study("forest", validation={"scheme": "bootstrap"})


def test_threads_and_other_processes_give_the_same_result(monkeypatch):
    monkeypatch.setattr("pancrisk.evaluation.execution._MIN_THREADED_ROWS", 0)
    study = make_study("cox")
    with limit_jobs(1):
        alone = run_evaluation(simulate_clinic(), study).models[0].held_out
    np.testing.assert_array_equal(
        run_evaluation(simulate_clinic(), study).models[0].held_out, alone
    )
    with joblib.parallel_config("loky"):
        np.testing.assert_allclose(
            run_evaluation(simulate_clinic(), study).models[0].held_out, alone, rtol=1e-9
        )


@pytest.fixture
def refits(monkeypatch):
    """The resamples that are run. The run is interrupted when the list reaches `stop_at`."""

    class Log(list):
        stop_at = None

    log, original = Log(), resample.ResampleTask.__call__

    def logged(self, index):
        if len(log) == log.stop_at:
            raise KeyboardInterrupt
        log.append(index)
        return original(self, index)

    monkeypatch.setattr(resample.ResampleTask, "__call__", logged)
    with limit_jobs(1):
        yield log


def test_an_interrupted_run_resumes_with_the_same_result(tmp_path, refits):
    study, work = make_study("cox"), tmp_path / "work"
    refits.stop_at = 2
    with pytest.raises(KeyboardInterrupt):
        run_evaluation(simulate_clinic(), study, checkpoint_root=work)
    refits.stop_at = None
    resumed = run_evaluation(simulate_clinic(), study, checkpoint_root=work)
    assert refits == [0, 1, 2]
    assert (
        resumed.models[0].validated == run_evaluation(simulate_clinic(), study).models[0].validated
    )
    discard_checkpoints(work)
    assert not work.exists()


@pytest.mark.parametrize("change", ["study", "data", "seed"])
def test_stale_checkpoints_are_not_reused(tmp_path, refits, change):
    run_evaluation(simulate_clinic(), make_study("cox"), checkpoint_root=tmp_path)
    study = make_study({"kind": "cox", "ties": "breslow"} if change == "study" else "cox")
    run_evaluation(
        simulate_clinic(seed=int(change == "data")),
        study,
        seed=int(change == "seed"),
        checkpoint_root=tmp_path,
    )
    assert refits == [0, 1, 2] * 2
    assert len(list(tmp_path.iterdir())) == 1
