"""Read-only queries for lists, entries and one person's history."""

import json
from collections import Counter
from dataclasses import dataclass
from datetime import date, datetime
from itertools import groupby
from sqlite3 import Connection, Row

from pancrisk.cohort.labels import format_name
from pancrisk.core.dates import to_date, to_day_number
from pancrisk.core.normalization import to_sentence_case
from pancrisk.errors import InputError
from pancrisk.programme.database import ProgrammeFile

_SELECT_ENTRIES = """
    SELECT e.*, p.person_id, p.diagnosis_day, p.death_day, p.departure_day
    FROM current_entries e JOIN people p ON p.id = e.person"""
_MAX_INTEGER = 2**63 - 1


@dataclass(frozen=True, slots=True, kw_only=True)
class ListSummary:
    date: date
    model_id: int
    model_title: str
    eligible_count: int
    unscored_count: int
    invited_count: int
    review_count: int
    simulated: str | None
    summary: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Entry:
    """One person on one list: their result on that date, and their current status."""

    id: int
    list_date: date
    person_id: str
    kind: str
    rank: int | None
    index_date: date
    risk: float | None
    points: float | None
    band: str | None
    reasons: str | None
    cautions: str | None
    status: str
    scan_date: date | None
    finding: str | None
    note: str | None
    version: int
    can_undo: bool
    diagnosis_date: date | None
    death_date: date | None
    departure_date: date | None


@dataclass(frozen=True, slots=True)
class EntryPage:
    entries: list[Entry]
    total_count: int
    """The number of entries that match the search and the filters."""
    status_counts: dict[str, int]
    """For the whole list, whatever the search and the filters."""
    bands: list[str]


@dataclass(frozen=True, slots=True)
class InputValue:
    label: str
    value: str | None
    unit: str | None
    date: date | None


@dataclass(frozen=True, slots=True)
class ScorePoint:
    date: date
    risk: float | None
    points: float | None
    band: str | None
    model_id: int


@dataclass(frozen=True, slots=True)
class ResultSeries:
    concept: str
    label: str
    unit: str | None
    points: list[tuple[date, float]]


@dataclass(frozen=True, slots=True, kw_only=True)
class StatusChange:
    entry_id: int
    time: datetime
    user: str
    source: str
    status: str
    scan_date: date | None
    finding: str | None
    note: str | None


@dataclass(frozen=True, slots=True, kw_only=True)
class PersonHistory:
    person_id: str
    sex: str | None
    birth_date: date | None
    diagnosis_date: date | None
    death_date: date | None
    departure_date: date | None
    last_scan_date: date | None
    entries: list[Entry]
    inputs: dict[int, list[InputValue]]
    """By entry ID."""
    scores: list[ScorePoint]
    results: list[ResultSeries]
    changes: list[StatusChange]


def to_optional_date(day: int | None) -> date | None:
    return None if day is None else to_date(day)


def fetch_list_days(connection: Connection) -> list[int]:
    return [day for (day,) in connection.execute("SELECT day FROM lists ORDER BY day")]


def get_lists(programme: ProgrammeFile) -> list[ListSummary]:
    """Return every list, newest first."""
    with programme.read() as connection:
        rows = connection.execute(
            "SELECT l.*, m.title FROM lists l JOIN models m ON m.id = l.model ORDER BY day DESC"
        ).fetchall()
    return [
        ListSummary(
            date=to_date(row["day"]),
            model_id=row["model"],
            model_title=row["title"],
            eligible_count=row["eligible_count"],
            unscored_count=row["unscored_count"],
            invited_count=row["invited_count"],
            review_count=row["review_count"],
            simulated=row["simulated"],
            summary=row["summary"],
        )
        for row in rows
    ]


def find_entries(
    programme: ProgrammeFile,
    list_date: date | None,
    *,
    search: str = "",
    status: str | None = None,
    band: str | None = None,
    kind: str | None = None,
    offset: int = 0,
    limit: int = 50,
) -> EntryPage:
    """Return one page of the list of `list_date`, or of all lists if that is None.

    `search` is part of a person's ID or of their reasons, in any letter case.
    """
    if offset < 0 or limit < 1:
        raise InputError(f"offset must be at least 0 and limit 1, got {offset} and {limit}.")
    parameters = {
        "day": list_date and to_day_number(list_date),
        "search": search.strip(),
        "status": status,
        "band": band,
        "kind": kind,
        "offset": min(offset, _MAX_INTEGER),
        "limit": min(limit, _MAX_INTEGER),
    }
    on_list = "TRUE" if list_date is None else "e.day = :day"
    conditions = [f"e.{key} = :{key}" for key in ("status", "band", "kind") if parameters[key]]
    if parameters["search"]:
        conditions.append("""(instr(lower(e.reasons), lower(:search)) OR instr(
            lower((SELECT person_id FROM people WHERE id = e.person)), lower(:search)))""")
    is_match = " AND ".join(conditions) or "TRUE"
    with programme.read() as connection:
        groups = connection.execute(
            f"""SELECT status, band, count(*) AS entry_count,
                count(*) FILTER (WHERE {is_match}) AS match_count
            FROM current_entries e WHERE {on_list} GROUP BY status, band ORDER BY min(e.id)""",
            parameters,
        ).fetchall()
        rows = connection.execute(
            f"""{_SELECT_ENTRIES} WHERE {on_list} AND {is_match}
            ORDER BY e.day DESC, e.id LIMIT :limit OFFSET :offset""",
            parameters,
        ).fetchall()
    status_counts: Counter[str] = Counter()
    for group in groups:
        status_counts[group["status"]] += group["entry_count"]
    return EntryPage(
        [_build_entry(row) for row in rows],
        sum(group["match_count"] for group in groups),
        dict(status_counts),
        list(dict.fromkeys(group["band"] for group in groups if group["band"])),
    )


