"""The spreadsheet page: upload a table, confirm its columns, and download it scored.

The server keeps no state. The browser sends the file with every request.
"""

import asyncio
from collections.abc import Mapping
from pathlib import Path

from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import HTMLResponse, JSONResponse

from pancrisk.model import Model
from pancrisk.model.input_conversion import get_unit_conversions
from pancrisk.scoring.formatting import format_label
from pancrisk.scoring.input_matching import is_required
from pancrisk.serve.calculator import render_template
from pancrisk.serve.middleware import read_body
from pancrisk.serve.site_settings import SiteSettings
from pancrisk.utils import limits
lazy from pancrisk.scoring.column_matching import is_age_input
lazy from pancrisk.serve.spreadsheet.actions import run_action
lazy from pancrisk.serve.spreadsheet.upload_settings import group_inputs_by_source

_ASSET_DIRECTORY = Path(__file__).parent
_ACTIONS = ("preview", "score", "report")
_MAX_PENDING_REQUESTS = 8
_UPLOAD_TIMEOUT_SECONDS = 300


def add_routes(app: FastAPI, models: Mapping[str, Model], settings: SiteSettings) -> None:
    # One upload is processed at a time, which bounds memory and leaves cores for other routes.
    lock, pending_count = asyncio.Lock(), 0

    @app.get("/spreadsheets/{name}", include_in_schema=False)
    def get_spreadsheet_page(name: str) -> HTMLResponse:
        if name not in models:
            raise HTTPException(404, "There is no such model.")
        headers = {"Content-Security-Policy": "frame-ancestors 'none'"}
        return HTMLResponse(_render_page(models[name]), headers=headers)

    @app.post("/spreadsheets/{name}/{action}", include_in_schema=False)
    async def post_spreadsheet(name: str, action: str, request: Request) -> JSONResponse:
        nonlocal pending_count
        if name not in models or action not in _ACTIONS:
            raise HTTPException(404, "There is no such model or action.")
        # Another site's form cannot send this type without a CORS preflight.
        if not request.headers.get("content-type", "").startswith("application/json"):
            raise HTTPException(415, "The Content-Type must be application/json.")
        if pending_count >= _MAX_PENDING_REQUESTS:
            raise HTTPException(
                503, "The server is busy. Try again shortly.", {"Retry-After": "10"}
            )
        pending_count += 1
        try:
            body, model = await _read_upload(request), models[name]
            site = settings.get_table_settings(model)
            async with lock:
                return await asyncio.to_thread(
                    lambda: JSONResponse(run_action(model, site, action, body))
                )
        finally:
            pending_count -= 1


async def _read_upload(request: Request) -> bytes:
    """Return the body. A stalled upload times out, so that it does not stay pending for ever."""
    try:
        return await asyncio.wait_for(read_body(request), _UPLOAD_TIMEOUT_SECONDS)
    except TimeoutError:
        detail = f"The upload took over {_UPLOAD_TIMEOUT_SECONDS} seconds. Try again."
        raise HTTPException(408, detail) from None


def _render_page(model: Model) -> str:
    fields = [
        {
            "name": model_input.name,
            "label": format_label(model_input),
            "units": list(get_unit_conversions(model_input)),
            "is_required": is_required(model, model_input),
            "is_age": is_age_input(model_input),
        }
        for model_input in model.inputs
    ]
    source_fields = [
        {
            "name": name,
            "label": name,
            "units": [],
            "is_required": any(is_required(model, model_input) for model_input in inputs),
            "is_age": False,
        }
        for name, inputs in group_inputs_by_source(model).items()
    ]
    return render_template(
        "spreadsheet/page.html",
        (_ASSET_DIRECTORY / "page.js").read_text(encoding="utf-8"),
        extra_style=(_ASSET_DIRECTORY / "page.css").read_text(encoding="utf-8"),
        can_fetch=True,
        model=model,
        fields=[*source_fields, *fields],
        max_megabytes=limits.MAX_UPLOAD_BYTES // limits.MEGABYTE,
    )
