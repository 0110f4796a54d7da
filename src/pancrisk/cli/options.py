"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Context, Option

lazy from pancrisk.records.parse_cache import use_cache_directory


def _apply_cache_option(context: Context, directory: Path | None) -> None:
    """Use `directory` until the command ends, so that no command has to pass it on."""
    if directory is not None:
        context.with_resource(use_cache_directory(directory))


Jobs = Annotated[int | None, Option(min=1, help="Number of threads. Default: one per core.")]
Memory = Annotated[str | None, Option(help="Memory limit for reading records, such as 4GB.")]
Cache = Annotated[
    Path | None,
    Option(
        metavar="DIR",
        callback=_apply_cache_option,
        help="Keep parsed CSV, FHIR and Aurum records in this directory, for faster reruns. "
        "It will contain patient data. Default: PANCRISK_CACHE, if set.",
    ),
]
Spark = Annotated[str | None, Option(help="Run on the Spark cluster at this master URL.")]
Seed = Annotated[int, Option(min=0, help="Random seed, for reproducible results.")]
AsPublished = Annotated[bool, Option("--as-published", help="Also run the paper's own procedure.")]
