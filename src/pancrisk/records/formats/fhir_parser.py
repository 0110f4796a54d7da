"""Parse FHIR R4 resources into tables of people, periods and events."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from pancrisk.errors import InputError
from pancrisk.records import sql
from pancrisk.records.answers import MAX_ANSWER_LENGTH
from pancrisk.records.engines import BATCH_ROWS
from pancrisk.records.formats import fhir_resources as fhir
from pancrisk.records.formats.fhir_context import (
    has_family_category,
    is_affirmed,
    is_blood_relative,
)
from pancrisk.records.formats.fhir_encounters import classify_encounter
from pancrisk.records.formats.fhir_resources import Codings, Json
from pancrisk.records.source import Context
from pancrisk.utils import limits

_MAX_IN_MEMORY_EVENTS = 100_000
ATTRIBUTES = ("practice", "region", "ethnicity")
INACTIVE_NOTE = "patients are marked as not active, and count as leaving at their last record"
AGE_NOTE = "records give only an age, and are dated from the birth"
_COVERAGE_IGNORED = (
    "Coverage resources describe insurance, and were not used as registration. For an insurer's "
    "claims, set coverage_is_registration = true under [records]"
)
_UNCLASSIFIED = (
    "encounters have an unrecognised class, and count only as visit. To count a class as another "
    "concept, list its code or display under LOCAL"
)
_EVENT = {
    "person": pl.String, "day": pl.Int32, "age": pl.Int32, "age_end": pl.Int32,
    "entered": pl.Int32, "value": pl.Float64, "comparator": pl.Int32, "text": pl.String,
    "code": pl.Int64,
}  # fmt: skip
_PERSON = {
    "person": pl.String, "sex": pl.String, "birth": pl.Int32, "death": pl.Int32, "is_inactive": pl.Int32,
} | dict.fromkeys(ATTRIBUTES, pl.String)  # fmt: skip
_PERIOD = {"person": pl.String, "first_day": pl.Int32, "last_day": pl.Int32}


class EventKey(NamedTuple):
    """The elements that determine an event's `CodeMapping`."""

    domain: str
    codings: Codings
    unit: str
    answer: Codings
    answer_text: str
    medication_id: str
    context: Context


@dataclass(frozen=True, slots=True)
class ParsedResources:
    people: pl.DataFrame
    periods: pl.DataFrame
    events: pl.DataFrame | list[Path]
    """The events, or their Parquet files. A few people's events are never written to disk."""
    keys: list[EventKey]
    """The key at each event's `code`."""
    medications: dict[str, Codings]
    merged_ids: dict[str, str]
    """The surviving id of each replaced patient."""
    counts: dict[str, int]
    """The count for each note."""


def parse_documents(
    documents: Iterable[tuple[str, Any]],
    coverage_is_registration: bool,
    create_path: Callable[[], Path],
) -> ParsedResources:
    """Parse each (location, document). `create_path` returns the path for a temporary file."""
    parser = _Parser(coverage_is_registration, create_path)
    for location, document in documents:
        parser.add(document, location, {})
    return parser.finish()


