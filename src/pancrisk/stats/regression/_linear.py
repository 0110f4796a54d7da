"""Linear algebra on a transposed design matrix: each row of `values` is one column."""

from collections.abc import Callable

import numpy as np

from pancrisk.stats._checks import require_finite
from pancrisk.stats.regression import _kernels
from pancrisk.utils.parallel import map_threads
from pancrisk.utils.typing import Floats, Ints

ALIASING_TOLERANCE = 1e-10
"""A column is aliased if earlier ones leave no more than this fraction of its sum of squares."""

_MIN_PARALLEL_CELLS = 6_000_000  # a shorter pass takes less time than starting threads can
_PRODUCTS_PER_CELL_READ = 16  # columns of X'WX that take as long as reading a cell
_CENTER_SAMPLE_SIZE = 100
_PANEL_SIZE = 528  # not a power of 2, which would map its four columns to the same cache sets


def _map_row_blocks[Result](
    function: Callable[[int, int], Result], row_count: int, row_cost: int
) -> list[Result]:
    """Call `function(first, last)` on blocks of rows that depend only on the size of the work.

    `row_cost` is the time for one row, as a number of cells read.
    """
    block_count = min(row_count * row_cost // _MIN_PARALLEL_CELLS * 2, 16)
    if not block_count:
        return [function(0, row_count)]
    return map_threads(
        lambda k: function(k * row_count // block_count, (k + 1) * row_count // block_count),
        range(block_count),
    )


def map_columns[Result](
    function: Callable[[int], Result], columns: Ints, row_count: int
) -> list[Result]:
    """Call `function(column)` for each of `columns`, on threads if the matrix is large."""
    if row_count * len(columns) < _MIN_PARALLEL_CELLS:
        return [function(column) for column in columns]
    return map_threads(function, columns)


def center_columns(x: Floats, rows: Ints, out: Floats) -> Floats:
    """Write the centered `x[rows].T` to `out`, and return the centers (approximate medians).

    A center is an observed value of its column, so that a constant column becomes exactly zero.
    """
    sample = x[rows[:: len(rows) // _CENTER_SAMPLE_SIZE + 1]]
    centre = np.sort(sample, axis=0)[len(sample) // 2].copy()
    sums = _map_row_blocks(
        lambda first, last: _kernels.gather_centered(
            x, rows[first:last], centre, out[:, first:last]
        ),
        len(rows),
        len(centre),
    )
    if not np.isfinite(sum(sums)):
        require_finite(x, "x")
    return centre


def compute_linear_predictor(values: Floats, columns: Ints, coef: Floats) -> Floats:
    """Return X times `coef`."""
    out = np.zeros(values.shape[1])
    _map_row_blocks(
        lambda first, last: _kernels.add_linear_combination(
            values, columns, coef, first, out[first:last]
        ),
        len(out),
        len(columns),
    )
    return out


def compute_column_dots(values: Floats, columns: Ints, vector: Floats) -> Floats:
    """Return X' times `vector`."""

    def compute_block(first: int, last: int) -> Floats:
        out = np.empty(len(columns))
        _kernels.compute_column_dots(values, columns, first, vector[first:last], out)
        return out

    block_sums = _map_row_blocks(compute_block, len(vector), len(columns))
    return sum(block_sums[1:], block_sums[0])


def compute_cross_products(
    values: Floats, columns: Ints, weight: Floats, residual: Floats
) -> tuple[Floats, Floats]:
    """Return X'WX and X' times `residual`, computed in one pass."""
    count = len(columns)

    def compute_block(first: int, last: int) -> Floats:
        panel, out = np.zeros((4, _PANEL_SIZE)), np.zeros((count + 4, count + 2))
        _kernels.add_cross_products(
            values, columns, first, weight[first:last], residual[first:last], panel, out
        )
        return out

    row_cost = count + count**2 // _PRODUCTS_PER_CELL_READ
    block_sums = _map_row_blocks(compute_block, len(weight), row_cost)
    total = sum(block_sums[1:], block_sums[0])
    products = total[:count, :count]
    return np.where(np.tri(count, dtype=bool), products, products.T), total[count, :count]


def compute_gram(values: Floats, weight: Floats) -> Floats:
    """Return X'WX for all columns."""
    return compute_cross_products(values, np.arange(len(values)), weight, weight)[0]


def invert(matrix: Floats, tolerance: float = ALIASING_TOLERANCE) -> tuple[Floats, Floats]:
    """Return the inverse of the symmetric `matrix` and its pivots, both zero at aliased columns."""
    inverse, pivots = matrix.copy(), np.empty(len(matrix))
    _kernels.sweep(inverse, tolerance, pivots, np.empty(len(matrix)))
    return -inverse, pivots


def compute_quadratic_form(vector: Floats, matrix: Floats) -> tuple[float, int]:
    """Return v' M⁻¹ v and the rank of M."""
    inverse, pivots = invert(matrix)
    return float(vector @ inverse @ vector), int(np.count_nonzero(pivots))


def whiten(values: Floats, inverse: Floats) -> Floats:
    """Return columns z such that z'z equals x' `inverse` x for each row x."""
    scale = np.sqrt(np.diag(inverse))
    scale[scale == 0] = 1
    eigenvalues, eigenvectors = np.linalg.eigh(inverse / np.outer(scale, scale))
    return (eigenvectors.T * scale * np.sqrt(eigenvalues.clip(0))[:, None]) @ values
