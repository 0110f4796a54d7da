from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pancrisk.cli.options import Cache, Jobs, Memory, Seed, Spark
lazy from pancrisk.cli.job_summary import print_job_summary
lazy from pancrisk.jobs import validate
lazy from pancrisk.pipeline.pooling.sums_file import SUMS_FILE, load_sums
lazy from pancrisk.report.pooling.site_output import describe_sums
lazy from pancrisk.report.rendering.writer import get_internal_directory


def command(
    model: Annotated[str, Argument(help="A model file, or a published model's name.")],
    data: Annotated[str, Argument(help="A table, or a set of records.")],
    out: Annotated[Path, Option(help="The directory for the report.")],
    site: Annotated[
        Path | None, Option(help="A site file: how these data differ from the development data.")
    ] = None,
    recalibrate: Annotated[
        bool, Option("--recalibrate", help="Also write a recalibrated model.")
    ] = False,
    seed: Seed = 0,
    jobs: Jobs = None,
    memory: Memory = None,
    cache: Cache = None,
    spark: Spark = None,
    predictions: Annotated[
        Path | None, Option(help="Write each person's risk to this file, outside --out.")
    ] = None,
) -> None:
    """Validate a model on another site's data, and optionally recalibrate it."""
    document = validate(
        model,
        data,
        out,
        site=site,
        recalibrate=recalibrate,
        seed=seed,
        jobs=jobs,
        memory=memory,
        spark=spark,
        predictions=predictions,
    )
    print_job_summary(document, out)
    if (sums_path := get_internal_directory(out) / SUMS_FILE).exists():
        print(f"For a joint fit: {sums_path}. {describe_sums(load_sums(sums_path))}")
