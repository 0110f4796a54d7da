"""The Medical Event Data Standard: Parquet files of subject_id, time, code and numeric_value."""

import re
from collections import deque
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

import polars as pl

from pancrisk.core.normalization import is_missing, normalize_text, parse_sex
from pancrisk.core.units import get_quantities, split_unit
from pancrisk.errors import InputError
from pancrisk.records import sql
from pancrisk.records.answers import apply_text_answer, parse_context, select_answer
from pancrisk.records.code_lists import get_vocabulary_system
from pancrisk.records.engines import Engine
from pancrisk.records.fields import Field, build_typed_select
from pancrisk.records.formats.mapped_events import get_system_domains
from pancrisk.records.source import (
    CLINICAL_DOMAINS,
    Code,
    CodeMapping,
    EventStream,
    Source,
    make_row_describer,
)
from pancrisk.records.system_identifiers import resolve_system
from pancrisk.spec.concepts.systems import normalize_code

_ATTRIBUTES = {
    "RACE": "ethnicity", "ETHNICITY": "ethnicity", "REGION": "region", "PRACTICE": "practice",
    "DEPRIVATION": "deprivation",
}  # fmt: skip
_ROLES = _ATTRIBUTES | {
    "MEDS_BIRTH": "birth", "MEDS_DEATH": "death", "GENDER": "sex", "SEX": "sex",
    "REGISTRATION_START": "start", "ENROLLMENT_START": "start",
    "REGISTRATION_END": "end", "ENROLLMENT_END": "end",
}  # fmt: skip
_OMOP_ROLES = {"SNOMED/184099003": "birth", "SNOMED/419620001": "death"}
"""The codes that preceded MEDS_BIRTH and MEDS_DEATH in the standard."""
_OMOP_RACES = {
    "1": "american indian", "2": "asian", "3": "black", "4": "pacific islander", "5": "white",
}  # fmt: skip
"""By code in OMOP's Race vocabulary, which meds_etl writes as `Race/5` or `Race/2.01`."""
_DOMAINS = {
    "DIAGNOSIS": "condition", "CONDITION": "condition", "LAB": "measurement",
    "MEASUREMENT": "measurement", "OBSERVATION": "observation", "PROCEDURE": "procedure",
    "MEDICATION": "drug", "DRUG": "drug", "INFUSION_START": "drug",
}  # fmt: skip
_ICD = {
    ("DIAGNOSIS", "9"): "ICD9CM", ("DIAGNOSIS", "10"): "ICD10CM",
    ("PROCEDURE", "9"): "ICD9PROC", ("PROCEDURE", "10"): "ICD10PCS",
}  # fmt: skip
_VISITS = {
    "HOSPITAL_ADMISSION": "inpatient", "ED_REGISTRATION": "emergency", "IP": "inpatient",
    "OP": "outpatient", "ER": "emergency", "ERIP": "inpatient", "INPATIENT": "inpatient",
    "OUTPATIENT": "outpatient", "EMERGENCY": "emergency",
}  # fmt: skip
_NOT_TAKEN = re.compile(r"//(STOP//|not |hold |stopped)", re.IGNORECASE)

Metadata = Mapping[str, tuple[str, Sequence[str]]]
"""By code: its description, and its parents such as `LOINC/2345-7`."""


def find_data_files(directory: Path) -> list[Path]:
    """Return the Parquet files under `data/`, except caches and copies in hidden directories."""
    paths = (path for path in (directory / "data").rglob("*.parquet") if path.is_file())
    return sorted(path for path in paths if "/." not in path.relative_to(directory).as_posix())


