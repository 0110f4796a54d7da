"""Compiled kernels. Each row of `values` is one column of the design matrix.

numba checks only this file's modification time: touch it after editing `_elementary.py`.
"""

import numpy as np
from numba import njit, types

from pancrisk.stats.regression._elementary import compute_exp, compute_log1p
from pancrisk.utils.typing import Bools, Floats, Ints

_TILE_SIZE = 32
_MAX_LOGIT = 500.0  # keeps the odds finite

_FASTMATH = {"reassoc", "contract"}  # lets sums be vectorised, and still propagates NaN
_ANY_LAYOUT = types.Array(types.float64, 2, "A", readonly=True)


@njit(
    types.float64(_ANY_LAYOUT, types.int64[::1], types.float64[::1], types.float64[:, :]),
    cache=True,
    nogil=True,
    fastmath=_FASTMATH,
)
def gather_centered(x: Floats, rows: Ints, centre: Floats, out: Floats) -> float:
    """Set `out` to `(x[rows] - centre).T`, and return its sum, which is NaN if any value is."""
    total = 0.0
    for first in range(0, len(rows), _TILE_SIZE):
        last = min(first + _TILE_SIZE, len(rows))
        for column in range(len(centre)):
            for row in range(first, last):
                value = x[np.uint64(rows[row]), column] - centre[column]
                out[column, np.uint64(row)] = value
                total += value
    return total


@njit(cache=True, nogil=True, fastmath=_FASTMATH)
def add_linear_combination(
    values: Floats, columns: Ints, coef: Floats, first: int, out: Floats
) -> None:
    """Add the columns, each times its coefficient, to `out`, which starts at row `first`."""
    count, last = len(columns), first + len(out)
    for j in range(0, count - 3, 4):
        a, b = values[columns[j], first:last], values[columns[j + 1], first:last]
        c, d = values[columns[j + 2], first:last], values[columns[j + 3], first:last]
        ka, kb, kc, kd = coef[j], coef[j + 1], coef[j + 2], coef[j + 3]
        for i in range(len(out)):
            out[i] += ka * a[i] + kb * b[i] + kc * c[i] + kd * d[i]
    for j in range(count - count % 4, count):
        a, ka = values[columns[j], first:last], coef[j]
        for i in range(len(out)):
            out[i] += ka * a[i]


@njit(cache=True, nogil=True, fastmath=_FASTMATH)
def compute_column_dots(
    values: Floats, columns: Ints, first: int, vector: Floats, out: Floats
) -> None:
    """Write each column's dot product with `vector`, which starts at row `first`, to `out`."""
    last, top = first + len(vector), len(columns) - 1
    for j in range(0, len(columns), 4):
        j1, j2, j3 = min(j + 1, top), min(j + 2, top), min(j + 3, top)
        a, b = values[columns[j], first:last], values[columns[j1], first:last]
        c, d = values[columns[j2], first:last], values[columns[j3], first:last]
        sa = sb = sc = sd = 0.0
        for i in range(len(vector)):
            v = vector[i]
            sa, sb, sc, sd = sa + v * a[i], sb + v * b[i], sc + v * c[i], sd + v * d[i]
        out[j3], out[j2], out[j1], out[j] = sd, sc, sb, sa


