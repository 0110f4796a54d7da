"""From OMOP records in Parquet to an analysis table of 524 features."""

import atexit
import shutil
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.harness import Workload, benchmark
from pancrisk.cohort import build_cohort
from pancrisk.records import open_records
from pancrisk.spec.cohort import Cohort
from pancrisk.spec.concepts import ConceptSpec
from pancrisk.spec.features import Feature

CONDITIONS, DRUGS, LABS = range(10, 90), range(1000, 1030), range(2000, 2028)
INDEX, OUTCOME = 1, 2
WINDOWS = {"a": (0, 182), "b": (183, 365), "c": (366, 730), "d": (731, 9999)}
FIRST_DAY, LAST_DAY = 14_610, 19_722  # 2010 to 2023
PEOPLE_IN_A_FILE = 100_000
# Each table, the start of its columns' names, its date, its concepts and its rows for a person.
TABLES = (
    ("condition_occurrence", "condition", "condition_start_date", CONDITIONS, 43),
    ("drug_exposure", "drug", "drug_exposure_start_date", DRUGS, 20),
    ("measurement", "measurement", "measurement_date", LABS, 36),
)


def write_records(people):
    """100 records each. A quarter have codes of no interest, and a few concepts are common."""
    directory = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    random = np.random.default_rng(1)

    def write(table, start, **columns):
        (directory / table).mkdir(exist_ok=True)
        frame = pl.DataFrame(columns)
        frame = frame.with_columns(pl.col("^.*_date$").cast(pl.Int32).cast(pl.Date))
        frame.write_parquet(directory / table / f"{start}.parquet")

    for start in range(0, people, PEOPLE_IN_A_FILE):
        ids = np.arange(start, min(start + PEOPLE_IN_A_FILE, people))
        same = np.ones(len(ids), np.int64)
        born = random.integers(1930, 1975, len(ids))
        write("person", start, person_id=ids, gender_concept_id=8507 * same, year_of_birth=born)
        write(
            "observation_period", start, person_id=ids,
            observation_period_start_date=FIRST_DAY * same, observation_period_end_date=LAST_DAY * same,
        )  # fmt: skip
        for table, prefix, dated, concepts, rows_per_person in TABLES:
            person = np.repeat(ids, rows_per_person)
            size, weights = len(person), 1 / np.arange(3, len(concepts) + 3)
            concept = random.choice(concepts, size, p=weights / weights.sum())
            concept = np.where(
                random.random(size) < 0.25, random.integers(5000, 9000, size), concept
            )
            days = random.integers(FIRST_DAY, LAST_DAY, size)
            columns = {"person_id": person, f"{prefix}_concept_id": concept, dated: days}
            if prefix == "condition":
                extra = {
                    "person_id": np.r_[ids, ids[::100]],
                    "condition_concept_id": np.r_[INDEX * same, OUTCOME * same[::100]],
                    dated: random.integers(LAST_DAY - 2000, LAST_DAY, len(ids) + len(ids[::100])),
                }
                columns = {name: np.r_[values, extra[name]] for name, values in columns.items()}
            if prefix == "measurement":
                columns["value_as_number"] = random.normal(50, 10, size).round(1)
                columns["unit_concept_id"] = np.full(size, 8753)
            write(table, start, **columns)
    return directory


CONCEPTS = {f"c{n}": ConceptSpec(codes={"OMOP": [n]}) for n in (1, 2, *CONDITIONS, *DRUGS)}
CONCEPTS |= {
    f"c{n}": ConceptSpec(codes={"OMOP": [n]}, unit="mmol/L", plausible=(0, 200)) for n in LABS
}
COHORT = {"index": "c1", "outcome": {"events": "c2", "follow_up": 730}, "registered": 365}
FEATURES = {
    "flags": Feature(each=[f"c{n}" for n in (*CONDITIONS, *DRUGS)], windows=WINDOWS),
    "labs": Feature(each=[f"c{n}" for n in LABS], take=["last", "change", "rate"], window=730),
}


def run_pancrisk(directory, memory=None):
    with open_records(directory, None, CONCEPTS, memory=memory) as records:
        table = build_cohort(records, Cohort.model_validate(COHORT), FEATURES).table
    return digest(column.values for column in list(table.columns.values())[2:])


def digest(columns):
    """Enough of each column to show that it is the same, row for row."""
    return [
        np.nansum(values[::101] * np.arange(len(values[::101]), dtype=float)) for values in columns
    ]


