"""A dense ReLU network for weighted least squares, trained by Adam on minibatches.

The algorithm and its use of random numbers are those of scikit-learn's `MLPRegressor`. For narrow
networks that spends most of its time in Python, holding the GIL; here an epoch is one kernel.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numba import njit
from numpy.typing import NDArray

from pancrisk.utils.typing import Floats, Ints

type Singles = NDArray[np.float32]

_MEAN_DECAY, _SQUARE_DECAY, _EPSILON = 0.9, 0.999, 1e-8


class NetworkTrainer:
    """The state of one network during training, in single precision.

    Parameters
    ----------
    input_count : int
    hidden_sizes : Sequence[int]
        The number of units in each hidden layer.
    penalty : float
        The L2 penalty on the weights. It is divided by the total weight of each batch.
    learning_rate : float
    batch_size : int
    seed : int
        From 0 to 2³² - 1.
    """

    def __init__(
        self,
        input_count: int,
        hidden_sizes: Sequence[int],
        *,
        penalty: float,
        learning_rate: float,
        batch_size: int,
        seed: int,
    ) -> None:
        self._sizes = np.array([input_count, *hidden_sizes, 1], dtype=np.int64)
        self._settings = float(penalty), float(learning_rate), int(batch_size)
        self._random = np.random.RandomState(seed)
        # Each layer is its weight matrix, in row-major order, followed by its bias.
        layers = [
            self._random.uniform(-1, 1, (fan_in + 1) * fan_out) * np.sqrt(6 / (fan_in + fan_out))
            for fan_in, fan_out in pairwise(self._sizes)
        ]
        self._offsets = np.cumsum([0, *map(len, layers)], dtype=np.int64)
        self._parameters = np.concatenate(layers, dtype=np.float32)
        self._moments = np.zeros((2, len(self._parameters)), np.float32)
        self._step_count = 0

    def run_epoch(self, x: Singles, target: Singles, weights: Singles) -> None:
        """Update the network on each row of the C-contiguous `x` once, in random order."""
        order = self._random.permutation(len(x)).astype(np.int64, copy=False)
        self._step_count = _run_epoch(
            x,
            target,
            weights,
            order,
            self._sizes,
            self._offsets,
            self._parameters,
            self._moments,
            self._step_count,
            *self._settings,
        )

    def get_layers(self) -> list[tuple[Floats, Floats]]:
        """Return each layer's weight matrix and bias."""
        blocks = np.split(self._parameters.astype(np.float64), self._offsets[1:-1])
        matrices = (b.reshape(-1, size) for b, size in zip(blocks, self._sizes[1:], strict=True))
        return [(matrix[:-1], matrix[-1]) for matrix in matrices]


@njit(cache=True, nogil=True)
def _view_matrix(buffer: Singles, offset: int, row_count: int, column_count: int) -> Singles:
    return buffer[offset : offset + row_count * column_count].reshape(row_count, column_count)


@njit(cache=True, nogil=True, error_model="numpy")
def _run_epoch(
    x: Singles,
    target: Singles,
    weights: Singles,
    order: Ints,
    sizes: Ints,
    offsets: Ints,
    parameters: Singles,
    moments: Singles,
    step_count: int,
    penalty: float,
    learning_rate: float,
    batch_size: int,
) -> int:
    """Take one Adam step for each batch of `order`, and return the new `step_count`."""
    layer_count, stride, zero = len(sizes) - 1, int(batch_size * sizes.max()), np.float32(0)
    activations = np.empty(len(sizes) * stride, np.float32)
    deltas = np.empty(len(sizes) * stride, np.float32)
    gradient = np.empty(len(parameters), np.float32)
    for first in range(0, len(order), batch_size):
        rows = order[first : first + batch_size]
        count = len(rows)
        inputs = _view_matrix(activations, 0, count, sizes[0])
        for i in range(count):
            row = np.uint64(rows[i])
            for j in range(sizes[0]):
                inputs[i, j] = x[row, j]

        for layer in range(layer_count):
            fan_in, fan_out = sizes[layer], sizes[layer + 1]
            matrix = _view_matrix(parameters, offsets[layer], fan_in + 1, fan_out)
            inputs = _view_matrix(activations, layer * stride, count, fan_in)
            outputs = _view_matrix(activations, (layer + 1) * stride, count, fan_out)
            np.dot(inputs, matrix[:fan_in], outputs)
            bias, floor = matrix[fan_in], zero if layer < layer_count - 1 else np.float32(-np.inf)
            for i in range(count):
                for j in range(fan_out):
                    outputs[i, j] = max(outputs[i, j] + bias[j], floor)

        total_weight = 0.0
        for i in range(count):
            index = layer_count * stride + i
            deltas[index] = (activations[index] - target[rows[i]]) * weights[rows[i]]
            total_weight += weights[rows[i]]

        for layer in range(layer_count - 1, -1, -1):
            fan_in, fan_out = sizes[layer], sizes[layer + 1]
            matrix = _view_matrix(parameters, offsets[layer], fan_in + 1, fan_out)
            layer_gradient = _view_matrix(gradient, offsets[layer], fan_in + 1, fan_out)
            inputs = _view_matrix(activations, layer * stride, count, fan_in)
            delta = _view_matrix(deltas, (layer + 1) * stride, count, fan_out)
            np.dot(inputs.T, delta, layer_gradient[:fan_in])
            bias_gradient = layer_gradient[fan_in]
            for j in range(fan_out):
                bias_gradient[j] = 0
            for i in range(count):
                for j in range(fan_out):
                    bias_gradient[j] += delta[i, j]
            for i in range(fan_in):
                for j in range(fan_out):
                    layer_gradient[i, j] += penalty * matrix[i, j]
            if layer:
                previous_delta = _view_matrix(deltas, layer * stride, count, fan_in)
                np.dot(delta, matrix[:fan_in].T, previous_delta)
                for k in range(np.uint64(layer * stride), np.uint64(layer * stride + inputs.size)):
                    deltas[k] = deltas[k] if activations[k] > 0 else zero

        step_count += 1
        rate = learning_rate * np.sqrt(1 - _SQUARE_DECAY**step_count)
        rate /= 1 - _MEAN_DECAY**step_count
        for k in range(len(parameters)):
            slope = gradient[k] / total_weight
            moments[0, k] = _MEAN_DECAY * moments[0, k] + (1 - _MEAN_DECAY) * slope
            moments[1, k] = _SQUARE_DECAY * moments[1, k] + (1 - _SQUARE_DECAY) * slope * slope
            parameters[k] -= rate * moments[0, k] / (np.sqrt(moments[1, k]) + _EPSILON)
    return step_count
