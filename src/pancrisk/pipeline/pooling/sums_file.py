"""`sums.json`: what one site contributes to one round of a joint fit."""

from pathlib import Path
from typing import Annotated, Final, Literal, Self

import numpy as np
from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from pancrisk.errors import InputError
from pancrisk.model import Model
from pancrisk.model.fingerprint import compute_model_fingerprint
from pancrisk.model.io import format_json
from pancrisk.model.schema import FloatTuple
from pancrisk.pipeline.pooling.identity import SiteIdentity
from pancrisk.pipeline.pooling.regression import find_regression
from pancrisk.spec.base import Definition, parse_definition
from pancrisk.spec.versions import parse_versioned_json
from pancrisk.stats.regression.joint import Derivatives
from pancrisk.utils.limits import MAX_CODE_LIST_BYTES, check_nesting, read_bytes_limited

FORMAT_VERSION: Final = 1
SUMS_FILE = "sums.json"


class StoredDerivatives(Definition):
    """The fields of `Derivatives`."""

    weight: NonNegativeFloat
    gradient: FloatTuple
    information: tuple[FloatTuple, ...]
    variance: tuple[FloatTuple, ...] | None = None

    @classmethod
    def from_arrays(cls, derivatives: Derivatives) -> Self:
        return cls(
            weight=derivatives.weight,
            gradient=derivatives.gradient.tolist(),
            information=derivatives.information.tolist(),
            variance=None if derivatives.variance is None else derivatives.variance.tolist(),
        )

    def to_arrays(self) -> Derivatives:
        size = len(self.gradient)
        return Derivatives(
            weight=self.weight,
            gradient=np.array(self.gradient),
            information=np.reshape(self.information, (size, size)),
            variance=None if self.variance is None else np.reshape(self.variance, (size, size)),
        )

    @model_validator(mode="after")
    def _validate_shapes(self) -> Self:
        for rows in (self.information, self.variance):
            if rows is not None and {len(rows), *map(len, rows)} != {len(self.gradient)}:
                raise ValueError("each matrix needs a row and a column for each gradient element.")
        return self


class LogisticSums(Definition):
    """The derivatives at the model's slopes, with the intercept first."""

    total_weight: PositiveFloat
    risk: Annotated[float, Field(gt=0, lt=1)]
    """The observed risk."""
    at_model_intercept: StoredDerivatives
    intercept_shift: float
    """The site's own best intercept, minus the model's."""
    at_site_intercept: StoredDerivatives


class HazardSums(Definition):
    """The derivatives of one cause's partial likelihood, and its baseline at the horizon."""

    derivatives: StoredDerivatives
    events: NonNegativeFloat
    """The weighted number by the horizon."""
    exposure: PositiveFloat
    """`events` divided by the cumulative baseline hazard at the horizon."""
    means: FloatTuple
    """The gradient of the logarithm of `exposure`: each term's mean among those at risk."""


class SiteSums(Definition):
    """The content of `sums.json`. docs/pooling.md describes each key."""

    format_version: Literal[1]
    site: SiteIdentity
    people: PositiveInt
    events: PositiveInt
    simulated: str | None = None
    sparse_terms: tuple[str, ...] = ()
    """The terms and levels that rest on under 8 cases or non-cases at this site."""
    sparse_counts: dict[str, NonNegativeInt] = Field(default_factory=dict)
    """For each of `sparse_terms`, the smallest of those counts. One that is absent is taken as 0."""
    terms_without_events: tuple[str, ...] = ()
    """The yes/no terms that no case has."""
    logistic: LogisticSums | None = None
    hazards: tuple[HazardSums, ...] = ()
    """For a Cox model: of the outcome, and then of death if it competes."""
    model: Model
    """The model at which the sums were taken, without any description of its training data."""

    @model_validator(mode="after")
    def _validate_against_model(self) -> Self:
        if compute_model_fingerprint(self.model) != self.site.model_fingerprint:
            raise ValueError("model is not the one at which the sums were taken.")
        regression = find_regression(self.model)
        sizes = [len(step.terms) for step in regression.steps]
        if regression.family == "cox":
            is_valid = self.logistic is None and [(size, size) for size in sizes] == [
                (len(hazard.derivatives.gradient), len(hazard.means)) for hazard in self.hazards
            ]
        else:
            is_valid = self.logistic is not None and {sizes[0] + 1} == {
                len(self.logistic.at_model_intercept.gradient),
                len(self.logistic.at_site_intercept.gradient),
            }
        if not is_valid:
            raise ValueError("the sums do not match the terms of model.")
        return self


def format_sums(sums: SiteSums) -> str:
    """Return the text of `sums.json`."""
    data = sums.model_dump(mode="json", exclude_defaults=True)
    for step, dumped in zip(sums.model.steps, data["model"]["steps"], strict=True):
        dumped["step"] = step.step
    return format_json(data) + "\n"


def load_sums(source: Path) -> SiteSums:
    """Read a file of sums, given the file or the `DIR.internal` that contains it."""
    path = source / SUMS_FILE if source.is_dir() else source
    content = read_bytes_limited(path, MAX_CODE_LIST_BYTES, "a file of sums")
    data = parse_versioned_json(content, FORMAT_VERSION, str(path))
    if not isinstance(data, dict) or not {"site", "model"} <= data.keys():
        raise InputError(
            f"{path} is not a complete file of sums. Specify the {SUMS_FILE} that validate wrote "
            "in DIR.internal."
        )
    check_nesting(data, str(path))
    return parse_definition(SiteSums, data, str(path))
