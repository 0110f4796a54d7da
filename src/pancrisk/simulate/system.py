"""`simulate`: synthetic health records or a synthetic table, with the true risks."""

import math
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np

from pancrisk.errors import InputError, format_suggestion
from pancrisk.simulate.batch import simulate_batch
from pancrisk.simulate.faults import check_faults
from pancrisk.simulate.formats import aurum, fhir, linked, meds, omop
from pancrisk.simulate.population import SimulationConfig
from pancrisk.simulate.rates import SITES
from pancrisk.simulate.table import draw_table
from pancrisk.spec.loading import StudySource, load_study
from pancrisk.spec.simulation import Simulation
from pancrisk.tables import write_table
from pancrisk.tables.simulation_marker import mark_simulated
from pancrisk.utils.atomic_write import atomic_directory
from pancrisk.utils.limits import MAX_SIMULATED_PEOPLE
from pancrisk.utils.parallel import map_threads
from pancrisk.utils.progress import track_progress

_WRITERS = {"omop": omop, "meds": meds, "fhir": fhir, "aurum": aurum}
_FORMATS_WITH_ENTRY_DATES = ("fhir", "aurum")
_BATCH_SIZE = 10_000
_MAX_ENRICHMENT = 1000
_TABLE_FILE, _TRUTH_DIRECTORY = "table.csv", "truth"


@dataclass(frozen=True, slots=True, kw_only=True)
class Simulated:
    """The output of `simulate`.

    Attributes
    ----------
    data : Path
        The directory of records, or the table.
    truth : Path
        A directory of Parquet files, with `person_id`, `index_date` (for records) and `risk`.
    people : int
        The number of people.
    records : int or None
        The number of events written; None for a table.
    cases : int or None
        The number who develop the cancer, including those outside a study's cohort or horizon.
    note : str
        The statement that marks the data as simulated.
    """

    data: Path
    truth: Path
    people: int
    records: int | None = None
    cases: int | None = None
    note: str


def simulate(
    folder: str | PathLike[str],
    *,
    people: int | None = None,
    seed: int = 0,
    study: StudySource | None = None,
    format: str | None = None,
    enrich: float = 1.0,
    site: int = 1,
) -> Simulated:
    """Write the population that a study's `[simulation]` describes, or a general population.

    Parameters
    ----------
    folder : str or path-like
        The output directory.
    people : int, optional
        The number of people. By default, the study's.
    seed : int, default 0
        The seed of the random number generator.
    study : StudySource, optional
        A study, its file, or the name of a bundled study.
    format : str, optional
        "omop", "meds", "fhir", "aurum" or "table". By default, "table" if the study simulates only
        a table, and otherwise "omop".
    enrich : float, default 1.0
        A multiplier of the cancer hazard.
    site : int, default 1
        1 or 2. Site 2 has older people, mostly men, other units and fewer recorded symptoms.

    Returns
    -------
    Simulated
    """
    plan = Simulation() if study is None else load_study(study).simulation
    people = plan.people if people is None else people
    format = (format or ("table" if plan.columns and plan.entry is None else "omop")).lower()
    _check_arguments(plan, people, seed, format, enrich, site)
    check_faults(plan)
    note = f"These {people:,} people were simulated by pancrisk (seed {seed}). None is real."
    if enrich != 1:
        note += f" Cancer was made {enrich:g} times as common, so the risks are not realistic."
    output_directory, records, cases = Path(folder), None, None
    with atomic_directory(output_directory) as staging_directory:
        mark_simulated(staging_directory, note)
        if format == "table":
            table, truth = draw_table(plan, people, np.random.default_rng(seed))
            write_table(table, staging_directory / _TABLE_FILE, simulated=note)
            linked.write_part(truth, staging_directory / _TRUTH_DIRECTORY, 0)
        else:
            has_entry_dates = plan.late_entries and format in _FORMATS_WITH_ENTRY_DATES
            setting = SimulationConfig(plan, enrich, site, has_entry_dates)
            records, cases = _write_records(staging_directory, setting, people, seed, format)
    data = output_directory / _TABLE_FILE if format == "table" else output_directory
    return Simulated(
        data=data,
        truth=output_directory / _TRUTH_DIRECTORY,
        people=people,
        records=records,
        cases=cases,
        note=note,
    )


def _write_records(
    directory: Path, setting: SimulationConfig, person_count: int, seed: int, format: str
) -> tuple[int, int]:
    writer, batch_count = _WRITERS[format], math.ceil(person_count / _BATCH_SIZE)
    writer.write_metadata(directory, setting)
    with track_progress(f"Simulating {person_count:,} people", batch_count) as advance:

        def write_batch(batch_index: int) -> tuple[int, int]:
            first_index = batch_index * _BATCH_SIZE
            rng = np.random.default_rng([seed, setting.site_number, batch_index])
            batch = simulate_batch(
                setting, first_index, min(_BATCH_SIZE, person_count - first_index), rng
            )
            writer.write_batch(directory, batch, batch_index)
            linked.write_part(batch.truth, directory / _TRUTH_DIRECTORY, batch_index)
            advance()
            return len(batch.events), batch.cases

        # An invalid formula fails in the first batch, before the rest are started.
        records, cases = zip(
            write_batch(0), *map_threads(write_batch, range(1, batch_count)), strict=True
        )
    return sum(records), sum(cases)


def _check_arguments(
    plan: Simulation, person_count: int, seed: int, format: str, enrich: float, site: int
) -> None:
    formats = [*_WRITERS, "table"]
    if format not in formats:
        raise InputError(
            f"there is no format {format!r}.{format_suggestion(format, formats)} "
            f"The formats are: {', '.join(formats)}."
        )
    if not 1 <= person_count <= MAX_SIMULATED_PEOPLE:
        raise InputError(f"people must be from 1 to {MAX_SIMULATED_PEOPLE:,}, got {person_count}.")
    if seed < 0:
        raise InputError(f"seed must be a non-negative integer, got {seed}.")
    if not 0 < enrich <= _MAX_ENRICHMENT:
        raise InputError(f"enrich must be above 0 and at most {_MAX_ENRICHMENT}, got {enrich:g}.")
    if site not in SITES:
        raise InputError(f"site must be {' or '.join(map(str, SITES))}, got {site}.")
    if format == "table" and not plan.columns:
        raise InputError(
            "this study has no [simulation.columns] to draw a table from. Simulate records, and "
            "make the table with `pancrisk cohort`."
        )
    if format == "table" and (enrich != 1 or site != 1):
        raise InputError("enrich and site apply to records. For a table, change its formulas.")
    if format != "table" and plan.columns and plan.entry is None:
        raise InputError(
            "this study simulates only a table. For records, specify entry in [simulation]."
        )
