from typing import Annotated
lazy import json

from typer import Argument, Option

from pancrisk.cli.options import Cache, Jobs, Memory, Spark
lazy from pancrisk.study.check import check


def command(
    data: Annotated[str, Argument(help="Records (a directory or a database), or a table.")],
    study: Annotated[
        str | None,
        Option(help="Apply this study's settings, and check that the data meet its needs."),
    ] = None,
    concept: Annotated[
        list[str] | None, Option(help="Show the codes that match this concept. Repeatable.")
    ] = None,
    out: Annotated[
        str | None, Option(help="Write a workbook (.xlsx) for clinical review of the code lists.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    jobs: Jobs = None,
    memory: Memory = None,
    cache: Cache = None,
    spark: Spark = None,
) -> None:
    """Report what was read from the data, and what could not be used."""
    result = check(
        data, study, concept=concept or (), out=out, jobs=jobs, memory=memory, spark=spark
    )
    print(json.dumps(result.to_dict(), indent=2) if as_json else result)
    if out and not as_json:
        print(f"\nThe code lists are in {out}, ready for review.")
