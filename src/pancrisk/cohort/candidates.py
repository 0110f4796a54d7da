"""Candidate index dates, and the eligibility checks that apply to them."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from pancrisk.cohort import labels
from pancrisk.cohort.late_entries import HistoryVersions, build_known_from, find_history_versions
from pancrisk.cohort.selections import select_findings
from pancrisk.core.dates import to_day_number
from pancrisk.records.concept_events import ConceptEvents
from pancrisk.records.records import Records
from pancrisk.spec.cohort import Cohort

_INDEX, _TOGETHER, _OUTCOME, _FIRST_RULE = range(4)


@dataclass(frozen=True, slots=True)
class EligibilityCheck:
    label: str
    """The exclusion reason of people who fail the check."""
    condition: str
    """A condition on a row of `select_candidates`. Null fails."""
    is_implicit: bool = False
    """Whether the check is built in. Such a check is shown only if it excludes a person."""


def select_candidates(
    records: Records,
    concept_events: ConceptEvents,
    cohort: Cohort,
    until: int,
    days: Sequence[int] | None = None,
    *,
    open_ended: bool = False,
    max_age_days: int | None = None,
) -> str:
    """Return SQL with one row per person and candidate index date, from events up to `until`.

    With `days`, a row is for one of them, `as_of`, and its index date and rules use only the events
    that had been entered by then. With `every` that day is the index date. Otherwise the index dates
    are those of events, at most `max_age_days` earlier. If `open_ended`, a period lasts until the
    next starts. Only `outcome`, `outcome_known_from`, `death` and `followed_to` depend on later
    events.
    """
    index, engine = cohort.index, records.engine
    groups = [index.events, index.together_with, cohort.outcome.events]
    groups += [rule.require or rule.exclude for rule in cohort.rules]
    events = f"""
        SELECT person, day, {build_known_from()} AS known_from, selection
        FROM ({select_findings(records, concept_events, groups)}) f WHERE day <= {until}"""
    versions, day_table = HistoryVersions(), ""
    if days is not None:
        day_table = load_days(records, days, date_index=range(len(days)))
        if index.every or concept_events.has_late_entries:
            events = f"SELECT * FROM {engine.create_temp_table(events)}"
        if concept_events.has_late_entries:
            rule_events = f"{events} WHERE selection <> {_OUTCOME}"
            versions = find_history_versions(engine, rule_events, day_table)
    if index.every:
        dates = _select_scheduled_dates(records, events, cohort, day_table, versions)
    else:
        events = versions.select_events(events, f"selection = {_OUTCOME}")
        dates = _add_day_number(records, f"({_select_event_dates(events, cohort, versions.keys)})")
    unbounded_exclusions = [
        rule.exclude for rule in cohort.rules if rule.window[1] is None and rule.times == 1
    ]
    undated = "1 = 0"
    if concept_events.has_undated:
        undated_events = select_findings(
            records, concept_events, [cohort.outcome.events, *unbounded_exclusions], undated=True
        )
        undated = f"EXISTS (SELECT 1 FROM ({undated_events}) u WHERE u.person = d.person)"
    # The numbers YYYYMMDD are computed before the join, once for each person and each date.
    birth_number = engine.build_date_number("birth")
    people = f"SELECT p.*, {birth_number} AS birth_number FROM {records.person_table} p"
    last_day = "r.open_last_day" if open_ended else "r.last_day"
    candidates = f"""
        SELECT d.*, CASE WHEN {undated} THEN 1 ELSE 0 END AS undated,
            p.person_id, p.birth, p.death, p.acceptable, r.registered_from,
            r.followed_to, CAST(FLOOR((d.day_number - p.birth_number) / 10000.0) AS INTEGER) AS age
        FROM ({dates}) d JOIN ({people}) p ON p.person = d.person
        LEFT JOIN {records.get_registration_table(cohort.allowed_gap)} r
            ON r.person = d.person AND d.day BETWEEN r.first_day AND {last_day}
        {"WHERE d.previous IS NULL" if index.events and index.pick == "first" else ""}"""
    if days is None or index.every:
        return candidates
    return versions.filter_current(f"""
        SELECT c.*, s.day AS as_of FROM ({candidates}) c JOIN {day_table} s ON c.day <= s.day
            {"" if max_age_days is None else f"AND c.day >= s.day - {max_age_days}"}""")


def _select_event_dates(events: str, cohort: Cohort, keys: str) -> str:
    """Return SQL for the days of the index `events`, with the first outcome and each rule's count.

    `keys` are the columns that identify one history.
    """
    index = cohort.index
    flags = (
        f"MAX(CASE WHEN selection = {n} THEN 1 ELSE 0 END) AS s{n}"
        for n in range(_FIRST_RULE + len(cohort.rules))
    )
    timeline = f"""
        SELECT {keys}, day, {", ".join(flags)},
            MIN(CASE WHEN selection = {_OUTCOME} THEN known_from END) AS known_from
        FROM ({events}) f GROUP BY {keys}, day"""
    enters = f"s{_INDEX}"
    if index.within is not None:
        both = (
            f"{_count_days_in_window(n, (0, index.within), keys)} > 0" for n in (_INDEX, _TOGETHER)
        )
        enters = f"CASE WHEN s{_INDEX} + s{_TOGETHER} > 0 AND {' AND '.join(both)} THEN 1 END"
    rules = "".join(
        f", {_count_days_in_window(_FIRST_RULE + rule_index, rule.window, keys)} AS rule{rule_index}"
        for rule_index, rule in enumerate(cohort.rules)
    )
    return f"""
        SELECT t.*, LAG(day) OVER (PARTITION BY {keys} ORDER BY day) AS previous FROM (
            SELECT {keys}, day, {enters} AS enters {rules},
                MIN(CASE WHEN s{_OUTCOME} = 1 THEN day END) OVER (PARTITION BY {keys}) AS outcome,
                MIN(known_from) OVER (PARTITION BY {keys}) AS outcome_known_from
            FROM ({timeline}) t
        ) t WHERE enters = 1"""


def _select_scheduled_dates(
    records: Records, events: str, cohort: Cohort, day_table: str, versions: HistoryVersions
) -> str:
    """Return SQL for every person on each day, with the first outcome and each rule's count."""
    rule_names = [f"rule{index}" for index in range(len(cohort.rules))]
    rule_join = ""
    if rule_names:
        # Only people with an event for a rule need the window functions.
        rule_events = f"SELECT * FROM ({events}) e WHERE selection >= {_FIRST_RULE}"
        index_rows = versions.add_version(f"""
            SELECT p.person, s.day, s.day AS known_from, {_INDEX} AS selection
            FROM (SELECT DISTINCT person FROM ({rule_events}) e) p CROSS JOIN {day_table} s""")
        timeline = f"{versions.select_events(rule_events)} UNION ALL {index_rows}"
        count_table = records.engine.create_temp_table(f"""
            SELECT person, day, {", ".join(f"CAST({n} AS INTEGER) AS {n}" for n in rule_names)}
            FROM ({_select_event_dates(timeline, cohort, versions.keys)}) d
            WHERE {" + ".join(rule_names)} > 0""")
        rule_join = f"LEFT JOIN {count_table} r ON r.person = p.person AND r.day = s.day"
    return f"""
        SELECT p.person, s.day, s.day AS as_of, s.date_index, s.day_number, p.outcome,
            p.outcome_known_from {"".join(f", COALESCE(r.{name}, 0) AS {name}" for name in rule_names)}
        FROM (
            SELECT p.person, o.outcome, o.outcome_known_from
            FROM {records.person_table} p LEFT JOIN (
                SELECT person, MIN(day) AS outcome, MIN(known_from) AS outcome_known_from
                FROM ({events}) e WHERE selection = {_OUTCOME} GROUP BY person
            ) o ON o.person = p.person
        ) p CROSS JOIN ({_add_day_number(records, day_table)}) s {rule_join}"""


