"""Construction and startup of the web application."""

import re
import socket
import sys
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from datetime import date
from importlib.metadata import version
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import FastAPI, HTTPException, Request
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import HTMLResponse, JSONResponse, Response

from pancrisk.errors import InputError
from pancrisk.model import Model, list_published_names, load_model
from pancrisk.programme import open_programme
from pancrisk.programme.accounts import list_users
from pancrisk.scoring.formatting import describe_model
from pancrisk.serve import cds_hooks, coordinator, rest, spreadsheet
from pancrisk.serve.calculator import (
    render_calculator_page,
    render_index_page,
    render_not_found_page,
)
from pancrisk.serve.cds_jwt import JwtVerifier
from pancrisk.serve.cds_service import CdsService
from pancrisk.serve.middleware import (
    PROGRAMME_PATH,
    SecurityMiddleware,
    get_route_path,
    is_loopback,
)
from pancrisk.serve.site_settings import SiteSettings, load_site_settings
from pancrisk.spec.loading import StudySource
from pancrisk.study.score import ModelSource

MIN_TOKEN_LENGTH = 16


def create_app(
    models: Iterable[ModelSource] = (),
    *,
    token: str | None = None,
    origins: Sequence[str] = (),
    site: StudySource | None = None,
    issuers: Mapping[str, str | Path] | None = None,
    base_url: str | None = None,
    programme: str | Path | None = None,
    worker_count: int = 0,
    today: Callable[[], date] = date.today,
) -> FastAPI:
    """Create the ASGI application for the calculators, the REST interface and CDS Hooks.

    Parameters
    ----------
    models : iterable of str, path or Model, optional
        The models to serve. The default is the published models.
    token : str, optional
        A secret that each request must carry. Without one, only loopback host names are accepted.
    origins : sequence of str, optional
        The origins that CORS allows.
    site : str or path, optional
        A site or study file. `[records]` and `[concepts]` apply to CDS Hooks; `[table]`,
        `[columns]` and `[derived]` to the spreadsheet pages; and `unavailable` to every route.
    issuers : mapping, optional
        For CDS Hooks, the JWK Set file of each trusted JWT issuer.
    base_url : str, optional
        The URL at which the issuers call this server, to verify a JWT's audience.
    programme : str or path, optional
        A programme file. It adds the coordinator's pages, and stores CDS Hooks feedback.
    worker_count : int, default 0
        The number of processes for CDS Hooks calls. With 0, they run in threads.
    today : callable, optional
        Returns the date on which eligibility is evaluated.

    Returns
    -------
    FastAPI

    Raises
    ------
    InputError
        If a model cannot be loaded, or a setting is invalid.
    """
    if token is not None and not re.fullmatch(rf"[!-~]{{{MIN_TOKEN_LENGTH},}}", token):
        raise InputError(f"a token needs at least {MIN_TOKEN_LENGTH} printable ASCII characters.")
    served_models = _load_models_by_slug(list(models) or list_published_names())
    settings = load_site_settings(site, served_models.values())
    served_models = {
        name: settings.mark_unavailable(model) for name, model in served_models.items()
    }
    if base_url is not None and not issuers:
        raise InputError("base_url (--base-url) is the audience of a JWT, so it needs an issuer.")
    jwt_verifier = JwtVerifier(issuers, base_url) if issuers else None
    programme_file = None if programme is None else open_programme(programme)
    pool = cds_hooks.ServicePool(_build_services(served_models, settings), worker_count)

    @asynccontextmanager
    async def run_pool(_: FastAPI) -> AsyncIterator[None]:
        pool.start()
        yield
        pool.close()

    app = FastAPI(
        lifespan=run_pool,
        title="pancrisk",
        version=version("pancrisk"),
        docs_url=None,  # these pages load their scripts from another host
        redoc_url=None,
        # An exporter set up for the whole machine would be sent errors, which may quote a patient.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    for name, model in served_models.items():
        rest.add_routes(app, name, model)
    cds_hooks.add_routes(app, pool, today, programme_file)
    spreadsheet.add_routes(app, served_models, settings)
    if programme_file is not None:
        coordinator.add_routes(app, programme_file)
    pages = {
        name: render_calculator_page(model, home="../") for name, model in served_models.items()
    }

    @app.get("/api/models", summary="List the models")
    def list_models() -> list[dict[str, Any]]:
        return [{"id": name} | describe_model(model) for name, model in served_models.items()]

    @app.get("/", include_in_schema=False)
    def get_index_page() -> HTMLResponse:
        return HTMLResponse(render_index_page(served_models, has_programme=programme is not None))

    @app.get("/calculators/{name}", include_in_schema=False)
    def get_calculator_page(name: str) -> HTMLResponse:
        if name not in pages:
            raise HTTPException(404, "There is no such calculator.")
        return HTMLResponse(pages[name])

    @app.exception_handler(InputError)
    async def handle_input_error(_: Request, error: InputError) -> JSONResponse:
        return JSONResponse({"detail": str(error)}, 422)

    @app.exception_handler(404)
    async def handle_not_found(request: Request, error: HTTPException) -> Response:
        if "text/html" not in request.headers.get("accept", ""):
            return JSONResponse({"detail": error.detail}, 404)
        depth = get_route_path(request.scope).count("/")
        return HTMLResponse(render_not_found_page("../" * (depth - 1) or "./"), 404)

    app.add_middleware(SecurityMiddleware, token=token, jwt_verifier=jwt_verifier)
    if origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=origins,
            allow_methods=["GET", "POST"],
            allow_headers=["Authorization"],
        )
    return app


