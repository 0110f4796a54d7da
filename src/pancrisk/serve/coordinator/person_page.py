"""A person's page, on which a status is recorded or undone."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Query
from fastapi.responses import RedirectResponse, Response

from pancrisk.errors import InputError
from pancrisk.programme import (
    FINDINGS,
    REVIEW,
    STATUSES,
    Entry,
    PersonHistory,
    VersionConflictError,
    get_lists,
    get_model,
    get_person,
    log_view,
    set_status,
    undo_status,
)
from pancrisk.programme.cds_cards import get_feedback
from pancrisk.programme.statuses import MAX_NOTE_LENGTH
from pancrisk.programme.surrogate_keys import find_next_entry, get_person_id
from pancrisk.scoring.formatting import format_outcome
from pancrisk.serve.coordinator.authentication import (
    CurrentSession,
    FormFields,
    PageRoute,
    Session,
)
from pancrisk.serve.coordinator.charts import build_person_charts
from pancrisk.serve.coordinator.list_pages import MAX_KEY, CurrentQuery, ListQuery
from pancrisk.serve.coordinator.rendering import format_error, render_page

_NOTICES = {"saved": "The status was saved.", "undone": "The last change was undone."}


@dataclass(frozen=True, slots=True)
class _Selection:
    session: Session
    query: ListQuery
    key: int
    person: PersonHistory
    entry: Entry | None
    """None if the person was eligible, but is on no list."""

    def build_url(self, **parameters: object) -> str:
        defaults = {"key": self.key, "entry": self.entry and self.entry.id}
        return self.query.build_url("person", **defaults | parameters)


@dataclass(frozen=True, slots=True, kw_only=True)
class _FormState:
    notice: str | None = None
    error: str | None = None
    is_conflict: bool = False
    values: Mapping[str, str] = field(default_factory=dict)
    """The submitted values that were not saved."""


def _load_selection(
    session: CurrentSession,
    query: CurrentQuery,
    key: Annotated[int, Query(ge=0, le=MAX_KEY)],
    entry: int | None = None,
) -> _Selection:
    person_id = get_person_id(session.programme, key)
    person = None if person_id is None else get_person(session.programme, person_id)
    if person is None or entry not in (None, *(item.id for item in person.entries)):
        raise HTTPException(404, "There is no such person in the programme.")
    selected_entry = next((item for item in person.entries if entry in (None, item.id)), None)
    return _Selection(session, query, key, person, selected_entry)


CurrentSelection = Annotated[_Selection, Depends(_load_selection)]

router = APIRouter(route_class=PageRoute)


@router.get("/person")
def get_person_page(selection: CurrentSelection, notice: str = "") -> Response:
    return _render_person_page(selection, 200, _FormState(notice=_NOTICES.get(notice)))


@router.post("/person")
def change_status(selection: CurrentSelection, form: FormFields) -> Response:
    session, entry, version = selection.session, selection.entry, form.get("version", "")
    if entry is None or not version.isdecimal() or len(version) > len(str(MAX_KEY)):
        raise HTTPException(400, "The form could not be read.")
    is_undo = form.get("action") == "undo"
    values = {} if is_undo else _read_form_values(form)
    try:
        if is_undo:
            undo_status(
                session.programme, entry.id, user=session.user, expected_version=int(version)
            )
        else:
            set_status(
                session.programme, entry.id, values["status"],
                user=session.user, expected_version=int(version),
                scan_date=_parse_scan_date(values["scan_date"]),
                finding=values["finding"], note=values["note"],
            )  # fmt: skip
    except VersionConflictError as conflict:
        if values != _get_form_values(conflict.current):  # otherwise, a repeated submission
            current = _load_selection(session, selection.query, selection.key, entry.id)
            return _render_person_page(current, 409, _FormState(is_conflict=True, values=values))
    except InputError as error:
        # The submitted version is kept, so that a concurrent change is still detected.
        state = _FormState(error=format_error(error), values=values | {"version": version})
        return _render_person_page(selection, 422, state)
    return RedirectResponse(selection.build_url(notice="undone" if is_undo else "saved"), 303)


def _read_form_values(form: Mapping[str, str]) -> dict[str, str]:
    """Return the fields of `form`. Those of a scan are hidden and ignored for any other status."""
    status = form.get("status", "")
    scan_fields = form if status == "scanned" else {}
    return {
        "status": status,
        "scan_date": scan_fields.get("scan_date", ""),
        "finding": scan_fields.get("finding", ""),
        "note": form.get("note", "").replace("\r\n", "\n").strip(),
    }


def _get_form_values(entry: Entry) -> dict[str, str]:
    return {
        "status": entry.status,
        "scan_date": str(entry.scan_date or ""),
        "finding": entry.finding or "",
        "note": entry.note or "",
    }


def _parse_scan_date(text: str) -> date | None:
    try:
        return date.fromisoformat(text) if text else None
    except ValueError:
        raise InputError("the scan date must be a date in the form YYYY-MM-DD.") from None


def _render_person_page(selection: _Selection, status_code: int, state: _FormState) -> Response:
    session, person, entry = selection.session, selection.person, selection.entry
    log_view(session.programme, session.user, "person", person.person_id)
    lists = {summary.date: summary for summary in get_lists(session.programme)}
    stored_values = _get_form_values(entry) | {"version": str(entry.version)} if entry else {}
    outcome = next_url = None
    if entry:
        outcome = format_outcome(get_model(session.programme, lists[entry.list_date].model_id))
        if next_entry := find_next_entry(session.programme, entry.id):
            next_url = selection.build_url(key=next_entry[0], entry=next_entry[1])
    return render_page(
        "person.html",
        status_code,
        session=session,
        selection=selection,
        person=person,
        entry=entry,
        outcome=outcome,
        next_url=next_url,
        lists=lists,
        is_simulated=any(summary.simulated for summary in lists.values()),
        state=state,
        values={**stored_values, **state.values},
        statuses=(*STATUSES, REVIEW) if entry and entry.kind == "review" else STATUSES,
        findings=FINDINGS,
        max_note_length=MAX_NOTE_LENGTH,
        changes=[change for change in person.changes if entry and change.entry_id == entry.id],
        charts=build_person_charts(person),
        feedback=get_feedback(session.programme, person.person_id),
    )
