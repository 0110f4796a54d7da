"""Time every job as a command, as a Python call and over HTTP, beside a baseline.

    python -m benchmarks.commands            # every input
    python -m benchmarks.commands tiny first-run

A command is timed as a whole process. A Python call is timed in this process, after the command has
compiled its kernels. The baseline is Polars reading the same files: in its own process beside a
command, and in this process beside a call.
"""

import argparse
import base64
import json
import os
import shutil
import tempfile
from contextlib import chdir
from pathlib import Path
from statistics import median

import numpy as np
import polars as pl
from fastapi.testclient import TestClient

import pancrisk
from benchmarks.bench_scoring import PATIENT, create_patients
from benchmarks.harness import time_call
from benchmarks.processes import measure_command, measure_script
from pancrisk.programme import (
    create_programme,
    record_statuses,
    report_programme,
    update_programme,
)
from pancrisk.serve.app import create_app
from pancrisk.simulate import simulate
from pancrisk.study.cohorts import cohort
from pancrisk.utils.limits import MAX_BATCH_PATIENTS, MAX_UPLOAD_ROWS
from pancrisk.utils.progress import suppress_logging

MODEL, STUDY, LIST_DATE = "boursi-prediabetes", "prediabetes", "2017-03-01"
SHORT_CALL_SECONDS = 3  # a shorter call is repeated, since its first run may import modules
READ_SCRIPT = """
import pathlib, polars
path = pathlib.Path({path!r})
for file in sorted(path.rglob("*.parquet")) if path.is_dir() else [path]:
    (polars.read_csv if file.suffix == ".csv" else polars.read_parquet)(file)
"""
MINIMAL_STUDY = """
outcome = { event = "event" }
predictors = { candidates = ["x*"] }
models = [{ kind = "logistic" }]
"""
RECORDS_JOBS = {
    "check records": lambda: pancrisk.check("records"),
    f"cohort {STUDY} records --out cohort.csv": lambda: cohort(STUDY, "records", "cohort.csv"),
    f"worklist {MODEL} records --on {LIST_DATE} --out list.csv": lambda: pancrisk.worklist(
        MODEL, "records", on=LIST_DATE, out="list.csv"
    ),
}


def time_job(command, call, input_path):
    """Print the timing of `command`, and of the equivalent Python `call` if there is one."""
    read_script = READ_SCRIPT.format(path=input_path)
    time_command(command, read_script)
    if call is not None:
        print_timing("  in Python", time_warm_call(call), time_warm_call(lambda: exec(read_script)))


def time_command(command, baseline_script="import numpy", **options):
    usage = measure_command(command, **options)
    baseline_seconds = measure_script(baseline_script).seconds
    print_timing(command, usage.seconds, baseline_seconds, usage.peak_gigabytes)


def time_warm_call(call):
    with suppress_logging():
        seconds = time_call(call)[0]
        if seconds > SHORT_CALL_SECONDS:
            return seconds
        return median(time_call(call)[0] for _ in range(3 if seconds < 0.5 else 1))


def print_timing(label, seconds, baseline_seconds=None, peak_gigabytes=None):
    ratio = "" if baseline_seconds is None else f"{seconds / baseline_seconds:,.1f}× baseline"
    memory = "" if peak_gigabytes is None else f"{peak_gigabytes:.2f} GB"
    print(f"  {label[:64]:<66}{seconds:>8.3f} s{ratio:>18}{memory:>10}", flush=True)


