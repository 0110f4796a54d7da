from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

lazy from pancrisk.cli.job_summary import print_job_summary
lazy from pancrisk.jobs import pool


def command(
    sites: Annotated[
        list[Path],
        Argument(
            help="Each site's DIR from validate; with --refit, its DIR.internal or sums.json."
        ),
    ],
    out: Annotated[Path, Option(help="The directory for the report, and for a refitted model.")],
    refit: Annotated[
        bool,
        Option("--refit", help="Run one round of a joint fit, and write the updated model.json."),
    ] = False,
    baseline: Annotated[
        Literal["common", "site"] | None,
        Option(help="With --refit: one baseline risk, or one for each site. Default: common."),
    ] = None,
    penalty: Annotated[
        Literal["ridge", "none"] | None,
        Option(help="With --refit: the penalty on the coefficients. Default: ridge."),
    ] = None,
    allow_local_definitions: Annotated[
        bool,
        Option(
            "--allow-local-definitions",
            help="Accept sites whose outcome columns, cohorts or code lists differ.",
        ),
    ] = False,
) -> None:
    """Combine several sites' validations of one model, or refit it to all their data."""
    document = pool(
        sites,
        out,
        refit=refit,
        baseline=baseline,
        penalty=penalty,
        allow_local_definitions=allow_local_definitions,
    )
    print_job_summary(document, out)
    if refit and not document["withheld_models"]:
        print(f"Model: {out / 'model.json'}")
