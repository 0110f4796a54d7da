"""Grows random survival forests with log-rank splits, and evaluates them out of bag."""

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from pancrisk.errors import InputError
from pancrisk.stats import _checks
from pancrisk.stats.performance import concordance
from pancrisk.stats.regression._kernels import gather_centered
from pancrisk.stats.survival import aalen_johansen
from pancrisk.stats.trees import _growing
from pancrisk.stats.trees._bins import MAX_BINS, bin_column
from pancrisk.stats.trees._growing import CUT, DEPTH, FEATURE, LEFT
from pancrisk.stats.trees.forest import Forest, SurvivalTree
from pancrisk.stats.trees.tree import find_leaves
from pancrisk.utils.parallel import map_threads
from pancrisk.utils.typing import Floats, Ints

_IN_BAG_FRACTION = 0.632
_COLUMN_BLOCK_SIZE = 4
_MAX_IMPORTANCE_NON_CASES = 100_000


class ForestData:
    """Training data, binned once, for growing forests on any subset of its columns.

    A row is in or out of a tree's subsample with its whole weight.

    Parameters
    ----------
    x : array-like
        The predictors, one row per observation.
    time : array-like
        The time from the start of follow-up to the event or to censoring.
    event : array-like
        0 for censoring, 1 for the event and 2 for a competing event.
    weights : array-like, optional
        Frequency weights, one per row.
    sampling : array-like, optional
        Inverse sampling probabilities, which multiply `weights`.
    groups : array-like, optional
        One label per row, such as its person. A group is in or out of a subsample as a whole.
    """

    def __init__(
        self,
        x: ArrayLike,
        time: ArrayLike,
        event: ArrayLike,
        weights: ArrayLike | None = None,
        sampling: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> None:
        table = _checks.check_matrix(x, order="K")
        days, codes = _checks.check_times(time), _checks.check_event_codes(event)
        _checks.check_same_length(x=table, time=days, event=codes)
        frequency = _checks.check_weights(weights, len(days))
        weight = frequency * _checks.check_weights(sampling, len(days))
        _checks.require_events(codes == 1, weight)
        # Descending time; within a time, censored rows, then competing events, then cases.
        rank = np.unique(days, return_inverse=True)[1]
        order = np.argsort((rank * 3 + (codes + 2) % 3) * len(days) + np.arange(len(days)))[::-1]
        self._row_count, self._rows = len(days), np.ascontiguousarray(order[weight[order] > 0])
        self._time, self._weight = days[self._rows], weight[self._rows]
        self._groups = None
        if groups is not None:
            self._groups = np.unique(np.asarray(groups)[self._rows], return_inverse=True)[1]
        self._event = codes[self._rows].astype(np.uint8)
        curve = aalen_johansen(days, codes, weight)
        has_event = curve.events > 0
        self._overall_curve = curve.time[has_event], np.append(0.0, curve.risk[has_event])
        self._mean_sampling_weight = float(weight.sum() / frequency.sum())
        self._bins = np.empty((table.shape[1], len(self._rows)), dtype=np.uint8)
        self._thresholds = np.zeros((table.shape[1], MAX_BINS))
        self._cuts = np.zeros(table.shape[1], dtype=np.int64)

        def bin_block(start: int) -> None:
            block = table[:, start : start + _COLUMN_BLOCK_SIZE]
            columns = np.empty((block.shape[1], len(self._rows)))
            gather_centered(block, self._rows, np.zeros(len(columns)), columns)
            for j, column in enumerate(columns, start):
                cuts = bin_column(column, self._bins[j])
                self._cuts[j], self._thresholds[j, : len(cuts)] = len(cuts), cuts

        map_threads(bin_block, range(0, table.shape[1], _COLUMN_BLOCK_SIZE))

    def grow(
        self,
        columns: Iterable[int] | None = None,
        trees: int = 100,
        depth: int = 7,
        mtry: int | None = None,
        leaf: int = 15,
        seed: int = 0,
        cuts: int = 10,
    ) -> Forest:
        """Grow a forest. The subsamples depend on `seed`, not on `columns`.

        Parameters
        ----------
        columns : Iterable[int], optional
            The indices of the columns to split on. By default, all.
        trees : int, default 100
            The number of trees.
        depth : int, default 7
            The maximum depth.
        mtry : int, optional
            The number of columns evaluated at each node. By default, the square root of the number
            of columns.
        leaf : int, default 15
            The minimum weight of a leaf, in rows of mean sampling weight.
        seed : int, default 0
            The seed of the random number generator.
        cuts : int, default 10
            The number of random cuts evaluated per column. 64 evaluates all, which favors tiny
            leaves and predicts rare events less well.

        Returns
        -------
        Forest
        """
        column_count = len(self._bins)
        column_indices = tuple(map(int, range(column_count) if columns is None else columns))
        if not column_indices or not set(column_indices) <= set(range(column_count)):
            raise InputError(
                f"A forest needs one or more of x's {column_count} columns, counted from 0."
            )
        candidate_count = math.ceil(math.sqrt(len(column_indices))) if mtry is None else int(mtry)
        if min(trees, depth, candidate_count, leaf, cuts) < 1:
            raise InputError("trees, depth, mtry, leaf and cuts must each be 1 or more.")
        outcome = self._time, self._event, self._weight
        event_count, min_leaf_weight = (
            int(np.count_nonzero(self._event == 1)),
            leaf * self._mean_sampling_weight,
        )
        unit_count = len(self._rows) if self._groups is None else int(self._groups.max()) + 1

        def grow_tree(seed_sequence: np.random.SeedSequence) -> SurvivalTree:
            rng = np.random.default_rng(seed_sequence)
            rows, out_of_bag = _growing.draw_subsample(
                rng.random(unit_count), round(_IN_BAG_FRACTION * unit_count)
            )
            if self._groups is not None:
                out_of_bag = out_of_bag[self._groups]
                rows = np.flatnonzero(~out_of_bag).astype(rows.dtype)
            settings = (
                np.sort(column_indices),
                int(depth),
                candidate_count,
                int(cuts),
                min_leaf_weight,
                event_count,
                rng,
            )
            nodes = _growing.grow_tree(*(self._bins, self._cuts, *outcome, rows, *settings))
            feature, cut, left, level = nodes.T[[FEATURE, CUT, LEFT, DEPTH]]
            threshold = np.where(feature < 0, 0.0, self._thresholds[feature, cut])
            steps = _growing.compute_leaf_steps(nodes, rows, *outcome, event_count)
            oob_bits = np.packbits(out_of_bag)
            return SurvivalTree(
                feature, cut + 0.5, threshold, left, level, steps, self._overall_curve, oob_bits
            )

        grown_trees = map_threads(grow_tree, np.random.SeedSequence(seed).spawn(trees))
        return Forest(columns=column_indices, width=column_count, trees=tuple(grown_trees))

    def oob_risk(self, forest: Forest, horizon: float) -> Floats:
        """Return each row's out-of-bag risk; NaN if it is never out of bag, or has weight 0."""
        risk = np.full(self._row_count, np.nan)
        total, count = self._sum_oob_risks(forest, horizon, np.arange(len(self._rows)))
        risk[self._rows[count > 0]] = total[count > 0] / count[count > 0]
        return risk

    def oob_concordance(self, forest: Forest, horizon: float) -> float:
        """Return Harrell's C of the out-of-bag risks, with competing events censored."""
        rows = np.arange(len(self._rows))
        total, count = self._sum_oob_risks(forest, horizon, rows)
        return self._compute_concordance(total, count, self._weight)

    def importance(self, forest: Forest, horizon: float, seed: int = 0) -> Floats:
        """Return the decrease in out-of-bag C when each of `forest.columns` is permuted.

        Above 100,000 non-cases, C is estimated from all cases and a weighted sample of the rest.
        """
        is_case = self._event == 1
        step = math.ceil(max(int((~is_case).sum()), 1) / _MAX_IMPORTANCE_NON_CASES)
        sample = np.flatnonzero(is_case | (np.arange(len(is_case)) % step == 0))
        weights = self._weight * np.where(is_case, 1, step)
        total, count = self._sum_oob_risks(forest, horizon, sample)
        baseline_concordance = self._compute_concordance(total, count, weights)

        def compute_decrease(column: int) -> float:
            rng, permuted_total = np.random.default_rng([seed, column]), total.copy()
            affected_trees = [tree for tree in forest.trees if column in tree.feature]
            for tree in affected_trees:
                rows, value = self._get_oob_rows(tree, sample), tree.export(horizon).value
                shuffled = self._find_leaves(tree, rows, rng.permutation(rows), column)
                permuted_total[rows] += (
                    value[shuffled] - value[self._find_leaves(tree, rows, rows, -1)]
                )
            return (
                baseline_concordance - self._compute_concordance(permuted_total, count, weights)
                if affected_trees
                else 0.0
            )

        return np.array(map_threads(compute_decrease, forest.columns))

    def _get_oob_rows(self, tree: SurvivalTree, rows: Ints) -> Ints:
        return rows.compress(np.unpackbits(tree.out_of_bag).view(np.bool_)[rows])

    def _find_leaves(
        self, tree: SurvivalTree, rows: Ints, substitute_rows: Ints, permuted_column: int
    ) -> Ints:
        return find_leaves(
            self._bins.T, rows, substitute_rows, permuted_column, tree.feature, tree.cut, tree.left
        )

    def _sum_oob_risks(self, forest: Forest, horizon: float, sample: Ints) -> tuple[Floats, Floats]:
        """Return the sum and the count of each row's out-of-bag risks; 0 outside `sample`."""
        total, count = np.zeros((2, len(self._rows)))
        if forest.width != len(self._bins) or len(forest.trees[0].out_of_bag) != -(
            -len(total) // 8
        ):
            raise InputError("This forest was grown on other data.")
        for tree in forest.trees:
            rows = self._get_oob_rows(tree, sample)
            total[rows] += tree.export(horizon).value[self._find_leaves(tree, rows, rows, -1)]
            count[rows] += 1
        return total, count

    def _compute_concordance(self, total: Floats, count: Floats, weights: Floats) -> float:
        has_prediction = count > 0
        risk = (total[has_prediction] / count[has_prediction]).round(
            12
        )  # equal risks tie, however they were summed
        cases = self._event[has_prediction] == 1
        return concordance(
            risk, self._time[has_prediction], cases, weights=weights[has_prediction]
        ).estimate


def survival_forest(
    x: ArrayLike,
    time: ArrayLike,
    event: ArrayLike,
    trees: int = 100,
    depth: int = 7,
    mtry: int | None = None,
    leaf: int = 15,
    seed: int = 0,
    *,
    weights: ArrayLike | None = None,
    cuts: int = 10,
) -> Forest:
    """Grow a random survival forest for event 1, with event 2 as a competing risk.

    Parameters
    ----------
    x : array-like
        The predictors, one row per observation.
    time : array-like
        The time from the start of follow-up to the event or to censoring.
    event : array-like
        0 for censoring, 1 for the event and 2 for a competing event.
    trees : int, default 100
        The number of trees.
    depth : int, default 7
        The maximum depth.
    mtry : int, optional
        The number of columns evaluated at each node. By default, the square root of the number of
        columns.
    leaf : int, default 15
        The minimum weight of a leaf, in rows of mean sampling weight.
    seed : int, default 0
        The seed of the random number generator.
    weights : array-like, optional
        Frequency weights, one per row.
    cuts : int, default 10
        The number of random cuts evaluated per column. 64 evaluates all, which favors tiny leaves
        and predicts rare events less well.

    Returns
    -------
    Forest
    """
    return ForestData(x, time, event, weights).grow(None, trees, depth, mtry, leaf, seed, cuts)