def read_meds(engine: Engine, directory: Path) -> Source:
    paths = find_data_files(directory)
    if not paths:
        raise InputError(f"{directory} has no Parquet files under data/, as MEDS requires.")
    fields = {
        "person": Field("subject_id", "integer"),
        "day": Field("time", "day"),
        "code": Field("code", "code"),
        "number": Field("numeric_value", "result", False),
        "text_value": Field("text_value", "text", False),
        "unit": Field("unit", "code", False),
    }
    table = engine.scan_parquet(paths)
    engine.inputs += [*paths, directory / "metadata" / "codes.parquet"]
    rows = build_typed_select(engine, table, fields, str(paths[0]))
    is_float32 = (
        engine.fetch(f"SELECT * FROM {table} LIMIT 0").schema.get("numeric_value") == pl.Float32
    )
    codes = engine.fetch(f"SELECT DISTINCT code FROM ({rows}) r WHERE code IS NOT NULL")["code"]
    role_rows = [(code, *role) for code in codes if (role := _parse_role(code))]
    schema = dict.fromkeys(("code", "role", "level"), pl.String)
    roles = engine.load_frame(pl.DataFrame(role_rows, schema=schema, orient="row"))
    # Unlike a join, a list of literals is applied during the scan.
    role_codes = ", ".join(sql.quote_literal(code) for code, *_ in role_rows)
    has_role = f"r.code IN ({role_codes})" if role_rows else "1 = 0"
    demographics = engine.create_temp_table(f"""
        SELECT r.person, r.day, o.role,
            COALESCE(o.level, r.text_value, CAST(r.number AS VARCHAR)) AS level
        FROM ({rows}) r JOIN {roles} o ON o.code = r.code WHERE {has_role}""")
    people = f"""
        SELECT s.person, CAST(s.person AS VARCHAR) AS person_id, sex, birth, death, 1 AS acceptable
        FROM (SELECT DISTINCT person FROM ({rows}) r) s LEFT JOIN (
            SELECT person,
                MIN(CASE WHEN role = 'sex' AND level IN ('female', 'male') THEN level END) AS sex,
                MIN(CASE WHEN role = 'birth' THEN day END) AS birth,
                MIN(CASE WHEN role = 'death' THEN COALESCE(day, {sql.UNDATED_DAY}) END) AS death
            FROM {demographics} GROUP BY person
        ) p ON p.person = s.person"""
    nan, text_number = "CAST('NaN' AS DOUBLE)", "TRY_CAST(LTRIM(text_value, '<>=≤≥ ') AS DOUBLE)"
    value = f"COALESCE(NULLIF(number, {nan}), NULLIF({text_number}, {nan}))"
    events = f"""
        SELECT person, day, CAST({value} AS {"REAL" if is_float32 else "DOUBLE"}) AS value,
            CASE WHEN {value} IS NULL THEN text_value END AS text,
            {sql.parse_comparator("text_value")} AS comparator,
            {select_answer(value, "text_value")} AS answer,
            COALESCE(code, '') AS code, COALESCE(unit, '') AS unit
        FROM ({rows}) r WHERE r.code IS NULL OR NOT ({has_role})"""
    metadata = _read_metadata(directory / "metadata" / "codes.parquet")
    describe_code = cache(lambda code, unit: _describe_code(code, unit, metadata))
    describe = make_row_describer(
        lambda code, unit, text: apply_text_answer(describe_code(code, unit), text)
    )
    present = {role for _, role, _ in role_rows}
    return Source(
        people,
        [
            EventStream(
                "data",
                events,
                ("code", "unit", "answer"),
                describe,
                single_precision=is_float32,
                has_comparators=True,
            )
        ],
        periods=_select_periods(demographics) if "start" in present else None,
        attributes={
            name: _select_attribute(demographics, name)
            for name in present.intersection(_ATTRIBUTES.values())
        },
    )


def _parse_role(code: str) -> tuple[str, str | None] | None:
    """Return the demographic role and level of `code`, or None if it is a clinical event."""
    if code.strip() in _OMOP_ROLES:
        return _OMOP_ROLES[code.strip()], None
    if race := re.fullmatch(r"Race/([1-5])(\.\d+)?", code.strip()):
        return "ethnicity", _OMOP_RACES[race[1]]
    head, _, rest = code.strip().partition("/")
    role, level = _ROLES.get(head.upper()), rest.removeprefix("/")
    if role is None:
        return None
    level = (
        (parse_sex(level) or "")
        if role == "sex"
        else normalize_text(level)
        if role == "ethnicity"
        else level
    )
    return role, None if is_missing(level) else level


def _select_attribute(demographics: str, name: str) -> str:
    """Return SQL for attribute `name`. Hispanic origin takes precedence over race, as in OMOP."""
    levels = f"SELECT person, level AS value FROM {demographics} WHERE role = '{name}'"
    if name != "ethnicity":
        return levels
    return f"""
        SELECT person, CASE WHEN MAX(CASE WHEN value LIKE 'hispanic%' THEN 1 ELSE 0 END)
            OVER (PARTITION BY person) = 1 THEN 'hispanic' ELSE value END AS value
        FROM ({levels}) l WHERE value NOT LIKE 'no_ hispanic%' AND value NOT LIKE 'non-hispanic%'"""


def _select_periods(demographics: str) -> str:
    """Return SQL that pairs each person's nth start with their nth end. Periods may overlap."""
    return f"""
        SELECT person, MAX(CASE WHEN role = 'start' THEN day END) AS first_day,
            MAX(CASE WHEN role = 'end' THEN day END) AS last_day, {sql.NULL_DAY} AS collected_to
        FROM (
            SELECT person, role, day, ROW_NUMBER() OVER (PARTITION BY person, role ORDER BY day) AS n
            FROM {demographics} WHERE role IN ('start', 'end') AND day IS NOT NULL
        ) w GROUP BY person, n"""