class _Parser:
    def __init__(self, coverage_is_registration: bool, create_path: Callable[[], Path]) -> None:
        self._coverage_is_registration, self._create_path = coverage_is_registration, create_path
        self._people: list[tuple[Any, ...]] = []
        self._periods: list[tuple[Any, ...]] = []
        self._events: list[tuple[Any, ...]] = []
        self._files: list[Path] = []
        self._keys: dict[EventKey, int] = {}
        self._medications: dict[str, Codings] = {}
        self._replaced: dict[str, str] = {}
        self._counts: Counter[str] = Counter()

    def add(self, resource: Any, location: str, ids: Mapping[str, str], depth: int = 0) -> None:
        """Add `resource`. `ids` maps each fullUrl of the enclosing bundle to a resource id."""
        if isinstance(resource, list) and not depth:  # a JSON array of resources
            for number, element in enumerate(resource, 1):
                self.add(element, f"{location}, element {number}", ids, depth + 1)
            return
        kind = resource.get("resourceType") if isinstance(resource, dict) else None
        if not isinstance(kind, str):
            self._counts["JSON documents are not FHIR resources"] += 1
            return
        try:
            if kind == "Bundle":
                self._add_bundle(resource, location, depth)
            else:
                self._add_resource(kind, resource, ids)
        except InputError:
            raise
        except (ValueError, TypeError, AttributeError, KeyError, OverflowError) as error:
            is_invalid_value = isinstance(error, ValueError)
            cause = (
                "a date or number that is not valid"
                if is_invalid_value
                else "an element of the wrong shape"
            )
            raise InputError(
                f"{location}: the {kind[:40]} has {cause}. Check it with a FHIR R4 validator."
            ) from None

    def _add_bundle(self, bundle: Json, location: str, depth: int) -> None:
        if depth > limits.MAX_NESTING_DEPTH:
            raise InputError(
                f"{location} has bundles nested more than {limits.MAX_NESTING_DEPTH} deep."
            )
        entries, ids = [], {}
        for number, entry in enumerate(bundle.get("entry") or (), 1):
            if resource := entry.get("resource"):
                if url := entry.get("fullUrl"):
                    resource = {"id": fhir.parse_reference_id(url)} | resource
                    ids[url] = str(resource["id"])
                entries.append((number, resource))
        for number, resource in entries:
            self.add(resource, f"{location}, entry {number}", ids, depth + 1)

    def _add_resource(self, kind: str, resource: Json, ids: Mapping[str, str]) -> None:
        def resolve_reference(*keys: str) -> str | None:
            link = next(
                ((resource[key] or {}).get("reference") for key in keys if key in resource), None
            )
            return (ids.get(link) or fhir.parse_reference_id(link)) if link else None

        if kind == "Patient":
            self._add_patient(resource)
            for pair in fhir.iter_patient_merges(resource, str(resource.get("id"))):
                if not all(fhir.is_local(reference, ids) for reference in pair):
                    self._counts["links to a patient on another server were not followed"] += 1
                    continue
                old, new = (
                    ids.get(reference) or fhir.parse_reference_id(reference) for reference in pair
                )
                self._replaced[old] = new
        elif kind == "Medication":
            self._medications[str(resource.get("id"))] = fhir.get_medication_codings(resource)
        elif kind == "Coverage" and not self._coverage_is_registration:
            self._counts[_COVERAGE_IGNORED] += 1
        elif kind not in fhir.EVENTS and not (kind == "Coverage" and resource.get("period")):
            self._counts[f"{kind[:40]} resources are of a type that is not read"] += 1
        elif fhir.is_unconfirmed(resource):
            self._counts[
                f"{kind} resources are errors, plans, doubts or denials, and were not used"
            ] += 1
        elif resource.get("modifierExtension"):
            self._counts[f"{kind} resources have a modifierExtension, and were not used"] += 1
        elif fhir.has_other_focus(resource):
            self._counts[f"{kind} resources have another person as focus, and were not used"] += 1
        elif kind == "FamilyMemberHistory":
            self._add_family_history(resource, resolve_reference("patient"))
        elif kind == "Coverage":
            self._periods.append(
                (resolve_reference("beneficiary"), *fhir.parse_period(resource["period"]))
            )
        else:
            person = (
                resolve_reference("subject", "patient")
                if fhir.has_patient_subject(resource)
                else None
            )
            self._add_event(resource, person, resolve_reference("medicationReference"))

    def _add_patient(self, patient: Json) -> None:
        sex = patient.get("gender") if patient.get("gender") in ("female", "male") else None
        birth, death = (
            fhir.parse_optional_day(patient.get(key)) for key in ("birthDate", "deceasedDateTime")
        )
        if death is None and patient.get("deceasedBoolean") is True:
            death = sql.UNDATED_DAY
        is_inactive = patient.get("active") is False
        attributes = fhir.get_patient_attributes(patient)
        person = None if patient.get("id") is None else str(patient["id"])
        self._people.append(
            (person, sex, birth, death, int(is_inactive), *map(attributes.get, ATTRIBUTES))
        )

    def _add_family_history(self, history: Json, person: str | None) -> None:
        if not is_blood_relative(history):
            self._counts["family histories are not of a blood relative, and were not used"] += 1
            return
        for condition in history.get("condition") or [{}]:
            if is_affirmed(condition):
                self._add_event({**history, "code": condition.get("code")}, person, None)
            else:
                self._counts[
                    "conditions of relatives are negated or modified, and were not used"
                ] += 1

    def _add_event(self, resource: Json, person: str | None, medication: str | None) -> None:
        domain, timing = fhir.EVENTS[resource["resourceType"]][0], self._get_timing(resource)
        concept = resource.get("medicationCodeableConcept" if domain == "drug" else "code")
        resource_codings = (
            self._read_encounter(resource) if domain == "visit" else fhir.get_codings(concept)
        )
        is_family = resource["resourceType"] == "FamilyMemberHistory" or has_family_category(
            resource
        )
        context: Context = "family" if is_family else "current"
        entered = fhir.get_entry_day(resource)
        if medication:
            contained = {
                f"#{contained_resource.get('id')}": contained_resource
                for contained_resource in resource.get("contained") or ()
            }
            display = {"code": {"text": resource["medicationReference"].get("display")}}
            resource_codings = fhir.get_medication_codings(contained.get(medication, display))
        parts = [
            (part, fhir.get_codings(part.get("code"))) for part in resource.get("component") or ()
        ]
        for part, codings in ((resource, resource_codings), *parts):
            value, unit, value_text, answer = fhir.parse_result(part)
            text = (
                value_text
                if value_text and value is None and len(value_text) <= MAX_ANSWER_LENGTH
                else ""
            )
            key = EventKey(domain, codings, unit, answer, text, medication or "", context)
            code = self._keys.setdefault(key, len(self._keys))
            comparator = fhir.get_comparator(part)
            self._events.append((person, *timing, entered, value, comparator, value_text, code))
        if len(self._events) >= BATCH_ROWS:
            self._flush()

    def _read_encounter(self, encounter: Json) -> Codings:
        """Return the codings of the class, and those of the type if the class is unrecognised."""
        codings = fhir.get_codings({"coding": [encounter.get("class") or {}]})
        if classify_encounter(codings) is None:
            codings += tuple(
                coding for kind in encounter.get("type") or () for coding in fhir.get_codings(kind)
            )
        if classify_encounter(codings) is None:
            self._counts[_UNCLASSIFIED] += 1
        return codings

    def _get_timing(self, resource: Json) -> tuple[int | None, ...]:
        """Return the event's day and its age range in days, which is applied once births are read."""
        dates = fhir.get_event_dates(resource)
        ages = fhir.get_onset_age_days(
            resource, middle=bool(dates)
        )  # the midpoint could be in the future
        if ages is not None:
            self._counts[AGE_NOTE] += 1
        elif dates and any(map(resource.get, ("onsetString", "onsetAge", "onsetRange"))):
            self._counts["conditions have a free-text onset, and are dated when recorded"] += 1
        age = ages or (None, None)
        if not dates:
            return None, *age
        day = fhir.parse_day(dates[0])
        if len(dates[0]) < len("2000-01-01"):
            self._counts["records have only a year or a month, and are dated at its middle"] += 1
            day = min(map(fhir.parse_day, dates))  # but not after its entry date
        return day, *age

    def _merge_people(self) -> dict[str, str]:
        """Merge replaced patients, and return a mapping from each replaced id to the surviving id."""
        listed, merged = {row[0] for row in self._people}, dict[str, str]()
        for old in self._replaced:
            chain = {old: None}
            last = old
            while last in self._replaced and self._replaced[last] not in chain:
                last = self._replaced[last]
                chain[last] = None
            # Cyclic links have no surviving patient.
            survivor = next(
                (patient_id for patient_id in reversed(chain) if patient_id in listed), old
            )
            if last not in self._replaced and survivor != old:
                merged[old] = survivor
        self._people = [
            (merged[person], None, None, death, 0, *[None] * len(ATTRIBUTES))
            if person in merged
            else (person, sex, birth, death, *rest)
            for person, sex, birth, death, *rest in self._people
        ]
        self._periods = [(merged.get(person, person), *days) for person, *days in self._periods]
        return merged

    def _flush(self) -> None:
        self._files.append(self._create_path())
        pl.DataFrame(self._events, schema=_EVENT, orient="row").write_parquet(self._files[-1])
        self._events.clear()

    def finish(self) -> ParsedResources:
        merged_ids = self._merge_people()
        people = pl.DataFrame(self._people, schema=_PERSON, orient="row")
        self._counts[INACTIVE_NOTE] = int(people["is_inactive"].sum())
        if self._files or len(self._events) > _MAX_IN_MEMORY_EVENTS:
            self._flush()
        return ParsedResources(
            people=people,
            periods=pl.DataFrame(self._periods, schema=_PERIOD, orient="row"),
            events=self._files or pl.DataFrame(self._events, schema=_EVENT, orient="row"),
            keys=list(self._keys),
            medications=self._medications,
            merged_ids=merged_ids,
            counts=dict(sorted(self._counts.items())),
        )
