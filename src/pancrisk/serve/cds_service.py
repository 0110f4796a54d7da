"""One model's `patient-view` service, which scores prefetched FHIR R4 and fetches nothing."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from typing import Any

from pancrisk.core.dates import to_date, to_day_number
from pancrisk.errors import InputError
from pancrisk.model import Model
from pancrisk.model.prediction import read_inputs
from pancrisk.records import Records, open_resources
from pancrisk.records.concepts import (
    collect_dependencies,
    resolve_concepts,
    resolve_quantity,
)
from pancrisk.records.formats.fhir_resources import EVENTS, get_event_dates, parse_day
from pancrisk.scoring.eligibility import (
    ScoredCohort,
    get_cohort_definition,
    score_eligible,
    select_required_definitions,
)
from pancrisk.scoring.patient import Score
from pancrisk.serve.cards import UnusableResult, build_result_card, build_unusable_result_card
from pancrisk.serve.middleware import parse_json_object
from pancrisk.serve.prefetch import (
    COVERAGE_SEARCH,
    ENCOUNTER_SEARCH,
    Search,
    build_searches,
    collect_results,
)
from pancrisk.serve.site_settings import SiteSettings
from pancrisk.spec.cohort import get_concept_names
from pancrisk.study.score import score_patients

HOOK = "patient-view"


class IncompletePrefetchError(Exception):
    """Its argument lists the prefetch keys that the answer depends on and that are incomplete."""


class CdsService:
    """The service for one model. State that does not depend on the patient is precomputed."""

    def __init__(self, name: str, model: Model, settings: SiteSettings) -> None:
        site = settings.site
        self.name, self.model, self.cohort = name, model, get_cohort_definition(model)
        definitions, index = model.definitions, self.cohort.index
        self._sources = site.records
        self._concepts = resolve_concepts(
            site.concepts, settings.directory, resolve_concepts(definitions.concepts)
        )
        features, _ = select_required_definitions(model)
        names = [*self.cohort.concepts, *get_concept_names(tuple(features.values()))]
        self._index_names = get_concept_names(index.events, index.together_with)
        self._measurement_names = [
            name for name in dict.fromkeys(names) if resolve_quantity(name, self._concepts).unit
        ]
        self._index_searches = self._build_searches(self._index_names)
        self._required_searches = self._build_searches(names)
        self._inclusion_searches = self._build_searches(
            get_concept_names(*(rule.require for rule in self.cohort.rules))
        )
        if site.records.coverage_is_registration:
            self._required_searches.append(COVERAGE_SEARCH)
            self._inclusion_searches.append(COVERAGE_SEARCH)
        elif any(feature.person == "years_registered" for feature in features.values()):
            self._required_searches.append(ENCOUNTER_SEARCH)
        # Without periods, registration starts at the first record, which is usually a visit.
        optional = [ENCOUNTER_SEARCH] if self.cohort.registered else []
        self._searches = list(dict.fromkeys([*self._required_searches, *optional]))

    def _build_searches(self, names: Iterable[str]) -> list[Search]:
        return build_searches(collect_dependencies(names, self._concepts))

    def describe(self) -> dict[str, Any]:
        """Return the service's entry in the discovery response."""
        templates = {search.key: search.template for search in self._searches}
        return {
            "hook": HOOK,
            "id": self.name,
            "title": self.model.title,
            "description": self.model.population or self.model.title,
            "prefetch": {"Patient": "Patient/{{context.patientId}}", **templates},
        }

    def check_site_settings(self) -> None:
        """Raise `InputError` now for settings that would fail on every request."""
        self._open_records([{"resourceType": "Patient", "id": "0"}]).close()

    def handle_request(self, body: bytes, today: date) -> list[dict[str, Any]]:
        """Return one card if the patient is eligible `today`, or may be but for an unusable result."""
        request = parse_json_object(body)
        context, prefetch = request.get("context"), request.get("prefetch", {})
        if request.get("hook") != HOOK or not isinstance(context, dict):
            raise InputError(f"Send a request of the {HOOK} hook, with its context.")
        patient = prefetch.get("Patient") if isinstance(prefetch, dict) else None
        if not isinstance(patient, dict) or patient.get("resourceType") != "Patient":
            raise IncompletePrefetchError(["Patient"])
        if self._is_too_young(patient, today):
            return []
        results = collect_results(self._searches, prefetch)
        incomplete_keys = [search.key for search in results.incomplete]
        if set(results.incomplete) & set(self._index_searches):
            raise IncompletePrefetchError(incomplete_keys)
        if not self._may_have_index_date(prefetch, today):
            return []
        with self._open_records([patient, *results.bundles]) as records:
            cards = self._build_cards(records, patient, today, results.incomplete)
        if cards and str(patient.get("id")) != context.get("patientId"):
            raise InputError("The prefetched Patient is not the one in context.patientId.")
        return cards

    def _open_records(self, resources: Sequence[Any]) -> Records:
        resource_types = {search.resource_type for search in self._searches}
        return open_resources(
            resources, base_concepts=self._concepts, complete=resource_types, sources=self._sources
        )

    def _build_cards(
        self, records: Records, patient: Mapping[str, Any], today: date, incomplete: list[Search]
    ) -> list[dict[str, Any]]:
        patient_id = str(patient.get("id"))
        unusable = self._find_unusable_results(records, today)
        earliest = self._get_earliest_index_day(today) - (self.cohort.index.within or 0)
        has_died = patient.get("deceasedDateTime") or patient.get("deceasedBoolean")
        unusable_index_results = [
            result
            for result in unusable
            if result.concept in self._index_names and to_day_number(result.day) >= earliest
        ]
        warning_cards = []
        if unusable_index_results and not has_died:
            warning_cards = [build_unusable_result_card(self.model, unusable_index_results)]
        try:
            scored = score_eligible(self.model, records, today)
        except InputError:  # raised if no value of an index concept has a known unit
            if warning_cards:
                return warning_cards
            raise
        incomplete_error = IncompletePrefetchError([search.key for search in incomplete])
        if not len(scored.table):
            may_lack_inclusion = set(incomplete) & set(self._inclusion_searches)
            if may_lack_inclusion or self._may_lack_only_registration(records, today, incomplete):
                raise incomplete_error
            has_no_index_date = scored.flow[1].remaining == 0
            return warning_cards if has_no_index_date or self.cohort.index.pick != "first" else []
        if set(incomplete) & set(self._required_searches):
            raise incomplete_error
        person_ids = scored.table["person_id"]
        if [person_ids.levels[int(index)] for index in person_ids.values] != [patient_id]:
            raise InputError(
                "The prefetch contains an eligible Patient other than context.patientId."
            )
        model = scored.model
        result = _score_row(model, scored)
        if result.reason is not None and result.bad_input is None:
            return []
        index_date = to_date(scored.table["index_date"].values[0])
        remarks = [f"{name}: {reason}." for name, reason in scored.unavailable.items()]
        unusable = [measurement for measurement in unusable if measurement.day <= index_date]
        return [build_result_card(model, result, patient_id, index_date, today, remarks, unusable)]

    def _may_lack_only_registration(
        self, records: Records, today: date, incomplete: Sequence[Search]
    ) -> bool:
        """Return whether earlier records that were not sent could make the patient eligible."""
        if not self.cohort.registered or not incomplete:
            return False
        cohort = self.cohort.model_copy(update={"registered": 0})
        definitions = self.model.definitions.model_copy(update={"cohort": cohort})
        relaxed_model = self.model.model_copy(update={"definitions": definitions})
        return len(score_eligible(relaxed_model, records, today).table) > 0

    def _find_unusable_results(self, records: Records, today: date) -> list[UnusableResult]:
        """Return the days on which a measurement has no usable value, latest first."""
        if not self._measurement_names:
            return []
        concept_events = records.get_concept_events(self._measurement_names)
        rows = records.engine.fetch(f"""
            SELECT day, concept FROM ({concept_events.select()}) f WHERE day <= {to_day_number(today)}
            GROUP BY day, concept HAVING COUNT(value) = 0 ORDER BY day DESC, concept""").rows()
        return [
            UnusableResult(self._measurement_names[concept], to_date(day)) for day, concept in rows
        ]

    def _get_earliest_index_day(self, today: date) -> int:
        return to_day_number(today) - self.cohort.landmark - self.cohort.valid_for

    def _may_have_index_date(self, prefetch: Mapping[str, Any], today: date) -> bool:
        """Return False only if every candidate index event is too old.

        This is true of most patients, whose requests then need no database query.
        """
        if not self.cohort.index.events:
            return True
        resource_types = {search.resource_type for search in self._index_searches}
        earliest = self._get_earliest_index_day(today) - (self.cohort.index.within or 0)
        bundles = collect_results(self._index_searches, prefetch).bundles
        resources = (entry.get("resource") or {} for bundle in bundles for entry in bundle["entry"])
        return any(
            _may_be_on_or_after(resource, earliest)
            for resource in resources
            if str(resource.get("resourceType")) in resource_types & EVENTS.keys()
        )

    def _is_too_young(self, patient: Mapping[str, Any], today: date) -> bool:
        """Return whether `patient` is below the minimum age, which needs no other resource."""
        year = str(patient.get("birthDate"))[:4]
        return year.isdecimal() and today.year - int(year) < (self.cohort.min_age or 0)


def _may_be_on_or_after(resource: Mapping[str, Any], day: int) -> bool:
    """Return whether `resource` may be dated `day` or later.

    A malformed or age-dated one may be.
    """
    if any(key.endswith(("Age", "Range")) and not key.startswith("reference") for key in resource):
        return True
    try:
        return any(parse_day(date_text) >= day for date_text in get_event_dates(resource))
    except ValueError, TypeError, AttributeError:
        return True


def _score_row(model: Model, scored: ScoredCohort) -> Score:
    values: dict[str, object] = {}
    for model_input, column in zip(model.inputs, read_inputs(model, scored.table), strict=True):
        value = float(column[0])
        values[model_input.name] = (
            model_input.levels[int(value)] if model_input.levels and value >= 0 else value
        )
    return score_patients(model, [values], explain=True)[0]
