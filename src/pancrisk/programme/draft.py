"""A new list, computed in full before the write lock is taken, so that edits are not blocked."""

import json
from collections import Counter
from dataclasses import dataclass
from sqlite3 import Connection

import numpy as np
import polars as pl

from pancrisk.cohort.summary import format_flow_lines, format_note_lines
from pancrisk.core.dates import to_date
from pancrisk.core.table import Note
from pancrisk.model import Model
from pancrisk.programme import drift
from pancrisk.programme.audit_log import append_log, get_system_user
from pancrisk.programme.database import ProgrammeFile
from pancrisk.programme.entries import build_entry_frame, build_score_frame, select_entries
from pancrisk.programme.follow_up import (
    ABSENT_PEOPLE_NOTE,
    FollowUp,
    check_not_stale,
    count_absent_people,
    fetch_invitations,
    find_changed_people,
    match_scans,
    read_follow_up,
)
from pancrisk.programme.frames import fetch_people
from pancrisk.programme.lists import store_follow_up, store_list, store_scores
from pancrisk.programme.queries import fetch_entry, fetch_list_days
from pancrisk.programme.results import ResultChanges, find_result_changes, store_result_changes
from pancrisk.programme.settings import ProgrammeSettings, fetch_settings, get_risk_horizon
from pancrisk.programme.statuses import StatusValues, append_status
from pancrisk.records.source import build_count_notes
from pancrisk.scoring.eligibility import (
    ScoredCohort,
    get_cohort_definition,
    score_eligible,
    select_required_definitions,
)
from pancrisk.scoring.model_records import ModelRecords
from pancrisk.scoring.rescoring import Review, find_reviews, select_measured_features
from pancrisk.scoring.selection import Selection
from pancrisk.spec.cohort import get_concept_names


@dataclass(frozen=True, slots=True, kw_only=True)
class Assessment:
    """What the records show on one day, whatever the programme's statuses."""

    day: int
    settings: ProgrammeSettings
    scored: ScoredCohort
    reviews: list[Review]
    follow_up: FollowUp
    profile: drift.Profile
    alerts: list[drift.Comparison]
    remarks: list[str]
    simulated: str | None

    def select_entries(self, connection: Connection) -> tuple[Selection, list[Review]]:
        people, policy = self.follow_up.people, self.settings.policy
        return select_entries(connection, self.scored, self.reviews, people, policy, self.day)


@dataclass(frozen=True, slots=True, kw_only=True)
class Draft:
    """The rows to store, for one snapshot of the programme."""

    assessment: Assessment
    list_days: list[int]
    """The lists in that snapshot."""
    selection: Selection
    reviews: list[Review]
    scores: pl.DataFrame
    entries: pl.DataFrame
    changed_people: pl.DataFrame
    absent_count: int
    result_changes: ResultChanges

    def is_current(self, connection: Connection) -> bool:
        """Return whether the changes since the snapshot, if any, leave this draft as it is."""
        selection, reviews = self.assessment.select_entries(connection)
        return (
            fetch_list_days(connection) == self.list_days
            and np.array_equal(selection.rows, self.selection.rows)
            and reviews == self.reviews
        )


def _get_measured_concepts(model: Model) -> list[str]:
    return list(get_concept_names(tuple(select_measured_features(model).values())))


def assess_records(
    opened: ModelRecords, settings: ProgrammeSettings, reference: drift.Profile, day: int
) -> Assessment:
    model, records, on = opened.model, opened.records, to_date(day)
    scored, cohort = score_eligible(model, records, on), get_cohort_definition(model)
    follow_up = read_follow_up(records, model, settings.scan_concepts, day)
    features = tuple(select_required_definitions(model)[0].values())
    concepts = get_concept_names(features, cohort.index.events, cohort.outcome.events)
    profile = drift.build_profile(scored, reference)
    # An extract that ends shortly before the list is normal. An older one shows as lost feeds.
    feed_day = follow_up.day if day - follow_up.day < drift.PERIOD_DAYS else day
    comparisons = [
        *drift.compare_feeds(records, concepts, _get_measured_concepts(model), feed_day),
        *drift.compare_profiles(scored, profile, reference),
    ]
    return Assessment(
        day=day,
        settings=settings,
        scored=scored,
        reviews=find_reviews(scored, records, on),
        follow_up=follow_up,
        profile=profile,
        alerts=drift.select_alerts(comparisons),
        remarks=[*opened.list_remarks(on), *follow_up.remarks],
        simulated=opened.simulated,
    )


