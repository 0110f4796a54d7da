"""The factors by which people's repeated rows increase the variances of a rule's yield."""

import numpy as np

from pancrisk.stats.inference.design_effects import compute_ratio_design_effect
from pancrisk.stats.performance import Observed
from pancrisk.utils.typing import Bools, Floats

MEASURES = ("sensitivity", "ppv", "net_benefit")


def compute_design_effects(
    observed: Observed, is_flagged: Bools, threshold: float | None
) -> dict[str, float]:
    """Return, by measure, its variance clustered by person over its variance for independent rows."""
    is_case, weights = observed.case, observed.complete
    means: dict[str, tuple[Floats, Bools]] = {
        "sensitivity": (is_flagged.astype(np.float64), is_case),
        "ppv": (is_case.astype(np.float64), is_flagged),
    }
    if threshold is not None:
        benefit = np.where(is_flagged, np.where(is_case, 1.0, -threshold / (1 - threshold)), 0.0)
        means["net_benefit"] = (benefit, np.ones_like(is_case))
    return {
        measure: compute_ratio_design_effect(
            values * weights * rows, weights * rows, observed.person
        )
        for measure, (values, rows) in means.items()
        if weights[rows].any()
    }


def compute_cluster_size(observed: Observed, rows: Bools) -> float:
    """Return the design effect of a mean over `rows` if each person's rows are identical."""
    return compute_ratio_design_effect(rows, rows, observed.person)
