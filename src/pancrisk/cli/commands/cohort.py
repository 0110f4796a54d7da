from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pancrisk.cli.options import Cache, Jobs, Memory, Spark
from pancrisk.errors import InputError
lazy from pancrisk.cohort.summary import describe_cohort
lazy from pancrisk.study import cohorts


def command(
    study: Annotated[str, Argument(help="A study file, or a bundled study's name.")],
    records: Annotated[str, Argument(help="A directory of records, or a database.")],
    out: Annotated[Path | None, Option(help="The table to write: CSV, Excel or Parquet.")] = None,
    why: Annotated[
        str | None, Option(help="Explain why the person with this ID is included or excluded.")
    ] = None,
    seed: Annotated[int, Option(help="Random seed for index dates and sampled rows.")] = 0,
    jobs: Jobs = None,
    memory: Memory = None,
    cache: Cache = None,
    spark: Spark = None,
) -> None:
    """Build a study's analysis table from records."""
    if out is None and why is None:
        raise InputError("specify --out FILE to write the table, or --why PERSON to explain one.")
    if why is not None:
        print(
            cohorts.explain_person(
                study, records, why, seed=seed, jobs=jobs, memory=memory, spark=spark
            )
        )
    if out is not None:
        built_cohort = cohorts.cohort(
            study, records, out, seed=seed, jobs=jobs, memory=memory, spark=spark
        )
        if why is not None:
            print()
        print(describe_cohort(built_cohort))
