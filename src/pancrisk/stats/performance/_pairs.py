"""Counting of concordant pairs by a sweep through time, with a Fenwick tree over risk ranks."""

import numpy as np
from numba import njit
from numba.extending import register_jitable
from numpy.typing import NDArray

from pancrisk.utils.typing import Floats

RankIndices = NDArray[np.int32]


@njit(cache=True, nogil=True)
def compute_concordance(
    rank: RankIndices, slot: RankIndices, weights: Floats, slot_weights: Floats
) -> tuple[float, Floats]:
    """Return the proportion of concordant pairs (NaN if none), and each row's influence on it.

    A row in an odd `slot` is a case, and is paired with every row in a later slot. `rank` is odd
    for a case's risk and even between two. A pair's weight is the product of the rows' `weights`
    (ones if that is empty) and the `slot_weights` entry of the case's slot.
    """
    ends = np.zeros(len(slot_weights) + 1, np.int32)
    for slot_index in slot:
        ends[slot_index + 1] += 1
    for slot_index in range(len(slot_weights)):
        ends[slot_index + 1] += ends[slot_index]
    order, cursors = np.empty(len(slot), np.int32), ends.copy()
    for row in range(len(slot)):
        order[cursors[slot[row]]] = row
        cursors[slot[row]] += 1

    size, is_weighted = max(rank) + 1, len(weights) > 0
    tree, tied = np.zeros(size // 2 + 2), np.zeros(size)
    influence, later_weight = np.zeros(len(slot)), np.zeros(len(slot_weights))
    concordant = pairs = swept_weight = 0.0
    for slot_index in range(len(slot_weights) - 1, -1, -1):
        rows, later_weight[slot_index] = (
            order[ends[slot_index] : ends[slot_index + 1]],
            swept_weight,
        )
        if slot_index % 2:
            for row in rows:
                weight = slot_weights[slot_index] * (weights[row] if is_weighted else 1.0)
                influence[row] = weight * (
                    _sum_prefix(tree, rank[row] // 2 + 1) + tied[rank[row]] / 2
                )
                concordant += influence[row]
                pairs += weight * swept_weight
        for row in rows:
            weight = weights[row] if is_weighted else 1.0
            _add_to_tree(tree, (rank[row] + 1) // 2 + 1, weight)
            tied[rank[row]] += weight
            swept_weight += weight
    if pairs == 0:
        return np.nan, influence

    concordance, swept_weight = concordant / pairs, 0.0
    tree[:], tied[:] = 0.0, 0.0
    for slot_index in range(len(slot_weights)):
        rows = order[ends[slot_index] : ends[slot_index + 1]]
        as_case = slot_weights[slot_index] * later_weight[slot_index] * (slot_index % 2)
        for row in rows:
            above = swept_weight - _sum_prefix(tree, (rank[row] + 1) // 2) + tied[rank[row]] / 2
            weight = weights[row] if is_weighted else 1.0
            influence[row] = (
                influence[row] + weight * (above - concordance * (swept_weight + as_case))
            ) / pairs
        if slot_index % 2:
            for row in rows:
                weight = slot_weights[slot_index] * (weights[row] if is_weighted else 1.0)
                _add_to_tree(tree, rank[row] // 2 + 1, weight)
                tied[rank[row]] += weight
                swept_weight += weight
    return concordance, influence


@register_jitable
def _add_to_tree(tree: Floats, index: int, weight: float) -> None:
    while index < len(tree):
        tree[np.uint32(index)] += weight
        index += index & -index


@register_jitable
def _sum_prefix(tree: Floats, index: int) -> float:
    total = 0.0
    while index > 0:
        total += tree[np.uint32(index)]
        index &= index - 1
    return total
