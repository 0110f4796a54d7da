from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pancrisk.cli.options import AsPublished, Cache, Jobs, Memory, Seed, Spark
lazy from pancrisk.cli.job_summary import print_job_summary
lazy from pancrisk.jobs import run


def command(
    study: Annotated[str, Argument(help="A study file, or a bundled study's name.")],
    data: Annotated[str, Argument(help="A table, or a set of records.")],
    out: Annotated[Path, Option(help="The directory for the report and the model.")],
    seed: Seed = 0,
    as_published: AsPublished = False,
    quick: Annotated[bool, Option("--quick", help="Use few resamples, for a preview.")] = False,
    jobs: Jobs = None,
    memory: Memory = None,
    cache: Cache = None,
    spark: Spark = None,
    predictions: Annotated[
        Path | None, Option(help="Write each person's held-out risk to this file, outside --out.")
    ] = None,
) -> None:
    """Fit and validate a study's models, and write the report."""
    document = run(
        study,
        data,
        out,
        seed=seed,
        as_published=as_published,
        quick=quick,
        jobs=jobs,
        memory=memory,
        spark=spark,
        predictions=predictions,
    )
    print_job_summary(document, out)
