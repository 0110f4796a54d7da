from typing import Annotated
lazy import json
lazy import math
lazy from dataclasses import asdict

from typer import Option

lazy from pancrisk.stats.inference import sample_size


def command(
    parameters: Annotated[
        int, Option(help="The number of candidate parameters, including dummy and spline terms.")
    ],
    prevalence: Annotated[
        float | None, Option(help="The proportion with a binary outcome.")
    ] = None,
    rate: Annotated[
        float | None, Option(help="Events per person-year, for a time-to-event outcome.")
    ] = None,
    horizon: Annotated[float | None, Option(help="The prediction horizon in years.")] = None,
    follow_up: Annotated[
        float | None, Option(help="Mean follow-up in years. Default: the horizon.")
    ] = None,
    r2: Annotated[
        float | None, Option(help="Expected Cox-Snell R². Default: 15% of its maximum.")
    ] = None,
    auc: Annotated[float | None, Option(help="Expected AUC, in place of --r2.")] = None,
    shrinkage: Annotated[float, Option(help="The minimum shrinkage factor.")] = 0.9,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Compute the sample size needed to develop a model, by Riley's criteria."""
    size = sample_size(
        parameters,
        prevalence=prevalence,
        rate=rate,
        horizon=horizon,
        follow_up=follow_up,
        r2=r2,
        auc=auc,
        shrinkage=shrinkage,
    )
    if as_json:
        print(json.dumps(asdict(size), indent=2))
        return
    print(
        f"{size.people:,} people, with {math.ceil(size.events):,} events "
        f"({size.events_per_parameter:.2f} for each parameter)"
    )
    for criterion, person_count in size.criteria.items():
        print(f"{person_count:>12,}  for {criterion}")
    print(f"Assumes a Cox-Snell R² of {size.r2:.3g}; the most possible is {size.max_r2:.3g}.")
