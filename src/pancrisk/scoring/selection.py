"""Selection of the people to invite on a date, shared by a replay and a running programme."""

from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import md5
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pancrisk.errors import InputError
from pancrisk.model import Model, Prediction

DEFAULT_INTERVAL_DAYS = 365


@dataclass(frozen=True, slots=True, kw_only=True)
class SelectionPolicy:
    """The limits on a list. At least one of `capacity` and `threshold` is required.

    Attributes
    ----------
    capacity : int or None
        The maximum number of people invited on one date.
    threshold : float or None
        The minimum risk (from 0 to 1) or points of an invited person.
    interval_days : int
        The minimum number of days from an invitation or a scan to the next invitation.
    """

    capacity: int | None = None
    threshold: float | None = None
    interval_days: int = DEFAULT_INTERVAL_DAYS

    def __post_init__(self) -> None:
        if self.capacity is None and self.threshold is None:
            raise InputError("specify a capacity, a threshold or both.")
        if self.capacity is not None and self.capacity < 1:
            raise InputError(f"capacity must be a positive integer, got {self.capacity}.")
        if self.interval_days < 1:
            raise InputError(f"interval must be at least 1 day, got {self.interval_days} days.")


@dataclass(frozen=True, slots=True)
class Selection:
    rows: NDArray[np.intp]
    """The row indices of the people to invite, from the highest score to the lowest."""
    tied_count: int
    """The number of people who tie with the last one selected, but exceed the capacity."""


def check_threshold(model: Model, threshold: float | None) -> None:
    """Raise `InputError` if `threshold` is not on the scale of the output of `model`."""
    if threshold is None:
        return
    outputs = model.program.outputs
    if "risk" in outputs and not 0 <= threshold <= 1:
        raise InputError(
            f"threshold must be a risk from 0 to 1, got {threshold}. Write 0.03 for 3%."
        )
    if "risk" not in outputs and "points" not in outputs:
        raise InputError(f"{model.name} outputs only a band, so it takes no threshold.")
    if np.isnan(threshold):
        raise InputError("threshold must be a number, got NaN.")


def get_ranking_scores(prediction: Prediction) -> NDArray[np.float64]:
    """Return each row's risk, points or negated band index, and NaN if it was not scored."""
    # The bands of a rule with no other output are ordered from the highest risk to the lowest.
    band_scores = None if prediction.band is None else -prediction.band
    outputs = (prediction.risk, prediction.points, band_scores)
    scores = next(output for output in outputs if output is not None)
    return np.where(prediction.scored, scores, np.nan)


def get_selection_scores(model: Model, prediction: Prediction) -> NDArray[np.float64]:
    """Return `get_ranking_scores`, with NaN for each row that cannot be invited.

    A model that outputs only a band is a referral rule, and does not refer its lowest band.
    """
    scores = get_ranking_scores(prediction)
    if prediction.risk is None and prediction.points is None:
        scores[prediction.band == len(model.bands) - 1] = np.nan
    return scores


def select_invitees(
    scores: NDArray[np.floating[Any]],
    person_ids: Sequence[str] | NDArray[Any],
    policy: SelectionPolicy,
    day: int,
    last_contact_days: NDArray[np.floating[Any]] | None = None,
) -> Selection:
    """Select the highest `scores` among the people who are due on `day`, in linear time.

    A score is NaN for a person who is ineligible or unscored. `last_contact_days` has the day of
    each person's latest invitation or scan, or NaN. Ties are broken by a hash of `day` and the
    person's ID, so that neither row order nor a low ID gives an advantage.
    """
    is_candidate = scores >= (-np.inf if policy.threshold is None else policy.threshold)
    if last_contact_days is not None:
        is_candidate &= ~(day - last_contact_days < policy.interval_days)
    rows = np.flatnonzero(is_candidate)
    if policy.capacity is not None and len(rows) > policy.capacity:
        min_score = np.partition(scores[rows], -policy.capacity)[-policy.capacity]
        rows = rows[scores[rows] >= min_score]
    _, score_ranks, counts = np.unique(-scores[rows], return_inverse=True, return_counts=True)
    tie_keys = np.zeros(len(rows), np.uint64)
    is_tied = counts[score_ranks] > 1
    tie_keys[is_tied] = [_hash_person(person_ids[row], day) for row in rows[is_tied].tolist()]
    selected_rows = rows[np.lexsort((tie_keys, score_ranks))][: policy.capacity]
    return Selection(selected_rows, len(rows) - len(selected_rows))


def _hash_person(person_id: object, day: int) -> int:
    return int.from_bytes(md5(f"{day}:{person_id}".encode(), usedforsecurity=False).digest()[:8])
