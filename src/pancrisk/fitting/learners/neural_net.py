"""A dense network on pseudo-values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from optuna.distributions import FloatDistribution, IntDistribution
from scipy.linalg import block_diag
from sklearn.linear_model import Ridge

from pancrisk.fitting.learner_result import LearnerResult
from pancrisk.fitting.pseudo_value_learner import Hyperparameters, TunableLearner, fit_tuned
from pancrisk.fitting.terms import (
    Term,
    format_clip_to_range,
    get_variable_names,
    parse_cached_formula,
)
from pancrisk.fitting.training import TrainingData
from pancrisk.model.schema import Layer, NetworkStep, Step
from pancrisk.spec.learners import NeuralNetOptions
from pancrisk.stats.network import NetworkTrainer
from pancrisk.utils.typing import Floats

_BATCHES_PER_EPOCH = 20
_MIN_BATCH_SIZE = 128
_LINEAR_PENALTY = 10.0
_MIN_VARIANCE = 1e-12  # a variance that is only rounding


def fit(
    training: TrainingData, candidates: Sequence[str], options: NeuralNetOptions
) -> LearnerResult:
    return fit_tuned(training, candidates, options, _NETWORK)


@dataclass(frozen=True, slots=True)
class _Trained:
    """Each layer's weights and bias, with the scaling of inputs and target folded in."""

    layers: Sequence[tuple[Floats, Floats]]

    def predict(self, x: Floats) -> Floats:
        for index, (weights, bias) in enumerate(self.layers):
            x = (np.maximum(x, 0) if index else x) @ weights + bias
        return x[:, 0]

    def build_step(
        self, name: str, terms: Sequence[Term], training: TrainingData
    ) -> tuple[Step, list[str]]:
        variables = [training.variables[term.variables[0]] for term in terms]
        features = (
            parse_cached_formula(format_clip_to_range(variable))
            if variable.kind == "number" and not term.is_indicator
            else term.formula
            for term, variable in zip(terms, variables, strict=True)
        )
        layers = (
            Layer(
                weights=weights.tolist(),
                bias=bias.tolist(),
                activation="relu" if index < len(self.layers) - 1 else "none",
            )
            for index, (weights, bias) in enumerate(self.layers)
        )
        return NetworkStep(
            name=name, features=tuple(features), layers=tuple(layers)
        ), get_variable_names(terms)


def _create_trainer(
    matrices: Sequence[Floats], target: Floats, weights: Floats, seed: int
) -> Callable[[Hyperparameters], _Trained]:
    mean = matrices[0].mean(axis=0)
    # A rare flag scaled to unit variance would be huge where it is set, and be fitted to noise.
    scale = np.maximum(matrices[0].std(axis=0), np.ptp(matrices[0], axis=0) / 8)
    scale[scale == 0] = np.inf
    target_mean = np.average(target, weights=weights)
    target_sd = np.sqrt(np.average((target - target_mean) ** 2, weights=weights))
    batch_size = min(max(len(target) // _BATCHES_PER_EPOCH, _MIN_BATCH_SIZE), len(target))
    # The trainer divides the penalty by the batch's weight. A rare outcome, once standardised, is
    # nearly all noise, and a penalty that suits a common one would take every weight to zero.
    strength = batch_size * 2 * target_sd
    # Single precision halves the work, and its error is far under that of the batches.
    scaled = [np.ascontiguousarray((x - mean) / scale, np.float32) for x in matrices]
    # The hidden layers fit only what a linear model leaves, so a poor run falls back to that model.
    standardized = (matrices[0] - mean) / scale
    linear = Ridge(_LINEAR_PENALTY).fit(standardized, target, weights / weights.mean())
    linear_weights = linear.coef_ / scale
    linear_bias = linear.intercept_ - mean @ linear_weights
    residuals = [target - (x @ linear_weights + linear_bias) for x in matrices]
    targets = [(residual / target_sd).astype(np.float32) for residual in residuals]
    sample_weights = (weights / weights.mean()).astype(np.float32)

    def train(hyperparameters: Hyperparameters) -> _Trained:
        network = NetworkTrainer(
            len(mean),
            [int(hyperparameters["width"])] * int(hyperparameters["hidden_layers"]),
            penalty=hyperparameters["penalty"] * strength,
            learning_rate=hyperparameters["learning_rate"],
            batch_size=batch_size,
            seed=seed % 2**32,
        )
        for epoch in range(int(hyperparameters["passes"])):
            imputation = epoch % len(matrices)
            network.run_epoch(scaled[imputation], targets[imputation], sample_weights)
        layers = network.get_layers()
        layers[0] = (layers[0][0] / scale[:, None], layers[0][1] - (mean / scale) @ layers[0][0])
        # The last batches leave the output off centre, and a poor run leaves it as noise. Least
        # squares centres it and scales it down, but never up, which would undo the penalty.
        output = _Trained(layers).predict(matrices[0])
        output_mean = np.average(output, weights=weights)
        [variance, covariance], _ = np.cov(output, residuals[0], aweights=weights)
        gain = min(max(covariance / variance, 0.0), target_sd) if variance > _MIN_VARIANCE else 0.0
        layers[-1] = (layers[-1][0] * gain, (layers[-1][1] - output_mean) * gain)
        return _Trained(_add_skip_connection(layers, linear_weights, linear_bias))

    return train


def _add_skip_connection(
    layers: Sequence[tuple[Floats, Floats]], weights: Floats, bias: float
) -> list[tuple[Floats, Floats]]:
    """Add `z = x @ weights + bias` to the output, by two units that carry `relu(z) - relu(-z)`."""
    (first_weights, first_bias), *hidden, (last_weights, last_bias) = layers
    return [
        (np.column_stack([first_weights, weights, -weights]), np.r_[first_bias, bias, -bias]),
        *((block_diag(matrix, np.eye(2)), np.r_[vector, 0, 0]) for matrix, vector in hidden),
        (np.vstack([last_weights, [[1.0], [-1.0]]]), last_bias),
    ]


_NETWORK = TunableLearner(
    {"hidden_layers": 1, "width": 24, "penalty": 0.03, "learning_rate": 0.005, "passes": 25},
    {
        "hidden_layers": IntDistribution(1, 2),
        "width": IntDistribution(8, 48, log=True),
        "penalty": FloatDistribution(3e-4, 0.1, log=True),
        "learning_rate": FloatDistribution(1e-3, 0.02, log=True),
        "passes": IntDistribution(10, 40),
    },
    _create_trainer,
)
