"""Evaluation of a compiled program with NumPy."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from pancrisk.core.formula.arithmetic import compile_formula
from pancrisk.model.program import DenseNetwork, Operation, Program, TreeSum
from pancrisk.model.schema import Tree
from pancrisk.utils.typing import Floats
lazy from pancrisk.utils.parallel import map_threads

# Large enough for threads to overlap, and close to the size of the CPU cache.
_MIN_BLOCK_ROWS, _MAX_BLOCK_ROWS = 8_192, 49_152
_MAX_BLOCK_VALUES = 4_000_000
_Values = dict[str, Any]
_Step = Callable[[_Values], Floats]
_STEP_CACHE: WeakKeyDictionary[Program, dict[tuple[str, ...], list[tuple[str, _Step]]]]
_STEP_CACHE = WeakKeyDictionary()
"""Compiled steps by program and requested values. Compiling is slower than evaluating one row."""


def run_program(
    program: Program,
    inputs: Sequence[Floats],
    row_count: int,
    value_names: Sequence[str],
    store_block: Callable[[slice, _Values], None],
    overrides: Mapping[str, Floats] | None = None,
) -> None:
    """Compute `value_names`, and call `store_block` with each block's row slice and values.

    Blocks are processed in any order. A value that is constant over a block may be a scalar.
    `overrides` maps value names to arrays that replace the computed values.
    """
    program_steps = _STEP_CACHE.setdefault(program, {})
    if (steps := program_steps.get(tuple(value_names))) is None:
        steps = [
            (name, _compile_step(operation))
            for name, operation in program.select_operations(value_names)
        ]
        program_steps[tuple(value_names)] = steps
    block_size = min(max(_MAX_BLOCK_VALUES // (len(steps) + 1), _MIN_BLOCK_ROWS), _MAX_BLOCK_ROWS)

    def run_block(start: int) -> None:
        block = slice(start, min(start + block_size, row_count))
        # A single row is evaluated on scalars, which is much faster than on arrays.
        selector: Any = block if row_count > 1 else 0
        values: _Values = {
            f"v{index}": np.float64(column[selector]) for index, column in enumerate(inputs)
        }
        with np.errstate(all="ignore"):
            for name, step in steps:
                values[name] = (
                    overrides[name][selector] if overrides and name in overrides else step(values)
                )
        store_block(block, values)

    if row_count > block_size:
        map_threads(run_block, range(0, row_count, block_size))
    elif row_count:
        run_block(0)


def _compile_step(operation: Operation) -> _Step:
    if isinstance(operation, TreeSum):
        evaluate = partial(
            _sum_trees, [_FlatTree(tree) for tree in operation.trees], operation.base
        )
    elif isinstance(operation, DenseNetwork):
        evaluate = partial(_run_forward_pass, operation)
    else:
        return compile_formula(operation)

    def step(values: _Values) -> Floats:
        columns = np.broadcast_arrays(
            *[values[name] for name in operation.features] or [np.zeros(())]
        )
        return evaluate(np.array(columns).reshape(len(columns), -1).T).reshape(columns[0].shape)

    return step


class _FlatTree:
    """A tree as arrays. Each leaf is its own child, so every row takes `depth` iterations."""

    def __init__(self, tree: Tree) -> None:
        feature, nodes = np.array(tree.feature), np.arange(len(tree.feature))
        self.feature, self.value = np.maximum(feature, 0), np.array(tree.value)
        self.children = np.where(feature < 0, nodes, [tree.left, tree.right]).T.ravel()
        self.depth, level = 0, np.zeros(1, np.intp)
        while len(level := level[feature[level] >= 0]):
            self.depth, level = self.depth + 1, self.children.reshape(-1, 2)[level].ravel()

    def find_leaves(self, x: Floats, row_offsets: NDArray[np.intp]) -> NDArray[np.intp]:
        node = np.zeros(len(row_offsets), np.intp)
        for _ in range(self.depth):
            goes_right = x.take(row_offsets + self.feature.take(node)) > self.value.take(node)
            node = self.children.take(node + node + goes_right)
        return node


def _sum_trees(trees: list[_FlatTree], base: float, x: Floats) -> Floats:
    total = np.where(np.isnan(x).any(axis=1), np.nan, base)
    flat_values, row_offsets = x.ravel(), np.arange(len(x)) * x.shape[1]
    for tree in trees:
        total += tree.value.take(tree.find_leaves(flat_values, row_offsets))
    return total


def _run_forward_pass(operation: DenseNetwork, x: Floats) -> Floats:
    for layer in operation.layers:
        x = x @ layer.weights + layer.bias
        if layer.activation != "none":
            x = np.maximum(x, 0) if layer.activation == "relu" else x * x
    return np.where(np.isinf(x[:, 0]), np.nan, x[:, 0])