def with_pandas(directory):
    import pandas as pd
    import pyarrow.parquet as pq

    def read(table, prefix, dated, *_):
        frame = pq.read_table(directory / table)
        frame = frame.set_column(
            frame.schema.get_field_index(dated), "day", frame[dated].cast("int32")
        )
        return frame.to_pandas().rename(columns={f"{prefix}_concept_id": "concept"})

    conditions, drugs, labs = (read(*table) for table in TABLES)
    first = [conditions[conditions.concept == n].groupby("person_id").day.min() for n in (1, 2)]
    people = pd.DataFrame({"index": first[0]}).join(first[1].rename("outcome"))
    periods = pq.read_table(directory / "observation_period").to_pandas(date_as_object=False)
    periods = periods.set_index("person_id").astype("datetime64[s]").astype("int64") // 86_400
    people = people.join(periods.set_axis(["start", "end"], axis=1))
    people = people[(people["index"] - people.start >= 365) & ~(people.outcome <= people["index"])]
    last = np.minimum(people.end, people["index"] + 730)
    outcome_columns = [
        (people.outcome <= last).to_numpy(),
        (np.fmin(people.outcome, last) - people["index"]).to_numpy(),
    ]
    people = people[["index"]].assign(row=np.arange(len(people)))

    def before(events, concepts, furthest):
        events = events[events.concept.isin(concepts)].join(people, on="person_id", how="inner")
        events = events.assign(ago=events["index"] - events.day)
        return events[events.ago.between(0, furthest)]

    names = pd.Index([*CONDITIONS, *DRUGS])
    events = before(pd.concat([conditions, drugs]), names, 9999)
    window = pd.cut(events.ago, [-1, *(far for _, far in WINDOWS.values())], labels=False)
    flags = np.zeros((len(names) * len(WINDOWS), len(people)), np.int8)
    flags[names.get_indexer(events.concept) * len(WINDOWS) + window, events.row] = 1

    labs = before(
        labs[(labs.unit_concept_id == 8753) & labs.value_as_number.between(0, 200)], LABS, 730
    )
    daily = labs.groupby(["concept", "row", "ago"]).value_as_number.agg(["min", "max"])
    daily = ((daily["min"] + daily["max"]) / 2).rename("value").reset_index("ago")
    groups = daily.groupby(["concept", "row"])
    return digest(
        [*outcome_columns, *flags, *_lab_columns(groups.first(), groups.last(), len(people))]
    )


def _lab_columns(latest, earliest, people):
    days = (earliest.ago - latest.ago).where(lambda days: days > 0)
    change = (latest.value - earliest.value).where(days.notna())
    concept, row = (latest.index.get_level_values(level) for level in ("concept", "row"))
    columns = np.full((len(LABS), 3, people), np.nan)
    columns[concept - LABS[0], :, row] = np.c_[latest.value, change, change * 365.25 / days]
    return columns.reshape(-1, people)


def with_polars(directory):
    def read(table, prefix, dated, *_):
        names = {f"{prefix}_concept_id": "concept", dated: "day"}
        return pl.scan_parquet(directory / table).rename(names).cast({"day": pl.Int32})

    conditions, drugs, labs = (read(*table) for table in TABLES)
    concept, day, ago, value = map(pl.col, ("concept", "day", "ago", "value_as_number"))
    index, outcome = pl.col("index"), pl.col("outcome")
    last = pl.min_horizontal(pl.col("observation_period_end_date").cast(pl.Int32), index + 730)
    people = (
        conditions.filter(concept <= OUTCOME)
        .group_by("person_id")
        .agg(index=day.filter(concept == INDEX).min(), outcome=day.filter(concept == OUTCOME).min())
        .join(pl.scan_parquet(directory / "observation_period"), on="person_id")
        .filter(index - pl.col("observation_period_start_date").cast(pl.Int32) >= 365)
        .filter((outcome > index).fill_null(True))
        .with_columns(
            event=(outcome <= last).fill_null(False), time=pl.min_horizontal(outcome, last) - index
        )
        .sort("person_id")
        .with_row_index("row")
        .collect()
    )

    def before(events, concepts, furthest):
        events = events.filter(concept.is_in(list(concepts))).join(people.lazy(), on="person_id")
        return events.with_columns(ago=index - day).filter(ago.is_between(0, furthest))

    names = [*CONDITIONS, *DRUGS]
    window = pl.sum_horizontal(ago > far for _, far in WINDOWS.values())
    flag_index = concept.replace_strict(names, range(len(names))) * len(WINDOWS) + window
    flag_rows = (
        before(pl.concat([conditions, drugs]), names, 9999)
        .select("row", flag_index=flag_index)
        .collect()
    )
    flags = np.zeros((len(names) * len(WINDOWS), len(people)), np.int8)
    flags[flag_rows["flag_index"].to_numpy(), flag_rows["row"].to_numpy()] = 1

    usable = labs.filter(pl.col("unit_concept_id") == 8753, value.is_between(0, 200))
    days = pl.when(pl.col("days") > 0).then("days")
    change = pl.when(days > 0).then(pl.col("last") - pl.col("first"))
    lab_rows = (
        before(usable, LABS, 730)
        .group_by("concept", "row", "ago")
        .agg((value.min() + value.max()) / 2)
        .group_by("concept", "row")
        .agg(last=value.min_by(ago), first=value.max_by(ago), days=ago.max() - ago.min())
        .select("concept", "row", "last", change=change, rate=change * 365.25 / days)
        .collect()
    )
    columns = np.full((len(LABS), 3, len(people)), np.nan)
    columns[lab_rows["concept"].to_numpy() - LABS[0], :, lab_rows["row"].to_numpy()] = lab_rows[
        :, 2:
    ].to_numpy()
    outcome_columns = [people["event"].to_numpy(), people["time"].to_numpy()]
    return digest([*outcome_columns, *flags, *columns.reshape(-1, len(people))])


@benchmark("records", "524 features from 20M records, against pandas", target=2)
def records(scale):
    directory = write_records(int(200_000 * scale))
    return Workload(lambda: run_pancrisk(directory), {"pandas": lambda: with_pandas(directory)})


@benchmark("records-polars", "the same, beside a Polars script", target=1)
def records_polars(scale):
    directory = write_records(int(200_000 * scale))
    return Workload(lambda: run_pancrisk(directory), {"Polars": lambda: with_polars(directory)})


@benchmark("records-100m", "524 features from 100M records, with --memory 4GB", shape=True)
def records_100m(scale):
    directory = write_records(int(1_000_000 * scale))
    return Workload(lambda: run_pancrisk(directory, "4GB"), {}, once=True)