def _read_metadata(path: Path) -> Metadata:
    if not path.is_file():
        return {}
    try:
        rows = pl.read_parquet(path, glob=False).to_dicts()
        metadata = {
            row["code"].strip(): (row.get("description") or "", list(filter(None, parents)))
            for row in rows
            for parents in [row.get("parent_codes") or ()]
            if row["code"]
        }
    except pl.exceptions.PolarsError, KeyError, AttributeError:
        raise InputError(f"{path} is not a Parquet file with a column named code.") from None
    # A test is often listed under only one of its units.
    tests = {
        code.rsplit("//", 1)[0]: metadata[code] for code in metadata if _is_test_and_unit(code)
    }
    return tests | metadata


def _is_test_and_unit(code: str) -> bool:
    parts = code.split("//")
    return len(parts) == 3 and parts[0] == "LAB" and get_vocabulary_system(parts[1]) is None


def _parse_standard_code(parts: Sequence[str]) -> tuple[list[Code], Sequence[str]]:
    """Return the code in `LOINC/2345-7` or `LAB//LOINC//2345-7//mg/dL`, and the remaining `parts`."""
    if len(parts) > 2 and parts[0] in _DOMAINS and parse_context(parts[1]):
        parts = [parts[0], *parts[2:]]
    head = "DIAGNOSIS" if parse_context(parts[0]) else parts[0]
    if len(parts) > 3 and parts[1] == "ICD" and (icd := _ICD.get((head, parts[2]))):
        return [(icd, normalize_code(icd, parts[3]))], ()
    for index, part in enumerate(parts[:2]):
        name, slash, code = part.partition("/")
        rest = [code, *parts[index + 1 :]] if slash else parts[index + 1 :]
        if rest and (system := get_vocabulary_system(name) or resolve_system(name)):
            return [(system, normalize_code(system, rest[0]))], rest[1:]
    return [], parts[2:]


def _resolve_parents(parents: Sequence[str], metadata: Metadata) -> tuple[list[Code], list[Code]]:
    """Return the standard codes that `parents` map to through local codes, and their ancestors."""
    direct_codes: list[Code] = []
    ancestors: list[Code] = []
    queue, seen = deque((parent, direct_codes) for parent in parents), set()
    while queue:
        code, target_codes = queue.popleft()
        if (code, target_codes is direct_codes) not in seen:
            seen.add((code, target_codes is direct_codes))
            standard = _parse_standard_code([code])[0]
            target_codes += standard
            parent_codes = metadata.get(code, ("", ()))[1]
            queue += ((parent, ancestors if standard else target_codes) for parent in parent_codes)
    return direct_codes, ancestors


def _describe_code(code: str, unit: str, metadata: Metadata) -> CodeMapping:
    code = code.strip()
    parts = code.split("//")
    listed = code if code in metadata or not _is_test_and_unit(code) else "//".join(parts[:2])
    description, parents = metadata.get(listed, ("", ()))
    codes, rest = _parse_standard_code(parts)
    mapped, ancestors = _resolve_parents(parents, metadata)
    codes += mapped
    kinds = [code for system, code in codes if system == "VISIT"]
    if kinds or parts[0] in _VISITS:
        codes = [("VISIT", _VISITS.get([*kinds, parts[0]][0], "other").upper())]
    domains = tuple(
        dict.fromkeys(value for system, _ in codes for value in get_system_domains(system))
    )
    if parts[0] in _DOMAINS:
        domains = (_DOMAINS[parts[0]],)
    elif codes and not domains:
        domains = CLINICAL_DOMAINS
    if domains == ("drug",):
        codes.append(
            ("INGREDIENT", normalize_code("INGREDIENT", description or " ".join(parts[1:])))
        )
    if not codes[-1:] or not codes[-1][1]:
        codes = codes[:-1]
    if parts[0] == "MEDICATION" and _NOT_TAKEN.search(code):
        codes, ancestors, domains = [], [], ()
    name, bracketed = split_unit(code)
    concept = (
        normalize_text(name) if bracketed and normalize_text(name) in get_quantities() else None
    )
    last = rest[-1] if rest and domains != ("drug",) and rest[-1] != "UNK" else ""
    unit = (bracketed if concept else last) or unit
    # The first two parts can qualify a code, as in FAMILY_HISTORY//ICD10CM//C25.
    contexts = [
        value for value in map(parse_context, parts[:-1][:2]) if value and value != "current"
    ]
    mapping = CodeMapping(
        label=f"{code} {description}".strip(),
        name=description,
        domains=domains,
        codes=(*codes, ("LOCAL", normalize_code("LOCAL", code))),
        ancestors=tuple(ancestors),
        concept=concept,
        unit=unit,
        context=contexts[0] if contexts else "current",
    )
    # The last part can be an answer, as in SMOKING_STATUS//Former.
    has_answer = len(parts) > 1 and (bool(rest) or not codes)
    return apply_text_answer(mapping, parts[-1]) if has_answer else mapping
