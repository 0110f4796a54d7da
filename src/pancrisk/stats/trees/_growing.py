"""Kernels that grow one survival tree. In every node, rows are in descending order of time."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from pancrisk.stats.trees._bins import MAX_BINS
from pancrisk.utils.typing import Floats, Ints

Bytes = NDArray[np.uint8]
Rows = NDArray[np.uint32]

FEATURE, CUT, LEFT, DEPTH, BEGIN, END = range(6)
"""The columns of a table of nodes. BEGIN and END bound the node's rows."""


@njit(cache=True, nogil=True)
def draw_subsample(uniform_draws: Floats, size: int) -> tuple[Rows, NDArray[np.bool_]]:
    """Return `size` ascending row indices drawn without replacement, and the out-of-bag mask."""
    rows, out_of_bag = (
        np.empty(size + 1, dtype=np.uint32),
        np.empty(len(uniform_draws), dtype=np.bool_),
    )
    count = 0
    for row in range(len(uniform_draws)):
        is_selected = uniform_draws[row] * (len(uniform_draws) - row) < size - count
        rows[count], out_of_bag[row] = row, not is_selected
        count += is_selected
    return rows[:size], out_of_bag


@njit(cache=True, nogil=True, error_model="numpy")
def _compute_risk_sets(
    rows: Rows,
    time: Floats,
    event: Bytes,
    weight: Floats,
    node_weights: Floats,
    risk_sets: Floats,
    cases: Rows,
) -> tuple[int, int, float]:
    """Compute a node's risk sets. Return its event-time count, case count and total weight.

    Writes the rows' weights to `node_weights` and the cases' indices to `cases`. Each row of
    `risk_sets` receives, for one event time, the number of rows at risk, their weight, the hazard
    and the variance factor.
    """
    time_count = case_count = 0
    at_risk = 0.0
    for i in range(len(rows)):
        node_weights[i] = weight[rows[i]]
        if event[rows[i]] == 1:
            cases[case_count] = i
            case_count += 1
    cursor = k = 0
    while k < case_count:
        event_time, event_weight = time[rows[cases[k]]], 0.0
        while k < case_count and time[rows[cases[k]]] == event_time:
            event_weight += node_weights[cases[k]]
            k += 1
        end = int(cases[k - 1]) + 1  # cases come last among the rows of one time
        at_risk += _sum_values(node_weights[cursor:end])
        variance = (
            event_weight * (at_risk - event_weight) / (at_risk - 1)
            if at_risk > max(event_weight, 1)
            else 0.0
        )
        risk_sets[time_count, 0], risk_sets[time_count, 1] = end, at_risk
        risk_sets[time_count, 2], risk_sets[time_count, 3] = (
            event_weight / at_risk,
            variance / at_risk**2,
        )
        time_count, cursor = time_count + 1, end
    return time_count, case_count, at_risk + _sum_values(node_weights[cursor : len(rows)])


@njit(cache=True, nogil=True, fastmath={"reassoc"})
def _sum_values(values: Floats) -> float:
    total = 0.0
    for i in range(len(values)):
        total += values[i]
    return total


@njit(cache=True, nogil=True, error_model="numpy")
def _accumulate_log_rank(
    bins: Bytes,
    cut_count: int,
    rows: Rows,
    node_weights: Floats,
    risk_sets: Floats,
    cases: Rows,
    sums: Floats,
) -> None:
    """Write the log-rank sums to `sums`: weight and events per bin, the others per cut."""
    sums[:] = 0
    even, odd, expected, variance, observed = sums[0], sums[1], sums[2], sums[3], sums[4]
    cursor = np.uint64(0)
    for t in range(len(risk_sets) + 1):
        end = np.uint64(risk_sets[t, 0] if t < len(risk_sets) else len(rows))
        while cursor + np.uint64(1) < end:  # two accumulators avoid a dependency chain
            even[bins[rows[cursor]]] += node_weights[cursor]
            odd[bins[rows[cursor + np.uint64(1)]]] += node_weights[cursor + np.uint64(1)]
            cursor += np.uint64(2)
        if cursor < end:
            even[bins[rows[cursor]]] += node_weights[cursor]
            cursor = end
        if t < len(risk_sets):
            left_weight, at_risk, hazard, factor = (
                0.0,
                risk_sets[t, 1],
                risk_sets[t, 2],
                risk_sets[t, 3],
            )
            for cut in range(cut_count):
                left_weight += even[cut] + odd[cut]
                expected[cut] += left_weight * hazard
                variance[cut] += left_weight * (at_risk - left_weight) * factor
    for case_index in cases:
        observed[bins[rows[case_index]]] += node_weights[case_index]
    for k in range(cut_count + 1):
        even[k] += odd[k]


@njit(cache=True, nogil=True, error_model="numpy")
def _find_best_cut(
    sums: Floats, cut_count: int, min_leaf_weight: float, max_cuts: int, rng: np.random.Generator
) -> tuple[float, int]:
    """Return the largest log-rank χ², and its cut, among `max_cuts` random admissible cuts."""
    weight, expected, variance, observed = sums[0], sums[2], sums[3], sums[4]
    statistics, total, left_weight, left_events, admissible_count = (
        sums[1],
        _sum_values(weight),
        0.0,
        0.0,
        0,
    )
    for cut in range(cut_count):
        left_weight, left_events, statistics[cut] = (
            left_weight + weight[cut],
            left_events + observed[cut],
            -1.0,
        )
        if (
            weight[cut]
            and min(left_weight, total - left_weight) >= min_leaf_weight
            and variance[cut] > 1e-9
        ):
            statistics[cut] = (left_events - expected[cut]) ** 2 / variance[cut]
            admissible_count += 1
    best, first = 0.0, -1
    for cut in range(cut_count):
        if statistics[cut] >= 0:
            if rng.random() * admissible_count < max_cuts:
                max_cuts -= 1
                if statistics[cut] > best:
                    best, first = statistics[cut], cut
            admissible_count -= 1
    last = first
    while (
        0 <= last < cut_count - 1 and not weight[last + 1]
    ):  # the same split, so take its middle cut
        last += 1
    return best, (first + last) // 2


