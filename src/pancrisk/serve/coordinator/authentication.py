"""Signing in and out, and the session and cross-site checks that every page depends on."""

import hashlib
import hmac
import re
import secrets
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Annotated, Any
from urllib.parse import parse_qsl, urlencode

from fastapi import APIRouter, Depends, HTTPException, Query, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse, Response
from fastapi.routing import APIRoute

from pancrisk.errors import InputError
from pancrisk.programme import ProgrammeFile
from pancrisk.programme.accounts import (
    MIN_PASSWORD_LENGTH,
    RateLimitError,
    create_session,
    end_session,
    resume_session,
)
from pancrisk.serve.coordinator.rendering import format_error, render_page
from pancrisk.serve.middleware import is_loopback, read_body

_MAX_FORM_FIELDS = 20
_RETURN_URL = re.compile(r"(list|person|board|password)(\?[\w=&%+.-]*)?", re.ASCII)
_NOTICES = {
    "idle": "The page was closed because it was not in use.",
    "signed-out": "You have signed out.",
    "unsaved": "Your session had ended, so nothing was saved. Sign in, and try again.",
}


@dataclass(frozen=True, slots=True)
class Session:
    programme: ProgrammeFile
    user: str
    csrf_token: str


class _SignInRequiredError(Exception):
    """Raised if a request has no current session."""


class PageRoute(APIRoute):
    """A route that requires HTTPS except on loopback, and reports errors as pages."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler = super().get_route_handler()

        async def handle_request(request: Request) -> Response:
            try:
                if request.url.scheme != "https" and not is_loopback(request.url.hostname or ""):
                    raise HTTPException(403, "These pages contain patient data, and need HTTPS.")
                return await handler(request)
            except _SignInRequiredError:
                return _redirect_to_sign_in(request)
            except HTTPException as error:
                status_code, message = error.status_code, error.detail
            except RequestValidationError:
                status_code, message = 404, "There is no page at this address."
            except InputError as error:  # the programme file is locked, full or missing
                status_code, message = 503, format_error(error)
            return render_page("error.html", status_code, message=message)

        return handle_request


def _redirect_to_sign_in(request: Request) -> Response:
    target = f"{request.url.path.rpartition('/')[2]}?{request.url.query}".rstrip("?")
    parameters = {"next": _validate_return_url(target)}
    if request.method == "POST":
        parameters["notice"] = "unsaved"
    return RedirectResponse(f"sign-in?{urlencode(parameters)}", 303)


def _validate_return_url(url: str) -> str:
    return url if _RETURN_URL.fullmatch(url) else "list"


def _get_cookie_name(request: Request) -> str:
    """Return a name for this programme alone, because all ports of a host share its cookies."""
    return f"pancrisk-{hashlib.sha256(bytes(request.app.state.programme.path)).hexdigest()[:8]}"


def _get_token(request: Request) -> str:
    return request.cookies.get(_get_cookie_name(request), "")


def _set_token(request: Request, response: Response, token: str) -> Response:
    response.set_cookie(
        _get_cookie_name(request),
        token,
        path=None,  # the browser then uses the pages' directory, including any proxy's prefix
        secure=request.url.scheme == "https",
        httponly=True,
        samesite="strict",
    )
    return response


def _compute_csrf_token(token: str) -> str:
    return hmac.new(token.encode(), b"csrf", "sha256").hexdigest()


def require_session(request: Request) -> Session:
    programme, token = request.app.state.programme, _get_token(request)
    user = resume_session(programme, token)
    if user is None:
        raise _SignInRequiredError
    return Session(programme, user, _compute_csrf_token(token))


async def read_form(request: Request) -> dict[str, str]:
    """Return the submitted fields, raising a 403 error unless one of these pages sent them."""
    try:
        body = (await read_body(request)).decode()
        fields = dict(parse_qsl(body, max_num_fields=_MAX_FORM_FIELDS))
    except ValueError:
        raise HTTPException(400, "The form could not be read.") from None
    token = _get_token(request)
    if not (
        token
        and request.headers.get("sec-fetch-site", "same-origin") == "same-origin"
        and secrets.compare_digest(
            fields.get("csrf_token", "").encode(), _compute_csrf_token(token).encode()
        )
    ):
        raise HTTPException(
            403,
            "The form is out of date or came from another site, so nothing was changed. "
            "Open the page again, with cookies allowed.",
        )
    return fields


CurrentSession = Annotated[Session, Depends(require_session)]
FormFields = Annotated[dict[str, str], Depends(read_form)]
ReturnUrl = Annotated[str, Query(alias="next")]

router = APIRouter(route_class=PageRoute)


@router.get("/sign-in")
def get_sign_in_page(request: Request, notice: str = "", return_url: ReturnUrl = "") -> Response:
    if request.headers.get("sec-fetch-site") == "cross-site":
        # The browser withheld any session cookie, which the sign-in page would overwrite.
        return render_page("continue.html", return_url=_validate_return_url(return_url))
    return _render_sign_in_page(request, 200, notice=_NOTICES.get(notice))


def _render_sign_in_page(
    request: Request, status_code: int, *, notice: str | None = None, error: str | None = None
) -> Response:
    # Before sign-in, the cookie is a random value that only binds the form to this browser.
    token = _get_token(request) or secrets.token_urlsafe(32)
    context = {"csrf_token": _compute_csrf_token(token), "notice": notice, "error": error}
    return _set_token(request, render_page("sign_in.html", status_code, **context), token)


@router.post("/sign-in")
def sign_in(request: Request, form: FormFields, return_url: ReturnUrl = "") -> Response:
    programme = request.app.state.programme
    try:
        token = create_session(
            programme, form.get("name", ""), form.get("password", ""), client=_get_client(request)
        )
    except RateLimitError as error:
        return _render_sign_in_page(request, 429, error=format_error(error))
    if token is None:
        return _render_sign_in_page(request, 403, error="The user name or password is incorrect.")
    end_session(programme, _get_token(request))
    return _set_token(request, RedirectResponse(_validate_return_url(return_url), 303), token)


@router.post("/sign-out", dependencies=[Depends(read_form)])
def sign_out(request: Request) -> Response:
    end_session(request.app.state.programme, _get_token(request))
    response = RedirectResponse("sign-in?notice=signed-out", 303)
    return _set_token(request, response, secrets.token_urlsafe(32))


@router.get("/password")
def get_password_page(session: CurrentSession, changed: bool = False) -> Response:
    return _render_password_page(session, 200, is_changed=changed)


def _render_password_page(
    session: Session, status_code: int, *, is_changed: bool = False, error: str | None = None
) -> Response:
    context = {"is_changed": is_changed, "error": error, "min_length": MIN_PASSWORD_LENGTH}
    return render_page("password.html", status_code, session=session, **context)


@router.post("/password")
def change_password(request: Request, session: CurrentSession, form: FormFields) -> Response:
    new_password = form.get("new_password", "")
    try:
        if not new_password or new_password != form.get("confirmation"):
            raise InputError("enter the same new password in both fields.")
        token = create_session(
            session.programme,
            session.user,
            form.get("password", ""),
            client=_get_client(request),
            new_password=new_password,
        )
        if token is None:
            raise InputError("the current password is incorrect.")
    except InputError as error:
        return _render_password_page(session, 422, error=format_error(error))
    return _set_token(request, RedirectResponse("password?changed=true", 303), token)


def _get_client(request: Request) -> str:
    return request.client.host if request.client else "unknown"
