"""What the records say about a programme's people: scans, diagnoses, deaths and departures."""

from collections.abc import Sequence
from dataclasses import dataclass
from sqlite3 import Connection

import polars as pl

from pancrisk.cohort.follow_up import add_follow_up, build_morphology_concepts
from pancrisk.cohort.labels import format_findings, format_name
from pancrisk.cohort.registration import add_registration_flag
from pancrisk.cohort.selections import select_findings
from pancrisk.core.dates import to_date
from pancrisk.errors import InputError
from pancrisk.model import Model
from pancrisk.programme.frames import FOLLOW_UP_SCHEMA, fetch_frame
from pancrisk.records import Records
from pancrisk.records.concept_events import ConceptEvents
from pancrisk.records.demographics import fetch_demographics
from pancrisk.scoring.eligibility import get_cohort_definition
from pancrisk.spec.cohort import Cohort, Finding, get_concept_names

ATTENDANCE_WINDOW_DAYS = 182
"""A scan in the records answers an invitation if it is within this many days of the list."""
ABSENT_PEOPLE_NOTE = (
    "people in the programme are not in these records, and count as having left. If that is "
    "unexpected, check that the extract is complete."
)
_STALE_DAYS = 7


@dataclass(frozen=True, slots=True)
class FollowUp:
    day: int
    """The last day of follow-up."""
    people: pl.DataFrame
    """person_id and the columns of `FOLLOW_UP_SCHEMA`, for everyone in the records."""
    scans: pl.DataFrame
    """person_id and scan_day, for the scans up to any diagnosis. A later one is not screening."""
    remarks: list[str]


def read_follow_up(
    records: Records, model: Model, scan_concepts: Sequence[str], day: int
) -> FollowUp:
    """Return what `records` show up to `day`."""
    cohort = get_cohort_definition(model)
    outcome_names = get_concept_names(cohort.outcome.events)
    events = records.get_concept_events(
        [*outcome_names, *scan_concepts], build_morphology_concepts(cohort)
    )
    if all(records.explain_unavailable(name, events) for name in outcome_names):
        raise InputError(
            f"{records.name} cannot show {format_findings(cohort.outcome.events)}, so no cancer "
            "would be counted. Link the diagnoses in a site file."
        )
    remarks = []
    if unavailable := [name for name in scan_concepts if records.explain_unavailable(name, events)]:
        names = " or ".join(map(format_name, unavailable))
        remarks.append(f"The records cannot show {names}. Record those scans yourself.")
    selections = [cohort.outcome.events, [Finding(concept=(name,)) for name in scan_concepts]]
    rows = records.engine.fetch(f"""
        SELECT DISTINCT p.person_id, f.selection, f.day
        FROM ({select_findings(records, events, selections)}) f
        JOIN {records.person_table} p ON p.person = f.person
        WHERE f.day <= {day} AND (f.selection = 0 OR f.known_from <= {day})""")
    rows = rows.cast({"person_id": pl.String, "day": pl.Int64})
    is_diagnosis, event_day = pl.col("selection") == 0, pl.col("day")
    event_days = rows.group_by("person_id").agg(
        diagnosis_day=event_day.filter(is_diagnosis).min(),
        last_scan_day=event_day.filter(~is_diagnosis).max(),
    )
    scans = (
        rows.filter(~is_diagnosis)
        .join(event_days, on="person_id")
        .filter((event_day <= pl.col("diagnosis_day")).fill_null(True))
        .select("person_id", scan_day="day")
    )
    if cohort.outcome.morphology:
        is_other = pl.col("person_id").is_in(_find_other_tumours(records, events, cohort, day))
        event_days = event_days.with_columns(diagnosis_day=pl.when(~is_other).then("diagnosis_day"))
    people = _read_people(records, day, cohort.landmark + cohort.valid_for)
    people = people.join(event_days, on="person_id", how="left")
    return FollowUp(min(day, records.end_day), people, scans, remarks)


def _find_other_tumours(
    records: Records, events: ConceptEvents, cohort: Cohort, day: int
) -> list[str]:
    """Return the people whose diagnosis up to `day` has a morphology that `cohort` does not count."""
    diagnoses = f"""
        SELECT person, MIN(day) AS day, MIN(day) AS outcome, MIN(day) AS followed_to,
            CAST(NULL AS INTEGER) AS death
        FROM ({select_findings(records, events, [cohort.outcome.events])}) f
        WHERE day <= {day} GROUP BY person"""
    people = records.engine.fetch(f"""
        SELECT p.person_id FROM ({add_follow_up(diagnoses, events, cohort, day, None)}) d
        JOIN {records.person_table} p ON p.person = d.person WHERE d.event = 2""")
    return people["person_id"].cast(pl.String).to_list()


