import textwrap
import tomllib

import pytest

from pancrisk.core.dates import to_date
from pancrisk.records import open_records
from pancrisk.spec.concepts import ConceptSpec
from pancrisk.spec.sources import Sources


@pytest.fixture
def read_records(tmp_path):
    """Write files, given by name, and open their directory with settings in TOML."""
    opened = []

    def run(files, settings=""):
        for name, text in files.items():
            (tmp_path / name).write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
        parts = tomllib.loads(settings)
        concepts = {k: ConceptSpec(**fields) for k, fields in parts.pop("concepts", {}).items()}
        opened.append(open_records(tmp_path, Sources(**parts), concepts, directory=tmp_path))
        return opened[-1]

    yield run
    for records in opened:
        records.close()


@pytest.fixture
def find_events():
    """A concept's records: the person, and any of date, value and text."""

    def run(records, concept, *columns):
        rows = records.engine.fetch(f"""
            SELECT p.person_id, f.day AS date, f.value, f.text
            FROM ({records.get_concept_events([concept]).select()}) f
            JOIN {records.person_table} p USING (person)
            ORDER BY 1, 2, 3 NULLS LAST, 4 NULLS LAST""").to_dicts()
        rows = [row | {"date": str(to_date(row["date"]))} for row in rows]
        return [(r["person_id"], *map(r.get, columns)) if columns else r["person_id"] for r in rows]

    return run
