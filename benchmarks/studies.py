"""Run the five published studies at their papers' sizes, from simulated records to the report.

python -m benchmarks.studies                # all five, each with its defaults and then as published
python -m benchmarks.studies prediabetes
"""

import argparse
import tempfile

from benchmarks.processes import measure_command

# The number of people to simulate, such that the cohort has about the size of the paper's.
PERSON_COUNTS = {
    "resectability": 143,
    "iron-deficiency": 2_800,
    "prediabetes": 151_000,
    "new-onset-diabetes": 330_000,
    "general-population": 2_410_000,
}
SEED = 11


def time_study(study, directory):
    simulation = f"simulate records --study {study} --people {PERSON_COUNTS[study]} --seed {SEED}"
    measure_command(simulation, cwd=directory)
    data = "records/table.csv" if study == "resectability" else "records"
    usage = measure_command(f"run {study} {data} --out results --as-published", cwd=directory)
    print(
        f"{study:<20}{usage.seconds:>7.0f} s{usage.cpu_seconds:>7.0f} CPU s"
        f"{usage.peak_gigabytes:>6.1f} GB",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", choices=PERSON_COUNTS)
    for study in parser.parse_args().studies or PERSON_COUNTS:
        with tempfile.TemporaryDirectory() as directory:
            time_study(study, directory)


if __name__ == "__main__":
    main()
