"""Logistic, Cox and Royston–Parmar regression, with searches and diagnostics."""

from pancrisk.stats.regression.baseline import (
    BaselineHazard,
    IncidenceGrid,
    PredictedSurvival,
    baseline_hazard,
    cumulative_incidence,
    incidence_grid,
    predicted_survival,
)
from pancrisk.stats.regression.binary import (
    BinaryOutcome,
    censored_logistic,
    horizon_outcome,
    logistic,
)
from pancrisk.stats.regression.diagnostics import (
    Diagnostics,
    Linearity,
    PseudoR2,
    logistic_diagnostics,
    profile_interval,
    pseudo_r2,
    score_test,
    smoothed_logit,
    vif,
)
from pancrisk.stats.regression.errors import CollinearityError, SeparationError
from pancrisk.stats.regression.fit import Fit
from pancrisk.stats.regression.outcome import Outcome, aliased_columns
from pancrisk.stats.regression.penalized import (
    CrossValidatedPath,
    PenalizedPath,
    cross_validate_path,
    fit_penalized_path,
)
from pancrisk.stats.regression.polynomials import Forms, fractional_polynomials
from pancrisk.stats.regression.power_terms import fp_scaling, fp_terms
from pancrisk.stats.regression.proportional import SurvivalOutcome, cox
from pancrisk.stats.regression.schoenfeld import (
    ProportionalHazards,
    martingale_residuals,
    proportional_hazards,
)
from pancrisk.stats.regression.selection import Stepwise, backward_stepwise, univariable_screen
from pancrisk.stats.regression.spline import SplineOutcome, royston_parmar

__all__ = [
    "BaselineHazard",
    "BinaryOutcome",
    "CollinearityError",
    "CrossValidatedPath",
    "Diagnostics",
    "Fit",
    "Forms",
    "IncidenceGrid",
    "Linearity",
    "Outcome",
    "PenalizedPath",
    "PredictedSurvival",
    "ProportionalHazards",
    "PseudoR2",
    "SeparationError",
    "SplineOutcome",
    "Stepwise",
    "SurvivalOutcome",
    "aliased_columns",
    "backward_stepwise",
    "baseline_hazard",
    "censored_logistic",
    "cox",
    "cross_validate_path",
    "cumulative_incidence",
    "fit_penalized_path",
    "fp_scaling",
    "fp_terms",
    "fractional_polynomials",
    "horizon_outcome",
    "incidence_grid",
    "logistic",
    "logistic_diagnostics",
    "martingale_residuals",
    "predicted_survival",
    "profile_interval",
    "proportional_hazards",
    "pseudo_r2",
    "royston_parmar",
    "score_test",
    "smoothed_logit",
    "univariable_screen",
    "vif",
]
