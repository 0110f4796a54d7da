import sqlite3
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import pytest

from pancrisk import InputError
from pancrisk.core.dates import to_day_number
from pancrisk.programme import (
    VersionConflictError,
    append_log,
    configure_programme,
    create_programme,
    find_entries,
    get_board_figures,
    get_lists,
    get_model,
    get_person,
    get_settings,
    open_programme,
    record_feedback,
    set_status,
    undo_status,
)
from pancrisk.programme.board_inputs import PopulationCache
from tests.programme.builders import FIRST_LIST_DATE, create_filled_programme, dump_database


@pytest.fixture
def programme(tmp_path):
    return create_filled_programme(tmp_path / "programme.db")


def test_file_is_private_and_is_never_replaced(programme):
    assert stat.S_IMODE(programme.path.stat().st_mode) == 0o600
    with pytest.raises(InputError, match="will not be replaced"):
        create_programme(programme.path, "endpac", capacity=1)
    assert len(get_lists(programme)) == 3
    assert [path.name for path in programme.path.parent.iterdir()] == ["programme.db"]


@pytest.mark.parametrize("content", [b"", b"rank,person_id\n" * 20])
def test_other_files_are_rejected(tmp_path, content):
    (tmp_path / "other").write_bytes(content)
    with pytest.raises(InputError, match="not a programme file"):
        open_programme(tmp_path / "other")


def test_newer_format_is_rejected(programme):
    with programme.write() as connection:
        connection.execute("PRAGMA user_version = 99")
    with pytest.raises(InputError, match="format version 99"):
        open_programme(programme.path)


@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM log",
        "UPDATE log SET user = 'other'",
        "INSERT OR REPLACE INTO log VALUES (1, 'time', 'other', 'create', NULL, '{}')",
        "DELETE FROM statuses",
        "UPDATE statuses SET status = 'declined'",
        "UPDATE entries SET risk = 0",
    ],
)
def test_history_cannot_be_rewritten(programme, statement):
    with pytest.raises(sqlite3.IntegrityError), programme.write() as connection:
        connection.execute(statement)


def test_full_disk_changes_nothing(programme):
    before = dump_database(programme)
    with pytest.raises(InputError, match="disk is full"), programme.write() as connection:
        connection.execute("PRAGMA max_page_count = 1")  # the current size becomes the limit
        append_log(connection, "coordinator", "small")
        append_log(connection, "coordinator", "large", text="x" * 100_000)
    assert dump_database(programme) == before


def test_writer_that_exits_mid_transaction_changes_nothing(programme):
    before = dump_database(programme)
    script = """
import os, sqlite3, sys
connection = sqlite3.connect(sys.argv[1])
connection.execute("PRAGMA cache_size = 1")
connection.execute("UPDATE people SET ethnicity = hex(zeroblob(5000))")
os._exit(9)
"""
    assert subprocess.run([sys.executable, "-c", script, programme.path]).returncode == 9
    assert programme.path.with_name("programme.db-journal").exists()
    assert get_person(open_programme(programme.path), "P000000").sex == "female"
    assert dump_database(programme) == before


def test_one_of_several_concurrent_edits_wins(programme):
    def edit_entry(user):
        try:
            return set_status(programme, 1, "declined", user=user, expected_version=1, note=user)
        except VersionConflictError as error:
            return error

    with ThreadPoolExecutor(4) as executor:
        results = list(executor.map(edit_entry, "abcd"))
    conflicts = [result for result in results if isinstance(result, VersionConflictError)]
    (winner,) = [result for result in results if result not in conflicts]
    assert [conflict.current for conflict in conflicts] == [winner] * 3


def test_undo_steps_back_through_each_change(programme):
    set_status(programme, 1, "declined", user="coordinator", expected_version=1)
    set_status(programme, 1, "scanned", user="nurse", expected_version=2, finding="normal")
    entry = undo_status(programme, 1, user="coordinator", expected_version=3)
    assert (entry.status, entry.finding, entry.can_undo) == ("declined", None, True)
    entry = undo_status(programme, 1, user="coordinator", expected_version=4)
    assert (entry.status, entry.can_undo) == ("invited", False)
    with pytest.raises(InputError, match="nothing to undo"):
        undo_status(programme, 1, user="coordinator", expected_version=5)
    changes = get_person(programme, "P000000").changes
    assert [change.user for change in changes] == [
        "coordinator",
        "coordinator",
        "nurse",
        "coordinator",
        "builder",
    ]


