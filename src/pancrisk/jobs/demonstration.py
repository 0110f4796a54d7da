"""`demo`: simulate records and run a study on them."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from pancrisk.errors import InputError
from pancrisk.jobs.development import run
from pancrisk.jobs.history_replay import replay
from pancrisk.jobs.lifecycle import StrPath
from pancrisk.jobs.validation import validate
from pancrisk.model import Model
from pancrisk.report.job_result import JobResult, insert_section
from pancrisk.report.rendering.writer import (
    check_report_directories,
    get_internal_directory,
)
from pancrisk.spec.loading import StudySource, list_bundled_studies, load_study
from pancrisk.spec.simulation import DemoReplay
from pancrisk.utils.progress import log_progress, log_warning
from pancrisk.utils.temp_directories import create_private_directory
lazy from pancrisk.cohort.extraction import build_study_cohort
lazy from pancrisk.fitting.recipe import Recipe
lazy from pancrisk.pipeline.training_scope import describe_training_scope
lazy from pancrisk.report.replay.demo_section import build_replay_section
lazy from pancrisk.simulate import simulate


def demo(
    study: StudySource = "prediabetes",
    out: StrPath | None = "demo",
    *,
    people: int | None = None,
    seed: int = 0,
    full: bool = False,
    as_published: bool = False,
) -> JobResult:
    """Simulate a health system, with cancer made commoner than it is, and run a study on it.

    If the study has `[simulation.second_site]`, its model is then validated and recalibrated in a
    second health system. That report is written beside `out`, with the suffix `-second-site`.
    With `[simulation.replay]`, the model is replayed on new people, with the suffix `-replay`, and the
    main report shows its gain over the comparators.

    Parameters
    ----------
    study, out, seed, as_published
        As for `run`.
    people : int, optional
        The number of people to simulate. The default is in the study's `[simulation]`.
    full : bool, default False
        Use the study's full resampling and tuning.

    Returns
    -------
    JobResult
    """
    settings = load_study(study).simulation
    person_count = people or settings.people
    second_out = replay_out = None
    if out is not None:
        check_report_directories(Path(out))
        if settings.second_site is not None:
            check_report_directories(second_out := get_sibling_directory(Path(out), "second-site"))
        if settings.replay is not None:
            check_report_directories(replay_out := get_sibling_directory(Path(out), "replay"))
    simulate_site = partial(simulate, people=person_count, study=study, enrich=settings.enrich)
    with create_private_directory() as directory:
        log_progress(f"Simulating {person_count:,} people")
        simulation = simulate_site(directory / "data", seed=seed)
        log_progress(simulation.note)
        run_out = out if settings.replay is None else None
        result = run(
            study, simulation.data, run_out, seed=seed, quick=not full, as_published=as_published
        )
        if settings.replay is not None:
            log_progress(f"Simulating {person_count:,} new people for the replay")
            data = simulate_site(directory / "replay", seed=seed + 2).data
            fit = partial(fit_comparator, records=simulation.data, seed=seed, quick=not full)
            try:
                result = _add_replay(result, settings.replay, fit, data, replay_out)
            except InputError as error:  # as when a small `people` gives too few cases
                log_warning(f"The replay has no report. {error}")
            if out is not None:
                log_progress("Writing the report")
                result.save(out)
        if settings.second_site is not None and result.model is not None:
            log_progress(f"Simulating {person_count:,} people in a second health system")
            data = simulate_site(directory / "second", seed=seed + 1, site=2).data
            try:
                result.second_site = validate(
                    result.model,
                    data,
                    second_out,
                    site=settings.second_site,
                    recalibrate=True,
                    seed=seed,
                )
            except InputError as error:  # as when a small `people` gives too few cases
                log_warning(f"The second health system has no report. {error}")
        return result


def fit_comparator(study_name: str, records: Path, seed: int, quick: bool) -> Model:
    """Return the model that the bundled study `study_name` saves, fitted without validation."""
    log_progress(f"Fitting {study_name}")
    study = load_study(study_name).quick() if quick else load_study(study_name)
    cohort = build_study_cohort(study, records, seed=seed)
    model = Recipe(study, seed).fit(cohort.table)
    scope = describe_training_scope(cohort.table, model.horizon, cohort.population_fingerprint)
    return model.replace_fields(name=study_name, provenance=model.provenance | scope)


def _add_replay(
    result: JobResult,
    options: DemoReplay,
    fit_study: Callable[[str], Model],
    records: Path,
    output_directory: Path | None,
) -> JobResult:
    """Replay the saved model of `result`, and return `result` with a section on the replay."""
    models = {model.name: model for model in result.internal.models.values()}
    arguments = options.model_dump()
    for key in ("compare", "compare_once"):
        for name in arguments[key]:
            if name not in models and name in list_bundled_studies():
                models[name] = fit_study(name)
        arguments[key] = [models.get(name, name) for name in arguments[key]]
    saved_model = result.internal.models["model.json"]
    replayed = replay(saved_model, records, output_directory, **arguments)
    combined = insert_section(result, build_replay_section(replayed, replayed.internal))
    combined.replay = replayed
    return combined


def get_sibling_directory(output_directory: Path, suffix: str) -> Path:
    """Return the directory beside `output_directory` for a further report of `demo`."""
    name = get_internal_directory(output_directory).name.removesuffix(".internal")
    return get_internal_directory(output_directory).with_name(f"{name}-{suffix}")
