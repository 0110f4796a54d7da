from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option, Typer

from pancrisk.cli import programme_users
from pancrisk.cli.options import Cache, Jobs, Memory, Spark
from pancrisk.errors import InputError
lazy from pancrisk.programme import (
    configure_programme,
    create_programme,
    get_model,
    open_programme,
    record_statuses,
    report_programme,
    update_programme,
)

command = Typer(no_args_is_help=True, help="Run a screening programme, kept in one file.")
command.add_typer(programme_users.command, name="user")

File = Annotated[Path, Argument(help="The programme file.")]
RecordsArgument = Annotated[str, Argument(help="A directory of records, or a database.")]
SiteOption = Annotated[
    str | None, Option("--site", "--study", help="A site or study file that maps the records.")
]
Threshold = Annotated[
    float | None, Option(help="Invite only those at or above this risk (0 to 1) or these points.")
]
Interval = Annotated[
    str | None,
    Option(help='The minimum time from an invitation or scan to the next, such as "2 years".'),
]
Scans = Annotated[
    list[str] | None,
    Option("--scan", help="A concept whose records count as a scan, or none. Can be repeated."),
]
ScanCost = Annotated[float | None, Option(help="The cost of one scan.")]
_CAPACITY_HELP = "The number of invitations on each list."
_MODEL_HELP = "A model file, or a published model's name."


@command.command("create")
def run_create(
    file: File,
    model: Annotated[str, Argument(help=_MODEL_HELP)],
    capacity: Annotated[int, Option(help=_CAPACITY_HELP)],
    threshold: Threshold = None,
    interval: Interval = None,
    scan: Scans = None,
    scan_cost: ScanCost = None,
) -> None:
    """Create a programme."""
    settings = _collect_settings(capacity, threshold, interval, scan, scan_cost)
    create_programme(file, model, **settings)
    run_configure(file)


@command.command("configure")
def run_configure(
    file: File,
    model: Annotated[str | None, Option(help=_MODEL_HELP)] = None,
    capacity: Annotated[int | None, Option(help=_CAPACITY_HELP)] = None,
    threshold: Threshold = None,
    no_threshold: Annotated[bool, Option("--no-threshold", help="Remove the threshold.")] = False,
    interval: Interval = None,
    scan: Scans = None,
    scan_cost: ScanCost = None,
) -> None:
    """Show or change the model, capacity and policy of later lists."""
    changes = _collect_settings(capacity, threshold, interval, scan, scan_cost)
    if no_threshold:
        if threshold is not None:
            raise InputError("specify --threshold or --no-threshold, not both.")
        changes["threshold"] = None
    settings = configure_programme(file, model=model, **changes)
    values = {
        "Model": get_model(open_programme(file)).title,
        "Capacity": f"{settings.capacity:,} on each list",
        "Threshold": settings.threshold,
        "Interval": f"{settings.interval_days:,} days",
        "Scans": ", ".join(settings.scan_concepts) or None,
        "Scan cost": settings.scan_cost,
    }
    for label, value in values.items():
        print(f"{label:<10} {'none' if value is None else value}")


@command.command("update")
def run_update(
    file: File,
    records: RecordsArgument,
    on: Annotated[str, Option(help="The date, as YYYY-MM-DD. Nothing dated later is used.")],
    out: Annotated[Path, Option(help="The list to write: Excel or CSV.")],
    site: SiteOption = None,
    jobs: Jobs = None,
    memory: Memory = None,
    cache: Cache = None,
    spark: Spark = None,
) -> None:
    """Issue the invitation list for a date, or write an issued list again."""
    print(
        update_programme(file, records, on, out, site=site, jobs=jobs, memory=memory, spark=spark)
    )


@command.command("record")
def run_record(
    file: File,
    filled_list: Annotated[Path, Argument(metavar="LIST", help="A list with statuses filled in.")],
    date_order: Annotated[
        Literal["day-first", "month-first"] | None,
        Option(help="How to read a scan date such as 03/04/2025."),
    ] = None,
) -> None:
    """Record the statuses from a completed list."""
    print(record_statuses(file, filled_list, date_order=date_order))


@command.command("report")
def run_report(
    file: File,
    records: RecordsArgument,
    out: Annotated[Path, Option(help="The directory for the report.")],
    on: Annotated[
        str | None, Option(help="The last day of follow-up. Default: the end of the records.")
    ] = None,
    site: SiteOption = None,
    jobs: Jobs = None,
    memory: Memory = None,
    cache: Cache = None,
    spark: Spark = None,
) -> None:
    """Write the board's report."""
    document = report_programme(
        file, records, out, on=on, site=site, jobs=jobs, memory=memory, spark=spark
    )
    print(document["about"])
    print(f"Drift alerts: {len(document['alerts'])}")
    print(f"Report: {out / 'report.html'}")


def _collect_settings(
    capacity: int | None,
    threshold: float | None,
    interval: str | None,
    scans: list[str] | None,
    scan_cost: float | None,
) -> dict[str, Any]:
    """Return the keyword arguments for the options that were given."""
    settings = {
        "capacity": capacity,
        "threshold": threshold,
        "interval_days": int(interval) if interval and interval.isdecimal() else interval,
        "scan_concepts": [] if scans == ["none"] else scans or None,
        "scan_cost": scan_cost,
    }
    return {name: value for name, value in settings.items() if value is not None}
