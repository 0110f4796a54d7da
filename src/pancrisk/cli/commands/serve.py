from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pancrisk.errors import InputError
lazy from pancrisk.serve.app import serve
lazy from pancrisk.utils import parallel

_CDS_PANEL = "CDS Hooks"
_MAX_DEFAULT_WORKERS = 4


def command(
    models: Annotated[
        list[str] | None, Argument(help="Names or model files. Default: the published models.")
    ] = None,
    port: Annotated[int, Option(min=0, max=65535, help="0 selects any free port.")] = 8000,
    host: Annotated[
        str, Option(help="The address to listen on. A non-loopback one needs --token.")
    ] = "127.0.0.1",
    token: Annotated[
        str | None, Option(envvar="PANCRISK_TOKEN", help="A secret that each request must carry.")
    ] = None,
    origin: Annotated[
        list[str] | None,
        Option(help="A web origin that may call the server, such as an EHR's. Repeatable."),
    ] = None,
    certificate: Annotated[Path | None, Option(help="A PEM file, to serve HTTPS.")] = None,
    key: Annotated[Path | None, Option(help="The certificate's private key.")] = None,
    programme: Annotated[
        Path | None, Option(help="A programme file, to serve the coordinator's pages.")
    ] = None,
    site: Annotated[
        Path | None,
        Option(help="A site file that maps units, codes and columns."),
    ] = None,
    issuer: Annotated[
        list[str] | None,
        Option(
            metavar="ISS=FILE",
            help="Require a JWT from this issuer, signed with a key in this JWK Set.",
            rich_help_panel=_CDS_PANEL,
        ),
    ] = None,
    base_url: Annotated[
        str | None,
        Option(help="The URL at which the EHR calls this server.", rich_help_panel=_CDS_PANEL),
    ] = None,
    jobs: Annotated[
        int | None,
        Option(min=1, help="Worker processes; one per core, up to 4.", rich_help_panel=_CDS_PANEL),
    ] = None,
) -> None:
    """Serve calculators, spreadsheet scoring, a REST API and CDS Hooks."""
    serve(
        models or (),
        host=host,
        port=port,
        token=token,
        origins=origin or (),
        certificate=certificate,
        key=key,
        site=site,
        issuers=_parse_issuers(issuer or []),
        base_url=base_url,
        programme=programme,
        worker_count=jobs or min(parallel.get_thread_count(), _MAX_DEFAULT_WORKERS),
    )


def _parse_issuers(arguments: list[str]) -> dict[str, str]:
    issuers: dict[str, str] = {}
    for argument in arguments:
        name, _, path = argument.rpartition("=")
        if not name or not path or name in issuers:
            raise InputError(f"--issuer must be ISS=FILE, once for each issuer, got {argument!r}.")
        issuers[name] = path
    return issuers
