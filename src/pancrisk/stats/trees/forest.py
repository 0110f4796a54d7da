"""A fitted random survival forest, with competing death in its leaves."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from pancrisk.errors import InputError
from pancrisk.stats.trees._growing import Bytes, Rows
from pancrisk.stats.trees.tree import Tree, check_prediction_matrix
from pancrisk.utils.display import Displayable
from pancrisk.utils.parallel import map_threads
from pancrisk.utils.typing import Floats, Ints

_ROW_BLOCK_SIZE = 4096


@dataclass(frozen=True, slots=True)
class SurvivalTree:
    feature: Ints
    cut: Floats
    threshold: Floats
    left: Ints
    depth: Ints
    steps: tuple[Rows, Floats, Floats, Floats]
    overall_curve: tuple[Floats, Floats]
    """The event times of all training rows, and the risk at the start and after each."""
    out_of_bag: Bytes  # one bit for each training row

    def export(self, horizon: float) -> Tree:
        if not horizon >= 0:
            raise InputError(f"horizon must be non-negative, got {horizon}.")
        leaf, step_time, increment, (last_time, weight, survival) = self.steps
        risk = np.bincount(leaf, increment * (step_time <= horizon), len(self.left))
        # A leaf whose rows are all censored before `horizon`, as in the last calendar year, follows
        # the overall curve from there, times its relative risk so far, shrunk by one event.
        event_times, risks = self.overall_curve
        times = np.append(np.minimum(last_time, horizon), horizon)
        overall_risk = risks[np.searchsorted(event_times, times, "right")]
        remaining_risk = (overall_risk[-1] - overall_risk[:-1]) / (1 - overall_risk[:-1] + 1e-12)
        relative_risk = (weight * risk + 1) / (weight * overall_risk[:-1] + 1)
        risk = np.minimum(risk + survival * (1 - (1 - remaining_risk) ** relative_risk), 1.0)
        return Tree(feature=self.feature, threshold=self.threshold, left=self.left, value=risk)


@dataclass(frozen=True, slots=True, kw_only=True, repr=False)
class Forest(Displayable):
    """A random survival forest.

    Attributes
    ----------
    columns : tuple[int, ...]
        The indices of the columns available for splits.
    width : int
        The number of columns in the training data.
    trees : tuple[SurvivalTree, ...]
        The trees. `export` converts them to arrays.
    """

    columns: tuple[int, ...]
    width: int
    trees: tuple[SurvivalTree, ...]

    def export(self, horizon: float) -> list[Tree]:
        """Return the trees with each leaf's risk at `horizon`. The forest's risk is their mean."""
        return [tree.export(horizon) for tree in self.trees]

    def risk(self, x: ArrayLike, horizon: float) -> Floats:
        """Return the cumulative incidence of event 1 by `horizon`, for each row of `x`."""
        table, trees = check_prediction_matrix(x, self.width), self.export(horizon)

        def score_block(start: int) -> Floats:
            block = np.array(table[start : start + _ROW_BLOCK_SIZE], order="C")
            rows = np.arange(len(block))
            return sum((tree.risk(block, rows) for tree in trees), np.zeros(len(block))) / len(
                trees
            )

        return np.concatenate(map_threads(score_block, range(0, len(table), _ROW_BLOCK_SIZE)))

    def minimal_depth(self) -> Floats:
        """Return the mean depth of each column's first split; the tree's depth if unused."""
        total = np.zeros(self.width)
        for tree in self.trees:
            first, splits = np.full(self.width, tree.depth.max()), tree.feature >= 0
            np.minimum.at(first, tree.feature[splits], tree.depth[splits])
            total += first
        return total[list(self.columns)] / len(self.trees)

    def depth_threshold(self) -> float:
        """Return the expected minimal depth under random splits. Useful columns are below it."""
        skip_probability = 1 - 1 / len(self.columns)
        splits = (np.bincount(tree.depth[tree.feature >= 0]).cumsum() for tree in self.trees)
        return float(np.mean([(skip_probability**split_count).sum() for split_count in splits]))