@pytest.mark.parametrize(
    ("status", "values", "expected"),
    [
        ("scaned", {}, "Did you mean 'scanned'"),
        ("review", {}, "status must be one of"),
        ("declined", {"finding": "normal"}, "needs the status scanned"),
        ("scanned", {"scan_date": date(2023, 12, 31)}, "before the date of the list"),
        ("scanned", {"scan_date": date(2999, 1, 1)}, "in the future"),
    ],
)
def test_invalid_status_is_rejected(programme, status, values, expected):
    with pytest.raises(InputError, match=expected):
        set_status(programme, 1, status, user="coordinator", expected_version=1, **values)


def test_entries_are_searched_filtered_and_paged(programme):
    set_status(programme, 3, "declined", user="coordinator", expected_version=1)
    page = find_entries(
        programme, FIRST_LIST_DATE, search="hba1c", status="invited", offset=1, limit=2
    )
    assert [entry.person_id for entry in page.entries] == ["P000004", "P000006"]
    assert (page.total_count, page.bands) == (4, ["high", "low"])
    assert page.status_counts == {"invited": 9, "declined": 1}
    assert find_entries(programme, None, search="p00002").total_count == 10
    assert find_entries(programme, None, search="%").total_count == 0


def test_replacement_model_must_fit_the_programme(programme):
    configure_programme(programme, threshold=0.01, interval_days="2 years")
    with pytest.raises(InputError, match="threshold is not on the scale"):
        configure_programme(programme, model="endpac")
    with pytest.raises(InputError, match="Create another programme"):
        configure_programme(programme, model="idiom-approx")
    configure_programme(programme, model="endpac", threshold=3, capacity=5)
    settings = get_settings(programme)
    assert (settings.capacity, settings.threshold, settings.interval_days) == (5, 3, 730)
    assert get_model(programme).name == "endpac"
    assert get_lists(programme)[0].model_title != get_model(programme).title


def test_repeated_feedback_is_stored_once(programme):
    feedback = {"service": "s", "card": "c", "outcome": "accepted", "time": "t", "user": "ehr"}
    assert [record_feedback(programme, **feedback) for _ in range(2)] == [True, False]


def test_cached_board_figures_follow_edits_and_new_lists(programme, tmp_path):
    cache = PopulationCache()
    assert get_board_figures(programme, cache).funnel.declined == 0
    set_status(programme, 1, "declined", user="coordinator", expected_version=1)
    assert get_board_figures(programme, cache) == get_board_figures(programme)
    assert get_board_figures(programme, cache).funnel.declined == 1
    later = create_filled_programme(tmp_path / "later.db", person_count=120, list_count=4)
    assert get_board_figures(later, cache).funnel.eligible == 120


def test_board_classifies_each_cancer_once(programme):
    rows = [
        # index, status, finding, diagnosis
        (0, "scanned", "cancer", None),  # found, and not yet in the records
        (1, "scanned", "suspicious", date(2024, 2, 10)),  # found
        (2, "scanned", "normal", date(2024, 2, 20)),  # after a normal scan
        (3, "declined", None, date(2024, 2, 20)),  # not scanned
        (4, "unsuitable", None, None),
        (5, "scanned", "incidental", date(2024, 2, 20)),  # as after a normal scan
        (50, None, None, date(2024, 2, 1)),  # not invited
        (51, None, None, date(2023, 12, 1)),  # before the programme, and entered late
    ]
    for index, status, finding, diagnosis_date in rows:
        if status:
            set_status(
                programme,
                index + 1,
                status,
                user="coordinator",
                expected_version=1,
                finding=finding,
            )
        with programme.write() as connection:
            connection.execute(
                "UPDATE people SET diagnosis_day = ? WHERE person_id = ?",
                (diagnosis_date and to_day_number(diagnosis_date), f"P{index:06}"),
            )
    figures = get_board_figures(programme)
    cancers, funnel = figures.cancers, figures.funnel
    assert (cancers.found, cancers.after_normal_scan, cancers.not_scanned) == (2, 2, 1)
    assert (cancers.not_invited, figures.cost_per_cancer) == (1, 4 * 400 / 2)
    assert (funnel.scored, funnel.invited, funnel.scanned, funnel.waiting) == (100, 30, 4, 24)
    female = figures.groups[0]
    assert (female.level, female.scored, female.invited, female.scanned) == ("female", 50, 15, 2)
    assert figures.calibration[0].result.observed == 5
