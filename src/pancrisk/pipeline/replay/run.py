"""Replays one model, and its comparators on the same people with the same capacity."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from datetime import date

import numpy as np

from pancrisk.cohort.membership import get_end_day
from pancrisk.core.dates import to_date
from pancrisk.errors import InputError
from pancrisk.model import Model
from pancrisk.pipeline.replay.history import (
    Population,
    ScoreHistory,
    freeze_scores,
    load_population,
    score_population,
)
from pancrisk.pipeline.replay.invitations import simulate_invitations
from pancrisk.pipeline.replay.measures import ScreeningYield, compute_lead_days, measure_yield
from pancrisk.pipeline.replay.settings import ReplayModel, ReplaySettings
from pancrisk.pipeline.training_scope import TrainingOverlap, find_training_overlap
from pancrisk.records.demographics import compute_population_fingerprint
from pancrisk.scoring.eligibility import get_cohort_definition
from pancrisk.scoring.model_records import ModelRecords
from pancrisk.scoring.selection import SelectionPolicy, check_threshold
from pancrisk.utils.progress import log_progress
from pancrisk.utils.typing import Bools, Floats

_DEFAULT_WINDOW_DAYS = 365


@dataclass(frozen=True, slots=True, kw_only=True)
class ReplayArm:
    label: str
    model: Model
    result: ScreeningYield
    was_scored: Bools
    unavailable: tuple[str, ...]
    overlap: TrainingOverlap
    matched_result: ScreeningYield
    """The first model's result when it is limited to this arm's number of scans on each date."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Replay:
    settings: ReplaySettings
    window_days: int
    population: Population
    max_lead_days: Floats
    """By person, the lead time if everyone eligible were scanned on every date."""
    arms: Sequence[ReplayArm]
    records_end: date
    simulated: str | None
    remarks: Sequence[str]


def run_replay(
    models: Sequence[ReplayModel],
    open_records: Callable[[Model], AbstractContextManager[ModelRecords]],
    settings: ReplaySettings,
) -> Replay:
    """Replay `models`, of which the first defines the population, the outcome and the capacity."""
    first, dates, policy = models[0], settings.dates, settings.policy
    cohort, *_ = [get_cohort_definition(item.model) for item in models]
    check_threshold(first.model, policy.threshold)
    window_days = settings.window_days or first.model.horizon or _DEFAULT_WINDOW_DAYS
    log_progress(f"Scoring {first.label} on each date")
    with open_records(first.model) as opened:
        records_end = to_date(min(get_end_day(opened.records, cohort), opened.records.end_day))
        if dates[-1] >= records_end:
            raise InputError(
                f"the records end on {records_end}, so the list of {dates[-1]} would have no "
                "follow-up. Specify an earlier end."
            )
        population, first_history = load_population(opened, dates)
        fingerprint = compute_population_fingerprint(opened.records)
        simulated, remarks = opened.simulated, opened.list_remarks(dates[-1])
    person_ids, days = population.people["person_id"].to_list(), population.days.tolist()

    def run_policy(
        history: ScoreHistory, arm_policy: SelectionPolicy, capacities: list[int] | None = None
    ) -> ScreeningYield:
        invitations = simulate_invitations(history.scores, person_ids, days, arm_policy, capacities)
        return measure_yield(population, invitations, window_days)

    def build_arm(item: ReplayModel, history: ScoreHistory, result: ScreeningYield) -> ReplayArm:
        is_matched = result.scan_counts == first_result.scan_counts
        return ReplayArm(
            label=item.label,
            model=item.model,
            result=result,
            was_scored=history.is_scored.any(axis=0),
            unavailable=history.unavailable,
            overlap=find_training_overlap(item.model, dates[0], dates[-1], fingerprint),
            matched_result=first_result
            if is_matched
            else run_policy(first_history, policy, result.scan_counts),
        )

    first_result = run_policy(first_history, policy)
    arms = [build_arm(first, first_history, first_result)]
    comparator_policy = replace(policy, capacity=len(person_ids), threshold=None)
    for item in models[1:]:
        history = first_history
        if item.source != first.source:
            log_progress(f"Scoring {item.label} on each date")
            with open_records(item.model) as opened:
                history = score_population(opened, dates, population)
                simulated = simulated or opened.simulated
        if item.once:
            history = freeze_scores(history, population)
        result = run_policy(history, comparator_policy, first_result.scan_counts)
        arms.append(build_arm(item, history, result))
    everyone = map(np.flatnonzero, population.is_eligible)
    return Replay(
        settings=settings,
        window_days=window_days,
        population=population,
        max_lead_days=compute_lead_days(population, everyone, window_days),
        arms=arms,
        records_end=records_end,
        simulated=simulated,
        remarks=[remark for remark in remarks if remark != simulated],
    )