def build_draft(programme: ProgrammeFile, opened: ModelRecords, assessment: Assessment) -> Draft:
    scored, follow_up = assessment.scored, assessment.follow_up
    with programme.read() as connection:
        check_not_stale(connection, follow_up.day)
        list_days, people = fetch_list_days(connection), fetch_people(connection)
        selection, reviews = assessment.select_entries(connection)
    absent_count, scores = count_absent_people(people, follow_up), build_score_frame(scored)
    entries = build_entry_frame(scored, scores, selection.rows, reviews)
    return Draft(
        assessment=assessment,
        list_days=list_days,
        selection=selection,
        reviews=reviews,
        scores=scores,
        entries=entries,
        changed_people=find_changed_people(people, scores["person_id"], follow_up),
        absent_count=absent_count,
        result_changes=find_result_changes(
            programme,
            opened.records,
            _get_measured_concepts(opened.model),
            entries["person_id"],
            follow_up.people["person_id"],
            assessment.day,
        ),
    )


def store_draft(connection: Connection, draft: Draft) -> None:
    """Store the list, and answer open invitations with the scans in the records."""
    assessment, user = draft.assessment, get_system_user()
    day, scored = assessment.day, assessment.scored
    settings_id, model_id, _ = fetch_settings(connection)
    keys = store_scores(connection, day, model_id, get_risk_horizon(scored.model), draft.scores)
    store_follow_up(connection, draft.changed_people)
    scans = match_scans(fetch_invitations(connection), assessment.follow_up.scans)
    for entry_id, scan_day in scans.iter_rows():
        entry = fetch_entry(connection, entry_id)
        values = StatusValues("scanned", scan_day, None, entry.note)
        append_status(connection, entry, values, user, "records")
    list_values = {
        "day": day,
        "settings": settings_id,
        "model": model_id,
        "follow_up_day": assessment.follow_up.day,
        "eligible_count": len(draft.scores),
        "unscored_count": _count_unscored(scored),
        "simulated": assessment.simulated,
        "summary": _format_summary(draft, len(scans)),
        "profile": json.dumps(assessment.profile),
    }
    entries = draft.entries.join(keys, "person_id", maintain_order="left")
    store_list(connection, list_values, entries, user)
    connection.executemany(
        "INSERT INTO alerts VALUES (?, ?, ?, ?, ?)",
        [(day, item.kind, item.subject, item.message, item.detail) for item in assessment.alerts],
    )
    store_result_changes(connection, draft.result_changes, keys)
    invited_count = len(draft.selection.rows)
    append_log(connection, user, "update", list_date=to_date(day), invited=invited_count)


def _count_unscored(scored: ScoredCohort) -> int:
    return int((~scored.prediction.scored).sum())


def _count_rejections(scored: ScoredCohort) -> list[tuple[int, str]]:
    """Return the number of unscored people for each reason, most frequent first."""
    prediction = scored.prediction
    counts = Counter(prediction.rejection_index[~prediction.scored].tolist())
    rules = prediction.rejection_rules
    return [(count, f"  {rules[index].text}") for index, count in counts.most_common()]


def _format_summary(draft: Draft, scan_count: int) -> str:
    assessment, selection = draft.assessment, draft.selection
    scored, on = assessment.scored, to_date(assessment.day)
    counts = [
        (len(draft.scores), "Eligible"),
        (_count_unscored(scored), "Could not be scored; `pancrisk worklist` names them"),
        *_count_rejections(scored),
        (len(selection.rows), f"Invited, for a capacity of {assessment.settings.capacity:,}"),
        (len(draft.reviews), "Listed for review, because newer results would raise their band"),
        (scan_count, "Earlier invitations answered by a scan in the records"),
    ]
    count_notes = {
        "tied with the last person invited, and not selected by the random draw": selection.tied_count,
        ABSENT_PEOPLE_NOTE: draft.absent_count,
    }
    notes = [*scored.notes, *(Note(text, 0) for text in assessment.remarks)]
    notes += build_count_notes(count_notes)
    lines = [f"{scored.model.title}: programme list of {on}", "", *format_flow_lines(scored.flow)]
    lines += [f"{count:>12,}  {label}" for count, label in counts]
    lines += format_note_lines(notes, scored.unavailable)
    if assessment.alerts:
        lines += ["", "Drift. Have these checked before you send the invitations:"]
        lines += [f"  {item.subject}: {item.message} {item.detail}" for item in assessment.alerts]
    return "\n".join(lines)
