"""A cohort and its labels from MEDS, against ACES.

ACES needs older libraries, so install `es-aces` in an environment of its own and set
ACES_PYTHON to that environment's interpreter. Its imports are not timed.
"""

import atexit
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.harness import Workload, benchmark
from benchmarks.r_peer import PeerUnavailableError
from pancrisk.cohort import build_cohort
from pancrisk.records import open_records
from pancrisk.spec.cohort import Cohort

CODES = {
    "diabetes": "DIAGNOSIS//ICD//10//E119",
    "cancer": "DIAGNOSIS//ICD//10//C250",
    "pancreatitis": "DIAGNOSIS//ICD//10//K859",
}
COHORT = {
    "index": "type2_diabetes",
    "outcome": {"events": "pancreatic_cancer", "follow_up": 730},
    "rules": [{"exclude": "acute_pancreatitis", "window": 365}],
}
BOTH_ENDS = {"start_inclusive": True, "end_inclusive": True}
TASK = {
    "predicates": {name: {"code": code} for name, code in CODES.items()},
    "trigger": "diabetes",
    "windows": {
        "history": BOTH_ENDS | {"start": None, "end": "trigger", "has": {"cancer": "(None, 0)"}},
        "year": BOTH_ENDS
        | {"start": "end - 365d", "end": "trigger", "has": {"pancreatitis": "(None, 0)"}},
        "target": BOTH_ENDS
        | {"start": "trigger", "end": "start + 730d", "start_inclusive": False, "label": "cancer"},
    },
}
ACES = """
import sys
from pathlib import Path
import polars as pl
from aces import config, predicates, query
from omegaconf import DictConfig

folder = Path(sys.argv[1])
print("ready", flush=True)
for _ in sys.stdin:
    task = config.TaskExtractorConfig.load(config_path=folder / "task.yaml")
    shards = [{"standard": "meds", "path": str(path)} for path in folder.glob("data/*.parquet")]
    frames = (predicates.get_predicates_df(task, DictConfig(shard)) for shard in shards)
    found = pl.concat(query.query(task, frame).select("subject_id", "label") for frame in frames)
    ids = found["subject_id"]
    print(len(ids), ids.sum(), ids.filter(found["label"] > 0).sum(), flush=True)
"""


def write_meds(people, events_per_person=100, in_a_file=50_000):
    directory = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    (directory / "data").mkdir()
    (directory / "task.yaml").write_text(json.dumps(TASK), encoding="utf-8")
    random = np.random.default_rng(1)
    names = pl.Series(["MEDS_BIRTH", *CODES.values(), *(f"LAB//{n}//mg/dL" for n in range(2000))])
    for start in range(0, people, in_a_file):
        shape = (min(in_a_file, people - start), events_per_person)
        codes, days = random.integers(4, len(names), shape), random.integers(14_610, 19_722, shape)
        codes[:, :2], days[:, 0] = (0, 1), -7000
        codes[::20, 2], codes[::10, 3] = 2, 3
        pl.DataFrame(
            {
                "subject_id": np.repeat(start + np.arange(shape[0]), events_per_person),
                "time": pl.Series(days.ravel(), dtype=pl.Int32)
                .cast(pl.Date)
                .cast(pl.Datetime("us")),
                "code": names.gather(codes.ravel()),
                "numeric_value": random.normal(50, 10, codes.size).round(1).astype(np.float32),
            }
        ).sort("subject_id", "time").write_parquet(directory / "data" / f"{start}.parquet")
    return directory


@benchmark("meds-cohort", "a cohort and its labels from 20M MEDS events, against ACES", target=10)
def meds_cohort(scale):
    directory = write_meds(int(200_000 * scale))
    python, process = os.environ.get("ACES_PYTHON"), None
    if python:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        process = subprocess.Popen([python, "-c", ACES, directory], text=True, **pipes)
        atexit.register(process.kill)
        process.stdout.readline()

    def run_pancrisk():
        with open_records(directory) as records:
            table = build_cohort(records, Cohort.model_validate(COHORT)).table
        ids = np.array(table["person_id"].levels, np.int64)
        return len(ids), ids.sum(), ids[table["event"].values == 1].sum()

    def aces():
        if process is None:
            raise PeerUnavailableError("ACES_PYTHON is not set")
        print(file=process.stdin, flush=True)
        return [int(number) for number in process.stdout.readline().split()]

    return Workload(run_pancrisk, {"ACES": aces}, rtol=0, atol=0)
