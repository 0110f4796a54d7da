"""Time `programme update` on a large synthetic population, while a coordinator edits statuses.

    python -m benchmarks.programme_load [--people 100000]

A last update is killed during its commit. Exits with status 1 if an edit is lost or refused, or if
the killed update leaves part of a list.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from datetime import timedelta
from pathlib import Path

import numpy as np
import polars as pl

from pancrisk.programme import ProgrammeFile, create_programme, get_lists, set_status
from tests.populations import EVENT_CODES, INDEX_DATE, parse_population, write_omop_parquet
from tests.programme.builders import SURVEILLANCE_MODEL

CAPACITY = 500
RESULTS_PER_TEST = 4
EDIT_INTERVAL_SECONDS = 0.1


def write_population(directory: Path, person_count: int) -> Path:
    """Write OMOP records in which everyone is eligible, with results of three tests."""
    directory.mkdir()
    write_omop_parquet(parse_population("case | | | cancer@100"), directory)
    rng, person_ids = np.random.default_rng(0), np.arange(1, person_count + 1)
    for name in ("person", "observation_period"):
        path = directory / f"{name}.parquet"
        pl.read_parquet(path)[[0] * person_count].with_columns(person_id=person_ids).write_parquet(
            path
        )
    row_count = person_count * RESULTS_PER_TEST
    tests = {"hba1c": (38, "mmol/mol"), "weight": (80, "kg"), "haemoglobin": (135, "g/L")}
    pl.concat(
        pl.DataFrame(
            {
                "person_id": np.tile(person_ids, RESULTS_PER_TEST),
                "measurement_concept_id": EVENT_CODES[name][1],
                "measurement_date": np.datetime64(INDEX_DATE) + rng.integers(-700, 100, row_count),
                "value_as_number": (mean * rng.normal(1, 0.1, row_count)).round(1),
                "unit_source_value": unit,
            }
        )
        for name, (mean, unit) in tests.items()
    ).write_parquet(directory / "measurement.parquet")
    return directory


def start_update(programme: ProgrammeFile, records: Path, month_index: int) -> subprocess.Popen:
    on, out = INDEX_DATE + timedelta(30 * month_index), records.with_name(f"{month_index}.xlsx")
    command = [sys.executable, "-c", "from pancrisk.cli.app import main; main()", "programme"]
    arguments = ["update", programme.path, records, "--on", str(on), "--out", out]
    return subprocess.Popen([*command, *arguments], stdout=subprocess.DEVNULL)


def edit_during_update(programme: ProgrammeFile, records: Path) -> bool:
    start, durations = time.perf_counter(), []
    with start_update(programme, records, 1) as process:
        while process.poll() is None and len(durations) < CAPACITY:
            edit_start = time.perf_counter()
            set_status(programme, len(durations) + 1, "declined", user="ann", expected_version=1)
            durations.append(time.perf_counter() - edit_start)
            time.sleep(EDIT_INTERVAL_SECONDS)
    with programme.read() as connection:
        query = "SELECT count(*) FROM current_entries WHERE status = 'declined'"
        (stored_count,) = connection.execute(query).fetchone()
    print(
        f"Second update: {time.perf_counter() - start:.1f} s. {stored_count} of {len(durations)} "
        f"edits during it were stored, and the slowest took {max(durations):.2f} s."
    )
    return process.returncode == 0 and stored_count == len(durations)


def kill_during_commit(programme: ProgrammeFile, records: Path) -> bool:
    """The file grows only during a commit, which its journal then makes reversible."""
    content = programme.path.read_bytes()
    with start_update(programme, records, 2) as process:
        while process.poll() is None and programme.path.stat().st_size == len(content):
            time.sleep(0.0005)
        process.kill()
    was_committing = Path(f"{programme.path}-journal").exists()
    list_count = len(get_lists(programme))
    is_intact = programme.path.read_bytes() == content if was_committing else list_count == 3
    print(
        f"Third update: killed {'during' if was_committing else 'after'} its commit. "
        f"The file has {list_count} lists, and is {'intact' if is_intact else 'NOT INTACT'}."
    )
    return is_intact


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=100_000)
    person_count = parser.parse_args().people
    with tempfile.TemporaryDirectory() as name:
        records = write_population(Path(name) / "records", person_count)
        path = Path(name) / "programme.db"
        programme = create_programme(path, SURVEILLANCE_MODEL, capacity=CAPACITY)
        start = time.perf_counter()
        start_update(programme, records, 0).wait()
        seconds, eligible_count = (
            time.perf_counter() - start,
            get_lists(programme)[0].eligible_count,
        )
        print(f"First update, of {eligible_count:,} eligible people: {seconds:.1f} s.")
        checks = [edit_during_update(programme, records), kill_during_commit(programme, records)]
    sys.exit(0 if all(checks) else 1)


if __name__ == "__main__":
    main()
