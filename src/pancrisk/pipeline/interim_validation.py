"""Validation of a model before anybody has been followed to its horizon."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from pancrisk.core.formula import Formula
from pancrisk.core.table import Table
from pancrisk.errors import InputError
from pancrisk.fitting.dataset import (
    MIN_EVENT_COUNT,
    RowFilter,
    encode_persons,
    exclude_zero_weights,
    filter_eligible_rows,
    resolve_person_column,
)
from pancrisk.fitting.outcome import Outcome, read_outcome
from pancrisk.fitting.sampling import compute_sampling_weights, read_weights, resolve_weights_column
from pancrisk.model import Model
from pancrisk.pipeline.data_loading import LoadedData
from pancrisk.spec.modelling import OutcomeRules
from pancrisk.spec.site import Site
from pancrisk.stats.performance.interim import InterimCalibration, compute_interim_calibration
from pancrisk.stats.survival.life_table import EVENT
from pancrisk.utils.typing import Floats

_MIN_FOLLOW_UP_DAYS = 28
_MIN_PERSON_COUNT = 2 * MIN_EVENT_COUNT


@dataclass(frozen=True, kw_only=True)
class InterimRows:
    """The eligible rows of data in which follow-up is shorter than the horizon."""

    table: Table
    outcome: Outcome
    horizon: int
    person_column: str | None
    removed: Sequence[tuple[str, int]]


@dataclass(frozen=True, kw_only=True)
class InterimValidation:
    """Observed against expected events in the time followed so far."""

    model: Model
    site: Site
    data: LoadedData
    rows: InterimRows
    person_count: int
    risk: Floats
    calibration: InterimCalibration


def find_interim_rows(
    model: Model, table: Table, site: Site, rules: OutcomeRules, keep: Mapping[str, Formula]
) -> InterimRows | None:
    """Return the eligible rows if none of them has reached the model's horizon, or else None."""
    if rules.time is None or model.horizon is None or table[rules.time].kind != "number":
        return None
    weights_column = resolve_weights_column(table, site.rows.weights)
    other_roles = [*(item.name for item in model.inputs), rules.time, weights_column or ""]
    person = resolve_person_column(table, site.rows.person, other_roles)
    row_filter = filter_eligible_rows(table, keep, rules, person)
    if (longest_time := table[rules.time].values[row_filter.is_kept].max()) >= model.horizon:
        return None
    if weights_column is not None:
        exclude_zero_weights(row_filter, table[weights_column])
    table = table.take(row_filter.is_kept)
    outcome = read_outcome(table, rules.model_copy(update={"horizon": 0, "stop_at_horizon": False}))
    problem = f"{table.source}: nobody is followed to the horizon of {model.horizon:,} days"
    if longest_time < _MIN_FOLLOW_UP_DAYS:
        raise InputError(
            f"{problem}, or even for {_MIN_FOLLOW_UP_DAYS}. Check that {rules.time!r} is in days."
        )
    if rules.prevalence is not None:
        raise InputError(
            f"{problem}, and [outcome] prevalence is the risk by that horizon. Give the sampling "
            "weights as [rows] weights instead, or validate after longer follow-up."
        )
    weights = None if weights_column is None else read_weights(table, weights_column)
    if weights is not None and (weights != 1).any() and not (outcome.event == EVENT).any():
        raise InputError(
            f"{problem}, and nobody has had the outcome. The expected number in weighted rows "
            "depends on the weight of a case, which is then unknown. Check that outcomes are "
            "recorded, or validate on all rows: for records, raise [cohort] max_control_rows."
        )
    outcome = replace(
        outcome,
        weights=compute_sampling_weights(outcome, weights, None),
        person=None if person is None else encode_persons(table, person),
    )
    return InterimRows(
        table=table,
        outcome=outcome,
        horizon=model.horizon,
        person_column=person,
        removed=row_filter.removed,
    )


def compute_interim_validation(
    model: Model,
    site: Site,
    data: LoadedData,
    rows: InterimRows,
    risk: Floats | None,
    scored: RowFilter,
) -> InterimValidation:
    """Compare the events in the `scored` rows with those that `risk` predicts."""
    problem = f"{rows.table.source}: nobody is followed to the horizon of {rows.horizon:,} days"
    if risk is None:
        raise InputError(
            f"{problem}, and an interim result needs a risk, which {model.name} does not give. "
            "Validate it after longer follow-up."
        )
    outcome, risk = rows.outcome.take(scored.is_kept), risk[scored.is_kept]
    person_count = len(risk) if outcome.person is None else len(set(outcome.person.tolist()))
    if person_count < _MIN_PERSON_COUNT:
        raise InputError(
            f"{problem}, and an interim result needs {_MIN_PERSON_COUNT} scored people."
        )
    assert outcome.time is not None
    cohort = site.cohort or model.definitions.cohort
    if data.from_records and cohort and cohort.complete_follow_up:
        raise InputError(
            f"{problem}, so complete_follow_up keeps only the cases. For an interim result, set "
            "complete_follow_up = false under [cohort] in the site file."
        )
    calibration = compute_interim_calibration(
        risk,
        outcome.event,
        outcome.time,
        rows.horizon,
        start=max(cohort.landmark, cohort.gap_days) if cohort else 0,
        hazard_quantiles=model.hazard_quantiles,
        weights=outcome.weights,
        person=outcome.person,
    )
    scored_rows = InterimRows(
        table=rows.table.take(scored.is_kept),
        outcome=outcome,
        horizon=rows.horizon,
        person_column=rows.person_column,
        removed=scored.removed,
    )
    return InterimValidation(
        model=model,
        site=site,
        data=data,
        rows=scored_rows,
        person_count=person_count,
        risk=risk,
        calibration=calibration,
    )
