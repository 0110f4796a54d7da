from typing import Annotated
lazy import json

from typer import Argument, Option

lazy from pancrisk.model import list_published_names, load_model
lazy from pancrisk.scoring.formatting import describe_model, iter_model_lines


def command(
    model: Annotated[
        str | None, Argument(help="A model to describe in full: a published name or a model file.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """List the published models, with their inputs and units."""
    models = [load_model(name) for name in ([model] if model else list_published_names())]
    if as_json:
        print(json.dumps(list(map(describe_model, models)), indent=2))
    else:
        print(
            "\n\n".join(
                "\n".join(iter_model_lines(loaded_model, full=bool(model)))
                for loaded_model in models
            )
        )
