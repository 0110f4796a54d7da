import numpy as np
import pytest
from pytest import approx
from scipy.special import expit

from pancrisk.errors import InputError
from pancrisk.stats import regression as r


def simulate_sample(row_count=2000, seed=0):
    """Return `x` and `y`, where only columns 0 and 1 of six affect `y`."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((row_count, 6))
    return x, rng.random(row_count) < expit(x[:, 0] - x[:, 1] - 1)


def test_screen_equals_adjusted_wald_tests():
    x, y = simulate_sample()
    p = r.univariable_screen(r.BinaryOutcome(y), x, [[0], [2, 3], [4]], adjust=[0])
    pair, single = r.logistic(x[:, [0, 2, 3]], y), r.logistic(x[:, [0, 4]], y)
    assert p == approx([0, pair.wald([2, 3]).p, single.p[2]], rel=1e-5)


def test_stepwise_keeps_true_and_forced_predictors():
    x, y = simulate_sample()
    assert r.backward_stepwise(r.BinaryOutcome(y), x, forced=[4], remove=0.001).kept == (0, 1, 4)


def test_ratio_rule_applies_only_to_ratio_groups():
    x, y = simulate_sample()
    options = {"remove": 0.001, "enter": 0.001, "ratio_outside": (0.9, 1.1), "ratio_groups": [0]}
    assert r.backward_stepwise(r.BinaryOutcome(y), x * 100, **options).kept == (1,)
    assert r.backward_stepwise(r.BinaryOutcome(y), x, **options).kept == (0, 1)


def test_removed_group_reenters():
    x, y = simulate_sample(seed=3)
    # A near copy hides column 0, and then fails for the noise in its group.
    noise = np.random.default_rng(9).standard_normal((2000, 30))
    x = np.column_stack([x[:, 0], x[:, 0] + 0.02 * noise[:, 0], noise[:, 1:]])
    outcome, groups = r.BinaryOutcome(y), [[0], list(range(1, 31))]
    options = {"remove": 1e-50}
    assert r.backward_stepwise(outcome, x, groups, **options).kept == ()
    result = r.backward_stepwise(outcome, x, groups, enter=1e-50, **options)
    assert result.kept == (0,)
    assert [step.entered for step in result.steps] == [None, None, 0, None]


@pytest.mark.parametrize("survival", [False, True])
def test_searches_keep_separating_column_and_ignore_aliased_columns(survival):
    x, y = simulate_sample()
    x[:, 2] = ~y & (x[:, 2] > 1.3)  # common, and never with the event
    x[:, 3] = np.arange(2000) == np.argmin(y)  # one row
    x[:, 4], x[:, 5] = 7, 2 * x[:, 0]
    time = np.arange(2000) % 50
    outcome = r.SurvivalOutcome(time, y) if survival else r.BinaryOutcome(y)
    p = r.univariable_screen(outcome, x, adjust=[0])
    assert p[2] < 1e-6 and p[3] > 0.05 and p[4] == p[5] == 1
    assert r.backward_stepwise(outcome, x, enter=0.001).kept == (0, 1, 2)
    continuous = {column: r.fp_scaling(x[:, column]) for column in (0, 1)}
    forms = r.fractional_polynomials(outcome, x, continuous=continuous, select=0.05)
    assert all(forms.powers[:3]) and not any(forms.powers[3:])


@pytest.mark.parametrize("survival", [False, True])
def test_type_one_error_is_nominal_with_sampled_controls(survival):
    rng, adjusted_p, unadjusted_p = np.random.default_rng(0), [], []
    for _ in range(25):
        x, time = rng.standard_normal((300, 20)), rng.integers(1, 700, 300)
        y = np.arange(300) < 150
        for p, option in (adjusted_p, "sampling"), (unadjusted_p, "weights"):
            weights = {option: np.where(y, 1, 50)}
            outcome = (
                r.SurvivalOutcome(time, y, **weights) if survival else r.BinaryOutcome(y, **weights)
            )
            p += [*r.univariable_screen(outcome, x), outcome.fit(x[:, :2]).likelihood_ratio().p]
    assert 0.025 < np.mean(np.array(adjusted_p) < 0.05) < 0.08
    assert np.mean(np.array(unadjusted_p) < 0.05) > 0.12


def test_form_selection_error_is_nominal_with_sampled_controls():
    rng, y = np.random.default_rng(0), np.arange(600) < 300
    outcome, nonlinear_count = r.BinaryOutcome(y, sampling=np.where(y, 1, 50)), 0
    for _ in range(60):
        forms = r.fractional_polynomials(outcome, rng.uniform(1, 3, 600), continuous={0: (0, 1)})
        nonlinear_count += forms.powers != ((1,),)
    assert nonlinear_count <= 5


@pytest.mark.parametrize("degree", [1, 2])
def test_approximate_and_exhaustive_search_select_true_forms(degree):
    rng = np.random.default_rng(0)
    x = np.exp(rng.uniform(-2, 2, (4000, 2)))
    outcome = r.BinaryOutcome(rng.random(4000) < expit(np.log(x[:, 0]) + x[:, 1] / 3 - 1))
    options = {"continuous": {0: (0, 1), 1: (0, 1)}, "degree": degree, "alpha": 0.01}
    approximate = r.fractional_polynomials(outcome, x, **options)
    exhaustive = r.fractional_polynomials(outcome, x, exhaustive=True, **options)
    assert approximate.powers == ((0,), (1,))
    assert [visit.best for visit in approximate.trace] == [visit.best for visit in exhaustive.trace]


def test_terms_and_scaling_by_hand():
    assert r.fp_terms([np.e], (0, 0)) == approx(np.array([[1, 1]]))
    assert r.fp_terms([4], (-0.5, -0.5)) == approx(np.array([[0.5, np.log(2)]]))
    assert r.fp_scaling([21, 50, 80]) == (0, 10)
    assert r.fp_scaling([0, 1, 2, 900]) == (1, 100)
    assert r.fp_scaling([-3.14, -3, 2]) == (3.3, 1)
    with pytest.raises(InputError, match="above zero"):
        r.fp_terms([0, 1], (0.5,))


@pytest.mark.parametrize(
    "options", [{"groups": [[0], [0]]}, {"groups": [[6]]}, {"forced": [6]}, {"enter": 0.5}]
)
def test_invalid_options_are_rejected(options):
    x, y = simulate_sample()
    with pytest.raises(InputError):
        r.backward_stepwise(r.BinaryOutcome(y), x, **options)


def test_searches_terminate_with_monotone_likelihood():
    rng, time = np.random.default_rng(0), np.arange(1.0, 31)
    x = np.column_stack([np.sort(rng.lognormal(0, 2, 30)), rng.standard_normal(30)])
    outcome = r.SurvivalOutcome(time, np.ones(30))
    with pytest.raises(InputError):
        outcome.fit(x)
    assert r.univariable_screen(outcome, x)[0] < 1e-6
    assert 0 in r.backward_stepwise(outcome, x).kept


@pytest.mark.parametrize("seed", [5, 6, 98, 123])
def test_best_form_is_found_when_outliers_hold_its_curvature(seed):
    rng = np.random.default_rng(seed)
    x, y = np.exp(rng.standard_t(3, 1000) / 2), rng.random(1000) < 0.08
    approximate, exhaustive = (
        r.fractional_polynomials(r.BinaryOutcome(y), x, continuous={0: (0, 1)}, exhaustive=option)
        for option in (False, True)
    )
    assert approximate.trace[0].deviances == approx(exhaustive.trace[0].deviances, abs=1e-5)
