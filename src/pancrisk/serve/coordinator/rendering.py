"""Rendering of the coordinator's pages, which contain no script."""

from datetime import date, datetime
from functools import cache
from pathlib import Path
from typing import Any

from fastapi.responses import HTMLResponse
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from pancrisk.core.formatting import (
    format_duration,
    format_measurement,
    format_percent,
    format_significant,
)
from pancrisk.core.normalization import to_sentence_case
from pancrisk.programme.accounts import IDLE_TIMEOUT
from pancrisk.programme.board import describe_calibration_method
from pancrisk.programme.entries import IMPUTED_PREFIX
from pancrisk.scoring.formatting import format_natural_frequency
from pancrisk.serve.calculator import compute_csp_hash, read_asset

_DIRECTORY = Path(__file__).parent


def render_page(template: str, status_code: int = 200, **context: Any) -> HTMLResponse:
    """Return `template` as a response. `context["session"]` is the signed-in user's session."""
    style = _read_style()
    headers = {
        "Content-Security-Policy": (
            f"default-src 'none'; style-src {compute_csp_hash(style)}; img-src data:; "
            "base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
        )
    }
    if context.setdefault("session", None):
        # Removes patient data from an unattended screen.
        headers["Refresh"] = f"{IDLE_TIMEOUT.total_seconds():.0f}; url=sign-in?notice=idle"
    page = _get_template_environment().get_template(template).render(style=style, **context)
    return HTMLResponse(page, status_code, headers)


def format_date(day: date) -> str:
    return f"{day.day} {day:%b %Y}"


def format_error(error: Exception) -> str:
    return to_sentence_case(str(error))


def _format_time(time: datetime) -> str:
    local_time = time.astimezone()
    return f"{format_date(local_time)}, {local_time:%H:%M %Z}"


@cache
def _read_style() -> str:
    return read_asset("page.css") + (_DIRECTORY / "pages.css").read_text(encoding="utf-8")


@cache
def _get_template_environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(_DIRECTORY / "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "date": format_date,
        "time": _format_time,
        "duration": format_duration,
        "calibration_method": describe_calibration_method,
        "measurement": format_measurement,
        "percent": format_percent,
        "frequency": format_natural_frequency,
        "significant": format_significant,
        "thousands": "{:,.0f}".format,
    }
    environment.globals["imputed_prefix"] = IMPUTED_PREFIX
    return environment