def time_health_system(person_count, enrich):
    time_command(f"simulate records --study {STUDY} --people {person_count} --enrich {enrich}")
    for command, call in RECORDS_JOBS.items():
        time_job(command, call, "records")
    time_analysis()
    time_programme(capacity=person_count // 1000 + 20)
    time_scoring(create_patients(person_count))


def time_analysis():
    time_job(
        f"run {STUDY} cohort.csv --out results --quick",
        lambda: pancrisk.run(STUDY, "cohort.csv", "results", quick=True),
        "cohort.csv",
    )
    # The second half of the cohort stands in for another site.
    table = pl.read_csv("cohort.csv", infer_schema=False)
    table.tail(table.height // 2).write_csv("south.csv")
    measure_command("validate results/model.json south.csv --out south")
    time_job(
        "validate results/model.json cohort.csv --out north",
        lambda: pancrisk.validate("results/model.json", "cohort.csv", "north"),
        "cohort.csv",
    )
    time_command("pool north south --out pooled")
    print_timing("  in Python", time_warm_call(lambda: pancrisk.pool(["north", "south"], "pooled")))


def time_programme(capacity):
    period = {"start": "2016-04-01", "end": LIST_DATE}
    time_job(
        f"replay {MODEL} records --start {period['start']} --end {period['end']} "
        f"--top {capacity} --out replay",
        lambda: pancrisk.replay(MODEL, "records", "replay", top=capacity, **period),
        "records",
    )
    time_command(f"programme create command.db {MODEL} --capacity {capacity}")
    create_programme("call.db", MODEL, capacity=capacity)
    months = iter(range(1, 13))  # repeating a date would do no work
    time_job(
        "programme update command.db records --on 2016-01-01 --out command.xlsx",
        lambda: update_programme("call.db", "records", f"2016-{next(months):02}-01", "call.xlsx"),
        "records",
    )
    time_command("programme record command.db command.xlsx")
    print_timing("  in Python", time_warm_call(lambda: record_statuses("call.db", "call.xlsx")))
    time_job(
        "programme report command.db records --out board",
        lambda: report_programme("command.db", "records", "board"),
        "records",
    )


def time_scoring(table):
    table.write_csv("patients.csv")
    time_job(
        f"score {MODEL} patients.csv --out scored.csv",
        lambda: pancrisk.score(MODEL, "patients.csv"),
        "patients.csv",
    )
    inputs = table.select(create_patients(1).columns[1:])
    batch = {"patients": inputs.head(MAX_BATCH_PATIENTS).to_dicts()}
    sheet = inputs.head(MAX_UPLOAD_ROWS)
    upload = {
        "filename": "patients.csv",
        "content": base64.b64encode(sheet.write_csv().encode()).decode(),
        "columns": {name: name for name in sheet.columns},
    }
    with TestClient(create_app(), "http://localhost") as client:
        label = f"  over HTTP, a batch of {len(batch['patients']):,}"
        time_request(client, label, f"/api/models/{MODEL}/batch", batch)
        label = f"  over HTTP, a spreadsheet of {sheet.height:,}"
        time_request(client, label, f"/spreadsheets/{MODEL}/score", upload)


def time_request(client, label, path, payload):
    """Print the timing of a POST request. The baseline decodes and encodes its JSON."""
    body, headers = json.dumps(payload), {"Content-Type": "application/json"}
    print_timing(
        label,
        time_warm_call(lambda: client.post(path, content=body, headers=headers).raise_for_status()),
        time_warm_call(lambda: json.dumps(json.loads(body))),
    )


def time_table(row_count, column_count):
    random = np.random.default_rng(column_count)
    x = random.normal(size=(row_count, column_count)).round(2)
    table = pl.DataFrame(x, [f"x{index}" for index in range(column_count)])
    event = random.random(row_count) < 1 / (1 + np.exp(2 - x[:, 0]))
    table.with_columns(event=event.astype(int)).write_csv("table.csv")
    Path("study.toml").write_text(MINIMAL_STUDY, encoding="utf-8")
    time_job(
        "run study.toml table.csv --out results",
        lambda: pancrisk.run("study.toml", "table.csv", "results"),
        "table.csv",
    )
    time_scoring(create_patients(row_count).hstack(table))


def time_long_history():
    """Time 2,000 people, of whom one has an additional 100,000 results and 100,000 visits."""
    simulate("records", study=STUDY, people=2000, enrich=40)
    person_id = int(cohort(STUDY, "records").table["person_id"].levels[0])
    for table, date_column in (
        ("measurement", "measurement_date"),
        ("visit_occurrence", "visit_start_date"),
    ):
        rows = pl.read_parquet(f"records/{table}").sample(100_000, with_replacement=True, seed=1)
        rows = rows.with_columns(person_id=pl.lit(person_id, rows.schema["person_id"]))
        rows.sort(date_column).write_parquet(f"records/{table}/long.parquet")
    for command, call in RECORDS_JOBS.items():
        time_job(command, call, "records")
    time_job("cohort general-population records --out wide.parquet", None, "records")


def time_commands_without_data():
    for command in (
        "--help",
        "models",
        f"new {STUDY}",
        f"score {MODEL} {PATIENT}",
        "sample-size --parameters 20 --prevalence 0.01",
        f"export {MODEL} --to sql",
        f"export {MODEL} --to html",
        f"update-lists {MODEL} {STUDY} --out updated.json",
    ):
        time_command(command)


def time_first_run():
    """Time a copy of the package with nothing compiled, as after installation, and then again."""
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(pancrisk.__file__).parent, "installed/pancrisk", ignore=ignored)
    environment = {**os.environ, "PYTHONPATH": str(Path("installed").resolve())}
    for _ in range(2):
        time_command("demo", env=environment)


INPUTS = {
    "no-data": time_commands_without_data,
    "tiny": lambda: time_health_system(2000, 40),
    "usual": lambda: time_health_system(151_000, 1),
    "tenfold": lambda: time_health_system(1_510_000, 1),
    "narrow": lambda: time_table(100_000, 3),
    "wide": lambda: time_table(10_000, 300),
    "long-history": time_long_history,
    "first-run": time_first_run,
}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("inputs", nargs="*", choices=INPUTS)
    for name in parser.parse_args().inputs or INPUTS:
        print(name, flush=True)
        with tempfile.TemporaryDirectory() as directory, chdir(directory):
            INPUTS[name]()


if __name__ == "__main__":
    main()
