"""Scoring one patient as a whole process, scoring a file, and reading a wide table."""

import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.harness import Workload, benchmark
from pancrisk.model import load_model
from pancrisk.scoring.batch import score_file
from pancrisk.spec.table_options import TableOptions
from pancrisk.tables import read_table
from pancrisk.utils.temp_directories import PrivateDirectory

PATIENT = "age=70 bmi=26 ppi=yes total_cholesterol=5 ldl=116mg/dL alp=90 alt=30"


@benchmark("score-one", "one patient, whole process; within 5× of importing NumPy", target=1 / 5)
def score_one(scale):
    command = Path(sysconfig.get_path("scripts")) / "pancrisk"

    def process(*argv):
        return lambda: subprocess.run(argv, capture_output=True, check=True).returncode

    return Workload(
        process(command, "score", "boursi-prediabetes", *PATIENT.split()),
        {"import numpy": process(sys.executable, "-c", "import numpy")},
    )


def create_patients(rows):
    random = np.random.default_rng(1)
    return pl.DataFrame(
        {
            "id": np.arange(rows),
            "age": random.integers(35, 95, rows),
            "bmi": random.uniform(18, 45, rows).round(1),
            "ppi": random.choice(["yes", "no"], rows),
            "total_cholesterol": random.uniform(3, 8, rows).round(1),
            "ldl": random.uniform(1, 5, rows).round(2),
            "alp": random.integers(30, 300, rows),
            "alt": random.integers(5, 120, rows),
        }
    )


def score_table(ending, read, write):
    def build(scale):
        directory, model = PrivateDirectory(), load_model("boursi-prediabetes")
        source = directory.path / f"in.{ending}"
        write(create_patients(int(1_000_000 * scale)), source)

        def run_pancrisk():
            out = directory.path / f"pancrisk.{ending}"
            return score_file(model, source, out, TableOptions()).results.height

        def polars():
            frame = read(source)
            write(frame, directory.path / f"polars.{ending}")
            return frame.height

        return Workload(run_pancrisk, {"Polars read and write": polars})

    work = f"1M rows of {ending}; within 4× of reading and writing the file"
    benchmark(f"score-{ending}", work, target=1 / 4)(build)


score_table("csv", pl.read_csv, pl.DataFrame.write_csv)
score_table("parquet", pl.read_parquet, pl.DataFrame.write_parquet)


@benchmark("read-wide", "1.8M × 500 Parquet to typed columns", target=1 / 2, shape=True)
def read_wide(scale):
    directory, rows, random = PrivateDirectory(), int(1_800_000 * scale), np.random.default_rng(1)
    lab = pl.Series(random.lognormal(size=rows), dtype=pl.Float32)
    lab = lab.set(pl.Series(random.random(rows) < 0.3), None)
    flag = pl.Series(random.random(rows) < 0.05).cast(pl.Int8)
    columns = {f"x{index}": flag if index % 2 else lab for index in range(500)}
    pl.DataFrame(columns).write_parquet(directory.path / "wide.parquet")

    def polars():
        frame = pl.read_parquet(directory.path / "wide.parquet")
        return len([frame.drop_in_place(name).to_numpy() for name in columns])

    return Workload(
        lambda: len(read_table(directory.path / "wide.parquet").columns),
        {"Polars to NumPy": polars},
        input_bytes=rows * 250 * 5,
        once=True,
    )