def _read_people(records: Records, day: int, max_age_days: int) -> pl.DataFrame:
    everyone = f"SELECT p.*, {day} AS as_of FROM {records.person_table} p"
    flagged = add_registration_flag(records, everyone, [day], max_age_days)[0]
    people = records.engine.fetch(f"""
        SELECT p.person_id,
            CASE WHEN p.death <= {day} THEN p.death END AS death_day,
            CASE WHEN p.present = 0 THEN LEAST(COALESCE(w.last_day, {day}), {day}) END
                AS departure_day
        FROM ({flagged}) p LEFT JOIN (
            SELECT person, MAX(last_day) AS last_day FROM {records.period_table}
            WHERE first_day <= {day} GROUP BY person
        ) w ON w.person = p.person""")
    people = people.cast({"person_id": pl.String, "death_day": pl.Int64, "departure_day": pl.Int64})
    return fetch_demographics(records).join(people, on="person_id")


def check_not_stale(connection: Connection, follow_up_day: int) -> None:
    """Raise `InputError` if `follow_up_day` is well before that of the latest list."""
    (latest_day,) = connection.execute("SELECT max(follow_up_day) FROM lists").fetchone()
    if latest_day is not None and follow_up_day < latest_day - _STALE_DAYS:
        raise InputError(
            f"the records end on {to_date(follow_up_day)}, but the latest list used records up to "
            f"{to_date(latest_day)}. Specify the latest records."
        )


def count_absent_people(people: pl.DataFrame, follow_up: FollowUp) -> int:
    """Count the programme's `people` who are not in the records. Raise `InputError` if most."""
    absent_count = len(people.join(follow_up.people, on="person_id", how="anti"))
    if absent_count > len(people) / 2:
        raise InputError(
            "most of the programme's people are not in these records. Specify the whole population, "
            "with the same identifiers as before."
        )
    return absent_count


def apply_follow_up(people: pl.DataFrame, follow_up: FollowUp) -> pl.DataFrame:
    """Return the programme's `people` with the columns of `FOLLOW_UP_SCHEMA` from the records.

    A person who is absent from the records keeps their values, and has left after their last list.
    """
    matched = people.drop(FOLLOW_UP_SCHEMA).join(follow_up.people, on="person_id")
    absent = people.join(follow_up.people, on="person_id", how="anti")
    absent = absent.with_columns(departure_day=pl.coalesce("departure_day", "last_day"))
    return pl.concat([matched.select(people.columns), absent])


def find_changed_people(
    people: pl.DataFrame, eligible_ids: pl.Series, follow_up: FollowUp
) -> pl.DataFrame:
    """Return the follow-up of the programme's `people` in whom it changed, and of the new ones."""
    columns = ["person_id", *FOLLOW_UP_SCHEMA]
    is_new = ~eligible_ids.is_in(people["person_id"].implode())
    new_people = follow_up.people.join(eligible_ids.filter(is_new).to_frame(), on="person_id")
    changed = apply_follow_up(people, follow_up).join(people, columns, "anti", nulls_equal=True)
    return pl.concat([changed.select(columns), new_people.select(columns)])


def fetch_invitations(connection: Connection) -> pl.DataFrame:
    """Return every invitation. It `is_open` if unanswered, and no scan from the records was undone."""
    return fetch_frame(
        connection,
        {"id": int, "day": int, "person_id": str, "is_open": int},
        """(SELECT e.id, e.day, p.person_id, e.status = 'invited' AND NOT EXISTS (
            SELECT 1 FROM statuses s WHERE s.entry = e.id AND s.source = 'records') AS is_open
        FROM current_entries e JOIN people p ON p.id = e.person
        WHERE e.kind = 'invitation' OR e.status IN ('invited', 'scanned'))""",
    )


def match_scans(invitations: pl.DataFrame, scans: pl.DataFrame) -> pl.DataFrame:
    """Return the id and scan_day of each open invitation that one of `scans` answers.

    A scan answers only the latest invitation before it.
    """
    return (
        invitations.join(scans, on="person_id")
        .filter((pl.col("scan_day") - pl.col("day")).is_between(0, ATTENDANCE_WINDOW_DAYS))
        .filter(pl.col("day") == pl.col("day").max().over("person_id", "scan_day"))
        .filter(pl.col("is_open") == 1)
        .group_by("id")
        .agg(pl.col("scan_day").min())
        .sort("id")
    )
