"""The 524 features of `bench_records` for everyone on each of 60 monthly dates."""

from concurrent.futures import ThreadPoolExecutor
from datetime import date

import numpy as np
import polars as pl

from benchmarks import bench_records as one_date
from benchmarks.bench_records import CONDITIONS, DRUGS, LABS, OUTCOME, TABLES, WINDOWS
from benchmarks.harness import Workload, benchmark
from pancrisk.cohort.history import iter_cohort_blocks
from pancrisk.core.dates import to_day_number
from pancrisk.records import open_records
from pancrisk.spec.cohort import Cohort
from pancrisk.spec.schedule import list_dates

DATES = list_dates("1 month", date(2018, 1, 1), date(2022, 12, 1))
COHORT = {
    "index": {"every": "1 month"}, "start": DATES[0], "outcome": "c2", "registered": 365,
}  # fmt: skip
SAMPLE_INTERVAL = 1009


def compute_digest(person_ids, days, columns):
    """Return each column's sum over a sample of people, weighted by person and date."""
    rows = np.flatnonzero(person_ids % SAMPLE_INTERVAL == 0)
    weights = (person_ids[rows] + 1.0) * days[rows]
    return np.nansum(np.array([values[rows] for values in columns]) * weights, axis=1)


def run_pancrisk(directory):
    total, cohort = 0, Cohort.model_validate(COHORT)
    with open_records(directory, None, one_date.CONCEPTS) as records:
        for block in iter_cohort_blocks(records, cohort, one_date.FEATURES, {}, DATES):
            people, days, *features = block.table.columns.values()
            person_ids = np.array(people.levels, np.int64)[people.values]
            columns = [block.follow_up["event"], block.follow_up["time"], *features]
            total += compute_digest(person_ids, days.values, [item.values for item in columns])
    return total


def run_polars(directory):
    """Read, join and merge once. Each date then needs only filters, with no grouping, on a thread."""

    def scan(table, prefix, date_column, *_):
        names = {f"{prefix}_concept_id": "concept", date_column: "day"}
        return pl.scan_parquet(directory / table).rename(names).cast({"day": pl.Int32})

    conditions, drugs, labs = (scan(*table) for table in TABLES)
    concept, day, value, outcome = map(pl.col, ("concept", "day", "value", "outcome"))
    outcomes = conditions.filter(concept == OUTCOME).group_by("person_id").agg(outcome=day.min())
    people = (
        pl.scan_parquet(directory / "observation_period")
        .select(
            "person_id",
            start=pl.col("observation_period_start_date").cast(pl.Int32),
            end=pl.col("observation_period_end_date").cast(pl.Int32),
        )
        .join(outcomes, on="person_id", how="left")
        .sort("person_id")
        .with_row_index("person")
        .collect()
    )
    person_indices = people.lazy().select("person_id", "person")
    flag_concepts = [*CONDITIONS, *DRUGS]
    column = concept.replace_strict(flag_concepts, range(len(flag_concepts))) * len(WINDOWS)
    flag_events = (
        pl.concat([conditions, drugs])
        .filter(concept.is_in(flag_concepts))
        .join(person_indices, on="person_id")
        .select("day", pl.col("person").cast(pl.Int64), offset=column.cast(pl.Int64))
        .sort("day")
        .collect()
    )
    flag_days, flag_people, flag_columns = (series.to_numpy() for series in flag_events)
    is_same_series = (concept == concept.shift()) & (pl.col("person") == pl.col("person").shift())
    daily = (
        labs.rename({"value_as_number": "value"})
        .filter(concept.is_in(list(LABS)), value.is_between(0, 200), unit_concept_id=8753)
        .join(person_indices, on="person_id")
        .group_by("concept", "person", "day")
        .agg((value.min() + value.max()) / 2)
        .sort("concept", "person", "day")
        .with_columns(previous=pl.when(is_same_series).then(day.shift()).otherwise(-(10**6)))
        .with_columns(next=pl.when(is_same_series.shift(-1)).then(day.shift(-1)).otherwise(10**6))
        .collect()
        .lazy()
    )

    def compute_date(index_day):
        members = people.filter(
            pl.col("start") <= index_day - 365,
            pl.col("end") >= index_day,
            (outcome > index_day).fill_null(True),
        ).with_columns(
            event=(outcome <= pl.col("end")).fill_null(False),
            time=pl.min_horizontal(outcome, "end") - index_day,
        )
        # People who are not eligible write to a last row, which is then dropped.
        rows = np.full(len(people), len(members))
        rows[members["person"].to_numpy()] = np.arange(len(members))
        flags = np.zeros((len(flag_concepts) * len(WINDOWS), len(members) + 1), np.int8)
        for window, (nearest, furthest) in enumerate(WINDOWS.values()):
            start, stop = np.searchsorted(
                flag_days, [index_day - furthest, index_day - nearest + 1]
            )
            offsets = (flag_columns[start:stop] + window) * flags.shape[1]
            offsets += rows.take(flag_people[start:stop])
            flags.ravel()[offsets] = 1
        recent = daily.filter(day.is_between(index_day - 730, index_day))
        last, first = pl.collect_all(
            [
                recent.filter(pl.col("next") > index_day).select("concept", "person", day, value),
                recent.filter(pl.col("previous") < index_day - 730).select(day, value),
            ]
        )
        day_counts = (last["day"] - first["day"]).replace(0, None)
        rate = (last["value"] - first["value"]) * 365.25 / day_counts
        change = (last["value"] - first["value"]).set(day_counts.is_null(), None)
        measurements = np.full((len(LABS), 3, len(members) + 1), np.nan)
        lab_indices, lab_rows = (
            last["concept"].to_numpy() - LABS[0],
            rows[last["person"].to_numpy()],
        )
        for take, series in enumerate((last["value"], change, rate)):
            measurements[lab_indices, take, lab_rows] = series.to_numpy()
        columns = [members["event"].to_numpy(), members["time"].to_numpy(), *flags[:, :-1]]
        columns += [*measurements.reshape(-1, len(members) + 1)[:, :-1]]
        days = np.full(len(members), index_day)
        return compute_digest(members["person_id"].to_numpy(), days, columns)

    with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
        return sum(pool.map(compute_date, map(to_day_number, DATES)))


@benchmark("records-monthly", "524 features at 60 monthly dates, beside Polars", target=10)
def records_monthly(scale):
    directory = one_date.write_records(int(200_000 * scale))
    return Workload(lambda: run_pancrisk(directory), {"Polars": lambda: run_polars(directory)})
