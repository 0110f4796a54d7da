"""The paths that only wide or long tables take: BFGS iterations and a pilot fit."""

import numpy as np
import pytest
from pytest import approx
from scipy.special import expit, log_expit

from pancrisk.stats import regression as r
from pancrisk.stats.regression.polynomials import FORMS


def simulate_sample(row_count, column_count, intercept):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((row_count, column_count))
    return x, rng.random(row_count) < expit(intercept + x[:, 0] - x[:, 1] / 2), rng


@pytest.mark.parametrize("eta", [-499, -40, -1.3, -0.88, -1e-9, 0, 0.35, 0.89, 7, 36.5, 499])
def test_logistic_likelihood_is_accurate_to_rounding(eta):
    y = np.arange(32) % 2 == 0  # enough rows for the vectorized loop
    point = r.BinaryOutcome(y).evaluate(np.where(y, 1.0, -1.0) * eta, np.empty(0))
    assert point.loglik == approx(32 * log_expit(eta), rel=1e-14, abs=0)
    assert point.residual == approx(np.where(y, 1, -1) * expit(-eta), rel=1e-14, abs=0)
    assert point.curvature == approx(np.full(32, expit(eta) * expit(-eta)), rel=1e-14, abs=0)


def test_undefined_linear_predictor_gives_undefined_likelihood():
    y, eta = np.arange(32) % 2 == 0, np.r_[np.nan, np.zeros(31)]
    assert np.isnan(r.BinaryOutcome(y).evaluate(eta, np.empty(0)).loglik)
    assert np.isnan(r.SurvivalOutcome(np.arange(32), y).evaluate(eta, np.empty(0)).loglik)


@pytest.mark.parametrize("is_pilot_separated", [False, True])
def test_rare_event_logistic_fit_solves_score_equations(is_pilot_separated):
    x, y, rng = simulate_sample(30_000, 40, -5.7)
    if is_pilot_separated:  # the sample of controls skips row 1
        x[:, -1] = 0
        x[[1, y.argmax()], -1] = 1
    offset, weights = rng.normal(0, 0.2, len(y)), rng.integers(1, 3, len(y))
    fit = r.logistic(x, y, offset=offset, weights=weights)
    design = np.column_stack([np.ones(len(x)), x])
    risk = expit(design @ fit.coef + offset)
    information = design.T @ (design * (weights * risk * (1 - risk))[:, None])
    assert design.T @ (weights * (y - risk)) == approx(np.zeros(41), abs=1e-9)
    assert fit.cov == approx(np.linalg.inv(information), rel=1e-6, abs=1e-10)


def test_rare_event_cox_fit_solves_score_equations():
    x, event, rng = simulate_sample(30_000, 40, -5.7)
    time, strata = rng.random(len(x)), rng.integers(2, size=len(x))
    risk = np.exp(x @ r.cox(x, time, event, strata=strata).coef)
    at_risk = (time >= time[event, None]) & (strata == strata[event, None])
    means = (at_risk * risk) @ x / (at_risk @ risk)[:, None]
    assert (x[event] - means).sum(axis=0) == approx(np.zeros(40), abs=1e-9)


@pytest.mark.parametrize("has_separated_flag", [False, True])
def test_closed_test_equals_direct_fits_of_every_form(has_separated_flag):
    x, y, _ = simulate_sample(1500, 36, -2)
    x[:, 0] = np.exp(x[:, 0])
    # In the limit, a flag with no events only removes its rows from the likelihood.
    flag = ~y & (np.arange(len(y)) < 40 * has_separated_flag)
    forms = r.fractional_polynomials(
        r.BinaryOutcome(y), np.column_stack([x, flag]), continuous={0: (0, 1)}
    )
    x, y = x[~flag], y[~flag]

    def compute_deviance(powers):
        return r.logistic(np.column_stack([r.fp_terms(x[:, 0], powers), x[:, 1:]]), y).deviance

    best = tuple(min(candidates, key=compute_deviance) for candidates in FORMS)
    assert forms.trace[0].best == best
    expected = [compute_deviance(powers) for powers in [(), (1,), *best]]
    assert forms.trace[0].deviances == approx(expected, abs=1e-5)
