"""A compiled model: a sequence of numeric operations, shared by NumPy, SQL and JavaScript.

Values are named v0, v1, ..., and are assigned once; the first are the inputs, in order. A category
is encoded as its level's index, and NaN is missing. Imputation, checks and bands are also
operations.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from pancrisk.core.formula.nodes import Node, get_referenced_names
from pancrisk.model.schema import Tree


@dataclass(frozen=True, slots=True)
class TreeSum:
    features: Sequence[str]
    trees: Sequence[Tree]
    base: float


@dataclass(frozen=True, slots=True)
class DenseLayer:
    weights: NDArray[np.float64]
    bias: NDArray[np.float64]
    activation: Literal["none", "relu", "square"]


@dataclass(frozen=True, slots=True)
class DenseNetwork:
    features: Sequence[str]
    layers: Sequence[DenseLayer]


Operation = Node | TreeSum | DenseNetwork


@dataclass(frozen=True, slots=True)
class Check:
    """`text` applies where the value named `flag` is 1."""

    flag: str
    text: str
    input: str | None = None
    cause: Literal["missing", "impossible", "contradiction", "scope", "caution"] = "scope"
    inputs: tuple[str, ...] = ()
    """For a contradiction, every input that it references; `input` is the first of them."""


@dataclass(frozen=True, eq=False)
class Program:
    operations: Mapping[str, Operation]
    outputs: Mapping[str, str]
    """Maps each of risk, points, low, high and band that the model defines to its value's name."""
    rejection_rules: Sequence[Check]
    """A row is rejected by the first of these that applies."""
    cautions: Sequence[Check]
    imputed_value_names: Mapping[str, str]
    """By input, the name of its value after defaults and imputation."""
    indicators: Mapping[str, str]
    """By input, the value that is 1 where a blank is taken to mean "not tested"."""
    step_value_names: Mapping[str, str]
    """By step, the name of its value."""

    def select_operations(self, value_names: Iterable[str]) -> list[tuple[str, Operation]]:
        """Return, in order, the operations on which the values `value_names` depend."""
        needed = set(value_names)
        for name, operation in reversed(list(self.operations.items())):
            if name in needed:
                is_block = isinstance(operation, TreeSum | DenseNetwork)
                needed.update(operation.features if is_block else get_referenced_names(operation))  # type: ignore[union-attr, arg-type]
        return [pair for pair in self.operations.items() if pair[0] in needed]
