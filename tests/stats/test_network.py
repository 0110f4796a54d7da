import numpy as np
import pytest
from sklearn.neural_network import MLPRegressor

from pancrisk.stats.network import NetworkTrainer


@pytest.mark.parametrize("hidden_sizes", [[9], [6, 4]])
def test_training_equals_scikit_learn(hidden_sizes):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((300, 5), np.float32)
    target, weights = x[:, 0] * x[:, 1], rng.uniform(0.2, 3, 300).astype(np.float32)
    trainer = NetworkTrainer(
        5, hidden_sizes, penalty=2.0, learning_rate=0.01, batch_size=64, seed=7
    )
    expected = MLPRegressor(
        hidden_layer_sizes=hidden_sizes,
        alpha=2.0,
        learning_rate_init=0.01,
        batch_size=64,
        random_state=np.random.RandomState(7),
    )
    for _ in range(4):
        trainer.run_epoch(x, target, weights)
        expected.partial_fit(x, target, weights)

    matrices, biases = zip(*trainer.get_layers(), strict=True)
    for actual, values in zip(
        matrices + biases, expected.coefs_ + expected.intercepts_, strict=True
    ):
        assert actual == pytest.approx(values, abs=1e-5)