def _build_services(models: Mapping[str, Model], settings: SiteSettings) -> dict[str, CdsService]:
    """Return a CDS Hooks service for each of `models` that defines a cohort."""
    services = {
        name: CdsService(name, model, settings)
        for name, model in models.items()
        if model.definitions.cohort
    }
    if settings != SiteSettings():
        for service in services.values():
            service.check_site_settings()
    return services


def _load_models_by_slug(sources: Sequence[ModelSource]) -> dict[str, Model]:
    """Return the models by URL slug: that of the name, or of the path if the name is not unique."""
    models = list(map(load_model, sources))
    names = [_slugify(model.name) for model in models]
    served_models: dict[str, Model] = {}
    for source, model, name in zip(sources, models, names, strict=True):
        if names.count(name) > 1 and not isinstance(source, Model):
            path = Path(source).resolve()
            name = _slugify(path.parent.name if path.name == "model.json" else path.stem)
        if name in served_models:
            raise InputError(f"two models are named {name}. Rename the file or directory of one.")
        served_models[name] = model
    return served_models


def _slugify(name: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-") or "model"


def serve(
    models: Iterable[ModelSource] = (),
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    origins: Sequence[str] = (),
    certificate: Path | None = None,
    key: Path | None = None,
    site: StudySource | None = None,
    issuers: Mapping[str, str | Path] | None = None,
    base_url: str | None = None,
    programme: str | Path | None = None,
    worker_count: int = 0,
) -> None:
    """Serve until interrupted. A `port` of 0 selects any free port. See also `create_app`."""
    if token is None and not is_loopback(host):
        raise InputError(
            f"listening on {host} accepts remote connections, so it needs a token. "
            "Set PANCRISK_TOKEN to a long secret."
        )
    if key is not None and certificate is None:
        raise InputError("a key needs its certificate.")
    app = create_app(
        models,
        token=token,
        origins=origins,
        site=site,
        issuers=issuers,
        base_url=base_url,
        programme=programme,
        worker_count=worker_count,
    )
    config = uvicorn.Config(
        app,
        log_level="warning",
        access_log=False,
        server_header=False,
        ws="none",
        ssl_certfile=certificate,
        ssl_keyfile=key,
    )
    try:
        config.load()
    except OSError:
        raise InputError(f"{certificate} and its key cannot be read as a PEM pair.") from None
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise InputError(f"cannot listen on {host}, port {port}: {cause}.") from None
    with listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        url_host = f"[{host}]" if ":" in host else host
        scheme = "https" if certificate else "http"
        url = f"{scheme}://{url_host}:{listener.getsockname()[1]}"
        print(f"Serving at {url}/ (Ctrl-C stops it)", file=sys.stderr, flush=True)
        if programme is not None:
            print(_describe_programme_pages(programme, url), file=sys.stderr, flush=True)
        uvicorn.Server(config).run([listener])


def _describe_programme_pages(programme: str | Path, url: str) -> str:
    message = f"The programme's pages are at {url}{PROGRAMME_PATH}/"
    if all(user.is_revoked for user in list_users(open_programme(programme))):
        message += f"\nNobody can sign in yet. Run: pancrisk programme user add {programme} NAME"
    return message
