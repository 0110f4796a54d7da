"""Branch-free `exp` and `log1p`, accurate to a few ulp, which LLVM vectorizes inside a kernel's loop.

Without AVX-512, NumPy and numba call the scalar C library, which takes several times as long.
"""

import math

import numpy as np
from numba.extending import register_jitable

_FASTMATH = {"contract"}  # reassociation would undo the range reductions
_LN2_HIGH, _LN2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10
_MIN_EXP_ARGUMENT = -708.0
_MANTISSA_BITS, _EXPONENT_BIAS = 52, 1023
_INTEGER_SHIFT = 2.0**_MANTISSA_BITS
"""Added to a small non-negative integer, this leaves it in the low bits of the float."""
_INTEGER_SHIFT_BITS = int(np.float64(_INTEGER_SHIFT).view(np.int64))
_SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_ONE_BITS = _EXPONENT_BIAS << _MANTISSA_BITS
_EXP_SERIES = tuple(1 / math.factorial(degree) for degree in range(14))
_ATANH_SERIES = tuple(1 / degree for degree in range(1, 21, 2))


@register_jitable(fastmath=_FASTMATH, forceinline=True)
def compute_exp(x: float) -> float:
    """Return `exp(x)` for `x` up to 709. A subnormal result is flushed to zero."""
    exponent = np.floor(x * (1 / _LN2_HIGH) + 0.5)
    r = x - exponent * _LN2_HIGH - exponent * _LN2_LOW
    c, r2 = _EXP_SERIES, r * r
    even = c[2] + r2 * (c[4] + r2 * (c[6] + r2 * (c[8] + r2 * (c[10] + r2 * c[12]))))
    odd = c[3] + r2 * (c[5] + r2 * (c[7] + r2 * (c[9] + r2 * (c[11] + r2 * c[13]))))
    biased_exponent = np.float64(exponent + (_INTEGER_SHIFT + _EXPONENT_BIAS)).view(np.int64)
    power = np.int64(biased_exponent << _MANTISSA_BITS).view(np.float64)
    return 0.0 if x < _MIN_EXP_ARGUMENT else float((1 + (r + r2 * (even + r * odd))) * power)


@register_jitable(fastmath=_FASTMATH, forceinline=True, error_model="numpy")
def compute_log1p(x: float) -> float:
    """Return `log(1 + x)` for a finite, non-negative `x`, and NaN for NaN."""
    total = 1 + x
    bits = np.float64(total).view(np.int64)
    biased_exponent = (bits + (_ONE_BITS - _SQRT_HALF_BITS)) >> _MANTISSA_BITS
    mantissa = np.int64(bits + _ONE_BITS - (biased_exponent << _MANTISSA_BITS)).view(np.float64)
    exponent = np.int64(biased_exponent | _INTEGER_SHIFT_BITS).view(np.float64) - (
        _INTEGER_SHIFT + _EXPONENT_BIAS
    )
    # log(m) = 2 atanh(s). If `exponent` is 0, m - 1 is x, whose low bits `total` has lost.
    s = (x if (exponent == 0) | math.isnan(x) else mantissa - 1) / (mantissa + 1)
    c, s2 = _ATANH_SERIES, s * s
    s4 = s2 * s2
    even = c[0] + s4 * (c[2] + s4 * (c[4] + s4 * (c[6] + s4 * c[8])))
    odd = c[1] + s4 * (c[3] + s4 * (c[5] + s4 * (c[7] + s4 * c[9])))
    return float(exponent * (_LN2_HIGH + _LN2_LOW) + 2 * s * (even + s2 * odd))