def _add_day_number(records: Records, table: str) -> str:
    return f"SELECT t.*, {records.engine.build_date_number('day')} AS day_number FROM {table} t"


def load_days(records: Records, days: Sequence[int], **columns: Sequence[int]) -> str:
    """Return the name of a temporary table with the column `day` and the integer `columns`."""
    series = (
        pl.Series(name, values, pl.Int32) for name, values in {"day": days, **columns}.items()
    )
    return records.engine.load_frame(pl.DataFrame(list(series)))


def _count_days_in_window(selection: int, window: tuple[int, int | None], keys: str) -> str:
    min_days, max_days = window
    return f"""COALESCE(SUM(s{selection}) OVER (PARTITION BY {keys} ORDER BY day RANGE BETWEEN
        {"UNBOUNDED" if max_days is None else max_days} PRECEDING
        AND {f"{min_days} PRECEDING" if min_days else "CURRENT ROW"}), 0)"""


def build_date_checks(cohort: Cohort) -> list[EligibilityCheck]:
    """Return the checks of the study's start and end dates, which do not apply to a worklist."""
    checks = []
    if cohort.start:
        checks.append(
            EligibilityCheck(f"Before {cohort.start}", f"day >= {to_day_number(cohort.start)}")
        )
    if cohort.end:
        checks.append(
            EligibilityCheck(f"After {cohort.end}", f"day <= {to_day_number(cohort.end)}")
        )
    return checks


