"""Simulated tables like the studies': a rare event, whole days, half continuous and half flags."""

from dataclasses import dataclass

import numpy as np

FOLLOW_UP_DAYS = 730


@dataclass(frozen=True)
class Cohort:
    x: np.ndarray
    time: np.ndarray
    event: np.ndarray  # 0 censored, 1 the event, 2 a competing event
    cluster: np.ndarray  # practices of about 200 people
    score: np.ndarray  # the true log hazard ratio


def simulate_cohort(
    row_count, column_count, *, event_rate=0.003, competing_rate=0.0, ties=True, seed=0
):
    """Simulate proportional hazards, with 40% of people censored before the end of follow-up."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((row_count, column_count))
    flags = x[:, (column_count + 1) // 2 :]
    flags[:] = flags > rng.uniform(0.0, 1.3, flags.shape[1])  # prevalences of 10% to 50%
    effects = rng.standard_normal(column_count)
    score = x @ effects
    score = (score - score.mean()) / score.std()

    time = np.minimum(rng.uniform(0, 2.5 * FOLLOW_UP_DAYS, row_count), FOLLOW_UP_DAYS)
    event = np.zeros(row_count, dtype=np.int64)
    for code, rate, log_hazard in (2, competing_rate, 0.0), (1, event_rate, score):
        event_time = rng.exponential(size=row_count) / np.exp(log_hazard)
        event_time /= np.quantile(event_time / time, rate)
        event[event_time < time * (rate > 0) * (1 - 1e-9)] = code
        time = np.where(event == code, event_time, time)
    cluster = rng.integers(max(row_count // 200, 2), size=row_count)
    return Cohort(x, np.ceil(time) if ties else time, event, cluster, score)
