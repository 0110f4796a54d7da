"""A programme's model, capacity and policy."""

import json
from collections.abc import Sequence
from functools import lru_cache
from os import PathLike
from pathlib import Path
from sqlite3 import Connection
from typing import Annotated, Any

from pydantic import Field

from pancrisk.errors import InputError, format_suggestion
from pancrisk.model import Model, load_model, model_json
from pancrisk.programme.audit_log import append_log, get_system_user
from pancrisk.programme.database import (
    ProgrammeFile,
    ProgrammeSource,
    create_database,
    open_programme,
)
from pancrisk.records.concepts import resolve_concepts
from pancrisk.scoring.eligibility import get_cohort_definition
from pancrisk.scoring.selection import DEFAULT_INTERVAL_DAYS, SelectionPolicy, check_threshold
from pancrisk.spec.base import Definition, Names, parse_definition
from pancrisk.spec.cohort import Duration, get_concept_names

_PANCREATIC_SCANS = ("ct_abdomen", "mri_abdomen", "endoscopic_ultrasound")
_LOWER_GI_TESTS = ("colonoscopy", "ct_colonography")
_SCANS_BY_OUTCOME_PREFIX = {
    "pancreatic_cancer": _PANCREATIC_SCANS,
    "gi_cancer": ("upper_gi_endoscopy", *_LOWER_GI_TESTS),
    "oesophageal_cancer": ("upper_gi_endoscopy",),
    "gastric_cancer": ("upper_gi_endoscopy",),
    "colorectal_cancer": _LOWER_GI_TESTS,
    "right_colon_cancer": _LOWER_GI_TESTS,
}


class ProgrammeSettings(Definition):
    """The capacity and policy of a programme. See `create_programme` for each attribute."""

    capacity: Annotated[int, Field(ge=1, le=10_000_000)]
    threshold: float | None = None
    interval_days: Annotated[Duration, Field(ge=1)] = DEFAULT_INTERVAL_DAYS
    scan_concepts: Names = ()
    scan_cost: Annotated[float, Field(gt=0)] | None = None

    @property
    def policy(self) -> SelectionPolicy:
        return SelectionPolicy(
            capacity=self.capacity, threshold=self.threshold, interval_days=self.interval_days
        )


def create_programme(
    path: str | PathLike[str],
    model: str | PathLike[str] | Model,
    *,
    capacity: int,
    threshold: float | None = None,
    interval_days: int | str = DEFAULT_INTERVAL_DAYS,
    scan_concepts: Sequence[str] | None = None,
    scan_cost: float | None = None,
) -> ProgrammeFile:
    """Create a programme file, which only its owner can read.

    Parameters
    ----------
    path : str or path
        The file to create. It must not exist.
    model : str, path or Model
        A published model's name, the path of a model file, or a model. It must define a cohort.
    capacity : int
        The maximum number of invitations on each list.
    threshold : float, optional
        The minimum risk (from 0 to 1) or points of an invited person.
    interval_days : int or str, default 365
        The minimum time from an invitation or a scan to the next invitation, such as "2 years".
    scan_concepts : sequence of str, optional
        The concepts whose records count as a scan. The default depends on the model's outcome.
    scan_cost : float, optional
        The cost of one scan.

    Returns
    -------
    ProgrammeFile

    Raises
    ------
    InputError
        If `path` exists, a setting is invalid, or the model does not define a cohort.
    """
    model = load_model(model)
    values = {
        "capacity": capacity,
        "threshold": threshold,
        "interval_days": interval_days,
        "scan_concepts": _get_default_scans(model) if scan_concepts is None else scan_concepts,
        "scan_cost": scan_cost,
    }
    settings = _parse_settings(values, model)
    with create_database(Path(path)) as connection:
        _store_settings(connection, "create", settings, model)
    return open_programme(path)


