"""The coordinator's pages: a programme's lists, its people and the board's figures."""

from fastapi import APIRouter, FastAPI
from fastapi.responses import RedirectResponse

from pancrisk.programme import ProgrammeFile
from pancrisk.programme.board_inputs import PopulationCache
from pancrisk.serve.coordinator import authentication, list_pages, person_page
from pancrisk.serve.middleware import PROGRAMME_PATH


def add_routes(app: FastAPI, programme: ProgrammeFile) -> None:
    """Add the pages under `PROGRAMME_PATH`. Their links are relative, to allow a proxy's prefix."""
    app.state.programme, app.state.population_cache = programme, PopulationCache()
    router = APIRouter(prefix=PROGRAMME_PATH)
    router.add_api_route("", lambda: RedirectResponse(f".{PROGRAMME_PATH}/list", 303))
    router.add_api_route("/", lambda: RedirectResponse("list", 303))
    for module in (authentication, list_pages, person_page):
        router.include_router(module.router)
    app.include_router(router, include_in_schema=False)
