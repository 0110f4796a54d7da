"""The validated arguments of a replay."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from os import PathLike

from pancrisk.errors import InputError
from pancrisk.model import Model, load_model
from pancrisk.scoring.model_records import parse_list_date
from pancrisk.scoring.selection import SelectionPolicy
from pancrisk.spec.base import Definition, parse_definition
from pancrisk.spec.cohort import Duration
from pancrisk.spec.schedule import list_dates
from pancrisk.study.score import ModelSource

MAX_MONTHS = 600


@dataclass(frozen=True, slots=True, kw_only=True)
class ReplaySettings:
    start: date
    end: date
    policy: SelectionPolicy
    window_days: int | None = None
    """How long before diagnosis a scan finds a cancer. By default, the first model's horizon."""
    scan_cost: float | None = None

    def __post_init__(self) -> None:
        if self.end < self.start:
            raise InputError(f"end must not be before start ({self.start}), got {self.end}.")
        if len(self.dates) > MAX_MONTHS:
            raise InputError(
                f"a replay covers at most {MAX_MONTHS} months, got {self.start} to {self.end}."
            )
        if self.window_days is not None and self.window_days < 1:
            raise InputError(f"window must be at least 1 day, got {self.window_days} days.")
        if self.scan_cost is not None and not 0 < self.scan_cost < math.inf:
            raise InputError(f"scan_cost must be a positive number, got {self.scan_cost}.")

    @property
    def dates(self) -> list[date]:
        return list_dates("1 month", self.start, self.end)


@dataclass(frozen=True, slots=True)
class ReplayModel:
    label: str
    model: Model
    source: ModelSource
    once: bool = False
    """Whether each person keeps their first result."""


class _Durations(Definition):
    interval: Duration
    window: Duration | None


def parse_replay_settings(
    start: date | str,
    end: date | str,
    top: int | None,
    threshold: float | None,
    interval: int | str,
    window: int | str | None,
    scan_cost: float | None,
) -> ReplaySettings:
    if top is None and threshold is None:
        raise InputError("specify top (the number invited each month), threshold or both.")
    values = {
        name: int(value) if isinstance(value, str) and value.isdecimal() else value
        for name, value in (("interval", interval), ("window", window))
    }
    durations = parse_definition(_Durations, values, "replay")
    return ReplaySettings(
        start=parse_list_date(start),
        end=parse_list_date(end),
        policy=SelectionPolicy(capacity=top, threshold=threshold, interval_days=durations.interval),
        window_days=durations.window,
        scan_cost=scan_cost,
    )


def load_replay_models(
    first: ModelSource, compare: Sequence[ModelSource], compare_once: Sequence[ModelSource]
) -> list[ReplayModel]:
    """Load the models, and give each a distinct label."""
    models, label_counts = [], Counter[str]()
    for sources, once in (([first], False), (compare, False), (compare_once, True)):
        for source in [sources] if isinstance(sources, str | PathLike | Model) else sources:
            model = load_model(source)
            label = f"{model.name}, scored once" if once else model.name
            label_counts[label] += 1
            if label_counts[label] > 1:
                label += f" ({label_counts[label]})"
            models.append(ReplayModel(label, model, source, once))
    return models
