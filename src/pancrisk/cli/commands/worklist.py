from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pancrisk.cli.options import Cache, Jobs, Memory, Spark
lazy from pancrisk.study.worklist import worklist


def command(
    model: Annotated[str, Argument(help="A model file, or a published model's name.")],
    records: Annotated[str, Argument(help="A directory of records, or a database.")],
    on: Annotated[str, Option(help="The date, as YYYY-MM-DD. Nothing dated later is used.")],
    out: Annotated[Path, Option(help="The list to write: CSV or Excel.")],
    threshold: Annotated[
        float | None, Option(help="List those at or above this risk (0 to 1) or these points.")
    ] = None,
    top: Annotated[
        int | None, Option("--top", "--capacity", help="List at most this many.")
    ] = None,
    previous: Annotated[Path | None, Option(help="An earlier list, to mark who is new.")] = None,
    study: Annotated[
        str | None, Option("--site", "--study", help="A site or study file that maps the records.")
    ] = None,
    jobs: Jobs = None,
    memory: Memory = None,
    cache: Cache = None,
    spark: Spark = None,
) -> None:
    """Rank the people who are eligible on a date by their risk."""
    result = worklist(
        model, records, on, out,
        threshold=threshold, top=top, previous=previous, study=study,
        jobs=jobs, memory=memory, spark=spark,
    )  # fmt: skip
    print(result)