def build_eligibility_checks(
    cohort: Cohort, *, for_worklist: bool = False
) -> list[EligibilityCheck]:
    """Return the checks in order of application. None uses an event after the index date.

    An earlier outcome excludes a row from a study even if it was entered later, because that row has
    no time at risk. A worklist cannot know of it.
    """
    checks = [
        EligibilityCheck("Record not of research quality", "acceptable = 1", is_implicit=True),
        EligibilityCheck("No date of birth, or a later one", "birth <= day", is_implicit=True),
        EligibilityCheck(
            "Dead by the index date", "death IS NULL OR death > day", is_implicit=True
        ),
    ]
    if cohort.min_age is not None:
        checks.append(EligibilityCheck(f"Aged under {cohort.min_age}", f"age >= {cohort.min_age}"))
    if cohort.max_age is not None:
        checks.append(EligibilityCheck(f"Aged over {cohort.max_age}", f"age <= {cohort.max_age}"))
    checks.append(
        EligibilityCheck(
            "Not registered on the index date", "registered_from <= day", is_implicit=True
        )
    )
    if cohort.registered:
        label = f"Registered for under {labels.format_day_count(cohort.registered)}"
        checks.append(EligibilityCheck(label, f"day - registered_from >= {cohort.registered}"))
    if (washout := cohort.index.washout) is not None:
        label = f"Another such date in the {labels.format_day_count(washout)} before"
        checks.append(EligibilityCheck(label, f"previous IS NULL OR day - previous > {washout}"))
    earlier = f"Earlier {labels.format_findings(cohort.outcome.events)}"
    is_unknown = " OR outcome_known_from > as_of" if for_worklist else ""
    checks.append(EligibilityCheck(earlier, f"outcome IS NULL OR outcome > day{is_unknown}"))
    for index, rule in enumerate(cohort.rules):
        sign = ">=" if rule.require else "<"
        checks.append(
            EligibilityCheck(labels.format_rule(rule), f"rule{index} {sign} {rule.times}")
        )
    label = "A record of the outcome, or of an exclusion, has no date"
    checks.append(EligibilityCheck(label, "undated = 0", is_implicit=True))
    return checks


def build_first_failure_sql(checks: list[EligibilityCheck], first: int, otherwise: str) -> str:
    """Return SQL for the index of the first of `checks` that a row fails, counting from `first`."""
    cases = (
        f"WHEN NOT COALESCE({check.condition}, FALSE) THEN {number}"
        for number, check in enumerate(checks, first)
    )
    return f"CASE {' '.join(cases)} ELSE {otherwise} END" if checks else otherwise
