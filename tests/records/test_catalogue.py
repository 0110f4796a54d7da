"""The survey of events counts the rare rows that need queries of their own."""

from datetime import date

import polars as pl
import pytest

from pancrisk.cohort import history
from pancrisk.core.dates import to_day_number
from pancrisk.records import open_records, open_resources
from pancrisk.spec.cohort import Cohort
from tests import populations

PEOPLE = populations.parse_population(
    "\n".join(f"p{index} | | | visit@-9, diabetes@0, jaundice@5" for index in range(11))
)


@pytest.fixture(params=["duckdb", "postgres"])
def irregular_records(request, tmp_path):
    tables = populations.build_omop_tables(PEOPLE)
    row = tables["condition_occurrence"].filter(condition_concept_id=201826).head(1)
    changes = [
        {"person_id": 99},
        {"person_id": None},
        {"person_id": 99, "condition_concept_id": 7, "condition_start_date": date(2400, 1, 1)},
        {"condition_start_date": None},
        {"condition_start_date": date(2400, 1, 1)},
        {"condition_start_date": date(2025, 6, 30)},
    ]
    rows = [pl.DataFrame([row.row(0, named=True) | change], row.schema) for change in changes]
    tables["condition_occurrence"] = pl.concat([tables["condition_occurrence"], *rows])
    source = tmp_path
    for name, table in tables.items():
        table.write_parquet(tmp_path / f"{name}.parquet")
    if request.param == "postgres":
        source = request.getfixturevalue("postgres").load("catalogue", tables)
    with open_records(source) as records:
        yield records


def test_unlinked_undated_and_future_rows_are_counted(irregular_records):
    counts = {note.text: note.count for note in irregular_records.notes}
    assert counts["condition_occurrence: rows belong to nobody in the list of people"] == 3
    assert counts["condition_occurrence: rows have no date and were not used"] == 1
    catalogue = irregular_records.catalogues[0]
    assert (catalogue.future_count, catalogue.latest_past_day) == (
        1,
        to_day_number(date(2025, 6, 30)),
    )
    by_concept = catalogue.counts.filter(pl.col("standard") > 0).select("standard", "n", "unlinked")
    assert by_concept.rows() == [(7, 0, 1), (201826, 11 + 2, 2)]


def test_partitions_of_text_identifiers_cover_everyone_once(monkeypatch):
    monkeypatch.setattr(history, "_MAX_PARTITION_ROWS", 3)
    cohort = Cohort.model_validate({"index": "type2_diabetes", "outcome": "jaundice"})
    with open_resources(populations.iter_fhir_resources(PEOPLE)) as records:
        blocks = list(history.iter_cohort_blocks(records, cohort, {}, {}, [populations.INDEX_DATE]))
    assert [len(block.table) for block in blocks] == [3, 3, 3, 2]
    assert len({name for block in blocks for name in block.table["person_id"].levels}) == 11
