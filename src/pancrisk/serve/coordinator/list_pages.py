"""The page of a list, with its search and filters, and the page of the board's figures."""

import datetime
import math
from typing import Annotated, Literal
from urllib.parse import urlencode

from fastapi import APIRouter, Depends, HTTPException, Query, Request
from fastapi.responses import RedirectResponse, Response
from pydantic import BaseModel, Field, ValidationError

from pancrisk.programme import (
    REVIEW,
    STATUSES,
    find_entries,
    get_board_figures,
    get_lists,
    get_model,
    log_view,
)
from pancrisk.programme.alerts import get_alerts
from pancrisk.programme.cds_cards import count_feedback
from pancrisk.programme.surrogate_keys import get_person_keys, get_search_text, log_search
from pancrisk.serve.coordinator.authentication import CurrentSession, FormFields, PageRoute
from pancrisk.serve.coordinator.rendering import render_page

PAGE_SIZE = 50
MAX_SEARCH_LENGTH = 200
MAX_KEY = 2**63 - 1


class ListQuery(BaseModel):
    """The URL parameters that select a page of a list. None of them is patient data."""

    date: datetime.date | Literal["all"] | None = None
    status: str | None = None
    band: str | None = None
    search: int | None = Field(None, ge=0, le=MAX_KEY)
    """The key of a logged search."""
    page: int = Field(1, ge=1, le=MAX_KEY)

    def build_url(self, path: str, **changes: object) -> str:
        parameters = self.model_dump(exclude_defaults=True) | changes
        query = urlencode({name: value for name, value in parameters.items() if value is not None})
        return f"{path}?{query}" if query else path


def parse_list_query(query: Annotated[ListQuery, Query()]) -> ListQuery:
    return query


CurrentQuery = Annotated[ListQuery, Depends(parse_list_query)]

router = APIRouter(route_class=PageRoute)


@router.get("/list")
def get_list_page(session: CurrentSession, query: CurrentQuery) -> Response:
    programme = session.programme
    lists = {summary.date: summary for summary in get_lists(programme)}
    if not lists:
        return _render_empty_page(session, "list")
    list_date = None if query.date == "all" else query.date or max(lists)
    if list_date is not None and list_date not in lists:
        raise HTTPException(404, "There is no list of that date.")
    search = get_search_text(programme, session.user, query.search) if query.search else ""
    offset = (query.page - 1) * PAGE_SIZE
    result = find_entries(
        programme, list_date, search=search, status=query.status, band=query.band,
        offset=offset, limit=PAGE_SIZE,
    )  # fmt: skip
    page_count = max(math.ceil(result.total_count / PAGE_SIZE), 1)
    if query.page > page_count:
        return RedirectResponse(query.build_url("list", page=page_count), 303)
    person_ids = [entry.person_id for entry in result.entries]
    entry_ids = [entry.id for entry in result.entries]
    log_view(programme, session.user, "list", date=list_date, entries=entry_ids)
    return render_page(
        "list.html",
        session=session,
        query=query,
        lists=list(lists.values()),
        summary=list_date and lists[list_date],
        model_notes=get_model(programme, lists[list_date or max(lists)].model_id).notes,
        alerts=get_alerts(programme, list_date) if list_date else [],
        is_simulated=any(summary.simulated for summary in lists.values()),
        search=search,
        max_search_length=MAX_SEARCH_LENGTH,
        statuses=(*STATUSES, REVIEW),
        result=result,
        offset=offset,
        page_count=page_count,
        person_ids=person_ids,
        keys=get_person_keys(programme, [*person_ids, search]),
    )


@router.post("/list")
def search_list(session: CurrentSession, form: FormFields) -> Response:
    """Redirect to the results, at a URL that does not contain the search text."""
    try:
        query = ListQuery.model_validate(
            {name: form.get(name) for name in ("date", "status", "band")}
        )
    except ValidationError:
        raise HTTPException(404, "There is no list of that date.") from None
    text = form.get("text", "").strip()
    if len(text) > MAX_SEARCH_LENGTH:
        raise HTTPException(422, f"A search can have at most {MAX_SEARCH_LENGTH} characters.")
    key = log_search(session.programme, session.user, text) if text else None
    return RedirectResponse(query.build_url("list", search=key), 303)


@router.get("/board")
def get_board_page(request: Request, session: CurrentSession) -> Response:
    programme = session.programme
    figures = get_board_figures(programme, request.app.state.population_cache)
    if figures is None:
        return _render_empty_page(session, "board")
    log_view(programme, session.user, "board")
    return render_page(
        "board.html",
        session=session,
        figures=figures,
        feedback_counts=count_feedback(programme),
        is_simulated=any(summary.simulated for summary in get_lists(programme)),
    )


def _render_empty_page(session: CurrentSession, page: str) -> Response:
    log_view(session.programme, session.user, page)
    return render_page("empty.html", session=session, section=page)