def configure_programme(
    programme: ProgrammeSource, *, model: str | PathLike[str] | Model | None = None, **changes: Any
) -> ProgrammeSettings:
    """Replace the model or change settings, for later lists. Earlier lists keep theirs.

    Parameters
    ----------
    programme : str, path or ProgrammeFile
    model : str, path or Model, optional
        The new model, which must predict the same outcome.
    **changes
        New values for the keyword arguments of `create_programme`.

    Returns
    -------
    ProgrammeSettings
        The settings now in force.

    Raises
    ------
    InputError
        If a setting or the model is invalid.
    """
    new_model = None if model is None else load_model(model)
    with open_programme(programme).write() as connection:
        _, model_id, old_settings = fetch_settings(connection)
        old_model = fetch_model(connection, model_id)
        if new_model is not None:
            keeps_threshold = old_settings.threshold is not None and "threshold" not in changes
            _check_replacement(old_model, new_model, keeps_threshold)
        new_model = new_model or old_model
        settings = _parse_settings(old_settings.model_dump() | changes, new_model)
        if settings != old_settings or model_json(new_model) != model_json(old_model):
            _store_settings(connection, "configure", settings, new_model)
    return settings


def get_settings(programme: ProgrammeFile) -> ProgrammeSettings:
    """Return the settings in force."""
    with programme.read() as connection:
        return fetch_settings(connection)[2]


def get_model(programme: ProgrammeFile, model_id: int | None = None) -> Model:
    """Return the model `model_id`, or by default the one in force."""
    with programme.read() as connection:
        return fetch_model(connection, model_id or fetch_settings(connection)[1])


def get_risk_horizon(model: Model) -> int | None:
    """Return the days that a risk covers. For a binary outcome, that is its cohort's follow-up."""
    return model.horizon or get_cohort_definition(model).outcome.follow_up


def fetch_settings(connection: Connection) -> tuple[int, int, ProgrammeSettings]:
    """Return the ID of the settings in force, the ID of their model, and the settings."""
    row = connection.execute("SELECT * FROM settings ORDER BY id DESC LIMIT 1").fetchone()
    return (
        row["id"],
        row["model"],
        parse_definition(ProgrammeSettings, json.loads(row["json"]), "settings"),
    )


def fetch_model(connection: Connection, model_id: int) -> Model:
    (text,) = connection.execute("SELECT json FROM models WHERE id = ?", (model_id,)).fetchone()
    return _parse_model(text)


@lru_cache(maxsize=8)
def _parse_model(text: str) -> Model:
    return parse_definition(Model, json.loads(text), "the programme's model")


def _get_outcome_concepts(model: Model) -> tuple[str, ...]:
    return get_concept_names(get_cohort_definition(model).outcome.events)


def _get_default_scans(model: Model) -> list[str]:
    scans = (
        scan
        for outcome in _get_outcome_concepts(model)
        for prefix, outcome_scans in _SCANS_BY_OUTCOME_PREFIX.items()
        if outcome.startswith(prefix)
        for scan in outcome_scans
    )
    return list(dict.fromkeys(scans))


def _parse_settings(values: dict[str, Any], model: Model) -> ProgrammeSettings:
    get_cohort_definition(model)
    settings = parse_definition(ProgrammeSettings, values, "the programme's settings")
    check_threshold(model, settings.threshold)
    valid_names = resolve_concepts(model.definitions.concepts)
    for name in settings.scan_concepts:
        if name not in valid_names:
            raise InputError(
                f"there is no concept {name!r} to count as a scan.{format_suggestion(name, valid_names)}"
            )
    return settings


def _check_replacement(old_model: Model, new_model: Model, keeps_threshold: bool) -> None:
    shared_concepts = set(_get_outcome_concepts(old_model)) & set(_get_outcome_concepts(new_model))
    if not shared_concepts and old_model.outcome.casefold() != new_model.outcome.casefold():
        raise InputError(
            f"{new_model.name} predicts {new_model.outcome}, and this programme is for "
            f"{old_model.outcome}. Create another programme."
        )
    are_risks = all("risk" in model.program.outputs for model in (old_model, new_model))
    if keeps_threshold and not are_risks and model_json(old_model) != model_json(new_model):
        raise InputError(
            f"the threshold is not on the scale of {new_model.name}. Specify a new threshold, or "
            "remove it."
        )


def _store_settings(
    connection: Connection, action: str, settings: ProgrammeSettings, model: Model
) -> None:
    text = model_json(model)
    row = connection.execute("SELECT id FROM models WHERE json = ?", (text,)).fetchone()
    if row is None:
        row = connection.execute(
            "INSERT INTO models (title, json) VALUES (?, ?) RETURNING id", (model.title, text)
        ).fetchone()
    connection.execute(
        "INSERT INTO settings (model, json) VALUES (?, ?)", (row["id"], settings.model_dump_json())
    )
    details = settings.model_dump()
    append_log(connection, get_system_user(), action, model=model.name, **details)
