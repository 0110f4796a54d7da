"""The figures for a programme's board, with exact counts."""

from collections import Counter
from dataclasses import dataclass
from datetime import date

import numpy as np
import polars as pl

from pancrisk.core.dates import DAYS_PER_YEAR, to_date
from pancrisk.core.formatting import format_duration
from pancrisk.model import Model
from pancrisk.programme.alerts import DriftAlert
from pancrisk.programme.board_inputs import BoardInputs, PopulationCache, fetch_board_inputs
from pancrisk.programme.database import ProgrammeFile
from pancrisk.programme.settings import get_risk_horizon
from pancrisk.programme.statuses import FINDINGS
from pancrisk.scoring.eligibility import get_cohort_definition
from pancrisk.scoring.formatting import describe_hazard_timing
from pancrisk.stats.performance.interim import InterimCalibration, compute_interim_calibration

DEFAULT_WINDOW_DAYS = 365
_AGE_CUTS = (60, 70, 80)
_AGE_LABELS = ("Under 60", "60 to 69", "70 to 79", "80 or more")
_MAX_DEPRIVATION_LEVELS = 10
_NOT_RECORDED = "Not recorded"


@dataclass(frozen=True, slots=True, kw_only=True)
class Funnel:
    """Counts of people. Each invited person is in one of the last four."""

    eligible: int
    scored: int
    invited: int
    scanned: int
    declined: int
    unsuitable: int
    waiting: int


@dataclass(frozen=True, slots=True, kw_only=True)
class CancerCounts:
    """The people diagnosed within the follow-up window of a list on which they were eligible."""

    found: int
    after_normal_scan: int
    """Diagnosed after a scan whose finding was normal or incidental."""
    not_scanned: int
    """Invited, and not scanned before the diagnosis."""
    not_invited: int
    """This includes the people who could not be scored."""

    @property
    def missed(self) -> int:
        return self.after_normal_scan + self.not_scanned + self.not_invited

    @property
    def total(self) -> int:
        return self.found + self.missed


@dataclass(frozen=True, slots=True)
class GroupRates:
    attribute: str
    level: str
    eligible: int
    scored: int
    invited: int
    scanned: int


@dataclass(frozen=True, slots=True)
class ModelCalibration:
    model: Model
    result: InterimCalibration


@dataclass(frozen=True, slots=True)
class ListProgress:
    date: date
    eligible: int
    invited: int
    scanned: int


@dataclass(frozen=True, slots=True, kw_only=True)
class BoardFigures:
    as_of: date
    window_days: int
    """How long after a list a diagnosis counts as found or missed."""
    funnel: Funnel
    scan_count: int
    findings: dict[str, int]
    cancers: CancerCounts
    scan_cost: float | None
    groups: list[GroupRates]
    calibration: list[ModelCalibration]
    months: list[ListProgress]
    alerts: list[DriftAlert]

    @property
    def cost_per_cancer(self) -> float | None:
        if self.scan_cost is None or not self.cancers.found:
            return None
        return self.scan_cost * self.scan_count / self.cancers.found


def get_board_figures(
    programme: ProgrammeFile, cache: PopulationCache | None = None
) -> BoardFigures | None:
    """Return the figures as of the latest list, or None if there is no list.

    With a `cache`, repeated calls read everyone's rows only once for each new list.
    """
    with programme.read() as connection:
        (day,) = connection.execute("SELECT max(follow_up_day) FROM lists").fetchone()
        if day is None:
            return None
        inputs = fetch_board_inputs(connection, cache or PopulationCache())
    return compute_board_figures(inputs, day)


def compute_board_figures(inputs: BoardInputs, as_of_day: int) -> BoardFigures:
    """Return the figures for a snapshot whose people are followed to `as_of_day`."""
    invitations, window_days = inputs.invitations, inputs.model.horizon or DEFAULT_WINDOW_DAYS
    is_scanned = pl.col("status") == "scanned"
    stages = invitations.group_by("person").agg(
        stage=pl.when(is_scanned.any()).then(pl.lit("scanned")).otherwise(pl.col("status").last())
    )
    people = inputs.people.join(stages, left_on="id", right_on="person", how="left")
    stage_counts, scans = Counter(stages["stage"]), invitations.filter(is_scanned)
    invited_by_day, scanned_by_day = Counter(invitations["day"]), Counter(scans["day"])
    finding_counts = Counter(scans["finding"])
    return BoardFigures(
        as_of=to_date(as_of_day),
        window_days=window_days,
        funnel=Funnel(
            eligible=len(people),
            scored=int(people["was_scored"].sum()),
            invited=len(stages),
            scanned=stage_counts["scanned"],
            declined=stage_counts["declined"],
            unsuitable=stage_counts["unsuitable"],
            waiting=stage_counts["invited"],
        ),
        scan_count=len(scans),
        findings={name or "not recorded": finding_counts[name] for name in (*FINDINGS, None)},
        cancers=_count_cancers(people, invitations, window_days),
        scan_cost=inputs.scan_cost,
        groups=_count_groups(people),
        calibration=[
            ModelCalibration(model, _compare_with_expected(model, rows, people, as_of_day))
            for model, rows in inputs.predictions
            if len(rows)
        ],
        months=[
            ListProgress(to_date(day), count, invited_by_day[day], scanned_by_day[day])
            for day, count in sorted(inputs.eligible_counts.items())
        ],
        alerts=inputs.alerts,
    )


