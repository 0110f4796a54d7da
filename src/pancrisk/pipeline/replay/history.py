"""Eligibility, follow-up and scores on every date of a replay, as arrays of dates by people."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from pancrisk.core.dates import to_day_number
from pancrisk.core.table import Table
from pancrisk.errors import InputError
from pancrisk.records.demographics import fetch_demographics
from pancrisk.scoring.eligibility import iter_scored_blocks
from pancrisk.scoring.model_records import ModelRecords
from pancrisk.scoring.selection import get_selection_scores
from pancrisk.utils.typing import Bools, Floats

INELIGIBLE = -1
"""The value of `Population.events` on a date on which the person is not eligible."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Population:
    """The people who are eligible for the first model on at least one date."""

    days: NDArray[np.int64]
    people: pl.DataFrame
    """The columns of `fetch_demographics`, in the order of the arrays' second axis."""
    events: NDArray[np.int8]
    """What ends the follow-up from each date: 0 censoring, 1 the outcome, 2 a competing event."""
    follow_up_ends: NDArray[np.int32]
    diagnosis_days: Floats
    """By person. NaN if no outcome was observed."""

    @property
    def is_eligible(self) -> Bools:
        return self.events != INELIGIBLE


@dataclass(frozen=True, slots=True)
class ScoreHistory:
    scores: Floats
    """NaN where the person cannot be invited."""
    is_scored: Bools
    """Whether the model gave a result."""
    unavailable: tuple[str, ...]
    """The columns that the records cannot supply."""


@dataclass(frozen=True, slots=True)
class _ScoredBlock:
    person_ids: list[str]
    cells: tuple[NDArray[np.intp], NDArray[np.intp]]
    """Each row's date index, and its index in `person_ids`."""
    scores: Floats
    is_scored: Bools
    follow_up: Table
    unavailable: tuple[str, ...]

    def pivot(self, values: NDArray[Any], fill: float, dtype: type, date_count: int) -> Any:
        matrix: NDArray[Any] = np.full((date_count, len(self.person_ids)), fill, dtype)
        matrix[self.cells] = values
        return matrix


def load_population(opened: ModelRecords, dates: Sequence[date]) -> tuple[Population, ScoreHistory]:
    """Score the model's cohort on each of `dates`, keeping only scores and follow-up."""
    person_ids: list[str] = []
    scores, is_scored, events, ends, diagnosis_days = [], [], [], [], []
    date_count, unavailable = len(dates), dict[str, None]()
    for block in _iter_blocks(opened, dates):
        event, end, outcome = (
            block.follow_up[name].values for name in ("event", "follow_up_end", "outcome_date")
        )
        person_ids += block.person_ids
        scores.append(block.pivot(block.scores, np.nan, np.float64, date_count))
        is_scored.append(block.pivot(block.is_scored, False, np.bool_, date_count))
        events.append(block.pivot(event, INELIGIBLE, np.int8, date_count))
        ends.append(block.pivot(end, 0, np.int32, date_count))
        diagnosis_days.append(np.fmin.reduce(block.pivot(outcome, np.nan, np.float64, date_count)))
        unavailable |= dict.fromkeys(block.unavailable)
    if not person_ids:
        raise InputError(
            f"nobody in {opened.records.name} is eligible for {opened.model.name} from {dates[0]} "
            f"to {dates[-1]}. Run `pancrisk worklist` on one of those dates to see why."
        )
    people = pl.DataFrame({"person_id": person_ids}).join(
        fetch_demographics(opened.records), on="person_id", how="left", maintain_order="left"
    )
    population = Population(
        days=np.array([to_day_number(day) for day in dates]),
        people=people,
        events=np.hstack(events),
        follow_up_ends=np.hstack(ends),
        diagnosis_days=np.hstack(diagnosis_days),
    )
    return population, ScoreHistory(np.hstack(scores), np.hstack(is_scored), tuple(unavailable))


def score_population(
    opened: ModelRecords, dates: Sequence[date], population: Population
) -> ScoreHistory:
    """Score another model on the rows of `population` that are also in its own cohort."""
    indices = {person_id: index for index, person_id in enumerate(population.people["person_id"])}
    is_eligible, unavailable = population.is_eligible, dict[str, None]()
    scores, is_scored = np.full(is_eligible.shape, np.nan), np.zeros_like(is_eligible)
    for block in _iter_blocks(opened, dates):
        date_indices, block_indices = block.cells
        people = np.array([indices.get(key, -1) for key in block.person_ids])[block_indices]
        is_kept = (people >= 0) & is_eligible[date_indices, people]
        cells = (date_indices[is_kept], people[is_kept])
        scores[cells], is_scored[cells] = block.scores[is_kept], block.is_scored[is_kept]
        unavailable |= dict.fromkeys(block.unavailable)
    return ScoreHistory(scores, is_scored, tuple(unavailable))


def freeze_scores(history: ScoreHistory, population: Population) -> ScoreHistory:
    """Return `history` with each person's first result on every later date of eligibility."""
    first_indices = history.is_scored.argmax(axis=0)
    first_scores = history.scores[first_indices, np.arange(len(first_indices))]
    is_current = population.is_eligible & (
        first_indices <= np.arange(len(population.days))[:, None]
    )
    return replace(history, scores=np.where(is_current, first_scores, np.nan))


def _iter_blocks(opened: ModelRecords, dates: Sequence[date]) -> Iterator[_ScoredBlock]:
    days = [to_day_number(day) for day in dates]
    for scored, follow_up in iter_scored_blocks(opened.model, opened.records, dates):
        if not len(scored.table):
            continue
        person_column = scored.table["person_id"]
        codes, person_indices = np.unique(person_column.values, return_inverse=True)
        yield _ScoredBlock(
            [person_column.levels[int(code)] for code in codes],
            (np.searchsorted(days, follow_up["date"].values), person_indices),
            get_selection_scores(scored.model, scored.prediction),
            scored.prediction.scored,
            follow_up,
            tuple(scored.unavailable),
        )
