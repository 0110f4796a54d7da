from pathlib import Path
from typing import Annotated

from typer import Argument, Option

lazy from pancrisk.simulate import simulate


def command(
    directory: Annotated[Path, Argument(metavar="DIR", help="A new or empty directory.")],
    people: Annotated[
        int | None, Option(help="People to simulate. Default: the study's demo size.")
    ] = None,
    seed: Annotated[int, Option(help="Random seed, for reproducible data.")] = 0,
    study: Annotated[
        str | None, Option(help="Simulate this study's population. Default: general adults.")
    ] = None,
    format: Annotated[
        str | None, Option(help="omop (the default), meds, fhir, aurum or table.")
    ] = None,
    enrich: Annotated[float, Option(help="Multiply the hazard of cancer by this factor.")] = 1.0,
    site: Annotated[int, Option(help="1, or 2 for a second, different health system.")] = 1,
) -> None:
    """Simulate health records in which each person's true risk is known."""
    simulation = simulate(
        directory, people=people, seed=seed, study=study, format=format, enrich=enrich, site=site
    )
    print(simulation.note)
    counts = (
        ""
        if simulation.records is None
        else f" ({simulation.records:,} records, {simulation.cases:,} cancers)"
    )
    print(f"Data:       {simulation.data}{counts}")
    print(f"True risks: {simulation.truth}")
