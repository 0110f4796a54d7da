"""The format-independent view of people, registration periods and dated events."""

from collections.abc import Iterable, Mapping
from datetime import date
from functools import cached_property
from typing import Self

from pancrisk.core.dates import to_day_number
from pancrisk.core.table import Note
from pancrisk.errors import InputError, format_suggestion
from pancrisk.records import sql
from pancrisk.records.catalogue import build_catalogue
from pancrisk.records.concept_events import ConceptEvents
from pancrisk.records.concepts import collect_dependencies, resolve_quantity
from pancrisk.records.engines import Engine
from pancrisk.records.entry_dates import classify_entry_dates
from pancrisk.records.registrations import select_registrations
from pancrisk.records.searchability import Searchability
from pancrisk.records.source import Source, build_count_notes
from pancrisk.spec.concepts import ConceptSpec
from pancrisk.spec.sources import Sources


class Records:
    """Open records. Call `close`, or use a `with` block, to remove temporary tables and files.

    `person_table` has the columns person, person_id, sex, birth, death and acceptable.
    `period_table` has person, first_day, last_day and followed_to. Days count from 1970-01-01.
    """

    def __init__(
        self,
        engine: Engine,
        source: Source,
        *,
        name: str,
        format: str,
        sources: Sources,
        concepts: Mapping[str, ConceptSpec],
        memory: int | None = None,
    ) -> None:
        self.engine, self.name, self.format, self.memory = engine, name, format, memory
        self.person_table, self.attributes = source.people, source.attributes
        self.notes = source.notes
        self._sources, self._source = sources, source
        today = to_day_number(date.today())
        self.catalogues = [
            build_catalogue(engine, stream, self.person_table, today, sources.icd10)
            for stream in source.streams
        ]
        named = (mapping.concept for catalogue in self.catalogues for mapping in catalogue.meanings)
        mapped = (
            name
            for events_file in sources.events
            for name in (events_file.concept, *events_file.concepts.values())
        )
        self.concepts = {name: ConceptSpec() for name in (*named, *mapped) if name} | dict(concepts)
        self._check_units()
        self.event_count = sum(catalogue.sum_column("n") for catalogue in self.catalogues)
        for catalogue in self.catalogues:
            problems = {
                "rows have no date and were not used": catalogue.sum_column("undated"),
                "rows belong to nobody in the list of people": catalogue.sum_column("unlinked"),
            }
            self.notes += build_count_notes(
                {f"{catalogue.stream.name}: {k}": n for k, n in problems.items()}
            )
        # De-identified records are often shifted, as a whole, into the future.
        future_count = sum(catalogue.future_count for catalogue in self.catalogues)
        shifted = 2 * future_count > self.event_count
        self._max_plausible_day = to_day_number(date(2500, 1, 1)) if shifted else today
        self._latest_days = [
            catalogue.latest_day if shifted else catalogue.latest_past_day
            for catalogue in self.catalogues
        ]
        self._impute_death_dates()
        self.period_table = self._close_inactive_periods(self._create_period_table())
        self._registration_tables: dict[int, str] = {}
        self._entry_dates = classify_entry_dates(
            engine, source.streams, self.person_table, self.period_table if source.periods else None
        )
        self.notes += self._entry_dates.notes
        self.ends_every_period = source.ends_every_period and not sources.periods
        self.end_day = self._find_end()
        """The last day that the records cover."""

    def get_concept_events(
        self, names: Iterable[str], extra: Mapping[str, ConceptSpec] | None = None
    ) -> ConceptEvents:
        """Return the events of the concepts in `names`, and of the ad hoc concepts in `extra`."""
        names = list(dict.fromkeys(names))
        for name in names:
            if name not in self.concepts:
                raise InputError(
                    f"there is no concept {name!r}.{format_suggestion(name, self.concepts)} "
                    f"To add one, list its codes under [concepts.{name}]."
                )
        extra = extra or {}
        concepts = self.concepts | dict(extra)
        return ConceptEvents(
            self.engine, self.catalogues, [*names, *extra], concepts, self._sources, self.person_table,
            self._entry_dates,
        )  # fmt: skip

    def explain_unavailable(self, name: str, concept_events: ConceptEvents) -> str | None:
        """Return why these records cannot identify concept `name`, or None if they can."""
        if concept_events.row_counts[name]:
            return None
        parts = collect_dependencies([name], self.concepts, context=False).values()
        if any(part.domain in self._source.complete for part in parts if part.domain):
            return None
        return self.searchability.explain_unsearchable(name)

    @cached_property
    def searchability(self) -> Searchability:
        return Searchability(self.catalogues, self.concepts)

    @cached_property
    def person_number_table(self) -> str:
        """A table of each person and their person_number, from 0 up to `person_count`."""
        return self.engine.create_temp_table(f"""
            SELECT person, CAST(ROW_NUMBER() OVER (ORDER BY person) - 1 AS INTEGER) AS person_number
            FROM {self.person_table}""")

    def get_registration_table(self, allowed_gap: int) -> str:
        """Return a table of the rows of `select_registrations`, which is created on first use."""
        if allowed_gap not in self._registration_tables:
            select = select_registrations(self.period_table, allowed_gap)
            self._registration_tables[allowed_gap] = self.engine.create_temp_table(select)
        return self._registration_tables[allowed_gap]

    def select_all_events(self) -> str:
        """Return SQL that selects person and day for every event."""
        selects = (f"SELECT person, day FROM ({s.select}) e" for s in self._source.streams)
        return (
            sql.union_all(selects)
            or f"SELECT person, 0 AS day FROM {self.person_table} WHERE 1 = 0"
        )

    def select_record_spans(self) -> str:
        """Return SQL that selects each person with the first_day and last_day of their events."""
        return f"""
            SELECT person, MIN(day) AS first_day,
                MAX(CASE WHEN day <= {self._max_plausible_day} THEN day END) AS last_day
            FROM ({self.select_all_events()}) e WHERE day IS NOT NULL GROUP BY person"""

    def _impute_death_dates(self) -> None:
        undated = f"death = {sql.UNDATED_DAY}"
        count, self.death_count, self.person_count = self.engine.fetch_row(f"""
            SELECT {sql.count_if(undated)} AS a, COUNT(death) AS b, COUNT(*) AS c
            FROM {self.person_table}""")
        if count:
            self.notes.append(Note(_UNDATED_DEATHS, count))
            self.person_table = self.engine.create_temp_table(f"""
                SELECT p.person, person_id, sex, birth, acceptable,
                    CASE WHEN {undated} THEN COALESCE(s.last_day, birth) ELSE death END AS death
                FROM {self.person_table} p
                LEFT JOIN ({self.select_record_spans()}) s ON s.person = p.person""")

    def _close_inactive_periods(self, periods: str) -> str:
        if self._source.inactive is None:
            return periods
        return self.engine.create_temp_table(f"""
            SELECT w.person, w.first_day, w.followed_to,
                CASE WHEN w.last_day = {sql.OPEN_END_DAY} AND i.person IS NOT NULL
                    THEN COALESCE(s.last_day, w.first_day) ELSE w.last_day END AS last_day
            FROM {periods} w LEFT JOIN ({self._source.inactive}) i ON i.person = w.person
            LEFT JOIN ({self.select_record_spans()}) s ON s.person = w.person""")

    def _check_units(self) -> None:
        for name, unit in self._sources.missing_units.items():
            if name not in self.concepts:
                hint = format_suggestion(name, self.concepts)
                raise InputError(f"records.missing_units: there is no concept {name!r}.{hint}")
            quantity = resolve_quantity(name, self.concepts)
            if quantity.get_conversion(unit) is None:
                valid_units = ", ".join(quantity.choices) or "none: give it a unit under [concepts]"
                raise InputError(
                    f"records.missing_units: {unit!r} is not a unit of {name}. It takes {valid_units}."
                )

    def _create_period_table(self) -> str:
        spans = self.select_record_spans()
        if self._source.periods is None:
            self.notes.append(Note(_NO_PERIODS, 0))
            return self.engine.create_temp_table(f"""
                SELECT s.person, s.first_day, {sql.OPEN_END_DAY} AS last_day,
                    COALESCE(p.death, s.last_day, s.first_day) AS followed_to
                FROM ({spans}) s JOIN {self.person_table} p ON p.person = s.person""")
        source_periods = self.engine.create_temp_table(f"""
            SELECT p.person, w.first_day, COALESCE(w.last_day, {sql.OPEN_END_DAY}) AS last_day,
                COALESCE(w.collected_to, {sql.OPEN_END_DAY}) AS collected_to
            FROM ({self._source.periods}) w LEFT JOIN {self.person_table} p ON p.person = w.person""")
        unlinked, missing_start_count, reversed_count = self.engine.fetch_row(f"""
            SELECT {sql.count_if("person IS NULL")}, {sql.count_if("first_day IS NULL")} AS b,
                {sql.count_if("last_day < first_day")} AS c FROM {source_periods}""")
        self.notes += build_count_notes(
            {
                "periods belong to nobody in the list of people": unlinked,
                "periods have no start, and start at the person's first record": missing_start_count,
                "periods end before they start and were not used": reversed_count,
            }
        )
        span_join = f"LEFT JOIN ({spans}) s ON s.person = w.person" if missing_start_count else ""
        first = "COALESCE(w.first_day, s.first_day)" if missing_start_count else "w.first_day"
        return self.engine.create_temp_table(f"""
            SELECT w.person, {first} AS first_day, w.last_day,
                LEAST(w.last_day, w.collected_to) AS followed_to
            FROM {source_periods} w {span_join}
            WHERE w.person IS NOT NULL AND w.last_day >= {first}""")

    def _find_end(self) -> int:
        if self._sources.extracted is not None:
            return to_day_number(self._sources.extracted)
        (ended,) = self.engine.fetch_row(f"""
            SELECT MAX(day) FROM (
                SELECT followed_to AS day FROM {self.period_table}
                UNION ALL SELECT death AS day FROM {self.person_table}
            ) ends WHERE day <= {self._max_plausible_day}""")
        end_days = [
            day for day in (*self._latest_days, ended, self._source.extracted) if day is not None
        ]
        return min(max(end_days, default=self._max_plausible_day), self._max_plausible_day)

    def close(self) -> None:
        self.engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


_UNDATED_DEATHS = "people have died on no stated date, taken as their last record's"
_NO_PERIODS = (
    "The records have no registration periods. Each person counts as registered from their first "
    "record, and is followed to their last record or their death."
)