@njit(cache=True, nogil=True)
def _partition_rows(rows: Rows, bins: Bytes, cut: int, buffer: Rows) -> int:
    """Stably move the rows at or below `cut` to the front of `rows`, and return their count."""
    low = high = np.uint64(0)
    for i in range(len(rows)):
        row = rows[i]
        above = np.uint64(bins[row] > cut)
        rows[low] = buffer[high] = row
        low, high = low + np.uint64(1) - above, high + above
    for k in range(high):
        rows[low + np.uint64(k)] = buffer[k]
    return np.int64(low)  # type: ignore[return-value]


@njit(cache=True, nogil=True)
def grow_tree(
    bins: Bytes,
    cut_counts: Ints,
    time: Floats,
    event: Bytes,
    weight: Floats,
    rows: Rows,
    columns: Ints,
    max_depth: int,
    mtry: int,
    max_cuts: int,
    min_leaf_weight: float,
    event_count: int,
    rng: np.random.Generator,
) -> Ints:
    """Grow a tree and return its node table. Reorders `rows` and `columns` in place."""
    nodes = np.full((64, 6), -1, dtype=np.int64)
    nodes[0, DEPTH], nodes[0, BEGIN], nodes[0, END] = 0, 0, len(rows)
    node_weights, buffer = np.empty(len(rows)), np.empty(len(rows) + 1, dtype=np.uint32)
    risk_sets, cases = np.empty((event_count, 4)), np.empty(event_count, dtype=np.uint32)
    sums = np.empty((5, MAX_BINS))
    node, node_count = -1, 1
    while node + 1 < node_count:
        node += 1
        if nodes[node, DEPTH] == max_depth:
            continue
        begin, end = nodes[node, BEGIN], nodes[node, END]
        node_rows = rows[begin:end]
        time_count, case_count, total = _compute_risk_sets(
            node_rows, time, event, weight, node_weights, risk_sets, cases
        )
        if not time_count or total < 2 * min_leaf_weight:
            continue
        best, feature, cut = 0.0, -1, -1
        for attempt in range(len(columns)):
            if attempt >= mtry and feature >= 0:
                break
            swap_index = attempt + int(rng.random() * (len(columns) - attempt))
            column = columns[swap_index]
            columns[swap_index], columns[attempt] = columns[attempt], column
            _accumulate_log_rank(
                bins[column],
                cut_counts[column],
                node_rows,
                node_weights,
                risk_sets[:time_count],
                cases[:case_count],
                sums,
            )
            statistic, candidate_cut = _find_best_cut(
                sums, cut_counts[column], min_leaf_weight, max_cuts, rng
            )
            if statistic > best:
                best, feature, cut = statistic, column, candidate_cut
        if feature < 0:
            continue
        if node_count + 2 > len(nodes):
            nodes = np.concatenate((nodes, np.full_like(nodes, -1)))
        middle = begin + _partition_rows(node_rows, bins[feature], cut, buffer)
        nodes[node, FEATURE], nodes[node, CUT], nodes[node, LEFT] = feature, cut, node_count
        nodes[node_count, BEGIN], nodes[node_count, END] = begin, middle
        nodes[node_count + 1, BEGIN], nodes[node_count + 1, END] = middle, end
        nodes[node_count, DEPTH] = nodes[node_count + 1, DEPTH] = nodes[node, DEPTH] + 1
        node_count += 2
    return nodes[:node_count]


@njit(cache=True, nogil=True, error_model="numpy")
def compute_leaf_steps(
    nodes: Ints, rows: Rows, time: Floats, event: Bytes, weight: Floats, event_count: int
) -> tuple[Rows, Floats, Floats, Floats]:
    """Return each leaf's Aalen–Johansen curve, as a leaf, time and increment per case.

    The last array has a column per node, and rows for the last time, the total weight and the
    probability of no event by the last time, which is 0 for a node that is not a leaf.
    """
    ends = np.zeros((3, len(nodes)))
    leaf, step_time, increment = (
        np.empty(event_count, dtype=np.uint32),
        np.empty(event_count),
        np.empty(event_count),
    )
    at_risk, count = np.empty(len(rows)), 0
    for node in range(len(nodes)):
        if nodes[node, FEATURE] >= 0:
            continue
        node_rows, total = rows[nodes[node, BEGIN] : nodes[node, END]], 0.0
        for i in range(len(node_rows)):
            total += weight[node_rows[i]]
            at_risk[i] = total
        survival = 1.0
        for i in range(len(node_rows) - 1, -1, -1):  # tied events taken singly give the same curve
            if event[node_rows[i]]:
                decrement = survival * weight[node_rows[i]] / at_risk[i]
                survival -= decrement
                if event[node_rows[i]] == 1:
                    leaf[count], step_time[count], increment[count] = (
                        node,
                        time[node_rows[i]],
                        decrement,
                    )
                    count += 1
        ends[0, node], ends[1, node], ends[2, node] = time[node_rows[0]], total, survival
    return leaf[:count].copy(), step_time[:count].copy(), increment[:count].copy(), ends