def fetch_entries(connection: Connection, condition: str, *parameters: object) -> list[Entry]:
    """Return the entries that meet the SQL `condition`, newest list first and then by rank."""
    query = f"{_SELECT_ENTRIES} WHERE {condition} ORDER BY e.day DESC, e.id"
    return [_build_entry(row) for row in connection.execute(query, parameters)]


def fetch_entry(connection: Connection, entry_id: int) -> Entry:
    entries = fetch_entries(connection, "e.id = ?", min(max(entry_id, 0), _MAX_INTEGER))
    if not entries:
        raise InputError(f"the programme has no entry with entry_id {entry_id}.")
    return entries[0]


def fetch_inputs(connection: Connection, entry_id: int) -> list[InputValue]:
    """Return the inputs of an entry, as they were on the date of its list."""
    query = "SELECT json FROM entry_inputs WHERE entry = ?"
    (text,) = connection.execute(query, (entry_id,)).fetchone()
    return [
        InputValue(label, value, unit, to_optional_date(day))
        for label, value, unit, day in json.loads(text)
    ]


def get_person(programme: ProgrammeFile, person_id: str) -> PersonHistory | None:
    """Return all that the programme stores about `person_id`, or None if they were never eligible."""
    with programme.read() as connection:
        query = "SELECT * FROM people WHERE person_id = ?"
        person = connection.execute(query, (person_id,)).fetchone()
        if person is None:
            return None
        key = (person["id"],)
        entries = fetch_entries(connection, "e.person = ?", *key)
        inputs = {entry.id: fetch_inputs(connection, entry.id) for entry in entries}
        score_rows = connection.execute(
            """SELECT s.*, l.model FROM lists l CROSS JOIN scores s
            ON s.day = l.day AND s.person = ? ORDER BY l.day""",
            key,
        ).fetchall()
        result_rows = connection.execute(
            "SELECT * FROM results WHERE person = ? ORDER BY concept, day", key
        ).fetchall()
        status_rows = connection.execute(
            """SELECT s.* FROM entries e JOIN statuses s ON s.entry = e.id WHERE e.person = ?
            ORDER BY s.time DESC, s.entry DESC, s.version DESC""",
            key,
        ).fetchall()
    return PersonHistory(
        person_id=person_id,
        sex=person["sex"],
        birth_date=to_optional_date(person["birth_day"]),
        diagnosis_date=to_optional_date(person["diagnosis_day"]),
        death_date=to_optional_date(person["death_day"]),
        departure_date=to_optional_date(person["departure_day"]),
        last_scan_date=to_optional_date(person["last_scan_day"]),
        entries=entries,
        inputs=inputs,
        scores=[
            ScorePoint(to_date(row["day"]), row["risk"], row["points"], row["band"], row["model"])
            for row in score_rows
        ],
        results=[
            ResultSeries(
                concept,
                to_sentence_case(format_name(concept)),
                unit,
                [(to_date(row["day"]), row["value"]) for row in rows],
            )
            for (concept, unit), rows in groupby(
                result_rows, lambda row: (row["concept"], row["unit"])
            )
        ],
        changes=[_build_status_change(row) for row in status_rows],
    )


def _build_entry(row: Row) -> Entry:
    return Entry(
        id=row["id"],
        list_date=to_date(row["day"]),
        person_id=row["person_id"],
        kind=row["kind"],
        rank=row["rank"],
        index_date=to_date(row["index_day"]),
        risk=row["risk"],
        points=row["points"],
        band=row["band"],
        reasons=row["reasons"],
        cautions=row["cautions"],
        status=row["status"],
        scan_date=to_optional_date(row["scan_day"]),
        finding=row["finding"],
        note=row["note"],
        version=row["version"],
        can_undo=row["undo_version"] is not None,
        diagnosis_date=to_optional_date(row["diagnosis_day"]),
        death_date=to_optional_date(row["death_day"]),
        departure_date=to_optional_date(row["departure_day"]),
    )


def _build_status_change(row: Row) -> StatusChange:
    return StatusChange(
        entry_id=row["entry"],
        time=datetime.fromisoformat(row["time"]),
        user=row["user"],
        source=row["source"],
        status=row["status"],
        scan_date=to_optional_date(row["scan_day"]),
        finding=row["finding"],
        note=row["note"],
    )
