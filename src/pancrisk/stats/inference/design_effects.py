"""Design effects: an estimator's cluster-robust variance over its variance for independent rows.

None is less than 1, so the effective sample size never exceeds the number of rows. Each `cluster`
holds non-negative integer codes, or is None if the rows are independent.
"""

import numpy as np

from pancrisk.utils.typing import Bools, Floats, Ints

_ZERO_TOLERANCE = 1e-9


def compute_score_design_effect(scores: Floats, cluster: Ints | None) -> float:
    """Return Rao and Scott's mean design effect of `scores`, which is parameters by rows."""
    if cluster is None:
        return 1.0
    norms = np.linalg.norm(scores, axis=1)
    scores = scores[norms > 0] / norms[norms > 0, None]
    if not len(scores):
        return 1.0
    sums = np.array([np.bincount(cluster, values) for values in scores])
    variance = scores @ scores.T
    inverse = np.linalg.pinv(variance, rtol=_ZERO_TOLERANCE, hermitian=True)
    rank = (inverse * variance).sum()
    return max(float((inverse * (sums @ sums.T)).sum() / rank), 1.0)


def compute_ratio_design_effect(
    numerator: Floats | Bools, denominator: Floats | Bools, cluster: Ints | None
) -> float:
    """Return the design effect of `sum(numerator) / sum(denominator)`: a proportion, mean or rate.

    If every row has the same ratio, as with no events, return that of perfectly correlated rows.
    """
    if cluster is None or not denominator.any():
        return 1.0
    residuals = numerator - numerator.sum() / denominator.sum() * denominator
    if np.linalg.norm(residuals) <= _ZERO_TOLERANCE * np.linalg.norm(numerator):
        residuals = denominator.astype(np.float64)
    return compute_score_design_effect(residuals[None], cluster)
