"""Who is eligible for a worklist on one date, or on each of many."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pancrisk.cohort import labels
from pancrisk.cohort.candidates import (
    EligibilityCheck,
    build_eligibility_checks,
    select_candidates,
)
from pancrisk.cohort.follow_up import add_follow_up
from pancrisk.cohort.membership import (
    Membership,
    add_stage,
    create_membership,
    get_end_day,
    pick_date,
)
from pancrisk.cohort.registration import add_registration_flag
from pancrisk.core.table import Note
from pancrisk.records.concept_events import ConceptEvents
from pancrisk.records.records import Records
from pancrisk.spec.cohort import Cohort


def find_members_on_date(
    records: Records, concept_events: ConceptEvents, cohort: Cohort, on: int
) -> Membership:
    """Return the people eligible for scoring on the day `on`, using no event that was entered later."""
    query = _build_worklist_query(records, concept_events, cohort, [on], on)
    members = create_membership(
        records, query.rows, query.dates, query.entry_checks, query.later_checks
    )
    return replace(members, notes=query.notes)


def select_members_on_dates(
    records: Records, concept_events: ConceptEvents, cohort: Cohort, days: Sequence[int]
) -> tuple[str, tuple[Note, ...]]:
    """Return SQL for the rows of `find_members_on_date` for each of the sorted `days`, and notes.

    A row's day is `as_of`, from which `event` and `duration` count. Its index date is `index_day`.
    The duration is 0 or less if the outcome had occurred, but had not been entered.
    """
    end = get_end_day(records, cohort)
    query = _build_worklist_query(
        records, concept_events, cohort, days, max(end, days[-1]), recent_only=True
    )
    conditions = (f"({check.condition})" for check in [*query.entry_checks, *query.later_checks])
    rows = f"SELECT * FROM ({query.rows}) c WHERE {' AND '.join(conditions)}"
    followed_to, join = "c.followed_to", ""
    if not cohort.index.every:  # the person may have registered again since the index date
        followed_to = "r.followed_to"
        join = f"""LEFT JOIN {records.get_registration_table(cohort.allowed_gap)} r
            ON r.person = c.person AND c.as_of BETWEEN r.first_day AND r.open_last_day"""
    rows = f"""
        SELECT c.person, c.day AS index_day, as_of, as_of AS day, age, c.registered_from, death,
            outcome, {followed_to}
        FROM ({rows}) c {join}"""
    return add_follow_up(rows, concept_events, cohort, end, None), query.notes


@dataclass(frozen=True, slots=True)
class _WorklistQuery:
    dates: str
    """The candidate index dates for each list's day, `as_of`."""
    entry_checks: list[EligibilityCheck]
    rows: str
    """One of `dates` for each person and `as_of`."""
    later_checks: list[EligibilityCheck]
    notes: tuple[Note, ...]


def _build_worklist_query(
    records: Records,
    concept_events: ConceptEvents,
    cohort: Cohort,
    days: Sequence[int],
    until: int,
    *,
    recent_only: bool = False,
) -> _WorklistQuery:
    """Return the rules of a worklist on each of `days`. No check reads an entry after `as_of`.

    If `recent_only`, index dates that are too old are omitted instead of failing a check.
    """
    entry_checks = build_eligibility_checks(cohort, for_worklist=True)
    later_checks: list[EligibilityCheck] = []
    landmark, max_age_days = cohort.landmark, cohort.landmark + cohort.valid_for
    uses_latest_date = cohort.index.pick != "first"
    if cohort.index.every:
        # The end of a period is left to the check of `present`.
        dates = select_candidates(records, concept_events, cohort, until, days, open_ended=True)
    else:
        dates = select_candidates(
            records, concept_events, cohort, until, days,
            max_age_days=max_age_days if recent_only else None,
        )  # fmt: skip
        too_new, too_old = labels.format_day_count(landmark), labels.format_day_count(max_age_days)
        (entry_checks if uses_latest_date else later_checks).extend(
            [
                EligibilityCheck(
                    f"Index date under {too_new} ago", f"day <= as_of - {landmark}", True
                ),
                EligibilityCheck(
                    f"Index date over {too_old} ago", f"day >= as_of - {max_age_days}"
                ),
            ]
        )
        outcome = labels.format_findings(cohort.outcome.events)
        later_checks.append(EligibilityCheck("Has died", "death IS NULL OR death > as_of"))
        later_checks.append(
            EligibilityCheck(
                f"Has since had {outcome}", "outcome IS NULL OR outcome_known_from > as_of"
            )
        )
    later_checks.append(EligibilityCheck("No longer registered", "present = 1"))
    dates = add_stage(dates, entry_checks)
    picked = pick_date(dates, "day DESC", "person, as_of") if uses_latest_date else dates
    rows, notes = add_registration_flag(records, picked, days, max_age_days)
    return _WorklistQuery(dates, entry_checks, rows, later_checks, tuple(notes))