def _count_cancers(
    people: pl.DataFrame, invitations: pl.DataFrame, window_days: int
) -> CancerCounts:
    diagnosis_day, finding = pl.col("diagnosis_day"), pl.col("finding")
    rows = invitations.join(people.select(person="id", diagnosis_day=diagnosis_day), on="person")
    is_followed_by_diagnosis = (diagnosis_day - pl.col("day")).is_between(1, window_days)
    is_scanned_first = (
        is_followed_by_diagnosis
        & (pl.col("status") == "scanned")
        & (pl.coalesce("scan_day", "day") <= diagnosis_day)
    )
    is_possibly_positive = finding.is_null() | (finding == "suspicious")
    conditions = {
        "found": (finding == "cancer") | (is_scanned_first & is_possibly_positive),
        "after_normal_scan": is_scanned_first,
        "not_scanned": is_followed_by_diagnosis,
    }
    person_sets = {name: set(rows.filter(value)["person"]) for name, value in conditions.items()}
    person_sets["not_invited"] = set(
        people.filter(
            diagnosis_day > pl.col("first_day"), diagnosis_day <= pl.col("last_day") + window_days
        )["id"]
    )
    counts, counted_people = {}, set[int]()
    for name, person_set in person_sets.items():
        counts[name] = len(person_set - counted_people)
        counted_people |= person_set
    return CancerCounts(**counts)


def _count_groups(people: pl.DataFrame) -> list[GroupRates]:
    age = (pl.col("first_day") - pl.col("birth_day") + 0.5) / DAYS_PER_YEAR
    age_bands = people.select(age).to_series().to_numpy()
    levels = {
        "Sex": people["sex"],
        "Age": _label_bands(age_bands, np.array(_AGE_CUTS), _AGE_LABELS),
        "Ethnicity": people["ethnicity"],
        "Deprivation": _group_deprivation(people["deprivation"]),
    }
    stage, groups = pl.col("stage"), list[GroupRates]()
    for attribute, values in levels.items():
        if not values.count():
            continue
        counts = (
            people.select(stage, "was_scored", level=values)
            .group_by("level")
            .agg(
                eligible=pl.len(),
                scored=pl.col("was_scored").sum(),
                invited=stage.count(),
                scanned=(stage == "scanned").sum(),
            )
            .sort("level", nulls_last=True)
        )
        groups += [
            GroupRates(attribute, level or _NOT_RECORDED, *numbers)
            for level, *numbers in counts.iter_rows()
        ]
    return groups


def _label_bands(values: np.ndarray, cuts: np.ndarray, labels: tuple[str, ...]) -> pl.Series:
    indices = np.where(np.isnan(values), np.nan, np.searchsorted(cuts, values, side="right"))
    return pl.Series(labels, dtype=pl.Enum(labels)).gather(
        pl.Series(indices, nan_to_null=True).cast(pl.UInt32)
    )


def _group_deprivation(texts: pl.Series) -> pl.Series:
    """Return the levels in numeric order, or the quintiles of a score that has many values."""
    numbers = texts.cast(pl.Float64, strict=False)
    if numbers.count() < texts.count() or not numbers.count():
        return texts
    if numbers.drop_nulls().n_unique() <= _MAX_DEPRIVATION_LEVELS:
        return texts.cast(pl.Enum(sorted(texts.drop_nulls().unique(), key=float)))
    values = numbers.to_numpy()
    labels = ("Lowest fifth", "Second fifth", "Middle fifth", "Fourth fifth", "Highest fifth")
    return _label_bands(values, np.nanquantile(values, [0.2, 0.4, 0.6, 0.8]), labels)


def describe_calibration_method(model: Model) -> str:
    """Return which diagnoses the observed and expected numbers of `model` cover."""
    text = describe_hazard_timing(model)
    if start_days := _get_risk_start_days(model):
        text += (
            f" The model does not predict diagnoses within {format_duration(start_days)} of the "
            "index date, so neither number includes them."
        )
    return text


def _get_risk_start_days(model: Model) -> int:
    cohort = get_cohort_definition(model)
    return max(cohort.landmark, cohort.gap_days)


def _compare_with_expected(
    model: Model, predictions: pl.DataFrame, people: pl.DataFrame, as_of_day: int
) -> InterimCalibration:
    """Compare diagnoses with `predictions`.

    A person who has died stays at risk to `as_of_day`, as in a cumulative incidence, unless the
    model was fitted with death as censoring.
    """
    horizon = get_risk_horizon(model)
    assert horizon is not None
    diagnosis_day, index_day = pl.col("diagnosis_day"), pl.col("index_day")
    departure_day: pl.Expr = pl.when(pl.col("death_day").is_null()).then("departure_day")
    if model.definitions.outcome and model.definitions.outcome.death == "censors":
        departure_day = pl.min_horizontal("death_day", "departure_day")
    censoring_day = pl.min_horizontal(departure_day, as_of_day)
    rows = predictions.join(people, left_on="person", right_on="id").select(
        "risk",
        event=(diagnosis_day <= censoring_day).fill_null(False).cast(pl.Int8),
        time=(pl.min_horizontal(diagnosis_day, censoring_day) - index_day).clip(0),
        entry=pl.col("day") - index_day,
    )
    return compute_interim_calibration(
        rows["risk"].to_numpy(),
        rows["event"].to_numpy(),
        rows["time"].to_numpy(),
        horizon,
        start=_get_risk_start_days(model),
        entry=rows["entry"].to_numpy(),
        hazard_quantiles=model.hazard_quantiles,
    )
