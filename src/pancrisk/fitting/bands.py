"""Risk bands for a fitted model."""

import math
from collections.abc import Mapping

from pancrisk.core.formatting import format_exact_percent
from pancrisk.fitting.terms import parse_cached_formula
from pancrisk.fitting.variables import floor_power_of_ten
from pancrisk.model.schema import Band

CUTOFF_DESCRIPTIONS = {
    "npv-100": "the highest risk below which nobody had the outcome in development",
    "g-mean": "the best balance of sensitivity and specificity in development",
    "ppv-top-quartile": "where the positive predictive value entered its top quarter in development",
}
_ELEVATED_ODDS_RATIO = 3


def round_down_risk(risk: float, digits: int = 3) -> float:
    """Round `risk` down to `digits` significant digits, so that it is no patient's exact risk."""
    if risk <= 0:
        return 0.0
    step = floor_power_of_ten(risk) / 10 ** (digits - 1)
    return float(f"{math.floor(risk / step + 1e-9) * step:.{digits}g}")


def compute_default_cutoffs(mean_risk: float) -> dict[float, str]:
    """Return cut-offs at `mean_risk` and at elevated odds, with their descriptions."""
    elevated_risk = _ELEVATED_ODDS_RATIO * mean_risk / (1 + (_ELEVATED_ODDS_RATIO - 1) * mean_risk)
    return {
        round_down_risk(mean_risk, 2): "about the average risk in development",
        round_down_risk(
            elevated_risk, 2
        ): f"about {_ELEVATED_ODDS_RATIO} times the average odds in development",
    }


def build_bands(cutoffs: Mapping[float, str]) -> tuple[Band, ...]:
    """Return the bands in descending order. `cutoffs` maps a risk to its description."""
    bands, upper_cutoff = [], None
    for cutoff in sorted(cutoffs, reverse=True):
        name = format_exact_percent(cutoff) + (
            " or more" if upper_cutoff is None else f" to {format_exact_percent(upper_cutoff)}"
        )
        meaning = f"At or above {format_exact_percent(cutoff)}, which is {cutoffs[cutoff]}."
        bands.append(
            Band(name=name, when=parse_cached_formula(f"_risk >= {cutoff!r}"), meaning=meaning)
        )
        upper_cutoff = cutoff
    lowest = min(cutoffs)
    meaning = (
        f"Below {format_exact_percent(lowest)}, which is "
        f"{cutoffs[lowest]}. Low risk is not no risk."
    )
    return (*bands, Band(name=f"under {format_exact_percent(lowest)}", meaning=meaning))
