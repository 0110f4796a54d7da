"""The terms of a fractional polynomial, and the scaling that makes them defined."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from pancrisk.errors import InputError
from pancrisk.stats import _checks
from pancrisk.utils.typing import Floats

Powers = tuple[float, ...]

LINEAR: Powers = (1.0,)


def fp_terms(values: ArrayLike, powers: Sequence[float]) -> Floats:
    """Build the fractional-polynomial terms of a predictor.

    Parameters
    ----------
    values : array-like
        The predictor, which must be positive.
    powers : Sequence[float]
        0 is the logarithm. A repeated power is multiplied by the logarithm.

    Returns
    -------
    ndarray
        One column per power.
    """
    z = _checks.check_vector(values, "values", min_rows=1)
    if z.min() <= 0 and tuple(powers) != LINEAR:
        raise InputError("Fractional polynomials need values above zero. Shift them first.")
    terms = np.empty((len(powers), len(z)))
    for k, power in enumerate(powers):
        if k and power == powers[k - 1]:
            terms[k] = terms[k - 1] * np.log(z)
        else:
            terms[k] = z**power if power else np.log(z)
    return terms.T


def fp_scaling(values: ArrayLike) -> tuple[float, float]:
    """Choose a round shift and scale that make `(values + shift) / scale` positive and near 1.

    Parameters
    ----------
    values : array-like
        A continuous predictor.

    Returns
    -------
    tuple[float, float]
        The shift and the scale.
    """
    distinct = np.unique(_checks.check_vector(values, "values"))
    if len(distinct) < 2:
        raise InputError("A constant has no functional form.")
    scale = 10.0 ** np.trunc(np.log10(np.ptp(distinct)))
    if distinct[0] > 0:
        return 0.0, float(scale)
    # A shift that left the minimum near zero would let that one row determine the form.
    resolution = max(np.diff(distinct).min(), np.ptp(distinct) / 1000)
    digits = -int(np.floor(np.log10(resolution) + 1e-9))
    unit = 10.0**-digits
    return round(float(np.ceil(-distinct[0] / unit) + 1) * unit, digits), float(scale)