@njit(cache=True, nogil=True, fastmath=_FASTMATH)
def add_cross_products(
    values: Floats,
    columns: Ints,
    first: int,
    weight: Floats,
    residual: Floats,
    panel: Floats,
    out: Floats,
) -> None:
    """Add the lower triangle of X'WX to `out`, with X' `residual` as row `len(columns)`.

    `weight` and `residual` start at row `first`. `panel` is a buffer for a block of four weighted
    columns. `out` needs 4 rows and 2 columns more than `len(columns)`; its other cells are undefined.
    """
    count, block_size = len(columns), panel.shape[1]
    for offset in range(0, len(weight), block_size):
        block_weight, block_residual = weight[offset : offset + block_size], residual[offset:]
        begin, size = first + offset, len(block_weight)
        for j in range(0, count + 1, 4):
            for lane in range(4):
                if j + lane < count:
                    source = values[columns[j + lane], begin:]
                    for i in range(size):
                        panel[lane, i] = source[i] * block_weight[i]
                elif j + lane == count:
                    for i in range(size):
                        panel[lane, i] = block_residual[i]
            # A tile of 4 × 3 sums and its operands fill AVX2's 16 registers exactly.
            for k in range(0, min(j + 4, count), 3):
                x, y = values[columns[k], begin:], values[columns[min(k + 1, count - 1)], begin:]
                z = values[columns[min(k + 2, count - 1)], begin:]
                s00 = s01 = s02 = s10 = s11 = s12 = s20 = s21 = s22 = s30 = s31 = s32 = 0.0
                for i in range(size):
                    a, b, c = x[i], y[i], z[i]
                    v = panel[0, i]
                    s00, s01, s02 = s00 + v * a, s01 + v * b, s02 + v * c
                    v = panel[1, i]
                    s10, s11, s12 = s10 + v * a, s11 + v * b, s12 + v * c
                    v = panel[2, i]
                    s20, s21, s22 = s20 + v * a, s21 + v * b, s22 + v * c
                    v = panel[3, i]
                    s30, s31, s32 = s30 + v * a, s31 + v * b, s32 + v * c
                sums = (s00, s01, s02, s10, s11, s12, s20, s21, s22, s30, s31, s32)
                for i in range(12):
                    out[j + i // 3, k + i % 3] += sums[i]


@njit(cache=True, nogil=True, fastmath=_FASTMATH)
def sweep(matrix: Floats, tolerance: float, pivots: Floats, row: Floats) -> None:
    """Replace the symmetric `matrix` by its negated inverse, sweeping the columns in order.

    A column is skipped if earlier columns leave at most `tolerance` of its diagonal. Its pivot is
    then 0, as are its row and column of the result. `row` is a buffer.
    """
    size = len(matrix)
    for k in range(size):
        pivots[k] = max(matrix[k, k] * tolerance, 1e-290)
    for k in range(size):
        pivots[k] = matrix[k, k] if matrix[k, k] > pivots[k] else 0.0
        inverse = 1 / pivots[k] if pivots[k] else 0.0
        for j in range(size):
            row[j] = matrix[k, j]
        for i in range(size):
            factor = row[i] * inverse
            for j in range(size):
                matrix[i, j] -= factor * row[j]
        for j in range(size):
            matrix[k, j] = matrix[j, k] = row[j] * inverse
        matrix[k, k] = -inverse


@njit(cache=True, nogil=True, fastmath=_FASTMATH, error_model="numpy")
def evaluate_logistic(
    eta: Floats, signed_weights: Floats, residual: Floats, curvature: Floats
) -> float:
    """Write `residual` and `curvature`, and return the log likelihood.

    `signed_weights` are positive for events and negative for other rows.
    """
    for i in range(len(eta)):  # the odds against the observed outcome
        logit = -eta[i] if signed_weights[i] > 0 else eta[i]
        curvature[i] = compute_exp(_MAX_LOGIT if logit > _MAX_LOGIT else logit)
    loglik = 0.0
    for i in range(len(eta)):
        odds, weight = curvature[i], signed_weights[i]
        probability = 1 / (1 + odds)
        residual[i] = weight * odds * probability
        curvature[i] = abs(residual[i]) * probability
        loglik -= abs(weight) * compute_log1p(odds)
    return loglik


@njit(cache=True, nogil=True)
def compute_relative_risks(eta: Floats, maximum: float, out: Floats) -> None:
    """Write `exp(eta - maximum)` to `out`."""
    for i in range(len(eta)):
        out[i] = compute_exp(eta[i] - maximum)


@njit(cache=True, nogil=True, fastmath=_FASTMATH)
def dot(a: Floats, b: Floats) -> float:
    """Return the dot product. Unlike BLAS's, it does not depend on the thread count."""
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@njit(cache=True, nogil=True)
def scale_and_add_product(out: Floats, scale: Floats, a: Floats, b: Floats) -> None:
    """Replace `out` by `out * scale + a * b`, in one pass."""
    for i in range(len(out)):
        out[i] = out[i] * scale[i] + a[i] * b[i]


@njit(cache=True, nogil=True)
def add_by_group(values: Floats, groups: Ints, out: Floats) -> None:
    """Add each of `values` to `out` at its group. Unlike `np.bincount`, it checks no index."""
    for i in range(len(values)):
        out[np.uint64(groups[i])] += values[i]


@njit(cache=True, nogil=True, fastmath=_FASTMATH)
def sum_at_risk(
    values: Floats,
    risk: Floats,
    edges: Ints,
    starts_stratum: Bools,
    efron_fraction: Floats,
    out: Floats,
) -> None:
    """For each event, sum `values * risk` over its risk set, laid out as in `SurvivalOutcome`."""
    later_sum, term = 0.0, 0
    for group in range(len(starts_stratum)):
        begin, middle, end = edges[2 * group], edges[2 * group + 1], edges[2 * group + 2]
        if starts_stratum[group]:
            later_sum = 0.0
        for i in range(np.uint64(begin), np.uint64(middle)):
            later_sum += values[i] * risk[i]
        tied_sum = 0.0
        for k in range(middle, end):
            tied_sum += values[k] * risk[k]
        for _ in range(middle, end):
            out[term] = later_sum + efron_fraction[term] * tied_sum
            term += 1
        later_sum += tied_sum


@njit(cache=True, nogil=True)
def sum_while_at_risk(
    terms: Floats, edges: Ints, starts_stratum: Bools, efron_fraction: Floats, out: Floats
) -> None:
    """For each row, sum `terms` over the events whose risk sets contain it."""
    earlier_sum, term = 0.0, len(terms)
    for group in range(len(starts_stratum) - 1, -1, -1):
        begin, middle, end = edges[2 * group], edges[2 * group + 1], edges[2 * group + 2]
        tied_sum = earlier_sum
        for _ in range(middle, end):
            term -= 1
            tied_sum += efron_fraction[term] * terms[term]
            earlier_sum += terms[term]
        for k in range(middle, end):
            out[k] = tied_sum
        for i in range(np.uint64(begin), np.uint64(middle)):
            out[i] = earlier_sum
        if starts_stratum[group]:
            earlier_sum = 0.0
