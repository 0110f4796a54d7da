"""Build the person table from a reader's rows and any linked death files."""

from collections.abc import Sequence

from pancrisk.core.table import Note
from pancrisk.errors import InputError
from pancrisk.records import sql
from pancrisk.records.engines import Engine
from pancrisk.records.source import build_count_notes


def create_person_table(
    engine: Engine, select: str, deaths: Sequence[str], name: str
) -> tuple[str, list[Note]]:
    """Store one row per person of `select`, and return the table's name and notes.

    Each query in `deaths` selects person_id and day.
    """
    table = engine.create_temp_table(
        f"SELECT person, person_id, sex, birth, death, acceptable FROM ({select}) p"
    )
    row_count, person_count, missing_id_count = engine.fetch_row(f"""
        SELECT COUNT(*) AS a, COUNT(DISTINCT person) AS b, {sql.count_if("person IS NULL")} AS c
        FROM {table}""")
    if not row_count:
        raise InputError(f"{name} lists no people.")
    if missing_id_count:
        raise InputError(f"{name}: a row in the list of people has no identifier.")
    if row_count > person_count:
        table = _merge_repeated_people(engine, table, name)
    missing_sex_count, invalid_death_count = engine.fetch_row(
        f"SELECT {sql.count_if('sex IS NULL')} AS a, {sql.count_if('death < birth')} AS b FROM {table}"
    )
    counts = {
        "rows repeat a person who is already listed, and were merged": row_count - person_count,
        "people are not recorded as female or male": missing_sex_count,
        "people die before they are born, and enter no cohort": invalid_death_count,
    }
    if deaths:
        linked = engine.create_temp_table(
            f"SELECT person_id, MIN(day) AS day FROM ({sql.union_all(deaths)}) d GROUP BY person_id"
        )
        unlinked, undated = engine.fetch_row(f"""
            SELECT {sql.count_if("p.person IS NULL")} AS a, {sql.count_if("d.day IS NULL")} AS b
            FROM {linked} d LEFT JOIN {table} p ON p.person_id = d.person_id""")
        counts["linked deaths belong to nobody in the list of people"] = unlinked
        counts["linked deaths have no date and were not used"] = undated
        table = engine.create_temp_table(f"""
            SELECT p.person, p.person_id, p.sex, p.birth, p.acceptable,
                LEAST(COALESCE(p.death, d.day), COALESCE(d.day, p.death)) AS death
            FROM {table} p LEFT JOIN {linked} d ON d.person_id = p.person_id""")
    return table, build_count_notes(counts)


def _merge_repeated_people(engine: Engine, rows: str, name: str) -> str:
    table = engine.create_temp_table(f"""
        SELECT person, MIN(person_id) AS person_id, MIN(sex) AS sex, MIN(birth) AS birth,
            MIN(death) AS death, MIN(acceptable) AS acceptable,
            CASE WHEN MIN(sex) <> MAX(sex) OR MIN(birth) <> MAX(birth) THEN 1 ELSE 0 END AS has_conflict
        FROM {rows} GROUP BY person""")
    (conflict_count,) = engine.fetch_row(f"SELECT COUNT(*) FROM {table} WHERE has_conflict = 1")
    if conflict_count:
        raise InputError(
            f"{name}: {conflict_count:,} people are listed more than once, with a different sex or "
            "date of birth. Keep one row for each, or give different people different identifiers."
        )
    return table
