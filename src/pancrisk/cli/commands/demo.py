from pathlib import Path
from typing import Annotated

from typer import Option

from pancrisk.cli.options import AsPublished, Seed
lazy from pancrisk.cli.job_summary import print_job_summary
lazy from pancrisk.jobs.demonstration import demo, get_sibling_directory


def command(
    study: Annotated[str, Option(help="A bundled study's name.")] = "prediabetes",
    out: Annotated[Path, Option(help="The directory for the report and the model.")] = Path("demo"),
    people: Annotated[
        int | None, Option(min=1, help="People to simulate. Default: the study's demo size.")
    ] = None,
    seed: Seed = 0,
    full: Annotated[
        bool, Option("--full", help="Use all the study's resamples, instead of a quick run.")
    ] = False,
    as_published: AsPublished = False,
) -> None:
    """Simulate a health system, and run a study on it."""
    document = demo(study, out, people=people, seed=seed, full=full, as_published=as_published)
    print_job_summary(document, out)
    for suffix, result in (
        ("second-site", document.second_site),
        ("replay", document.replay),
    ):
        if result is not None:
            print()
            print_job_summary(result, get_sibling_directory(out, suffix))
