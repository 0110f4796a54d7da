"""A cached run equals a fresh one, and patient data are stored only where the user asked."""

import json
import os
import stat
from pathlib import Path

import pytest

from pancrisk import InputError, validate
from pancrisk.records import files, open_records, parse_cache
from pancrisk.records.formats import fhir
from pancrisk.records.parse_cache import CACHE_VARIABLE
from pancrisk.spec.sources import Sources
from tests import populations

PEOPLE = populations.parse_population("""
    a | | | diabetes@0, weight@-9=70 kg, omeprazole@-3
    b | | | weight@5=150 [lb_av], visit@7""")
PEOPLE_FILE = {"file": "people.csv", "person": "id", "sex": "sex", "birth": "born"}
STORED_CACHE = Path(__file__).parents[1] / "stored" / "1" / "cache"


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def people_path(tmp_path):
    (tmp_path / "records").mkdir()
    path = tmp_path / "records" / "people.csv"
    path.write_text("id,sex,born,site\n1,f,01/02/1970,a\n2,m,01/01/1970,b\n", encoding="utf-8")
    return path


def forbid_parsing(monkeypatch):
    monkeypatch.delattr(files.FileReader, "_parse")
    monkeypatch.delattr(fhir, "parse_documents")


def read_births(people_path, date_order="day-first", **keys):
    sources = Sources(people=PEOPLE_FILE | keys, date_order=date_order)
    with open_records(people_path.parent, sources) as records:
        births = records.engine.fetch(f"SELECT birth FROM {records.person_table} ORDER BY person")
        return births["birth"].to_list(), records.notes


def read_everything(source, sources):
    with open_records(source, sources) as records:
        events = records.get_concept_events(["type2_diabetes", "weight", "ppi"]).select()
        tables = (records.person_table, records.period_table, f"({events})")
        rows = [records.engine.fetch(f"SELECT * FROM {t} ORDER BY ALL").rows() for t in tables]
        return rows, records.notes, [catalogue.meanings for catalogue in records.catalogues]


@pytest.mark.parametrize("format", ["omop", "fhir", "aurum", "flat"])
def test_cached_records_equal_fresh_records(format, tmp_path, monkeypatch):
    source, sources = populations.WRITERS[format](PEOPLE, tmp_path)
    expected = read_everything(source, sources)
    assert len(expected[0][2]) == 4
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path / "data"))  # among the records
    read_everything(source, sources)
    forbid_parsing(monkeypatch)
    assert read_everything(source, sources) == expected


def test_cached_run_repeats_the_count_of_filtered_rows(people_path, cache_directory, monkeypatch):
    read_births(people_path, where={"site": "a"})
    forbid_parsing(monkeypatch)
    births, notes = read_births(people_path, where={"site": "a"})
    assert births == [31]
    assert [note.count for note in notes if "left out by where" in note.text] == [1]


def test_options_are_part_of_the_key(people_path, cache_directory):
    assert read_births(people_path)[0] == [31, 0]
    assert read_births(people_path, "month-first")[0] == [1, 0]
    assert read_births(people_path, where={"site": "b"})[0] == [0]


def test_edit_that_keeps_size_and_time_is_read(people_path, cache_directory):
    read_births(people_path)
    status = people_path.stat()
    people_path.write_bytes(people_path.read_bytes().replace(b"01/02", b"03/02"))
    os.utime(people_path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert read_births(people_path)[0] == [33, 0]


def test_entry_of_a_replaced_file_is_deleted(people_path, cache_directory):
    read_births(people_path)
    (old_entry,) = cache_directory.glob("entry-*")
    people_path.write_text("id,sex,born\n2,m,01/01/1970\n", encoding="utf-8")
    assert read_births(people_path)[0] == [0]
    assert not old_entry.exists()


@pytest.mark.parametrize("name", ["entry.json", "0.cached", "1.cached"])
def test_corrupt_entry_is_rebuilt(name, people_path, cache_directory, monkeypatch):
    read_births(people_path)
    (path,) = cache_directory.glob(f"*/{name}")
    path.write_text('[["corrupt", 1]]', encoding="utf-8")
    expected = read_births(people_path)
    assert expected[0] == [31, 0]
    assert "corrupt" not in str(expected)
    forbid_parsing(monkeypatch)
    assert read_births(people_path) == expected


def test_version_1_cache_is_accepted_and_its_entries_are_replaced(people_path, cache_directory):
    STORED_CACHE.copy(cache_directory)
    (old_entry,) = cache_directory.glob("entry-*")
    assert read_births(people_path)[0] == [31, 0]
    assert not old_entry.exists()


def test_later_version_is_refused(people_path, cache_directory):
    cache_directory.mkdir()
    marker = json.dumps({"format_version": parse_cache.FORMAT_VERSION + 1})
    (cache_directory / "pancrisk-cache.json").write_text(marker, encoding="utf-8")
    with pytest.raises(InputError, match="later version"):
        read_births(people_path)


def test_directory_with_other_files_is_refused_unchanged(people_path, cache_directory):
    (cache_directory / "entry-forms").mkdir(parents=True)
    with pytest.raises(InputError, match="not a pancrisk cache"):
        read_births(people_path)
    assert [path.name for path in cache_directory.iterdir()] == ["entry-forms"]


def test_cache_option_applies_to_one_command_and_is_private(tmp_path, cli, monkeypatch):
    (tmp_path / "records").mkdir()
    source, _ = populations.write_fhir(PEOPLE, tmp_path / "records")
    cached = cli("check", source, "--cache", tmp_path / "cache")
    assert len(list(tmp_path.glob("cache/entry-*"))) == 1
    if os.name == "posix":
        assert stat.S_IMODE((tmp_path / "cache").stat().st_mode) == 0o700
    (tmp_path / "cache").rename(tmp_path / "moved")
    monkeypatch.setattr(parse_cache, "_SLOW_PARSE_SECONDS", 0)
    parse_cache._log_hint_once.cache_clear()
    first, second = cli("check", source), cli("check", source)
    assert first.out == cached.out
    assert not (tmp_path / "cache").exists()
    assert ["--cache DIR" in result.err for result in (cached, first, second)] == [
        False,
        True,
        False,
    ]


@pytest.mark.parametrize("cache_name", ["report", "report/cache", "report.internal/cache"])
def test_cache_inside_a_report_is_refused_before_any_parse(cache_name, tmp_path, monkeypatch):
    (tmp_path / "records").mkdir()
    source, _ = populations.write_fhir(PEOPLE, tmp_path / "records")
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path / cache_name))
    with pytest.raises(InputError, match="cannot be inside the report directory"):
        validate("endpac", source, tmp_path / "report")
    assert [path.name for path in tmp_path.iterdir()] == ["records"]
