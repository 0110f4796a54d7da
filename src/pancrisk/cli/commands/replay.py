from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pancrisk.cli.options import Cache, Jobs, Memory, Spark
lazy from pancrisk.cli.job_summary import print_job_summary
lazy from pancrisk.jobs import replay


def command(
    model: Annotated[str, Argument(help="A model file, or a published model's name.")],
    records: Annotated[str, Argument(help="A directory of records, or a database.")],
    start: Annotated[str, Option(help="The date of the first list, as YYYY-MM-DD.")],
    end: Annotated[str, Option(help="The latest date for a list, as YYYY-MM-DD.")],
    out: Annotated[Path, Option(help="The directory for the report.")],
    top: Annotated[
        int | None, Option("--top", "--capacity", help="Invite at most this many each month.")
    ] = None,
    threshold: Annotated[
        float | None, Option(help="Invite those at or above this risk (0 to 1) or these points.")
    ] = None,
    interval: Annotated[
        str, Option(help="The minimum time between two invitations of one person.")
    ] = "12 months",
    window: Annotated[
        str | None,
        Option(help="How long before diagnosis a scan can detect a cancer. Default: the horizon."),
    ] = None,
    compare: Annotated[
        list[str] | None,
        Option(help="A model or rule to compare at the same number of scans. Repeatable."),
    ] = None,
    compare_once: Annotated[
        list[str] | None, Option(help="Like --compare, but each person is scored only once.")
    ] = None,
    scan_cost: Annotated[float | None, Option(help="The cost of one scan.")] = None,
    site: Annotated[str | None, Option(help="A site or study file that maps the records.")] = None,
    jobs: Jobs = None,
    memory: Memory = None,
    cache: Cache = None,
    spark: Spark = None,
) -> None:
    """Estimate from past records which cancers monthly screening would have found."""
    document = replay(
        model, records, out,
        start=start, end=end, top=top, threshold=threshold, interval=interval, window=window,
        compare=compare or (), compare_once=compare_once or (), scan_cost=scan_cost, site=site,
        jobs=jobs, memory=memory, spark=spark,
    )  # fmt: skip
    print_job_summary(document, out)
