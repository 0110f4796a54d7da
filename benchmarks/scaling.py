"""Time and peak memory of whole commands, on simulated records of growing size.

python -m benchmarks.scaling --plot scaling.png
"""

import argparse
import tempfile
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

from benchmarks.processes import measure_command

COMMANDS = {
    "cohort": "cohort prediabetes records --out cohort.parquet",
    "run --quick": "run prediabetes records --out results --quick",
    "worklist": "worklist boursi-prediabetes records --on 2017-03-01 --out list.csv",
}


def plot_measurements(sizes, measurements, path):
    figure = Figure((8, 3.6), dpi=110, layout="constrained")
    figure.suptitle("Whole commands on simulated OMOP records")
    for index, (axes, label) in enumerate(
        zip(figure.subplots(1, 2), ("Seconds", "Peak GB"), strict=True)
    ):
        for (name, figures), marker in zip(measurements.items(), "os^", strict=True):
            axes.loglog(
                sizes, [measurement[index] for measurement in figures], marker=marker, label=name
            )
        top = max(figures[-1][index] for figures in measurements.values())
        axes.loglog(
            sizes,
            [top * size / sizes[-1] for size in sizes],
            ":",
            color="grey",
            label="proportional",
        )
        axes.set(xlabel="People", ylabel=label)
        axes.set_xticks(sizes[::2], [f"{size:,}" for size in sizes[::2]])
        axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    figure.legend(
        *axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False
    )
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--people", type=int, nargs="+", default=[20_000, 60_000, 200_000, 600_000, 2_000_000]
    )
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    measurements = {name: [] for name in COMMANDS}
    for people in options.people:
        with tempfile.TemporaryDirectory() as directory:
            measure_command(
                f"simulate records --study prediabetes --people {people}", cwd=directory
            )
            for name, command in COMMANDS.items():
                seconds, _, peak = measure_command(command, cwd=directory)
                measurements[name].append((seconds, peak))
                print(
                    f"{people:>10,} people  {name:<12}{seconds:>7.1f} s{peak:>6.2f} GB", flush=True
                )
    if options.plot:
        plot_measurements(options.people, measurements, options.plot)


if __name__ == "__main__":
    main()
